//! Starts each task of a pass when its turn comes, here or on a worker.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use store::{Error, ErrorKind, Result};
use tokio::{sync::mpsc, task::JoinSet, time::Instant};

use crate::{
    Ending, Kind,
    fleet::{Coordinator, TICK},
    now_micros,
    run::{MAX_RUNNING_TASKS, Run},
    state::{Phase, TaskId},
    task::Host,
};

/// A job that never ends compacts when all its tasks sleep and this many segments have gathered.
const IDLE_COMPACTION_SEGMENTS: u64 = 64;

pub(crate) struct Scheduler {
    run: Arc<Run>,
    kind: Arc<dyn Kind>,
    coordinator: Option<Arc<Coordinator>>,
    ready: VecDeque<TaskId>,
    asleep: BinaryHeap<Reverse<(Instant, TaskId)>>,
    running: JoinSet<Result<()>>,
    first_failure: Option<Error>,
}

impl Scheduler {
    pub fn new(run: Arc<Run>, kind: Arc<dyn Kind>, coordinator: Option<Arc<Coordinator>>) -> Self {
        let mut open: Vec<_> =
            run.journal.state.lock().tasks.iter().map(|(id, task)| (task.segment, id.clone())).collect();
        open.sort();
        let (ready, asleep, running) = Default::default();
        let mut scheduler = Self { run, kind, coordinator, ready, asleep, running, first_failure: None };
        scheduler.schedule(open.into_iter().map(|(_, id)| id));
        scheduler
    }

    fn schedule(&mut self, tasks: impl IntoIterator<Item = TaskId>) {
        let state = self.run.journal.state.lock();
        for id in tasks {
            match state.tasks.get(&id).map(|task| task.phase) {
                Some(Phase::Ready) => self.ready.push_back(id),
                Some(Phase::Asleep { until_micros }) => {
                    let delay = Duration::from_micros(until_micros.saturating_sub(now_micros()).max(0) as u64);
                    self.asleep.push(Reverse((Instant::now() + delay, id)));
                }
                _ => {}
            }
        }
    }

    /// Returns `None` if it only paused to compact.
    pub async fn drive(mut self, mut scheduled: mpsc::UnboundedReceiver<Vec<TaskId>>) -> Option<Ending> {
        let run = self.run.clone();
        while !run.setting.stopping.is_cancelled() {
            let width = self.coordinator.as_deref().map_or(MAX_RUNNING_TASKS, Coordinator::window);
            while self.running.len() < width
                && let Some(id) = self.ready.pop_front()
            {
                match &self.coordinator {
                    Some(coordinator) => self.running.spawn(coordinator.clone().delegate(id)),
                    None => self.running.spawn(run.clone().run_here(self.kind.clone(), id)),
                };
            }
            if self.running.is_empty() {
                if let Err(error) = run.journal.spool.flush().await {
                    return Some(Ending::Halted(error));
                }
                if scheduled.is_empty() && self.asleep.is_empty() {
                    return Some(self.first_failure.map_or(Ending::Finished, Ending::Incomplete));
                }
                if scheduled.is_empty() && self.first_failure.is_none() && self.is_worth_compacting() {
                    return None;
                }
            }
            let wake_at = self.asleep.peek().map(|Reverse((time, _))| *time);
            tokio::select! {
                Some(tasks) = scheduled.recv() => self.schedule(tasks),
                Some(ended) = self.running.join_next() => self.note_end(ended.map_err(Error::from).flatten()),
                () = tokio::time::sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {
                    self.asleep.pop().into_iter().for_each(|Reverse((_, id))| self.ready.push_front(id));
                }
                // The window widens as workers join.
                () = tokio::time::sleep(TICK), if self.coordinator.is_some() => {}
                () = run.setting.stopping.cancelled() => {}
            }
        }
        Some(self.stop().await)
    }

    /// The new receipts must be a fair share of the old, which keeps the cost of rewriting those linear.
    fn is_worth_compacting(&self) -> bool {
        let state = self.run.journal.state.lock();
        let compacted_rows: u64 = state.files.iter().map(|file| file.rows).sum();
        state.uncompacted.end - state.uncompacted.start >= IDLE_COMPACTION_SEGMENTS.max(compacted_rows / 1000)
    }

    fn note_end(&mut self, result: Result<()>) {
        match result {
            Err(error) if error.is(ErrorKind::Halt) => self.run.halt(error),
            Err(error) => drop(self.first_failure.get_or_insert(error)),
            Ok(()) => {}
        }
    }

    async fn stop(mut self) -> Ending {
        let lag = self.coordinator.as_deref().map(Coordinator::round_trip).unwrap_or_default();
        let mut grace = pin!(tokio::time::sleep(self.kind.stop_grace() + lag));
        while tokio::select! { ended = self.running.join_next() => ended.is_some(), () = &mut grace => false } {}
        self.running.shutdown().await;
        let flushed = self.run.journal.spool.flush().await;
        self.run.halted_by.lock().take().or(flushed.err()).map_or(Ending::Interrupted, Ending::Halted)
    }
}
