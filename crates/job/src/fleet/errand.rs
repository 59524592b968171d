//! One ticket on a worker, from its claim to its last link.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use store::{Error, MIB, Observer, Result};
use tokio_util::sync::CancellationToken;

use super::{SAVED, Ticket, chain::Link, coordinator::TICK, holding::End, read, workshop::Bench};
use crate::{
    Next, Task,
    journal::read_frame,
    spool::Draft,
    state::{MAX_OPEN_TASKS, Saved},
    task::{Host, Setting},
};

/// No batch is more than this part of what has been found, so that the last few do not leave most workers idle.
const BATCHES_PER_JOB: u64 = 512;
/// Below this, handing a batch out would cost a fair part of what moving it does.
const SMALLEST_BATCH_BYTES: u64 = 64 * MIB;

pub(super) struct Errand {
    bench: Arc<Bench>,
    ticket: Ticket,
    setting: Setting,
    halted_by: Mutex<Option<Error>>,
    spawned: AtomicUsize,
    found_bytes: AtomicU64,
}

impl Errand {
    pub async fn run(bench: &Arc<Bench>, ticket: Ticket, leave: &CancellationToken) -> Result<()> {
        let _turn = bench.turn(&ticket.task).await;
        let setting = Setting {
            spool: Arc::default(),
            pacer: bench.pacer.clone(),
            progress: bench.progress.clone(),
            history: bench.history.clone(),
            swept_pass: bench.swept_pass,
            stopping: bench.closing.child_token(),
        };
        let (found_bytes, (halted_by, spawned)) = (ticket.found_bytes.into(), Default::default());
        let errand = Arc::new(Self { bench: bench.clone(), ticket, setting, halted_by, spawned, found_bytes });
        if !errand.add_link(0, Vec::new(), None).await? {
            return Ok(());
        }
        let both = async { tokio::join!(errand.clone().work(), errand.write_links()).1 };
        tokio::select! {
            written = both => written,
            never = errand.keep_watch(leave) => match never {},
        }
    }

    async fn keep_watch(&self, leave: &CancellationToken) -> Infallible {
        loop {
            tokio::select! {
                () = leave.cancelled(), if !self.setting.stopping.is_cancelled() => self.setting.stopping.cancel(),
                () = tokio::time::sleep(TICK) => self.bench.follow_orders().await,
            }
        }
    }

    /// However it goes, its last commit ends the chain.
    async fn work(self: Arc<Self>) {
        let out_of_time = async {
            self.setting.stopping.cancelled().await;
            tokio::time::sleep(self.bench.kind.stop_grace()).await;
        };
        let mut running = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(self.clone().run_task()));
        let next = tokio::select! {
            next = &mut running => next.map_err(Error::from).flatten(),
            () = out_of_time => Ok(Next::WakeAfter(Duration::ZERO)),
        };
        drop(running);
        let last = match self.halted_by.lock().take().map_or(next, Err) {
            Ok(next) => next.into_draft(),
            Err(error) => {
                self.setting.pacer.warn(&format!("task {} failed: {error}", self.ticket.task));
                Some(Draft { failure: Some(error.at(format!("worker {}", crate::worker_name()))), ..Draft::default() })
            }
        };
        if let Some(last) = last {
            // If it cannot be written, the writer says why.
            let _ = self.setting.spool.commit(&self.ticket.task, last).await;
        }
    }

    async fn run_task(self: Arc<Self>) -> Result<Next> {
        let (folder, ticket) = (&*self.bench.folder, &self.ticket);
        let saved = match ticket.has_saved {
            true => read(folder, &ticket.serial.key(SAVED)).await?.ok_or_else(given_up)?,
            false => Saved::default(),
        };
        let payload = read_frame(folder, ticket.segment, ticket.payload.clone()).await?;
        let task = Task { host: self.clone(), id: ticket.task.clone(), payload, saved, resumed: ticket.is_resumed };
        self.bench.kind.clone().run(task).await
    }

    async fn write_links(&self) -> Result<()> {
        let Setting { spool, stopping, .. } = &self.setting;
        for number in 1.. {
            let interval = self.bench.orders.lock().interval;
            let drafts: Vec<_> = spool.take(interval).await.into_iter().map(|(_, draft)| draft).collect();
            let end = drafts.iter().find(|draft| draft.is_last()).map(|last| match last.failure {
                Some(_) => End::Failed,
                None if stopping.is_cancelled() => End::Stopped,
                None => End::Clean,
            });
            let added = self
                .add_link(number, drafts, end)
                .await
                .and_then(|is_added| is_added.then_some(()).ok_or_else(given_up));
            spool.settle(added.clone());
            if added.is_err() || end.is_some() {
                // Nothing may wait for a later link.
                spool.settle(Err(given_up()));
                stopping.cancel();
                return added;
            }
        }
        Ok(())
    }

    async fn add_link(&self, number: u32, drafts: Vec<Draft>, end: Option<End>) -> Result<bool> {
        let link = Link { task: self.ticket.task.clone(), pass: self.bench.pass, sign: self.bench.sign(), drafts, end };
        link.add(&*self.bench.folder, self.ticket.serial, number).await
    }
}

fn given_up() -> Error {
    Error::new(store::ErrorKind::Halt, "the task has been taken from this worker")
}

impl Host for Errand {
    fn setting(&self) -> &Setting {
        &self.setting
    }

    fn note(&self, draft: &Draft) {
        self.spawned.fetch_add(draft.children.len(), Relaxed);
        self.found_bytes.fetch_add(draft.children.iter().map(|(_, expected)| expected.bytes).sum(), Relaxed);
    }

    /// The orders lag, so its own spawns count too.
    fn is_crowded(&self) -> bool {
        self.bench.orders.lock().open_tasks.max(self.spawned.load(Relaxed)) >= MAX_OPEN_TASKS
    }

    fn has_room(&self) -> bool {
        self.bench.orders.lock().has_room
    }

    /// On a worker with a cap of its own, a second's worth is batch enough.
    fn batch_bytes(&self, found_bytes: u64) -> u64 {
        let least = self.setting.pacer.worker_bytes_per_second().unwrap_or(u64::MAX).min(SMALLEST_BATCH_BYTES);
        (self.found_bytes.load(Relaxed).saturating_add(found_bytes) / BATCHES_PER_JOB).max(least)
    }

    /// The cause may be this worker's alone, so the job stops only if others meet it too.
    fn halt(&self, cause: Error) {
        self.halted_by.lock().get_or_insert(cause);
        self.setting.stopping.cancel();
    }
}
