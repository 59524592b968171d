//! All that is shown of a job, worked out once for pages, metrics and alerts.

use std::sync::Arc;

use job::{Amount, Control, Lag, Reading, Sighting, Spec, Standing, Status, Timeline, Totals};

use crate::{Wave, WaveStage};

/// A worker's last rate stands for this long, which is more than the time between its signs of life.
const RATE_STANDS_SECONDS: i64 = 30;

/// A job that follows its source this closely has not stalled, however little it does.
const CURRENT_SECONDS: u64 = 60;

pub(crate) struct Summary {
    pub name: String,
    pub spec: Spec,
    pub standing: Standing,
    pub control: Control,
    /// The cluster or the process that has it.
    pub holder: Option<String>,
    pub pass: u32,
    /// Those of the latest pass, and if `covers_waves` of the waves before it.
    pub totals: Totals,
    pub covers_waves: bool,
    pub problem_outcomes: Vec<String>,
    pub mismatches: u64,
    pub lag: Option<Lag>,
    /// Over all waves, if it has a plan.
    pub reading: Reading,
    pub waves: Arc<[Wave]>,
    pub timeline: Timeline,
    pub workers: Vec<Worker>,
    /// Times are seconds since 1970.
    pub now: i64,
    pub updated: Option<i64>,
    pub advanced: i64,
    /// At the present pace, while it runs.
    pub finish: Option<i64>,
}

pub(crate) struct Worker {
    pub name: String,
    pub seen: i64,
    pub is_present: bool,
    pub bytes_per_second: u64,
    pub done: Amount,
}

impl Summary {
    pub fn new(name: &str, status: &Status, waves: Arc<[Wave]>, mismatches: u64) -> Self {
        let (now, vitals) = (jiff::Timestamp::now().as_second(), status.vitals());
        let has_waves_left = waves.iter().any(|wave| wave.stage != WaveStage::Verified);
        let standing = match status.standing() {
            Standing::Finished if has_waves_left => Standing::Stopped,
            standing => standing,
        };
        let (reading, all_waves) = (reading_over(&waves, status), totals_over(&waves, status));
        let pace = vitals.pace().filter(|_| standing == Standing::Running);
        let left = pace.and_then(|(items_per_second, bytes)| {
            Reading { bytes_per_second: bytes as u64, items_per_second, ..reading }.time_left()
        });
        let worker = |(name, sighting): (&String, &Sighting)| {
            let seen = sighting.time_micros / 1_000_000;
            let is_moving = standing == Standing::Running && !status.is_finished() && now - seen <= RATE_STANDS_SECONDS;
            Worker {
                name: name.clone(),
                seen,
                is_present: status.runner.is_some() && sighting.is_present(now),
                bytes_per_second: if is_moving { sighting.bytes_per_second } else { 0 },
                done: sighting.done,
            }
        };
        let is_current = status.lag.is_some_and(|lag| lag.duration().as_secs() < CURRENT_SECONDS) && reading.all_found;
        let is_held =
            standing == Standing::Paused || standing == Standing::Running && (status.is_resting() || is_current);
        Self {
            name: name.into(),
            spec: status.spec.clone(),
            standing,
            control: status.control.clone(),
            holder: status.holder().map(Into::into),
            pass: status.pass(),
            covers_waves: all_waves.is_some(),
            totals: all_waves.unwrap_or_else(|| status.totals().clone()),
            problem_outcomes: status.problem_outcomes().into(),
            mismatches,
            lag: status.lag,
            reading,
            waves,
            timeline: vitals.timeline.clone(),
            workers: vitals.workers.iter().map(worker).collect(),
            now,
            updated: status.updated().map(|time| time.as_second()),
            advanced: if is_held { now } else { vitals.advanced_micros / 1_000_000 },
            finish: left.map(|left| now.saturating_add_unsigned(left.as_secs())),
        }
    }

    pub fn problems(&self) -> u64 {
        self.problem_outcomes.iter().map(|outcome| self.totals.items(outcome)).sum()
    }

    /// Whoever has the job counts, though it may have written nothing of late.
    pub fn workers_present(&self) -> u64 {
        let heard = self.workers.iter().filter(|worker| worker.is_present).count();
        heard.max(usize::from(self.standing == Standing::Running)) as u64
    }

    /// To meet the deadline, if each is as quick as those that it has.
    pub fn workers_needed(&self) -> Option<u64> {
        let (needs, has) = (self.finish? - self.now, self.control.deadline? - self.now);
        (has > 0).then(|| (self.workers_present() as f64 * needs as f64 / has as f64).ceil().max(1.0) as u64)
    }

    pub fn waves_done(&self) -> usize {
        self.waves.iter().filter(|wave| wave.stage == WaveStage::Verified).count()
    }

    /// From 0 to 1, by bytes where there are any.
    pub fn fraction(&self) -> f64 {
        let Reading { done, expected, .. } = self.reading;
        match (expected.bytes, expected.items) {
            _ if self.standing == Standing::Finished => 1.0,
            (0, items) => done.items as f64 / items.max(1) as f64,
            (bytes, _) => done.bytes as f64 / bytes as f64,
        }
        .min(1.0)
    }
}

/// A pass that is of no wave, such as a release, stands for itself.
fn reading_over(waves: &[Wave], status: &Status) -> Reading {
    let (pass, is_in_wave) = (status.reading(), waves.iter().any(|wave| wave.stage == WaveStage::Open));
    if waves.is_empty() || !is_in_wave && !status.is_finished() && status.pass() > 0 {
        return pass;
    }
    let (mut done, mut expected) = (Amount::default(), Amount::default());
    for wave in waves {
        expected += wave.amount;
        done += match wave.stage {
            WaveStage::Waiting => Amount::default(),
            WaveStage::Open if !status.is_sweep() => pass.done,
            _ => wave.amount,
        };
    }
    Reading { done, expected, all_found: true, ..pass }
}

/// `None` unless the latest pass is of a wave that is open or verified.
fn totals_over(waves: &[Wave], status: &Status) -> Option<Totals> {
    let is_in_wave = waves.iter().any(|wave| wave.stage == WaveStage::Open);
    let mut all = if is_in_wave { status.totals().clone() } else { Totals::default() };
    let verified = waves.iter().filter(|wave| wave.stage == WaveStage::Verified);
    verified.clone().for_each(|wave| all.merge(&wave.totals));
    (is_in_wave || { verified }.any(|wave| wave.totals == *status.totals())).then_some(all)
}
