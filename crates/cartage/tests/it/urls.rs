//! Web servers as sources.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use testkit::{
    Authority, MIB, Service, bytes,
    http::{Delivery, Response, Server},
    md5_hex,
};

use crate::world::*;

fn digest_header(data: &[u8]) -> String {
    format!("sha-256=:{}:", STANDARD.encode(hex::decode(sha256_hex(data)).unwrap()))
}

#[test]
fn a_url_is_copied_only_if_something_proves_it() {
    let (world, bucket) = World::with_bucket(Service::Minio);
    let site = Server::start(|request| match request.path() {
        "/digest" => Response::new(200, "data").with("repr-digest", &digest_header(b"data")),
        "/lying" => Response::new(200, "data").with("repr-digest", &digest_header(b"other")),
        _ => Response::file(request, &"data".into(), "v1").with("content-type", "text/csv"),
    });
    let url = &site.url;
    world.write(
        "list",
        format!("url,md5\n{url}/listed,{}\n{url}/digest,\n{url}/lying,\n{url}/bare,\n", md5_hex(b"data")),
    );
    let line = format!("copy --from-list list {}", bucket.url(""));
    let run = world.run(&line).gives(1, "copied=2 failed=1 unverified=1");
    assert_eq!(["listed", "digest", "bare"].map(|key| run.field(key, "source_proof")), ["declared-md5", "sha256", ""]);
    assert_eq!(bucket.keys(), ["bare", "digest", "listed"]);
    assert_eq!(bucket.get("bare").unwrap().header("content-type"), Some("text/csv"));
    site.take_log();
    world.run(&line).gives(1, "failed=1 present=2 unverified=1");
    assert!(site.take_log().iter().all(|request| request.path() != "/listed"));
    world.run(&format!("{line} --require-proof")).gives(1, "failed=1 present=3");
    assert_eq!(
        world.run(&format!("copy {url}/bare one --require-proof")).gives(0, "copied=1").proofs("one"),
        "second-read synced"
    );
    world.run(&format!("verify {url}/bare one")).gives(0, "same=1");
}

#[test]
fn a_url_that_changes_replaces_only_its_own_copy() {
    let version = Arc::new(AtomicUsize::new(1));
    let served = version.clone();
    let site = Server::start(move |_| Response::new(200, served.load(SeqCst).to_string()));
    let world = World::new();
    let run =
        |path: &str| (world.write("list", format!("{}/{path}", site.url)), world.run("copy --from-list list out")).1;
    run("a/file").gives(0, "unverified=1");
    version.store(2, SeqCst);
    run("a/file").gives(0, "unverified=1");
    version.store(3, SeqCst);
    run("b/file").gives(1, "conflict=1");
    assert_eq!(world.read("out/file"), b"2");
}

