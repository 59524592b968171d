//! What a copy may write over.

use std::fs;

use testkit::{Bucket, Service, http::Server};

use crate::world::*;

#[test]
fn only_what_this_job_wrote_is_replaced_unasked() {
    for service in Service::PLAIN {
        let (world, bucket) = World::with_bucket(service);
        let line = format!("copy src {}", bucket.url(""));
        ["ours", "theirs", "edited", "equal"].iter().for_each(|name| world.write(&format!("src/{name}"), "one"));
        bucket.put("theirs", "own");
        bucket.put("equal", "one");
        world.run(&line).gives(1, "conflict=1 copied=2 present=1");
        world.run(&line).gives(1, "conflict=1 present=3");
        bucket.put("edited", "own");
        ["ours", "edited", "equal"].iter().for_each(|name| world.write(&format!("src/{name}"), "two"));
        world.run(&line).gives(1, "conflict=3 copied=1");
        assert_eq!(["ours", "theirs", "edited", "equal"].map(|key| bucket.bytes(key)), ["two", "own", "own", "one"]);
        world.run(&format!("{line} --overwrite")).gives(0, "copied=3 present=1");
        assert!(bucket.contents() == world.tree("src"));
    }
}

#[test]
fn a_change_that_keeps_size_and_time_is_copied_and_a_lost_target_comes_back() {
    let world = World::new();
    for content in ["one", "two"] {
        world.write("src/a", content);
        world.set_time("src/a", 1_000_000_000_000);
        world.run("copy src out").gives(0, "copied=1");
    }
    fs::remove_file(world.path("out/a")).unwrap();
    world.run("copy src out").gives(0, "copied=1");
    assert_eq!(world.read("out/a"), b"two");
}

#[test]
fn update_goes_by_the_files_times_at_the_precision_that_both_have() {
    let (world, bucket) = World::with_bucket(Service::Minio);
    for (name, millis) in [("same-second", 7_326), ("older", 6_000), ("newer", 8_000), ("equal", 7_326)] {
        world.write(&format!("src/{name}"), "ours");
        world.set_time(&format!("src/{name}"), 1_000_000_000_000 + millis);
        bucket.put_with(name, if name == "equal" { "ours" } else { "them" }, &[("x-amz-meta-mtime", "1000000007")]);
    }
    let run = world.run(&format!("copy src {} --update", bucket.url(""))).gives(0, "copied=1 present=1 skipped=2");
    assert_eq!((run.field("newer", "outcome"), bucket.bytes("same-second")), ("copied".into(), "them".into()));
}

#[test]
fn a_second_drive_in_the_same_place_does_not_replace_the_first_ones_copy() {
    let world = World::new();
    let swap = |away: &str, back: &str| {
        fs::rename(world.path("mnt"), world.path(away)).unwrap();
        fs::rename(world.path(back), world.path("mnt")).unwrap();
    };
    world.write("mnt/photo", "first");
    world.write("second/photo", "other");
    world.write("second/new", "x");
    world.run("copy mnt out").gives(0, "copied=1");
    swap("first", "second");
    world.run("copy mnt out").gives(1, "conflict=1 copied=1");
    assert_eq!(world.read("out/photo"), b"first");
    swap("second", "first");
    world.write("mnt/photo", "first, edited");
    world.run("copy mnt out").gives(0, "copied=1");
}

#[test]
fn merged_sources_never_write_over_each_other() {
    let world = World::new();
    for (name, content) in [("a/x", "from a"), ("b/x", "from b"), ("a/y", "same"), ("b/y", "same")] {
        world.write(name, content);
    }
    world.run("copy a b out --merge --overwrite").gives(1, "conflict=1 copied=2 present=1").says("an earlier source");
    world.run("copy a/x b/x files --overwrite").gives(1, "conflict=1 copied=1");
    assert_eq!([world.read("out/x"), world.read("files/x")], [b"from a"; 2]);
}

#[test]
fn a_target_that_appears_after_the_listing_is_not_lost() {
    for (service, size) in [(Service::Minio, 10), (Service::Moto, 10), (Service::Seaweed, 9 << 20)] {
        let bucket = Bucket::on(service);
        let rival = bucket.clone();
        let proxy = Server::proxy(&bucket.endpoint, move |request, pass| {
            if request.method == "PUT" && !request.target.contains("probe") {
                rival.put("a", "theirs");
            }
            pass(request)
        });
        let world = World::at(&proxy.url);
        world.write("src/a", testkit::bytes(1, size));
        world.run(&format!("copy src {}", bucket.url(""))).gives(1, "conflict=1");
        assert_eq!((bucket.bytes("a"), bucket.keys().len(), bucket.uploads().len()), ("theirs".into(), 1, 0));
    }
}

#[test]
fn deep_mends_a_target_that_has_rotted_unseen() {
    let bucket = Bucket::on(Service::Minio);
    let rot = Server::proxy(&bucket.endpoint, |request, pass| {
        match request.is_download() && request.path().ends_with("bad") {
            true => pass(request).with_body("ROT"),
            false => pass(request),
        }
    });
    let (world, line) = (World::at(&rot.url), format!("copy src {}", bucket.url("")));
    ["src/good", "src/bad"].iter().for_each(|name| world.write(name, "one"));
    world.run(&line).gives(0, "copied=2");
    assert_eq!(world.run(&format!("{line} --deep")).gives(0, "copied=1 present=1").field("bad", "outcome"), "copied");
}
