//! The root task: lists the source a page at a time, pairs each page with the target and the receipts, and hands out batches.

mod clash;
mod pairing;

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use job::{Amount, Commit, Next, Task};
use serde::{Deserialize, Serialize};
use store::{Entry, Error, ErrorKind, MIB, Nature, Obstacle, Page, PageStream, Position, Result, is_reserved};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    ObjectJob, Origin, Purpose,
    kind::{Item, Seen, Work},
    record::{Outcome, Record},
    verify,
};
use clash::Clashes;
use pairing::TargetListing;

const BATCH_BYTES: u64 = 4096 * MIB;
const PAGE_ENTRIES: usize = 1000;
const CROWDED_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    origin: usize,
    source: Position,
    source_done: bool,
    target: Position,
    clashes: Clashes,
}

pub(crate) async fn run(job: &ObjectJob, task: &Task) -> Result<Next> {
    let mut cursor: Cursor = task.checkpoints(0)?.pop().unwrap_or_default();
    if job.writes() && cursor.origin == 0 && cursor.source == Position::Start {
        job.places.refuse_disguised_overlap().await?;
    }
    while let Some(origin) = job.places.origins.get(cursor.origin) {
        let job_files = [false, true].map(|in_target| job.places.job_files(origin, in_target));
        let finished = Walk { job, task, origin, index: cursor.origin, job_files }.run(&mut cursor).await;
        // With nothing begun there is nothing to resume, so a missing bucket is a plain failure.
        let has_begun = cursor.origin > 0 || cursor.source != Position::Start || cursor.source_done;
        if !finished.map_err(|error| if has_begun { error } else { error.with_kind(ErrorKind::Failed) })? {
            return Ok(Next::WakeAfter(if task.is_stopping() { Duration::ZERO } else { CROWDED_PAUSE }));
        }
        cursor = Cursor { origin: cursor.origin + 1, ..Cursor::default() };
        let mut commit = Commit::default();
        commit.checkpoint(0, 0, &cursor)?;
        let later = &job.places.origins[cursor.origin..];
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
    let target = &job.places.target;
    if job.writes() && (task.is_resumed() || target.context().has_staged()) {
        target.sweep().await.unwrap_or_else(|error| {
            target.context().observer.warn(&format!("cannot remove temporary objects: {error}"))
        });
    }
    Ok(Next::Done)
}

/// Fetches the next page while the caller works on this one.
fn prefetched(mut pages: PageStream) -> PageStream {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    let fetcher = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok(place) = sender.reserve().await
            && let Some(page) = pages.next().await
        {
            place.send(page);
        }
    }));
    stream::poll_fn(move |cx| (&fetcher, receiver.poll_recv(cx)).1).boxed()
}

/// A listing may only end by saying so.
async fn next_page(pages: &mut PageStream) -> Result<Page> {
    pages.try_next().await?.ok_or_else(|| Error::failed("the listing broke off"))
}

struct Walk<'a> {
    job: &'a ObjectJob,
    task: &'a Task,
    origin: &'a Origin,
    index: usize,
    /// Where the job's own folder lies in the source and in the target, if it does.
    job_files: [Option<String>; 2],
}

