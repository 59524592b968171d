use std::io::Write;

use super::*;

const FENCED: &str = "cartage has fenced this table";

#[test]
fn a_cutover_fences_open_sessions_sets_counters_and_can_be_gone_back_on() {
    for (from, to) in [
        (Service::Postgres, Service::Postgres),
        (Service::Mysql, Service::Postgres),
        (Service::Postgres, Service::Mysql),
    ] {
        let counter = if from == Service::Postgres { "serial" } else { "int auto_increment" };
        let source = Database::with(
            from,
            &format!(
                "create table t (id {counter} primary key, v int); insert into t (v) select n from {}",
                numbers(1000)
            ),
        );
        let (world, target) = (World::new(), Database::on(to));
        let (_back, _forth) = (Reverse(&world, "job-reverse"), Reverse(&world, "job-reverse-reverse"));
        let (running, session) = (follow(&world, &format!("{source} {target}")), source.client().spawn().unwrap());
        await_rows(&target, "select count(*) from t", "1000");
        source.run(&format!("insert into t (v) select n from {}", numbers(500)));
        let last: u32 = source.run("select max(id) from t").parse().unwrap();
        source.run(&format!("delete from t where id = {last}"));

        let summary = world.run("table cutover job").gives(0, "same=1499").summary();
        assert_eq!(summary["reverse_job"].as_str().map(|job| job.ends_with("job-reverse")), Some(true));
        assert_eq!(
            running.finish().exits(0).summary()["outcomes"],
            serde_json::json!({ "applied": 501, "copied": 1000 })
        );
        writeln!(session.stdin.as_ref().unwrap(), "delete from t;").unwrap();
        assert!(String::from_utf8_lossy(&session.wait_with_output().unwrap().stderr).contains(FENCED));
        target.run("insert into t (v) values (-1)");
        assert!(last >= 1500 && target.run("select id from t where v = -1").parse::<u32>().unwrap() > last);
        await_rows(&source, "select count(*) from t where v = -1", "1");
        world.run("table cutover job").exits(2).says("already");
        world
            .run(&format!("table copy {source} {target} --follow --job job --overwrite"))
            .exits(2)
            .says("has been cut over");

        world.run("table cutover job-reverse").gives(0, "same=1500");
        assert!(target.try_run("delete from t").unwrap_err().contains(FENCED));
        source.run("insert into t (v) values (-2)");
        await_rows(&target, "select count(*) from t where v < 0", "2");
        world.run("table abandon job-reverse-reverse").exits(0);
        assert!(!has_leftovers(&source) && !has_leftovers(&target));
    }
}

#[test]
fn a_difference_stops_it_before_the_fence_and_following_goes_on() {
    let (world, source, target) = (World::new(), filled(Service::Postgres, 10), Database::on(Service::Postgres));
    let running = follow(&world, &format!("{source} {target}"));
    await_rows(&target, "select count(*) from t", "10");
    target.run("update t set v = 'drift' where id = 3");
    world.run_plain("table cutover job").exits(1).says("* t id=3: v").says("never fenced");
    source.run("insert into t values (11, 'more')");
    world.run(&format!("table diff {source} {target} --repair")).gives(0, "repaired=1 same=10");
    drop(running);
    world.run("table cutover job --no-reverse").gives(0, "same=11");
    assert!(!has_leftovers(&source) && !has_leftovers(&target));
    world.run("table abandon job --lift-fence").exits(0);
    source.run("delete from t");
}

#[test]
fn a_check_that_fails_behind_the_fence_lifts_it_and_a_crash_does_not() {
    let source = testkit::DynamoTable::create(Service::Moto, &[("id", "N")]);
    let (world, target) = (World::at(&source.endpoint), Database::on(Service::Postgres));
    let _running = follow(&world, &format!("{source} {target}"));
    world.run("table cutover job").exits(2).says("cannot fence DynamoDB");
    let cut_over = || {
        world.spawn(world.command("table cutover job --no-reverse").args([
            "--fence-command",
            "touch fenced; until [ -e go ]; do sleep 0.1; done",
            "--lift-command",
            "rm fenced",
        ]))
    };
    let crashing = cut_over();
    wait_until(|| world.path("fenced").exists());
    drop(crashing);
    assert_eq!(status(&world, "job")["cutover"], "fencing");

    let failing = cut_over();
    wait_until(|| failing.has_said("fencing the source") && world.path("fenced").exists());
    source.put(serde_json::json!({ "id": { "N": "1" }, "v": { "S": "last" } }));
    await_rows(&target, &format!("select count(*) from {}", source.name), "1");
    target.run(&format!("delete from {}", source.name));
    world.write("go", "");
    failing.finish().exits(1).says("1 rows differ behind the fence").says("the fence is lifted");
    assert!(!world.path("fenced").exists() && status(&world, "job")["cutover"].is_null());
}

