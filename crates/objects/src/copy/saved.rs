//! An item's upload in parts, as the journal remembers it, so that it is either resumed or aborted.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use job::Commit;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use store::{ErrorKind, Part, Result, UploadId, checksum::SavedHasher, proven::Upload};

use crate::batch::Assignment;

/// What the parts of an upload were cut from. They are reused only if all of it is still so.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Layout {
    pub source_version: String,
    pub part_size: u64,
    pub on_server: bool,
}

#[derive(Serialize, Deserialize)]
enum Step {
    /// With no layout it is a stream's, and cannot be resumed.
    Begun(UploadId, Option<Layout>),
    /// With the state of the checksums that take the parts in order.
    Part(Part, Option<SavedHasher>),
    /// Whether an upload may have been begun whose id was never saved.
    Doubt(bool),
}

const DOUBT_STEP: u32 = u32::MAX;

#[derive(Clone)]
pub(super) struct Progress {
    pub upload: Upload,
    layout: Option<Layout>,
    pub parts: Vec<Part>,
    /// As it stood after the last of `parts`.
    pub hasher: Option<SavedHasher>,
}

pub(super) struct OpenUpload<'a> {
    at: &'a Assignment,
    progress: Mutex<Option<Progress>>,
    advanced: AtomicBool,
    /// An earlier process died while it was beginning an upload.
    in_doubt: bool,
}

impl<'a> OpenUpload<'a> {
    pub fn load(at: &'a Assignment) -> Result<Self> {
        let (mut progress, mut in_doubt) = (None, false);
        for step in at.task.checkpoints(at.slot)? {
            match (step, &mut progress) {
                (Step::Begun(id, layout), _) => {
                    let upload = Upload::resume(at.places().target.clone(), id);
                    progress = Some(Progress { upload, layout, parts: Vec::new(), hasher: None });
                }
                (Step::Part(part, hasher), Some(progress)) => {
                    progress.parts.push(part);
                    progress.hasher = hasher;
                }
                (Step::Part(..), None) => {}
                (Step::Doubt(doubt), _) => in_doubt = doubt,
            }
        }
        Ok(Self { at, progress: Mutex::new(progress), advanced: AtomicBool::new(false), in_doubt })
    }

    pub fn is_open(&self) -> bool {
        self.progress.lock().is_some()
    }

    /// Whether this process has added parts to an upload that can be resumed.
    pub fn advanced(&self) -> bool {
        self.advanced.load(Relaxed) && self.is_resumable()
    }

    fn is_resumable(&self) -> bool {
        self.progress.lock().as_ref().is_some_and(|progress| progress.layout.is_some())
    }

    pub fn is_relayed(&self) -> bool {
        self.progress
            .lock()
            .as_ref()
            .is_some_and(|progress| progress.layout.as_ref().is_some_and(|layout| !layout.on_server))
    }

    /// A killed process may have begun an upload, or a small file, that it never got to save.
    pub async fn clear_unsaved(&self) -> Result<()> {
        let (at, target) = (self.at, &*self.at.places().target);
        let may_have_begun = self.in_doubt || target.nature().is_tree();
        if may_have_begun && target.check_name(&at.target_key, 0).await.is_ok() {
            // A name that the target refuses cannot have been begun.
            let cleared = Upload::clear_unsaved(target, &at.target_key).await;
            cleared.or_else(|error| {
                if matches!(error.kind(), ErrorKind::Failed | ErrorKind::Denied) { Ok(()) } else { Err(error) }
            })?;
        }
        Ok(())
    }

    /// Takes up the saved upload if it has this layout, and else begins a new one.
    pub async fn open(&self, layout: Option<Layout>, begin: impl Future<Output = Result<Upload>>) -> Result<Progress> {
        let saved = self.progress.lock().clone().filter(|saved| layout.is_some() && saved.layout == layout);
        let bequest = match saved {
            Some(saved) if saved.upload.is_anothers_file() => Some(saved),
            Some(saved) if saved.upload.still_has(&saved.parts).await? => return Ok(saved),
            _ => self.abort().await.map(|()| None)?,
        };
        let mut commit = Commit::default();
        commit.checkpoint(self.at.slot, DOUBT_STEP, &Step::Doubt(true))?;
        self.commit_durably(commit).await?;
        let mut progress = Progress { upload: begin.await?, layout: layout.clone(), parts: Vec::new(), hasher: None };
        let mut commit = Commit::default();
        match &bequest {
            Some(old) if progress.upload.inherit(&old.upload, &old.parts).await => {
                progress = Progress { upload: progress.upload, ..old.clone() }
            }
            _ => _ = commit.clear(self.at.slot),
        }
        *self.progress.lock() = Some(progress.clone());
        commit.checkpoint(self.at.slot, 0, &Step::Begun(progress.upload.id().clone(), layout))?;
        commit.checkpoint(self.at.slot, DOUBT_STEP, &Step::Doubt(self.in_doubt))?;
        // No part goes out before the id is durable, so an upload that we lose is always an empty one.
        self.commit_durably(commit).await?;
        if let Some(old) = bequest {
            old.upload.abort().await?;
        }
        Ok(progress)
    }

    async fn commit_durably(&self, commit: Commit) -> Result<()> {
        self.at.task.commit(commit).await?;
        self.at.task.flush().await
    }

    pub async fn save(&self, part: &Part, hasher: Option<SavedHasher>) -> Result<()> {
        self.advanced.store(true, Relaxed);
        let mut commit = Commit::default();
        commit.checkpoint(self.at.slot, part.span.number, &Step::Part(part.clone(), hasher))?;
        self.at.task.commit(commit).await
    }

    pub fn completed(&self) {
        *self.progress.lock() = None;
    }

    pub async fn abort(&self) -> Result<()> {
        let Some(upload) = self.progress.lock().as_ref().map(|progress| progress.upload.clone()) else { return Ok(()) };
        match upload.abort().await {
            // A refusal would be the same on every rerun, and must not keep the job from ending.
            Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Failed | ErrorKind::Unsupported) => {
                let UploadId { key, id, .. } = upload.id();
                self.at.places().target.context().observer.warn(&format!("cannot abort upload {id} of {key}: {error}"));
            }
            aborted => aborted?,
        }
        self.completed();
        let mut commit = Commit::default();
        commit.clear(self.at.slot).checkpoint(self.at.slot, DOUBT_STEP, &Step::Doubt(self.in_doubt))?;
        self.at.task.commit(commit).await
    }

    pub async fn abort_unless_resumable(&self) -> Result<()> {
        if self.is_resumable() { Ok(()) } else { self.abort().await }
    }
}
