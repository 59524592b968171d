use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use testkit::{
    Bucket, MIB, Service, bytes,
    http::{Delivery, Request, Response, Server},
};

use crate::world::*;

#[test]
fn a_large_file_goes_up_in_parts_and_comes_down_proven_by_one_read() {
    let proofs = [("checked-crc32c", "crc32c"), ("checked-md5", "md5-of-parts"), ("checked-md5", "md5-of-parts")];
    for (service, (up, down)) in Service::PLAIN.into_iter().zip(proofs) {
        let (world, bucket) = World::with_bucket(service);
        world.write("big", bytes(1, 20 * MIB + 1));
        assert_eq!(
            world.run(&format!("copy big {}", bucket.url(""))).gives(0, "copied=1").field("big", "target_proof"),
            up
        );
        assert_eq!((bucket.keys(), bucket.uploads()), (vec!["big".into()], vec![]));
        assert!(bucket.get("big").unwrap().header("etag").unwrap().ends_with("-3\""));
        let proof =
            world.run(&format!("copy {} back", bucket.url("big"))).gives(0, "copied=1").field("back", "source_proof");
        assert_eq!(proof, down, "{service:?}");
        assert!(world.read("back") == world.read("big"));
    }
}

#[test]
fn what_other_tools_uploaded_is_proven_whatever_its_parts() {
    let (world, bucket) = World::with_bucket(Service::Minio);
    let data = bytes(1, 21 * MIB);
    bucket.put("whole", &data);
    bucket.put_parts("even", data.chunks(5 * MIB + 17), &[]);
    bucket.put_parts("one-part", [&data[..]], &[]);
    bucket.put_parts("small-in-two", data[..6 * MIB].chunks(5 * MIB), &[]);
    bucket.put_parts("uneven", [&data[..8 * MIB], &data[8 * MIB..13 * MIB], &data[13 * MIB..]], &[]);
    let run = world.run(&format!("copy {} out", bucket.url(""))).gives(0, "copied=5");
    let proofs = ["whole", "even", "one-part", "small-in-two", "uneven"].map(|key| run.field(key, "source_proof"));
    assert_eq!(proofs, ["md5", "md5-of-parts", "md5-of-parts", "md5-of-parts", "second-read"]);
    assert!(world.tree("out") == bucket.contents());
}

#[test]
fn within_one_store_the_server_copies_and_no_byte_passes_through() {
    for service in Service::PLAIN {
        let (from, to) = (Bucket::on(service), Bucket::on(service));
        from.put("small", "x");
        from.put("whole", bytes(1, 9 * MIB));
        from.put_parts("parts", bytes(2, 17 * MIB).chunks(8 * MIB), &[]);
        let proxy = Server::watch(&from.endpoint);
        let run = World::at(&proxy.url).run(&format!("copy {} {}", from.url(""), to.url(""))).gives(0, "copied=3");
        assert_eq!(
            [run.proofs("whole"), run.proofs("parts")],
            ["md5 server-copy-md5", "md5-of-parts server-copy-md5"],
            "{service:?}"
        );
        assert!(!proxy.take_log().iter().any(|request| request.is_download() || request.is_upload()));
        assert!(from.contents() == to.contents() && to.uploads().is_empty());
    }
}

#[test]
fn a_copy_that_the_server_botches_is_caught_and_relayed_instead() {
    let bucket = Bucket::on(Service::Moto);
    bucket.put("src/small", "right");
    bucket.put_parts("src/parts", bytes(1, 11 * MIB).chunks(5 * MIB), &[]);
    bucket.put("decoy", bytes(2, 11 * MIB));
    let decoy = format!("/{}/decoy", bucket.name);
    let proxy = Server::proxy(&bucket.endpoint, move |request, pass| match request.header("x-amz-copy-source") {
        Some(source) if source.contains("/src/") => pass(&request.clone().with("x-amz-copy-source", &decoy)),
        _ => pass(request),
    });
    World::at(&proxy.url).run(&format!("copy {} {}", bucket.url("src"), bucket.url("dst"))).gives(0, "copied=2");
    assert!(
        bucket.bytes("dst/small") == "right"
            && bucket.bytes("dst/parts") == bucket.bytes("src/parts")
            && bucket.uploads().is_empty()
    );
}

/// A proxy that holds back the second half of an object until it is opened.
struct Gate {
    server: Server,
    open: Arc<AtomicBool>,
}

