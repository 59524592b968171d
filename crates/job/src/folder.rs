//! A job's folder: what the job is, who may run it, and how it stands.

use std::{path::PathBuf, sync::Arc};

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use store::{
    Condition, Entry, Error, Position, Result, SourceExt, Store,
    checksum::{Algorithm, Checksum},
    is_reserved, proven,
};

use crate::{
    Control, FORMAT, Receipts,
    fleet::Submission,
    frame, journal,
    owner::{Ownership, local_path},
    snapshot::Tenure,
    state::State,
};

const JOB_FILE: &str = "job.json";

/// What makes a job the same job. Limits are no part of it. It is stored, so it must hold no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub kind: String,
    pub sources: Vec<String>,
    pub target: String,
    /// The filters and options that decide which items the job has, and their keys.
    pub selection: Vec<String>,
}

impl Spec {
    /// Such as `copy-photos-3f9a1c2b7d04`.
    pub fn default_name(&self) -> String {
        let last = self
            .target
            .split(" at ")
            .take(1)
            .flat_map(|place| place.rsplit('/'))
            .find(|segment| !segment.is_empty())
            .unwrap_or_default();
        let label: String = last.chars().filter(char::is_ascii_alphanumeric).take(24).collect();
        let digest = Checksum::of(Algorithm::Sha256, &serde_json::to_vec(self).unwrap_or_default()).hex();
        [&self.kind, &label, &digest[..12]].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-")
    }
}

/// How the job was last started, so that it can be started again by its name. It must hold no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub arguments: Vec<String>,
    pub folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct JobFile {
    pub format: u32,
    /// Random, so that the temporary names of two jobs never meet.
    pub id: String,
    #[serde(flatten)]
    pub spec: Spec,
    #[serde(default)]
    pub command: Option<Command>,
}

impl JobFile {
    pub async fn read(folder: &dyn Store) -> Result<Option<Self>> {
        store::found(journal::read_checked(folder, JOB_FILE, |file| frame::decode_json(&file)).await)
    }
}

/// Where the sorts of a job in this folder may spill.
pub fn scratch_for(folder: &dyn Store) -> PathBuf {
    local_path(folder).map_or_else(std::env::temp_dir, Into::into)
}

/// A job that this process owns.
pub struct Job {
    pub(crate) folder: Arc<dyn Store>,
    pub(crate) state: State,
    pub(crate) tenure: Arc<Tenure>,
    /// Where it lies in the job that it is a step of.
    pub(crate) step: String,
    id: String,
    ownership: Ownership,
}

impl Job {
    /// Opens the job in `folder`, or creates it. Fails if another process is running it.
    pub async fn open(folder: Arc<dyn Store>, spec: Spec) -> Result<Self> {
        Self::open_for(folder, spec, None).await
    }

    /// The same, and `command`, if there is one, takes the place of the one that is remembered.
    pub async fn open_for(folder: Arc<dyn Store>, spec: Spec, command: Option<Command>) -> Result<Self> {
        Self::take(folder, spec, command, false).await
    }

    /// Opens a job that was submitted to a cluster, to lead its workers. A request to stop it stands.
    pub async fn coordinate(folder: Arc<dyn Store>, spec: Spec) -> Result<Self> {
        folder.context().tag_scratch(fastrand::u32(..));
        Self::take(folder, spec, None, true).await
    }

    async fn take(folder: Arc<dyn Store>, spec: Spec, command: Option<Command>, is_coordinator: bool) -> Result<Self> {
        folder.context().own_scratch("job");
        Self::refuse_foreign(&*folder).await?;
        let (ownership, is_seized) = Ownership::take(&folder, is_coordinator).await?;
        let opened = async {
            let job = Self::load(folder.clone(), spec, command, is_seized).await?;
            if !is_coordinator {
                Submission::withdraw(&*folder).await?;
            }
            Control::update(&*folder, |control| (control.stop, control.error) = (control.stop && is_coordinator, None))
                .await?;
            Ok(job)
        };
        match opened.await {
            Ok(job) => Ok(Self { ownership, ..job }),
            Err(error) => ownership.release(&*folder).await.and(Err(error)),
        }
    }

    /// Opens a job that is a step of this one, and lies at `prefix` in its folder.
    pub async fn open_step(&self, prefix: &str, spec: Spec) -> Result<Self> {
        let step = Self::load(self.folder.beneath(prefix), spec, None, self.state.seizures > 0).await?;
        Ok(Self { step: [&self.step, prefix].concat(), ..step })
    }

