//! ETags, versions, replicas and recorded hashes.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use testkit::{Bucket, MIB, Service, bytes, http::Server, md5_hex};

use crate::world::*;

fn etag(bucket: &Bucket, key: &str) -> String {
    bucket.get(key).unwrap().header("etag").unwrap().trim_matches('"').into()
}

#[test]
fn a_fixed_or_kept_layout_gives_the_etags_that_another_client_gets() {
    let (world, reference) = World::with_bucket(Service::Minio);
    let files = [("whole", 4 * MIB), ("one-part", 5 * MIB), ("two-parts", 6 * MIB), ("three-parts", 12 * MIB)];
    for (key, size) in files {
        let content = bytes(size as u64, size);
        world.write(&format!("src/{key}"), &content);
        if size < 5 * MIB {
            reference.put(key, &content)
        } else {
            reference.put_parts(key, content.chunks(5 * MIB), &[])
        }
    }
    let from_reference = format!("{} --etag-part-size source", reference.url(""));
    for (source, service) in [
        ("src --etag-part-size 5MiB", Service::Minio),
        (&from_reference, Service::Minio),
        (&from_reference, Service::Moto),
    ] {
        let to = Bucket::on(service);
        let run =
            world.run(&format!("copy {source} {} --dst-endpoint {}", to.url(""), to.endpoint)).gives(0, "copied=4");
        for (key, _) in files {
            assert_eq!(
                [etag(&to, key), run.field(key, "target_version")],
                [(); 2].map(|()| etag(&reference, key)),
                "{source} {key}"
            );
        }
    }
    world.run(&format!("plan src {} --job j --etags --etag-part-size 5MiB", reference.url("later/"))).exits(0);
    if cfg!(feature = "sql") {
        let rows = Run::of(world.tool(CARTAGE, "sql --job j").arg("select key, target_etag from plan")).exits(0).stdout;
        assert!(files.iter().all(|(key, _)| rows.contains(&format!("{key},{}\n", etag(&reference, key)))), "{rows}");
    }
}

#[test]
fn all_versions_arrive_in_order_with_their_locks_and_a_rerun_adds_only_what_is_new() {
    let world = World::new();
    let [from, to] = [(); 2].map(|()| Bucket::with_object_lock(Service::Minio));
    let large = bytes(1, 11 * MIB);
    from.put("k", "first");
    from.delete("k");
    from.put_parts("k", large.chunks(5 * MIB), &[]);
    let lock = [
        ("x-amz-object-lock-mode", "GOVERNANCE"),
        ("x-amz-object-lock-retain-until-date", "2099-01-01T00:00:00.000Z"),
        ("x-amz-object-lock-legal-hold", "ON"),
    ];
    from.put_with("k", "", &[&lock[..], &[("content-md5", "1B2M2Y8AsgTpgAmY7PhCfg==")]].concat());
    from.put("deleted", "gone");
    from.delete("deleted");
    let line = format!("copy {} {} --all-versions", from.url(""), to.url(""));
    world.run(&line).gives(0, "copied=6");
    let latest = to.get("k").unwrap();
    assert_eq!(lock.map(|(name, _)| latest.header(name)), lock.map(|(_, value)| Some(value)));
    from.put("k", "last");
    world.run(&line).gives(0, "copied=1 present=6");
    assert_eq!(from.history("k").len(), 5);
    assert!(["k", "deleted"].iter().all(|key| to.history(key) == from.history(key)));
    let plain = Bucket::on(Service::Minio);
    world.run(&format!("copy {} {} --all-versions", from.url(""), plain.url(""))).exits(2).says("keeps no versions");
}

#[test]
fn replicas_are_written_from_one_read_and_a_lost_one_holds_back_the_release() {
    let (from, to, replica) = (Bucket::on(Service::Minio), Bucket::on(Service::Minio), Bucket::on(Service::Moto));
    from.enable_versioning();
    let large = bytes(1, 21 * MIB);
    from.put("small", "small");
    from.put_parts("large", large.chunks(10 * MIB), &[]);
    let read_bytes = Arc::new(AtomicUsize::new(0));
    let counter = read_bytes.clone();
    let source = Server::proxy(&from.endpoint, move |request, pass| {
        let response = pass(request);
        counter.fetch_add(response.body.len(), SeqCst);
        response
    });
    let (world, contents) = (World::new(), from.contents());
    let also =
        format!("--also {} --also-endpoint {} --also-class STANDARD_IA --also disk", replica.url(""), replica.endpoint);
    world
        .run(&format!("copy {} {} --job j --src-endpoint {} {also}", from.url(""), to.url(""), source.url))
        .gives(0, "copied=6");
    assert_eq!(read_bytes.load(SeqCst) / MIB, 21);
    assert!([to.contents(), replica.contents(), world.tree("disk")].iter().all(|copy| *copy == contents));
    assert_eq!(replica.get("large").unwrap().header("x-amz-storage-class"), Some("STANDARD_IA"));
    replica.delete("small");
    world.run("copy disk outer --also outer/inner").exits(2).says("inside another target");
    world.run("release j").gives(1, "kept=1 released=1");
    assert_eq!(from.keys(), ["small"]);
}

#[test]
fn a_manifest_is_accepted_by_the_checksum_programs() {
    for hash in ["md5", "sha256"] {
        let (world, bucket) = World::with_bucket(Service::Minio);
        for (name, size) in [("plain", 10), ("empty", 0), ("back\\slash and\nnewline", 3), ("large", 20 * MIB)] {
            world.write(&format!("src/{name}"), bytes(1, size));
        }
        let run = world.run(&format!("copy src {} --job j --hash {hash}", bucket.url(""))).gives(0, "copied=4");
        assert_eq!(run.field("large", "md5") == md5_hex(&world.read("src/large")), hash == "md5");
        world.write("manifest", world.run_plain(&format!("manifest j --hash {hash}")).exits(0).data);
        let mut check = world.tool(&format!("{hash}sum"), "--strict -c ../manifest");
        assert_eq!(Run::of(check.current_dir(world.path("src"))).exits(0).stdout.matches(": OK").count(), 4);
    }
}
