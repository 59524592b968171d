//! `cartage table`, against real PostgreSQL and MySQL and both stand-ins for DynamoDB.

mod campaign;
mod connections;
mod copy;
mod cutover;
mod diff;
mod dynamo;
mod files;
mod follow;
mod runbook;
mod spread;
mod types;

use serde_json::Value;
use testkit::{Database, Service};

use crate::{fleet::status, world::*};

const BOTH: [Service; 2] = [Service::Postgres, Service::Mysql];

fn postgres(statements: &str) -> Database {
    Database::with(Service::Postgres, statements)
}

fn mysql(statements: &str) -> Database {
    Database::with(Service::Mysql, statements)
}

/// A query for the numbers from 1 to `count`, in a column `n`, that both engines understand.
fn numbers(count: u64) -> String {
    let digits = "(select 0 as d union select 1 union select 2 union select 3 union select 4 union select 5 union select 6 \
                  union select 7 union select 8 union select 9)";
    let places = 0..count.ilog10() + 1;
    let sum: String = places.clone().map(|place| format!(" + d{place}.d * {}", 10_u64.pow(place))).collect();
    let tables: Vec<_> = places.map(|place| format!("{digits} as d{place}")).collect();
    format!("(select * from (select 1{sum} as n from {}) as every where n <= {count}) as numbers", tables.join(", "))
}

/// With a table `t (id, v)` of `count` rows.
fn filled(service: Service, count: u64) -> Database {
    let statements = format!(
        "create table t (id bigint primary key, v varchar(50)); insert into t select n, concat('v', n) from {}",
        numbers(count)
    );
    Database::with(service, &statements)
}

/// Starts a copy that follows as the job `job`, and waits until it is streaming.
fn follow(world: &World, line: &str) -> Running {
    let mut running = world.start(&format!("table copy {line} --follow --job job"));
    wait_until(|| {
        assert!(running.child.try_wait().unwrap().is_none(), "{}", running.stderr());
        status(world, "job")["lag_seconds"].is_number()
    });
    running
}

#[track_caller]
fn await_rows(database: &Database, query: &str, expected: &str) {
    wait_until(|| database.try_run(query).is_ok_and(|rows| rows == expected));
}

/// The rows that have a receipt of their own, as `OUTCOME KEY: COLUMNS`.
fn exceptions(run: &Run) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let show = |item: Value| format!("{} {}: {}", text(&item["outcome"]), text(&item["key"]), text(&item["columns"]));
    let mut all: Vec<_> =
        run.lines("item").into_iter().map(|item| show(item).trim_end_matches(": ").to_owned()).collect();
    all.sort();
    all
}

/// Whether cartage has left a table, a slot or a publication there.
fn has_leftovers(database: &Database) -> bool {
    let query = match database.is_postgres() {
        true => {
            "select 1 from pg_tables where tablename like '\\_cartage%' union select 1 from pg_publication
                 union select 1 from pg_replication_slots where database = current_database()"
        }
        false => "show tables like '\\_cartage%'",
    };
    !database.run(query).is_empty()
}

/// Ends the job that a cutover left running in the background, whatever becomes of the test.
struct Reverse<'a>(&'a World, &'a str);

impl Drop for Reverse<'_> {
    fn drop(&mut self) {
        self.0.run(&format!("table abandon {}", self.1));
    }
}
