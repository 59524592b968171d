use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};
use store::{Error, Result};
use tokio_util::sync::CancellationToken;

use crate::{
    Amount, FAILED, Meter, Progress, Receipt, Receipts, frame, now_micros,
    pace::Pacer,
    spool::{Draft, Spool},
    state::{Event, Saved, TaskId},
};

/// What a system supplies to run on the engine.
#[async_trait]
pub trait Kind: Send + Sync {
    /// The names of a receipt's details, which become columns.
    fn columns(&self) -> &'static [&'static str];

    /// The outcomes that a person must look into.
    fn problem_outcomes(&self) -> Vec<String> {
        vec![FAILED.into()]
    }

    /// What a worker needs, beside the job's command, to make this same kind. It is stored, so it must hold no secret.
    fn stage(&self) -> Result<Bytes> {
        Ok(Bytes::new())
    }

    /// The first task of every pass.
    fn root(&self) -> Result<Bytes>;

    /// Runs a task from its last checkpoint. It may be dropped at any await, and run again later.
    ///
    /// An error of kind `Halt` stops the job. Any other leaves the task open and fails the run once the rest is done.
    async fn run(self: Arc<Self>, task: Task) -> Result<Next>;

    fn sweep(&self) -> Sweep {
        Sweep::None
    }

    /// Whether an item keeps its receipt through passes that do not see it.
    fn keeps_history(&self) -> bool {
        true
    }

    /// How long tasks may go on once the job is stopping.
    fn stop_grace(&self) -> Duration {
        Duration::from_secs(3)
    }
}

/// Whether a pass that was interrupted is followed by a second, to catch what changed or failed meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sweep {
    None,
    /// The outcomes are those of both passes, so that a failure cannot drop out with its item.
    Adds,
    /// As `Adds`, but after every pass, so that it also checks one that ran without a break.
    Always,
    /// The outcomes are those of the second pass alone.
    Replaces,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Done,
    /// Run again once every child is done.
    AwaitChildren,
    /// Run again later. It is also the answer of a task that has noticed [`Task::is_stopping`].
    WakeAfter(Duration),
    /// The task's last commit said which of the others it is: see [`Commit::then`].
    Ended,
}

impl Next {
    pub(crate) fn into_draft(self) -> Option<Draft> {
        self.into_event().map(|ending| Draft { ending: Some(ending), ..Draft::default() })
    }

    fn into_event(self) -> Option<Event> {
        match self {
            Self::Done => Some(Event::Done),
            Self::AwaitChildren => Some(Event::AwaitChildren),
            Self::WakeAfter(delay) => {
                Some(Event::Sleep { until_micros: now_micros().saturating_add(delay.as_micros() as i64) })
            }
            Self::Ended => None,
        }
    }
}

/// Changes that become durable together or not at all.
#[derive(Default)]
pub struct Commit(pub(crate) Draft);

impl Commit {
    /// `expected` is what the child will account for, which lets progress know the total early.
    pub fn spawn(&mut self, child: &impl Serialize, expected: Amount) -> Result<&mut Self> {
        self.0.children.push((frame::encode(child)?, expected));
        Ok(self)
    }

    pub fn children(&self) -> usize {
        self.0.children.len()
    }

    /// Records an item that no spawn announced. Its data must already be durable.
    pub fn record(&mut self, receipt: Receipt) -> &mut Self {
        self.0.events.push(Event::Record { slot: None, receipt });
        self
    }

    /// Records one of the items that this task was spawned for, and drops that slot's checkpoints.
    pub fn settle(&mut self, slot: u32, receipt: Receipt) -> &mut Self {
        self.0.events.push(Event::Record { slot: Some(slot), receipt });
        self
    }

    /// Saves one step of the work in `slot`. Steps are kept apart so that a long run of them stays cheap.
    pub fn checkpoint(&mut self, slot: u32, step: u32, value: &impl Serialize) -> Result<&mut Self> {
        self.0.events.push(Event::Checkpoint { slot, step, value: frame::encode(value)?.into() });
        Ok(self)
    }

    /// Keeps the failures in this commit from stopping the job, since their cause is theirs alone.
    pub fn excuse(&mut self) -> &mut Self {
        self.0.is_excused = true;
        self
    }

    pub fn clear(&mut self, slot: u32) -> &mut Self {
        self.0.events.push(Event::Clear { slot });
        self
    }

    /// Ends the task in this same commit, for one whose last act must not be repeated.
    /// The task then returns [`Next::Ended`], and commits nothing more.
    pub fn then(&mut self, next: Next) -> Next {
        self.0.ending = next.into_event();
        Next::Ended
    }

