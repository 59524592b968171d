//! The root task: lists the source a page at a time, pairs each page with the target and the receipts, and hands out batches.

mod clash;
mod pairing;
mod triage;

use std::time::Duration;

use futures_util::{StreamExt, stream};
use job::{Commit, Next, Task};
use serde::{Deserialize, Serialize};
use store::{Entry, ErrorKind, Nature, Position, Result};

use crate::{
    ObjectJob, Origin, Purpose, history,
    kind::{Item, Seen, Work},
    scan::{Scan, Scanner},
};
use clash::Clashes;
use pairing::TargetListing;

const CROWDED_PAUSE: Duration = Duration::from_secs(2);
const SPLIT_FROM_PAGE: u32 = 32;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Cursor {
    origin: usize,
    source: Scan,
    target: Position,
    clashes: Clashes,
}

/// The answer of a task that lists, if it should not go on just now.
pub(crate) fn pause(task: &Task) -> Option<Next> {
    (task.is_stopping().then_some(Duration::ZERO)).or(task.is_crowded().then_some(CROWDED_PAUSE)).map(Next::WakeAfter)
}

pub(crate) async fn run(job: &ObjectJob, task: &Task) -> Result<Next> {
    let mut cursor: Cursor = task.checkpoints(0)?.pop().unwrap_or_default();
    if job.writes() && cursor.origin == 0 && !cursor.source.has_begun() {
        for places in job.targets() {
            places.refuse_disguised_overlap().await?;
        }
    }
    let origins = &job.places().origins;
    while let Some(origin) = origins.get(cursor.origin) {
        let paused = match job.purpose {
            Purpose::Copy(options) if options.all_versions => history::walk(job, task, cursor.origin).await,
            _ => Walk::new(job, task, cursor.origin)?.run(&mut cursor).await,
        };
        // With nothing begun there is nothing to resume, so a missing bucket is a plain failure.
        let is_plain =
            |error: &store::Error| error.is(ErrorKind::Halt) && cursor.origin == 0 && !cursor.source.has_begun();
        if let Some(next) =
            paused.map_err(|error| if is_plain(&error) { error.with_kind(ErrorKind::Failed) } else { error })?
        {
            return Ok(next);
        }
        cursor = Cursor { origin: cursor.origin + 1, ..Cursor::default() };
        let mut commit = Commit::default();
        commit.checkpoint(0, 0, &cursor)?;
        let later = &origins[cursor.origin..];
        if later.is_empty() {
            commit.all_found();
        }
        // Where two sources may have the same name, the earlier one gets it.
        if later.is_empty() || later.iter().any(|later| later.may_collide_with(origin)) {
            let next = commit.then(Next::AwaitChildren);
            return task.commit(commit).await.map(|()| next);
        }
        task.commit(commit).await?;
    }
    // This comes last because a request can land long after its process died, or gave up on it.
    for target in job.targets().iter().map(|places| &places.target) {
        if job.writes() && (task.is_resumed() || target.context().has_staged()) {
            target.sweep().await.unwrap_or_else(|error| {
                target.context().observer.warn(&format!("cannot remove temporary objects: {error}"))
            });
        }
    }
    Ok(Next::Done)
}

pub(crate) async fn run_range(job: &ObjectJob, task: &Task, start: Cursor) -> Result<Next> {
    let mut cursor = task.checkpoints(0)?.pop().unwrap_or(start);
    if let Some(next) = Walk::new(job, task, cursor.origin)?.run(&mut cursor).await? {
        return Ok(next);
    }
    let mut commit = Commit::default();
    let next = commit.all_found().then(Next::Done);
    task.commit(commit).await.map(|()| next)
}

struct Walk<'a> {
    job: &'a ObjectJob,
    task: &'a Task,
    origin: &'a Origin,
    index: usize,
    /// Where the job's own folder lies in the source and in the target, if it does.
    job_files: [Option<String>; 2],
}

impl<'a> Walk<'a> {
    fn new(job: &'a ObjectJob, task: &'a Task, index: usize) -> Result<Self> {
        let origin = job.origin(index)?;
        Ok(Self {
            job,
            task,
            origin,
            index,
            job_files: [false, true].map(|in_target| job.places().job_files(origin, in_target)),
        })
    }

