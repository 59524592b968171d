//! A job whose batches move no data, on workers in this process and a real Temporal server.

use std::{path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use cartage_cluster::{Cluster, Jobs};
use job::{
    Amount, Commit, Job, Kind, Next, Receipt, Report, RunOptions, Spec, Task,
    fleet::{Fleet, Outfit, Outfitter},
    pace::{Limits, Pacer},
};
use store::{Context, Error, Result, Store, local::Local};
use testkit::Temporal;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub const PLAN_BYTES: u64 = 30_000_000_000_000_000;
const WORKERS: usize = 2;
const BATCHES_PER_WORKER: usize = 16;
const SPAWNS_PER_COMMIT: u64 = 1000;

#[derive(Clone)]
pub struct Simulation {
    pub folder: PathBuf,
    pub batches: u64,
    /// The batch that always fails.
    pub poisoned: Option<u64>,
}

#[async_trait]
impl Kind for Simulation {
    fn columns(&self) -> &'static [&'static str] {
        &[]
    }

    fn root(&self) -> Result<Bytes> {
        job::encode(&None::<u64>)
    }

    async fn run(self: Arc<Self>, task: Task) -> Result<Next> {
        let (mut commit, size) = (Commit::default(), PLAN_BYTES / self.batches);
        match task.payload::<Option<u64>>()? {
            Some(batch) if Some(batch) == self.poisoned => return Err(Error::failed("this batch is poisoned")),
            Some(batch) => {
                commit.settle(
                    0,
                    Receipt {
                        key: format!("{batch:09}"),
                        outcome: "simulated".into(),
                        count: 1,
                        size,
                        ..Receipt::default()
                    },
                );
            }
            None => {
                for first in (task.checkpoints(0)?.pop().unwrap_or(0)..self.batches).step_by(SPAWNS_PER_COMMIT as usize)
                {
                    if task.is_crowded() || task.is_stopping() {
                        return Ok(Next::WakeAfter(Duration::from_secs(2)));
                    }
                    let end = self.batches.min(first + SPAWNS_PER_COMMIT);
                    (first..end)
                        .try_for_each(|batch| commit.spawn(&Some(batch), Amount { items: 1, bytes: size }).map(drop))?;
                    commit.checkpoint(0, 0, &end)?;
                    task.commit(std::mem::take(&mut commit)).await?;
                    task.flush().await?;
                }
                commit.all_found();
            }
        }
        let next = commit.then(Next::Done);
        task.commit(commit).await.map(|()| next)
    }
}

#[async_trait]
impl Outfitter for Simulation {
    async fn folder(&self, _: &str) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(Local::open(&self.folder, false, &Context::default())?))
    }

    async fn outfit(&self, job: &str, _: Bytes, _: u32) -> Result<Outfit> {
        Ok(Outfit { kind: Arc::new(self.clone()), pacer: pacer(), folder: self.folder(job).await? })
    }
}

fn pacer() -> Arc<Pacer> {
    Pacer::new(Limits::default(), |_| {})
}

struct Coordination(Simulation, mpsc::Sender<Report>);

#[async_trait]
impl Jobs for Coordination {
    async fn coordinate(&self, job: &str, fleet: Arc<dyn Fleet>, interrupt: CancellationToken) -> Result<()> {
        let spec =
            Spec { kind: "simulation".into(), sources: Vec::new(), target: String::new(), selection: Vec::new() };
        let mut job = Job::coordinate(self.0.folder(job).await?, spec).await?;
        let options = RunOptions { fleet: Some(fleet), interrupt, ..RunOptions::new(pacer()) };
        self.1.send(job.run(Arc::new(self.0.clone()), options).await?).await.unwrap();
        job.close().await
    }

    fn report(&self, _: &Error) {}
}

impl Simulation {
    pub async fn run_on(self, temporal: &Temporal) -> Report {
        let address = temporal.url().parse().unwrap();
        let cluster = Cluster::connect(&address).await.unwrap();
        let ((sender, mut reports), draining) = (mpsc::channel(1), CancellationToken::new());
        let (jobs, outfitter) = (Arc::new(Coordination(self.clone(), sender)), Arc::new(self));
        let workers = (0..WORKERS).map(async |_| {
            Cluster::connect(&address).await?.work(jobs.clone(), outfitter.clone(), BATCHES_PER_WORKER, &draining).await
        });
        let submit = async {
            let id = format!("{:x}", fastrand::u64(..));
            cluster.submit(&id, "simulation".into(), Duration::from_secs(30)).await?;
            let report = reports.recv().await.unwrap();
            while cluster.progress(&id).await? != cartage_cluster::Progress::Closed {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            draining.cancel();
            Ok(report)
        };
        tokio::try_join!(submit, futures_util::future::try_join_all(workers)).unwrap().0
    }
}

/// The number of workflows that have ended, the events in all their histories, and the most in one.
pub fn histories(temporal: &Temporal) -> (usize, u64, u64) {
    let workflows = temporal.ask(&["workflow", "list"]);
    let lengths: Vec<u64> =
        workflows.iter().filter_map(|workflow| workflow["historyLength"].as_str()?.parse().ok()).collect();
    (lengths.len(), lengths.iter().sum(), lengths.into_iter().max().unwrap())
}
