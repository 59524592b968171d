//! What a person should hear of. `deploy/monitoring/alerts.yml` has the same thresholds, for Prometheus.

use std::time::Duration;

use job::{
    FAILED, Standing,
    units::{show_count, show_duration},
};

use crate::summary::Summary;

const STALLED_SECONDS: i64 = 600;
const FAILURE_RATE_FROM_ITEMS: u64 = 100;

#[derive(Debug)]
pub(crate) struct Alert {
    pub name: &'static str,
    /// How long it must last before anyone is called.
    pub hold_seconds: i64,
    pub message: String,
}

pub(crate) fn show_seconds(seconds: i64) -> String {
    if seconds < 10 { format!("{} s", seconds.max(0)) } else { show_duration(Duration::from_secs(seconds as u64)) }
}

impl Summary {
    pub fn alerts(&self) -> Vec<Alert> {
        let (quiet, failed, done) = (self.now - self.advanced, self.totals.items(FAILED), self.totals.amount().items);
        let stalled = (self.standing == Standing::Running && quiet > STALLED_SECONDS)
            .then(|| format!("Nothing has advanced for {}.", show_seconds(quiet)));
        let unmanned = (self.standing == Standing::Waiting).then(|| "No worker has the job.".into());
        let failing = (done >= FAILURE_RATE_FROM_ITEMS && failed * 100 > done)
            .then(|| format!("{} of {} items have failed.", show_count(failed), show_count(done)));
        let deadline = self.control.deadline.filter(|_| self.standing != Standing::Finished);
        let late = deadline.and_then(|deadline| match self.finish {
            _ if deadline < self.now => Some(format!("The deadline passed {} ago.", show_seconds(self.now - deadline))),
            Some(finish) if finish > deadline => {
                Some(format!("At this pace it ends {} after its deadline.", show_seconds(finish - deadline)))
            }
            _ => None,
        });
        let damaged = (self.mismatches > 0)
            .then(|| format!("Items that did not match their checksums: {}.", show_count(self.mismatches)));
        [
            ("error", 0, self.control.error.clone()),
            ("stalled", 0, stalled),
            ("missing-workers", 120, unmanned),
            ("failure-rate", 0, failing),
            ("deadline-at-risk", 300, late),
            ("checksum-mismatch", 0, damaged),
        ]
        .into_iter()
        .filter_map(|(name, hold_seconds, message)| Some(Alert { name, hold_seconds, message: message? }))
        .collect()
    }
}
