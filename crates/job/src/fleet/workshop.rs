//! A worker's side: what it keeps ready for each job that it gets tickets of.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use store::{Result, Store};
use tokio::{sync::OnceCell, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{BRIEF, Brief, ORDERS, Orders, REFUSAL_DELAY, Serial, Sign, Ticket, errand::Errand, read};
use crate::{Control, Kind, Progress, Receipts, pace::Pacer, state::TaskId, worker_name};

/// A bench that has had no ticket for this long is put away, with its connections.
const IDLE_LIFE: Duration = Duration::from_secs(30);
/// A job that is paused for this long gives its tasks back, so that other jobs can have the workers.
const LONGEST_HOLD: Duration = Duration::from_secs(30);

/// Opens what a worker needs, with the worker's own credentials. `job` is whatever the coordinator's side calls it.
#[async_trait]
pub trait Outfitter: Send + Sync {
    /// The job's folder, good for reading.
    async fn folder(&self, job: &str) -> Result<Arc<dyn Store>>;

    /// Makes the kind whose [`Kind::stage`] is `stage`. Its temporary names must bear `tag`.
    async fn outfit(&self, job: &str, stage: Bytes, tag: u32) -> Result<Outfit>;
}

pub struct Outfit {
    pub kind: Arc<dyn Kind>,
    pub pacer: Arc<Pacer>,
    /// The job's folder, with the options that it is written with.
    pub folder: Arc<dyn Store>,
}

type Key = (String, String, Serial);
type Benches = Mutex<HashMap<Key, Arc<OnceCell<Arc<Bench>>>>>;

pub struct Workshop {
    outfitter: Arc<dyn Outfitter>,
    benches: Arc<Benches>,
}

impl Workshop {
    pub fn new(outfitter: Arc<dyn Outfitter>) -> Self {
        Self { outfitter, benches: Arc::default() }
    }

    /// Once `leave` is cancelled, it hands the task back with its progress saved. An error means that this worker cannot
    /// do the job, or could not commit its work. The task's own failure goes to the coordinator.
    pub async fn run(&self, job: &str, ticket: Ticket, leave: &CancellationToken) -> Result<()> {
        if ticket.shunned.contains(&worker_name()) {
            leave.run_until_cancelled(tokio::time::sleep(REFUSAL_DELAY)).await;
            return Ok(());
        }
        let key = (job.to_owned(), ticket.step.clone(), ticket.brief);
        let cell = {
            let mut benches = self.benches.lock();
            benches.retain(|_, cell| !cell.get().is_some_and(|bench| bench.is_closed()));
            let cell = benches.entry(key.clone()).or_insert_with(|| {
                tokio::spawn(put_away(Arc::downgrade(&self.benches), key));
                Arc::default()
            });
            cell.clone()
        };
        let set_up = || async { self.set_up(job, &ticket).await.map_err(Some)?.ok_or(None) };
        let bench = match cell.get_or_try_init(set_up).await {
            Ok(bench) => bench,
            Err(refusal) => return refusal.map_or(Ok(()), Err),
        };
        bench.follow_orders().await;
        let is_wanted = !bench.is_closed() && bench.orders.lock().take_tickets() && !leave.is_cancelled();
        if is_wanted { Errand::run(bench, ticket, leave).await } else { Ok(()) }
    }

    /// `None` if the ticket is void, or not wanted just now.
    async fn set_up(&self, job: &str, ticket: &Ticket) -> Result<Option<Arc<Bench>>> {
        let folder = self.outfitter.folder(job).await?.beneath(&ticket.step);
        let orders = read::<Orders>(&*folder, &ticket.brief.key(ORDERS)).await?;
        let Some(orders) = orders.filter(Orders::take_tickets) else { return Ok(None) };
        let Some(brief) = read::<Brief>(&*folder, &ticket.brief.key(BRIEF)).await? else { return Ok(None) };
        let tag = fastrand::u32(..);
        let Outfit { kind, pacer, folder } = self.outfitter.outfit(job, brief.stage, tag).await?;
        let folder = folder.beneath(&ticket.step);
        let bench = Bench {
            history: Arc::new(Receipts::new(folder.clone(), kind.columns(), brief.history)),
            orders_key: ticket.brief.key(ORDERS),
            orders: Mutex::new(orders.clone()),
            looked_at: tokio::sync::Mutex::new(Instant::now()),
            unpaused_at: Mutex::new(Instant::now()),
            closing: CancellationToken::new(),
            progress: Arc::default(),
            turns: Mutex::default(),
            pass: brief.pass,
            swept_pass: brief.swept_pass,
            folder,
            kind,
            pacer,
            tag,
        };
        bench.obey(Some(orders));
        Ok(Some(Arc::new(bench)))
    }
}

async fn put_away(benches: Weak<Benches>, key: Key) {
    loop {
        tokio::time::sleep(IDLE_LIFE).await;
        let Some(benches) = benches.upgrade() else { return };
        let mut benches = benches.lock();
        let is_recent = |bench: &Arc<Bench>| bench.looked_at.try_lock().is_ok_and(|time| time.elapsed() < IDLE_LIFE);
        let is_in_use =
            |cell: &Arc<OnceCell<Arc<Bench>>>| Arc::strong_count(cell) > 1 || cell.get().is_some_and(is_recent);
        if !benches.get(&key).is_some_and(is_in_use) {
            return drop(benches.remove(&key));
        }
    }
}

/// What the tickets of one brief share on one worker.
pub(super) struct Bench {
    pub folder: Arc<dyn Store>,
    pub kind: Arc<dyn Kind>,
    pub pacer: Arc<Pacer>,
    pub progress: Arc<Progress>,
    pub history: Arc<Receipts>,
    pub pass: u32,
    pub swept_pass: Option<u32>,
    pub orders: Mutex<Orders>,
    pub closing: CancellationToken,
    tag: u32,
    orders_key: String,
    looked_at: tokio::sync::Mutex<Instant>,
    unpaused_at: Mutex<Instant>,
    turns: Mutex<HashMap<TaskId, Weak<tokio::sync::Mutex<()>>>>,
}

impl Bench {
    fn is_closed(&self) -> bool {
        self.closing.is_cancelled()
    }

    pub fn sign(&self) -> Sign {
        Sign { name: worker_name(), tag: self.tag, flow: self.progress.flow() }
    }

    /// Two runs of one task would use the same temporary names here, so the later waits for the earlier to wind down.
    pub async fn turn(&self, task: &TaskId) -> tokio::sync::OwnedMutexGuard<()> {
        let turn = {
            let mut turns = self.turns.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(task).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(task.clone(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }

    /// Looks at the orders, if that is due. While they cannot be read, the last word stands.
    pub async fn follow_orders(&self) {
        let mut looked_at = self.looked_at.lock().await;
        if looked_at.elapsed() >= self.orders.lock().interval {
            *looked_at = Instant::now();
            read(&*self.folder, &self.orders_key).await.into_iter().for_each(|orders| self.obey(orders));
        }
    }

    fn obey(&self, orders: Option<Orders>) {
        let mut unpaused_at = self.unpaused_at.lock();
        let is_in_force =
            |orders: &Orders| !orders.is_stopping && (!orders.control.paused || unpaused_at.elapsed() < LONGEST_HOLD);
        let Some(orders) = orders.filter(|orders| is_in_force(orders) && !self.is_closed()) else {
            // What is in hand must be free to finish or clean up.
            let Orders { control, sharers, .. } = &*self.orders.lock();
            self.pacer.steer_share(&Control { paused: false, ..control.clone() }, 1.0 / sharers.len().max(1) as f64);
            return self.closing.cancel();
        };
        if !orders.control.paused {
            *unpaused_at = Instant::now();
        }
        let share = if orders.sharers.contains(&self.tag) { 1.0 / orders.sharers.len() as f64 } else { 0.0 };
        self.pacer.steer_share(&orders.control, share);
        *self.orders.lock() = orders;
    }
}
