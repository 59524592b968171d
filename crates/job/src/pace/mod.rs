//! How fast a job may go: concurrency that finds its own level, and the user's limits on bytes and requests.

mod bandwidth;
mod budget;
mod level;

use std::{sync::Arc, time::Duration};

pub use bandwidth::{Bandwidth, Direction};
pub use budget::Booking;
use budget::Budget;
use level::Level;
use parking_lot::Mutex;
use store::{Error, Observer, Result};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::Instant,
};

use crate::Control;

/// What may be spent at once after a pause.
const BURST: Duration = Duration::from_millis(50);

#[derive(Clone, Debug)]
pub struct Limits {
    pub max_concurrency: usize,
    pub bandwidth: Bandwidth,
    pub direction: Direction,
    pub requests_per_second: Option<f64>,
    /// The most that one run may read.
    pub budget_bytes: Option<u64>,
    /// A worker's own cap on bytes, which all its jobs share.
    pub outer: Option<Arc<Pacer>>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_concurrency: 256,
            bandwidth: Bandwidth::default(),
            direction: Direction::Both,
            requests_per_second: None,
            budget_bytes: None,
            outer: None,
        }
    }
}

pub fn parse_rate(text: &str) -> Result<f64, String> {
    text.parse().ok().filter(|rate| (0.001..1e9).contains(rate)).ok_or_else(|| "write a number from 0.001 up".into())
}

/// The same, or `off`, which is 0.
pub fn parse_max_rate(text: &str) -> Result<f64, String> {
    if text.eq_ignore_ascii_case("off") || text == "0" { Ok(0.0) } else { parse_rate(text) }
}

/// The limits as they stand, after what `control.json` says.
#[derive(Clone, PartialEq)]
struct Steering {
    paused: bool,
    bandwidth: Bandwidth,
    requests_per_second: Option<f64>,
    /// The part of each limit that is this process's. With none it waits for one.
    share: f64,
}

pub struct Pacer {
    limits: Limits,
    steering: watch::Sender<Steering>,
    /// What the steering was made from.
    control: Mutex<Control>,
    budget: Option<Budget>,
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
        let steering = Steering {
            paused: false,
            bandwidth: limits.bandwidth.clone(),
            requests_per_second: limits.requests_per_second,
            share: 1.0,
        };
        Arc::new(Self {
            steering: watch::Sender::new(steering),
            control: Mutex::default(),
            budget: limits.budget_bytes.map(Budget::new),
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
        self.unpaused().await;
        Ok(Slot { pacer: self.clone(), permit: Some(permit), start: Instant::now() })
    }

    /// Lets one more unit start, under the ceiling, since one that is under way only waits on a slow source.
    pub fn make_room(&self) {
        let (level, slots) = &mut *self.level.lock();
        level.grow();
        self.slots.add_permits(level.current().saturating_sub(*slots));
        *slots = level.current().max(*slots);
    }

    pub fn concurrency(&self) -> usize {
        self.level.lock().0.current()
    }

    /// The limit on bytes a second at this moment, if there is one.
    pub fn bytes_per_second(&self) -> Option<u64> {
        let shared =
            self.job_bytes_per_second().map(|limit| (limit as f64 * self.steering.borrow().share).max(1.0) as u64);
        shared.into_iter().chain(self.worker_bytes_per_second()).min()
    }

    fn job_bytes_per_second(&self) -> Option<u64> {
        self.steering.borrow().bandwidth.limit_now(self.limits.direction)
    }

    pub(crate) fn worker_bytes_per_second(&self) -> Option<u64> {
        self.limits.outer.as_ref()?.job_bytes_per_second()
    }

    /// Waits until `bytes` more fit under the limit.
    pub async fn spend_bytes(&self, bytes: u64) {
        for pacer in std::iter::once(self).chain(self.limits.outer.as_deref()) {
            let seconds = || Some(bytes as f64 / pacer.job_bytes_per_second()? as f64);
            pacer.await_turn(&pacer.bytes_booked_until, seconds).await
        }
    }

    /// The limit on requests, or on rows, a second at this moment.
    pub fn max_rate(&self) -> Option<f64> {
        self.steering.borrow().requests_per_second
    }

    /// Waits until this many more rows fit under that limit.
    pub async fn spend_rows(&self, rows: u64) {
        self.await_turn(&self.requests_booked_until, || Some(rows as f64 / self.max_rate()?)).await
    }

    /// `seconds` is what the work takes at the present limit. A new one applies at once, also to those who are waiting.
    async fn await_turn(&self, booked_until: &Mutex<Instant>, seconds: impl Fn() -> Option<f64>) {
        loop {
            self.unpaused().await;
            let Some(seconds) = seconds() else { return };
            let mut steering = self.steering.subscribe();
            let share = steering.borrow().share;
            let delay = if share > 0.0 { book(booked_until, seconds / share) } else { Duration::MAX };
            if delay.is_zero() || tokio::time::timeout(delay, steering.changed()).await.is_err() {
                return;
            }
        }
    }

    /// Books a read against the budget, if there is one. It halts the job when that is spent.
    pub async fn book_read(&self, bytes: u64) -> Result<Option<Booking>> {
        match &self.budget {
            Some(budget) => Box::pin(budget.book(bytes)).await.map(Some),
            None => Ok(None),
        }
    }

    pub async fn unpaused(&self) {
        if self.steering.borrow().paused {
            drop(self.steering.subscribe().wait_for(|steering| !steering.paused).await);
        }
    }

    pub(crate) fn control(&self) -> Control {
        self.control.lock().clone()
    }

    pub(crate) fn steer(&self, control: &Control) {
        self.steer_share(control, 1.0);
    }

    pub(crate) fn steer_share(&self, control: &Control, share: f64) {
        self.control.lock().clone_from(control);
        let bandwidth = control.bwlimit.as_ref().and_then(|text| text.parse().ok());
        let wanted = Steering {
            paused: control.paused,
            bandwidth: bandwidth.unwrap_or_else(|| self.limits.bandwidth.clone()),
            requests_per_second: control.max_rate.or(self.limits.requests_per_second).filter(|&rate| rate > 0.0),
            share,
        };
        if *self.steering.borrow() != wanted {
            if wanted.paused && !self.steering.borrow().paused {
                (self.warn)("the job is paused, until `cartage resume`");
            }
            (*self.bytes_booked_until.lock(), *self.requests_booked_until.lock()) = (Instant::now(), Instant::now());
            self.steering.send_replace(wanted);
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
    fn request_turn(&self) -> Option<futures_util::future::BoxFuture<'_, ()>> {
        let seconds = || Some(1.0 / self.max_rate()?);
        seconds().map(|_| Box::pin(self.await_turn(&self.requests_booked_until, seconds)) as _)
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
