//! Deletes the sources that a job has proven.

use std::sync::Arc;

use futures_util::TryStreamExt;
use job::{Amount, Commit, Next, Receipt, Task};
use serde::{Deserialize, Serialize};
use store::{Entry, Error, ErrorKind, Info, Nature, Result, Store};
use tokio::sync::{Mutex, MutexGuard};

use crate::{
    ObjectJob, Origin, Places, Purpose, ReleaseOptions, Transform,
    batch::{Step, is_fatal, run_units},
    digest::Recipe,
    kind::Work,
    proof::UNCHANGED,
    reader::{Lease, Reader},
    record::{Outcome, Record},
    walk::pause,
};

const BATCH_ITEMS: usize = 1000;

/// A source, and its record for each target.
#[derive(Serialize, Deserialize)]
pub(crate) struct Candidate {
    origin: usize,
    key: String,
    target_key: String,
    records: Vec<Option<Record>>,
}

/// Shows that a source may go: every link to every target is proven, and all sides were just seen unchanged.
struct Clearance(Entry);

impl Places {
    /// Fails unless these sources can be deleted without a risk of losing a newer write.
    pub async fn check_releasable(&self, options: &ReleaseOptions) -> Result<()> {
        for origin in &self.origins {
            let store = origin.store()?;
            if !options.source_idle
                && !options.dry_run
                && !origin.keeps_versions().await
                && !store.deletes_on_condition().await?
            {
                return Err(Error::usage(
                    "it keeps no versions, and would delete an object that had just been replaced",
                )
                .at(&origin.label)
                .hint("stop all that writes there, and pass --source-idle"));
            }
        }
        Ok(())
    }

    /// Whether a deleted source stays behind as an old version, which is still billed.
    pub async fn keeps_old_versions(&self) -> bool {
        for origin in &self.origins {
            if origin.keeps_versions().await {
                return true;
            }
        }
        false
    }
}

/// The root task.
pub(crate) async fn find(job: &ObjectJob, task: &Task) -> Result<Next> {
    let mut commit = Commit::default();
    // A copy that finds a release unfinished lets it lapse.
    if let Purpose::Release(options) = job.purpose {
        let after: Option<String> = task.checkpoints(0)?.pop();
        if after.is_none() && !options.dry_run {
            job.places().check_releasable(&options).await?;
            for places in job.targets() {
                places.refuse_same_place().await?;
            }
        }
        let after = after.unwrap_or_default();
        let (mut receipts, mut batch) = (task.history().after(&after), Vec::<Receipt>::new());
        while let Some(receipt) = receipts.try_next().await? {
            // All sources that share a key stay in one batch, since the cursor is a key.
            if batch.len() >= BATCH_ITEMS && batch.last().is_some_and(|last| last.key != receipt.key) {
                task.commit(spawn(job, task, std::mem::take(&mut batch)).await?).await?;
                if let Some(next) = pause(task) {
                    return Ok(next);
                }
            }
            batch.push(receipt);
        }
        commit = spawn(job, task, batch).await?;
    }
    let next = commit.all_found().then(Next::Done);
    task.commit(commit).await.map(|()| next)
}

async fn spawn(job: &ObjectJob, task: &Task, receipts: Vec<Receipt>) -> Result<Commit> {
    let (mut commit, mut candidates, mut expected) = (Commit::default(), Vec::new(), Amount::default());
    let Some(last) = receipts.last() else { return Ok(commit) };
    commit.checkpoint(0, 0, &last.key)?;
    for receipt in receipts {
        let target_key = receipt.key.clone();
        let key = receipt.details.first().filter(|key| !key.is_empty()).unwrap_or(&target_key).clone();
        let is_its = |origin: &Origin| {
            origin.label == receipt.source && origin.takes(&key) && target_key.starts_with(&origin.prefix)
        };
        let Some(index) = job.places().origins.iter().position(is_its) else { continue };
        let Some(record) = job.origin(index)?.record(receipt, None) else { continue };
        if matches!(record.outcome, Outcome::Released | Outcome::Gone) {
            continue;
        }
        expected += Amount { items: 1, bytes: record.size };
        let mut records = vec![Some(record)];
        for origin in job.targets().iter().skip(1).map(|places| &places.origins[index]) {
            let receipt = task.history().find(&origin.label, &[&target_key]).await?.pop().flatten();
            records.push(receipt.and_then(|receipt| origin.record(receipt, None)));
        }
        candidates.push(Candidate { origin: index, key, target_key, records });
    }
    commit.spawn(&Work::ReleaseBatch(candidates), expected)?;
    Ok(commit)
}

