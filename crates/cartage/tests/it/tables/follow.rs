use std::io::Write;

use super::*;
use crate::dashboard::Dashboard;

const ROWS: &str = "select * from t order by id";

#[test]
fn keys_that_change_truncations_and_new_columns_are_applied_or_stop_it_clearly() {
    for service in BOTH {
        let (world, source, target) = (World::new(), filled(service, 3), Database::on(service));
        let running = follow(&world, &format!("{source} {target}"));
        source.run("update t set id = 10 where id = 1; delete from t where id = 2; insert into t values (1, 'again')");
        await_rows(&target, ROWS, "1\tagain\n3\tv3\n10\tv1");
        source.run("truncate t; insert into t values (4, 'a'), (5, 'b')");
        await_rows(&target, ROWS, "4\ta\n5\tb");

        source.run("update t set v = 'c' where id = 4; alter table t add more int default 7; insert into t values (6, 'd', 8); delete from t where id = 5");
        let stopped = running.finish().exits(3).says("no column `more`");
        target.run(stopped.stderr.split("run ").nth(1).unwrap().split(" there").next().unwrap());
        let _running = world.start("resume job");
        await_rows(&target, ROWS, "4\tc\t7\n6\td\t8");
        world.run("table abandon job").exits(0);
        assert!(!has_leftovers(&source) && !has_leftovers(&target));
    }
}

#[test]
fn a_large_value_that_the_stream_leaves_out_is_kept() {
    let (world, source, target) = (
        World::new(),
        postgres("create table t (id int primary key, doc jsonb, n int)"),
        Database::on(Service::Postgres),
    );
    let _running = follow(&world, &format!("{source} {target}"));
    source.run(
        "insert into t select id, (select jsonb_agg(md5(n::text)) from generate_series(1, 5000) as n), 0 from generate_series(1, 2) as id;
         update t set n = 1; update t set id = 3 where id = 2",
    );
    await_rows(&target, "select id, jsonb_array_length(doc), n from t order by id", "1\t5000\t1\n3\t5000\t1");
}

#[test]
fn a_timestamp_written_on_a_server_at_plus_eight_is_the_same_instant() {
    let (world, source, target) = (
        World::new(),
        mysql("create table t (id int primary key, at timestamp(3)); insert into t values (1, '2024-01-01 08:00:00')"),
        Database::on(Service::Postgres),
    );
    let _running = follow(&world, &format!("{source} {target}"));
    source.run("insert into t values (2, '2024-01-01 08:00:00.5')");
    await_rows(&target, ROWS, "1\t2024-01-01 00:00:00+00\n2\t2024-01-01 00:00:00.5+00");
}

#[test]
fn a_backfill_that_read_an_old_row_does_not_undo_a_live_write_or_a_deletion() {
    let (world, source) = (World::new(), filled(Service::Postgres, 3));
    let target = postgres(
        "create table t (id bigint primary key, v text);
         create function hold() returns trigger language plpgsql as 'begin perform pg_advisory_xact_lock(7); return null; end';
         create trigger hold before delete on t execute function hold(); alter table t enable always trigger hold",
    );
    let mut holder = target.client().spawn().unwrap();
    writeln!(holder.stdin.as_ref().unwrap(), "select pg_advisory_lock(7);").unwrap();
    let locks = "select count(*) from pg_locks where objid = 7 and database = (select oid from pg_database where datname = current_database())";
    await_rows(&target, locks, "1");
    let running = world.start(&format!("table copy {source} {target} --follow --job job"));
    // The backfill has read its rows, and is held just before it writes them.
    await_rows(&target, locks, "2");
    source.run("update t set v = 'second' where id = 1; delete from t where id = 2");
    std::thread::sleep(std::time::Duration::from_millis(500));
    holder.wait().unwrap();
    await_rows(&target, ROWS, "1\tsecond\n3\tv3");

    source.run("delete from t where id = 3");
    drop(running);
    let _running = world.start("resume job");
    source.run("insert into t values (4, 'last')");
    await_rows(&target, ROWS, "1\tsecond\n4\tlast");
}

