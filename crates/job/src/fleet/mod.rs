//! Runs a job's tasks on other machines, whatever carries word between them.
//!
//! One process, the coordinator, keeps the journal. It gives each task out on a [`Ticket`]. The worker that gets it runs the
//! task as the coordinator would, and writes its commits to a chain of files in the job's folder, from where the coordinator
//! folds them into the journal. Each link is written on condition that it is absent, so the coordinator ends a chain by
//! writing the next link itself, and a worker that was given up for dead can commit nothing more.

mod chain;
mod coordinator;
mod crew;
mod errand;
mod holding;
mod submission;
mod workshop;

use std::{fmt::Display, ops::Range, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use store::{Condition, Result, Store, proven};

pub(crate) use chain::recover;
pub(crate) use coordinator::{Coordinator, TICK};
pub(crate) use holding::{Holding, Relayed};
pub use submission::{Ended, Moment, Submission};
pub use workshop::{Outfit, Outfitter, Workshop};

use crate::{Control, frame, progress::Flow, read_checked, receipts::ReceiptFile, state::TaskId};

/// A worker keeps a ticket that it refuses for this long, or it would be the quickest of all at taking them.
pub const REFUSAL_DELAY: Duration = Duration::from_secs(1);

/// Carries tickets to workers.
#[async_trait]
pub trait Fleet: Send + Sync {
    /// Has one worker at most call [`Workshop::run`] with the ticket. Returns once it has, or has been given up.
    async fn run(&self, ticket: Ticket) -> Result<()>;
}

/// Leave to run one task once. It says where the task's bytes lie, and holds none of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    step: String,
    brief: Serial,
    serial: Serial,
    task: TaskId,
    segment: u64,
    payload: Range<u64>,
    is_resumed: bool,
    /// Whether the task's checkpoints wait for it in a file.
    has_saved: bool,
    found_bytes: u64,
    /// The workers that are to leave it to others, since they have failed at the task.
    shunned: Vec<String>,
}

/// Names the files of a ticket, or of a brief. A later one is greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Serial {
    pub attempt: u32,
    number: u64,
}

const BRIEF: &str = "brief";
const ORDERS: &str = "orders";
const SAVED: &str = "saved";

impl Serial {
    fn key(self, part: impl Display) -> String {
        format!("work/{}-{}-{part}", self.attempt, self.number)
    }

    pub fn of_key(key: &str) -> Option<(Self, &str)> {
        let mut parts = key.strip_prefix("work/")?.splitn(3, '-');
        Some((Self { attempt: parts.next()?.parse().ok()?, number: parts.next()?.parse().ok()? }, parts.next()?))
    }
}

/// What workers need to know that holds for all the tickets of one stretch of a pass.
#[derive(Serialize, Deserialize)]
struct Brief {
    pass: u32,
    stage: Bytes,
    history: Vec<ReceiptFile>,
    swept_pass: Option<u32>,
}

/// What they must keep looking at. Once the file is gone, the brief's tickets are void.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Orders {
    control: Control,
    is_stopping: bool,
    /// The tags of the workers between whom the job's limits are divided.
    sharers: Vec<u32>,
    /// How often to commit and to look here again. It grows with the fleet, which bounds the requests to the folder.
    interval: Duration,
    open_tasks: usize,
    has_room: bool,
}

impl Orders {
    /// A paused job's tickets go straight back, so that they do not stand in the way of other jobs'.
    fn take_tickets(&self) -> bool {
        !self.is_stopping && !self.control.paused
    }
}

/// A worker's word on itself.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Sign {
    pub name: String,
    tag: u32,
    pub flow: Flow,
}

async fn read<T: DeserializeOwned>(folder: &dyn Store, key: &str) -> Result<Option<T>> {
    store::found(read_checked(folder, key, |file| frame::decode(&file)).await)
}

async fn write(folder: &dyn Store, key: &str, value: &impl Serialize, condition: &Condition) -> Result<()> {
    proven::put_bytes(folder, key, frame::encode(value)?, condition).await.map(drop)
}
