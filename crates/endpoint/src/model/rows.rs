//! Rows in memory. They are laid out as PostgreSQL's binary COPY has them, so that the commonest copy decodes nothing:
//! a count of cells, then each cell's length and bytes.

use serde::{Deserialize, Serialize};

use crate::Value;

/// `None` is NULL. [`Value::decode`] reads the rest.
pub type Cell<'a> = Option<&'a [u8]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a>(pub &'a [u8]);

impl<'a> Row<'a> {
    pub fn cells(self) -> impl Iterator<Item = Cell<'a>> + Clone {
        let mut rest = self.0.get(2..).unwrap_or_default();
        std::iter::from_fn(move || {
            let (length, after) = rest.split_first_chunk()?;
            let length = usize::try_from(i32::from_be_bytes(*length)).ok();
            let cell;
            (cell, rest) = after.split_at_checked(length.unwrap_or_default())?;
            Some(length.map(|_| cell))
        })
    }

    pub fn cell(self, index: usize) -> Cell<'a> {
        self.cells().nth(index).flatten()
    }

    /// The row that has only these cells, in this order.
    pub fn pick(self, indexes: &[usize]) -> Vec<u8> {
        let mut rows = Rows::default();
        rows.push_cells(indexes.iter().map(|&index| self.cell(index)));
        rows.bytes
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rows {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// In order, the rows that only say that their key was deleted.
    deletions: Vec<usize>,
}

impl Rows {
    /// The size at which a reader hands on what it has.
    pub const BLOCK_BYTES: usize = 256 << 10;

    pub fn block() -> Self {
        Self { bytes: Vec::with_capacity(Self::BLOCK_BYTES + Self::BLOCK_BYTES / 8), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= Self::BLOCK_BYTES
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn get(&self, index: usize) -> Row<'_> {
        Row(self.span(index..index + 1))
    }

    pub fn span(&self, rows: std::ops::Range<usize>) -> &[u8] {
        let offset = |row: usize| row.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.bytes[offset(rows.start)..offset(rows.end)]
    }

    pub fn last(&self) -> Option<Row<'_>> {
        self.len().checked_sub(1).map(|index| self.get(index))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Row<'_>> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn is_deletion(&self, index: usize) -> bool {
        self.deletions.binary_search(&index).is_ok()
    }

    pub fn has_deletions(&self) -> bool {
        !self.deletions.is_empty()
    }

    pub fn mark_last_as_deletion(&mut self) {
        self.deletions.extend(self.len().checked_sub(1));
    }

    pub fn push(&mut self, row: Row<'_>) {
        self.bytes.extend_from_slice(row.0);
        self.end_row();
    }

    pub fn push_cells<'a>(&mut self, cells: impl ExactSizeIterator<Item = Cell<'a>>) {
        self.begin_row(cells.len());
        cells.for_each(|cell| self.put_cell(cell));
        self.end_row();
    }

    pub fn append(&mut self, other: &Self) {
        let (offset, count) = (self.bytes.len(), self.len());
        self.bytes.extend_from_slice(&other.bytes);
        self.ends.extend(other.ends.iter().map(|end| end + offset));
        self.deletions.extend(other.deletions.iter().map(|index| index + count));
    }

    /// Also drops a row that was begun and not ended.
    pub fn truncate(&mut self, count: usize) {
        self.ends.truncate(count);
        self.bytes.truncate(self.ends.last().copied().unwrap_or_default());
        self.deletions.truncate(self.deletions.partition_point(|&index| index < count));
    }

    /// Keeps the first `count` rows, and returns the others.
    pub fn split_off(&mut self, count: usize) -> Self {
        let mut rest: Self = self.iter().skip(count).collect();
        rest.deletions = self.deletions.iter().filter_map(|index| index.checked_sub(count)).collect();
        self.truncate(count);
        rest
    }

    /// Only these cells of each row.
    pub fn pick(&self, indexes: &[usize]) -> Self {
        let mut picked = Self::default();
        self.iter().for_each(|row| picked.push_cells(indexes.iter().map(|&index| row.cell(index))));
        picked
    }

    pub fn begin_row(&mut self, cells: usize) {
        self.bytes.extend_from_slice(&(cells as u16).to_be_bytes());
    }

    #[inline]
    pub fn put_cell(&mut self, cell: Cell<'_>) {
        self.bytes.extend_from_slice(&cell.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
        self.bytes.extend_from_slice(cell.unwrap_or_default());
    }

    #[inline]
    pub fn put_value(&mut self, value: &Value<'_>) {
        self.put_with(|out| value.encode(out));
    }

    #[inline]
    pub(crate) fn put_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(&[0; 4]);
        write(&mut self.bytes);
        let length = (self.bytes.len() - start - 4) as i32;
        self.bytes[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }

    pub fn end_row(&mut self) {
        self.ends.push(self.bytes.len());
    }
}

impl<'a> FromIterator<Row<'a>> for Rows {
    fn from_iter<I: IntoIterator<Item = Row<'a>>>(all: I) -> Self {
        let mut rows = Self::default();
        all.into_iter().for_each(|row| rows.push(row));
        rows
    }
}
