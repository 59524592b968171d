//! A list of URLs as a source.
//!
//! URLs can hold secrets, so they never enter the job's folder. The list is read anew by each run, and sorted by key
//! into a file that has no name; the journal holds only keys.

mod row;

use std::{collections::VecDeque, sync::Arc};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use job::sort::{Sorter, Spool};
use parking_lot::Mutex;
use store::{
    web::{Access, Limits, Web},
    *,
};
use url::Url;

use crate::{input::fetch, places::canonical, proof::wrong_size};
pub use row::Naming;
use row::Row;
pub(crate) use row::parse_size;

/// The key of a lone URL whose path ends in no name.
pub(crate) const NAMELESS: &str = "-";
const ROWS_PER_BLOCK: usize = 1000;
const CACHED_BLOCKS: usize = 32;

pub struct UrlList {
    label: String,
    web: Web,
    rows: Arc<SortedRows>,
    only_key: Option<String>,
}

struct SortedRows {
    spool: Spool,
    /// The last key of each block, and where the block lies.
    index: Vec<(String, u64)>,
    cache: Mutex<VecDeque<(usize, Arc<Vec<Row>>)>>,
    /// A URL of the only origin, if there is only one.
    sole_origin: Option<Url>,
}

impl UrlList {
    /// URLs that were typed as sources.
    pub fn of_urls(urls: &[Url], naming: Naming, access: Access, limits: Limits, context: &Context) -> Result<Self> {
        let row = |(url, line)| match Row::of_url(url, naming, line) {
            Err(_) if urls.len() == 1 => Ok(Row::named(url, NAMELESS.into(), line)),
            row => row.map_err(|error| error.at(redact_url(url))),
        };
        let rows: Vec<_> = urls.iter().zip(1..).map(row).collect::<Result<_>>()?;
        let only_key = rows.first().filter(|_| rows.len() == 1).map(|row| row.key.clone());
        let label = urls.iter().map(redact_url).collect::<Vec<_>>().join(" ");
        Self::new(label, SortedRows::new(rows.into_iter().map(Ok))?, only_key, access, limits, context)
    }

    /// The list at `location`, which `source` reaches if it is in a bucket.
    pub async fn read(
        location: &Location,
        source: &crate::Access,
        naming: Naming,
        mut access: Access,
        limits: Limits,
    ) -> Result<Self> {
        let context = &source.context;
        if let (Location::Web(url), true) = (location, access.needs_origin()) {
            access.allow(url);
        }
        let file = fetch(location, source, &access).await?;
        let label = match location {
            Location::Local(path) if path.is_file() => canonical(path),
            _ => location.to_string(),
        };
        let sort = move || SortedRows::new(rows::Records::open(file, "url")?.map(|record| Row::parse(record?, naming)));
        let rows = tokio::task::spawn_blocking(sort).await?.map_err(|error| error.at(location))?;
        Self::new(format!("list {label}"), rows, None, access, limits, context)
    }

    fn new(
        label: String,
        rows: SortedRows,
        only_key: Option<String>,
        mut access: Access,
        limits: Limits,
        context: &Context,
    ) -> Result<Self> {
        if access.needs_origin() {
            access.allow(rows.sole_origin.as_ref().ok_or_else(|| {
                Error::usage("the URLs are on several servers, and a token or header must not go to them all")
                    .hint("say which may have it with --auth-origin")
            })?);
        }
        Ok(Self { label, web: Web::new(access, limits, context), rows: Arc::new(rows), only_key })
    }

    pub(crate) fn only_key(&self) -> Option<&str> {
        self.only_key.as_deref()
    }

    /// The URL of `key` without its secrets.
    pub(crate) fn shown_url(&self, key: &str) -> String {
        self.rows.find(key).and_then(|row| row.url()).map(|url| redact_url(&url)).unwrap_or_default()
    }
}