#[test]
fn a_commit_that_is_in_the_log_but_not_yet_seen_is_not_lost() {
    let server = Service::Postgres.start(&std::env::temp_dir()).wait_until_ready();
    let (world, source, target) = (World::new(), Database::at(&server.endpoint), Database::on(Service::Postgres));
    source.run("create table t (id int primary key, v text); insert into t select generate_series(1, 2000), 'first'");
    let _running = follow(&world, &format!("{source} {target} --max-rate 20"));
    source.run("alter system set synchronous_standby_names = 'absent'; select pg_reload_conf(); select pg_sleep(0.5)");
    let mut writer = source.client().spawn().unwrap();
    writeln!(writer.stdin.take().unwrap(), "update t set v = 'second' where id = 2000;").unwrap();
    await_rows(&source, "select count(*) from pg_stat_activity where wait_event = 'SyncRep'", "1");
    world.run("throttle job --max-rate off").exits(0);
    await_rows(&target, "select v from t where id = 2000", "first");
    source.run("alter system reset synchronous_standby_names; select pg_reload_conf()");
    writer.wait().unwrap();
    await_rows(&target, "select v from t where id = 2000", "second");
}

#[test]
fn deletes_can_be_ignored_filters_hold_and_a_bad_change_does_not_stop_the_rest() {
    let (world, source) = (World::new(), filled(Service::Mysql, 3));
    let target = postgres("create table t (id int primary key, v varchar(5))");
    world.write("map.toml", "tables.t.filter = [\"v != 'void'\"]");
    let _running = follow(&world, &format!("{source} {target} --ignore-deletes --mapping map.toml"));
    await_rows(&target, "select count(*) from t", "3");
    source.run("delete from t where id = 1; update t set v = 'void' where id = 2; update t set v = 'too long' where id = 3; insert into t values (4, 'a')");
    await_rows(&target, ROWS, "1\tv1\n3\tv3\n4\ta");
    wait_until(|| status(&world, "job")["outcomes"]["failed"] == 1);
    assert!(world.tree("job/problems").values().any(|file| String::from_utf8_lossy(file).contains("\"too long\"")));
}

#[test]
fn lag_shows_in_the_status_the_metrics_and_the_dashboard_and_grows_while_it_is_held_up() {
    let (world, source, target) = (World::new(), filled(Service::Postgres, 3), Database::on(Service::Postgres));
    let (_running, dashboard) = (follow(&world, &format!("{source} {target}")), Dashboard::with_token(&world, "job"));
    world.run_plain("status job").says("behind the source");
    wait_until(|| {
        ["lag_seconds", "backlog_bytes"]
            .iter()
            .all(|name| dashboard.get("/metrics").text().contains(&format!("cartage_job_{name}{{name=\"job\"}}")))
    });
    assert!(dashboard.get("/job?job=job").text().contains("of log is waiting"));
    world.run("pause job").exits(0);
    wait_until(|| {
        (source.run("update t set v = random()::text"), status(&world, "job")["lag_seconds"].as_f64() > Some(3.0)).1
    });
    world.run("resume job").exits(0);
    wait_until(|| status(&world, "job")["lag_seconds"].as_f64() < Some(1.0));
}

#[test]
fn the_preflight_names_all_that_is_missing_and_changes_nothing() {
    let (world, target) = (World::new(), Database::on(Service::Postgres));
    let source = postgres(
        "create table bag (a int); create table t (id int primary key deferrable); create table log (a int) partition by list (a)",
    );
    source.run(&format!("create role {0} login password 'pw'; grant select on bag, t to {0}", source.name));
    let as_user = |source: &Database| source.to_string().replace("root@", &format!("{}:pw@", source.name));
    let run = world.run(&format!("table copy {} {target} --follow", as_user(&source))).exits(2).hides(":pw@");
    run.says("NOT DEFERRABLE")
        .says("log is partitioned")
        .says("REPLICATION")
        .says("GRANT CREATE ON DATABASE")
        .says("only the owner of t")
        .says("ALTER TABLE bag REPLICA IDENTITY FULL");
    assert!(!has_leftovers(&source) && target.dump(true).iter().all(|line| !line.contains("TABLE")));
    source.run("update bag set a = 1");

    let source = filled(Service::Mysql, 1);
    source.run(&format!("create user {0} identified by 'pw'; grant select on {0}.* to {0}", source.name));
    world
        .run(&format!("table copy {} {target} --follow", as_user(&source)))
        .exits(2)
        .says("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.*");

    let table = testkit::DynamoTable::create(Service::Dynalite, &[("id", "N")]);
    World::at(&table.endpoint)
        .run(&format!("table copy {table} {target} --follow"))
        .exits(2)
        .says("StreamEnabled=true");
}

