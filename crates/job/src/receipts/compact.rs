//! Folds the journal's receipts into the Parquet files, keeping each item's latest.

use std::{cmp::Ordering, collections::HashSet, path::Path, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use store::{Position, Result, Store, is_reserved};

use super::{Receipt, ReceiptFile, Receipts, Stamp, Totals, files::Writer};
use crate::{
    fleet::Serial,
    frame, journal,
    snapshot::Tenure,
    sort::{Sorted, Sorter},
    state::{Event, Segment, State},
};

/// Sorts an item's receipts by attempt, whatever the clocks said. The sort is stable, so the journal's order breaks ties.
#[derive(Serialize, Deserialize)]
struct Stamped(Box<Receipt>, Stamp);

impl Ord for Stamped {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.0.identity(), self.1.attempt).cmp(&(other.0.identity(), other.1.attempt))
    }
}

impl PartialOrd for Stamped {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Stamped {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Stamped {}

pub(super) fn text_bytes(receipt: &Receipt) -> usize {
    [&receipt.key, &receipt.source, &receipt.outcome, &receipt.reason]
        .into_iter()
        .chain(&receipt.details)
        .map(String::len)
        .sum()
}

/// Returns the new state, which is by then durable. If no task is open, that ends the pass.
pub(crate) async fn compact(
    tenure: &Tenure,
    mut state: State,
    old: &Receipts,
    columns: &'static [&'static str],
    scratch: &Path,
) -> Result<State> {
    (state.files, state.totals) = merge(&*tenure.folder, &state, old, columns, scratch, None).await?;
    state.finished = state.tasks.is_empty();
    state.uncompacted.start = state.uncompacted.end;
    state.problems.clear();
    tenure.save(frame::encode(&state)?).await?;
    remove_unused(&*tenure.folder, &state).await?;
    Ok(state)
}

/// Drops the receipts of a finished pass. Their files go at the next compaction.
pub(crate) async fn forget(tenure: &Tenure, state: State) -> Result<State> {
    let state = State { files: Vec::new(), ..state };
    tenure.save(frame::encode(&state)?).await.map(|()| state)
}

/// Writes each item's latest receipt, into `elsewhere` or else the job's own folder.
/// An item that this pass did not see keeps its receipt, but is not counted.
pub(crate) async fn merge(
    folder: &dyn Store,
    state: &State,
    old: &Receipts,
    columns: &'static [&'static str],
    scratch: &Path,
    elsewhere: Option<&dyn Store>,
) -> Result<(Vec<ReceiptFile>, Totals)> {
    let mut new = Latest::new(sort_journal(folder, state, scratch).await?)?;
    let mut writer =
        Writer::new(elsewhere.unwrap_or(folder), columns, state.uncompacted.end, &state.opening.problem_outcomes);
    let mut totals = Totals::default();
    let mut count = |receipt: Receipt| {
        if receipt.stamp.pass >= state.counted_from_pass {
            totals.add(&receipt);
        }
        receipt
    };
    for (index, file) in state.files.iter().enumerate() {
        // So that each of many waves rewrites only its own stretch of keys.
        let is_untouched = new.next.as_ref().is_none_or(|receipt| receipt.key > file.last_key);
        if is_untouched && file.newest_pass < state.counted_from_pass && elsewhere.is_none() {
            writer.reuse(file).await?;
            continue;
        }
        let mut rows = old.of_files(index..index + 1);
        while let Some(earlier) = rows.try_next().await? {
            let mut is_replaced = false;
            while let Some(receipt) = new.take_if(|receipt| receipt.identity() <= earlier.identity())? {
                is_replaced = receipt.identity() == earlier.identity();
                writer.push(&count(receipt)).await?;
            }
            if !is_replaced {
                writer.push(&count(earlier)).await?;
            }
        }
    }
    while let Some(receipt) = new.take_if(|_| true)? {
        writer.push(&count(receipt)).await?;
    }
    Ok((writer.finish().await?, totals))
}

