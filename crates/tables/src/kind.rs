//! The tasks of a table job, and what they share.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, atomic::AtomicU64},
};

use async_trait::async_trait;
use bytes::Bytes;
use endpoint::{Capture, Database, Dump, Endpoint, Split, Sql};
use job::{Amount, Commit, Kind, Next, Task, pace::Pacer};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use store::{Error, ErrorKind, Result, Retry, Store};

use crate::{
    COLUMNS, CopyOptions, Mend, Outcome, Plan, Purpose, Route, Stage, Tuning, compare, copy, follow::Followers,
    governor::Governor, link::Link,
};

#[derive(Serialize, Deserialize)]
pub(crate) enum Work {
    Root,
    /// Backfills every table, completes them, and then mends those that the follower could not keep up.
    Load,
    /// Cuts one layer of a table into splits.
    Cut {
        table: usize,
        layer: usize,
    },
    Fill(copy::Fill),
    /// Writes one split to a file, or with none the whole table.
    Write {
        table: usize,
        split: Option<Split>,
        number: u64,
        is_announced: bool,
    },
    Complete {
        table: usize,
        step: copy::Completion,
    },
    Follow,
    Compare {
        table: usize,
        mend: Mend,
    },
    Sift(compare::Sift),
    Join(compare::Join),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum RootStep {
    /// The stored plan is this pass's, and may be half carried out.
    Preparing,
    Working,
}

pub struct TableJob {
    pub(crate) route: Route,
    pub(crate) purpose: Purpose,
    pub(crate) tuning: Tuning,
    pub(crate) folder: Arc<dyn Store>,
    pub(crate) scratch: PathBuf,
    pub(crate) retry: Retry,
    pub(crate) governor: Governor,
    /// Stands in for the gate of a target that has none.
    pub(crate) gate: Arc<tokio::sync::RwLock<()>>,
    pub(crate) followers: Followers,
    /// The rows that this process has written, and those that it could not.
    pub(crate) written: [AtomicU64; 2],
    plan: Mutex<Option<Arc<Plan>>>,
    pub(crate) links: Mutex<HashMap<usize, Arc<Link>>>,
}

/// The last checkpoint of a task that keeps only one.
pub(crate) fn saved<T: DeserializeOwned>(task: &Task) -> Result<Option<T>> {
    Ok(task.checkpoints(0)?.pop())
}

/// A task whose rows are not known beforehand finds them, so that the job's total stays open until it ends.
pub(crate) fn spawn(commit: &mut Commit, work: &Work, rows: Option<u64>) -> Result<()> {
    match rows {
        Some(items) => commit.spawn(work, Amount { items, bytes: 0 }).map(drop),
        None => commit.spawn_finder(work).map(drop),
    }
}

/// Ends the task in the same commit.
pub(crate) async fn end(task: &Task, mut commit: Commit, next: Next) -> Result<Next> {
    let next = commit.then(next);
    task.commit(commit).await.map(|()| next)
}

impl TableJob {
    pub fn new(route: Route, purpose: Purpose, tuning: Tuning, folder: Arc<dyn Store>, pacer: Arc<Pacer>) -> Arc<Self> {
        Arc::new(Self {
            governor: Governor::new(&route, &tuning, pacer),
            scratch: job::scratch_for(&*folder),
            retry: folder.context().retry,
            route,
            purpose,
            tuning,
            folder,
            gate: Arc::default(),
            followers: Followers::default(),
            written: Default::default(),
            plan: Mutex::default(),
            links: Mutex::default(),
        })
    }

    pub(crate) fn copying(&self) -> Option<&CopyOptions> {
        if let Purpose::Copy(options) = &self.purpose { Some(options) } else { None }
    }

    pub fn is_following(&self) -> bool {
        self.copying().is_some_and(|options| options.follow)
    }

    pub(crate) fn ignores_deletes(&self) -> bool {
        self.copying().is_some_and(|options| options.ignore_deletes)
    }

    pub(crate) fn is_reverse(&self) -> bool {
        self.copying().is_some_and(|options| options.is_reverse)
    }

    /// The layers that the first rows come from.
    pub(crate) fn backfilled(&self) -> &[Arc<dyn Endpoint>] {
        self.copying()
            .map(|options| &options.exports)
            .filter(|exports| !exports.is_empty())
            .unwrap_or(&self.route.layers)
    }

    /// Set if the job writes files.
    pub(crate) fn dump(&self) -> Option<&Dump> {
        self.copying().and(self.route.target.dump())
    }

    pub(crate) fn database(&self) -> Result<&dyn Database> {
        let unchangeable = || {
            Error::usage("rows in files cannot be changed")
                .at(self.route.target.name())
                .hint("copy again with --overwrite")
        };
        self.route.target.database().ok_or_else(unchangeable)
    }

    pub(crate) fn target_sql(&self) -> Option<&Sql> {
        self.route.target.database()?.sql()
    }

    pub(crate) fn source_sql(&self) -> Option<&Sql> {
        self.route.source().database()?.sql()
    }