#[test]
fn a_transaction_that_will_not_end_costs_the_cutover_and_not_the_application() {
    let source = mysql("create table a (id int primary key); create table b (id int primary key)");
    let (world, target) = (World::new(), Database::on(Service::Mysql));
    let (_running, mut session) = (follow(&world, &format!("{source} {target}")), source.client().spawn().unwrap());
    writeln!(session.stdin.as_ref().unwrap(), "begin; insert into b values (1);").unwrap();
    await_rows(&source, "set transaction isolation level read uncommitted; select count(*) from b", "1");
    world.run("table cutover job").exits(1).says("cannot fence b").says("the fence is lifted");
    source.run("insert into a values (1)");
    await_rows(&target, "select count(*) from a", "1");
    assert!(!world.path("job-reverse").exists() && !has_leftovers(&source));
    session.wait().unwrap();
}

#[test]
fn a_lossy_mapping_is_not_reversed() {
    let (world, source, target) = (World::new(), filled(Service::Postgres, 3), Database::on(Service::Postgres));
    world.write("map.toml", "tables.t.drop = ['v']");
    let _running = follow(&world, &format!("{source} {target} --mapping map.toml"));
    world.run("table cutover job").exits(2).says("--no-reverse");
    world.run("table cutover job --no-reverse").gives(0, "same=3");
}

#[test]
fn what_the_source_gained_meanwhile_is_carried_over_or_named() {
    let source = postgres(
        "create sequence s; select setval('s', 500); create table t (id int primary key, no text default 'N' || nextval('s')); insert into t values (1)",
    );
    let (world, target) = (World::new(), Database::on(Service::Postgres));
    let (_running, _reverse) = (follow(&world, &format!("{source} {target}")), Reverse(&world, "job-reverse"));
    target.run("alter table t add x int");
    source.run("alter table t add x int not null default 7; create unique index on t (no); create table late (id int primary key)");
    world.run("table cutover job").exits(1).says("late was made after the job began");
    world.run("table cutover job --leave-out late").exits(0).says("that x may not be NULL");
    assert_eq!(target.run("insert into t values (2) returning no, x"), "N502\t7");
    assert!(target.try_run("insert into t values (3, 'N502')").is_err());
    world.run("table abandon job --lift-fence").exits(2).says("still writes to the old source");
}

#[test]
fn a_usual_mysql_schema_keeps_its_foreign_keys_and_takes_the_new_rows_back() {
    let source = mysql(
        "create table a (id bigint unsigned auto_increment primary key, at timestamp default now() on update now());
         create table b (id int primary key, a bigint unsigned, foreign key (a) references a (id))",
    );
    let (world, target) = (World::new(), Database::on(Service::Postgres));
    let (_running, _reverse) = (follow(&world, &format!("{source} {target}")), Reverse(&world, "job-reverse"));
    world.run("table cutover job").exits(0).says("that at is set on every update");
    assert!(target.try_run("insert into b values (1, 1)").is_err());
    target.run("insert into a default values");
    await_rows(&source, "select count(*) from a", "1");
}

#[test]
fn a_partition_that_changes_during_the_comparison_lifts_the_fence() {
    let source = postgres(
        "create table t (id int primary key) partition by range (id);
         create table low partition of t for values from (0) to (9000); insert into t select generate_series(1, 2000)",
    );
    let (world, target) = (World::new(), Database::on(Service::Postgres));
    let _running = follow(&world, &format!("{source} {target}"));
    await_rows(&target, "select count(*) from t", "2000");
    world.run("throttle job --max-rate 20").exits(0);
    let cutover = world.start("table cutover job --no-reverse");
    wait_until(|| cutover.has_said("comparing every row"));
    source.run("create table high partition of t for values from (9000) to (9999)");
    world.run("throttle job --max-rate off").exits(0);
    cutover.finish().exits(1).says("its partitions changed").says("the fence is lifted");
    source.run("insert into low values (0)");
}
