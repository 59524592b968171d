//! One transaction in a target.

use std::collections::HashSet;

use async_trait::async_trait;
use store::{ErrorKind, Result};

use super::{Answer, KEYS_PER_STATEMENT, Lease};
use crate::*;

pub(super) struct SqlWriter {
    pub sql: Sql,
    lease: Lease,
}

impl SqlWriter {
    pub async fn begin(sql: &Sql) -> Result<Self> {
        let mut writer = Self { sql: sql.clone(), lease: sql.lease().await? };
        writer.query("begin").await.map(|_| writer)
    }

    pub async fn query(&mut self, statements: &str) -> Result<Answer> {
        self.lease.query(statements).await.map_err(|error| self.sql.blame(error))
    }

    /// Ends what began with `savepoint attempt`. Returns why the server refused it, if it did.
    async fn settle<T>(&mut self, attempt: Result<T>) -> Result<Option<String>> {
        match attempt {
            Ok(_) => self.query("release savepoint attempt").await.map(|_| None),
            Err(error) if error.is(ErrorKind::Unsupported) => {
                self.query("rollback to savepoint attempt; release savepoint attempt").await?;
                Ok(Some(error.to_string()))
            }
            Err(error) => Err(self.sql.blame(error)),
        }
    }

    /// Slower than deleting and inserting, but it keeps the columns that the source does not have.
    async fn update(&mut self, table: &Table, key: &[usize], rows: &Rows) -> Result<Vec<Refusal>> {
        let (engine, keys) = (self.sql.engine, rows.pick(key));
        let canonical = |cells: Row<'_>| {
            let values = key
                .iter()
                .zip(cells.cells())
                .map(|(&index, cell)| Value::decode(table.columns[index].kind, cell?).ok());
            let encode = |value: Value<'_>| {
                let mut bytes = Vec::new();
                value.encode_canonical(&mut bytes);
                bytes
            };
            values.map(|value| value.map(encode)).collect::<Vec<_>>()
        };
        let there: HashSet<_> = self.fetch(table, key, &keys).await?.pick(key).iter().map(canonical).collect();
        let (old, new): (Vec<_>, Vec<_>) =
            (0..rows.len()).partition(|&index| there.contains(&canonical(keys.get(index))));
        let mut refusals = Vec::new();
        for index in old.into_iter().filter(|_| key.len() < table.columns.len()) {
            let cells =
                table.columns.iter().zip(rows.get(index).cells()).enumerate().filter(|(at, _)| !key.contains(at));
            let assign = |(_, (column, cell)): (_, (&Column, _))| {
                Ok(format!("{} = {}", engine.quote(&column.name), engine.literal(column, cell)?))
            };
            let changes = cells.map(assign).collect::<Result<Vec<_>>>()?.join(", ");
            let (path, condition) = (engine.only(table), engine.matching(table, key, keys.get(index))?);
            let attempt = self
                .lease
                .query(&format!("savepoint attempt; update {path} as t set {changes} where {condition}"))
                .await;
            refusals.extend(self.settle(attempt).await?.map(|reason| (index, reason)));
        }
        let refused = self.insert(table, &new.iter().map(|&index| rows.get(index)).collect()).await?;
        refusals.extend(refused.into_iter().map(|(at, reason)| (new[at], reason)));
        Ok(refusals)
    }
}

#[async_trait]
impl Writer for SqlWriter {
    async fn fetch(&mut self, table: &Table, key: &[usize], keys: &Rows) -> Result<Rows> {
        self.sql.fetch_on(&mut self.lease, table, key, keys).await
    }

    /// A server names only the first row that it refuses, and not always that, so a refused range is halved.
    async fn insert(&mut self, table: &Table, rows: &Rows) -> Result<Vec<Refusal>> {
        let (mut ranges, mut refusals) = (Vec::from_iter((!rows.is_empty()).then_some(0..rows.len())), Vec::new());
        while let Some(range) = ranges.pop() {
            self.query("savepoint attempt").await?;
            let attempt = self.lease.load(table, rows, range.clone()).await;
            match (self.settle(attempt).await?, range.start.midpoint(range.end)) {
                (None, _) => {}
                (Some(reason), _) if range.len() == 1 => refusals.push((range.start, reason)),
                (_, middle) => ranges.extend([middle..range.end, range.start..middle]),
            }
        }
        Ok(refusals)
    }

    /// All are deleted before any is inserted, so that rows can swap their unique values.
    async fn replace(&mut self, table: &Table, key: &[usize], rows: &Rows) -> Result<Vec<Refusal>> {
        if !table.ignored.is_empty() {
            return self.update(table, key, rows).await;
        }
        let (mut places, mut refusals) = (Vec::from_iter(0..rows.len()), Vec::new());
        self.query("savepoint replacing").await?;
        loop {
            let rows: Rows = places.iter().map(|&index| rows.get(index)).collect();
            self.delete(table, key, &rows.pick(key)).await?;
            let refused = self.insert(table, &rows).await?;
            if refused.is_empty() {
                return self.query("release savepoint replacing").await.map(|_| refusals);
            }
            self.query("rollback to savepoint replacing").await?;
            refusals.extend(refused.into_iter().rev().map(|(at, reason)| (places.remove(at), reason)));
        }
    }

    async fn delete(&mut self, table: &Table, key: &[usize], keys: &Rows) -> Result<()> {
        let (engine, path) = (self.sql.engine, self.sql.engine.only(table));
        let one_of = |row| {
            let condition = engine.matching(table, &Vec::from_iter(0..table.columns.len()), row).ok()?;
            Some(match engine {
                Engine::Postgres => {
                    format!("(tableoid, ctid) = (select tableoid, ctid from {path} as t where {condition} limit 1)")
                }
                _ => format!("{condition} limit 1"),
            })
        };
        let conditions = match key {
            [] => keys.iter().filter_map(one_of).collect(),
            _ => engine.among(table, key, keys, KEYS_PER_STATEMENT),
        };
        for condition in conditions {
            self.query(&format!("delete from {path} as t where {condition}")).await?;
        }
        Ok(())
    }

    /// Not by TRUNCATE, which MySQL cannot undo and foreign keys forbid.
    async fn clear(&mut self, table: &Table) -> Result<()> {
        self.query(&format!("delete from {}", self.sql.engine.only(table))).await.map(drop)
    }

    fn notes(&mut self) -> Option<&mut dyn Notes> {
        Some(self)
    }

    async fn commit(mut self: Box<Self>) -> Result<()> {
        self.query("commit").await?;
        self.lease.give_back();
        Ok(())
    }
}
