use testkit::{
    Bucket, Fault, MIB, Service, bytes,
    http::{Request, Server},
};

use crate::world::*;

#[test]
fn each_difference_gets_its_mark() {
    for service in Service::PLAIN {
        let (world, bucket) = World::with_bucket(service);
        ["same", "bytes", "size", "missing"].iter().for_each(|name| world.write(&format!("src/{name}"), "one"));
        [("same", "one"), ("bytes", "two"), ("size", "three"), ("extra", "x")]
            .iter()
            .for_each(|(key, body)| bucket.put(key, body));
        for deep in ["", "--deep"] {
            let line = format!("verify src {} {deep}", bucket.url(""));
            world.run(&line).gives(1, "different=2 extra=1 missing=1 same=1");
            assert!(
                world.run_plain(&line).exits(1).stdout.starts_with("* bytes\n- extra\n+ missing\n* size\nfinished")
            );
        }
        world.run(&format!("verify src {} --include same", bucket.url(""))).gives(0, "same=1");
        world.run(&format!("verify src/bytes {}", bucket.url("same"))).gives(0, "same=1");
    }
}

#[test]
fn the_same_bytes_in_25_parts_and_in_50_are_the_same() {
    let (world, bucket) = World::with_bucket(Service::Minio);
    let data = bytes(1, 250 * MIB);
    bucket.put_parts("25/k", data.chunks(10 * MIB), &[]);
    bucket.put_parts("50/k", data.chunks(5 * MIB), &[]);
    let run = world.run(&format!("verify {} {}", bucket.url("25"), bucket.url("50"))).gives(0, "same=1");
    assert_eq!(run.proofs("k"), "md5-of-parts read");
}

#[test]
fn other_bytes_of_the_same_size_in_parts_are_different() {
    for service in Service::PLAIN {
        let (world, bucket) = World::with_bucket(service);
        let mut data = bytes(1, 12 * MIB);
        world.write("disk/k", &data);
        bucket.put_parts("a/k", data.chunks(5 * MIB), &[]);
        bucket.put_parts("uneven/k", [&data[..5 * MIB + 1], &data[5 * MIB + 1..]], &[]);
        data[7 * MIB] ^= 1;
        bucket.put_parts("b/k", data.chunks(5 * MIB), &[]);
        for source in [bucket.url("a"), "disk".into()] {
            world.run(&format!("verify {source} {}", bucket.url("b"))).gives(1, "different=1");
            world.run(&format!("verify {source} {}", bucket.url("uneven"))).gives(0, "same=1");
        }
    }
}

#[test]
fn checksums_spare_the_download_and_deep_finds_what_they_hide() {
    let bucket = Bucket::on(Service::Minio);
    let rot = Server::proxy(&bucket.endpoint, |request, pass| match request.is_download() {
        true => Fault::FlipResponseBit.strike(request, pass, &mut fastrand::Rng::with_seed(1)),
        false => pass(request),
    });
    let world = World::at(&rot.url);
    world.write("src/small", "x");
    world.write("src/large", bytes(1, 11 * MIB));
    Run::of(&mut world.tool("rclone", &format!("copy src {} --s3-upload-cutoff 5M", rclone_remote(&bucket)))).exits(0);
    world.run(&format!("verify src {}", bucket.url(""))).gives(0, "same=2");
    assert!(!rot.take_log().iter().any(Request::is_download));
    world.run(&format!("verify src {} --deep", bucket.url(""))).gives(1, "different=2");
}

#[test]
fn a_checksum_that_the_store_only_repeats_is_no_proof() {
    let (from, to) = (Bucket::on(Service::Minio), Bucket::on(Service::Minio));
    from.put("k", "right");
    to.put("k", "wrong");
    let echo = Server::proxy(&from.endpoint, |request, pass| pass(request).with("x-amz-checksum-crc32c", "AAAAAA=="));
    let line = format!("verify {} {} --src-opaque-etags --dst-opaque-etags", from.url(""), to.url(""));
    World::at(&echo.url).run(&line).gives(1, "different=1");
}

#[test]
fn one_damaged_read_raises_no_false_alarm() {
    let bucket = Bucket::on(Service::Minio);
    bucket.put("k", "content");
    let first = std::sync::Once::new();
    let proxy = Server::proxy(&bucket.endpoint, move |request, pass| {
        let mut response = pass(request);
        if request.is_download() {
            first.call_once(|| response.body = "CONTENT".into());
        }
        response
    });
    let world = World::at(&proxy.url);
    world.write("src/k", "content");
    world.run(&format!("verify src {} --deep", bucket.url(""))).gives(0, "same=1");
}

#[test]
fn two_folders_are_compared_by_reading() {
    let world = World::new();
    [("a/x", "one"), ("b/x", "two"), ("a/y", "same"), ("b/y", "same")]
        .iter()
        .for_each(|(name, content)| world.write(name, content));
    assert_eq!(world.run("verify a b").gives(1, "different=1 same=1").proofs("y"), "read read");
}

#[test]
fn a_place_is_not_a_copy_of_itself() {
    let (world, bucket) = World::with_bucket(Service::Minio);
    world.write("a/x", "x");
    std::os::unix::fs::symlink("a", world.path("b")).unwrap();
    bucket.put("p/x", "x");
    for line in ["a b".into(), "a/x b/x".into(), format!("{0} {0}/", bucket.url("p"))] {
        world.run(&format!("verify {line}")).exits(2).says("is the source");
    }
}
