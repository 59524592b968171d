//! Moves the application from the source to the target.
//!
//! Every row is compared while writes go on, and then the rows that changed meanwhile, until few are left. Only those are
//! compared behind the fence. Up to the commit point any failure lifts the fence. After it, nothing does.

mod abandon;
mod watch;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use endpoint::Phase;
use job::Totals;
use serde::{Deserialize, Serialize};
use store::{Error, Result, Store};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use watch::Watch;

use crate::{
    CopyOptions, Mend, Outcome, Plan, Purpose, Route, TableJob,
    copy::Loaded,
    link::Link,
    plan::{Planned, read_json, refuse_if_any, write_json},
};

const FILE: &str = "cutover.json";
const POLL: Duration = Duration::from_millis(200);
/// Rounds end once one takes less than this, or after this many.
const QUICK_ROUND: Duration = Duration::from_millis(400);
const MAX_ROUNDS: usize = 8;
const FOLLOWER_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// The source may be fenced, and is still the database in use.
    Fencing,
    Committed {
        is_reversed: bool,
    },
    Complete,
}

impl Stage {
    pub async fn read(folder: &dyn Store) -> Result<Option<Self>> {
        read_json(folder, FILE).await
    }
}

/// What a cutover needs of whoever runs it.
#[async_trait(?Send)]
pub trait Crew {
    fn say(&self, news: &str);

    /// The folder for the long comparison, which is a job of its own.
    fn comparison_folder(&self) -> Arc<dyn Store>;

    /// Runs it to its end.
    async fn compare(&self, comparison: Arc<TableJob>) -> Result<Totals>;

    /// Stops, or lets go on, the writes to a source that cartage cannot fence.
    async fn set_fence(&self, is_up: bool) -> Result<()>;

    /// Makes the job that will replicate back, if there is none, and returns its folder.
    async fn reverse_folder(&self) -> Result<Arc<dyn Store>>;
}

pub struct CutoverOptions {
    pub is_reversed: bool,
    /// The longest that the source may be fenced before the cutover gives up.
    pub max_fence: Duration,
    /// Tables that were made after the job began, and that it need not have.
    pub left_out: Vec<String>,
    pub interrupt: CancellationToken,
}

pub struct Cutover<'a> {
    pub job: &'a TableJob,
    pub crew: &'a dyn Crew,
    pub options: CutoverOptions,
}

impl TableJob {
    fn sibling(&self, route: Route, purpose: Purpose, folder: Arc<dyn Store>) -> Arc<Self> {
        Self::new(route, purpose, self.tuning.clone(), folder, self.governor.pacer.clone())
    }

    /// The job that carries the target's changes back to the source.
    fn reversed(&self, folder: Arc<dyn Store>) -> Arc<Self> {
        let route = Route {
            layers: vec![self.route.target.clone()],
            target: self.route.source().clone(),
            ..self.route.clone()
        };
        self.sibling(
            route,
            Purpose::Copy(CopyOptions { follow: true, is_reverse: true, ..CopyOptions::default() }),
            folder,
        )
    }
}