    /// A job's files must not be strewn among someone's own.
    async fn refuse_foreign(folder: &dyn Store) -> Result<()> {
        let is_foreign = |entry: &Entry| {
            !entry.key.is_empty() && !is_reserved(&entry.key) && !Ownership::FILES.contains(&&*entry.key)
        };
        if folder.stat(JOB_FILE).await?.is_none()
            && folder
                .list(Position::Start)
                .try_any(|page| std::future::ready(page.entries.iter().any(is_foreign)))
                .await?
            && folder.stat(JOB_FILE).await?.is_none()
        {
            return Err(Error::usage("it holds files that are not a job's")
                .at(folder.address().root)
                .hint("give --job a new folder"));
        }
        Ok(())
    }

    async fn load(folder: Arc<dyn Store>, spec: Spec, command: Option<Command>, is_seized: bool) -> Result<Self> {
        let existing = JobFile::read(&*folder).await?;
        let (tenure, state) = Tenure::begin(folder.clone(), is_seized && existing.is_some()).await?;
        if existing.is_some() && !state.finished {
            folder.sweep().await?;
        }
        let id = Self::describe(&*folder, existing, &state, spec, command).await?;
        Ok(Self { folder, state, tenure, step: String::new(), id, ownership: Ownership::Inherited })
    }

    /// Brings `job.json` up to date, and returns the job's id.
    async fn describe(
        folder: &dyn Store,
        existing: Option<JobFile>,
        state: &State,
        spec: Spec,
        command: Option<Command>,
    ) -> Result<String> {
        let command = command.or_else(|| existing.as_ref()?.command.clone());
        let id = match existing {
            Some(file) if file.spec == spec && file.command == command => return Ok(file.id),
            Some(file) if file.spec == spec => file.id,
            Some(file)
                if (state.finished || state.pass == 0)
                    && Spec { selection: spec.selection.clone(), ..file.spec.clone() } == spec =>
            {
                file.id
            }
            Some(JobFile { spec: Spec { kind, sources, target, selection }, .. }) => {
                let command = [vec![kind], sources, vec![target], selection].concat().join(" ");
                return Err(Error::usage(format!("it holds another job: {command}"))
                    .at(folder.address().root)
                    .hint("choose another --job"));
            }
            None => format!("{:016x}", fastrand::u64(..)),
        };
        let file = JobFile { format: FORMAT, id, spec, command };
        proven::put_bytes(folder, JOB_FILE, frame::encode_json(&file)?, &Condition::Any).await?;
        Ok(file.id)
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Whether no other process has taken the job over.
    pub async fn is_still_ours(&self) -> Result<bool> {
        self.tenure.holds().await
    }

    /// Whether an earlier process left a pass unfinished.
    pub fn is_interrupted(&self) -> bool {
        self.state.pass > 0 && !self.state.finished
    }

    pub fn folder(&self) -> &Arc<dyn Store> {
        &self.folder
    }

    /// The root task of the pass that is unfinished, if one is and its root is still open.
    pub async fn open_root(&self) -> Result<Option<bytes::Bytes>> {
        journal::read_root(&*self.folder, &self.state).await
    }

    /// Whether it has never found an item, and so has nothing to resume or to show.
    pub fn is_blank(&self) -> bool {
        self.state.files.is_empty() && self.state.expected.items == 0
    }

    pub fn receipts(&self, columns: &'static [&'static str]) -> Receipts {
        Receipts::new(self.folder.clone(), columns, self.state.files.clone())
    }

    /// Where sorts may spill.
    pub fn scratch(&self) -> PathBuf {
        scratch_for(&*self.folder)
    }

    pub async fn close(self) -> Result<()> {
        self.ownership.release(&*self.folder).await
    }

    /// Deletes the job and its receipts.
    pub async fn remove(self) -> Result<()> {
        let Self { folder, ownership, .. } = self;
        // A lease must not be renewed into a folder that is being emptied.
        let _lock = matches!(ownership, Ownership::Lock { .. }).then_some(ownership);
        Self::erase(&*folder).await
    }

    /// The same for a job that is a step of one which this process owns.
    pub async fn erase(folder: &dyn Store) -> Result<()> {
        if let Some(path) = local_path(folder) {
            return Ok(std::fs::remove_dir_all(path)?);
        }
        let entries = futures_util::stream::iter(folder.list_all().await?.into_iter().map(Ok));
        entries.try_for_each_concurrent(16, |entry| async move { folder.delete(&entry.key).await }).await
    }
}
