//! Rows that were not matched as they streamed past. They are sorted by a hash of their key, on disk if need be, which
//! brings each key's rows together whatever order the two sides have.

use std::path::Path;

use bytes::Bytes;
use endpoint::{Row, Rows};
use job::sort::Sorter;
use serde::{Deserialize, Serialize};
use store::Result;

use crate::link::{Link, Side};

const MEMORY_BYTES: usize = 12 << 20;
const TARGET: usize = usize::MAX;

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Loose {
    pub hash: u64,
    identity: Bytes,
    /// Its layer, or [`TARGET`].
    rank: usize,
    /// `None` if the layer says that there is no such row.
    row: Option<Bytes>,
}

impl Loose {
    pub fn new(side: Side, layer: usize, identity: Vec<u8>, row: Option<Row<'_>>) -> Self {
        let (hash, rank) = (xxhash_rust::xxh3::xxh3_64(&identity), if side == Side::Source { layer } else { TARGET });
        Self { hash, identity: identity.into(), rank, row: row.map(|row| Bytes::copy_from_slice(row.0)) }
    }

    pub fn heap_bytes(&self) -> usize {
        self.identity.len() + self.row.as_ref().map_or(0, Bytes::len)
    }
}

/// Rows, each with how many there are of it.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Bag(pub Vec<(Bytes, u64)>);

impl Bag {
    pub fn add(&mut self, row: Bytes) {
        match self.0.last_mut() {
            Some((last, count)) if *last == row => *count += 1,
            _ => self.0.push((row, 1)),
        }
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|(_, count)| count).sum()
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(row, _)| row.len()).sum()
    }

    pub fn first(&self) -> Option<Row<'_>> {
        self.0.first().map(|(row, _)| Row(row))
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.0.iter().flat_map(|(row, count)| (0..*count).map(|_| Row(row)))
    }
}

/// All the rows with one key.
#[derive(Clone, Default)]
pub(crate) struct Case {
    pub hash: u64,
    pub identity: Bytes,
    pub source: Bag,
    /// What the source has if its last layer has nothing.
    pub beneath: Bag,
    pub target: Bag,
}

impl Case {
    /// Takes away the rows that both sides have, and returns how many pairs those were.
    pub fn cancel(&mut self, link: &Link) -> u64 {
        let mut pairs = 0;
        for (row, count) in &mut self.source.0 {
            for (_, theirs) in
                self.target.0.iter_mut().filter(|(other, _)| !link.is_keyed() || link.is_same(Row(row), Row(other)))
            {
                let both = (*count).min(*theirs);
                (*count, *theirs, pairs) = (*count - both, *theirs - both, pairs + both);
            }
        }
        [&mut self.source, &mut self.target].into_iter().for_each(|bag| bag.0.retain(|(_, count)| *count > 0));
        pairs
    }

    pub fn is_settled(&self) -> bool {
        self.source.0.is_empty() && self.target.0.is_empty()
    }
}

pub(crate) struct Residue(Sorter<Loose>);

/// A row that the filter leaves out hides the layers beneath it, as a deletion does.
pub(super) fn of_layer<'a>(link: &'a Link, layer: usize, rows: &'a Rows) -> impl Iterator<Item = Loose> {
    let is_there = move |index: usize, row: &Row<'_>| !rows.is_deletion(index) && link.admits(*row);
    rows.iter().enumerate().map(move |(index, row)| {
        Loose::new(Side::Source, layer, link.identity(Side::Source, row), Some(row).filter(|row| is_there(index, row)))
    })
}

impl Residue {
    pub fn new(scratch: &Path) -> Self {
        Self(Sorter::with_memory(scratch, MEMORY_BYTES))
    }

    pub fn add(&mut self, loose: Loose) -> Result<()> {
        let bytes = loose.heap_bytes();
        self.0.push(loose, bytes)
    }

    pub fn add_layer(&mut self, link: &Link, layer: usize, rows: &Rows) -> Result<()> {
        of_layer(link, layer, rows).try_for_each(|loose| self.add(loose))
    }

    pub fn sorted(self) -> Result<job::sort::Sorted<Loose>> {
        self.0.finish()
    }

    /// In the order of their hashes.
    pub fn cases(self, layers: usize) -> Result<impl Iterator<Item = Result<Case>>> {
        let mut sorted = self.sorted()?.peekable();
        Ok(std::iter::from_fn(move || {
            let first = match sorted.next()? {
                Ok(first) => first,
                Err(error) => return Some(Err(error)),
            };
            let (mut case, mut layer) =
                (Case { hash: first.hash, identity: first.identity.clone(), ..Case::default() }, first.rank);
            let mut next = Some(first);
            while let Some(Loose { rank, row, .. }) = next {
                if rank != layer && rank != TARGET {
                    (case.beneath, layer) = (std::mem::take(&mut case.source), rank);
                }
                row.into_iter()
                    .for_each(|row| if rank == TARGET { case.target.add(row) } else { case.source.add(row) });
                next = sorted
                    .next_if(|next| next.as_ref().is_ok_and(|next| next.identity == case.identity))
                    .and_then(Result::ok);
            }
            if layer < layers - 1 {
                case.beneath = case.source.clone();
            }
            Some(Ok(case))
        }))
    }
}
