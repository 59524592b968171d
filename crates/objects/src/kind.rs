//! Copying, verifying and releasing, as work for the job engine.

use std::{any::Any, path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use job::{Job, Kind, Next, Report, RunOptions, Sweep, Task, pace::Pacer};
use serde::{Deserialize, Serialize};
use store::{Condition, Entry, Error, Nature, Result, Store, s3::S3, stream::StreamSource};

use crate::{
    COLUMNS, CopyOptions, Filter, Origin, Outcome, Places, Purpose, ReleaseOptions, Tuning, Warrant, batch,
    copy::ListSample,
    history::{self, History},
    pack,
    plan::Plan,
    prune::{self, Extra},
    reader::Resources,
    record::Record,
    release::{self, Candidate},
    segment,
    walk::{self, Cursor},
};

#[derive(Serialize, Deserialize)]
pub(crate) enum Work {
    /// Lists both sides, and spawns a batch for whatever needs a closer look.
    Walk {
        wave: Option<u32>,
    },
    /// The same for a range of keys, beside others.
    WalkRange(Box<Cursor>),
    Batch {
        origin: usize,
        items: Vec<Item>,
    },
    Histories {
        origin: usize,
        histories: Vec<History>,
    },
    /// Goes through the receipts, and spawns batches of sources to delete.
    Release,
    ReleaseBatch(Vec<Candidate>),
    /// Goes through the receipts, and spawns batches of extra objects to delete.
    Prune,
    PruneBatch(Vec<Extra>),
    Pack,
}

/// Which part of its command a pass is.
#[derive(Serialize, Deserialize)]
enum Stage {
    Main { wave: Option<u32> },
    Release(ReleaseOptions),
    Prune(Warrant),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Item {
    pub entry: Entry,
    pub target: Seen,
    /// The item's record from an earlier pass.
    pub prior: Option<Box<Record>>,
    /// The same for each replica.
    pub replica_priors: Vec<Option<Box<Record>>>,
    /// Whether its name is a folder on the way to another item, or another item's name is on the way to it.
    pub clashes: bool,
}

impl Item {
    pub fn new(entry: Entry, target: Seen) -> Self {
        Self { entry, target, prior: None, replica_priors: Vec::new(), clashes: false }
    }
}

/// What the walk saw of the target. A listing can be out of order, so nothing rests on `Absent` alone.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Seen {
    Absent,
    Found(Entry),
    Unknown,
    /// The item's entry is the target's, and the walk saw no source for it.
    OnlyInTarget,
    /// The item is the next version of its key, and goes on top of whatever this describes.
    #[serde(skip)]
    Beneath(Condition),
}

pub struct ObjectJob {
    /// The target, and then each replica.
    targets: Vec<Places>,

    pub(crate) filter: Filter,
    pub(crate) purpose: Purpose,
    pub(crate) tuning: Tuning,
    pub(crate) resources: Arc<Resources>,
    pub(crate) list_sample: ListSample,
}

impl ObjectJob {
    /// `targets` are the target and then each replica, all with the same sources.
    pub fn new(
        mut targets: Vec<Places>,
        filter: Filter,
        purpose: Purpose,
        tuning: Tuning,
        pacer: Arc<Pacer>,
    ) -> Result<Arc<Self>> {
        targets.iter_mut().try_for_each(Places::refuse_overlap)?;
        targets.iter_mut().skip(1).for_each(Places::label_as_replica);
        let main = targets.first().ok_or_else(|| Error::usage("name a target"))?;
        let resources = Resources::new(pacer, main.target.context().retry, &tuning);
        let job = Self { targets, filter, purpose, tuning, resources, list_sample: ListSample::default() };
        job.refuse_misfits().map(|()| Arc::new(job))
    }

    /// Options that make no sense for these places.
    fn refuse_misfits(&self) -> Result<()> {
        let natures = || self.places().origins.iter().map(|origin| origin.source.nature());
        let is_listable = natures().all(|nature| nature.is_stored());
        let is_s3 = |places: &Places| (&*places.target as &dyn Any).is::<S3>();
        let is_transformed = self.places().origins.iter().any(|origin| origin.transform.is_some());
        let options = self.purpose.copy_options();
        let roots: std::collections::HashSet<_> = self.targets.iter().map(|places| places.describe().1).collect();
        let is_plain = self.targets.len() == 1
            && self.places().wave().is_none()
            && self.places().origins.iter().all(|o| o.names.is_none());
        let misfits = [
            (
                self.filter.needs_times() && !is_listable,
                "--older and --newer need a source that can be listed with its times",
            ),
            (options.etags.is_some() && !is_listable, "--etag-part-size needs a folder or a bucket as its source"),
            (
                options.etags.is_some() && (is_transformed || !self.targets.iter().any(is_s3)),
                "--etag-part-size needs an S3 bucket as its target, and no transform",
            ),
            (
                options.segments.is_some() && natures().any(Nature::is_stored),
                "--segment cuts a stream, a command's output or a URL",
            ),
            (
                options.finds_extras && self.places().origins.iter().any(|origin| origin.names.is_some()),
                "--delete needs a folder or a prefix as its source",
            ),
            (!self.tuning.tiering.is_empty() && !self.places().is_bucket(), "--class needs a bucket as its target"),
            (roots.len() < self.targets.len(), "--also names a place that is already a target"),
            (
                self.targets.iter().any(|outer| self.targets.iter().any(|inner| outer.encloses(inner))),
                "--also names a place inside another target, or around one",
            ),
            (
                options.all_versions && !is_plain,
                "--all-versions takes whole prefixes, and goes with neither --also nor a plan",
            ),
            (
                options.all_versions && (!self.places().is_bucket() || natures().any(|n| n != Nature::Bucket)),
                "--all-versions copies between buckets",
            ),
        ];
        misfits.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, cause)| Err(Error::usage(cause)))
    }

    pub async fn run_in(self: Arc<Self>, job: &mut Job, options: RunOptions) -> Result<Report> {
        self.places().target.context().own_scratch(job.id());
        match (decode_root(job.open_root().await?)?, &self.purpose) {
            (Some(Work::Walk { .. }), Purpose::Release(_)) => {
                Err(Error::failed("the job's copy is unfinished").hint("run it to its end before you release anything"))
            }
            (Some(Work::Walk { wave }), _) if wave != self.places().wave() => Err(Error::usage(match wave {
                Some(wave) => {
                    format!("wave {wave} of this job is unfinished, so `copy --plan` must go on with that first")
                }
                None => "an ordinary copy of this job is unfinished, so that must go on first".into(),
            })),
            _ => job.run(self, options).await,
        }
    }

    /// The work of a later pass of the command whose first is this, for a worker. `folder` is the job's.
    pub async fn at_stage(&self, stage: &[u8], folder: &Arc<dyn Store>) -> Result<Arc<dyn Kind>> {
        let (mut targets, mut filter) = (self.targets.clone(), Filter::default());
        let purpose = match job::decode(stage)? {
            Stage::Release(options) => Purpose::Release(options),
            Stage::Prune(warrant) => Purpose::Prune(warrant),
            Stage::Main { wave: None } => {
                filter = self.filter.clone();
                self.purpose.clone()
            }
            Stage::Main { wave: Some(number) } => {
                let waves = Plan::read(&**folder).await?.into_iter().flat_map(|plan| plan.waves);
                let wave = { waves }.find(|wave| wave.number == number);
                let wave = wave.ok_or_else(|| Error::failed(format!("the job's plan has no wave {number}")))?;
                targets = targets.iter().map(|places| wave.narrow(places, folder)).collect();
                self.purpose.clone()
            }
        };
        let (tuning, resources) = (self.tuning.clone(), self.resources.clone());
        Ok(Arc::new(Self { targets, filter, purpose, tuning, resources, list_sample: ListSample::default() }))
    }

    /// The wave that a pass is of, by its root task.
    pub fn wave_of(root: Option<Bytes>) -> Result<Option<u32>> {
        Ok(if let Some(Work::Walk { wave }) = decode_root(root)? { wave } else { None })
    }

    pub async fn is_in_mid_release(job: &Job) -> Result<bool> {
        Ok(matches!(decode_root(job.open_root().await?)?, Some(Work::Release)))
    }

    pub(crate) fn places(&self) -> &Places {
        &self.targets[0]
    }

    pub(crate) fn targets(&self) -> &[Places] {
        &self.targets
    }

    /// One past the last replica is the backup.
    pub(crate) fn places_at(&self, index: usize) -> &Places {
        self.targets.get(index).or(self.tuning.backup.as_ref()).unwrap_or(self.places())
    }

    pub(crate) fn origin(&self, index: usize) -> Result<&Origin> {
        self.places().origins.get(index).ok_or_else(|| {
            Error::usage("the sources are no longer the files and folders that this job began with")
                .hint("choose another --job")
        })
    }

    /// Their drafts go as each item is settled. The probes that they were making belong to no item.
    async fn clear_up_after(&self, workers: &[u32]) {
        let context = self.places().target.context();
        for tag in context.inherit_scratch(workers).into_iter().filter(|_| self.writes()) {
            for places in &self.targets {
                if let Err(error) = places.target.sweep_after(Some(tag)).await {
                    context.observer.warn(&format!("cannot remove temporary objects: {error}"));
                }
            }
        }
    }

    /// The folders on a disk that it writes to.
    pub fn written_folders(&self) -> Vec<PathBuf> {
        let writes = matches!(self.purpose, Purpose::Copy(_) | Purpose::Pack(..));
        self.targets.iter().chain(&self.tuning.backup).filter(|_| writes).filter_map(Places::target_folder).collect()
    }

    pub fn is_dry(&self) -> bool {
        self.purpose.is_dry()
    }

    pub(crate) fn writes(&self) -> bool {
        matches!(self.purpose, Purpose::Copy(options) if !options.dry_run)
    }
}