pub(crate) async fn run(job: Arc<ObjectJob>, task: Arc<Task>, candidates: Vec<Candidate>) -> Result<Next> {
    let units = (0..).zip(candidates).filter(|(slot, _)| !task.is_settled(*slot));
    let work = |(slot, candidate): (u32, Candidate), lease: Arc<Lease>| {
        let (job, task) = (job.clone(), task.clone());
        async move {
            let origin = job.origin(candidate.origin)?;
            let release = Release { job: &job, task: &task, origin, candidate: &candidate, lease: &lease };
            let record = match release.run_or_find_gone().await {
                Err(error) if !is_fatal(&error) => release.verdict(Outcome::Kept, error),
                record => record?,
            };
            lease.finish(&Record { outcome: record.outcome, ..Record::default() });
            let mut commit = Commit::default();
            commit.settle(slot, origin.receipt_as(record, &candidate.key, candidate.target_key.clone()));
            task.commit(commit).await.map(|()| Step::Over)
        }
    };
    run_units(&job, &task, None, units, |_| (false, None), work).await
}

struct Release<'a> {
    job: &'a ObjectJob,
    task: &'a Task,
    origin: &'a Origin,
    candidate: &'a Candidate,
    lease: &'a Arc<Lease>,
}

impl Release<'_> {
    fn record(&self) -> Record {
        self.candidate.records[0].clone().unwrap_or_default()
    }

    /// The proofs stay in the receipt, whatever becomes of the source.
    fn verdict(&self, outcome: Outcome, reason: impl ToString) -> Record {
        let record = self.record();
        let written = record.written && !matches!(outcome, Outcome::Released | Outcome::Gone);
        Record { outcome, reason: reason.to_string(), written, ..record }
    }

    /// A worker that was given up may wake, and delete the source while this one is looking at it.
    async fn run_or_find_gone(&self) -> Result<Record> {
        let result = self.run().await;
        let was_disturbed =
            result.as_ref().map_or_else(|error| error.is(ErrorKind::NotFound), |record| record.reason == CHANGED);
        match was_disturbed && self.origin.source.stat(&self.candidate.key).await?.is_none() {
            true => Ok(self.verdict_on_absence()),
            false => result,
        }
    }

    fn verdict_on_absence(&self) -> Record {
        match self.task.is_resumed() && self.record().is_proven() {
            true => self.verdict(Outcome::Released, ""),
            false => self.verdict(Outcome::Gone, "it is no longer at the source"),
        }
    }

    async fn run(&self) -> Result<Record> {
        let (store, key, record) = (self.origin.store()?, &self.candidate.key, self.record());
        if record.outcome == Outcome::Skipped {
            return Ok(record);
        }
        let _turn = self.turn_among_links(&record).await;
        if self.task.is_resumed() {
            store.undo_deletion(key).await?;
        }
        let may_hide_a_write = self.task.is_resumed() || record.reason.starts_with(UNCHECKED);
        let mut source = store.stat(key).await?;
        if source.is_none() && may_hide_a_write && record.is_proven() && !self.job.purpose.is_dry() {
            self.uncover_newer_write().await?;
            source = store.stat(key).await?;
        }
        let Some(source) = source else { return Ok(self.verdict_on_absence()) };
        // The killed process may have deleted it, in which case this is another item.
        let is_suspect = self.task.is_resumed() && source.entry.version != record.source_version;
        let keep =
            |outcome, reason: &str| Record { written: record.written && !is_suspect, ..self.verdict(outcome, reason) };
        let Purpose::Release(options) = self.job.purpose else { return Ok(keep(record.outcome, &record.reason)) };
        if !record.is_proven() {
            return Ok(record);
        }
        let proven = self.candidate.records.iter().flatten().filter_map(|record| record.proven_at).max();
        if options.proven_before.is_some_and(|limit| proven > Some(limit)) {
            return Ok(keep(Outcome::Waiting, "its waiting period is not over"));
        }
        if !options.lossy && record.transformed.as_ref().is_some_and(|it| !Transform::is_lossless(&it.by)) {
            return Ok(keep(
                Outcome::Kept,
                "a command of your own made its copy, which may have lost something; pass --lossy",
            ));
        }
        let clearance = match self.clear(source).await? {
            Ok(clearance) => clearance,
            Err(reason) => return Ok(keep(Outcome::Kept, reason)),
        };
        if options.dry_run {
            return Ok(self.verdict(Outcome::WouldRelease, ""));
        }
        let deleted = delete(store, clearance).await;
        if self.uncover_newer_write().await? {
            return Ok(keep(Outcome::Kept, CHANGED));
        }
        match deleted {
            Err(error) if error.is(ErrorKind::Changed) => {
                Ok(Record { written: record.written && !error.was_retried(), ..keep(Outcome::Kept, CHANGED) })
            }
            deleted => deleted.map(|()| self.verdict(Outcome::Released, "")),
        }
    }

    /// Deleting one name of a file looks like a change to whoever is reading another, so they take turns.
    async fn turn_among_links(&self, record: &Record) -> Option<MutexGuard<'static, ()>> {
        static TURNS: [Mutex<()>; 1024] = [const { Mutex::const_new(()) }; 1024];
        let inode = record.source_version.split('-').next().filter(|_| self.origin.source.nature() == Nature::Disk)?;
        Some(TURNS[usize::from_str_radix(inode, 16).ok()? % TURNS.len()].lock().await)
    }

    /// A store that ignores a deletion's condition may have put its marker over a write that came just before.
    async fn uncover_newer_write(&self) -> Result<bool> {
        let uncover = async {
            let Some(versions) = self.origin.histories().await? else { return Ok(false) };
            versions.uncover_unless(&self.candidate.key, &self.record().source_version).await
        };
        uncover.await.map_err(|error| error.at(UNCHECKED))
    }

    /// The only place where a clearance is made.
    async fn clear(&self, source: Info) -> Result<Result<Clearance, &'static str>> {
        for (places, record) in self.job.targets().iter().zip(&self.candidate.records) {
            let Some(record) = record.as_ref().filter(|record| record.is_proven()) else {
                return Ok(Err("a replica has no proven copy of it; copy it first"));
            };
            if !self.is_unchanged(&source, record).await? {
                return Ok(Err(CHANGED));
            }
            match places.target.stat(&self.candidate.target_key).await? {
                None => return Ok(Err("its copy is missing from the target; copy it again")),
                Some(target) if !record.holds_in(&target.entry) => {
                    return Ok(Err("its copy has changed since it was proven; copy it again"));
                }
                Some(_) => {}
            }
        }
        Ok(Ok(Clearance(source.entry)))
    }

    async fn is_unchanged(&self, source: &Info, record: &Record) -> Result<bool> {
        let entry = &source.entry;
        if entry.obstacle.is_some() || entry.size != Some(record.size) || entry.volume != record.source_volume {
            return Ok(false);
        }
        // Deleting one name of a file moves the change time of its other names, which ends its version.
        let but_for_change_time = |version: &str| version.rsplit_once('-').map(|(rest, _)| rest.to_owned());
        let is_same = entry.version == record.source_version;
        let may_be_same = self.origin.source.nature() == Nature::Disk
            && but_for_change_time(&entry.version) == but_for_change_time(&record.source_version);
        if !is_same && !may_be_same {
            return Ok(false);
        }
        // Where the source offered no checksum, only a second read shows that the first was sound.
        if is_same && !matches!(record.source_proof.as_str(), "" | UNCHANGED) || record.size == 0 {
            return Ok(true);
        }
        let reader = Reader::new(self.origin.source.clone(), self.lease.clone());
        let algorithms: Vec<_> =
            record.source_checksums().iter().map(|checksum| checksum.algorithm).min().into_iter().collect();
        Ok(reader.survey(source, &Recipe::new(&algorithms)).await?.whole.agree_with(record.source_checksums()))
    }
}

const UNCHECKED: &str = "it may be deleted, but its versions cannot be checked for a newer write";
const CHANGED: &str = "it has changed since it was proven; copy it again";

async fn delete(store: &dyn Store, Clearance(entry): Clearance) -> Result<()> {
    store.delete_unchanged(&entry.key, &entry.version).await
}