impl Gate {
    fn new(endpoint: &str, half: usize) -> Self {
        let open = Arc::new(AtomicBool::new(false));
        let is_open = open.clone();
        let server = Server::proxy(endpoint, move |request, pass| {
            if !is_open.load(SeqCst) && offset_of(request).is_some_and(|offset| offset >= half) {
                wait_until(|| is_open.load(SeqCst));
                return Response::default().delivered(Delivery::HangUp);
            }
            pass(request)
        });
        Self { server, open }
    }
}

/// Where in the object a ranged read, or an upload of a part of 8 MiB, starts.
fn offset_of(request: &Request) -> Option<usize> {
    let part =
        || Some((request.query("partNumber").filter(|_| request.is_upload())?.parse::<usize>().ok()? - 1) * 8 * MIB);
    request
        .header("range")
        .and_then(|range| range.strip_prefix("bytes=")?.split('-').next()?.parse().ok())
        .or_else(part)
}

fn wait_for_saved_parts(world: &World, parts: usize) {
    // A checkpoint is a frame of format 1, and that of a part goes on with its variant, its number and its offset.
    let is_saved = |number: usize| {
        let start =
            [b"cartage\0\x01\0\0\0\x01".as_slice(), &[number as u8, if number == 1 { 0 } else { 0x80 }]].concat();
        let mut segments = world.tree("job/journal").into_iter().filter(|(name, _)| !name.starts_with('.'));
        segments.any(|(_, file)| file.windows(start.len()).any(|window| window == start))
    };
    wait_until(|| (1..=parts).all(is_saved));
}

#[test]
fn a_partial_file_that_was_tampered_with_is_not_trusted() {
    let (bucket, data) = (Bucket::on(Service::Minio), bytes(1, 32 * MIB));
    bucket.put_parts("big", data.chunks(8 * MIB), &[]);
    let gate = Gate::new(&bucket.endpoint, 24 * MIB);
    let (world, line) = (World::at(&gate.server.url), format!("copy {} out --job job", bucket.url("")));
    let first = world.start(&line);
    wait_for_saved_parts(&world, 3);
    drop(first);
    world.write(&format!("out/{}", world.names("out")[0]), "");
    gate.open.store(true, SeqCst);
    world.run(&line).gives(0, "copied=1");
    assert!(world.tree("out") == [("big".into(), data)].into());
}

#[test]
fn another_programs_upload_survives_a_resume_and_a_refused_abort_does_not_jam_the_job() {
    let bucket = Bucket::on(Service::Minio);
    let gate = Gate::new(&bucket.endpoint, 8 * MIB);
    let strict =
        Server::proxy(&gate.server.url, |request, pass| match request.method == "DELETE" && !request.is_scratch() {
            true => Response::s3_error(403, "AccessDenied"),
            false => pass(request),
        });
    let (world, line) = (World::at(&strict.url), format!("copy src {} --job job", bucket.url("")));
    world.write("src/big", bytes(1, 16 * MIB));
    let first = world.start(&line);
    wait_for_saved_parts(&world, 1);
    drop(first);
    bucket.begin("big", &[]);
    world.write("src/big", bytes(2, 16 * MIB));
    gate.open.store(true, SeqCst);
    strict.take_log();
    world.run(&line).gives(0, "copied=1").says("cannot abort upload");
    assert_eq!(
        strict.take_log().iter().filter(|request| request.method == "DELETE" && !request.is_scratch()).count(),
        1
    );
}

#[test]
fn a_killed_copy_resumes_inside_the_object_in_every_direction() {
    let data = bytes(1, 80 * MIB);
    let (from, to) = (Bucket::on(Service::Minio), Bucket::on(Service::Seaweed));
    from.put_parts("parts", data.chunks(8 * MIB), &[]);
    from.put("whole", &data);
    let relay = format!("{} --dst-endpoint {}", to.url("relayed"), to.endpoint);
    for (line, proof) in [
        (format!("file {}", from.url("up")), "unchanged"),
        (format!("{} out/down", from.url("parts")), "md5-of-parts"),
        (format!("{} {relay}", from.url("whole")), "md5"),
    ] {
        let gate = Gate::new(&from.endpoint, 40 * MIB);
        let (world, line) = (World::at(&gate.server.url), format!("copy {line} --job job"));
        world.write("file", &data);
        let first = world.start(&line);
        wait_for_saved_parts(&world, 5);
        drop(first);
        assert!(!world.path("out/down").exists() && to.keys().is_empty());
        gate.server.take_log();
        gate.open.store(true, SeqCst);
        let run = world.run(&line).gives(0, "copied=1");
        let redone: Vec<_> = gate.server.take_log().iter().filter_map(offset_of).collect();
        assert!(redone.len() >= 5 && redone.iter().all(|&offset| offset >= 40 * MIB), "{line}: {redone:?}");
        assert_eq!(run.lines("item")[0]["source_proof"], proof);
        assert!(world.tree("out").into_iter().all(|(name, content)| name == "down" && content == data));
    }
    assert!(
        from.bytes("up") == data && to.bytes("relayed") == data && from.uploads().is_empty() && to.uploads().is_empty()
    );
}

