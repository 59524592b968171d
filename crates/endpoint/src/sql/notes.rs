//! A job's book of notes: a small table in its target, dropped when the job is over.

use async_trait::async_trait;
use store::{Error, Result};

use super::writer::SqlWriter;
use crate::{Engine, Notes, Sql};

pub(crate) const BOOK_PREFIX: &str = "_cartage_";

fn table(engine: Engine, book: &str) -> String {
    engine.quote(&format!("{BOOK_PREFIX}{book}"))
}

fn in_hex(engine: Engine) -> &'static str {
    if engine == Engine::Postgres { "encode(note, 'hex')" } else { "hex(note)" }
}

fn decode(text: &str) -> Result<Vec<u8>> {
    hex::decode(text).map_err(|_| Error::failed("a note in the target is damaged"))
}

impl Sql {
    pub async fn open_book(&self, book: &str) -> Result<()> {
        let table = table(self.engine, book);
        let statements = match self.is_postgres() {
            true => format!("create table if not exists {table} (name text primary key, note bytea not null)"),
            false => format!(
                "create table if not exists {table} (name varbinary(255) primary key, note longblob not null) engine = InnoDB;
                 insert ignore into {table} values ('gate', '')"
            ),
        };
        let hint = "cartage keeps its progress in a table of the target, so it must be able to create one";
        self.query(&statements)
            .await
            .map(drop)
            .map_err(|error| if error.is_retryable() { error } else { error.hint(hint) })
    }

    pub async fn drop_book(&self, book: &str) -> Result<()> {
        self.query(&format!("drop table if exists {}", table(self.engine, book))).await.map(drop)
    }

    /// Those of every job that writes here, and that this user may read.
    pub async fn books(&self) -> Result<Vec<String>> {
        let schema = if self.is_postgres() { "current_schema()" } else { "database()" };
        let names = self
            .texts(&format!("select table_name from information_schema.tables where table_schema = {schema}"))
            .await?;
        Ok(names.iter().filter_map(|name| name.strip_prefix(BOOK_PREFIX).map(Into::into)).collect())
    }

    /// As it was last committed. Empty if it was never written.
    pub async fn read_note(&self, book: &str, name: &str) -> Result<Vec<u8>> {
        let (note, table, name) = (in_hex(self.engine), table(self.engine, book), self.engine.string(name));
        decode(&self.text(&format!("select {note} from {table} where name = {name}")).await?)
    }
}

#[async_trait]
impl Notes for SqlWriter {
    /// PostgreSQL lets those who share a row's lock starve one who wants it alone, which its advisory locks do not.
    async fn pass_gate(&mut self, book: &str, is_shared: bool) -> Result<()> {
        let engine = self.sql.engine;
        let statement = match (engine, is_shared) {
            (Engine::Postgres, _) => {
                let mode = if is_shared { "_shared" } else { "" };
                format!("select pg_advisory_xact_lock{mode}(hashtextextended({}, 0))", engine.string(book))
            }
            (_, true) => format!("select 1 from {} where name = 'gate' for share", table(engine, book)),
            (_, false) => format!("select 1 from {} where name = 'gate' for update", table(engine, book)),
        };
        self.query(&statement).await.map(drop)
    }

    async fn take_note(&mut self, book: &str, name: &str) -> Result<Vec<u8>> {
        let engine = self.sql.engine;
        let (note, table, name) = (in_hex(engine), table(engine, book), engine.string(name));
        let unless_there =
            if self.sql.is_postgres() { "on conflict do nothing" } else { "on duplicate key update name = name" };
        let statements = format!(
            "insert into {table} values ({name}, '') {unless_there}; select {note} from {table} where name = {name} for update"
        );
        decode(&self.query(&statements).await?.concat().concat())
    }

    async fn write_note(&mut self, book: &str, name: &str, value: &[u8]) -> Result<()> {
        let engine = self.sql.engine;
        let (note, name) = (engine.constant(&crate::Value::Bytes(value.into())), engine.string(name));
        self.query(&format!("update {} set note = {note} where name = {name}", table(engine, book))).await.map(drop)
    }
}