#[test]
fn a_bad_download_fails_and_nothing_appears() {
    let (world, bucket) = World::with_bucket(Service::Minio);
    let site = Server::start(|request| match request.path() {
        "/error-page" | "/sized" => Response::new(200, "<html>Sorry</html>"),
        "/short" => Response::new(200, bytes(1, 1000)).delivered(Delivery::CutAfter(500)),
        "/short-unannounced" => Response::new(200, "da").delivered(Delivery::Chunked),
        "/huge" => Response::new(200, bytes(1, 11 * MIB)),
        "/huge-unannounced" => Response::new(200, bytes(1, 11 * MIB)).delivered(Delivery::Chunked),
        "/drip" => Response::new(200, bytes(1, 1000)).delivered(Delivery::Drip(Duration::from_millis(300))),
        "/stall" => Response::new(200, bytes(1, 1000)).delivered(Delivery::StallAfter(0)),
        "/circle" => Response::new(302, "").with("location", "/circle"),
        "/local" => Response::new(302, "").with("location", "file:///etc/passwd"),
        _ => Response::new(404, "gone"),
    });
    let md5 = md5_hex(b"data");
    let rows = [
        ("error-page", format!(",{md5}"), "do not match the md5"),
        ("sized", "4,".into(), "longer than the size"),
        ("short-unannounced", "4,".into(), "shorter than the size"),
        ("short", ",".into(), "connection broke"),
        ("huge", ",".into(), "--max-size"),
        ("huge-unannounced", ",".into(), "--max-size"),
        ("drip", ",".into(), "--min-speed"),
        ("stall", ",".into(), "--stall-timeout"),
        ("circle", ",".into(), "redirects"),
        ("local", ",".into(), "refusing a redirect"),
        ("missing", ",".into(), "404"),
    ];
    world.write(
        "list",
        rows.iter()
            .fold("url,size,md5\n".to_owned(), |list, (key, rest, _)| list + &format!("{}/{key},{rest}\n", site.url)),
    );
    let run = world
        .run(&format!("copy --from-list list {} --max-size 10MiB --stall-timeout 2s --retries 1", bucket.url("")))
        .gives(1, "failed=11");
    for (key, _, reason) in rows {
        assert!(run.field(key, "reason").contains(reason), "{key}: {}", run.field(key, "reason"));
    }
    assert_eq!((bucket.keys(), bucket.uploads()), (vec![], vec![]));
    world.run(&format!("copy {}/drip out --max-time 1s", site.url)).gives(1, "failed=1").says("--max-time");
}

