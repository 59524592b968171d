//! Jobs on a real Temporal server, with nothing going wrong.
#![cfg(feature = "cluster")]

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use testkit::{
    ACCESS_KEY, Authority, Gateway, MIB, SECRET_KEY, Service, generator,
    http::{Request, Server},
};

use crate::{fleet::*, world::*};

#[test]
fn every_kind_of_job_runs_on_workers_and_prints_what_it_would_here() {
    let (world, bucket) = World::with_bucket(Service::Minio);
    let (fleet, files) = (Fleet::new(&world, &["a", "b"], ""), write_files(&world, "src", 30, 1000));
    let (at, job) = (|prefix| bucket.url(prefix), |name| format!("--job {}", bucket.url(&format!("jobs/{name}"))));

    let copied = fleet.run(&format!("copy src {} {}", at("copy/"), job("copy"))).gives(0, "copied=30");
    assert_eq!((copied.proofs("0/0"), beneath(&bucket, "copy/")), ("unchanged checked-crc32c".into(), files.clone()));
    fleet.run(&format!("copy src {} {}", at("copy/"), job("copy"))).gives(0, "present=30");
    bucket.put("copy/stray", "x");
    fleet.run(&format!("verify src {} {}", at("copy/"), job("verify"))).gives(1, "extra=1 same=30");
    fleet.run(&format!("sync src {} --delete {}", at("copy/"), job("sync"))).gives(0, "deleted=1 present=30");
    fleet.run(&format!("pack src {} {}", at("pack/"), job("pack"))).exits(0);
    fleet.run(&format!("unpack {} unpacked", at("pack/"))).gives(0, "copied=30");
    let moved = fleet.run(&format!("move unpacked {} {}", at("moved/"), job("move"))).gives(0, "copied=30");
    assert_eq!((&moved.summary()["release"]["outcomes"]["released"], world.names("unpacked").len()), (&30.into(), 0));
    assert_eq!(beneath(&bucket, "moved/"), files);

    let plan = at("jobs/plan");
    assert_eq!(
        fleet.run(&format!("plan src {} --wave-objects 12 --job {plan}", at("waves/"))).exits(0).summary()["waves"],
        3
    );
    fleet.run(&format!("copy --plan {plan}")).gives(0, "copied=30");
    fleet.run(&format!("release {plan} --dry-run")).gives(0, "would-release=30");
    fleet.run(&format!("release {plan}")).gives(0, "released=30");
    assert_eq!((beneath(&bucket, "waves/"), world.names("src").len()), (files, 0));

    world.write("inbox/first", "1");
    let watching = fleet.submit("copy inbox outbox --watch --settle 0.1 --watch-interval 0.2 --job watch");
    wait_until(|| watching.has_said(r#""key":"first""#));
    world.write("inbox/second", "2");
    wait_until(|| watching.has_said(r#""key":"second""#));
    world.run("stop watch").exits(0);
    watching.finish().gives(3, "copied=2");
}

#[test]
fn listing_is_spread_over_workers_who_use_their_own_keys_and_tell_temporal_no_name() {
    let slow = |request: &Request| (std::thread::sleep(Duration::from_millis(50)), generator::answer(request)).1;
    let source = Server::start(slow);
    let world = World::at(&source.url);
    let mut fleet = Fleet::new(&world, &[], "");
    for name in ["first", "second"] {
        let mut command = fleet.command(name, "--batches 2");
        fleet.start(name, command.env("AWS_ACCESS_KEY_ID", name));
    }
    let planned = fleet.run("plan s3://keys-60000/ out --job plan").exits(0);
    assert_eq!(planned.summary()["items"], 60_000);
    let signer = |request: Request| Some(request.header("authorization")?.split(['=', '/']).nth(1)?.to_owned());
    let listers: BTreeSet<_> = source.take_log().into_iter().filter(Request::is_listing).filter_map(signer).collect();
    assert_eq!(listers, ["first", "second"].map(String::from).into());

    let told = fleet.temporal.database();
    let has = |text: &str| told.windows(text.len()).any(|window| window == text.as_bytes());
    assert!(
        has("cartage-round") && ["events/2026", "keys-60000", ACCESS_KEY, SECRET_KEY].iter().all(|text| !has(text))
    );
}

#[test]
fn the_submitter_may_leave_and_attach_again_and_workers_may_come_later() {
    let world = World::new();
    let (mut fleet, files) = (Fleet::new(&world, &[], ""), write_files(&world, "src", 24, MIB / 4));
    let line = "copy src dst --job job";
    assert_eq!(fleet.run(&format!("{line} --detach")).exits(0).summary()["state"], "submitted");
    assert_eq!(status(&world, "job")["state"], "waiting");
    fleet.run(&format!("{line} --overwrite")).exits(1).says("is running another command for this job");

    let mut elsewhere =
        world.command(&format!("copy src dst --job {} --detach {}", world.path("other").display(), fleet.flags()));
    Run::of(&mut elsewhere).exits(0);
    world.write("elsewhere/src/a", "a");
    Run::of(elsewhere.current_dir(world.path("elsewhere"))).exits(1).says("is running another command for this job");
    world.run("stop other").exits(0);
    assert_eq!(world.run("attach other").exits(3).summary()["state"], "stopped");

    let attached = fleet.submit(line);
    wait_until(|| attached.has_said("waiting for a worker"));
    assert_eq!(attached.interrupt().exits(130).summary()["state"], "detached");
    ["a", "b", "c"].iter().for_each(|name| fleet.add(name, "--bwlimit 512k --batches 1"));
    world.run(line).exits(1).says("the job is being run by");
    world.run("attach job").gives(0, "copied=24");
    assert_eq!((world.tree("dst"), workers_of(&world, "job").len()), (files, 3));
    world.run("attach job").gives(0, "copied=24");
}

#[test]
fn pause_stop_and_limits_hold_for_the_fleet_as_a_whole() {
    let world = World::new();
    // Their own caps are far above the job's limit, and only make the batches small enough to share.
    let fleet = Fleet::new(&world, &["a", "b", "c"], "--bwlimit 2M --batches 1");
    let (files, landed) = (write_files(&world, "src", 400, MIB / 16), || {
        world.tree("dst").into_keys().filter(|name| !name.contains("tmp") && !name.ends_with('/')).count()
    });
    let (start, running) = (Instant::now(), fleet.submit("copy src dst --job job --bwlimit 1M"));
    wait_until(|| landed() >= 96);
    assert!(start.elapsed() > Duration::from_secs(5), "6 MiB in {:?}", start.elapsed());

    let settled = || {
        wait_until(|| (landed(), std::thread::sleep(Duration::from_secs(2))).0 == landed());
        landed()
    };
    world.run("pause job").exits(0);
    let paused = settled();
    assert_eq!(status(&world, "job")["state"], "paused");
    world.run("resume job").exits(0);
    wait_until(|| landed() > paused);
    world.run("stop job").exits(0);
    assert_eq!(running.finish().exits(3).summary()["state"], "stopped");
    assert!(settled() < files.len());

    world.run("throttle job --bwlimit off").exits(0);
    world.run("resume job").gives(0, "copied=400");
    assert_eq!(world.tree("dst"), files);
}

#[test]
fn tls_a_client_certificate_and_an_api_key_are_each_needed_and_each_work() {
    let (world, authority) = (World::new(), Authority::generate());
    let fleet = Fleet::new(&world, &[], "");
    let gateway = Gateway::start(&fleet.temporal, &authority, "the-api-key");
    testkit::write_tree(
        &world.path(""),
        [("ca.pem", authority.root_pem), ("me.pem", authority.certificate_pem), ("me.key", authority.key_pem)],
    );
    let variables = [
        ("TEMPORAL_TLS_SERVER_CA_CERT_PATH", "ca.pem"),
        ("TEMPORAL_TLS_CLIENT_CERT_PATH", "me.pem"),
        ("TEMPORAL_TLS_CLIENT_KEY_PATH", "me.key"),
        ("TEMPORAL_API_KEY", "the-api-key"),
    ];
    let start = |line: &str, without: &str| {
        let mut command = world.command(&format!("{line} --cluster temporals://127.0.0.1:{}", gateway.port));
        world.spawn(command.envs(variables.into_iter().filter(|(name, _)| !name.contains(without))))
    };
    write_files(&world, "src", 3, 10);
    start("worker", "SERVER_CA").finish().exits(1).says("invalid peer certificate");
    start("worker", "CLIENT").finish().exits(1).says("cannot reach temporals://").hides("the-api-key");
    start("copy src dst", "API_KEY").finish().exits(1).says("wrong key");
    let _worker = start("worker", "nothing");
    start("copy src dst", "nothing").finish().gives(0, "copied=3");
    assert!(!world.has_stored("the-api-key"));
}

#[test]
fn what_workers_cannot_be_given_is_refused_before_anything_is_submitted() {
    let world = World::new();
    world.write("src/a", "a");
    let refused =
        |line: &str, cause: &str| world.run(&format!("{line} --cluster temporal://127.0.0.1:9")).exits(2).says(cause);
    refused("copy - dst/a", "no stream, no program");
    refused("copy src dst --transform cat", "no stream, no program");
    refused("copy src dst --max-bytes 1M", "cannot be used with");
    world.run("worker --cluster temporal://me:hunter2@127.0.0.1:9").exits(2).says("TEMPORAL_API_KEY").hides("hunter2");
}

#[test]
fn the_manual_starts_three_workers_as_it_is_written() {
    let page = std::fs::read_to_string(repository().join("docs/cluster.md")).unwrap();
    let block = page.split("```sh\n").nth(2).unwrap().split("```").next().unwrap();
    let world = World::new();
    let (fleet, files) = (Fleet::new(&world, &[], ""), write_files(&world, "photos", 5, 100));
    let folder = std::path::Path::new(CARTAGE).parent().unwrap().display();
    let mut shell = world.tool("bash", "-euc");
    shell
        .arg(format!("PATH={folder}:$PATH; trap 'kill $(jobs -p); wait' EXIT; {block}"))
        .env("CLUSTER", fleet.temporal.url());
    world.spawn(&mut shell).finish().exits(0).says("finished: 5 items");
    assert_eq!(world.tree("backup"), files);
}

#[test]
fn dates_mean_what_they_did_to_the_user_and_a_deadline_that_has_passed_stops_nothing() {
    let world = World::new();
    let mut fleet = Fleet::new(&world, &[], "");
    let mut command = fleet.command("west", "");
    fleet.start("west", command.env("TZ", "<-10>10"));
    for (name, millis) in [("src/before", 30 * 60_000), ("src/after", 90 * 60_000)] {
        world.write(name, "x");
        world.set_time(name, 86_400_000 + millis);
    }
    let line = format!("copy src dst --older 1970-01-02T06:00 --deadline 2001-01-01 {}", fleet.flags());
    world.spawn(world.command(&line).env("TZ", "<+05>-5")).finish().gives(0, "copied=1");
    assert_eq!(world.names("dst"), ["before"]);
}
