//! The tasks that list a source into chunks of rows.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use job::{Amount, Commit, Kind, Next, Receipt, Task, pace::Pacer};
use serde::{Deserialize, Serialize};
use store::{Condition, Entry, ErrorKind, Obstacle, Position, Result, Store, is_reserved, proven};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{LISTING_FOLDER, PlanOptions, inventory::Inventory};
use crate::{
    Origin, Places,
    batch::is_fatal,
    etag,
    reader::{Lease, Reader, Resources},
    scan::{Scan, Scanner},
    walk::pause,
};

pub(super) const COLUMNS: &[&str] = &["last_key"];
pub(super) const LISTED: &str = "listed";
pub(super) const OLD_VERSION: &str = "old-version";
pub(super) const LOCKED: &str = "locked";
pub(super) const CHUNK_ROWS: usize = 16_000;
const CHUNK_INTERVAL: Duration = Duration::from_secs(10);
const SPLIT_FROM_PAGE: u32 = 2;
const ETAGS_AT_ONCE: usize = 32;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Row {
    pub entry: Entry,
    pub target_etag: String,
}

#[derive(Serialize, Deserialize)]
enum Step {
    Root,
    Range { origin: usize, scan: Scan },
    InventoryFile(usize),
}

pub(super) struct Listing {
    pub places: Places,
    pub options: Arc<PlanOptions>,
    pub resources: Arc<Resources>,
    pub inventory: Option<Inventory>,
    pub folder: Arc<dyn Store>,
}

#[async_trait]
impl Kind for Listing {
    fn columns(&self) -> &'static [&'static str] {
        COLUMNS
    }

    fn root(&self) -> Result<Bytes> {
        job::encode(&Step::Root)
    }

    async fn run(self: Arc<Self>, task: Task) -> Result<Next> {
        let mut commit = Commit::default();
        match (task.payload()?, &self.inventory) {
            (Step::Root, inventory) => {
                let steps: Vec<_> = match inventory {
                    Some(inventory) => (0..inventory.files()).map(Step::InventoryFile).collect(),
                    None => (0..self.places.origins.len())
                        .map(|origin| Step::Range { origin, scan: Scan::default() })
                        .collect(),
                };
                steps.iter().try_for_each(|step| commit.spawn_finder(step).map(drop))?;
            }
            (Step::Range { origin, scan }, _) => {
                if let Some(next) = self.list_range(&task, origin, scan, &mut commit).await? {
                    return Ok(next);
                }
            }
            (Step::InventoryFile(index), inventory) => {
                if let Some(inventory) = inventory {
                    inventory.read_file(index, &self, &task, &mut commit).await?;
                }
            }
        }
        let next = commit.all_found().then(Next::Done);
        task.commit(commit).await.map(|()| next)
    }
}

/// A receipt that only counts.
pub(super) fn count(outcome: &str, task: &Task, amount: Amount) -> Receipt {
    let (key, source) = (format!("{outcome}/{}", task.id()), String::new());
    Receipt { key, source, outcome: outcome.into(), count: amount.items, size: amount.bytes, ..Receipt::default() }
}

impl Listing {
    /// `folder` is that of the job whose plan it is.
    pub async fn new(
        folder: &Arc<dyn Store>,
        places: &Places,
        options: PlanOptions,
        pacer: Arc<Pacer>,
    ) -> Result<Self> {
        let mut places = places.clone();
        places.refuse_overlap()?;
        Ok(Self {
            inventory: Inventory::open(&places, &options).await?,
            resources: Resources::new(pacer, places.target.context().retry, &options.tuning),
            folder: folder.beneath(LISTING_FOLDER),
            options: Arc::new(options),
            places,
        })
    }

    /// Returns `None` once it has reached the end.
    async fn list_range(
        &self,
        task: &Task,
        index: usize,
        start: Scan,
        last_commit: &mut Commit,
    ) -> Result<Option<Next>> {
        let origin = &self.places.origins[index];
        let mut saved = task.checkpoints(0)?.pop().unwrap_or(start.clone());
        let (mut scan, mut rows, mut saved_at) = (saved.clone(), Vec::new(), Instant::now());
        let mut scanner = Scanner::new(origin, &scan, false);
        while !scan.is_done {
            if let Some(next) = pause(task) {
                return Ok(Some(next));
            }
            let entries = scanner.next(&mut scan, task).await?;
            let ranges = scanner.split(&mut scan, &entries, task, SPLIT_FROM_PAGE);
            if !ranges.is_empty() {
                saved.end_with(&scan);
                let mut commit = Commit::default();
                ranges
                    .into_iter()
                    .try_for_each(|scan| commit.spawn_finder(&Step::Range { origin: index, scan }).map(drop))?;
                commit.checkpoint(0, 0, &saved)?;
                task.commit(commit).await?;
            }
            rows.extend(self.rows_of(task, origin, entries).await?);
            if scan.is_done || rows.len() >= CHUNK_ROWS || saved_at.elapsed() > CHUNK_INTERVAL {
                let mut commit = Commit::default();
                self.write_chunk(index, std::mem::take(&mut rows), &mut commit).await?;
                (saved, saved_at) = (scan.clone(), Instant::now());
                commit.checkpoint(0, 0, &saved)?;
                task.commit(commit).await?;
            }
        }
        let old = self.count_old_versions(origin, &start.position, scan.until.as_deref()).await?;
        if old.items > 0 {
            last_commit.record(count(OLD_VERSION, task, old));
        }
        Ok(None)
    }

