//! What a job knows: a pure fold over the journal's entries.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Amount, Receipt, Totals, Vitals,
    fleet::{Holding, Relayed},
    progress::Flow,
    receipts::ReceiptFile,
};

/// A path of ordinals from the root, such as `0.2.17`.
pub(crate) type TaskId = Arc<str>;

pub(crate) const ROOT: &str = "0";
pub(crate) const MAX_OPEN_TASKS: usize = 50_000;

/// What holds for a whole pass.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Opening {
    /// The interrupted pass that it follows up.
    pub swept_pass: Option<u32>,
    pub problem_outcomes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    /// Starts a pass. The root's bytes come as a child's do.
    Begin {
        payload: Range<u64>,
        opening: Opening,
    },
    /// The bytes lie in the same segment, so that waiting tasks need not be held in memory.
    Spawn {
        payload: Range<u64>,
        expected: Amount,
    },
    Record {
        slot: Option<u32>,
        receipt: Receipt,
    },
    Checkpoint {
        slot: u32,
        step: u32,
        value: Vec<u8>,
    },
    Clear {
        slot: u32,
    },
    /// A change in the number of tasks that may still find items.
    Finders(i64),
    Done,
    AwaitChildren,
    Sleep {
        until_micros: i64,
    },
    /// A process took up an unfinished pass.
    Resume,
    /// The rest of the entry is a worker's.
    Relayed(Box<Relayed>),
    /// The task's failures have been reported, and count no longer.
    Pardon,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub task: TaskId,
    pub events: Vec<Event>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Segment {
    pub pass: u32,
    pub attempt: u32,
    pub worker: String,
    pub time_micros: i64,
    pub flow: Flow,
    /// Whether `worker` only keeps the journal, and others do the work.
    pub is_coordinating: bool,
    /// Where its problems are listed once more, so that they can be read without the rest.
    pub problems: Option<Range<u64>>,
    pub entries: Vec<Entry>,
}

impl Segment {
    pub fn worker_of<'a>(&'a self, entry: &'a Entry) -> &'a str {
        if let Some(Event::Relayed(relayed)) = entry.events.first() { &relayed.sign.name } else { &self.worker }
    }
}

impl Entry {
    pub fn receipts(&self) -> impl Iterator<Item = &Receipt> {
        self.events
            .iter()
            .filter_map(|event| if let Event::Record { receipt, .. } = event { Some(receipt) } else { None })
    }
}

/// A set of small numbers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Slots(Vec<u64>);

impl Slots {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, slot: u32) -> bool {
        self.0.get(slot as usize / 64).is_some_and(|word| word >> (slot % 64) & 1 == 1)
    }

    /// Returns whether it is new.
    fn insert(&mut self, slot: u32) -> bool {
        let is_new = !self.contains(slot);
        self.0.resize(self.0.len().max(slot as usize / 64 + 1), 0);
        self.0[slot as usize / 64] |= 1 << (slot % 64);
        is_new
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    #[default]
    Ready,
    AwaitingChildren,
    Asleep {
        until_micros: i64,
    },
    /// It is done, but stays until its children are.
    Done,
}

/// How far a task has come.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Saved {
    pub checkpoints: BTreeMap<(u32, u32), Vec<u8>>,
    pub settled: Slots,
    /// The tags of the workers that left it without clearing up.
    pub forebears: Vec<u32>,
}

impl Saved {
    pub fn is_empty(&self) -> bool {
        self.checkpoints.is_empty() && self.settled.is_empty() && self.forebears.is_empty()
    }

