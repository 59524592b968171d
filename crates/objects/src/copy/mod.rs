//! Copies one item: decides whether it may be written, picks the route, and cleans up after it.

mod decide;
mod on_server;
mod parts;
mod relay;
mod saved;

use std::{
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use store::{
    Attributes, Condition, Entry, Error, ErrorKind, Info, Nature, Result, Store, checksum::Basis, proven::Landed,
};

use crate::{
    CopyOptions,
    batch::Assignment,
    digest::{Digest, SMALL_BYTES},
    kind::Seen,
    proof::DECLARED_MISMATCH,
    record::{Outcome, Record},
};
use decide::Decision;
use saved::OpenUpload;

/// How often an item starts again because one side changed under it.
const MAX_RESTARTS: u32 = 3;
/// How long an item may go on once the job is stopping. It leaves time to abort an upload.
const STOP_GRACE: Duration = Duration::from_millis(1500);
/// A list is taken to be wrong once this many of its rows have failed their checks, and none has passed.
const LIST_SAMPLE: u32 = 8;

#[derive(Default)]
pub(crate) struct ListSample {
    any_passed: AtomicBool,
    failed: AtomicU32,
}

struct Transfer<'a> {
    at: &'a Assignment,
    options: CopyOptions,
    store: &'a dyn Store,
    upload: OpenUpload<'a>,
}

/// Returns `None` if the job stopped first, and an error if the item must stay open to be resumed.
pub(crate) async fn run(at: &Assignment, options: CopyOptions) -> Result<Option<Record>> {
    let transfer = Transfer { at, options, store: &*at.job.places.target, upload: OpenUpload::load(at)? };
    let stopped = async {
        at.task.stopping().await;
        tokio::time::sleep(if at.large.is_some() { Duration::ZERO } else { STOP_GRACE }).await;
    };
    let result = tokio::select! {
        biased;
        result = transfer.run() => result,
        () = stopped => return transfer.upload.abort_unless_resumable().await.map(|()| None),
    };
    let result = match result {
        // An outage must not throw away hours of a huge object. One that gets nowhere does fail, on the next run.
        Err(error)
            if matches!(error.kind(), ErrorKind::Transient | ErrorKind::Throttled) && transfer.is_worth_resuming() =>
        {
            return Err(error.at(&at.target_key));
        }
        Err(error) if error.is(ErrorKind::Halt) => {
            return transfer.upload.abort_unless_resumable().await.and(Err(error));
        }
        result => result,
    };
    let record = at.outcome_of(result)?;
    transfer.upload.abort().await.map_err(|error| error.at(format!("cannot abort the upload of {}", at.target_key)))?;
    if at.task.is_resumed() {
        Box::pin(transfer.upload.clear_unsaved()).await?;
    }
    transfer.watch_list(&record);
    Ok(Some(record))
}

