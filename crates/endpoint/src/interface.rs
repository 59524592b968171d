//! What every endpoint can do, what a database can do besides, and what following one takes.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use serde::{Deserialize, Serialize};
use store::Result;

use crate::{Blueprint, Changes, Cursor, Design, Dump, Engine, Rows, Snapshot, Sql, Step, Table};

/// Blocks of rows. It ends in an error unless it gave them all.
pub type RowStream = BoxStream<'static, Result<Rows>>;

/// A part of a table that can be read by itself. Keys are rows of the key's cells.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Split {
    /// It can only be read in one go.
    Whole,
    Range {
        after: Option<Vec<u8>>,
        until: Option<Vec<u8>>,
    },
    Segment {
        index: u32,
        of: u32,
        after: Option<Vec<u8>>,
    },
    /// See [`crate::Paging`].
    Pages {
        pages: Option<std::ops::Range<u64>>,
        since: u64,
    },
    /// A file, or one row group of it. `weight` is about how many bytes it holds.
    File {
        key: String,
        version: String,
        size: u64,
        group: Option<usize>,
        weight: u64,
        skip: u64,
    },
}

impl Split {
    /// Whether a reading of it that broke off must start again.
    pub fn is_indivisible(&self) -> bool {
        matches!(self, Self::Whole | Self::Pages { .. })
    }

    /// Leaves what comes after `rows`, which were read from its start.
    pub fn advance(&mut self, table: &Table, rows: &Rows) {
        match (self, rows.last()) {
            (Self::Range { after, .. } | Self::Segment { after, .. }, Some(last)) => {
                *after = Some(last.pick(&table.key))
            }
            (Self::File { skip, .. }, _) => *skip += rows.len() as u64,
            _ => {}
        }
    }
}

/// Some of a table's splits, each with its rows if they are known, and where to ask for more.
pub struct Splits {
    pub splits: Vec<(Split, Option<u64>)>,
    pub next: Option<Vec<u8>>,
}

/// Calls make one attempt. An error of kind `Transient` or `Throttled` is worth another.
#[async_trait]
pub trait Endpoint: Send + Sync {
    /// It holds no secret.
    fn name(&self) -> String;

    fn engine(&self) -> Engine;

    /// Whether it is one table, which then answers to any label.
    fn is_one_table(&self) -> bool {
        false
    }

    /// For files, what changes whenever any of them does.
    fn version(&self) -> String {
        String::new()
    }

    /// For an export: the start of its changes if it has only those, and the moment that it shows.
    fn period(&self) -> Option<(Option<jiff::Timestamp>, jiff::Timestamp)> {
        None
    }

    /// The label of each table.
    async fn list(&self) -> Result<Vec<String>>;

    /// `None` for a table that does not exist.
    async fn describe(&self, labels: &[String]) -> Result<Vec<Option<Table>>>;

    /// The columns that a flexible table's first items suggest.
    async fn sample(&self, table: &Table) -> Result<Table> {
        Ok(table.clone())
    }

    /// Cuts a table into splits of about `rows` rows, where it has a choice.
    async fn split(&self, table: &Table, rows: u64, from: Option<Vec<u8>>) -> Result<Splits>;

    /// Gives rows in `table`'s columns. With a `limit` it may end after that many, and a range comes in order.
    async fn read(&self, table: &Table, split: &Split, limit: Option<u64>) -> Result<RowStream>;

    fn database(&self) -> Option<&dyn Database> {
        None
    }

    fn dump(&self) -> Option<&Dump> {
        None
    }
}

/// An endpoint whose rows can be found by key and changed.
#[async_trait]
pub trait Database: Endpoint {
    /// The rows whose columns `key` are one of `keys`. It sees every write that is over.
    async fn fetch(&self, table: &Table, key: &[usize], keys: &Rows) -> Result<Rows>;

    async fn begin(&self) -> Result<Box<dyn Writer>>;

    /// What it takes to make this table elsewhere, beside its columns.
    async fn blueprint(&self, table: &Table) -> Result<Blueprint>;

