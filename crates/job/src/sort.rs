//! The one external sort. What does not fit in memory goes to a file that has no name, so nothing is left behind.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs::File,
    io::Write,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};
use store::{Error, Result};

use crate::frame;

const RUN_BYTES: usize = 24 << 20;
/// Merging holds one block of each run.
const BLOCK_BYTES: usize = 64 << 10;

/// Blocks of items in a file that vanishes with the process.
pub struct Spool {
    file: File,
    length: u64,
}

impl Spool {
    pub fn new(folder: &Path) -> Result<Self> {
        Ok(Self {
            file: tempfile::tempfile_in(folder).map_err(|error| Error::from(error).at(folder.display()))?,
            length: 0,
        })
    }

    /// Returns where the block lies. Its length is written before it, so that blocks can be read one after another.
    pub fn append<T: Serialize>(&mut self, items: &[T]) -> Result<Range<u64>> {
        let mut block = frame::append(&items, vec![0; 8])?;
        let length = block.len() as u64;
        block[..8].copy_from_slice(&length.to_le_bytes());
        self.file.write_all(&block).map_err(|error| Error::from(error).at("cannot write a scratch file"))?;
        self.length += length;
        Ok(self.length - length..self.length)
    }

    /// Returns the block that starts at `offset`, and where the next one starts.
    pub fn read<T: DeserializeOwned>(&self, offset: u64) -> Result<(Vec<T>, u64)> {
        let mut length = [0; 8];
        self.file.read_exact_at(&mut length, offset)?;
        let length = u64::from_le_bytes(length);
        let mut block = vec![0; length as usize - 8];
        self.file.read_exact_at(&mut block, offset + 8)?;
        Ok((frame::decode(&block)?, offset + length))
    }
}

/// A stable sort of any number of items.
pub struct Sorter<T> {
    scratch: PathBuf,
    run_bytes: usize,
    items: Vec<T>,
    held_bytes: usize,
    spool: Option<Spool>,
    runs: Vec<Range<u64>>,
}

impl<T: Ord + Serialize + DeserializeOwned> Sorter<T> {
    pub fn new(scratch: &Path) -> Self {
        Self::with_memory(scratch, RUN_BYTES)
    }

    pub fn with_memory(scratch: &Path, run_bytes: usize) -> Self {
        Self { scratch: scratch.into(), run_bytes, items: Vec::new(), held_bytes: 0, spool: None, runs: Vec::new() }
    }

    /// `heap_bytes` is roughly what the item owns beyond its own size.
    pub fn push(&mut self, item: T, heap_bytes: usize) -> Result<()> {
        self.items.push(item);
        self.held_bytes += size_of::<T>() + heap_bytes;
        if self.held_bytes < self.run_bytes {
            return Ok(());
        }
        self.items.sort();
        let spool = match &mut self.spool {
            Some(spool) => spool,
            none => none.insert(Spool::new(&self.scratch)?),
        };
        let start = spool.length;
        for block in self.items.chunks((self.items.len() * BLOCK_BYTES / self.held_bytes).max(1)) {
            spool.append(block)?;
        }
        self.runs.push(start..spool.length);
        self.items.clear();
        self.held_bytes = 0;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sorted<T>> {
        self.items.sort();
        let mut runs: Vec<_> = self.runs.into_iter().map(|unread| (Vec::new().into_iter(), unread)).collect();
        runs.push((self.items.into_iter(), 0..0));
        let mut sorted = Sorted { spool: self.spool, heads: BinaryHeap::new(), runs };
        (0..sorted.runs.len()).try_for_each(|run| sorted.advance(run))?;
        Ok(sorted)
    }
}

pub struct Sorted<T> {
    spool: Option<Spool>,
    runs: Vec<(std::vec::IntoIter<T>, Range<u64>)>,
    heads: BinaryHeap<Reverse<(T, usize)>>,
}

impl<T: Ord + DeserializeOwned> Sorted<T> {
    fn advance(&mut self, run: usize) -> Result<()> {
        let (block, unread) = &mut self.runs[run];
        if let Some(spool) = self.spool.as_ref().filter(|_| block.len() == 0 && !unread.is_empty()) {
            let (items, next) = spool.read(unread.start)?;
            (*block, unread.start) = (items.into_iter(), next);
        }
        self.heads.extend(block.next().map(|item| Reverse((item, run))));
        Ok(())
    }
}

impl<T: Ord + DeserializeOwned> Iterator for Sorted<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        let Reverse((item, run)) = self.heads.pop()?;
        Some(self.advance(run).map(|()| item))
    }
}