    fn clear(&mut self, slot: u32) {
        self.checkpoints.extract_if((slot, 0)..=(slot, u32::MAX), |_, _| true).for_each(drop);
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct OpenTask {
    pub segment: u64,
    pub payload: Range<u64>,
    #[serde(skip)]
    pub cached_payload: Option<Bytes>,
    pub phase: Phase,
    pub saved: Saved,
    pub spawned_in_attempt: u32,
    /// Set once a worker has begun it.
    pub holding: Option<Box<Holding>>,
    children_spawned: u64,
    children_open: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// From 1; 0 before the first.
    pub pass: u32,
    /// Counts the processes that have run the job.
    pub attempt: u32,
    /// Counts the times that the job was taken from a runner, which makes each such snapshot a new version.
    pub seizures: u32,
    pub opening: Opening,
    /// Whether more than one process has worked on this pass.
    pub resumed: bool,
    /// Whether the pass is over, and its receipts are compacted.
    pub finished: bool,
    /// The segments whose receipts are not yet in `files`. Its end is the next segment to write.
    pub uncompacted: Range<u64>,
    pub tasks: BTreeMap<TaskId, OpenTask>,
    pub totals: Totals,
    pub expected: Amount,
    pub finders: i64,
    pub files: Vec<ReceiptFile>,
    /// The receipts in `files` that count are those from this pass on.
    pub counted_from_pass: u32,
    /// The problems of the uncompacted segments: each segment that has any, and where in it.
    pub problems: Vec<(u64, Range<u64>)>,
    pub vitals: Vitals,
}

impl State {
    pub fn is_crowded(&self) -> bool {
        self.tasks.len() >= MAX_OPEN_TASKS
    }

    /// Whether so few tasks are ready that more would run at once, where `width` can.
    pub fn has_room(&self, width: usize) -> bool {
        self.tasks.values().take(80 * width).filter(|task| task.phase == Phase::Ready).count() < 2 * width
    }

    /// Applies the next segment, and returns the tasks that it makes ready or puts to sleep.
    pub fn apply(&mut self, segment: &Segment) -> Vec<TaskId> {
        let mut scheduled = Vec::new();
        (self.pass, self.attempt) = (segment.pass, segment.attempt);
        self.vitals.note(segment, self.opening.swept_pass.is_some());
        self.problems.extend(segment.problems.clone().map(|range| (self.uncompacted.end, range)));
        for entry in &segment.entries {
            entry.events.iter().for_each(|event| self.apply_event(&entry.task, event, &mut scheduled));
        }
        self.uncompacted.end += 1;
        scheduled
    }

    fn apply_event(&mut self, id: &TaskId, event: &Event, scheduled: &mut Vec<TaskId>) {
        let (segment, spawned_in_attempt) = (self.uncompacted.end, self.attempt);
        let fresh = |payload: &Range<u64>| OpenTask {
            segment,
            payload: payload.clone(),
            spawned_in_attempt,
            ..OpenTask::default()
        };
        let mut task = self.tasks.get_mut(id);
        if let Some(task) = &mut task {
            Holding::follow(task, event);
        }
        match (event, task) {
            (Event::Begin { payload, opening }, _) => {
                (self.finished, self.resumed, self.finders, self.opening) = (false, false, 1, opening.clone());
                (self.totals, self.expected) = Default::default();
                self.tasks = [(id.clone(), fresh(payload))].into();
                scheduled.push(id.clone());
            }
            (Event::Resume, _) => self.resumed = true,
            (Event::Relayed(_) | Event::Pardon, _) | (_, None) => {}
            (Event::Spawn { payload, expected }, Some(parent)) => {
                let child = TaskId::from(format!("{id}.{}", parent.children_spawned));
                parent.children_spawned += 1;
                parent.children_open += 1;
                self.expected += *expected;
                self.tasks.insert(child.clone(), fresh(payload));
                scheduled.push(child);
            }
            (Event::Record { slot: None, receipt }, _) => {
                self.expected += receipt.amount();
                self.totals.add(receipt);
            }
            (Event::Record { slot: Some(slot), receipt }, Some(task)) => {
                task.saved.clear(*slot);
                if task.saved.settled.insert(*slot) {
                    self.totals.add(receipt);
                }
            }
            (Event::Checkpoint { slot, step, value }, Some(task)) => {
                drop(task.saved.checkpoints.insert((*slot, *step), value.clone()))
            }
            (Event::Clear { slot }, Some(task)) => task.saved.clear(*slot),
            (Event::Finders(change), _) => self.finders += change,
            (Event::Sleep { until_micros }, Some(task)) => {
                task.phase = Phase::Asleep { until_micros: *until_micros };
                scheduled.push(id.clone());
            }
            (Event::Done | Event::AwaitChildren, Some(task)) => {
                task.phase = if matches!(event, Event::Done) { Phase::Done } else { Phase::AwaitingChildren };
                self.join(id.clone(), scheduled);
            }
        }
    }

    /// Wakes or closes a task that has no open children, and then its parents in turn.
    fn join(&mut self, mut id: TaskId, scheduled: &mut Vec<TaskId>) {
        while let Some(task) = self.tasks.get_mut(&id).filter(|task| task.children_open == 0) {
            if task.phase == Phase::AwaitingChildren {
                task.phase = Phase::Ready;
                scheduled.push(id);
                return;
            }
            if task.phase != Phase::Done {
                return;
            }
            self.tasks.remove(&id);
            let Some((parent, _)) = id.rsplit_once('.') else { return };
            id = parent.into();
            self.tasks.entry(id.clone()).and_modify(|parent| parent.children_open -= 1);
        }
    }
}

impl OpenTask {
    /// Whether an earlier process may have begun it.
    pub fn is_resumed(&self, attempt: u32) -> bool {
        self.spawned_in_attempt != attempt || self.holding.is_some()
    }
}
