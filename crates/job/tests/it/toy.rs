//! A job that has nothing to do with objects: it squares numbers in waves, and may go on for ever.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use cartage_job::{
    pace::{Limits, Pacer},
    *,
};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use store::{Context, Error, Result, Store, local::Local};

pub const COLUMNS: &[&str] = &["square"];

#[derive(Serialize, Deserialize)]
enum Work {
    Waves,
    /// Halves itself until it is short.
    Range(u64, u64),
}

#[derive(Default)]
pub struct Squares {
    /// `None` never ends.
    pub waves: Option<u64>,
    pub per_wave: u64,
    pub fails_from: Option<u64>,
    pub breaks_at: Option<u64>,
    pub worked: AtomicU64,
    pub highest_wave: AtomicU64,
}

impl Squares {
    pub fn new(waves: u64, per_wave: u64) -> Self {
        Self { waves: Some(waves), per_wave, ..Self::default() }
    }

    async fn next_wave(&self, task: &Task) -> Result<Next> {
        let (wave, rested) = task.checkpoints::<(u64, bool)>(0)?.pop().unwrap_or((0, true));
        let mut commit = Commit::default();
        let next = match self.waves {
            Some(waves) if wave == waves => (commit.all_found(), Next::Done).1,
            None if !rested => (commit.checkpoint(0, 0, &(wave, true))?, Next::WakeAfter(Duration::from_millis(5))).1,
            _ => {
                let range = Work::Range(wave * self.per_wave, (wave + 1) * self.per_wave);
                commit.spawn(&range, Amount { items: self.per_wave, bytes: 0 })?.checkpoint(
                    0,
                    0,
                    &(wave + 1, false),
                )?;
                commit.then(Next::AwaitChildren)
            }
        };
        task.commit(commit).await.map(|()| next)
    }

    async fn square(&self, task: &Task, start: u64, end: u64) -> Result<Next> {
        for (slot, n) in (0..).zip(start..end).filter(|(slot, _)| !task.is_settled(*slot)) {
            if task.is_stopping() {
                return Ok(Next::WakeAfter(Duration::ZERO));
            }
            if self.breaks_at == Some(n) {
                return Err(Error::failed("this task is broken"));
            }
            let wave = n / self.per_wave;
            assert!(self.highest_wave.fetch_max(wave, SeqCst) <= wave, "a wave began before the last had ended");
            self.worked.fetch_add(1, SeqCst);
            let (outcome, reason) =
                if self.fails_from.is_some_and(|from| n >= from) { (FAILED, "too large") } else { ("squared", "") };
            let (key, details) = (format!("{n:08}"), vec![(n * n).to_string()]);
            let mut commit = Commit::default();
            commit.settle(
                slot,
                Receipt {
                    key,
                    outcome: outcome.into(),
                    reason: reason.into(),
                    count: 1,
                    details,
                    ..Receipt::default()
                },
            );
            task.commit(commit).await?;
            tokio::task::yield_now().await;
        }
        Ok(Next::Done)
    }
}

#[async_trait]
impl Kind for Squares {
    fn columns(&self) -> &'static [&'static str] {
        COLUMNS
    }

    fn root(&self) -> Result<Bytes> {
        encode(&Work::Waves)
    }

    async fn run(self: Arc<Self>, task: Task) -> Result<Next> {
        match task.payload()? {
            Work::Waves => self.next_wave(&task).await,
            Work::Range(start, end) if end - start <= 200 => self.square(&task, start, end).await,
            Work::Range(start, end) => {
                let mut commit = Commit::default();
                for half in [Work::Range(start, start.midpoint(end)), Work::Range(start.midpoint(end), end)] {
                    commit.spawn(&half, Amount::default())?;
                }
                let next = commit.then(Next::Done);
                task.commit(commit).await.map(|()| next)
            }
        }
    }
}

pub fn spec() -> Spec {
    Spec { kind: "squares".into(), sources: Vec::new(), target: "nowhere".into(), selection: Vec::new() }
}

pub fn options() -> RunOptions {
    RunOptions::new(Pacer::new(Limits::default(), |_| {}))
}

pub fn folder(path: &Path) -> Arc<dyn Store> {
    Arc::new(Local::open(path, false, &Context::default()).unwrap())
}

/// Checks that the receipts are those of `0..count`, each once and in order.
pub async fn assert_squares(receipts: &Receipts, count: u64) {
    let found: Vec<_> = receipts.all().map_ok(|receipt| (receipt.key, receipt.details)).try_collect().await.unwrap();
    assert!(found == (0..count).map(|n| (format!("{n:08}"), vec![(n * n).to_string()])).collect::<Vec<_>>());
}