impl Walk<'_> {
    /// Returns whether it reached the end.
    async fn run(&self, cursor: &mut Cursor) -> Result<bool> {
        let mut listing = self.lists_target().then(|| {
            let wants_strays =
                matches!(self.job.purpose, Purpose::Verify { .. }) && self.origin.source.nature() != Nature::Web;
            TargetListing::new(self.job.places.target.beneath(&self.origin.prefix), cursor.target.clone(), wants_strays)
        });
        let mut pages =
            if cursor.source_done { stream::empty().boxed() } else { prefetched(self.pages(cursor.source.clone())) };
        let mut found_any = cursor.source != Position::Start || self.origin.source.nature() != Nature::Bucket;
        while !cursor.source_done {
            if self.must_pause() {
                return Ok(false);
            }
            let Page { mut entries, next } =
                next_page(&mut pages).await.map_err(|error| error.at(format!("cannot list {}", self.origin.label)))?;
            found_any |= !entries.is_empty();
            if !found_any && next.is_none() {
                return Err(Error::new(ErrorKind::NotFound, "nothing is stored there")
                    .at(&self.origin.label)
                    .hint("check its spelling; for wildcards, use --include"));
            }
            // An object that has the prefix itself as its name stands for the folder.
            entries.retain(|entry| !entry.key.is_empty() || entry.size != Some(0));
            entries.sort_unstable_by(|a, b| a.key.cmp(&b.key));
            let items = match &mut listing {
                Some(listing) => self.pair(entries, listing, &mut cursor.clashes).await?,
                None => self.look_up(entries).await,
            };
            let mut commit = self.triage(items).await?;
            (cursor.source_done, cursor.source) = (next.is_none(), next.unwrap_or_default());
            cursor.target = listing.as_ref().map(TargetListing::resume_position).unwrap_or_default();
            commit.checkpoint(0, 0, cursor)?;
            self.task.commit(commit).await?;
        }
        let Some(listing) = &mut listing else { return Ok(true) };
        while let Some(strays) = listing.next_strays().await? {
            let mut commit = self.triage(strays.into_iter().map(stray).collect()).await?;
            cursor.target = listing.resume_position();
            commit.checkpoint(0, 0, cursor)?;
            self.task.commit(commit).await?;
            if self.must_pause() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn must_pause(&self) -> bool {
        self.task.is_stopping() || self.task.is_crowded()
    }

    /// Asking a disk for each name is cheaper than listing it, unless the extra names matter.
    fn lists_target(&self) -> bool {
        let for_copy_to_disk =
            self.job.places.target.nature() == Nature::Disk && matches!(self.job.purpose, Purpose::Copy(_));
        self.origin.names.is_none() && !for_copy_to_disk
    }

    fn pages(&self, from: Position) -> PageStream {
        // A URL is not looked at beforehand, as it may work only once.
        let Some(names) = self.origin.names.as_ref().filter(|_| self.origin.source.nature() != Nature::Web) else {
            return self.origin.source.list(from);
        };
        let names: Vec<_> =
            names.iter().filter(|&name| !matches!(&from, Position::After(done) if name <= done)).cloned().collect();
        let (source, last) = (self.origin.source.clone(), names.last().cloned());
        let look = move |key: String| {
            let source = source.clone();
            async move {
                let gone =
                    |why| Entry { key: key.clone(), obstacle: Some(Obstacle::Unreadable(why)), ..Entry::default() };
                match source.stat(&key).await {
                    Ok(found) => found.map_or_else(|| gone("it does not exist".into()), |info| info.entry),
                    Err(error) => gone(error.to_string()),
                }
            }
        };
        let page = move |entries: Vec<Entry>| {
            let next = entries
                .last()
                .filter(|entry| Some(&entry.key) != last.as_ref())
                .map(|entry| Position::After(entry.key.clone()));
            Ok(Page { entries, next })
        };
        stream::iter(names)
            .map(look)
            .buffered(16)
            .chunks(PAGE_ENTRIES)
            .map(page)
            .chain(stream::iter([Ok(Page::default())]))
            .boxed()
    }

    async fn look_up(&self, mut entries: Vec<Entry>) -> Vec<Item> {
        entries.retain(|entry| self.job.filter.admits(entry));
        let look = |entry: Entry| async {
            let target = match self.job.places.target.stat(&self.origin.target_key(&entry.key)).await {
                Ok(found) => found.map_or(Seen::Absent, |info| Seen::Found(info.entry)),
                Err(_) => Seen::Unknown,
            };
            Item { entry, target, prior: None, clashes: false }
        };
        stream::iter(entries).map(look).buffered(16).collect().await
    }

    async fn pair(&self, entries: Vec<Entry>, listing: &mut TargetListing, clashes: &mut Clashes) -> Result<Vec<Item>> {
        let mut items: Vec<_> = entries
            .into_iter()
            .map(|entry| Item { entry, target: Seen::Absent, prior: None, clashes: false })
            .collect();
        let admitted: Vec<_> = items.iter().map(|item| self.job.filter.admits(&item.entry)).collect();
        while let Some(strays) = listing.pair(&mut items).await? {
            if listing.wants_strays {
                let commit = self.triage(strays.into_iter().map(stray).collect()).await?;
                self.task.commit(commit).await?;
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

    /// Records the items whose outcome is already plain, and spawns batches for the rest.
    async fn triage(&self, mut items: Vec<Item>) -> Result<Commit> {
        items.retain(|item| self.job.filter.admits(&item.entry));
        let priors = match self.job.purpose {
            Purpose::Verify { .. } if self.task.swept_pass().is_none() => vec![None; items.len()],
            _ => {
                let keys: Vec<_> = items.iter().map(|item| self.origin.target_key(&item.entry.key)).collect();
                self.task.history().find(&self.origin.label, &keys).await?
            }
        };
        let (mut commit, mut batch, mut amount) = (Commit::default(), Vec::new(), Amount::default());
        for (mut item, prior) in items.into_iter().zip(priors) {
            let unreported =
                prior.as_ref().zip(self.task.swept_pass()).is_some_and(|(prior, swept)| prior.stamp.pass >= swept);
            item.prior = prior
                .and_then(|prior| Record::from_receipt(prior, self.origin.source.nature() == Nature::Disk))
                .map(Box::new);
            if let Some(record) = self.plain_outcome(&mut item, unreported) {
                commit.record(self.origin.receipt(record.inheriting(item.prior.as_deref()), &item.entry.key));
                continue;
            }
            amount += Amount { items: 1, bytes: item.entry.size.unwrap_or_default() };
            batch.push(item);
            if amount.bytes >= BATCH_BYTES {
                commit.spawn(
                    &Work::Batch { origin: self.index, items: std::mem::take(&mut batch) },
                    std::mem::take(&mut amount),
                )?;
            }
        }
        if !batch.is_empty() {
            commit.spawn(&Work::Batch { origin: self.index, items: batch }, amount)?;
        }
        Ok(commit)
    }

    /// `unreported` says that the prior record is from the interrupted pass that this one completes.
    fn plain_outcome(&self, item: &mut Item, unreported: bool) -> Option<Record> {
        let (entry, only_in_target) = (&item.entry, matches!(item.target, Seen::OnlyInTarget));
        let skip = |why| Some(Record::plain(Outcome::Skipped, why, entry));
        match (&entry.obstacle, &item.target, self.job.purpose) {
            _ if self.job_files[usize::from(only_in_target)]
                .as_ref()
                .is_some_and(|folder| entry.key.starts_with(folder)) =>
            {
                skip("a file of this job's own folder")
            }
            _ if is_reserved(&entry.key) && !only_in_target => skip("a temporary file of cartage's"),
            _ if entry.key.is_empty() => {
                Some(Record::plain(Outcome::Failed, "it has content, yet its name is the prefix itself", entry))
            }
            (Some(Obstacle::NotData(_)), Seen::OnlyInTarget, _) => None,
            (Some(obstacle), ..) => Some(Record::blocked(obstacle, entry)),
            (None, Seen::Found(found), Purpose::Verify { deep }) => {
                let prior = item.prior.take().filter(|prior| unreported && prior.still_holds(entry, found));
                prior.map(|prior| *prior).or_else(|| verify::from_listings(entry, found, deep))
            }
            (None, Seen::Found(found), Purpose::Copy(options)) => {
                // A URL that the interrupted pass fetched is not fetched again to see whether it has changed since.
                let just_fetched = unreported && self.origin.source.nature() == Nature::Web;
                let holds =
                    |prior: &Record| prior.still_holds(entry, found) || just_fetched && prior.is_of(entry, found);
                let prior = item
                    .prior
                    .take_if(|prior| (unreported || !options.deep) && options.accepts(prior) && holds(prior))?;
                Some(if unreported { *prior } else { prior.carried_forward() })
            }
            _ => None,
        }
    }
}

fn stray(entry: Entry) -> Item {
    Item { entry, target: Seen::OnlyInTarget, prior: None, clashes: false }
}
