use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use testkit::{Bucket, Service, bytes, http::Server};

use crate::world::*;

#[test]
fn a_job_in_a_bucket_is_paused_throttled_stopped_and_resumed_from_elsewhere() {
    let (world, elsewhere) = (World::new(), World::new());
    let [to, jobs] = [(); 2].map(|()| Bucket::on(Service::Minio));
    (0..1000).for_each(|n| world.write(&format!("src/{n}"), bytes(n, 100)));
    let job = jobs.url("j");
    let copying = world.start(&format!("copy src {} --job {job} --max-rate 10", to.url("")));
    wait_until(|| to.keys().len() > 5);
    elsewhere.run(&format!("pause {job}")).exits(0);
    let held = || {
        let before = to.keys().len();
        std::thread::sleep(Duration::from_millis(1500));
        to.keys().len() == before
    };
    wait_until(held);
    let at_pause = to.keys().len();
    elsewhere.run(&format!("resume {job}")).exits(0);
    wait_until(|| to.keys().len() > at_pause);
    elsewhere.run(&format!("stop {job}")).exits(0);
    assert_eq!(copying.finish().exits(3).summary()["state"], "stopped");
    assert!(to.keys().len() < 1000);
    elsewhere.run(&format!("throttle {job} --max-rate off")).exits(0);
    elsewhere.run(&format!("resume {job}")).gives(0, "copied=1000");
    assert!(to.contents() == world.tree("src"));
}

#[test]
fn a_byte_budget_is_never_passed_and_each_run_goes_on_from_the_last() {
    let (world, from) = World::with_bucket(Service::Minio);
    (0..10).for_each(|n| from.put(&format!("k{n}"), bytes(n, 1000)));
    let read_bytes = Arc::new(AtomicUsize::new(0));
    let counter = read_bytes.clone();
    let source = Server::proxy(&from.endpoint, move |request, pass| {
        let response = pass(request);
        counter.fetch_add(if request.path().contains("/k") { response.body.len() } else { 0 }, SeqCst);
        response
    });
    let line = format!("copy {} out --src-endpoint {} --max-bytes 6500", from.url(""), source.url);
    world.run(&line).exits(3).says("budget");
    assert_eq!(read_bytes.load(SeqCst), 6000);
    world.run(&line).gives(0, "copied=10");
    assert!(world.tree("out") == from.contents());
}

/// At the first limit the requests that are already waiting would take longer than the test waits.
#[test]
fn a_raised_limit_frees_the_requests_that_are_waiting() {
    let (world, from) = World::with_bucket(Service::Minio);
    (0..40).for_each(|n| from.put(&format!("k{n}"), "x"));
    let copying = world.start(&format!("copy {} out/ --job j --max-rate 2", from.url("")));
    wait_until(|| !world.tree("out").is_empty());
    world.run("throttle j --max-rate 0.001").exits(0);
    std::thread::sleep(Duration::from_millis(1500));
    world.run("throttle j --max-rate off").exits(0);
    copying.finish().gives(0, "copied=40");
}
