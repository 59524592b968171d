//! Gathers commits, so that one write makes many of them durable.

use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use store::{Error, Result};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use crate::{
    Amount,
    state::{Event, Opening, TaskId},
};

pub(crate) const FLUSH_INTERVAL: Duration = Duration::from_millis(500);
/// With nothing to commit, a write this often is a sign of life.
const PULSE: Duration = Duration::from_secs(5);
/// Committers wait while this many events, or bytes of payloads, are queued.
const MAX_QUEUED_EVENTS: usize = 8192;
const MAX_QUEUED_PAYLOAD_BYTES: usize = 4 << 20;

/// A commit that has not yet found its place in a segment.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Draft {
    pub events: Vec<Event>,
    pub children: Vec<(Bytes, Amount)>,
    /// The root of a new pass.
    pub begin: Option<(Bytes, Opening)>,
    pub ending: Option<Event>,
    /// Ends a task that a worker could not finish.
    pub failure: Option<Error>,
    /// Whether its failures say nothing of how other items will fare.
    pub is_excused: bool,
}

impl From<Event> for Draft {
    fn from(event: Event) -> Self {
        Self { events: vec![event], ..Self::default() }
    }
}

impl Draft {
    pub fn is_last(&self) -> bool {
        self.ending.is_some() || self.failure.is_some()
    }

    /// A task starts only once its spawn is durable, so these hold up work.
    fn is_urgent(&self) -> bool {
        self.is_last() || self.begin.is_some() || !self.children.is_empty()
    }
}

#[derive(Default)]
struct Queue {
    drafts: Vec<(TaskId, Draft)>,
    events: usize,
    payload_bytes: usize,
    /// Counts the times that the queue has been taken to be written.
    generation: u64,
}

pub(crate) struct Spool {
    queue: Mutex<Queue>,
    urgent: Notify,
    /// How many generations of the queue are durable, or why no more will be.
    durable: watch::Sender<Result<u64>>,
}

impl Default for Spool {
    fn default() -> Self {
        Self { queue: Mutex::default(), urgent: Notify::new(), durable: watch::Sender::new(Ok(0)) }
    }
}

impl Spool {
    pub async fn commit(&self, task: &TaskId, draft: Draft) -> Result<()> {
        let is_full = {
            let mut queue = self.queue.lock();
            if draft.is_urgent() {
                self.urgent.notify_one();
            }
            queue.events += draft.events.len() + draft.children.len();
            queue.payload_bytes += draft.children.iter().map(|(payload, _)| payload.len()).sum::<usize>();
            queue.drafts.push((task.clone(), draft));
            queue.events >= MAX_QUEUED_EVENTS || queue.payload_bytes >= MAX_QUEUED_PAYLOAD_BYTES
        };
        if is_full { self.flush().await } else { Ok(()) }
    }

    pub async fn flush(&self) -> Result<()> {
        let wanted = {
            let queue = self.queue.lock();
            queue.generation + u64::from(!queue.drafts.is_empty())
        };
        self.urgent.notify_one();
        let mut durable = self.durable.subscribe();
        let reached = durable.wait_for(|durable| durable.as_ref().ok().is_none_or(|&durable| durable >= wanted)).await;
        reached.map_err(|error| Error::failed(error.to_string()))?.clone().map(drop)
    }

    /// Waits for what is to be written next, which is nothing if a sign of life is due. [`Self::settle`] must follow.
    pub async fn take(&self, interval: Duration) -> Vec<(TaskId, Draft)> {
        let pulse = Instant::now() + PULSE;
        loop {
            let _ = tokio::time::timeout(interval, self.urgent.notified()).await;
            let mut queue = self.queue.lock();
            if !queue.drafts.is_empty() || Instant::now() >= pulse {
                let next = Queue { generation: queue.generation + 1, ..Queue::default() };
                return std::mem::replace(&mut *queue, next).drafts;
            }
        }
    }

    /// Tells those who wait whether what was last taken is durable.
    pub fn settle(&self, written: Result<()>) {
        let generation = self.queue.lock().generation;
        self.durable.send_modify(|durable| *durable = written.map(|()| generation));
    }
}