impl Cutover<'_> {
    /// Returns how long writes had nowhere to go, unless an earlier run had passed the commit point.
    pub async fn run(&self) -> Result<Option<Duration>> {
        let folder = &*self.job.folder;
        match Stage::read(folder).await? {
            Some(Stage::Committed { .. }) => return self.open_target().await.map(|()| None),
            Some(Stage::Complete) => return Err(Error::usage("the job has been cut over already")),
            Some(Stage::Fencing) | None => {}
        }
        let interrupted = || Error::failed("the cutover was interrupted");
        let fenced_at = match self
            .options
            .interrupt
            .run_until_cancelled(self.check_and_fence())
            .await
            .ok_or_else(interrupted)
            .flatten()
        {
            Ok(time) => time,
            Err(error) => {
                let was_fenced = Stage::read(folder).await?.is_some();
                self.roll_back().await.map_err(|lifting| {
                    lifting
                        .at(format!("{error}; and the fence cannot be lifted"))
                        .hint("cut over again, which lifts it first")
                })?;
                self.crew.say(if was_fenced {
                    "the fence is lifted, and the source is still the database in use"
                } else {
                    "the source was never fenced"
                });
                return Err(error);
            }
        };
        write_json(folder, FILE, &Stage::Committed { is_reversed: self.options.is_reversed }).await?;
        self.open_target().await.map(|()| Some(fenced_at.elapsed()))
    }

    /// Undoes all that comes before the commit point.
    pub async fn roll_back(&self) -> Result<()> {
        if Stage::read(&*self.job.folder).await? != Some(Stage::Fencing) {
            return Ok(());
        }
        match self.job.source_sql() {
            Some(_) => self.job.lift_source_fence().await?,
            None => self.crew.set_fence(false).await?,
        }
        let reverse = self.job.reversed(self.crew.reverse_folder().await?);
        reverse.abandon(false).await?;
        store::found(job::Job::erase(&*reverse.folder).await)?;
        self.job.folder.delete(FILE).await
    }

    /// A job about a whole database must not leave a table behind unasked.
    async fn refuse_new_tables(&self) -> Result<()> {
        let (job, plan) = (self.job, self.job.plan().await?);
        if !job.route.tables.is_empty() || job.is_reverse() {
            return Ok(());
        }
        let is_known =
            |label: &String| self.options.left_out.contains(label) || plan.tables.iter().any(|it| it.source == *label);
        match job.route.source().list().await?.into_iter().find(|label| (job.route.admits)(label) && !is_known(label)) {
            Some(label) => {
                Err(Error::failed(format!("the table {label} was made after the job began, and is not in the target"))
                    .hint("copy it in a job of its own, and name it here with --leave-out"))
            }
            None => Ok(()),
        }
    }

    /// Returns the tables, once the target has all their rows as they now are.
    async fn await_backfill(&self) -> Result<Vec<Link>> {
        let mut polls = 0;
        loop {
            if let Some(loaded) = Loaded::read(&*self.job.folder).await?.filter(|loaded| loaded.is_indexed) {
                let (state, plan) = (self.job.retry.run(|| self.job.follower_state()).await?, self.job.plan().await?);
                let links = self.job.retry.run(|| self.job.links_of(&plan.tables)).await?;
                let is_whole = |(index, link): (usize, &Link)| {
                    link.shape == state.shapes[index] && (link.is_keyed() || state.copied.contains_key(&index))
                };
                if state.skipping.is_empty()
                    && state.repairs == loaded.repairs
                    && links.iter().enumerate().all(is_whole)
                {
                    return Ok(links);
                }
            }
            (polls == 5).then(|| self.crew.say("waiting for the backfill and its indexes"));
            polls += 1;
            tokio::time::sleep(POLL).await;
        }
    }

    async fn plan_reverse(&self, links: &[Link]) -> Result<Plan> {
        let (job, plan) = (self.job, self.job.plan().await?);
        let reverse = |(planned, link): (&Planned, &Link)| {
            let rules = job
                .rules(planned)
                .reversed()
                .ok_or_else(|| Error::usage(format!("the mapping drops columns or rows of {}", link.name)))?;
            let target = (link.source.schema.clone(), link.source.name.clone());
            Ok(Planned { source: link.target.label(), target, rules: Some(rules), ..Planned::default() })
        };
        let survey = async {
            job.reversed(job.folder.clone())
                .survey_tables(plan.tables.iter().zip(links).map(reverse).collect::<Result<_>>()?)
                .await
        };
        survey.await.map_err(|error| {
            Error::new(error.kind(), format!("changes could not be replicated back: {error}"))
                .hint("or pass --no-reverse")
        })
    }

    /// Waits until both the follower and the watch have all that the source has done.
    async fn catch_up(&self, watch: &mut Watch<'_>) -> Result<()> {
        let (capture, plan) = (self.job.capture()?, self.job.plan().await?);
        let mark = self.job.retry.run(|| capture.mark()).await?;
        let (is_applied, ()) =
            tokio::try_join!(self.job.await_mark(&plan.tag, mark, FOLLOWER_PATIENCE), watch.listen_until(mark))?;
        is_applied
            .then_some(())
            .ok_or_else(|| Error::failed("the job is not applying changes").hint("see `cartage status`"))
    }

    async fn compare_all(&self, watch: &mut Watch<'_>, plan: &Plan) -> Result<()> {
        let job = self.job;
        let comparison = job.sibling(job.route.clone(), Purpose::Diff(Mend::Nothing), self.crew.comparison_folder());
        let seeded = |planned: &Planned| Planned { rules: Some(job.rules(planned)), design: None, ..planned.clone() };
        comparison.inherit(Plan { tables: plan.tables.iter().map(seeded).collect(), ..plan.clone() }, job);
        let totals = tokio::select! {
            totals = self.crew.compare(comparison) => totals?,
            failed = watch.listen_until(u64::MAX) => return failed,
        };
        let keeps_extras = job.ignores_deletes();
        let counts = Outcome::PROBLEMS
            .into_iter()
            .filter(|outcome| *outcome != Outcome::Extra || !keeps_extras)
            .map(|it| (totals.items(it.name()), it.name()));
        match counts
            .filter(|(count, _)| *count > 0)
            .map(|(count, name)| format!("{count} {name}"))
            .collect::<Vec<_>>()
            .join(", ")
        {
            found if found.is_empty() => Ok(()),
            found => Err(Error::failed(format!("the two sides differ: {found}"))
                .hint("run `cartage table diff --repair --delete`, and cut over again")),
        }
    }

    /// Returns when the fence began to go up.
    async fn check_and_fence(&self) -> Result<Instant> {
        let job = self.job;
        self.await_backfill().await?;
        job.catch_up_on_designs().await?;
        let links = self.await_backfill().await?;
        self.refuse_new_tables().await?;
        if let Some(sql) = job.source_sql() {
            refuse_if_any(sql.check_fencing(&Vec::from_iter(links.iter().map(|link| &link.source))).await?, sql)?;
        }
        let plan = job.plan().await?;
        let reverse_plan = if self.options.is_reversed { Some(self.plan_reverse(&links).await?) } else { None };
        let mut watch = job.amid_transactions(Watch::start(job, &links)).await?;
        self.catch_up(&mut watch).await?;
        self.crew.say("comparing every row, while writes go on");
        self.compare_all(&mut watch, &plan).await?;
        write_json(&*job.folder, FILE, &Stage::Fencing).await?;
        let mut reverse = None;
        if let Some(reverse_plan) = reverse_plan {
            // A slot waits for every open transaction, which must not happen behind the fence.
            reverse.insert(job.reversed(self.crew.reverse_folder().await?)).prepare(reverse_plan, None).await?;
        }
        for _ in 0..MAX_ROUNDS {
            self.catch_up(&mut watch).await?;
            let began = Instant::now();
            watch.compare().await?;
            if began.elapsed() < QUICK_ROUND {
                break;
            }
        }
        self.catch_up(&mut watch).await?;
        self.crew.say("fencing the source");
        let (began, limit) = (Instant::now(), self.options.max_fence);
        let late = |_| {
            Error::failed(format!("the last checks took more than {}", job::units::show_duration(limit)))
                .hint("cut over at a quieter time, or raise --max-fence")
        };
        tokio::time::timeout(limit, self.behind_fence(&mut watch, &links, reverse.as_deref()))
            .await
            .map_err(late)?
            .map(|()| began)
    }

    async fn behind_fence(&self, watch: &mut Watch<'_>, links: &[Link], reverse: Option<&TableJob>) -> Result<()> {
        let job = self.job;
        match job.source_sql() {
            Some(sql) => {
                for link in links {
                    let held_up = |error: Error| {
                        error
                            .at(format!("cannot fence {}", link.name))
                            .hint("end the long transactions that use it, and cut over again")
                    };
                    sql.fence(&link.source)
                        .await
                        .map_err(|error| if error.is_retryable() { held_up(error) } else { error })?;
                }
            }
            None => self.crew.set_fence(true).await?,
        }
        self.catch_up(watch).await?;
        let differing = watch.compare().await?.into_receipts("", "");
        if let Some(first) = differing.first() {
            return Err(Error::failed(format!(
                "{} rows differ behind the fence, such as {} ({})",
                watch.count, first.key, first.outcome
            ))
            .hint("run `cartage table diff --repair --delete`, and cut over again"));
        }
        if job.source_sql().is_none() {
            self.catch_up(watch).await?;
            if watch.count > 0 {
                return Err(
                    Error::failed("the source is still being written to").hint("stop its writers, and cut over again")
                );
            }
        }
        if job.links_of(&job.plan().await?.tables).await?.iter().zip(links).any(|(now, then)| now.shape != then.shape) {
            return Err(Error::failed("a table was altered, or its partitions changed, during the comparison")
                .hint("cut over again"));
        }
        self.refuse_new_tables().await?;
        for index in 0..links.len() {
            job.advance_counters(index).await?;
        }
        // From here on, so that nothing that was copied comes back.
        match reverse {
            Some(reverse) => reverse.begin_following().await,
            None => Ok(()),
        }
    }

    /// Makes the target ready for writes. It can be done again.
    async fn open_target(&self) -> Result<()> {
        let (job, plan) = (self.job, self.job.plan().await?);
        for index in 0..plan.tables.len() {
            job.build(index, Phase::Constraints).await?;
            // It has a fence if this cutover goes back on an earlier one.
            if let (Some(sql), link) = (job.target_sql(), job.link(index).await?) {
                job.retry.run(|| sql.lift_fence(&link.target)).await?;
            }
        }
        Ok(())
    }

    /// Checks the rows that were there against the foreign keys, which need not hold up writes.
    pub async fn conclude(&self) -> Result<()> {
        for index in 0..self.job.plan().await?.tables.len() {
            self.job.check_foreign_keys(index).await?;
        }
        write_json(&*self.job.folder, FILE, &Stage::Complete).await
    }
}
