use std::time::{Duration, UNIX_EPOCH};

use testkit::{Bucket, MIB, Service, bytes, http::Server};

use crate::world::*;

const HEADERS: [(&str, &str); 8] = [
    ("content-type", "application/x-report; charset=utf-8"),
    ("content-encoding", "gzip"),
    ("content-language", "en-GB"),
    ("content-disposition", "attachment; filename=\"r\u{e9}sum\u{e9} 1.pdf\""),
    ("cache-control", "max-age=60, public"),
    ("expires", "Thu, 01 Jan 2037 00:00:00 GMT"),
    ("x-amz-meta-owner", "accounts, 2nd floor"),
    ("x-amz-meta-mtime", "1000000007.326"),
];

#[test]
fn headers_metadata_and_tags_arrive_by_every_route() {
    let (world, from) = World::with_bucket(Service::Minio);
    let (headers, big) =
        ([&HEADERS[..], &[("x-amz-tagging", "team=data%20lake&tier=a%2Bb")]].concat(), bytes(1, 11 * MIB));
    from.put_with("small", "not really gzip", &headers);
    from.put_parts("large", big.chunks(5 * MIB), &headers);
    let relay = Server::watch(&from.endpoint);
    let targets = Service::PLAIN.map(Bucket::on).map(|to| (to.endpoint.clone(), to));
    for (endpoint, to) in targets.into_iter().chain([(relay.url.clone(), Bucket::on(Service::Minio))]) {
        world.run(&format!("copy {} {} --dst-endpoint {endpoint}", from.url(""), to.url(""))).gives(0, "copied=2");
        for key in ["small", "large"] {
            let (original, copy) = (from.get(key).unwrap(), to.get(key).unwrap());
            assert!(copy.body == original.body);
            for name in HEADERS.map(|(name, _)| name).into_iter().chain(["etag"]) {
                assert_eq!(copy.header(name), original.header(name), "{name} of {key} at {}", to.endpoint);
            }
            assert_eq!(
                to.tags(key),
                [("team".into(), "data lake".into()), ("tier".into(), "a+b".into())].into(),
                "{key} at {}",
                to.endpoint
            );
        }
    }
}

#[test]
fn times_pass_between_cartage_and_rclone_both_ways() {
    let (world, bucket) = World::with_bucket(Service::Minio);
    for (name, size) in [("src/small.html", 10), ("src/large", 9 * MIB)] {
        world.write(name, bytes(1, size));
        world.set_time(name, 1_000_000_007_326);
    }
    world.run(&format!("copy src {}", bucket.url("ours"))).exits(0);
    assert_eq!(bucket.get("ours/small.html").unwrap().header("content-type"), Some("text/html"));
    for line in [
        format!("copy {}/ours by-rclone", rclone_remote(&bucket)),
        format!("copy src {}/theirs", rclone_remote(&bucket)),
    ] {
        Run::of(&mut world.tool("rclone", &line)).exits(0);
    }
    world.run(&format!("copy {} by-cartage", bucket.url("theirs"))).exits(0);
    for name in ["by-rclone/small.html", "by-rclone/large", "by-cartage/small.html", "by-cartage/large"] {
        assert_eq!(
            world.path(name).metadata().unwrap().modified().unwrap(),
            UNIX_EPOCH + Duration::from_millis(1_000_000_007_326)
        );
    }
}

#[test]
fn metadata_that_is_not_ascii_is_encoded_and_an_objects_own_time_is_kept() {
    let (from, to) = (Bucket::on(Service::Minio), Bucket::on(Service::Minio));
    from.put("k", "x");
    let source = Server::proxy(&from.endpoint, |request, pass| {
        pass(request).with("x-amz-meta-city", "Z\u{fc}rich").with("last-modified", "Sun, 09 Sep 2001 01:46:40 GMT")
    });
    World::new()
        .run(&format!("copy {} {} --src-endpoint {}", from.url(""), to.url(""), source.url))
        .gives(0, "copied=1");
    let copy = to.get("k").unwrap();
    assert_eq!(
        (copy.header("x-amz-meta-city"), copy.header("x-amz-meta-mtime")),
        (Some("=?UTF-8?B?WsO8cmljaA==?="), Some("1000000000"))
    );
}

#[test]
fn an_archived_object_is_reported_until_it_is_restored() {
    let (world, bucket) = World::with_bucket(Service::Moto);
    for (key, size) in [("small", 10), ("large", 9 * MIB)] {
        bucket.put_with(key, bytes(1, size), &[("x-amz-storage-class", "GLACIER")]);
    }
    let line = format!("copy {} out", bucket.url(""));
    let run = world.run(&line).gives(1, "failed=2");
    for key in ["small", "large"] {
        assert!(run.field(key, "reason").contains("--restore"));
        bucket.expect_ok(
            "POST",
            key,
            "?restore=",
            &[("content-type", "application/xml")],
            "<RestoreRequest><Days>1</Days></RestoreRequest>",
        );
    }
    world.run(&line).gives(0, "copied=2");
}
