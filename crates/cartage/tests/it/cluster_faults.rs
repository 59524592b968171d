//! Workers that die, drain, freeze or do not fit, and a Temporal that goes away.
#![cfg(feature = "cluster")]

use std::{collections::HashSet, time::Duration};

use rustix::process::Signal;
use serde_json::json;
use testkit::{
    Bucket, MIB, Service, bytes,
    http::{Request, Server},
};

use crate::{fleet::*, world::*};

fn parts_sent(proxy: &Server) -> Vec<u32> {
    let part = |request: Request| request.query("partNumber").filter(|_| request.is_upload())?.parse().ok();
    proxy.take_log().into_iter().filter_map(part).collect()
}

/// Returns the parts that have arrived, once there are some and their checkpoints have had time to be written.
fn some_parts(proxy: &Server) -> HashSet<u32> {
    let mut parts = HashSet::new();
    wait_until(|| (parts.extend(parts_sent(proxy)), parts.len() >= 2).1);
    std::thread::sleep(Duration::from_millis(1500));
    parts
}

#[test]
fn an_object_goes_on_from_its_parts_here_then_on_a_worker_that_dies_one_that_drains_and_here_again() {
    let bucket = Bucket::on(Service::Minio);
    let proxy = Server::watch(&bucket.endpoint);
    let (world, content) = (World::at(&proxy.url), bytes(1, 150 * MIB));
    world.write("big", &content);
    let line = format!("copy big {} --job job --part-size 5MiB --concurrency 2", bucket.url("big"));
    let (mut fleet, mut done) = (Fleet::new(&world, &["dies"], "--bwlimit 5M"), HashSet::new());
    let mut goes_on = || {
        let parts = some_parts(&proxy);
        assert!(done.is_disjoint(&parts), "parts {parts:?} came after {done:?}");
        done.extend(parts);
    };

    let here = world.start(&format!("{line} --bwlimit 5M"));
    goes_on();
    drop((here, proxy.take_log()));
    let submitted = fleet.submit(&line);
    goes_on();
    drop((fleet.workers.remove("dies"), proxy.take_log()));
    fleet.add("drains", "--bwlimit 5M");
    goes_on();
    let draining = fleet.workers.remove("drains").unwrap();
    draining.signal(Signal::TERM);
    draining.finish().exits(0);
    assert_eq!(status(&world, "job")["state"], "waiting");

    world.run(&line).gives(0, "copied=1");
    assert!(parts_sent(&proxy).iter().all(|part| !done.contains(part)));
    assert_eq!(submitted.finish().exits(3).summary()["state"], "stopped");
    assert!(bucket.bytes("big") == content && bucket.uploads().is_empty());
}

#[test]
fn a_worker_that_wakes_up_cannot_touch_the_file_or_the_receipts_of_its_successor() {
    let world = World::new();
    let (mut fleet, content) = (Fleet::new(&world, &["frozen"], "--bwlimit 8M"), bytes(2, 96 * MIB));
    world.write("src/big", &content);
    let submitted = fleet.submit("copy src dst --job job --part-size 5MiB --concurrency 2");
    wait_until(|| status(&world, "job")["bytes_per_second"].as_u64() > Some(0));
    std::thread::sleep(Duration::from_secs(3));
    fleet.workers["frozen"].signal(Signal::STOP);
    fleet.add("successor", "");
    submitted.finish().gives(0, "copied=1");

    // What the frozen worker reads from now on is not what was proven.
    std::fs::OpenOptions::new()
        .write(true)
        .open(world.path("src/big"))
        .and_then(|mut file| std::io::Write::write_all(&mut file, &bytes(3, 96 * MIB)))
        .unwrap();
    let stamp = || std::fs::metadata(world.path("dst/big")).unwrap().modified().unwrap();
    let (before, frozen) = (stamp(), fleet.workers.remove("frozen").unwrap());
    frozen.signal(Signal::CONT);
    wait_until(|| frozen.has_said("taken the job over"));
    frozen.signal(Signal::TERM);
    frozen.finish().exits(0);
    assert!(world.tree("dst") == [("big".into(), content)].into() && stamp() == before, "{:?}", world.names("dst"));
    assert_eq!(receipts(&world, "job"), [["big", "copied", "successor"].map(String::from)]);
    world.run("status job").gives(0, "copied=1").says("finished");
}

