//! The plan's Parquet files. Each holds one source's rows of one wave, in key order.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use rows::parquet::{Table, Texts, Values};
use store::{Entry, Error, Obstacle, Page, PageStream, Position, Result, Store, Time};

use super::listing::Row;

const PAGE_ROWS: usize = 1000;

/// What the plan adds to a listed row.
pub(super) struct Placement<'a> {
    pub source: &'a str,
    pub wave: u32,
    pub target_class: &'a str,
    pub last_access: Option<Time>,
    /// Why the target cannot hold the name.
    pub refusal: &'a str,
}

#[derive(Default)]
pub(super) struct Columns {
    texts: [Texts; 3],
    labels: [Texts; 6],
    sizes: Vec<i64>,
    waves: Vec<i64>,
    modified: Vec<i64>,
    last_used: Vec<i64>,
}

const TEXTS: [&str; 3] = ["key", "etag", "target_etag"];
const LABELS: [&str; 6] = ["source", "storage_class", "target_class", "not_data", "unreadable", "refused_name"];

fn micros(time: Option<Time>) -> i64 {
    time.map_or(0, |time| time.seconds.saturating_mul(1_000_000) + i64::from(time.nanos / 1000))
}

pub(super) fn class_name(class: &str) -> &str {
    if class.is_empty() { "STANDARD" } else { class }
}

impl Columns {
    pub fn rows(&self) -> usize {
        self.sizes.len()
    }

    pub fn push(&mut self, Row { entry, target_etag }: &Row, placement: &Placement<'_>) {
        let (not_data, unreadable) = match &entry.obstacle {
            Some(Obstacle::NotData(what)) => (what.as_str(), ""),
            Some(Obstacle::Unreadable(why)) => ("", why.as_str()),
            None => ("", ""),
        };
        let labels = [
            placement.source,
            class_name(&entry.class),
            placement.target_class,
            not_data,
            unreadable,
            placement.refusal,
        ];
        self.texts
            .iter_mut()
            .zip([&entry.key, &entry.version, target_etag])
            .for_each(|(column, text)| column.push(text));
        self.labels.iter_mut().zip(labels).for_each(|(column, text)| column.push(text));
        self.sizes.push(entry.size.unwrap_or_default() as i64);
        self.waves.push(placement.wave.into());
        self.modified.push(micros(entry.modified));
        self.last_used.push(micros(entry.modified.max(placement.last_access)));
    }

    pub fn encode(self) -> Result<Bytes> {
        let texts = TEXTS.into_iter().zip(self.texts.map(Values::Text));
        let numbers = [
            ("size", Values::Integer(self.sizes)),
            ("wave", Values::Integer(self.waves)),
            ("modified", Values::Time(self.modified)),
            ("last_used", Values::Time(self.last_used)),
        ];
        let columns = texts.chain(numbers).chain(LABELS.into_iter().zip(self.labels.map(Values::Label)));
        Table { version: job::FORMAT, columns: columns.map(|(name, values)| (name.into(), values)).collect() }.encode()
    }
}

/// What one wave holds of one source. Its entries' `class` is the one that they are to get in the target.
#[derive(Clone)]
pub(crate) struct Planned {
    pub wave: u32,
    pub(super) folder: Arc<dyn Store>,
    pub(super) files: Arc<[String]>,
}

impl Planned {
    pub fn list(&self, from: Position) -> PageStream {
        let token = if let Position::Token(token) = &from { token.split_once(' ') } else { None };
        let (first_file, first_row) =
            token.and_then(|(file, row)| file.parse().ok().zip(row.parse().ok())).unwrap_or((0, 0));
        let planned = self.clone();
        let pages_of = move |index: usize| {
            let planned = planned.clone();
            async move {
                let entries = job::read_checked(&*planned.folder, &planned.files[index], decode).await?;
                let starts = (if index == first_file { first_row } else { 0 }..entries.len()).step_by(PAGE_ROWS);
                let page = move |start: usize| {
                    let end = entries.len().min(start + PAGE_ROWS);
                    Ok(Page {
                        entries: entries[start..end].to_vec(),
                        next: Some(Position::Token(format!("{index} {end}"))),
                    })
                };
                Ok::<_, Error>(stream::iter(starts).map(page))
            }
        };
        stream::iter(first_file..self.files.len())
            .then(pages_of)
            .try_flatten()
            .chain(stream::iter([Ok(Page::default())]))
            .boxed()
    }
}

fn decode(file: Bytes) -> Result<Vec<Entry>> {
    let table = Table::decode(file)?;
    job::check_version(table.version)?;
    let mut entries = vec![Entry::default(); table.rows()];
    for (name, values) in &table.columns {
        for (row, entry) in entries.iter_mut().enumerate() {
            match (name.as_str(), values) {
                ("size", Values::Integer(sizes)) => entry.size = Some(sizes[row] as u64),
                (_, Values::Text(texts)) if texts.get(row).is_empty() => {}
                ("key", Values::Text(texts)) => entry.key = texts.get(row).into(),
                ("target_class", Values::Text(texts)) => entry.class = texts.get(row).into(),
                ("not_data", Values::Text(texts)) => entry.obstacle = Some(Obstacle::NotData(texts.get(row).into())),
                // A file may have become readable since. A folder's contents are not in the plan at all.
                ("unreadable", Values::Text(texts)) if entry.key.ends_with(['/', '\0']) => {
                    entry.obstacle = Some(Obstacle::Unreadable(format!("when it was planned: {}", texts.get(row))));
                }
                _ => {}
            }
        }
    }
    Ok(entries)
}