    pub(crate) fn source_database(&self) -> Result<&dyn Database> {
        let source = self.route.source();
        source.database().ok_or_else(|| Error::usage("files have no changes to follow").at(source.name()))
    }

    pub(crate) fn capture(&self) -> Result<Arc<dyn Capture>> {
        self.source_database().map(Database::capture)
    }

    pub(crate) fn adopt(&self, plan: Plan) -> Arc<Plan> {
        self.links.lock().clear();
        self.plan.lock().insert(Arc::new(plan)).clone()
    }

    /// For the comparison of a cutover: it goes by the tables of the job that follows, and waits for that job.
    pub(crate) fn inherit(&self, plan: Plan, follower: &Self) {
        self.followers.know(&plan.tag, follower.folder.clone());
        self.adopt(plan);
    }

    pub(crate) async fn plan(&self) -> Result<Arc<Plan>> {
        if let Some(plan) = self.plan.lock().clone() {
            return Ok(plan);
        }
        let plan = Plan::read(&*self.folder)
            .await?
            .ok_or_else(|| Error::usage("the job has not begun").hint("run its command first"))?;
        Ok(self.plan.lock().get_or_insert(Arc::new(plan)).clone())
    }

    pub(crate) async fn link(&self, index: usize) -> Result<Arc<Link>> {
        if let Some(link) = self.links.lock().get(&index) {
            return Ok(link.clone());
        }
        let plan = self.plan().await?;
        let link = Arc::new(self.retry.run(|| self.links_of(&plan.tables[index..=index])).await?.remove(0));
        self.links.lock().insert(index, link.clone());
        Ok(link)
    }

    async fn begin(&self, task: &Task, step: Option<RootStep>) -> Result<()> {
        if Stage::read(&*self.folder).await?.is_some() {
            return Err(Error::usage("the job has been cut over, so its target is the database in use")
                .hint("to copy again, give another --job"));
        }
        // A cutover has made the plan.
        if self.is_reverse() || self.followers.are_known() {
            return self.plan().await.map(drop);
        }
        let plan = self.retry.run(|| self.survey()).await?;
        let earlier = if step.is_some() { Plan::read(&*self.folder).await? } else { None };
        if earlier.is_none() {
            let mut commit = Commit::default();
            plan.write(&*self.folder).await?;
            commit.checkpoint(0, 0, &RootStep::Preparing)?;
            task.commit(commit).await.and(task.flush().await)?;
        }
        self.retry.run(|| self.prepare(plan.clone(), earlier.clone())).await
    }

    async fn root(&self, task: &Task) -> Result<Next> {
        let (step, mut commit) = (saved(task)?, Commit::default());
        if step == Some(RootStep::Working) {
            return self.clear_away().await.map(|()| Next::Done);
        }
        self.begin(task, step).await?;
        if self.is_following() {
            commit.spawn(&Work::Follow, Amount::default())?;
        }
        match self.purpose {
            Purpose::Copy(_) => spawn(&mut commit, &Work::Load, None)?,
            Purpose::Diff(mend) => (0..self.plan().await?.tables.len())
                .try_for_each(|table| spawn(&mut commit, &Work::Compare { table, mend }, None))?,
        }
        commit.all_found().checkpoint(0, 0, &RootStep::Working)?;
        end(task, commit, Next::AwaitChildren).await
    }
}

#[async_trait]
impl Kind for TableJob {
    fn columns(&self) -> &'static [&'static str] {
        COLUMNS
    }

    fn problem_outcomes(&self) -> Vec<String> {
        Outcome::PROBLEMS.map(|outcome| outcome.name().into()).into()
    }

    fn keeps_history(&self) -> bool {
        false
    }

    fn root(&self) -> Result<Bytes> {
        job::encode(&Work::Root)
    }

    async fn run(self: Arc<Self>, task: Task) -> Result<Next> {
        let work = task.payload()?;
        let is_root = matches!(work, Work::Root);
        let run = async {
            match work {
                Work::Root => TableJob::root(&self, &task).await,
                Work::Load => self.load(&task).await,
                Work::Cut { table, layer } => self.cut(&task, table, layer).await,
                Work::Fill(fill) => self.fill(&task, fill).await,
                Work::Write { table, split, number, is_announced } => {
                    self.write_file(&task, table, split, number, is_announced).await
                }
                Work::Complete { table, step } => self.complete(table, step).await.map(|()| Next::Done),
                Work::Follow => self.follow(&task).await,
                Work::Compare { table, mend } => self.compare(&task, table, mend).await,
                Work::Sift(sift) => self.sift(&task, sift).await,
                Work::Join(join) => self.join(&task, join).await,
            }
        };
        // Whatever a task is doing can be dropped, and a transaction is then undone by its server.
        let ended = tokio::select! { biased; ended = Box::pin(run) => ended, () = task.stopping() => Ok(Next::WakeAfter(Default::default())) };
        // A follower never ends, so the failure of another task would go unheard.
        ended.map_err(|error| if self.is_following() && !is_root { error.with_kind(ErrorKind::Halt) } else { error })
    }
}
