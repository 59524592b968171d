//! Folds the journal's receipts into the Parquet files, keeping each item's latest.

use std::{cmp::Ordering, path::Path, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use store::{Position, Result, Store, is_reserved};

use super::{Receipt, Receipts, Stamp, Totals, files::Writer};
use crate::{
    frame, journal,
    sort::{Sorted, Sorter},
    state::{Event, State},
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
    folder: &Arc<dyn Store>,
    mut state: State,
    old: &Receipts,
    columns: &'static [&'static str],
    scratch: &Path,
) -> Result<State> {
    let mut new = sort_journal(&**folder, &state, scratch).await?.peekable();
    let mut writer = Writer::new(&**folder, columns, state.uncompacted.end);
    let (mut old, mut totals) = (old.all(), Totals::default());
    let mut next_old = old.try_next().await?;
    while let Some(Stamped(mut receipt, stamp)) = new.next().transpose()? {
        if new.peek().is_some_and(|later| later.as_ref().is_ok_and(|later| later.0.identity() == receipt.identity())) {
            continue;
        }
        receipt.stamp = stamp;
        while let Some(earlier) = next_old.take_if(|earlier| earlier.identity() <= receipt.identity()) {
            if earlier.identity() < receipt.identity() {
                keep(&earlier, state.counted_from_pass, &mut writer, &mut totals).await?;
            }
            next_old = old.try_next().await?;
        }
        keep(&receipt, state.counted_from_pass, &mut writer, &mut totals).await?;
    }
    while let Some(earlier) = next_old {
        keep(&earlier, state.counted_from_pass, &mut writer, &mut totals).await?;
        next_old = old.try_next().await?;
    }
    (state.files, state.totals, state.finished) = (writer.finish().await?, totals, state.tasks.is_empty());
    state.uncompacted.start = state.uncompacted.end;
    journal::save_snapshot(&**folder, frame::encode(&state)?).await?;
    remove_unused(&**folder, &state).await?;
    Ok(state)
}

/// An item that this pass no longer saw keeps its receipt, but is not counted.
async fn keep(receipt: &Receipt, from_pass: u32, writer: &mut Writer<'_>, totals: &mut Totals) -> Result<()> {
    if receipt.stamp.pass >= from_pass {
        totals.add(receipt);
    }
    writer.push(receipt).await
}

async fn sort_journal(folder: &dyn Store, state: &State, scratch: &Path) -> Result<Sorted<Stamped>> {
    let mut sorter = Sorter::new(scratch);
    let mut segments =
        stream::iter(state.uncompacted.clone()).map(|number| journal::read_segment(folder, number)).buffered(4);
    while let Some(segment) = segments.try_next().await? {
        let worker: Arc<str> = segment.worker.into();
        for entry in segment.entries {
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
    }
    sorter.finish()
}

/// Goes by a listing, so that it also removes what a killed compaction left.
async fn remove_unused(folder: &dyn Store, state: &State) -> Result<()> {
    let in_use: std::collections::HashSet<_> = state.tasks.values().map(|task| task.segment).collect();
    let is_unused = |key: &str| match key.split_once('/') {
        Some(("journal" | "receipts", name)) if is_reserved(name) => true,
        Some(("journal", number)) => {
            number.parse().is_ok_and(|number| number < state.uncompacted.end && !in_use.contains(&number))
        }
        Some(("receipts", name)) => {
            let generation = name.strip_suffix(".parquet").and_then(|name| name.split_once('-')?.0.parse::<u64>().ok());
            generation.is_some_and(|generation| generation < state.uncompacted.end)
        }
        _ => false,
    };
    let entries = folder.list(Position::Start).map_ok(|page| stream::iter(page.entries).map(Ok)).try_flatten();
    entries
        .try_for_each_concurrent(16, |entry| async move {
            if is_unused(&entry.key) { folder.delete(&entry.key).await } else { Ok(()) }
        })
        .await
}
