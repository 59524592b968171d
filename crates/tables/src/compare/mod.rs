//! Compares every row of two tables.
//!
//! Where ranges of the key mean the same on both sides, each range is a task. Otherwise tasks read the sides in parts, set
//! aside what they cannot match, and others join that by hash.

mod mend;
mod recheck;
mod residue;
mod shuffle;
mod sieve;

use std::ops::Range;

use endpoint::Split;
use job::{Amount, Commit, Next, Task};
pub(crate) use mend::report;
use recheck::Versions;
pub(crate) use residue::{Bag, Case, Residue};
use serde::{Deserialize, Serialize};
use shuffle::Shuffle;
use sieve::Sieve;
use store::Result;

use crate::{
    Mend, Outcome, TableJob,
    feed::{Feed, all_splits},
    kind::{Work, end, saved, spawn},
    link::{Link, Side},
    tally::{self, Tally},
};

/// What a row is taken to weigh where nothing says.
const ROW_BYTES: u64 = 256;
/// A part is this many splits.
const PART_SPLITS: u64 = 8;
const SUSPECTS: usize = 10_000;
const SUSPECT_BYTES: usize = 4 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) struct Sift {
    table: usize,
    mend: Mend,
    /// Those of each layer.
    sources: Vec<Vec<Split>>,
    targets: Vec<Split>,
    /// The shuffle that takes its residue, and its number there. With none it is judged at once.
    shuffle: Option<(String, usize)>,
    is_announced: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Join {
    table: usize,
    mend: Mend,
    shuffle: String,
    parts: usize,
    buckets: Range<usize>,
}

#[derive(Serialize, Deserialize)]
enum Shuffling {
    Sifting(usize),
    Joining,
}

/// How far the judging of a residue has come. A task that runs again skips the hashes up to `hash`.
#[derive(Default, Serialize, Deserialize)]
struct Judged {
    batches: u64,
    hash: Option<u64>,
    slot: u32,
}

impl TableJob {
    /// That of a table whose columns may have changed since this process first looked.
    async fn link_to_compare(&self, table: usize) -> Result<std::sync::Arc<Link>> {
        if self.is_following() {
            self.links.lock().remove(&table);
        }
        self.link(table).await
    }

    pub(crate) async fn compare(&self, task: &Task, table: usize, mend: Mend) -> Result<Next> {
        let link = self.link_to_compare(table).await?;
        if !link.is_ranged() || self.route.layers.len() > 1 {
            return self.compare_by_hash(task, &link, table, mend).await;
        }
        let sift = |split: Split, _, is_announced| {
            let theirs = link.range_in_target(&split).into_iter().collect();
            Work::Sift(Sift { table, mend, sources: vec![vec![split]], targets: theirs, shuffle: None, is_announced })
        };
        self.spawn_splits(task, |from| self.route.source().split(&link.source, self.tuning.split_rows(), from), sift)
            .await
    }

    /// Deals a side's splits out in order, so that like parts of two sides tend to meet.
    fn deal(&self, splits: Vec<(Split, Option<u64>)>) -> (u64, Vec<(u64, Split)>) {
        let mut total = 0;
        let place = |(split, rows): (Split, Option<u64>)| {
            let weight = if let Split::File { weight, .. } = split {
                weight
            } else {
                rows.unwrap_or(self.tuning.split_rows()) * ROW_BYTES
            };
            total += weight.max(1);
            (total - weight.max(1), split)
        };
        let placed = splits.into_iter().map(place).collect();
        (total, placed)
    }

    async fn compare_by_hash(&self, task: &Task, link: &Link, table: usize, mend: Mend) -> Result<Next> {
        let (name, mut commit) = (format!("{}-{}", self.plan().await?.tag, task.id()), Commit::default());
        let (shuffle, part_bytes) =
            (Shuffle::new(&*self.folder, &name), PART_SPLITS * self.tuning.split_rows() * ROW_BYTES);
        match saved(task)? {
            None => {
                let mut sides = Vec::new();
                for (endpoint, table) in self
                    .route
                    .layers
                    .iter()
                    .map(|layer| (layer, &link.source))
                    .chain([(&self.route.target, &link.target)])
                {
                    sides.push(
                        self.deal(self.retry.run(|| all_splits(&**endpoint, table, self.tuning.split_rows())).await?),
                    );
                }
                let parts = sides
                    .iter()
                    .map(|(total, placed)| total.div_ceil(part_bytes).min(placed.len() as u64))
                    .max()
                    .unwrap_or_default()
                    .max(1);
                let mut dealt = vec![vec![Vec::new(); sides.len()]; parts as usize];
                for (side, (total, placed)) in sides.into_iter().enumerate() {
                    placed.into_iter().for_each(|(start, split)| {
                        dealt[(u128::from(start * parts) / u128::from(total)) as usize][side].push(split)
                    });
                }
                for (part, mut sources) in dealt.into_iter().enumerate() {
                    let (targets, shuffle) =
                        (sources.pop().unwrap_or_default(), (parts > 1).then(|| (name.clone(), part)));
                    spawn(
                        &mut commit,
                        &Work::Sift(Sift { table, mend, sources, targets, shuffle, is_announced: false }),
                        None,
                    )?;
                }
                commit.checkpoint(
                    0,
                    0,
                    &if parts > 1 { Shuffling::Sifting(parts as usize) } else { Shuffling::Joining },
                )?;
            }
            Some(Shuffling::Sifting(parts)) => {
                for buckets in shuffle.shares(parts, part_bytes / 4).await? {
                    spawn(&mut commit, &Work::Join(Join { table, mend, shuffle: name.clone(), parts, buckets }), None)?;
                }
                commit.checkpoint(0, 0, &Shuffling::Joining)?;
            }
            Some(Shuffling::Joining) => {
                shuffle.erase().await?;
                commit.all_found();
                return end(task, commit, Next::Done).await;
            }
        }
        end(task, commit, Next::AwaitChildren).await
    }

    async fn read_both(&self, task: &Task, link: &Link, sift: &Sift) -> Result<(Amount, Residue)> {
        let (meter, mut residue) = (task.meter(), Residue::new(&self.scratch));
        let mut feeds: Vec<_> = self
            .route
            .layers
            .iter()
            .zip(&sift.sources)
            .map(|(layer, splits)| Feed::new(layer, &link.source, splits.clone()))
            .collect();
        let mut target = Feed::new(&self.route.target, &link.target, sift.targets.clone()).unmetered();
        if feeds.len() == 1 {
            let same = Sieve::new(link, feeds.remove(0), target, &mut residue).run(&self.governor, &meter).await?;
            return Ok((same, residue));
        }
        // A row may be hidden by a later layer, so none can cancel yet.
        for (layer, feed) in feeds.iter_mut().enumerate() {
            while let Some(rows) = feed.next_paced(&self.governor).await? {
                meter.moved(rows.bytes().len() as u64);
                residue.add_layer(link, layer, &rows)?;
            }
        }
        while let Some(rows) = target.next_paced(&self.governor).await? {
            rows.iter().try_for_each(|row| {
                residue.add(residue::Loose::new(Side::Target, 0, link.identity(Side::Target, row), Some(row)))
            })?;
        }
        Ok((Amount::default(), residue))
    }

    pub(crate) async fn sift(&self, task: &Task, sift: Sift) -> Result<Next> {
        let (_lane, link) = (self.governor.lane().await?, self.link_to_compare(sift.table).await?);
        let versions = self.retry.run(|| self.versions()).await?;
        let (same, mut residue) = self
            .retry
            .run(|| self.read_both(task, &link, &sift))
            .await
            .map_err(|error| error.at(format!("table {}", link.name)))?;
        if let Some((name, part)) = &sift.shuffle {
            Shuffle::new(&*self.folder, name)
                .write(*part, std::mem::replace(&mut residue, Residue::new(&self.scratch)), &self.scratch)
                .await?;
        }
        self.judge(task, &link, sift.mend, (same, residue), &versions, sift.is_announced).await
    }

    pub(crate) async fn join(&self, task: &Task, Join { table, mend, shuffle, parts, buckets }: Join) -> Result<Next> {
        let (_lane, link, mut residue) =
            (self.governor.lane().await?, self.link_to_compare(table).await?, Residue::new(&self.scratch));
        let versions = self.retry.run(|| self.versions()).await?;
        Shuffle::new(&*self.folder, &shuffle).read(parts, &buckets, &mut residue).await?;
        self.judge(task, &link, mend, (Amount::default(), residue), &versions, false).await
    }

    /// Gives each row of the residue its outcome. `same` are the rows that cancelled out before.
    async fn judge(
        &self,
        task: &Task,
        link: &Link,
        mend: Mend,
        (same, residue): (Amount, Residue),
        versions: &Versions,
        is_announced: bool,
    ) -> Result<Next> {
        let mut judged: Judged = saved(task)?.unwrap_or_default();
        let (equal, done) = (if mend == Mend::AsCopy { Outcome::Present } else { Outcome::Same }, judged.hash);
        let (mut cases, mut tally) = (residue.cases(self.route.layers.len())?.peekable(), Tally::default());
        if judged.batches == 0 {
            tally.count(equal, same.items, same.bytes as usize);
        }
        loop {
            let (mut suspects, mut bytes, mut commit) = (Vec::new(), 0, Commit::default());
            while let Some(case) = cases.next_if(|_| suspects.len() < SUSPECTS && bytes < SUSPECT_BYTES) {
                let mut case = case?;
                if done.is_some_and(|done| case.hash <= done) {
                    continue;
                }
                let size = case.source.bytes();
                tally.count(equal, case.cancel(link), size);
                judged.hash = Some(case.hash);
                if !case.is_settled() {
                    bytes += size + case.target.bytes();
                    suspects.push(case);
                }
                tokio::task::coop::consume_budget().await;
            }
            let place = format!("{}-{}", task.id(), judged.batches);
            let found = self.retry.run(|| self.recheck(link, suspects.clone(), versions)).await?;
            tally.count(equal, found.same, 0);
            let mut receipts = std::mem::take(&mut tally).into_receipts(&link.name, &place);
            receipts.extend(self.settle(link, mend, found, &place).await?);
            tally::record(&mut commit, receipts, is_announced.then_some(&mut judged.slot));
            if cases.peek().is_none() {
                (!is_announced).then(|| commit.all_found());
                return end(task, commit, Next::Done).await;
            }
            judged.batches += 1;
            commit.checkpoint(0, 0, &judged)?;
            task.commit(commit).await?;
        }
    }
}