#[test]
fn a_resumed_copy_drops_the_parts_of_a_source_that_has_changed_or_gone() {
    for replacement in [Some(bytes(2, 24 * MIB)), None] {
        let bucket = Bucket::on(Service::Minio);
        let gate = Gate::new(&bucket.endpoint, 16 * MIB);
        let (world, line) = (World::at(&gate.server.url), format!("copy src {} --job job", bucket.url("")));
        world.write("src/big", bytes(1, 24 * MIB));
        let first = world.start(&line);
        wait_for_saved_parts(&world, 2);
        drop(first);
        gate.open.store(true, SeqCst);
        match &replacement {
            Some(data) => world.write("src/big", data),
            None => std::fs::remove_file(world.path("src/big")).unwrap(),
        }
        world
            .run(&line)
            .gives(i32::from(replacement.is_none()), if replacement.is_some() { "copied=1" } else { "failed=1" });
        assert!(bucket.contents() == world.tree("src") && bucket.uploads().is_empty());
    }
}

#[test]
fn a_source_overwritten_between_two_ranges_gives_one_whole_version() {
    for ignores_the_pin in [false, true] {
        let bucket = Bucket::on(Service::Moto);
        bucket.put_parts("big", bytes(1, 16 * MIB).chunks(8 * MIB), &[]);
        let (writer, ranges) = (bucket.clone(), AtomicUsize::new(0));
        let proxy = Server::proxy(&bucket.endpoint, move |request, pass| {
            let mut request = request.clone();
            if request.header("range").is_some() && ranges.fetch_add(1, SeqCst) == 1 {
                writer.put_parts("big", bytes(2, 16 * MIB).chunks(8 * MIB), &[]);
            }
            request.headers.remove(if ignores_the_pin { "if-match" } else { "x-none" });
            pass(&request)
        });
        let world = World::at(&proxy.url);
        world.run(&format!("copy {} out --concurrency 1", bucket.url(""))).gives(0, "copied=1");
        assert!(world.tree("out") == [("big".into(), bytes(2, 16 * MIB))].into());
    }
}

#[test]
fn a_file_that_changes_while_it_is_read_is_never_committed_as_a_mixture() {
    let (mut world, bucket) = World::with_bucket(Service::Minio);
    world.write("big", bytes(1, 24 * MIB));
    let (path, is_done) = (world.path("big"), AtomicBool::new(false));
    let proxy = Server::proxy(&bucket.endpoint, move |request, pass| {
        if request.is_upload() && !is_done.swap(true, SeqCst) {
            std::os::unix::fs::FileExt::write_all_at(
                &std::fs::File::options().write(true).open(&path).unwrap(),
                &bytes(2, 24 * MIB),
                0,
            )
            .unwrap();
        }
        pass(request)
    });
    world.endpoint = proxy.url.clone();
    world.run(&format!("copy big {} --concurrency 1", bucket.url(""))).gives(0, "copied=1");
    assert!(bucket.bytes("big") == bytes(2, 24 * MIB) && bucket.uploads().is_empty());
}

#[test]
fn the_parts_of_57_gib_stay_within_ten_thousand() {
    let bucket = Bucket::on(Service::Minio);
    let gate = Gate::new(&bucket.endpoint, 0);
    let world = World::at(&gate.server.url);
    std::fs::File::create(world.path("huge")).unwrap().set_len(57 << 30).unwrap();
    let copy = world.start(&format!("copy huge {} --concurrency 1", bucket.url("")));
    let mut part = None;
    wait_until(|| (part = gate.server.take_log().into_iter().find(Request::is_upload), part.is_some()).1);
    let size: u64 = part.unwrap().header("x-amz-decoded-content-length").unwrap().parse().unwrap();
    drop(copy);
    gate.open.store(true, SeqCst);
    assert!((57u64 << 30).div_ceil(size) <= 10_000);
}