/// The last of each item's receipts.
struct Latest {
    sorted: std::iter::Peekable<Sorted<Stamped>>,
    next: Option<Receipt>,
}

impl Latest {
    fn new(sorted: Sorted<Stamped>) -> Result<Self> {
        let mut latest = Self { sorted: sorted.peekable(), next: None };
        latest.advance().map(|()| latest)
    }

    fn advance(&mut self) -> Result<()> {
        while let Some(Stamped(receipt, stamp)) = self.sorted.next().transpose()? {
            let is_same =
                |later: &Result<Stamped>| later.as_ref().is_ok_and(|later| later.0.identity() == receipt.identity());
            if !self.sorted.peek().is_some_and(is_same) {
                self.next = Some(Receipt { stamp, ..*receipt });
                break;
            }
        }
        Ok(())
    }

    fn take_if(&mut self, wanted: impl Fn(&Receipt) -> bool) -> Result<Option<Receipt>> {
        let Some(receipt) = self.next.take_if(|receipt| wanted(receipt)) else { return Ok(None) };
        self.advance().map(|()| Some(receipt))
    }
}

/// One thread decodes each segment while another sorts the one before.
async fn sort_journal(folder: &dyn Store, state: &State, scratch: &Path) -> Result<Sorted<Stamped>> {
    let mut segments =
        stream::iter(state.uncompacted.clone()).map(|number| journal::read_segment(folder, number)).buffered(4);
    let scratch = scratch.to_owned();
    let mut sorting = tokio::task::spawn_blocking(move || Ok(Sorter::new(&scratch)));
    while let Some(segment) = segments.try_next().await? {
        let sorter = sorting.await??;
        sorting = tokio::task::spawn_blocking(move || add_receipts(sorter, segment));
    }
    sorting.await??.finish()
}

fn add_receipts(mut sorter: Sorter<Stamped>, mut segment: Segment) -> Result<Sorter<Stamped>> {
    let own: Arc<str> = segment.worker.as_str().into();
    for entry in std::mem::take(&mut segment.entries) {
        let worker = if segment.is_coordinating { segment.worker_of(&entry).into() } else { own.clone() };
        for event in entry.events {
            let Event::Record { receipt, .. } = event else { continue };
            let heap_bytes = size_of::<Receipt>() + 32 * receipt.details.len() + text_bytes(&receipt);
            let stamp = Stamp {
                pass: segment.pass,
                attempt: segment.attempt,
                task: entry.task.clone(),
                worker: worker.clone(),
            };
            sorter.push(Stamped(Box::new(receipt), stamp), heap_bytes)?;
        }
    }
    Ok(sorter)
}

/// Goes by a listing, so that it also removes what a killed compaction left.
async fn remove_unused(folder: &dyn Store, state: &State) -> Result<()> {
    let in_use: HashSet<_> = state.tasks.values().map(|task| task.segment).collect();
    let kept: HashSet<_> = state.files.iter().flat_map(|file| [file.name.clone(), file.problems_name()]).collect();
    let is_unused = |key: &str| match key.split_once('/') {
        Some(("journal" | "receipts" | "work", name)) if is_reserved(name) => true,
        Some(("journal", number)) => {
            number.parse().is_ok_and(|number| number < state.uncompacted.end && !in_use.contains(&number))
        }
        Some(("receipts", name)) => {
            let generation = name.split_once('-').and_then(|(generation, _)| generation.parse::<u64>().ok());
            generation.is_some_and(|generation| generation < state.uncompacted.end) && !kept.contains(key)
        }
        _ => Serial::of_key(key).is_some_and(|(serial, _)| serial.attempt <= state.attempt),
    };
    let entries = folder.list(Position::Start).map_ok(|page| stream::iter(page.entries).map(Ok)).try_flatten();
    entries
        .try_for_each_concurrent(16, |entry| async move {
            if is_unused(&entry.key) { folder.delete(&entry.key).await } else { Ok(()) }
        })
        .await
}
