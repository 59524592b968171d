//! How hard the databases are worked. It starts with one small batch at a time, and grows while they answer promptly.
//! It rests when reads slow down or are throttled, and waits while a replica is behind.

use std::{collections::HashMap, sync::Arc, time::Duration};

use endpoint::Endpoint;
use job::pace::Pacer;
use parking_lot::Mutex;
use store::{Error, Observer, Result};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};

use crate::{Route, Tuning};

const BATCH_BYTES: std::ops::RangeInclusive<u64> = 32 << 10..=4 << 20;
/// A follower waits for the batches that are under way, so this is also what they add to its lag.
const BATCH_TIME: Duration = Duration::from_millis(300);
/// A source is strained if a byte takes this many times as long to read as it did at best.
const STRAIN: f64 = 4.0;
const LONGEST_REST: Duration = Duration::from_secs(30);
const LAG_POLL: Duration = Duration::from_secs(1);

/// How one batch went.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sample {
    pub rows: u64,
    pub bytes: u64,
    /// Whether it had as many rows as were asked for.
    pub is_full: bool,
    /// How long a database took to give it.
    pub read: Duration,
    pub total: Duration,
}

struct Effort {
    batch_bytes: u64,
    lanes: usize,
    rest: Duration,
    quickest: Duration,
    /// By table, the least seconds that a byte has taken of late.
    baselines: HashMap<String, f64>,
    throttles: u64,
}

impl Effort {
    fn new() -> Self {
        let (batch_bytes, baselines) = (*BATCH_BYTES.start(), HashMap::new());
        Self { batch_bytes, lanes: 1, rest: Duration::ZERO, quickest: Duration::MAX, baselines, throttles: 0 }
    }

    fn learn(&mut self, table: &str, sample: Sample, throttles: u64, max_lanes: usize) {
        let cost = sample.read.as_secs_f64() / sample.bytes.max(1) as f64;
        let baseline = self.baselines.entry(table.into()).or_insert(cost);
        let is_slowed = sample.is_full && sample.read > BATCH_TIME && cost > STRAIN * *baseline;
        // It drifts up, so that a source that stays slower is not taken for one in trouble.
        *baseline = cost.min(*baseline * 1.1);
        self.quickest = self.quickest.min(sample.total);
        // A distant server takes its time over even the smallest batch.
        let allowed = BATCH_TIME.max(3 * self.quickest);
        if std::mem::replace(&mut self.throttles, throttles) < throttles || is_slowed {
            (self.rest, self.batch_bytes) = ((2 * self.rest).max(sample.total).min(LONGEST_REST), self.batch_bytes / 2);
        } else if self.rest > Duration::from_millis(10) {
            self.rest /= 2;
        } else if sample.is_full
            && 2 * sample.total < allowed
            && 2 * sample.bytes > self.batch_bytes
            && self.batch_bytes < *BATCH_BYTES.end()
        {
            (self.rest, self.batch_bytes) = (Duration::ZERO, self.batch_bytes * 2);
        } else if sample.total > 2 * allowed {
            self.batch_bytes = self.batch_bytes * 3 / 4;
        } else {
            self.lanes = max_lanes.min(self.lanes + 1);
        }
        self.batch_bytes = self.batch_bytes.clamp(*BATCH_BYTES.start(), *BATCH_BYTES.end());
    }
}

pub(crate) struct Governor {
    pub pacer: Arc<Pacer>,
    tuning: Tuning,
    sides: [Arc<dyn Endpoint>; 2],
    effort: Mutex<Effort>,
    lanes: Semaphore,
    lag_checked: tokio::sync::Mutex<Option<Instant>>,
}

impl Governor {
    pub fn new(route: &Route, tuning: &Tuning, pacer: Arc<Pacer>) -> Self {
        let (sides, effort) = ([route.source().clone(), route.target.clone()], Mutex::new(Effort::new()));
        Self { pacer, tuning: tuning.clone(), sides, effort, lanes: Semaphore::new(1), lag_checked: None.into() }
    }

