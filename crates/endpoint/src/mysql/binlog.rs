//! Following through the binary log.

use std::{
    collections::HashSet,
    convert::Infallible,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use futures_util::{FutureExt, StreamExt};
use mysql_async::{
    BinlogStream, BinlogStreamRequest,
    binlog::{
        events::{self, EventData, RowsEventData},
        row::BinlogRow,
    },
};
use store::{Error, ErrorKind, Result};

use super::{
    connection::{complaint, connect},
    gtid, preflight, statement, values,
};
use crate::{
    change::{Outlet, Ranges},
    sql::{Connection, number},
    *,
};

const LONGEST_SILENCE: Duration = Duration::from_secs(120);
/// An idle server says where it is each tenth of a second.
const HEARTBEAT: &str = "set @master_heartbeat_period = 100000000, @source_heartbeat_period = 100000000";
const LOG_IS_GONE: u16 = 1236;
const MAX_PREPARED: usize = 100_000;

pub(crate) struct Binlog(pub Sql);

/// A file's number above a position in it.
fn mark_of(file: &str, position: u64) -> Result<u64> {
    Ok(number::<u64>(file.rsplit('.').next().unwrap_or_default())? << 36 | position)
}

impl Binlog {
    async fn executed(&self) -> Result<String> {
        self.0.text("select @@global.gtid_executed").await
    }
}

#[async_trait]
impl Capture for Binlog {
    async fn preflight(&self, tables: &[Table]) -> Result<Vec<String>> {
        preflight::following(&self.0, tables).await
    }

    async fn start(&self, _: &str, _: &[Table]) -> Result<Cursor> {
        Ok(Cursor { mark: 0, token: self.executed().await? })
    }

    async fn changes(&self, _: &str, tables: &[Table], from: Option<&Cursor>) -> Result<Changes> {
        let (sql, clock) = (self.0.clone(), Box::new(self.0.clock().await?));
        let done = match from {
            Some(cursor) => gtid::parse(&cursor.token)?,
            None => gtid::parse(&self.executed().await?)?,
        };
        let mut connection = sql.in_time(connect(&sql)).await?;
        Connection::query(&mut connection, HEARTBEAT).await?;
        // A server lets only one reader have each id.
        let request =
            BinlogStreamRequest::new(fastrand::u32(1 << 30..1 << 31)).with_gtid().with_gtid_set(gtid::sids(&done)?);
        let stream = connection.get_binlog_stream(request).await.map_err(|error| sql.blame(complaint(error)))?;
        let database = sql.login.database.clone();
        let reader = Reader {
            stream,
            database,
            tables: tables.into(),
            clock,
            done,
            open: None,
            is_explicit: false,
            preparing: None,
            prepared_elsewhere: HashSet::new(),
            file: 0,
            events: Vec::new(),
        };
        Ok(Changes::spawn(|outlet| async move { reader.read(outlet).await.map_err(|error| sql.blame(error)) }))
    }

    async fn mark(&self) -> Result<u64> {
        let status = match self.0.query("show binary log status").await {
            Err(error) if error.is(ErrorKind::Failed) => self.0.query("show master status").await,
            status => status,
        };
        match &status?.concat()[..] {
            [file, position, ..] => mark_of(file, number(position)?),
            _ => Err(Error::failed("the server keeps no binary log")),
        }
    }

    async fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot::Mysql(gtid::parse(&self.executed().await?)?))
    }

    /// MySQL does not say what a snapshot includes, so the table's writers are held for the moment that it takes to begin one.
    async fn read_at_once(&self, table: &Table) -> Result<(Snapshot, RowStream)> {
        let (sql, path) = (&self.0, self.0.engine.path(table));
        let (mut holder, mut reader) = (sql.lease().await?, sql.lease().await?);
        let begin = async {
            holder.query(&format!("set lock_wait_timeout = 2; lock tables {path} read")).await?;
            reader
                .query("set transaction isolation level repeatable read; start transaction with consistent snapshot")
                .await?;
            holder.query("select @@global.gtid_executed; unlock tables").await
        };
        let executed = begin.await.map_err(|error| sql.blame(error))?.concat().concat();
        Ok((Snapshot::Mysql(gtid::parse(&executed)?), sql.stream(reader, table, "", Some("commit"))))
    }
}

struct Reader {
    stream: BinlogStream,
    database: String,
    tables: Vec<Table>,
    clock: Box<dyn Fn(i64) -> SystemTime + Send>,
    done: Ranges,
    open: Option<Transaction>,
    /// Whether the open transaction had a BEGIN, and so does not end with its first statement.
    is_explicit: bool,
    /// The open XA transaction and whether it has rows of our tables, and those that were prepared with none.
    preparing: Option<(String, bool)>,
    prepared_elsewhere: HashSet<String>,
    /// The mark at the start of the file.
    file: u64,
    events: Vec<Event>,
}

/// From such as `XA COMMIT X'01',X'',1`.
fn xa_id(statement: &str) -> String {
    statement.split(' ').nth(2).unwrap_or_default().into()
}

fn unreadable(error: std::io::Error) -> Error {
    Error::failed(format!("the binary log cannot be read: {error}"))
}

