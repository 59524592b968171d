//! A job's folder: what the job is, who may run it, and how it stands.

use std::{path::PathBuf, sync::Arc};

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use store::{
    Condition, Entry, Error, ErrorKind, Position, Result, SourceExt, Store,
    checksum::{Algorithm, Checksum},
    is_reserved, proven,
};

use crate::{
    FORMAT, Reading, Receipts, Totals, frame, journal,
    owner::{Ownership, local_path},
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

#[derive(Serialize, Deserialize)]
struct JobFile {
    format: u32,
    /// Random, so that the temporary names of two jobs never meet.
    id: String,
    #[serde(flatten)]
    spec: Spec,
}

impl JobFile {
    async fn read(folder: &dyn Store) -> Result<Option<Self>> {
        let parse = |bytes: bytes::Bytes| {
            let invalid = |error| Error::failed(format!("not a cartage job: {error}"));
            let file: serde_json::Value = serde_json::from_slice(&bytes).map_err(invalid)?;
            file["format"].as_u64().map_or(Ok(()), |version| frame::check_version(version as u32))?;
            serde_json::from_value(file).map_err(invalid)
        };
        match journal::read_checked(folder, JOB_FILE, parse).await {
            Err(error) if error.is(ErrorKind::NotFound) => Ok(None),
            file => file.map(Some),
        }
    }
}

/// A job that this process owns.
pub struct Job {
    pub(crate) folder: Arc<dyn Store>,
    pub(crate) state: State,
    id: String,
    ownership: Ownership,
}

impl Job {
    /// Opens the job in `folder`, or creates it. Fails if another process is running it.
    pub async fn open(folder: Arc<dyn Store>, spec: Spec) -> Result<Self> {
        folder.context().own_scratch("job");
        Self::refuse_foreign(&*folder).await?;
        let ownership = Ownership::take(&folder).await?;
        match Self::load(&*folder, spec).await {
            Ok((id, state)) => Ok(Self { folder, state, id, ownership }),
            Err(error) => ownership.release(&*folder).await.and(Err(error)),
        }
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

    async fn load(folder: &dyn Store, spec: Spec) -> Result<(String, State)> {
        let existing = JobFile::read(folder).await?;
        let state = journal::load(folder).await?;
        if existing.is_some() && !state.finished {
            folder.sweep().await?;
        }
        let id = match existing {
            Some(file) if file.spec == spec => return Ok((file.id, state)),
            Some(file) if state.finished && Spec { selection: spec.selection.clone(), ..file.spec.clone() } == spec => {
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
        let file = JobFile { format: FORMAT, id, spec };
        let text = serde_json::to_vec_pretty(&file).map_err(|error| Error::failed(error.to_string()))?;
        proven::put_bytes(folder, JOB_FILE, text.into(), &Condition::Any).await?;
        Ok((file.id, state))
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Whether an earlier process left a pass unfinished.
    pub fn is_interrupted(&self) -> bool {
        self.state.pass > 0 && !self.state.finished
    }

    /// Whether it has never found an item, and so has nothing to resume or to show.
    pub fn is_blank(&self) -> bool {
        self.state.files.is_empty() && self.state.expected.items == 0
    }

    pub fn receipts(&self, columns: &'static [&'static str]) -> Receipts {
        Receipts::new(self.folder.clone(), columns, self.state.files.clone())
    }

    /// Where sorts may spill.
    pub(crate) fn scratch(&self) -> PathBuf {
        local_path(&*self.folder).map_or_else(std::env::temp_dir, Into::into)
    }

    pub async fn close(self) -> Result<()> {
        self.ownership.release(&*self.folder).await
    }

    /// Deletes the job and its receipts.
    pub async fn remove(self) -> Result<()> {
        if let Some(path) = local_path(&*self.folder) {
            return Ok(std::fs::remove_dir_all(path)?);
        }
        for entry in self.folder.list_all().await? {
            self.folder.delete(&entry.key).await?;
        }
        Ok(())
    }
}

/// How a job stands, as seen from outside. Reading it changes nothing.
pub struct Status {
    pub spec: Spec,
    /// The process that is running it now.
    pub runner: Option<String>,
    pub pass: u32,
    /// Of [`Self::receipts`], those from this pass on make up the last finished result.
    pub counted_from_pass: u32,
    pub finished: bool,
    pub totals: Totals,
    pub reading: Reading,
    pub updated: Option<jiff::Timestamp>,
    folder: Arc<dyn Store>,
    files: Vec<crate::receipts::ReceiptFile>,
}

impl Status {
    /// `None` if the folder holds no job.
    pub async fn read(folder: Arc<dyn Store>) -> Result<Option<Self>> {
        let Some(file) = JobFile::read(&*folder).await? else { return Ok(None) };
        let runner = Ownership::holder(&*folder).await?;
        let state = journal::load(&*folder).await?;
        let reading = Reading {
            done: state.totals.amount(),
            expected: if state.finished { state.totals.amount() } else { state.expected },
            all_found: state.all_found || state.finished,
            bytes_per_second: if runner.is_some() { state.bytes_per_second } else { 0 },
            items_per_second: 0.0,
        };
        let updated = jiff::Timestamp::from_microsecond(state.time_micros).ok().filter(|_| state.pass > 0);
        let State { pass, counted_from_pass, finished, totals, files, .. } = state;
        Ok(Some(Self {
            spec: file.spec,
            runner,
            pass,
            counted_from_pass,
            finished,
            totals,
            reading,
            updated,
            folder,
            files,
        }))
    }

    pub fn receipts(&self, columns: &'static [&'static str]) -> Receipts {
        Receipts::new(self.folder.clone(), columns, self.files.clone())
    }
}
