//! Deletes what a sync found only in the target.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryStreamExt;
use job::{Amount, Commit, Ending, Job, Next, Report, Task};
use serde::{Deserialize, Serialize};
use store::{Attributes, Condition, Entry, Error, ErrorKind, Result, Write};

use crate::{
    COLUMNS, ObjectJob, Places, Purpose,
    batch::{Step, is_fatal, run_units},
    copy::backup,
    kind::Work,
    reader::Lease,
    record::{Outcome, Record},
    walk::pause,
};

const BATCH_ITEMS: usize = 1000;

/// Shows that the extras of one pass may go: it listed both sides to their ends, nothing failed, and the source is not empty.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Warrant {
    pass: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Extra {
    key: String,
    record: Record,
}

fn is_extra(outcome: &str) -> bool {
    matches!(Outcome::from_name(outcome), Some(Outcome::Extra | Outcome::WouldDelete))
}

fn refusal(why: impl std::fmt::Display, hint: &str) -> Error {
    Error::failed(format!("nothing was deleted, because {why}")).hint(hint)
}

impl Warrant {
    /// The only place where a warrant is made. `None` if there is nothing to delete.
    pub async fn grant(
        job: &Job,
        report: &Report,
        places: &Places,
        max_delete: Option<u64>,
        is_dry: bool,
    ) -> Result<Option<Self>> {
        if !matches!(report.ending, Ending::Finished) || !report.totals.outcomes.keys().any(|outcome| is_extra(outcome))
        {
            return Ok(None);
        }
        if Outcome::ALL
            .iter()
            .any(|outcome| outcome.is_problem() && !is_extra(outcome.name()) && report.totals.items(outcome.name()) > 0)
        {
            return Err(refusal("some items failed or conflict", "put those right, and run this again"));
        }
        // Only the last pass counts: an earlier one may have seen a drive that has since gone.
        let (receipts, origin) = (job.receipts(COLUMNS), &places.origins[0]);
        let is_file = |receipt: &job::Receipt| {
            use Outcome::*;
            !receipt.key.ends_with('/')
                && matches!(
                    Outcome::from_name(&receipt.outcome),
                    Some(Copied | Present | Unverified | WouldCopy | Waiting)
                )
        };
        let witness = receipts
            .since_pass(report.pass)
            .try_filter(|receipt| std::future::ready(is_file(receipt)))
            .try_next()
            .await?;
        let witness =
            witness.ok_or_else(|| refusal("the source is empty", "to empty the target, use `cartage rm`"))?.key;
        if origin.source.stat(&witness).await?.is_none() {
            return Err(refusal(format_args!("{witness} has left the source since it was listed"), "run this again"));
        }
        let (mut all, mut count) = (receipts.since_pass(report.pass), 0);
        while let Some(receipt) = all.try_next().await? {
            count += u64::from(is_extra(&receipt.outcome));
            // The source's own files would look extra, if it lay in the target under another spelling.
            if let Some(folder) =
                receipt.key.strip_suffix(&witness).filter(|folder| folder.ends_with('/') && is_extra(&receipt.outcome))
                && !is_dry
                && places.shows_marker(origin, folder, "").await?
            {
                return Err(refusal(
                    format_args!("the source is the target's folder {folder}"),
                    "choose a target apart from it",
                ));
            }
        }
        match max_delete {
            Some(limit) if count > limit => Err(refusal(
                format_args!("{count} items are only in the target"),
                "look at them with --dry-run, and raise --max-delete",
            )),
            _ => Ok(Some(Self { pass: report.pass })),
        }
    }
}