impl Reader {
    async fn read(mut self, outlet: Outlet) -> Result<Infallible> {
        let mut held_bytes = 0;
        loop {
            let at_hand = if held_bytes < Rows::BLOCK_BYTES { self.stream.next().now_or_never() } else { None };
            if at_hand.is_none() && !self.events.is_empty() {
                outlet.send(std::mem::take(&mut self.events)).await?;
            }
            let next = match at_hand {
                Some(next) => next,
                None => {
                    held_bytes = 0;
                    tokio::time::timeout(LONGEST_SILENCE, self.stream.next()).await.unwrap_or_default()
                }
            };
            let event = next.ok_or_else(|| Error::transient("the server ended the stream of changes"))?.map_err(|error| match error {
                mysql_async::Error::Server(error) if error.code == LOG_IS_GONE => {
                    Error::failed(format!("the binary log no longer has the changes that are next ({:.100})", error.message))
                        .hint("end the job with `cartage table abandon`, raise binlog_expire_logs_seconds, and copy again with --overwrite")
                }
                error => complaint(error),
            })?;
            held_bytes += event.data().len();
            self.take(&event)?;
        }
    }

    fn take(&mut self, event: &events::Event) -> Result<()> {
        let mark = self.file | u64::from(event.header().log_pos());
        match event.read_data().map_err(unreadable)? {
            Some(EventData::RotateEvent(rotation)) => self.file = mark_of(&rotation.name(), 0)?,
            Some(EventData::GtidEvent(gtid)) if gtid.is_tagged() => return Err(gtid::tagged()),
            Some(EventData::GtidEvent(gtid)) => {
                let transaction = Transaction { origin: Value::Uuid(gtid.sid()).to_string(), number: gtid.gno() };
                self.events
                    .push(Event::Begin(transaction.clone(), (self.clock)(gtid.immediate_commit_timestamp() as i64)));
                (self.open, self.is_explicit) = (Some(transaction), false);
            }
            Some(EventData::QueryEvent(query)) => match &*query.query() {
                "BEGIN" => self.is_explicit = true,
                "COMMIT" | "ROLLBACK" => self.commit(mark),
                text if text.starts_with("XA START") => {
                    (self.is_explicit, self.preparing) = (true, Some((xa_id(text), false)))
                }
                // Its rows came when it was prepared, and reads see them only now, if at all.
                text if text.starts_with("XA ") && !self.is_explicit => {
                    if !self.prepared_elsewhere.remove(&xa_id(text)) {
                        self.events.extend((0..self.tables.len()).map(Event::Unreadable));
                    }
                    self.commit(mark);
                }
                text => {
                    self.events.extend(statement::events(text, &query.schema(), &self.database, &self.tables));
                    self.is_explicit |= text.ends_with("START TRANSACTION");
                    if !self.is_explicit {
                        self.commit(mark);
                    }
                }
            },
            Some(EventData::XidEvent(_) | EventData::XaPrepareLogEvent(_)) => self.commit(mark),
            Some(EventData::HeartbeatEvent) if self.open.is_none() => self.commit(mark),
            Some(EventData::RowsEvent(rows)) => self.rows(&rows)?,
            Some(EventData::IncidentEvent(_)) => self.events.extend((0..self.tables.len()).map(Event::Unreadable)),
            _ => {}
        }
        Ok(())
    }

    fn commit(&mut self, mark: u64) {
        if self.prepared_elsewhere.len() > MAX_PREPARED {
            self.prepared_elsewhere.clear();
        }
        self.prepared_elsewhere.extend(self.preparing.take().filter(|(_, is_ours)| !is_ours).map(|(id, _)| id));
        self.open.take().iter().for_each(|transaction| gtid::add(&mut self.done, transaction));
        self.events.push(Event::Commit(Cursor { mark, token: gtid::show(&self.done) }));
    }

    fn rows(&mut self, rows: &RowsEventData<'_>) -> Result<()> {
        let map =
            self.stream.get_tme(rows.table_id()).ok_or_else(|| Error::failed("the binary log has rows of no table"))?;
        let is_it = |table: &Table| map.table_name() == table.name && map.database_name() == self.database;
        let Some(index) = self.tables.iter().position(is_it) else { return Ok(()) };
        let (table, mut scratch) = (&self.tables[index], Rows::default());
        self.preparing.iter_mut().for_each(|(_, is_ours)| *is_ours = true);
        // The log has no names, so only a whole row of the expected length can be read.
        let width = table.columns.len() + table.ignored.len();
        for pair in rows.rows(map) {
            let (old, new) = pair.map_err(unreadable)?;
            if old.iter().chain(&new).any(|row| row.len() != width) {
                self.events.push(Event::Unreadable(index));
                break;
            }
            let [old, new] = [old, new].map(|row| row.map(|row| image(table, row, &mut scratch)));
            self.events.push(Event::Change { table: index, old, new });
        }
        Ok(())
    }
}

fn image(table: &Table, mut logged: BinlogRow, row: &mut Rows) -> Image {
    let mut unknown = Vec::new();
    row.begin_row(table.columns.len());
    for (index, column) in table.columns.iter().enumerate() {
        let sent = logged.take(column.native.position).and_then(|value| values::from_log(column, value));
        if sent.and_then(|sent| values::put(column, &sent, row)).is_none() {
            row.put_cell(None);
            unknown.push(index);
        }
    }
    row.end_row();
    Image::take(row, unknown)
}
