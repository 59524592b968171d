//! How fast a job may go: concurrency that finds its own level, and the user's limits on bytes and requests.

mod bandwidth;
mod level;

use std::{sync::Arc, time::Duration};

pub use bandwidth::{Bandwidth, Direction};
use level::Level;
use parking_lot::Mutex;
use store::{Error, Observer, Result};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

/// What may be spent at once after a pause.
const BURST: Duration = Duration::from_millis(50);

#[derive(Clone, Debug)]
pub struct Limits {
    pub max_concurrency: usize,
    pub bandwidth: Bandwidth,
    pub direction: Direction,
    pub requests_per_second: Option<f64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_concurrency: 256,
            bandwidth: Bandwidth::default(),
            direction: Direction::Both,
            requests_per_second: None,
        }
    }
}

pub struct Pacer {
    limits: Limits,
    slots: Arc<Semaphore>,
    /// The level, and how many slots exist. A cut takes slots away as they come back.
    level: Mutex<(Level, usize)>,
    bytes_booked_until: Mutex<Instant>,
    requests_booked_until: Mutex<Instant>,
    warn: Box<dyn Fn(&str) + Send + Sync>,
}

impl std::fmt::Debug for Pacer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.limits.fmt(f)
    }
}

impl Pacer {
    pub fn new(limits: Limits, warn: impl Fn(&str) + Send + Sync + 'static) -> Arc<Self> {
        let level = Level::new(limits.max_concurrency);
        let slots = level.current();
        Arc::new(Self {
            limits,
            slots: Arc::new(Semaphore::new(slots)),
            level: Mutex::new((level, slots)),
            bytes_booked_until: Mutex::new(Instant::now()),
            requests_booked_until: Mutex::new(Instant::now()),
            warn: Box::new(warn),
        })
    }

    /// Waits for leave to start one unit of work.
    pub async fn slot(self: &Arc<Self>) -> Result<Slot> {
        let permit = self.slots.clone().acquire_owned().await.map_err(|error| Error::failed(error.to_string()))?;
        Ok(Slot { pacer: self.clone(), permit: Some(permit), start: Instant::now() })
    }

    pub fn concurrency(&self) -> usize {
        self.level.lock().0.current()
    }

    /// The limit on bytes a second at this moment, if there is one.
    pub fn bytes_per_second(&self) -> Option<u64> {
        self.limits.bandwidth.limit_now(self.limits.direction)
    }

    /// Waits until `bytes` more fit under the limit.
    pub async fn spend_bytes(&self, bytes: u64) {
        if let Some(rate) = self.bytes_per_second() {
            tokio::time::sleep(book(&self.bytes_booked_until, bytes as f64 / rate as f64)).await;
        }
    }
}

/// Adds work that takes `seconds` at the limit, and returns how long it must wait.
fn book(booked_until: &Mutex<Instant>, seconds: f64) -> Duration {
    let (mut until, now) = (booked_until.lock(), Instant::now());
    *until = (*until).max(now.checked_sub(BURST).unwrap_or(now)) + Duration::from_secs_f64(seconds);
    *until - now
}

impl Observer for Pacer {
    fn book_request(&self) -> Duration {
        self.limits.requests_per_second.map_or(Duration::ZERO, |rate| book(&self.requests_booked_until, 1.0 / rate))
    }

    fn throttled(&self) {
        self.level.lock().0.throttled();
    }

    fn warn(&self, message: &str) {
        (self.warn)(message)
    }
}

/// Leave to do one unit of work. Dropping it gives the place back.
pub struct Slot {
    pacer: Arc<Pacer>,
    permit: Option<OwnedSemaphorePermit>,
    start: Instant,
}

impl Slot {
    /// Gives the place back, and lets the pacer learn from how long the work took.
    pub fn finish(self, bytes: u64) {
        self.pacer.level.lock().0.finished(self.start.elapsed(), bytes);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let (level, slots) = &mut *self.pacer.level.lock();
        if let Some(permit) = self.permit.take_if(|_| *slots > level.current()) {
            permit.forget();
            *slots -= 1;
        } else if *slots < level.current() {
            self.pacer.slots.add_permits(level.current() - *slots);
            *slots = level.current();
        }
    }
}