fn decode_root(root: Option<Bytes>) -> Result<Option<Work>> {
    root.as_deref().map(job::decode).transpose()
}

#[async_trait]
impl Kind for ObjectJob {
    fn columns(&self) -> &'static [&'static str] {
        COLUMNS
    }

    fn problem_outcomes(&self) -> Vec<String> {
        Outcome::ALL.into_iter().filter(|outcome| outcome.is_problem()).map(|outcome| outcome.name().into()).collect()
    }

    fn stage(&self) -> Result<Bytes> {
        job::encode(&match self.purpose {
            Purpose::Release(options) => Stage::Release(options),
            Purpose::Prune(warrant) => Stage::Prune(warrant),
            _ => Stage::Main { wave: self.places().wave() },
        })
    }

    fn root(&self) -> Result<Bytes> {
        job::encode(&match self.purpose {
            Purpose::Release(_) => Work::Release,
            Purpose::Prune(_) => Work::Prune,
            Purpose::Pack(..) => Work::Pack,
            _ => Work::Walk { wave: self.places().wave() },
        })
    }

    async fn run(self: Arc<Self>, task: Task) -> Result<Next> {
        self.clear_up_after(task.forebears()).await;
        match task.payload()? {
            Work::Walk { .. } => walk::run(&self, &task).await,
            Work::WalkRange(start) => walk::run_range(&self, &task, *start).await,
            Work::Batch { origin, items } if self.purpose.copy_options().segments.is_some() => {
                segment::run(self, Arc::new(task), origin, items).await
            }
            Work::Batch { origin, items } => batch::run(self, Arc::new(task), origin, items).await,
            Work::Histories { origin, histories } => history::run(self, Arc::new(task), origin, histories).await,
            Work::Release => release::find(&self, &task).await,
            Work::ReleaseBatch(candidates) => release::run(self, Arc::new(task), candidates).await,
            Work::Prune => prune::find(&self, &task).await,
            Work::PruneBatch(extras) => prune::run(self, Arc::new(task), extras).await,
            Work::Pack => pack::run(self, Arc::new(task)).await,
        }
    }

    /// An open segment holds bytes that can never be had again, so it gets the time to land.
    fn stop_grace(&self) -> Duration {
        Duration::from_secs(if self.purpose.copy_options().segments.is_some() { 60 } else { 3 })
    }

    fn sweep(&self) -> Sweep {
        let is_used_up = |source: &dyn Any| source.downcast_ref::<StreamSource>().is_some_and(StreamSource::is_used_up);
        match self.purpose {
            Purpose::Verify { .. } => Sweep::Replaces,
            Purpose::Prune(_) | Purpose::Copy(CopyOptions { segments: Some(_), .. }) => Sweep::None,
            _ if self.purpose.is_dry() || self.places().origins.iter().any(|origin| is_used_up(&*origin.source)) => {
                Sweep::None
            }
            // The sweep is a wave's verification: it holds every receipt against a fresh listing of the target.
            Purpose::Copy(_) if self.places().wave().is_some() => Sweep::Always,
            _ => Sweep::Adds,
        }
    }
}