    async fn design(&self, table: &Table, blueprint: &Blueprint) -> Result<Design>;

    /// Succeeds if it was done before.
    async fn perform(&self, step: &Step) -> Result<()>;

    /// What keeps these tables from being written, each with its fix.
    async fn check_writing(&self, _tables: &[&Table]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn replica_lag(&self) -> Result<Duration> {
        Ok(Duration::ZERO)
    }

    /// How often it has asked us to slow down.
    fn throttles(&self) -> u64 {
        0
    }

    fn capture(&self) -> Arc<dyn Capture>;

    fn sql(&self) -> Option<&Sql> {
        None
    }
}

/// A row that was not written, by its index, and why.
pub type Refusal = (usize, String);

/// Writes that, in a SQL database, become durable together at `commit`, or not at all. Elsewhere each is durable at once.
#[async_trait]
pub trait Writer: Send {
    async fn fetch(&mut self, table: &Table, key: &[usize], keys: &Rows) -> Result<Rows>;

    /// Never changes a row that is there.
    async fn insert(&mut self, table: &Table, rows: &Rows) -> Result<Vec<Refusal>>;

    /// Puts each in the place of any row with its key. A row that is refused changes nothing.
    async fn replace(&mut self, table: &Table, key: &[usize], rows: &Rows) -> Result<Vec<Refusal>>;

    /// With no `key`, `keys` are whole rows, and each takes one of its kind away.
    async fn delete(&mut self, table: &Table, key: &[usize], keys: &Rows) -> Result<()>;

    async fn clear(&mut self, table: &Table) -> Result<()>;

    /// `None` where there are no transactions to keep notes in.
    fn notes(&mut self) -> Option<&mut dyn Notes> {
        None
    }

    async fn commit(self: Box<Self>) -> Result<()>;
}

/// A job's own small records in its target, which commit with its rows. `book` names the job.
#[async_trait]
pub trait Notes: Send {
    /// Waits for the book's gate, and holds it until the transaction ends. Those who share it do not wait for each other.
    async fn pass_gate(&mut self, book: &str, is_shared: bool) -> Result<()>;

    /// Whoever else wants the note then waits until the transaction ends. Empty if it was never written.
    async fn take_note(&mut self, book: &str, name: &str) -> Result<Vec<u8>>;

    /// It must have been taken.
    async fn write_note(&mut self, book: &str, name: &str, value: &[u8]) -> Result<()>;
}

/// A database's stream of changes. `name` names what it keeps for one job.
#[async_trait]
pub trait Capture: Send + Sync {
    /// Every setting or privilege that is missing, each with its fix.
    async fn preflight(&self, tables: &[Table]) -> Result<Vec<String>>;

    /// Has the database keep changes from now on, if it does not yet, and returns where now is.
    async fn start(&self, name: &str, tables: &[Table]) -> Result<Cursor>;

    /// Where the changes since a time in the past begin, if the database has them all and can find them.
    async fn start_at(&self, _time: jiff::Timestamp) -> Result<Option<Cursor>> {
        Ok(None)
    }

    /// With no cursor they start now, and nothing is kept once they are dropped.
    async fn changes(&self, name: &str, tables: &[Table], from: Option<&Cursor>) -> Result<Changes>;

    /// Frees what [`Self::start`] made. Succeeds if there is nothing.
    async fn release(&self, _name: &str) -> Result<()> {
        Ok(())
    }

    /// A mark that the stream reaches only after every write that is over now.
    async fn mark(&self) -> Result<u64>;

    /// The bytes of log between a mark and now.
    async fn backlog_bytes(&self, _mark: u64) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Which transactions a read would see now.
    async fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot::Everything)
    }

    /// Waits until reads see all that the log holds now.
    async fn quiesce(&self) -> Result<()> {
        Ok(())
    }

    /// The oldest transaction that is open, if starting and [`Self::quiesce`] wait for those.
    async fn oldest_transaction(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// All of a table at one moment, and which transactions that includes.
    async fn read_at_once(&self, table: &Table) -> Result<(Snapshot, RowStream)>;
}
