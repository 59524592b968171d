use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use rustix::process::Signal;
use testkit::{Bucket, Service, http::Server};

use crate::world::*;

/// A source of 60 objects whose last 20 do not come until it is opened.
fn gated_source() -> (World, Bucket, Server, Arc<AtomicBool>) {
    let (bucket, open) = (Bucket::on(Service::Minio), Arc::new(AtomicBool::new(false)));
    (0..60).for_each(|n| bucket.put(&format!("src/{}{n}", if n < 40 { "early" } else { "late" }), "data"));
    let is_open = open.clone();
    let proxy = Server::proxy(&bucket.endpoint, move |request, pass| {
        wait_until(|| !request.path().contains("/src/late") || is_open.load(SeqCst));
        pass(request)
    });
    (World::at(&proxy.url), bucket, proxy, open)
}

fn wait_for_items(world: &World, job: &str, items: u64) -> serde_json::Value {
    let status = || world.run(&format!("status {job}")).lines("summary").pop().unwrap_or_default();
    wait_until(|| status()["items"] == items);
    status()
}

#[test]
fn a_job_is_watched_interrupted_and_resumed_on_disk_or_in_a_bucket() {
    for (signal, code, in_bucket) in
        [(Signal::INT, Some(130), false), (Signal::TERM, Some(143), true), (Signal::KILL, None, true)]
    {
        let (world, bucket, proxy, open) = gated_source();
        let job = if in_bucket { bucket.url("job") } else { "job".into() };
        let line = format!("copy {} out --job {job}", bucket.url("src/"));
        let first = world.start(&line);
        let status = wait_for_items(&world, &job, 40);
        assert_eq!(
            (&status["state"], &status["items_found"], &status["all_found"]),
            (&"running".into(), &60.into(), &true.into())
        );
        world.run(&line).exits(1).says(&format!(":{}; wait for it", first.child.id()));
        first.signal(signal);
        assert_eq!(first.finish().code, code);
        world.run_plain(&format!("status {job}")).exits(0).says("stopped, pass 1: 40/60 items");

        open.store(true, SeqCst);
        bucket.put("src/added-meanwhile", "data");
        proxy.take_log();
        world.run(&format!("{line} --bwlimit 100M")).gives(0, "copied=61").says("resuming");
        assert!(!proxy.take_log().iter().any(|request| request.path().contains("early")));
        assert_eq!(world.names("out").len(), 61);
    }
}

#[test]
fn jobs_are_named_by_what_they_do_and_can_be_listed_and_pruned() {
    let world = World::new();
    world.write("src/a", "x");
    world.write("out/a", "y");
    let name = |line: &str| world.run(line).summary()["job"].as_str().unwrap().to_owned();
    let job = name("copy src out");
    assert_eq!(job, name("copy ./src/ out/ --concurrency 2 --max-rate 1000"));
    assert_ne!(job, name("copy src out --exclude b"));
    assert_eq!(world.run("jobs").lines("job").len(), 2);
    world.run_plain("jobs").says(&job).says("1 conflict");
    world
        .run_plain(&format!("status {job} --list conflict"))
        .exits(0)
        .says("conflict\ta\tthe target differs")
        .says("finished, pass 2");
    world.run("status nothing").exits(1).says("there is no job");
    for (prune, left) in [("jobs prune", 2), ("jobs prune --older 0s --dry-run", 2), ("jobs prune --older 0s", 0)] {
        world.run(prune).exits(0);
        assert_eq!(world.run("jobs").summary()["items"], left);
    }
}

#[test]
fn a_job_folder_is_not_copied_along_nor_used_for_another_job() {
    let world = World::new();
    world.write("src/a", "x");
    world.run("copy src out --job src/job").exits(0).says("this job's own folder");
    assert_eq!(world.names("out"), ["a"]);
    world.run("copy src elsewhere --job src/job").exits(2).says("it holds another job");
    world.run("copy src out --job .").exits(2);
    world.run("copy src new --job out").exits(2).says("not a job's");
    assert_eq!(world.names("out"), ["a"]);
}

#[test]
fn receipts_are_parquet_with_the_documented_columns() {
    let world = World::new();
    world.write("src/a", "123456789");
    world.run("copy src out --job job").exits(0);
    let file = world.names("job/receipts").into_iter().find(|name| name.ends_with(".parquet")).unwrap();
    let mut rows =
        rows::Records::open(std::fs::File::open(world.path("job/receipts").join(file)).unwrap(), "key").unwrap();
    let row: std::collections::BTreeMap<_, _> = rows.next().unwrap().unwrap().cells.into_iter().collect();
    assert_eq!(
        ["key", "outcome", "size", "crc32c", "targetproof"].map(|column| &row[column]),
        ["a", "copied", "9", "e3069283", "synced"]
    );
    assert!(row.contains_key("worker") && row.contains_key("time"));
}

#[test]
fn a_terminal_gets_a_bar_with_the_rate_and_the_time_left() {
    let world = World::new();
    world.write("src/a", testkit::bytes(1, 2 << 20));
    let inner = format!("stty cols 120 rows 20; {CARTAGE} copy src out --bwlimit 1M");
    Run::of(world.tool("script", "-qe /dev/null -c").arg(inner).env("TERM", "xterm"))
        .exits(0)
        .says("0/1 items")
        .says("iB/s, ")
        .says(" s left");
}

#[test]
fn a_resumed_verify_answers_for_the_target_as_it_is_now() {
    let (world, bucket, proxy, open) = gated_source();
    bucket.keys().iter().for_each(|key| world.write(key, "data"));
    let line = format!("verify src {} --deep --job job", bucket.url("src/"));
    let first = world.start(&line);
    wait_for_items(&world, "job", 40);
    drop(first);
    bucket.delete("src/early1");
    bucket.put("src/early2", "DATA");
    open.store(true, SeqCst);
    proxy.take_log();
    world.run(&line).gives(1, "different=1 missing=1 same=58");
    assert!(!proxy.take_log().iter().any(|request| request.path().contains("early3")));
}

#[test]
fn a_resumed_copy_does_not_claim_what_someone_else_put_there_meanwhile() {
    let (world, bucket, _proxy, open) = gated_source();
    let line = format!("copy {} out --job job", bucket.url("src/"));
    let first = world.start(&line);
    wait_for_items(&world, "job", 40);
    drop(first);
    world.write("out/late50", "data");
    open.store(true, SeqCst);
    world.run(&line).gives(0, "copied=59 present=1");
    bucket.put("src/late50", "newer");
    world.run(&line).gives(1, "conflict=1 present=59");
}