impl SortedRows {
    fn new(rows: impl Iterator<Item = Result<Row>>) -> Result<Self> {
        let scratch = std::env::temp_dir();
        let mut sorter = Sorter::new(&scratch);
        let (mut first_url, mut one_origin) = (None::<Url>, true);
        for row in rows {
            let row = row?;
            let url = row.url()?;
            one_origin &= first_url.get_or_insert_with(|| url.clone()).origin() == url.origin();
            let heap_bytes = row.heap_bytes();
            sorter.push(row, heap_bytes)?;
        }
        let first_url = first_url.ok_or_else(|| Error::usage("the list has no URLs"))?;
        let (mut spool, mut index, mut block) = (Spool::new(&scratch)?, Vec::new(), Vec::<Row>::new());
        let mut close = |block: &mut Vec<Row>| -> Result<()> {
            let offset = spool.append(block)?.start;
            index.extend(block.drain(..).next_back().map(|last| (last.key, offset)));
            Ok(())
        };
        for row in sorter.finish()? {
            let row = row?;
            match block.last() {
                Some(previous) if previous.key == row.key => row.check_repeats(previous)?,
                _ if block.len() < ROWS_PER_BLOCK => block.push(row),
                _ => close(&mut block).map(|()| block.push(row))?,
            }
        }
        close(&mut block)?;
        Ok(Self { spool, index, cache: Mutex::default(), sole_origin: one_origin.then_some(first_url) })
    }

    fn block(&self, number: usize) -> Result<Arc<Vec<Row>>> {
        let mut cache = self.cache.lock();
        let entry = match cache.iter().position(|(cached, _)| *cached == number).and_then(|at| cache.remove(at)) {
            Some(entry) => entry,
            None => (number, Arc::new(self.spool.read(self.index[number].1)?.0)),
        };
        cache.push_front(entry.clone());
        cache.truncate(CACHED_BLOCKS);
        Ok(entry.1)
    }

    fn find(&self, key: &str) -> Result<Row> {
        let number = self.index.partition_point(|(last, _)| last.as_str() < key).min(self.index.len() - 1);
        let block = self.block(number)?;
        let found = block.binary_search_by(|row| row.key.as_str().cmp(key));
        found.map(|at| block[at].clone()).map_err(|_| Error::new(ErrorKind::NotFound, "it is no longer in the list"))
    }
}

#[async_trait]
impl Source for UrlList {
    fn nature(&self) -> Nature {
        Nature::Web
    }

    fn address(&self) -> Address {
        Address { service: String::new(), root: self.label.trim_end_matches('/').into() }
    }

    fn list(&self, from: Position) -> PageStream {
        let after = if let Position::After(key) = from { key } else { String::new() };
        let (rows, blocks) = (self.rows.clone(), self.rows.index.len());
        let first = rows.index.partition_point(|(last, _)| *last <= after).min(blocks - 1);
        let page = move |number| {
            let entries = rows.block(number)?.iter().filter(|row| row.key > after).map(Row::entry).collect();
            Ok(Page { entries, next: (number + 1 < blocks).then(|| Position::After(rows.index[number].0.clone())) })
        };
        stream::iter(first..blocks).map(page).boxed()
    }

    /// By GET, since a signed URL is good for one method only.
    async fn stat(&self, key: &str) -> Result<Option<Info>> {
        if self.rows.find(key).is_err_and(|error| error.is(ErrorKind::NotFound)) {
            return Ok(None);
        }
        Ok(Some(self.read(key, ReadOptions::default()).await?.info))
    }

    async fn read(&self, key: &str, options: ReadOptions<'_>) -> Result<Download> {
        let row = self.rows.find(key)?;
        let Download { mut info, body } = self.web.get(&row.url()?, options).await?;
        let (listed, served) = (row.entry(), info.entry);
        if let Some((served, listed)) = served.size.zip(listed.size).filter(|(served, listed)| served != listed) {
            return Err(wrong_size(served, listed));
        }
        let claims = [listed.claims, served.claims].concat();
        info.entry =
            Entry { key: listed.key, size: served.size.or(listed.size), volume: listed.volume, claims, ..served };
        Ok(Download { info, body })
    }
}
