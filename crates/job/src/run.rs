//! What the tasks of one pass share, in the process that keeps the journal.

use std::sync::Arc;

use parking_lot::Mutex;
use store::{Error, ErrorKind, Result};

use crate::{
    FAILED, Kind, Next, Receipt, Receipts, RunOptions, Task, Totals,
    journal::{self, Journal},
    spool::Draft,
    state::{Event, TaskId},
    task::{Host, Setting},
};

pub(crate) const MAX_RUNNING_TASKS: usize = 24;
/// A job stops once this many items have failed and they are most of its work, or ten times as many in a row.
const FAILURES_TO_STOP: u64 = 100;

pub(crate) struct Run {
    pub journal: Journal,
    pub setting: Setting,
    pub options: RunOptions,
    pub halted_by: Mutex<Option<Error>>,
    failures: Mutex<Failures>,
}

#[derive(Default)]
struct Failures {
    seen: u64,
    in_a_row: u64,
    totals: Totals,
}

impl Failures {
    fn note(&mut self, receipt: &Receipt) -> Option<Error> {
        self.seen += receipt.count;
        if receipt.outcome != FAILED {
            self.in_a_row = 0;
            return None;
        }
        self.in_a_row += receipt.count;
        self.totals.add(receipt);
        let failed = self.totals.items(FAILED);
        (failed >= FAILURES_TO_STOP && failed > self.seen / 2 || self.in_a_row >= 10 * FAILURES_TO_STOP).then(|| {
            let cause = self.totals.causes().first().map(|cause| cause.reason.clone()).unwrap_or_default();
            Error::new(ErrorKind::Halt, format!("{failed} of {} items failed, most often with: {cause}", self.seen))
        })
    }
}

impl Run {
    pub fn new(journal: Journal, options: RunOptions, history: Arc<Receipts>, swept_pass: Option<u32>) -> Arc<Self> {
        let setting = Setting {
            spool: journal.spool.clone(),
            pacer: options.pacer.clone(),
            progress: options.progress.clone(),
            history,
            swept_pass,
            stopping: options.interrupt.child_token(),
        };
        Arc::new(Self { journal, setting, options, halted_by: Mutex::default(), failures: Mutex::default() })
    }

    pub async fn run_here(self: Arc<Self>, kind: Arc<dyn Kind>, id: TaskId) -> Result<()> {
        let Some(open) = self.journal.state.lock().tasks.get(&id).cloned() else { return Ok(()) };
        let task = Task {
            host: self.clone(),
            id: id.clone(),
            payload: journal::read_payload(&*self.journal.tenure.folder, &open).await?,
            resumed: open.is_resumed(self.journal.attempt),
            saved: open.saved,
        };
        match kind.run(task).await.map(Next::into_draft)? {
            Some(ending) => self.journal.spool.commit(&id, ending).await,
            None => Ok(()),
        }
    }
}

impl Host for Run {
    fn setting(&self) -> &Setting {
        &self.setting
    }

    fn note(&self, draft: &Draft) {
        self.options.progress.note(draft);
        // A sweep retries what already failed once.
        for event in draft.events.iter().filter(|_| self.setting.swept_pass.is_none()) {
            let Event::Record { receipt, slot } = event else { continue };
            if !receipt.reason.is_empty() {
                (self.options.on_reason)(receipt);
            }
            // A failure that cost no work is no sign of trouble.
            if !draft.is_excused && (slot.is_some() || receipt.outcome != FAILED) {
                self.failures.lock().note(receipt).into_iter().for_each(|error| self.halt(error));
            }
        }
    }

    fn is_crowded(&self) -> bool {
        self.journal.state.lock().is_crowded()
    }

    fn has_room(&self) -> bool {
        self.journal.state.lock().has_room(MAX_RUNNING_TASKS)
    }

    fn halt(&self, error: Error) {
        self.halted_by.lock().get_or_insert(error);
        self.setting.stopping.cancel();
    }
}
