//! Following through a publication and a logical slot.

use std::{convert::Infallible, time::Duration};

use async_trait::async_trait;
use store::{Error, Result};
use tokio::time::{Instant, MissedTickBehavior};

use super::{
    connect,
    pgoutput::Decoder,
    preflight,
    wire::{Fields, Wire, broken, complaint},
};
use crate::{
    change::Outlet,
    sql::{Connection, number},
    *,
};

/// Each report asks for the server's position, which is how an idle stream advances.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
const VISIBILITY_POLL: Duration = Duration::from_millis(20);

pub(crate) struct Replication(pub Sql);

fn slot(name: &str) -> String {
    format!("cartage_{}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

/// From `xmin:xmax:running,…`.
fn parse_snapshot(text: &str) -> Result<Snapshot> {
    let numbers =
        text.split([':', ',']).skip(1).filter(|part| !part.is_empty()).map(number).collect::<Result<Vec<_>>>()?;
    let (&next, running) = numbers.split_first().ok_or_else(|| Error::failed("the server gave no snapshot"))?;
    Ok(Snapshot::Postgres { next, running: running.into() })
}

#[async_trait]
impl Capture for Replication {
    async fn preflight(&self, tables: &[Table]) -> Result<Vec<String>> {
        preflight::following(&self.0, tables).await
    }

    async fn start(&self, name: &str, tables: &[Table]) -> Result<Cursor> {
        let (sql, slot) = (&self.0, slot(name));
        let paths = tables.iter().map(|table| sql.engine.only(table)).collect::<Vec<_>>().join(", ");
        let statement = format!("create publication {slot} for table {paths} with (publish_via_partition_root = true)");
        sql.perform(&Step { phase: Phase::BeforeRows, statement, optional: None }).await?;
        let is_there = format!("exists (select from pg_replication_slots where slot_name = '{slot}')");
        sql.query(&format!("select pg_create_logical_replication_slot('{slot}', 'pgoutput') where not {is_there}"))
            .await?;
        Ok(Cursor { mark: self.mark().await?, ..Cursor::default() })
    }

    async fn changes(&self, name: &str, tables: &[Table], from: Option<&Cursor>) -> Result<Changes> {
        let (sql, publication) = (&self.0, slot(name));
        let decoder = Decoder::new(tables, sql.text("select current_schema()").await?, sql.clock().await?);
        let paths = sql.engine.strings(&Vec::from_iter(tables.iter().map(|table| sql.engine.path(table))));
        let unpublished = format!(
            "select relid from unnest(array[{paths}]::regclass[]) as relid where relid not in
               (select prrelid from pg_publication_rel join pg_publication p on p.oid = prpubid where pubname = '{publication}')"
        );
        if let Some(table) = sql.texts(&unpublished).await?.first() {
            return Err(Error::failed(format!("{table} has been replaced, or taken out of the job's publication"))
                .at(sql.name())
                .hint(START_OVER));
        }
        let mut wire = sql.in_time(connect(sql, true)).await?;
        let (slot, mark) = match from {
            Some(Cursor { mark, .. }) => {
                let kept = format!(
                    "select confirmed_flush_lsn - '0/0' from pg_replication_slots where slot_name = '{publication}' and wal_status <> 'lost'"
                );
                // The server would start later without a word.
                if !sql.text(&kept).await?.parse().is_ok_and(|oldest: u64| oldest <= *mark) {
                    return Err(Error::failed(format!(
                        "the slot {publication} is gone, or no longer has the changes that are next"
                    ))
                    .at(sql.name())
                    .hint(START_OVER));
                }
                (publication.clone(), *mark)
            }
            None => {
                let slot = format!("cartage_watch_{:016x}", fastrand::u64(..));
                let create = format!("CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput NOEXPORT_SNAPSHOT");
                wire.query(&create).await.map_err(|error| sql.blame(error))?;
                (slot, 0)
            }
        };
        let at = format!("{:X}/{:X}", mark >> 32, mark as u32);
        wire.ask(&format!(
            "START_REPLICATION SLOT {slot} LOGICAL {at} (proto_version '1', publication_names '{publication}')"
        ))
        .await?;
        wire.answer(b'W').await.map_err(|error| sql.blame(error))?;
        let sql = sql.clone();
        Ok(Changes::spawn(|outlet| async move { read(wire, decoder, outlet).await.map_err(|error| sql.blame(error)) }))
    }

    async fn release(&self, name: &str) -> Result<()> {
        let (slot, sql) = (slot(name), &self.0);
        let ours = format!("from pg_replication_slots where slot_name = '{slot}'");
        sql.query(&format!("select pg_drop_replication_slot(slot_name) {ours}; drop publication if exists {slot}"))
            .await
            .map(drop)
    }

    /// It is written to the log, so that an idle server has something to flush.
    async fn mark(&self) -> Result<u64> {
        number(
            &self
                .0
                .text(
                    "set local synchronous_commit = local; select pg_logical_emit_message(true, 'cartage', '') - '0/0'",
                )
                .await?,
        )
    }

    async fn backlog_bytes(&self, mark: u64) -> Result<Option<u64>> {
        Ok(Some(number::<u64>(&self.0.text("select pg_current_wal_lsn() - '0/0'").await?)?.saturating_sub(mark)))
    }

    async fn snapshot(&self) -> Result<Snapshot> {
        parse_snapshot(&self.0.text("select pg_current_snapshot()").await?)
    }

    /// A commit that waits for a synchronous standby is in the log, and yet unseen.
    async fn quiesce(&self) -> Result<()> {
        let now = self.0.text("set local synchronous_commit = local; select pg_current_xact_id()").await?;
        while self.0.text(&format!("select pg_snapshot_xmin(pg_current_snapshot()) > '{now}'")).await? != "t" {
            tokio::time::sleep(VISIBILITY_POLL).await;
        }
        Ok(())
    }

    async fn oldest_transaction(&self) -> Result<Option<String>> {
        let query = "select format('process %s in the database %s', pid, datname) from pg_stat_activity
                     where backend_xid is not null order by age(backend_xid) desc limit 1";
        Ok(self.0.texts(query).await?.pop())
    }

    async fn read_at_once(&self, table: &Table) -> Result<(Snapshot, RowStream)> {
        let (sql, mut lease) = (&self.0, self.0.lease().await?);
        // The lock comes first, since TRUNCATE heeds no snapshot.
        let path = sql.engine.only(table);
        let begin = format!(
            "begin isolation level repeatable read; lock {path} in access share mode; select pg_current_snapshot()"
        );
        let snapshot = lease.query(&begin).await.map_err(|error| sql.blame(error))?.concat().concat();
        Ok((parse_snapshot(&snapshot)?, sql.stream(lease, table, "", Some("commit"))))
    }
}

/// It goes on reporting while nobody takes its events, or the server would give it up.
async fn read<C>(mut wire: Wire, mut decoder: Decoder<C>, outlet: Outlet) -> Result<Infallible>
where
    C: Fn(i64) -> std::time::SystemTime,
{
    let (mut events, mut held_bytes, mut heard) = (Vec::new(), 0, Instant::now());
    let mut reports = tokio::time::interval(REPORT_INTERVAL);
    reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let is_due = !events.is_empty() && (held_bytes >= Rows::BLOCK_BYTES || !wire.has_message());
        tokio::select! {
            biased;
            _ = reports.tick(), if is_due || events.is_empty() => {
                if !is_due && heard.elapsed() > LONGEST_SILENCE {
                    return Err(broken("the server has fallen silent"));
                }
                let durable = outlet.durable.borrow().to_be_bytes();
                wire.send(b'd', &[b"r", &durable, &durable, &durable, &[0; 8], &[(!is_due).into()]]).await?;
            }
            room = outlet.sender.reserve(), if is_due => {
                room.map_err(broken)?.send(Ok(std::mem::take(&mut events)));
                (held_bytes, heard) = (0, Instant::now());
            }
            message = wire.receive(), if !is_due => match message? {
                (b'd', [b'w', rest @ ..]) => {
                    held_bytes += rest.len();
                    decoder.decode(Fields(rest.get(24..).unwrap_or_default()), &mut events)?;
                }
                (b'd', [b'k', rest @ ..]) if !decoder.is_in_transaction => {
                    events.push(Event::Commit(Cursor { mark: Fields(rest).integer::<8>()?, ..Cursor::default() }));
                }
                (b'E', body) => return Err(complaint(body)),
                (b'c', _) => return Err(broken("the server ended the stream")),
                _ => heard = Instant::now(),
            },
        }
    }
}
