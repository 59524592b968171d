//! Copying and verifying, as work for the job engine.

use std::{any::Any, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use job::{Job, Kind, Next, Report, RunOptions, Sweep, Task, pace::Pacer};
use serde::{Deserialize, Serialize};
use store::{Entry, Error, MIB, Nature, Result, stream::StreamSource};

use crate::{
    COLUMNS, Filter, Places, batch,
    copy::ListSample,
    reader::Resources,
    record::{Outcome, Record},
    walk,
};

/// When a target that differs, and that this job did not write from the same source, may be replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Replace {
    #[default]
    Never,
    IfNewer,
    Always,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CopyOptions {
    pub replace: Replace,
    /// Read a second time what offers no checksum, or fail it.
    pub require_proof: bool,
    pub dry_run: bool,
    /// Read what is already in the target, and trust no receipt or stored checksum.
    pub deep: bool,
}

impl CopyOptions {
    /// Whether an earlier record is good enough to carry forward.
    pub(crate) fn accepts(&self, prior: &Record) -> bool {
        !self.require_proof || prior.outcome != Outcome::Unverified
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Copy(CopyOptions),
    Verify { deep: bool },
}

#[derive(Clone, Debug)]
pub struct Tuning {
    /// For bytes in transit.
    pub memory_bytes: u64,
    /// The smallest part, in place of the usual.
    pub part_size_bytes: Option<u64>,
    /// Where the parts of large objects run, if not with everything else.
    pub bulk_runtime: Option<tokio::runtime::Handle>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { memory_bytes: 128 * MIB, part_size_bytes: None, bulk_runtime: None }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Work {
    /// Lists both sides, and spawns a batch for whatever needs a closer look.
    Walk,
    Batch {
        origin: usize,
        items: Vec<Item>,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Item {
    pub entry: Entry,
    pub target: Seen,
    /// The item's record from an earlier pass.
    pub prior: Option<Box<Record>>,
    /// Whether its name is a folder on the way to another item, or another item's name is on the way to it.
    pub clashes: bool,
}

/// What the walk saw of the target. A listing can be out of order, so nothing rests on `Absent` alone.
#[derive(Serialize, Deserialize)]
pub(crate) enum Seen {
    Absent,
    Found(Entry),
    Unknown,
    /// The item's entry is the target's, and the walk saw no source for it.
    OnlyInTarget,
}

pub struct ObjectJob {
    pub(crate) places: Places,
    pub(crate) filter: Filter,
    pub(crate) purpose: Purpose,
    pub(crate) tuning: Tuning,
    pub(crate) resources: Arc<Resources>,
    pub(crate) list_sample: ListSample,
}

impl ObjectJob {
    pub fn new(
        mut places: Places,
        filter: Filter,
        purpose: Purpose,
        tuning: Tuning,
        pacer: Arc<Pacer>,
    ) -> Result<Arc<Self>> {
        if filter.needs_times()
            && places.origins.iter().any(|origin| matches!(origin.source.nature(), Nature::Web | Nature::Stream))
        {
            return Err(Error::usage("--older and --newer need a source that can be listed with its times"));
        }
        places.refuse_overlap()?;
        let resources = Resources::new(pacer, places.target.context().retry, &tuning);
        Ok(Arc::new(Self { places, filter, purpose, tuning, resources, list_sample: ListSample::default() }))
    }

    pub async fn run_in(self: Arc<Self>, job: &mut Job, options: RunOptions) -> Result<Report> {
        self.places.target.context().own_scratch(job.id());
        job.run(self, options).await
    }

    pub(crate) fn writes(&self) -> bool {
        matches!(self.purpose, Purpose::Copy(options) if !options.dry_run)
    }
}

#[async_trait]
impl Kind for ObjectJob {
    fn columns(&self) -> &'static [&'static str] {
        COLUMNS
    }

    fn root(&self) -> Result<Bytes> {
        job::encode(&Work::Walk)
    }

    async fn run(self: Arc<Self>, task: Task) -> Result<Next> {
        match task.payload()? {
            Work::Walk => walk::run(&self, &task).await,
            Work::Batch { origin, items } => batch::run(self, Arc::new(task), origin, items).await,
        }
    }

    fn sweep(&self) -> Sweep {
        let is_used_up = |source: &dyn Any| source.downcast_ref::<StreamSource>().is_some_and(StreamSource::is_used_up);
        match self.purpose {
            Purpose::Verify { .. } => Sweep::Replaces,
            _ if self.places.origins.iter().any(|origin| is_used_up(&*origin.source)) => Sweep::None,
            Purpose::Copy(_) => Sweep::Adds,
        }
    }
}
