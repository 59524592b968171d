//! What a database's stream of changes says.

use std::{collections::BTreeMap, ops::RangeInclusive, time::SystemTime};

use serde::{Deserialize, Serialize};
use store::{Error, Result};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::{Row, Rows};

/// Each holds up to a block of rows.
const QUEUED_BUNDLES: usize = 16;

/// A place between two transactions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// Grows as the stream goes on.
    pub mark: u64,
    /// Whatever else its database needs to go on from there.
    pub token: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transaction {
    /// The server that numbered it, where there may be several.
    pub origin: String,
    pub number: u64,
}

/// A set of MySQL's transactions, by origin.
pub(crate) type Ranges = BTreeMap<String, Vec<RangeInclusive<u64>>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Snapshot {
    Everything,
    Postgres { next: u64, running: Vec<u64> },
    Mysql(Ranges),
}

impl Snapshot {
    pub fn sees(&self, Transaction { origin, number }: &Transaction) -> bool {
        match self {
            Self::Everything => true,
            // The stream gives only the lower half of a number, which wraps round.
            Self::Postgres { next, running } => {
                ((*number as u32).wrapping_sub(*next as u32) as i32) < 0
                    && running.iter().all(|&it| it as u32 != *number as u32)
            }
            Self::Mysql(ranges) => ranges.get(origin).is_some_and(|all| all.iter().any(|range| range.contains(number))),
        }
    }
}

/// A row as the stream gave it, in the table's columns.
#[derive(Clone, Debug)]
pub struct Image {
    pub row: Vec<u8>,
    /// The columns that it left out, which stand as NULL.
    pub unknown: Vec<usize>,
}

impl Image {
    /// Takes the only row of `rows`.
    pub(crate) fn take(rows: &mut Rows, unknown: Vec<usize>) -> Self {
        let row = rows.bytes().to_vec();
        rows.truncate(0);
        Self { row, unknown }
    }

    pub fn row(&self) -> Row<'_> {
        Row(&self.row)
    }
}

/// Tables go by their index among those that were asked for.
#[derive(Debug)]
pub enum Event {
    /// With the time of its commit, on this machine's clock.
    Begin(Transaction, SystemTime),
    /// With no `new` it is a deletion. `old` has at least the key, and may be absent if that is unchanged.
    Change {
        table: usize,
        old: Option<Image>,
        new: Option<Image>,
    },
    Truncate(usize),
    /// The table changed in a way that the stream cannot give as rows.
    Unreadable(usize),
    /// Ends a transaction, or says that there has been none.
    Commit(Cursor),
}

pub struct Changes {
    bundles: mpsc::Receiver<Result<Vec<Event>>>,
    durable: watch::Sender<u64>,
    _reader: AbortOnDropHandle<()>,
}

/// The end of [`Changes`] that a database's reader holds.
pub(crate) struct Outlet {
    pub sender: mpsc::Sender<Result<Vec<Event>>>,
    pub durable: watch::Receiver<u64>,
}

impl Outlet {
    pub async fn send(&self, events: Vec<Event>) -> Result<()> {
        self.sender.send(Ok(events)).await.map_err(|_| Error::failed("nobody is reading the changes"))
    }
}

impl Changes {
    pub(crate) fn spawn<F>(read: impl FnOnce(Outlet) -> F) -> Self
    where
        F: Future<Output = Result<std::convert::Infallible>> + Send + 'static,
    {
        let ((sender, bundles), (durable, heard)) = (mpsc::channel(QUEUED_BUNDLES), watch::channel(0));
        let reading = read(Outlet { sender: sender.clone(), durable: heard });
        let reader = tokio::spawn(async move {
            let Err(error) = reading.await;
            drop(sender.send(Err(error)).await);
        });
        Self { bundles, durable, _reader: AbortOnDropHandle::new(reader) }
    }

    /// Nothing is lost if it is dropped while it waits.
    pub async fn next(&mut self) -> Result<Vec<Event>> {
        self.bundles.recv().await.unwrap_or_else(|| Err(Error::failed("internal fault: the reader of changes ended")))
    }

    /// Lets the database forget what lies before this mark.
    pub fn acknowledge(&self, mark: u64) {
        self.durable.send_replace(mark);
    }
}