    fn is_copy(&self) -> bool {
        matches!(self.job.purpose, Purpose::Copy(_))
    }

    /// Returns `None` once it has reached the end.
    async fn run(&self, cursor: &mut Cursor) -> Result<Option<Next>> {
        let mut listing = self.lists_target().then(|| {
            let wants_strays = !self.is_copy() && self.origin.source.nature() != Nature::Web;
            TargetListing::new(
                self.job.places().target.beneath(&self.origin.prefix),
                cursor.target.clone(),
                wants_strays,
            )
        });
        let mut scanner =
            Scanner::new(self.origin, &cursor.source, self.origin.may_be_empty && !self.task.history().is_empty());
        while !cursor.source.is_done {
            if let Some(next) = pause(self.task) {
                return Ok(Some(next));
            }
            let mut scan = cursor.source.clone();
            let entries = scanner.next(&mut scan, self.task).await?;
            // A comparison is never split, since the target's extra keys would need its listing in order too.
            let ranges = if self.is_copy() {
                scanner.split(&mut scan, &entries, self.task, SPLIT_FROM_PAGE)
            } else {
                Vec::new()
            };
            let items = match &mut listing {
                Some(listing) => self.pair(entries, listing, &mut cursor.clashes).await?,
                None => self.look_up(entries).await,
            };
            let mut commit = self.triage(items).await?;
            cursor.source = scan;
            for source in ranges {
                let range = Cursor { target: source.position.clone(), source, ..cursor.clone() };
                commit.spawn_finder(&Work::WalkRange(Box::new(range)))?;
            }
            cursor.target = listing.as_ref().map(TargetListing::resume_position).unwrap_or_default();
            commit.checkpoint(0, 0, cursor)?;
            self.task.commit(commit).await?;
        }
        let Some(listing) = &mut listing else { return Ok(None) };
        while let Some(strays) = listing.next_strays().await? {
            let mut commit = self.triage_strays(strays).await?;
            cursor.target = listing.resume_position();
            commit.checkpoint(0, 0, cursor)?;
            self.task.commit(commit).await?;
            if let Some(next) = pause(self.task) {
                return Ok(Some(next));
            }
        }
        Ok(None)
    }

    /// Asking a disk for each name is cheaper than listing it, unless the extra names matter.
    fn lists_target(&self) -> bool {
        self.origin.names.is_none() && !(self.is_copy() && self.job.places().is_on_disk())
    }

    async fn look_up(&self, mut entries: Vec<Entry>) -> Vec<Item> {
        entries.retain(|entry| self.job.filter.admits(entry));
        let look = |entry: Entry| async {
            let target = match self.job.places().target.stat(&self.origin.target_key(&entry.key)).await {
                Ok(found) => found.map_or(Seen::Absent, |info| Seen::Found(info.entry)),
                Err(_) => Seen::Unknown,
            };
            Item::new(entry, target)
        };
        stream::iter(entries).map(look).buffered(16).collect().await
    }

    async fn pair(&self, entries: Vec<Entry>, listing: &mut TargetListing, clashes: &mut Clashes) -> Result<Vec<Item>> {
        let mut items: Vec<_> = entries.into_iter().map(|entry| Item::new(entry, Seen::Absent)).collect();
        let admitted: Vec<_> = items.iter().map(|item| self.job.filter.admits(&item.entry)).collect();
        while let Some(strays) = listing.pair(&mut items).await? {
            if listing.wants_strays {
                self.task.commit(self.triage_strays(strays).await?).await?;
            } else {
                clashes.mark_against_target(&mut items, &strays, listing.ahead());
            }
        }
        for item in &mut items {
            if let Seen::Found(found) = &mut item.target {
                found.key.insert_str(0, &self.origin.prefix);
            }
        }
        clashes.mark_within_source(&mut items, &admitted);
        Ok(items)
    }

    async fn triage_strays(&self, strays: Vec<Entry>) -> Result<Commit> {
        self.triage(strays.into_iter().map(|entry| Item::new(entry, Seen::OnlyInTarget)).collect()).await
    }
}
