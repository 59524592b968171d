//! What PostgreSQL and MySQL have in common. Their own modules hold connections, catalogs and streams.

mod cutover;
mod design;
mod notes;
mod syntax;
mod writer;

use std::{
    ops::{Deref, DerefMut, Range},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use async_trait::async_trait;
pub(crate) use cutover::FENCE;
pub(crate) use notes::BOOK_PREFIX;
use parking_lot::Mutex;
use store::{Error, ErrorKind, Result, transport::Settings};

use crate::{address::Login, mysql, postgres, sink::Sink, *};

/// How long one page of splits may take to find, so that work starts at once.
const SPLITTING_TIME: Duration = Duration::from_millis(200);
const KEYS_PER_STATEMENT: usize = 2000;

/// Rows of text, in which NULL is empty.
pub(crate) type Answer = Vec<Vec<String>>;

/// An error of kind `Unsupported` means that the server refused a row, and one of `Changed` that a thing exists.
#[async_trait]
pub(crate) trait Connection: Send {
    /// Runs any number of statements.
    async fn query(&mut self, statements: &str) -> Result<Answer>;

    async fn select(&mut self, query: &str, columns: &[Column], sink: &mut Sink) -> Result<()>;

    async fn load(&mut self, table: &Table, rows: &Rows, range: Range<usize>) -> Result<()>;
}

#[derive(Clone)]
pub struct Sql(Arc<Shared>);

pub struct Shared {
    pub(crate) engine: Engine,
    pub(crate) login: Login,
    pub(crate) settings: Settings,
    idle: Mutex<Vec<Box<dyn Connection>>>,
}

impl Deref for Sql {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// Dropping it closes the connection, which ends whatever it was doing.
pub(crate) struct Lease {
    connection: Box<dyn Connection>,
    sql: Sql,
}

impl Lease {
    pub fn give_back(self) {
        self.sql.idle.lock().push(self.connection);
    }
}

impl Deref for Lease {
    type Target = dyn Connection;

    fn deref(&self) -> &Self::Target {
        &*self.connection
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut *self.connection
    }
}

pub(crate) fn number<N: std::str::FromStr>(text: &str) -> Result<N> {
    text.parse().map_err(|_| Error::failed(format!("the server gave `{text:.40}` for a number")))
}

impl Sql {
    /// It connects when first used.
    pub fn new(url: &DatabaseUrl, settings: &Settings) -> Result<Self> {
        let login = url.login().map_err(|error| error.at(url))?;
        Ok(Self(Arc::new(Shared { engine: url.engine, login, settings: settings.clone(), idle: Mutex::default() })))
    }

    pub(crate) fn is_postgres(&self) -> bool {
        self.engine == Engine::Postgres
    }

    pub(crate) async fn in_time<T>(&self, connect: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.settings.connect_timeout;
        let late =
            |_| Error::transient(format!("no connection within {} s", limit.as_secs())).hint("see --connect-timeout");
        tokio::time::timeout(limit, connect).await.map_err(late).flatten().map_err(|error| error.at(self.name()))
    }

    pub(crate) async fn lease(&self) -> Result<Lease> {
        let idle = self.idle.lock().pop();
        let connection: Box<dyn Connection> = match idle {
            Some(connection) => connection,
            None if self.is_postgres() => Box::new(self.in_time(postgres::connect(self, false)).await?),
            None => Box::new(self.in_time(mysql::connect(self)).await?),
        };
        Ok(Lease { connection, sql: self.clone() })
    }

    /// What broke one connection has mostly broken the idle ones too.
    pub(crate) fn blame(&self, error: Error) -> Error {
        if error.is(ErrorKind::Transient) {
            self.idle.lock().clear();
        }
        error.at(self.name())
    }

    pub(crate) async fn query(&self, statements: &str) -> Result<Answer> {
        let mut lease = self.lease().await?;
        let answer = lease.query(statements).await.map_err(|error| self.blame(error))?;
        lease.give_back();
        Ok(answer)
    }

    /// The first column of each row.
    pub(crate) async fn texts(&self, statements: &str) -> Result<Vec<String>> {
        Ok(self.query(statements).await?.into_iter().filter_map(|row| row.into_iter().next()).collect())
    }

    /// Empty if there is no row.
    pub(crate) async fn text(&self, statements: &str) -> Result<String> {
        Ok(self.texts(statements).await?.pop().unwrap_or_default())
    }

    /// Turns a time on the server's clock, in microseconds since 1970, into one on ours.
    pub(crate) async fn clock(&self) -> Result<impl Fn(i64) -> SystemTime + Send + use<>> {
        let now = if self.is_postgres() { "extract(epoch from clock_timestamp())" } else { "unix_timestamp(now(6))" };
        let (theirs, ours) = (number::<f64>(&self.text(&format!("select {now}")).await?)?, SystemTime::now());
        Ok(move |micros: i64| match micros as f64 / 1e6 - theirs {
            seconds if seconds < 0.0 => ours - Duration::from_secs_f64(-seconds),
            seconds => ours + Duration::from_secs_f64(seconds),
        })
    }

    /// Reads on `lease`, and ends with `then`.
    pub(crate) fn stream(&self, mut lease: Lease, table: &Table, tail: &str, then: Option<&'static str>) -> RowStream {
        let (sql, query, columns) = (self.clone(), self.engine.select(table, tail), table.columns.clone());
        Sink::stream(|mut sink| async move {
            lease.select(&query, &columns, &mut sink).await.map_err(|error| sql.blame(error))?;
            if let Some(statement) = then {
                lease.query(statement).await.map_err(|error| sql.blame(error))?;
            }
            lease.give_back();
            Ok(sink)
        })
    }

    async fn fetch_on(&self, lease: &mut Lease, table: &Table, key: &[usize], keys: &Rows) -> Result<Rows> {
        let mut sink = Sink::default();
        for condition in self.engine.among(table, key, keys, KEYS_PER_STATEMENT) {
            let query = self.engine.select(table, &format!("where {condition}"));
            lease.select(&query, &table.columns, &mut sink).await.map_err(|error| self.blame(error))?;
        }
        Ok(sink.rows)
    }

    /// Views, routines and the like, which no copy of tables carries over.
    pub async fn other_objects(&self) -> Result<Vec<String>> {
        self.texts(if self.is_postgres() { postgres::catalog::OTHER_OBJECTS } else { mysql::catalog::OTHER_OBJECTS })
            .await
    }

    /// It is the same for two URLs that lead to one database.
    pub async fn identity(&self) -> Result<String> {
        self.text(match self.is_postgres() {
            true => "select concat(current_database(), ' ', inet_server_port(), ' ', pg_postmaster_start_time())",
            false => "select concat(database(), ' ', @@server_uuid)",
        })
        .await
    }
}

#[async_trait]
impl Endpoint for Sql {
    fn name(&self) -> String {
        let Login { host, port, database, .. } = &self.login;
        format!("{}://{host}:{port}/{database}", if self.is_postgres() { "postgres" } else { "mysql" })
    }

    fn engine(&self) -> Engine {
        self.engine
    }

    async fn list(&self) -> Result<Vec<String>> {
        let mut labels =
            self.texts(if self.is_postgres() { postgres::catalog::TABLES } else { mysql::catalog::TABLES }).await?;
        labels.retain(|label| !label.contains(BOOK_PREFIX));
        Ok(labels)
    }

    async fn describe(&self, labels: &[String]) -> Result<Vec<Option<Table>>> {
        match self.is_postgres() {
            _ if labels.is_empty() => Ok(Vec::new()),
            true => postgres::catalog::describe(self, labels).await,
            false => mysql::catalog::describe(self, labels).await,
        }
    }

    /// It walks the key's index, so that splits are even whatever the keys are.
    async fn split(&self, table: &Table, rows: u64, mut after: Option<Vec<u8>>) -> Result<Splits> {
        if !table.is_ordered {
            return Ok(Splits { splits: vec![(Split::Whole, None)], next: None });
        }
        let (keys, began, mut splits) = (table.pick(&table.key), Instant::now(), Vec::new());
        let mut lease = self.lease().await?;
        loop {
            let (range, mut sink) = (self.engine.range(&keys, after.as_deref(), None)?, Sink::default());
            let query =
                self.engine.select(&keys, &format!("{range} {} limit 1 offset {}", self.engine.order(&keys), rows - 1));
            lease.select(&query, &keys.columns, &mut sink).await.map_err(|error| self.blame(error))?;
            let until = sink.rows.last().map(|row| row.0.to_vec());
            splits.push((Split::Range { after, until: until.clone() }, until.is_some().then_some(rows)));
            after = until;
            if after.is_none() || began.elapsed() > SPLITTING_TIME {
                lease.give_back();
                return Ok(Splits { splits, next: after });
            }
        }
    }

    async fn read(&self, table: &Table, split: &Split, limit: Option<u64>) -> Result<RowStream> {
        let tail = match split {
            Split::Range { after, until } => {
                let limit = limit.map(|limit| format!(" limit {limit}")).unwrap_or_default();
                format!(
                    "{} {}{limit}",
                    self.engine.range(table, after.as_deref(), until.as_deref())?,
                    self.engine.order(table)
                )
            }
            Split::Pages { pages, since } => postgres::paging::condition(pages, *since),
            _ => limit.map(|limit| format!("limit {limit}")).unwrap_or_default(),
        };
        Ok(self.stream(self.lease().await?, table, &tail, None))
    }

    fn database(&self) -> Option<&dyn Database> {
        Some(self)
    }
}

#[async_trait]
impl Database for Sql {
    async fn fetch(&self, table: &Table, key: &[usize], keys: &Rows) -> Result<Rows> {
        let mut lease = self.lease().await?;
        self.fetch_on(&mut lease, table, key, keys).await.inspect(|_| lease.give_back())
    }

    async fn begin(&self) -> Result<Box<dyn Writer>> {
        Ok(Box::new(writer::SqlWriter::begin(self).await?))
    }

    async fn blueprint(&self, table: &Table) -> Result<Blueprint> {
        match self.is_postgres() {
            true => postgres::blueprint::read(self, table).await,
            false => mysql::blueprint::read(self, table).await,
        }
    }

    async fn design(&self, table: &Table, blueprint: &Blueprint) -> Result<Design> {
        Ok(design::design(self.engine, table, blueprint))
    }

    async fn perform(&self, step: &Step) -> Result<()> {
        // Rows arrive in the order of their key, so workers would only add their own cost to building it.
        let alone = if step.phase == Phase::Key { "set local max_parallel_maintenance_workers = 0; " } else { "" };
        self.query(&[alone, &step.statement].concat())
            .await
            .map(drop)
            .or_else(|error| if error.is(ErrorKind::Changed) { Ok(()) } else { Err(error) })
    }

    async fn check_writing(&self, tables: &[&Table]) -> Result<Vec<String>> {
        match self.is_postgres() {
            true => postgres::preflight::writing(self, tables).await,
            false => mysql::preflight::writing(self, tables).await,
        }
    }

    async fn replica_lag(&self) -> Result<Duration> {
        let seconds = match self.is_postgres() {
            true => self.text(postgres::catalog::REPLICA_LAG).await?,
            false => self.text(mysql::catalog::REPLICA_LAG).await?,
        };
        Ok(Duration::try_from_secs_f64(seconds.parse().unwrap_or_default()).unwrap_or_default())
    }

    fn capture(&self) -> Arc<dyn Capture> {
        match self.is_postgres() {
            true => Arc::new(postgres::Replication(self.clone())),
            false => Arc::new(mysql::Binlog(self.clone())),
        }
    }

    fn sql(&self) -> Option<&Sql> {
        Some(self)
    }
}
