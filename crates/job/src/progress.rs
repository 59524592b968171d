use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{
    Amount,
    spool::Draft,
    state::{Event, State},
};

const RATE_WINDOW: Duration = Duration::from_secs(10);

/// How far a running job is. It runs a moment ahead of the journal.
#[derive(Default)]
pub struct Progress {
    counts: Mutex<Counts>,
    /// Bytes of items that have no receipt yet.
    under_way_bytes: AtomicU64,
    /// Bytes that this process has really read.
    moved_bytes: AtomicU64,
}

/// What is moving at one moment.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Flow {
    pub bytes_per_second: u64,
    /// Bytes of items that have no receipt yet.
    pub under_way_bytes: u64,
}

#[derive(Default)]
struct Counts {
    done: Amount,
    expected: Amount,
    /// Those that have ended, less those that were added to the root.
    finders_done: i64,
    /// The time, the bytes moved and the items done, over the last [`RATE_WINDOW`].
    samples: VecDeque<(Instant, u64, u64)>,
    /// That of all workers, where they do the moving.
    fleet: Option<Flow>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub done: Amount,
    /// Grows until `all_found`.
    pub expected: Amount,
    pub all_found: bool,
    pub bytes_per_second: u64,
    pub items_per_second: f64,
}

impl Reading {
    /// By bytes where any are moving, else by items. A lower bound until `all_found`.
    pub fn time_left(&self) -> Option<Duration> {
        let seconds = match self.expected.bytes.saturating_sub(self.done.bytes) {
            bytes if bytes > 0 && self.bytes_per_second > 0 => bytes as f64 / self.bytes_per_second as f64,
            _ => self.expected.items.saturating_sub(self.done.items) as f64 / self.items_per_second,
        };
        Duration::try_from_secs_f64(seconds).ok().filter(|left| !left.is_zero())
    }
}

impl Progress {
    pub fn read(&self) -> Reading {
        self.sample().0
    }

    pub(crate) fn flow(&self) -> Flow {
        self.sample().1
    }

    fn sample(&self) -> (Reading, Flow) {
        let mut counts = self.counts.lock();
        let now = (Instant::now(), self.moved_bytes.load(Relaxed), counts.done.items);
        while counts.samples.get(1).is_some_and(|sample| now.0 - sample.0 > RATE_WINDOW) {
            counts.samples.pop_front();
        }
        if counts.samples.back().is_none_or(|sample| now.0 - sample.0 > RATE_WINDOW / 50) {
            counts.samples.push_back(now);
        }
        let then = counts.samples[0];
        let seconds = (now.0 - then.0).as_secs_f64().max(0.001);
        let flow = counts.fleet.unwrap_or(Flow {
            bytes_per_second: ((now.1 - then.1) as f64 / seconds) as u64,
            under_way_bytes: self.under_way_bytes.load(Relaxed),
        });
        let reading = Reading {
            done: Amount { items: counts.done.items, bytes: counts.done.bytes + flow.under_way_bytes },
            expected: counts.expected,
            all_found: counts.finders_done == 1,
            bytes_per_second: flow.bytes_per_second,
            items_per_second: (now.2 - then.2) as f64 / seconds,
        };
        (reading, flow)
    }

    pub(crate) fn set_fleet_flow(&self, flow: Flow) {
        self.counts.lock().fleet = Some(flow);
    }

    pub(crate) fn is_of_a_fleet(&self) -> bool {
        self.counts.lock().fleet.is_some()
    }

    pub fn meter(self: &Arc<Self>) -> Meter {
        Meter { progress: self.clone(), counted_bytes: AtomicU64::new(0), ceiling_bytes: AtomicU64::new(u64::MAX) }
    }

    pub(crate) fn restart(&self, state: Option<&State>) {
        *self.counts.lock() = state.map_or_else(Counts::default, |state| Counts {
            done: state.totals.amount(),
            expected: state.expected,
            finders_done: 1 - state.finders,
            ..Counts::default()
        });
    }

    pub(crate) fn note(&self, draft: &Draft) {
        let mut counts = self.counts.lock();
        draft.children.iter().for_each(|(_, expected)| counts.expected += *expected);
        for event in &draft.events {
            match event {
                Event::Record { slot, receipt } => {
                    counts.done += receipt.amount();
                    counts.expected += if slot.is_none() { receipt.amount() } else { Amount::default() };
                }
                Event::Finders(change) => counts.finders_done -= change,
                _ => {}
            }
        }
    }
}

/// Counts the bytes of one item until it is dropped, by when its receipt has taken over.
pub struct Meter {
    progress: Arc<Progress>,
    counted_bytes: AtomicU64,
    ceiling_bytes: AtomicU64,
}

impl Meter {
    /// Keeps retries and second reads from counting the item more than once.
    pub fn set_size(&self, bytes: u64) {
        self.ceiling_bytes.store(bytes, Relaxed);
    }

    pub fn moved(&self, bytes: u64) {
        self.progress.moved_bytes.fetch_add(bytes, Relaxed);
        self.already_done(bytes);
    }

    /// For bytes that an earlier process moved.
    pub fn already_done(&self, bytes: u64) {
        let bytes = bytes.min(self.ceiling_bytes.load(Relaxed).saturating_sub(self.counted_bytes.load(Relaxed)));
        self.counted_bytes.fetch_add(bytes, Relaxed);
        self.progress.under_way_bytes.fetch_add(bytes, Relaxed);
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.progress.under_way_bytes.fetch_sub(*self.counted_bytes.get_mut(), Relaxed);
    }
}