#[test]
fn a_job_that_is_cut_off_and_killed_while_it_prepares_goes_on_with_what_it_had_made() {
    let server = Service::Postgres.start(&std::env::temp_dir()).wait_until_ready();
    let (world, source, target) = (World::new(), Database::at(&server.endpoint), Database::on(Service::Postgres));
    source.run("create table t (id int primary key, v text); create index on t (v); create view seen as select 1; insert into t values (1, 'a')");
    let mut open = source.client().spawn().unwrap();
    writeln!(open.stdin.as_ref().unwrap(), "begin; select pg_current_xact_id();").unwrap();
    await_rows(
        &source,
        "select count(*) from pg_stat_activity where state = 'idle in transaction' and backend_xid is not null",
        "1",
    );
    let line = format!("{source} {target}");
    let preparing = world.start(&format!("table copy {line} --follow --job job"));
    wait_until(|| preparing.has_said("waiting for a transaction to end: process"));
    assert!(source.cut_connections("root") > 0);
    wait_until(|| preparing.stderr().matches("waiting for a transaction").count() > 1);
    drop(preparing);
    open.wait().unwrap();
    let _running = follow(&world, &line);
    await_rows(&target, "select count(*) from pg_indexes where tablename = 't'", "2");
    assert_eq!(target.run(ROWS), "1\ta");
}

#[test]
fn a_slot_that_was_dropped_stops_it_and_is_never_skipped_over() {
    let (world, source, target) = (World::new(), filled(Service::Postgres, 3), Database::on(Service::Postgres));
    follow(&world, &format!("{source} {target}")).interrupt().exits(130);
    std::fs::create_dir_all(world.path("state/cartage")).unwrap();
    std::fs::rename(world.path("job"), world.path("state/cartage/job")).unwrap();
    world.run("jobs prune --stopped --older 2099-01-01").says("table abandon job");
    wait_until(|| {
        source.try_run("select pg_drop_replication_slot(slot_name) from pg_replication_slots where database = current_database()").is_ok()
    });
    world.run("resume job").exits(3).says("is gone");
}

#[test]
fn changes_that_no_stream_shows_are_made_up_for() {
    let source = postgres(
        "create type mood as enum ('a'); create table t (id int primary key, v int, m mood) partition by range (id);
         create table low partition of t for values from (0) to (10); insert into t values (1, 1, 'a');
         create table high (like t including all); insert into high values (11, 1, 'a')",
    );
    let (world, target) = (World::new(), postgres("create table t (id int primary key, v int, m text)"));
    let running = follow(&world, &format!("{source} {target} --table t"));
    await_rows(&target, ROWS, "1\t1\ta");
    source.run("alter table t attach partition high for values from (10) to (20); truncate low");
    await_rows(&target, ROWS, "11\t1\ta");
    source.run("alter table t alter v type int using v * 100; alter type mood rename value 'a' to 'b'");
    await_rows(&target, ROWS, "11\t100\tb");
    source.run("drop table t; create table t (id int primary key, v int, m mood)");
    running.finish().exits(3).says("has been replaced");

    let (world, source, other, target) =
        (World::new(), filled(Service::Mysql, 1), filled(Service::Mysql, 1), Database::on(Service::Mysql));
    let running = follow(&world, &format!("{source} {target}"));
    other.run(&format!("xa start '{0}'; delete from t; xa end '{0}'; xa prepare '{0}'; xa commit '{0}'", other.name));
    source.run("update t set v = 'plain'");
    await_rows(&target, ROWS, "1\tplain");
    assert!(!running.has_said("gone over again"));
    source
        .run("create view seen as select * from t; set binlog_format = statement; update seen set v = 'by statement'");
    await_rows(&target, ROWS, "1\tby statement");
}

#[test]
fn a_transaction_larger_than_a_batch_arrives_whole_or_not_at_all() {
    for service in BOTH {
        let (world, source) = (World::new(), Database::with(service, "create table t (id int primary key, v text)"));
        let target = Database::on(Service::Postgres);
        let _running = follow(&world, &format!("{source} {target}"));
        source.run(&format!("insert into t select n, repeat('x', 3000) from {}", numbers(9000)));
        wait_until(|| match target.run("select count(*) from t").as_str() {
            "0" => false,
            count => (assert_eq!(count, "9000"), true).1,
        });
    }
}