#[test]
fn a_large_download_is_right_whether_or_not_ranges_are_honoured() {
    let (world, bucket) = World::with_bucket(Service::Minio);
    let data = Bytes::from(bytes(1, 20 * MIB));
    let served = data.clone();
    let site = Server::start(move |request| match request.path() {
        "/ranges" => Response::file(request, &served, "v1"),
        "/pretends" => Response::new(200, served.clone()).with("accept-ranges", "bytes").with("etag", "\"v1\""),
        "/plain" => Response::new(200, served.clone()),
        _ => Response::new(200, served.clone()).delivered(Delivery::Chunked),
    });
    let keys = ["chunked", "plain", "pretends", "ranges"];
    world.write(
        "list",
        keys.map(|key| format!(r#"{{"url": "{}/{key}", "sha256": "{}"}}"#, site.url, sha256_hex(&data))).join("\n"),
    );
    world.run(&format!("copy --from-list list {}", bucket.url(""))).gives(0, "copied=4");
    assert!(keys.iter().all(|key| bucket.bytes(key) == data) && bucket.uploads().is_empty());
    assert_eq!(
        site.take_log()
            .iter()
            .filter(|request| request.path() == "/ranges" && request.header("range").is_some())
            .count(),
        3
    );
}

#[test]
fn credentials_go_only_to_their_own_origin_and_are_never_kept() {
    let elsewhere = Server::start(|_| Response::new(200, "data"));
    let location = format!("{}/moved", elsewhere.url);
    let site = Server::start(move |request| match request.path() {
        "/missing" => Response::new(404, ""),
        _ => Response::new(307, "").with("location", &location),
    });
    let world = World::new();
    let with_password = site.url.replace("://", "://me:hunter2@");
    world.write("headers", "# a comment\r\nX-Api-Key: hunter2\r\n");
    world.write(
        "list",
        format!("{0}/a?sig=hunter2\n{with_password}/b\n{0}/missing?sig=hunter2\n{1}/c\n", site.url, elsewhere.url),
    );
    let run = |more: &str| {
        Run::of(
            world
                .command(&format!("copy --from-list list out --token-env T --header-file headers {more}"))
                .env("T", "hunter2"),
        )
    };
    run("").exits(2).says("--auth-origin");
    run(&format!("--auth-origin {}", site.url)).gives(1, "failed=1 unverified=3").hides("hunter2");
    world.run(&format!("copy {with_password}/missing?sig=hunter2 one")).exits(1).hides("hunter2");
    let asked = site.take_log();
    let sent = |path: &str, name| asked.iter().find(|request| request.path() == path).unwrap().header(name);
    assert_eq!(
        [sent("/a", "authorization"), sent("/a", "x-api-key"), sent("/b", "authorization")],
        ["Bearer hunter2", "hunter2", "Basic bWU6aHVudGVyMg=="].map(Some)
    );
    assert!(
        elsewhere
            .take_log()
            .iter()
            .all(|request| request.header("authorization").or(request.header("x-api-key")).is_none())
    );
    assert!(!world.has_stored("hunter2"));
}

#[test]
fn a_token_is_read_again_when_it_expires_and_a_dead_one_stops_the_job() {
    let world = World::new();
    let file = world.path("token");
    let site = Server::start(move |request| match request.header("authorization") {
        Some("Bearer fresh") => Response::new(200, "data"),
        Some("Bearer stale") => (std::fs::write(&file, "fresh\n"), Response::new(401, "")).1,
        _ => Response::new(401, ""),
    });
    let line = format!("copy {}/a out --token-file token", site.url);
    world.write("token", "dead");
    world.run(&line).exits(3).says("renew the token");
    world.write("token", "stale");
    world.run(&line).gives(0, "unverified=1");
}

#[test]
fn one_host_gets_no_more_connections_than_its_cap() {
    let (now, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let peak = most.clone();
    let site = Server::start(move |_| {
        peak.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(50));
        now.fetch_sub(1, SeqCst);
        Response::new(200, "x")
    });
    let world = World::new();
    world.write("list", (0..30).map(|n| format!("{}/{n}\n", site.url)).collect::<String>());
    world.run("copy --from-list list out --host-connections 3").gives(0, "unverified=30");
    assert!((2..=3).contains(&most.load(SeqCst)));
}

#[test]
fn https_needs_a_trusted_certificate_and_never_falls_back_to_http() {
    let (authority, plain) = (Authority::generate(), Server::start(|_| Response::new(200, "data")));
    let location = plain.url.clone();
    let site = Server::start_tls(&authority, move |request| match request.path() {
        "/down" => Response::new(302, "").with("location", &location),
        _ => Response::new(200, "data"),
    });
    let world = World::new();
    world.write("ca.pem", &authority.root_pem);
    world.run(&format!("copy {}/a out/", site.url)).gives(1, "failed=1").says("--ca-file");
    world.run(&format!("copy {0}/a {0}/down out --ca-file ca.pem", site.url)).gives(1, "failed=1 unverified=1");
    assert!(world.read("out/a") == b"data" && plain.take_log().is_empty());
}

#[test]
fn a_server_that_never_finishes_its_handshake_meets_the_connect_limit() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!(
        "copy https://{}/a out --connect-timeout 300ms --retries 0 --ca-file {}",
        silent.local_addr().unwrap(),
        Service::ca_file()
    );
    World::new().run(&line).gives(1, "failed=1").says("--connect-timeout");
}

#[test]
fn second_reads_never_wait_on_the_memory_that_first_reads_hold() {
    let (site, world) = (Server::start(|_| Response::new(200, "data").delivered(Delivery::Chunked)), World::new());
    world.write("list", (0..60).map(|n| format!("{}/{n}\n", site.url)).collect::<String>());
    world.start("copy --from-list list out --require-proof").finish().gives(0, "copied=60");
}

#[test]
fn a_target_is_present_only_if_every_listed_checksum_holds() {
    let (site, world) = (Server::start(|_| Response::new(200, "data")), World::new());
    world.write("out/a", "data");
    for (sha256_of, code, outcome) in [("other", 1, "conflict=1"), ("data", 0, "present=1")] {
        world.write("list", format!("url,md5,sha256\n{}/a,{},{}", site.url, md5_hex(b"data"), sha256_hex(sha256_of)));
        world.run("copy --from-list list out").gives(code, outcome);
    }
}