#[test]
fn a_temporal_that_has_lost_its_database_is_told_again() {
    let world = World::new();
    let (mut fleet, files) =
        (Fleet::new(&world, &["a"], "--bwlimit 1M --batches 1"), write_files(&world, "src", 64, MIB / 8));
    let submitted = fleet.submit("copy src dst --job job");
    wait_until(|| status(&world, "job")["items"].as_u64() > Some(0));
    fleet.temporal.kill();
    fleet.temporal.lose_database();
    fleet.temporal.revive();
    submitted.finish().gives(0, "copied=64");
    assert_eq!(world.tree("dst"), files);
}

#[test]
fn a_worker_that_does_not_fit_says_why_and_leaves_the_job_to_one_that_does() {
    let (world, bucket) = World::with_bucket(Service::Minio);
    let mut fleet = Fleet::new(&world, &[], "");
    let mut astray = fleet.command("astray", "");
    fleet.start("astray", astray.env("AWS_ENDPOINT_URL", Service::Moto.endpoint()));
    write_files(&world, "src", 3, 10);
    let submitted = fleet.submit(&format!("copy src {} --job job", bucket.url("dst/")));
    wait_until(|| {
        submitted.has_said("worker astray: the job is") && submitted.has_said("give the worker the same endpoints")
    });
    fleet.add("fits", "");
    submitted.finish().gives(0, "copied=3");

    let has_refused = |text: &str| fleet.workers.values().any(|worker| worker.has_said(text));
    let start = |protocol: u32, job: String| {
        let header =
            json!({ "protocol": protocol, "sender": "9.0.0", "job": job, "patience_millis": 5000 }).to_string();
        fleet.temporal.ask(&[
            "workflow",
            "start",
            "--type",
            "cartage-job",
            "--task-queue",
            "cartage-jobs",
            "--input",
            &header,
        ]);
    };
    start(99, "whatever a later version sends".into());
    wait_until(|| has_refused("refused a job from cartage 9.0.0 (protocol 99)"));
    world.write("later/cluster/submission.json", r#"{"format": 99}"#);
    start(
        1,
        json!({ "submission": "x", "location": world.path("later"), "is_anonymous": false, "requester_pays": false })
            .to_string(),
    );
    wait_until(|| has_refused("the job is in format 99, and this cartage reads format 1; upgrade cartage"));
}

#[test]
fn a_worker_with_a_disk_of_its_own_at_the_same_path_moves_nothing() {
    let world = World::new();
    let (mut fleet, files) = (Fleet::new(&world, &[], ""), write_files(&world, "in/src", 3, 10));
    std::fs::create_dir(world.path("out")).unwrap();
    let submitted = fleet.submit("move in/src out/dst --job job");
    for (hidden, inside) in [("out", "dst"), ("in", "src")] {
        let script = format!(
            "mount -t tmpfs none {hidden} && mkdir {hidden}/{inside} && exec {CARTAGE} worker --cluster {}",
            fleet.temporal.url()
        );
        fleet.start("astray", world.tool("unshare", "--user --map-root-user --mount sh -c").arg(script));
        let refusal = format!("{hidden}/{inside}/ is not the folder here");
        wait_until(|| status(&world, "job")["error"].as_str().is_some_and(|error| error.contains(&refusal)));
        fleet.workers.clear();
    }
    assert_eq!(world.tree("in/src"), files);
    fleet.add("fits", "");
    submitted.finish().gives(0, "copied=3");
    assert!(world.tree("out/dst") == files && status(&world, "job")["error"].is_null());
}

#[test]
fn one_worker_with_wrong_keys_holds_nothing_up_and_a_fault_of_all_is_kept_for_those_who_were_away() {
    let (world, bucket) = World::with_bucket(Service::Minio);
    let (mut fleet, files) =
        (Fleet::new(&world, &["good"], "--batches 1 --bwlimit 1M"), write_files(&world, "src", 12, MIB));
    let mut bad = fleet.command("bad", "--bwlimit 1M");
    fleet.start("bad", bad.env("AWS_SECRET_ACCESS_KEY", "wrong"));
    fleet.run(&format!("copy src {} --job job", bucket.url("dst/"))).gives(0, "copied=12").says("worker bad: ");
    assert!(beneath(&bucket, "dst/") == files && fleet.workers["bad"].has_said("failed: "));

    fleet.workers.remove("bad");
    fleet.run("copy src s3://no-such-bucket/ --job lost --detach").exits(0);
    wait_until(|| status(&world, "lost")["state"] == "stopped");
    world.run_plain("status lost").says("error: task 0 keeps failing: worker good: ").says("no-such-bucket");
}