/// The root task.
pub(crate) async fn find(job: &ObjectJob, task: &Task) -> Result<Next> {
    let mut commit = Commit::default();
    // A later run lets an unfinished pruning lapse, and must earn a warrant of its own.
    if let Purpose::Prune(Warrant { pass }) = job.purpose {
        let after: String = task.checkpoints(0)?.pop().unwrap_or_default();
        let extras = task
            .history()
            .after(&after)
            .try_filter(|it| std::future::ready(it.stamp.pass == pass && it.outcome == Outcome::Extra.name()));
        let mut batches = extras.try_chunks(BATCH_ITEMS);
        while let Some(batch) = batches.try_next().await.map_err(|error| error.1)? {
            let expected = Amount { items: batch.len() as u64, bytes: batch.iter().map(|receipt| receipt.size).sum() };
            let extra = |receipt: job::Receipt| {
                Some(Extra { key: receipt.key.clone(), record: Record::from_receipt(receipt, false)? })
            };
            let extras: Vec<_> = batch.into_iter().filter_map(extra).collect();
            commit
                .checkpoint(0, 0, &extras.last().map_or(&after, |last| &last.key))?
                .spawn(&Work::PruneBatch(extras), expected)?;
            task.commit(std::mem::take(&mut commit)).await?;
            if let Some(next) = pause(task) {
                return Ok(next);
            }
        }
    }
    let next = commit.all_found().then(Next::Done);
    task.commit(commit).await.map(|()| next)
}

pub(crate) async fn run(job: Arc<ObjectJob>, task: Arc<Task>, extras: Vec<Extra>) -> Result<Next> {
    let units = (0..).zip(extras).filter(|(slot, _)| !task.is_settled(*slot));
    let work = |(slot, extra): (u32, Extra), lease: Arc<Lease>| {
        let (job, task) = (job.clone(), task.clone());
        async move {
            let (outcome, reason) = match delete(&job, &task, slot, &extra, &lease).await {
                Err(_) if task.is_stopping() => return Ok(Step::Over),
                Err(error) if error.is(ErrorKind::Changed) => (Outcome::Kept, "it changed after it was listed".into()),
                Err(error) if !is_fatal(&error) => (Outcome::Failed, error.at("cannot delete it").to_string()),
                outcome => (outcome?, String::new()),
            };
            lease.finish(&Record { outcome, ..Record::default() });
            let mut commit = Commit::default();
            commit.settle(slot, job.origin(0)?.receipt(Record { outcome, reason, ..extra.record }, &extra.key));
            task.commit(commit).await.map(|()| Step::Over)
        }
    };
    run_units(&job, &task, None, units, |_| (false, None), work).await
}

async fn delete(
    job: &Arc<ObjectJob>,
    task: &Arc<Task>,
    slot: u32,
    Extra { key, record }: &Extra,
    lease: &Arc<Lease>,
) -> Result<Outcome> {
    let target = &job.places().target;
    if task.is_resumed() {
        target.undo_deletion(key).await?;
    }
    let Purpose::Prune(_) = job.purpose else { return Ok(Outcome::Extra) };
    let Some(found) = target.stat(key).await? else { return Ok(Outcome::Deleted) };
    if found.entry.version != record.target_version {
        return Err(Error::new(ErrorKind::Changed, "it changed"));
    }
    if job.tuning.backup.is_some() && !key.ends_with('/') {
        backup::keep(job, task, slot, key, &record.target_version, lease).await?;
    }
    store::found(target.delete_unchanged(key, &record.target_version).await)?;
    if target.nature().is_tree() {
        restore_empty_folder(job, &found.entry).await?;
    }
    Ok(Outcome::Deleted)
}

/// A folder goes with its last file, unless the source has it too.
async fn restore_empty_folder(job: &ObjectJob, deleted: &Entry) -> Result<()> {
    let (source, target, name) = (&job.origin(0)?.source, &job.places().target, deleted.key.trim_end_matches('/'));
    for key in name.rmatch_indices('/').map(|(slash, _)| &name[..=slash]) {
        if target.stat(key).await?.is_some() {
            break;
        }
        if source.stat(key).await?.is_some_and(|info| info.entry.obstacle.is_none()) {
            let write = Write { key, attributes: &Attributes::default(), condition: &Condition::Any };
            return target.put(write, &[Bytes::new()], None).await.map(drop);
        }
    }
    Ok(())
}