    /// Leave to work on one split.
    pub async fn lane(&self) -> Result<SemaphorePermit<'_>> {
        let lane = self.lanes.acquire().await.map_err(|error| Error::failed(error.to_string()))?;
        self.pacer.unpaused().await;
        self.await_replicas().await.map(|()| lane)
    }

    /// The most rows and bytes for the next batch. Under a limit it is a quarter of a second's worth.
    pub fn batch(&self, row_bytes: u64) -> (u64, u64) {
        let bytes =
            self.effort.lock().batch_bytes.min(self.pacer.bytes_per_second().map_or(u64::MAX, |limit| limit / 4));
        let rows = (bytes / row_bytes.max(1)).min(self.pacer.max_rate().map_or(u64::MAX, |limit| limit as u64 / 4));
        (rows.clamp(1, self.tuning.batch_rows), bytes.max(*BATCH_BYTES.start()) * 3 / 2)
    }

    /// Learns from a batch, and waits until the next may start. No transaction should be open.
    pub async fn pace(&self, table: &str, sample: Sample) -> Result<()> {
        let throttles = self.sides.iter().filter_map(|side| side.database()).map(|database| database.throttles()).sum();
        let rest = {
            let mut effort = self.effort.lock();
            let lanes = effort.lanes;
            effort.learn(table, sample, throttles, self.tuning.connections);
            self.lanes.add_permits(effort.lanes - lanes);
            effort.rest
        };
        if !rest.is_zero() {
            tokio::time::sleep(rest).await;
        }
        self.await_replicas().await
    }

    /// A side that will not say how its replicas are is taken to have none. A replica that the user named must say.
    async fn await_replicas(&self) -> Result<()> {
        let mut checked = self.lag_checked.lock().await;
        while checked.is_none_or(|time| time.elapsed() >= LAG_POLL) {
            let mut lag = Duration::ZERO;
            for database in self.sides.iter().filter_map(|side| side.database()) {
                lag = lag.max(database.replica_lag().await.unwrap_or_default());
            }
            for replica in &self.tuning.replicas {
                lag = lag.max(endpoint::Database::replica_lag(replica).await?);
            }
            *checked = Some(Instant::now());
            if lag > self.tuning.max_replica_lag {
                self.pacer.warn(&format!("waiting for a replica that is {} behind", job::units::show_duration(lag)));
                self.effort.lock().batch_bytes = *BATCH_BYTES.start();
                tokio::time::sleep(LAG_POLL).await;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Batches from a source that gives this many bytes a second.
    fn run(effort: &mut Effort, speed: f64, throttles: u64, batches: usize) {
        for _ in 0..batches {
            let (bytes, read) = (effort.batch_bytes, Duration::from_secs_f64(effort.batch_bytes as f64 / speed));
            effort.learn("t", Sample { rows: 1, bytes, is_full: true, read, total: read }, throttles, 4);
        }
    }

    #[test]
    fn it_starts_slowly_backs_off_under_strain_and_recovers() {
        let mut effort = Effort::new();
        run(&mut effort, 1e8, 0, 2);
        assert_eq!((effort.batch_bytes, effort.lanes), (128 << 10, 1));
        run(&mut effort, 1e8, 0, 20);
        assert_eq!((effort.batch_bytes, effort.lanes, effort.rest), (4 << 20, 4, Duration::ZERO));
        run(&mut effort, 2e6, 0, 2);
        assert!(effort.rest > Duration::from_secs(2) && effort.batch_bytes == 1 << 20);
        run(&mut effort, 1e8, 0, 20);
        assert_eq!((effort.batch_bytes, effort.rest), (4 << 20, Duration::ZERO));
        run(&mut effort, 1e8, 1, 1);
        assert!(!effort.rest.is_zero() && effort.batch_bytes == 2 << 20);
    }
}
