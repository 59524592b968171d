use testkit::{Bucket, Service, http::Server};

use crate::world::*;

#[test]
fn only_a_source_that_is_unchanged_and_still_in_the_target_is_deleted() {
    let (world, to) = World::with_bucket(Service::Minio);
    for name in ["sound", "changed", "lost", "replaced"] {
        world.write(&format!("src/{name}"), "before");
        world.set_time(&format!("src/{name}"), 1000);
    }
    world.run(&format!("copy src {} --job j", to.url(""))).gives(0, "copied=4");
    world.write("src/changed", "after!");
    world.set_time("src/changed", 1000);
    world.write("src/new", "never copied");
    to.delete("lost");
    to.put("replaced", "other!");
    world.run("release j --after 1d").gives(0, "waiting=4");
    world.run("release j --dry-run").gives(1, "kept=3 would-release=1");
    assert_eq!(world.names("src").len(), 5);
    let run = world.run("release j").gives(1, "kept=3 released=1");
    assert!(
        run.field("changed", "reason").contains("it has changed") && run.field("lost", "reason").contains("missing")
    );
    assert_eq!(world.names("src"), ["changed", "lost", "new", "replaced"]);
}

#[test]
fn a_source_with_no_checksum_is_read_twice_before_it_is_deleted() {
    let (world, from) = World::with_bucket(Service::Minio);
    from.enable_versioning();
    from.put("sound", "right");
    from.put("misread", "right");
    let has_erred = std::sync::atomic::AtomicBool::new(false);
    let (signer, md5) = (from.clone(), testkit::md5_hex(b"right"));
    let source = Server::proxy(&from.endpoint, move |request, pass| {
        let mut request = request.clone();
        request.headers.remove("if-match");
        let mut response = pass(&signer.signed(request.clone())).with("etag", "\"opaque\"");
        response.body = response.text().replace(&md5, "opaque").into();
        if request.method == "GET" {
            response.headers.remove("content-length");
        }
        let is_read = request.method == "GET" && request.path().ends_with("/misread") && response.body == "right";
        if is_read && !has_erred.swap(true, std::sync::atomic::Ordering::SeqCst) {
            response.body = "wrong".into();
        }
        response
    });
    let run = world.run(&format!("move {} out --src-endpoint {}", from.url(""), source.url)).gives(0, "copied=2");
    assert_eq!(
        (run.field("misread", "source_proof"), world.read("out/misread")),
        ("second-read".into(), b"right".into())
    );
    assert_eq!((from.keys(), &run.summary()["still_billed_bytes"]), (Vec::new(), &10.into()));
    // A file is read once by the copy, and again by the release, as a budget shows.
    world.run("copy out/sound further/ --job j").exits(0);
    world.run("release j --max-bytes 4").exits(3).says("of 5 bytes");
    world.run("release j --max-bytes 5").gives(0, "released=1");
}

#[test]
fn a_store_that_could_lose_a_newer_write_is_not_moved_from_without_the_users_word() {
    let (world, from) = World::with_bucket(Service::Minio);
    from.put("k", "x");
    let signer = from.clone();
    let source = Server::proxy(&from.endpoint, move |request, pass| {
        let mut request = request.clone();
        request.headers.remove("if-match");
        pass(&signer.signed(request))
    });
    let line = format!("move {} out --src-endpoint {}", from.url(""), source.url);
    world.run(&line).exits(2).says("--source-idle");
    world.run(&format!("{line} --source-idle")).gives(0, "copied=1");
    assert_eq!((from.keys().len(), world.read("out/k")), (0, b"x".to_vec()));
}

#[test]
fn a_move_onto_itself_deletes_nothing() {
    let (world, bucket) = (World::new(), Bucket::on(Service::Minio));
    bucket.put("k", "x");
    let alias = Server::watch(&bucket.endpoint);
    let run = world.run(&format!("move {0} {0} --source-idle --dst-endpoint {1}", bucket.url(""), alias.url));
    assert_eq!((run.code, bucket.keys()), (Some(2), vec!["k".to_owned()]));
    world.write("src/a", "a");
    std::os::unix::fs::symlink("src", world.path("link")).unwrap();
    world.run("move src link").exits(2);
    assert_eq!(world.names("src"), ["a"]);
}

#[test]
fn every_name_of_a_file_is_released() {
    let world = World::new();
    world.write("src/0", "linked");
    (1..30).for_each(|n| std::fs::hard_link(world.path("src/0"), world.path(&format!("src/{n}"))).unwrap());
    world.run("move src out").gives(0, "copied=30");
    assert_eq!(world.names("src"), [""; 0]);
}

#[test]
fn a_wave_whose_released_copy_is_lost_is_not_verified() {
    let world = World::new();
    ["src/a", "src/b"].into_iter().for_each(|name| world.write(name, "x"));
    world.run("plan src out --job j").exits(0);
    world.run("move --plan j").gives(0, "copied=2");
    world.run("copy --plan j --wave 1").gives(0, "released=2");
    std::fs::remove_file(world.path("out/a")).unwrap();
    assert_eq!(world.run("copy --plan j --wave 1").gives(1, "failed=1 released=1").lines("wave")[0]["verified"], false);
}

#[test]
fn the_markers_of_a_release_are_not_copied_as_history() {
    let (world, [from, to]) = (World::new(), [(); 2].map(|()| Bucket::with_object_lock(Service::Minio)));
    ["first", "second"].into_iter().for_each(|content| from.put("k", content));
    let line = format!("move {} {} --all-versions", from.url(""), to.url(""));
    world.run(&line).gives(0, "copied=2");
    for _ in 0..2 {
        world.run(&line).gives(0, "present=2 skipped=1");
    }
    assert_eq!((from.keys().len(), to.bytes("k")), (0, "second".into()));
}

#[test]
fn a_stopped_release_is_not_dropped_by_resume() {
    let (world, to) = World::with_bucket(Service::Minio);
    (0..200).for_each(|n| world.write(&format!("src/{n}"), "x"));
    world.run(&format!("copy src {} --job j", to.url(""))).exits(0);
    let releasing = world.start("release j --max-rate 10");
    wait_until(|| std::fs::read_dir(world.path("src")).unwrap().count() < 195);
    world.run("stop j").exits(0);
    releasing.finish().exits(3);
    world.run("resume j").exits(2).says("run `cartage release` again");
    world.run("release j").gives(0, "released=200");
}
