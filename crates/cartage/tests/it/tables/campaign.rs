//! Whole migrations under load, while cartage and its connections are killed at seeded random points.

use std::{
    io::Write,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use fastrand::Rng;
use serde_json::json;
use testkit::DynamoTable;

use super::*;

const ROWS: u64 = 20_000;

/// Starts the job again and again, and between kills cuts its connections. Returns its last run.
fn harass(world: &World, line: &str, random: &mut Rng, cut: impl Fn(&mut Rng)) -> Running {
    let line = format!("table copy {line} --follow --job job");
    for _ in 0..5 {
        let mut running = world.start(&line);
        for _ in 0..random.u32(1..4) {
            std::thread::sleep(Duration::from_millis(random.u64(50..900)));
            cut(random);
        }
        assert!(running.child.try_wait().unwrap().is_none(), "{}", running.stderr());
    }
    world.start(&format!("{line} --max-rate 1000000"))
}

/// Compares while the load goes on, kills one cutover, and lets another through.
fn finish(world: &World, line: &str, cutover: &str, random: &mut Rng) {
    wait_until(|| world.path("job/loaded.json").exists());
    world.run(&format!("table diff {line}")).exits(0);
    let killed = world.start(&format!("table cutover job {cutover}"));
    wait_until(|| killed.has_said("comparing"));
    (random.bool()).then(|| wait_until(|| killed.has_said("fencing")));
    std::thread::sleep(Duration::from_millis(random.u64(..150)));
    drop(killed);
    if status(world, "job")["cutover"] != "complete" {
        world.run(&format!("table cutover job {cutover}")).exits(0);
    }
}

/// Runs `load` over and over while `work` goes on.
fn under_load(load: impl Fn(&mut Rng) + Sync, seed: u64, work: impl FnOnce()) {
    struct Over<'a>(&'a AtomicBool);
    impl Drop for Over<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let (is_over, mut random) = (AtomicBool::new(false), Rng::with_seed(seed));
    std::thread::scope(|scope| {
        scope.spawn(|| std::iter::repeat_with(|| load(&mut random)).find(|()| is_over.load(SeqCst)));
        let _over = Over(&is_over);
        work();
    });
}

fn migrate(source: &Database, target: &Database, seed: u64, load: impl Fn(&mut Rng) + Sync) {
    let (world, line, mut random) = (World::new(), format!("{source} {target}"), Rng::with_seed(seed));
    let _reverse = Reverse(&world, "job-reverse");
    under_load(load, seed, || {
        let cut = |random: &mut Rng| _ = [source, target][random.usize(..2)].cut_connections("root");
        let running = harass(&world, &format!("{line} --batch-rows 700"), &mut random, cut);
        finish(&world, &line, "", &mut random);
        let outcomes = running.finish().exits(0).summary()["outcomes"].clone();
        assert!(outcomes["applied"].as_u64() > Some(100), "{outcomes}");
    });
    // A counter also moves for the writes that the fence refuses.
    let rows =
        |database: &Database| Vec::from_iter(database.dump(false).into_iter().filter(|line| !line.contains("setval")));
    assert!(rows(source) == rows(target), "seed {seed}");
}

#[test]
fn postgres_under_pgbench() {
    for seed in seeds(1) {
        let (scratch, source, target) =
            (World::new(), Database::on(Service::Postgres), Database::on(Service::Postgres));
        Run::of(source.program("pgbench").args(["-iq", "--foreign-keys", &source.name])).exits(0);
        source.run(&format!(
            "delete from pgbench_accounts where aid > {ROWS}; alter table pgbench_history replica identity full"
        ));
        source.run("create table churn (id int primary key, serial serial unique, body text)");
        let accounts =
            format!("\\set aid random(1, {ROWS})\n\\set delta random(-5000, 5000)\n\\set id random(1, 300)\n");
        let transfer = "begin; update pgbench_accounts set abalance = abalance + :delta where aid = :aid; update pgbench_branches set bbalance = bbalance + :delta;
                        insert into pgbench_history values (1, 1, :aid, :delta, now()); commit;";
        let churn = "insert into churn (id, body) values (:id, (select string_agg(md5(random()::text), '') from generate_series(1, :id))) on conflict do nothing;
                     update churn set id = id + 1000 + :aid where id = :id + 1 and not exists (select from churn where id = :id + 1001 + :aid);
                     delete from churn where id = :id + 2; delete from pgbench_history where aid = :id;";
        [("transfer", transfer), ("churn", churn)]
            .iter()
            .for_each(|(name, script)| scratch.write(name, accounts.clone() + &script.replace(";", ";\n")));
        migrate(&source, &target, seed, |random| {
            let mut pgbench = source.program("pgbench");
            pgbench.current_dir(scratch.path("")).args([
                "-n",
                "-c2",
                "-T1",
                "-R200",
                "-ftransfer",
                "-fchurn",
                &format!("--random-seed={}", random.u32(..)),
                &source.name,
            ]);
            Run::of(&mut pgbench);
        });
    }
}