    pub async fn rows_of(&self, task: &Task, origin: &Origin, mut entries: Vec<Entry>) -> Result<Vec<Row>> {
        let job_files = self.places.job_files(origin, false);
        let is_ours = |key: &str| is_reserved(key) || job_files.as_ref().is_some_and(|folder| key.starts_with(folder));
        entries.retain(|entry| self.options.filter.admits(entry) && !is_ours(&entry.key));
        let rows = entries
            .into_iter()
            .map(|entry| Row { entry: Entry { claims: Vec::new(), ..entry }, target_etag: String::new() });
        if !self.options.predict_etags {
            return Ok(rows.collect());
        }
        let predict = |mut row: Row| {
            let (resources, meter, source, layout) =
                (self.resources.clone(), task.meter(), origin.source.clone(), self.options.etags);
            AbortOnDropHandle::new(tokio::spawn(async move {
                let slot = resources.pacer.slot().await?;
                let reader = Reader::new(source, Lease::new(resources, meter, Some(slot)));
                if row.entry.obstacle.is_none() {
                    match etag::predict(&reader, &row.entry, layout).await {
                        Ok(etag) => row.target_etag = etag,
                        Err(error) if is_fatal(&error) => return Err(error),
                        // It can still be restored and copied.
                        Err(error) if error.is(ErrorKind::Archived) => {}
                        Err(error) => row.entry.obstacle = Some(Obstacle::Unreadable(error.to_string())),
                    }
                }
                Ok(row)
            }))
        };
        stream::iter(rows).map(predict).buffered(ETAGS_AT_ONCE).map(|row| row?).try_collect().await
    }

    /// The chunk's receipt sorts by its source and first key, and names its file.
    pub async fn write_chunk(&self, origin: usize, mut rows: Vec<Row>, commit: &mut Commit) -> Result<()> {
        rows.sort_by(|a, b| a.entry.key.cmp(&b.entry.key));
        let (Some(first), Some(last)) = (rows.first(), rows.last()) else { return Ok(()) };
        // A name of its own each time, so that a worker that was given up cannot replace its successor's chunk.
        let name = format!("chunks/{:032x}", fastrand::u128(..));
        proven::put_bytes(&*self.folder, &name, job::encode(&(origin, &rows))?, &Condition::Any).await?;
        commit.record(Receipt {
            key: format!("{origin:06}/{}", first.entry.key),
            source: name,
            outcome: LISTED.into(),
            count: rows.len() as u64,
            size: rows.iter().filter_map(|row| row.entry.size).sum(),
            details: vec![format!("{origin:06}/{}", last.entry.key)],
            ..Receipt::default()
        });
        Ok(())
    }

    async fn count_old_versions(&self, origin: &Origin, from: &Position, until: Option<&str>) -> Result<Amount> {
        let mut old = Amount::default();
        let Some(versions) = origin.histories().await.ok().flatten().filter(|_| origin.names.is_none()) else {
            return Ok(old);
        };
        let mut after = if let Position::After(key) = from { Some((key.clone(), String::new())) } else { None };
        loop {
            let page =
                versions.page("", after.as_ref()).await.map_err(|error| error.at("cannot list the old versions"))?;
            let is_in_range = |key: &str| until.is_none_or(|until| key <= until);
            let in_range = page
                .versions
                .iter()
                .filter(|version| is_in_range(&version.entry.key) && self.options.filter.admits(&version.entry));
            for version in in_range.filter(|version| !version.is_latest && !version.is_delete_marker) {
                old += Amount { items: 1, bytes: version.entry.size.unwrap_or_default() };
            }
            after = page.next.filter(|(key, _)| is_in_range(key));
            if after.is_none() {
                return Ok(old);
            }
        }
    }
}
