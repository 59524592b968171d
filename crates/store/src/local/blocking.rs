use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use crate::Result;

const NANOS_PER_BYTE: u64 = 1;
/// One call that was merely descheduled must not send the next hundred to other threads.
const WORST_SAMPLE_FACTOR: u64 = 6;

/// Runs file system calls where they cost least.
///
/// Handing a call to another thread costs more CPU than a call that the page cache serves. So calls run in place
/// while they have lately been quick, and on the blocking pool, side by side, while a real disk keeps them waiting.
#[derive(Clone)]
pub(super) struct Blocking {
    quick_nanos: u64,
    average_nanos: Arc<AtomicU64>,
}

impl Blocking {
    /// A call is quick if it takes less than `quick` beyond its share for bytes.
    pub fn new(quick: Duration) -> Self {
        let quick_nanos = quick.as_nanos() as u64;
        Self { quick_nanos, average_nanos: Arc::new(AtomicU64::new(2 * quick_nanos)) }
    }

    pub async fn run<T: Send + 'static>(&self, bytes: u64, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        if self.is_quick() {
            let result = self.timed(bytes, work);
            tokio::task::coop::consume_budget().await;
            return Ok(result);
        }
        let meter = self.clone();
        Ok(tokio::task::spawn_blocking(move || meter.timed(bytes, work)).await?)
    }

    pub fn is_quick(&self) -> bool {
        self.average_nanos.load(Relaxed) < self.quick_nanos
    }

    pub fn timed<T>(&self, bytes: u64, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        let sample = (start.elapsed().as_nanos() as u64)
            .saturating_sub(bytes * NANOS_PER_BYTE)
            .min(WORST_SAMPLE_FACTOR * self.quick_nanos);
        self.average_nanos.store((self.average_nanos.load(Relaxed) * 7 + sample) / 8, Relaxed);
        result
    }
}