    /// Says that this task has announced or recorded every item that it will.
    pub fn all_found(&mut self) -> &mut Self {
        self.0.events.push(Event::Finders(-1));
        self
    }

    /// Spawns a child that will find items too, and will say when it has found all of its own.
    pub fn spawn_finder(&mut self, child: &impl Serialize) -> Result<&mut Self> {
        self.0.events.push(Event::Finders(1));
        self.spawn(child, Amount::default())
    }
}

/// Where a task runs: in the process that keeps the journal, or on a worker.
pub(crate) trait Host: Send + Sync {
    fn setting(&self) -> &Setting;

    /// Hears of each commit as it is made.
    fn note(&self, draft: &Draft);

    fn is_crowded(&self) -> bool;

    fn has_room(&self) -> bool;

    fn batch_bytes(&self, _found_bytes: u64) -> u64 {
        u64::MAX
    }

    fn halt(&self, cause: Error);
}

/// What a task draws on, wherever it runs.
pub(crate) struct Setting {
    pub spool: Arc<Spool>,
    pub pacer: Arc<Pacer>,
    pub progress: Arc<Progress>,
    pub history: Arc<Receipts>,
    pub swept_pass: Option<u32>,
    pub stopping: CancellationToken,
}

/// One run of one task.
pub struct Task {
    pub(crate) host: Arc<dyn Host>,
    pub(crate) id: TaskId,
    pub(crate) payload: Bytes,
    pub(crate) saved: Saved,
    pub(crate) resumed: bool,
}

impl Task {
    pub fn payload<T: DeserializeOwned>(&self) -> Result<T> {
        frame::decode(&self.payload)
    }

    /// The steps of `slot` that were durable when this run of the task began, in order.
    pub fn checkpoints<T: DeserializeOwned>(&self, slot: u32) -> Result<Vec<T>> {
        self.saved.checkpoints.range((slot, 0)..=(slot, u32::MAX)).map(|(_, value)| frame::decode(value)).collect()
    }

    pub fn is_settled(&self, slot: u32) -> bool {
        self.saved.settled.contains(slot)
    }

    /// Whether an earlier process may have begun this task, and so have done work that it never recorded.
    pub fn is_resumed(&self) -> bool {
        self.resumed
    }

    /// The tags of the workers that may have left temporary files of this task behind.
    pub fn forebears(&self) -> &[u32] {
        &self.saved.forebears
    }

    /// Queues a commit, which is durable within a second, or later in a large fleet. It waits only if the journal has fallen behind.
    pub async fn commit(&self, Commit(mut draft): Commit) -> Result<()> {
        let now_micros = now_micros();
        for event in &mut draft.events {
            if let Event::Record { receipt, .. } = event {
                receipt.time_micros = now_micros;
            }
        }
        self.host.note(&draft);
        self.host.setting().spool.commit(&self.id, draft).await
    }

    /// Waits until all that was committed so far is durable.
    pub async fn flush(&self) -> Result<()> {
        self.host.setting().spool.flush().await
    }

    /// Whether so many tasks are open that one which spawns more should sleep instead.
    pub fn is_crowded(&self) -> bool {
        self.host.is_crowded()
    }

    /// Whether so few tasks are open that more would run at once.
    pub fn has_room(&self) -> bool {
        self.host.has_room()
    }

    /// The most bytes for one batch that still let workers share the job evenly, with `found_bytes` about to be spawned.
    pub fn batch_bytes(&self, found_bytes: u64) -> u64 {
        self.host.batch_bytes(found_bytes)
    }

    /// The same in every run of this task, and different from every other task's in the pass.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The job is stopping: start nothing new. Work in hand has [`Kind::stop_grace`] to finish or clean up.
    pub fn is_stopping(&self) -> bool {
        self.host.setting().stopping.is_cancelled()
    }

    pub async fn stopping(&self) {
        self.host.setting().stopping.cancelled().await
    }

    /// Stops the whole job, resumably, because nothing more can succeed.
    pub fn halt(&self, cause: Error) {
        self.host.halt(cause);
    }

    pub fn pacer(&self) -> &Arc<Pacer> {
        &self.host.setting().pacer
    }

    /// Shows the bytes of an item that is under way.
    pub fn meter(&self) -> Meter {
        self.host.setting().progress.meter()
    }

    /// Each item's latest receipt from the passes before this one.
    pub fn history(&self) -> &Receipts {
        &self.host.setting().history
    }

    /// The interrupted pass that this one follows up, whose work the user has not yet been told of.
    pub fn swept_pass(&self) -> Option<u32> {
        self.host.setting().swept_pass
    }
}
