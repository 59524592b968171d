//! Reads splits in batches of the size that the governor allows. A database gets a short query for each.

use std::{collections::VecDeque, sync::Arc};

use endpoint::{Endpoint, RowStream, Rows, Split, Table};
use futures_util::TryStreamExt;
use store::Result;
use tokio::time::Instant;

use crate::governor::{Governor, Sample};

const FIRST_ROW_BYTES: u64 = 1024;

pub(crate) struct Feed {
    endpoint: Arc<dyn Endpoint>,
    table: Table,
    /// What is left to read.
    pub splits: VecDeque<Split>,
    stream: Option<RowStream>,
    /// Rows that were read beyond the last batch.
    spare: Rows,
    row_bytes: u64,
    sample: Sample,
    began: Instant,
    is_metered: bool,
}

/// All the splits of a table, with their rows where those are known.
pub(crate) async fn all_splits(endpoint: &dyn Endpoint, table: &Table, rows: u64) -> Result<Vec<(Split, Option<u64>)>> {
    let (mut all, mut from) = (Vec::new(), None);
    loop {
        let page = endpoint.split(table, rows, from).await?;
        all.extend(page.splits);
        from = if page.next.is_some() { page.next } else { return Ok(all) };
    }
}

impl Feed {
    pub fn new(endpoint: &Arc<dyn Endpoint>, table: &Table, splits: impl IntoIterator<Item = Split>) -> Self {
        Self {
            endpoint: endpoint.clone(),
            table: table.clone(),
            splits: splits.into_iter().collect(),
            stream: None,
            spare: Rows::default(),
            row_bytes: FIRST_ROW_BYTES,
            sample: Sample::default(),
            began: Instant::now(),
            is_metered: true,
        }
    }

    pub async fn whole(endpoint: &Arc<dyn Endpoint>, table: &Table, split_rows: u64) -> Result<Self> {
        Ok(Self::new(
            endpoint,
            table,
            all_splits(&**endpoint, table, split_rows).await?.into_iter().map(|(split, _)| split),
        ))
    }

    /// For a table that is being read in one go.
    pub fn reading(self, stream: RowStream) -> Self {
        Self { stream: Some(stream), ..self }
    }

    /// For the second side of a comparison, whose rows do not count against the job's limits again.
    pub fn unmetered(self) -> Self {
        Self { is_metered: false, ..self }
    }

    pub fn is_over(&self) -> bool {
        self.splits.is_empty()
    }

    /// A batch, which may be empty. After an error the feed is spoilt.
    pub async fn next(&mut self, governor: &Governor) -> Result<Rows> {
        self.take(governor.batch(self.row_bytes)).await
    }

    async fn take(&mut self, (most_rows, most_bytes): (u64, u64)) -> Result<Rows> {
        let Some(split) = self.splits.front_mut() else {
            return Ok(Rows::default());
        };
        let is_by_query = matches!(split, Split::Range { .. } | Split::Segment { .. });
        self.began = Instant::now();
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => self.endpoint.read(&self.table, split, is_by_query.then_some(most_rows)).await?,
        };
        let (mut rows, mut has_ended) = (std::mem::take(&mut self.spare), false);
        while !has_ended && (rows.bytes().len() as u64) < most_bytes && (is_by_query || (rows.len() as u64) < most_rows)
        {
            match stream.try_next().await? {
                Some(block) if rows.is_empty() => rows = block,
                Some(block) => rows.append(&block),
                None => has_ended = true,
            }
        }
        if !is_by_query && rows.len() as u64 > most_rows {
            self.spare = rows.split_off(most_rows as usize);
        }
        let (count, bytes) = (rows.len() as u64, rows.bytes().len() as u64);
        split.advance(&self.table, &rows);
        let is_exhausted = has_ended && (!is_by_query || count < most_rows)
            || matches!(split, Split::Range { after: after @ Some(_), until } if after == until);
        match is_exhausted {
            true => drop(self.splits.pop_front()),
            false => self.stream = Some(stream).filter(|_| !is_by_query),
        }
        self.row_bytes = bytes.checked_div(count).unwrap_or(self.row_bytes);
        let read = if self.endpoint.database().is_some() { self.began.elapsed() } else { Default::default() };
        self.sample =
            Sample { rows: count, bytes, is_full: count >= most_rows || bytes >= most_bytes, read, total: read };
        Ok(rows)
    }

    /// Once the last batch has been dealt with, waits until the next may be read.
    pub async fn pace(&mut self, governor: &Governor) -> Result<()> {
        let sample = Sample { total: self.began.elapsed(), ..std::mem::take(&mut self.sample) };
        if self.is_metered {
            governor.pacer.spend_rows(sample.rows).await;
            governor.pacer.spend_bytes(sample.bytes).await;
        }
        governor.pace(&format!("{} {}", self.is_metered, self.table.name), sample).await
    }

    /// The next batch that has rows, for a reader that commits nothing in between.
    pub async fn next_paced(&mut self, governor: &Governor) -> Result<Option<Rows>> {
        while !self.is_over() {
            let (most_rows, most_bytes) = governor.batch(self.row_bytes);
            // Nothing is gained by gathering the blocks of a file.
            let rows = self.take((most_rows, if self.endpoint.database().is_some() { most_bytes } else { 1 })).await?;
            self.pace(governor).await?;
            if !rows.is_empty() {
                return Ok(Some(rows));
            }
        }
        Ok(None)
    }
}