#[test]
fn mysql_under_a_like_load() {
    for seed in seeds(1) {
        let source = mysql(&format!(
            "create table accounts (id int primary key, balance decimal(12, 2), at timestamp(6) default now(6) on update now(6));
             create table churn (k varchar(20) primary key, doc json); create table history (id int, delta int);
             insert into accounts (id, balance) select n, 0 from {}",
            numbers(ROWS)
        ));
        migrate(&source, &Database::on(Service::Mysql), seed, |random| {
            let mut client = source.client().spawn().unwrap();
            for _ in 0..30 {
                let (id, key, delta) = (random.u64(1..=ROWS), random.u32(..100), random.i32(-500..500));
                let statements = format!(
                    "begin; update accounts set balance = balance + {delta} / 100 where id = {id}; insert into history values ({key}, {delta} div 100); commit;
                     replace into churn values ('k-{key}', json_object('n', {delta})); update ignore churn set k = 'moved-{id}' where k = 'k-{}';
                     delete from churn where k = 'k-{}'; delete from history where id = {key} + 3 limit 1; do sleep(0.01);",
                    key + 1,
                    key + 2
                );
                // It ends early when its connection is cut, or it meets the fence.
                let _ = writeln!(client.stdin.as_ref().unwrap(), "{statements}");
            }
            client.wait().unwrap();
        });
    }
}

#[test]
fn dynamo_under_a_like_load() {
    for seed in seeds(1) {
        let (source, target) = (DynamoTable::create(Service::Moto, &[("id", "N")]), DynamoTable::named(Service::Moto));
        let item = |id: u32, n: u32| json!({ "id": { "N": id.to_string() }, "n": { "N": n.to_string() }, "tags": { "SS": [format!("t{n}")] } });
        (0..150).for_each(|id| source.put(item(id, 0)));
        let faults = std::sync::Arc::new(std::sync::atomic::AtomicU32::new(0));
        let left = faults.clone();
        // It applies the request, and loses the reply.
        let proxy = testkit::http::Server::proxy(&source.endpoint, move |request, pass| {
            match (pass(request), left.fetch_update(SeqCst, SeqCst, |n| n.checked_sub(1))) {
                (_, Ok(_)) => testkit::http::Response::new(500, ""),
                (response, _) => response,
            }
        });
        let (world, line, mut random) = (World::at(&proxy.url), format!("{source} {target}"), Rng::with_seed(seed));
        world.write("fence.sh", "touch fenced; until [ -e quiet ]; do sleep 0.05; done");
        world.write("lift.sh", "rm -f fenced; while [ -e quiet ]; do sleep 0.05; done");
        ["fence.sh", "lift.sh"].iter().for_each(|name| {
            std::fs::set_permissions(world.path(name), std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap()
        });
        let load = |random: &mut Rng| {
            std::thread::sleep(Duration::from_millis(60));
            if world.path("fenced").exists() {
                return world.write("quiet", "");
            }
            drop(std::fs::remove_file(world.path("quiet")));
            let key = json!({ "id": { "N": random.u32(..200).to_string() } });
            match random.u32(..3) {
                0 => source.put(item(random.u32(..200), random.u32(..))),
                1 => drop(source.call("DeleteItem", json!({ "Key": key }))),
                _ => drop(source.call("UpdateItem", json!({ "Key": key, "UpdateExpression": "ADD n :one", "ExpressionAttributeValues": { ":one": { "N": "1" } } }))),
            }
        };
        let _reverse = Reverse(&world, "job-reverse");
        under_load(load, seed, || {
            let running = harass(&world, &format!("{line} --batch-rows 10"), &mut random, |_| faults.store(2, SeqCst));
            finish(&world, &line, "--fence-command ./fence.sh --lift-command ./lift.sh", &mut random);
            running.finish().exits(0);
        });
        assert!(source.items() == target.items(), "seed {seed}");
        target.put(item(999, 1));
        wait_until(|| source.items() == target.items());
    }
}
