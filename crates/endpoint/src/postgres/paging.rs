//! Reading a table page by page. Where its rows do not lie in the order of their key, each step along the key is a seek.
//!
//! An update moves a row, perhaps to a page that has been read. So pages give only the rows that were written before the
//! reading began, and one last scan gives those written since.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use store::{Error, Result};

use crate::{Split, Splits, Sql, Table, sql::number};

const SPLITS_PER_PAGE: usize = 32;
/// How closely the order on disk must follow the key for the key to be the better way.
const ORDERLY: f64 = 0.9;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Paging {
    /// The oldest transaction that had not ended.
    since: u64,
    pages: u64,
    rows_per_page: f64,
    /// It changes when the table is rewritten, which moves every row.
    file: String,
}

impl Sql {
    /// `None` if the table is better read by its key, or fits in one batch of `rows`.
    pub async fn paging(&self, table: &Table, rows: u64) -> Result<Option<Paging>> {
        let (Some(first), true) = (table.key_names().into_iter().next(), self.is_postgres()) else { return Ok(None) };
        let query = format!(
            "select pg_snapshot_xmin(pg_current_snapshot()), pg_relation_size(c.oid) / current_setting('block_size')::int,
               reltuples / relpages, pg_relation_filenode(c.oid)
             from pg_class c join pg_namespace n on n.oid = relnamespace
             join pg_stats on (schemaname, tablename, attname, inherited) = (nspname, relname, {}, false)
             where c.oid = {}::regclass and relkind = 'r' and relpages > 0 and reltuples > {rows} and abs(correlation) < {ORDERLY}",
            self.engine.string(&first),
            self.engine.string(&self.engine.path(table)),
        );
        let Some(row) = self.query(&query).await?.pop() else { return Ok(None) };
        Ok(Some(Paging {
            since: number(&row[0])?,
            pages: number(&row[1])?,
            rows_per_page: number(&row[2])?,
            file: row[3].clone(),
        }))
    }
}

impl Paging {
    /// Splits of about `rows` rows, as [`crate::Endpoint::split`] gives them.
    pub fn split(&self, rows: u64, from: Option<Vec<u8>>) -> Splits {
        let first = from.and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_be_bytes);
        let step = (rows as f64 / self.rows_per_page).max(1.0) as u64;
        let split = |start: u64| {
            let pages = start..self.pages.min(start + step);
            let rows = ((pages.end - pages.start) as f64 * self.rows_per_page) as u64;
            (Split::Pages { pages: Some(pages), since: self.since }, Some(rows))
        };
        let splits = (first..self.pages).step_by(step as usize).take(SPLITS_PER_PAGE).map(split).collect();
        let next = Some(first + step * SPLITS_PER_PAGE as u64).filter(|&next| next < self.pages);
        Splits { splits, next: next.map(|page| page.to_be_bytes().into()) }
    }

    /// To be read once all the others have been. Its rows may be newer versions of theirs.
    pub fn last_split(&self) -> Split {
        Split::Pages { pages: None, since: self.since }
    }

    /// Fails if rows may have been missed.
    pub async fn check(&self, sql: &Sql, table: &Table) -> Result<()> {
        let file =
            sql.text(&format!("select pg_relation_filenode({})", sql.engine.string(&sql.engine.path(table)))).await?;
        if file == self.file {
            Ok(())
        } else {
            Err(Error::failed(format!("{} was truncated or rewritten while it was copied", table.label())))
        }
    }
}

/// A very old row can pass for a recent one, since numbers wrap round. It is then only read later.
pub(crate) fn condition(pages: &Option<Range<u64>>, since: u64) -> String {
    let is_recent = format!("age(t.xmin) between 0 and (select age('{}'::xid))", since as u32);
    match pages {
        Some(Range { start, end }) => {
            format!("where t.ctid >= '({start},0)' and t.ctid < '({end},0)' and not {is_recent}")
        }
        None => format!("where {is_recent}"),
    }
}