impl Transfer<'_> {
    fn entry(&self) -> &Entry {
        &self.at.item.entry
    }

    fn nature(&self) -> Nature {
        self.at.source.source.nature()
    }

    async fn run(&self) -> Result<Record> {
        if let Some(refusal) = self.refuse_name().await? {
            return Ok(refusal);
        }
        let mut existing = match &self.at.item.target {
            Seen::Found(found) if !self.at.task.is_resumed() => Some(found.clone()),
            Seen::Absent if self.may_write_blind() => None,
            _ => self.stat_target().await?,
        };
        let (mut backoff, mut restarts) = (self.at.job.resources.retry.backoff(), 0);
        loop {
            let error = match self.attempt(existing.clone()).await {
                Ok(record) => return Ok(record),
                Err(error) if self.nature() == Nature::Stream => return Err(error),
                Err(error) => error,
            };
            // An upload can vanish too, to a lifecycle rule or a person tidying up.
            let lost_upload = error.is(ErrorKind::NotFound) && self.upload.is_open();
            if (error.is(ErrorKind::Changed) || lost_upload) && restarts < MAX_RESTARTS {
                restarts += 1;
                self.upload.abort().await?;
                existing = self.stat_target().await?;
            } else {
                backoff.wait(error).await?;
            }
        }
    }

    /// A sweep's second try at an item that failed is its last, so that the pass comes to an end.
    fn is_worth_resuming(&self) -> bool {
        let failed_before = self.at.item.prior.as_ref().is_some_and(|prior| prior.outcome == Outcome::Failed);
        self.upload.advanced() && !(failed_before && self.at.task.swept_pass().is_some())
    }

    /// A wasted write costs less than a look at every target, as long as it is small and can be repeated.
    fn may_write_blind(&self) -> bool {
        let known_small = self.at.large.is_none() && !self.entry().key.ends_with('/');
        (known_small || self.options.dry_run) && !self.at.task.is_resumed() && self.at.item.prior.is_none()
    }

    async fn stat_target(&self) -> Result<Option<Entry>> {
        match self.store.stat(&self.at.target_key).await {
            // Someone who may only write is not told what is there. The write's condition still protects it.
            Err(error) if error.is(ErrorKind::Denied) && self.store.nature() == Nature::Bucket => Ok(None),
            found => Ok(found?.map(|info| info.entry)),
        }
    }

    async fn attempt(&self, existing: Option<Entry>) -> Result<Record> {
        let condition = match existing {
            None => Condition::Absent,
            Some(existing) => match Box::pin(self.decide(existing)).await? {
                Decision::Settled(record) => return Ok(*record),
                Decision::Replace(version) => Condition::Version(version),
            },
        };
        if self.options.dry_run {
            return Ok(Record::plain(Outcome::WouldCopy, "", self.entry()));
        }
        let within_one_store =
            self.entry().size != Some(0) && self.store.reach(&*self.at.source.source, self.entry()).is_some();
        if self.nature() == Nature::Web || self.at.large.is_none() && !within_one_store {
            return self.relay(&condition).await;
        }
        Box::pin(self.look_then_send(&condition, within_one_store)).await
    }

    async fn look_then_send(&self, condition: &Condition, within_one_store: bool) -> Result<Record> {
        let info = self.at.source.stat(&self.entry().key).await?;
        if info.archived {
            return Err(store::s3::archived());
        }
        if within_one_store && let Some(record) = self.copy_on_server(&info, condition).await? {
            return Ok(record);
        }
        if info.ranged && info.entry.size > Some(SMALL_BYTES) {
            self.send_parts(&info, condition).await
        } else {
            self.relay(condition).await
        }
    }

    /// What the target should store beside the bytes.
    async fn attributes(&self, info: &Info) -> Result<Attributes> {
        let mut attributes = info.attributes.clone();
        if self.store.nature() != Nature::Bucket {
            return Ok(attributes);
        }
        if info.has_tags != Some(false) {
            attributes.tags = match self.at.source.source.tags(&info.entry.key).await {
                Err(error)
                    if info.has_tags.is_none()
                        && matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported) =>
                {
                    Vec::new()
                }
                tags => tags.map_err(|error| error.at("cannot read its tags"))?,
            };
        }
        if matches!(self.nature(), Nature::Disk | Nature::Stream)
            && let Some(media_type) = mime_guess::from_path(&self.at.target_key).first_raw()
        {
            attributes.headers.push(("content-type".into(), media_type.into()));
        }
        Ok(attributes)
    }

    fn record(&self, info: &Info, digest: Digest, source_proof: Option<String>, landed: Landed) -> Record {
        let (outcome, reason) = match (&source_proof, self.nature()) {
            (Some(_), _) => (Outcome::Copied, ""),
            (None, Nature::Stream) => {
                (Outcome::Unverified, "a stream has no checksum of its own (see --expect-sha256)")
            }
            (None, _) => (Outcome::Unverified, "the source offers no checksum (--require-proof reads it twice)"),
        };
        Record {
            outcome,
            reason: reason.into(),
            size: digest.size,
            source_version: info.entry.version.clone(),
            source_volume: info.entry.volume,
            source_proof: source_proof.unwrap_or_default(),
            target_version: landed.version,
            target_proof: landed.proof.to_string(),
            written: true,
            checksums: digest.whole,
        }
    }

    /// Rows that failed before are left out, or a few bad ones would stop every rerun of a good list.
    fn watch_list(&self, record: &Record) {
        let sample = &self.at.job.list_sample;
        let is_checked =
            self.entry().size.is_some() || self.entry().claims.iter().any(|claim| claim.basis == Basis::Declared);
        if self.nature() != Nature::Web || !is_checked {
            return;
        }
        if record.outcome != Outcome::Failed {
            sample.any_passed.store(true, Relaxed);
        } else if record.reason.contains(DECLARED_MISMATCH)
            && self.at.item.prior.is_none()
            && sample.failed.fetch_add(1, Relaxed) + 1 == LIST_SAMPLE
            && !sample.any_passed.load(Relaxed)
        {
            let cause = format!(
                "the list looks wrong: none of the first {LIST_SAMPLE} downloads matches its size and checksum"
            );
            self.at.task.halt(
                Error::new(ErrorKind::Halt, cause)
                    .hint("check that its columns are named rightly and its rows line up"),
            );
        }
    }
}
