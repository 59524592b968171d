//! Jobs as Prometheus reads them. All are gauges, since a job's counts start again with each pass.

use std::{fmt, sync::Arc};

use job::{FAILED, Standing};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, text},
    metrics::{MetricType, gauge::ConstGauge},
    registry::Registry,
};

use crate::summary::Summary;

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Single = fn(&Summary) -> Option<f64>;
/// Each value goes with a label of its own.
type Labelled = fn(&Summary) -> Vec<(&str, f64)>;

const SINGLES: [(&str, &str, Single); 18] = [
    ("error", "1 if an error ended the last run, or keeps this one from finishing", |job| {
        Some(job.control.error.is_some().into())
    }),
    ("found_items", "Items found so far", |job| Some(job.reading.expected.items as f64)),
    ("found_bytes", "Bytes found so far", |job| Some(job.reading.expected.bytes as f64)),
    ("done_items", "Items that have an outcome", |job| Some(job.reading.done.items as f64)),
    ("done_bytes", "Their bytes, and those under way", |job| Some(job.reading.done.bytes as f64)),
    ("bytes_per_second", "Bytes read, over the last ten seconds", |job| Some(job.reading.bytes_per_second as f64)),
    ("problem_items", "Items that failed, conflict or differ", |job| Some(job.problems() as f64)),
    ("failed_items", "Items that failed", |job| Some(job.totals.items(FAILED) as f64)),
    ("checksum_mismatches", "Items that did not match a checksum", |job| Some(job.mismatches as f64)),
    ("last_progress_timestamp_seconds", "When work last advanced", |job| job.updated.map(|_| job.advanced as f64)),
    ("lag_seconds", "How far it is behind the source that it follows", |job| Some(job.lag?.duration().as_secs_f64())),
    ("backlog_bytes", "The log that the source keeps for it", |job| Some(job.lag?.backlog_bytes? as f64)),
    ("workers", "Workers heard from in the last minute", |job| Some(job.workers_present() as f64)),
    ("workers_needed", "Workers needed to meet the deadline", |job| job.workers_needed().map(|count| count as f64)),
    ("deadline_timestamp_seconds", "The deadline", |job| job.control.deadline.map(|time| time as f64)),
    ("finish_timestamp_seconds", "The end, at the present pace", |job| job.finish.map(|time| time as f64)),
    ("waves", "Waves in the plan", |job| (!job.waves.is_empty()).then_some(job.waves.len() as f64)),
    ("waves_done", "Waves that are verified", |job| (!job.waves.is_empty()).then(|| job.waves_done() as f64)),
];

const LABELLED: [(&str, &str, &str, Labelled); 5] = [
    ("job_state", "1 for the state that the job is in", "state", |job| {
        Standing::ALL.map(|standing| (standing.name(), f64::from(standing == job.standing))).into()
    }),
    ("job_items", "Items by outcome", "outcome", |job| {
        job.totals.outcomes.iter().map(|(outcome, amount)| (&**outcome, amount.items as f64)).collect()
    }),
    ("job_bytes", "Bytes by outcome", "outcome", |job| {
        job.totals.outcomes.iter().map(|(outcome, amount)| (&**outcome, amount.bytes as f64)).collect()
    }),
    ("worker_bytes_per_second", "Bytes read by a worker that is present", "worker", |job| {
        job.workers.iter().filter(|it| it.is_present).map(|it| (&*it.name, it.bytes_per_second as f64)).collect()
    }),
    ("worker_last_seen_timestamp_seconds", "Its last sign of life", "worker", |job| {
        job.workers.iter().filter(|it| it.is_present).map(|it| (&*it.name, it.seen as f64)).collect()
    }),
];

struct Jobs(Vec<Arc<Summary>>);

impl fmt::Debug for Jobs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Jobs")
    }
}

impl Collector for Jobs {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, help, value) in SINGLES {
            let name = format!("job_{name}");
            let mut family = encoder.encode_descriptor(&name, help, None, MetricType::Gauge)?;
            for (job, value) in self.0.iter().filter_map(|job| Some((job, value(job)?))) {
                ConstGauge::new(value).encode(family.encode_family(&[("name", job.name.as_str())])?)?;
            }
        }
        for (name, help, label, values) in LABELLED {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (job, (text, value)) in
                self.0.iter().flat_map(|job| values(job).into_iter().map(move |value| (job, value)))
            {
                ConstGauge::new(value).encode(family.encode_family(&[("name", job.name.as_str()), (label, text)])?)?;
            }
        }
        Ok(())
    }
}

pub(crate) fn encode(jobs: Vec<Arc<Summary>>) -> Result<String, fmt::Error> {
    let (mut registry, mut page) = (Registry::with_prefix("cartage"), String::new());
    registry.register_collector(Box::new(Jobs(jobs)));
    text::encode(&mut page, &registry).map(|()| page)
}
