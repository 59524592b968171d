use std::{
    ffi::OsStr,
    fs,
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
        net::UnixListener,
        process::CommandExt,
    },
};

use testkit::{Bucket, Service};

use crate::world::*;

fn between(world: &World, from: &Bucket, to: &Bucket) -> Run {
    world.run(&format!(
        "copy {} {} --src-endpoint {} --dst-endpoint {}",
        from.url(""),
        to.url("in"),
        from.endpoint,
        to.endpoint
    ))
}

#[test]
fn odd_keys_are_copied_exactly_or_fail_and_are_never_renamed() {
    let (world, from) = World::with_bucket(Service::Moto);
    let keys = ["2026/1//x", "d/../../x", "back\\slash", "full/", "ke//y", "ke/y"];
    keys.iter().for_each(|key| from.put(key, key));
    for (service, kept) in
        [(Service::Moto, &keys[..]), (Service::Minio, &["back\\slash", "full/", "ke/y"]), (Service::Seaweed, &["ke/y"])]
    {
        let to = Bucket::on(service);
        let run = between(&world, &from, &to).exits(i32::from(kept.len() < keys.len()));
        assert!(
            keys.iter().all(|key| run.field(key, "outcome") == if kept.contains(key) { "copied" } else { "failed" }),
            "{}",
            run.stdout
        );
        assert_eq!(to.contents(), kept.iter().map(|key| (format!("in/{key}"), key.as_bytes().into())).collect());
    }
    world.run(&format!("copy {} box/deep/out", from.url(""))).gives(1, "copied=2 failed=4");
    assert_eq!(world.names("box"), ["deep/out/back\\slash", "deep/out/ke/y"]);
    assert_eq!(world.read("box/deep/out/ke/y"), b"ke/y");
}

#[test]
fn any_other_legal_key_survives_listing_and_copying() {
    let (world, to) = World::with_bucket(Service::Minio);
    let long = "long/".repeat(190) + "x";
    for name in [
        "\u{e9}",
        "e\u{301}",
        "a b+c%20d",
        " both ",
        "line\nbreak\r",
        "bell\u{7}\u{1b}[31m",
        "<&\"'>",
        "?#;=*",
        "-",
        "\u{1f69a}",
        &long,
    ] {
        world.write(&format!("src/{name}"), name);
    }
    world.run(&format!("copy src {}", to.url(""))).gives(0, "copied=11");
    let onward = Bucket::on(Service::Seaweed);
    between(&world, &to, &onward).gives(0, "copied=11");
    world.run(&format!("copy {} back --src-endpoint {}", onward.url("in"), onward.endpoint)).gives(0, "copied=11");
    assert!(to.contents() == world.tree("src") && world.tree("back") == world.tree("src"));
    world.run_plain("verify src nothing").exits(1).says("+ line\\nbreak\\r").hides("\u{1b}");
}

#[test]
fn a_link_in_the_target_leads_no_write_outside_it() {
    let world = World::new();
    ["src/dir/x", "src/file", "outside/file"].iter().for_each(|name| world.write(name, name));
    fs::create_dir(world.path("out")).unwrap();
    symlink("../outside", world.path("out/dir")).unwrap();
    symlink("../outside/file", world.path("out/file")).unwrap();
    world.run("copy src out --overwrite").gives(1, "conflict=1 failed=1").says("symbolic link");
    world.run("copy src/dir src/file out --overwrite").gives(1, "conflict=1 failed=1");
    assert_eq!(world.tree("outside"), [("file".into(), b"outside/file".into())].into());
}

#[test]
fn a_file_and_a_folder_of_one_name_are_reported_where_both_cannot_stand() {
    let (world, from) = World::with_bucket(Service::Moto);
    ["f", "f-x", "f/g"].iter().for_each(|key| from.put(key, key));
    between(&world, &from, &Bucket::on(Service::Moto)).gives(0, "copied=3");
    for service in [Service::Minio, Service::Seaweed] {
        let to = Bucket::on(service);
        between(&world, &from, &to).gives(1, "conflict=1 copied=2").says("collides");
        assert_eq!(to.keys(), ["in/f", "in/f-x"]);
        for (there, new) in [("f", "f/g"), ("f/g", "f")] {
            let (from, to) = (Bucket::on(Service::Moto), Bucket::on(service));
            from.put(new, "new");
            to.put(&format!("in/{there}"), "there");
            between(&world, &from, &to).gives(1, "conflict=1");
            assert_eq!(to.keys(), [format!("in/{there}")]);
        }
    }
    let run = world.run(&format!("copy {} out --overwrite", from.url(""))).exits(1).says("collides");
    assert_eq!((&run.summary()["outcomes"]["copied"], world.names("out").len()), (&2.into(), 2));
}

#[test]
fn an_empty_folder_is_an_object_in_a_bucket_and_a_folder_on_disk() {
    for service in Service::PLAIN {
        let (world, bucket) = World::with_bucket(service);
        world.write("src/full/x", "x");
        fs::create_dir_all(world.path("src/a/empty")).unwrap();
        world.run(&format!("copy src {}", bucket.url(""))).gives(0, "copied=2");
        assert_eq!(bucket.keys(), ["a/empty/", "full/x"]);
        world.run(&format!("copy {} back", bucket.url(""))).gives(0, "copied=2");
        assert!(world.path("back/a/empty").is_dir());
        world.run(&format!("copy src {}", bucket.url(""))).gives(0, "present=2");
        world.run(&format!("verify src {}", bucket.url(""))).gives(0, "same=2");
    }
}

#[test]
fn all_that_is_not_a_plain_file_has_an_outcome_and_a_reason() {
    let world = World::new();
    ["src/ok", "src/locked/x", "src/unreadable", "elsewhere/y"].iter().for_each(|name| world.write(name, "x"));
    fs::write(world.path("src").join(OsStr::from_bytes(b"caf\xe9")), "x").unwrap();
    for (link, to) in [("link", "../elsewhere"), ("loop", "."), ("dangling", "none")] {
        symlink(to, world.path("src").join(link)).unwrap();
    }
    let _socket = UnixListener::bind(world.path("src/socket")).unwrap();
    for (name, mode) in [("src/locked", 0), ("src/unreadable", 0), ("", 0o777)] {
        fs::set_permissions(world.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    // Nothing is unreadable to root, and another user may not reach the build folder.
    fs::copy(CARTAGE, world.path("cartage")).unwrap();
    let run = |line: &str| {
        let mut command = world.tool(world.path("cartage").to_str().unwrap(), line);
        Run::of(if is_root() { command.uid(65534).gid(65534) } else { &mut command })
    };
    let plain = run("copy src out --json").gives(1, "copied=1 failed=3 skipped=4");
    for (key, reason) in [
        ("caf\\xe9\0", "not UTF-8"),
        ("locked/", "Permission denied"),
        ("unreadable", "Permission denied"),
        ("link", "symbolic link"),
        ("socket", "socket"),
    ] {
        assert!(plain.field(key, "reason").contains(reason), "{key}");
    }
    run("copy src followed --json --follow-links").gives(1, "copied=2 failed=3 skipped=3");
    assert_eq!((world.names("out"), world.names("followed")), (vec!["ok".into()], vec!["link/y".into(), "ok".into()]));
    fs::set_permissions(world.path("src/locked"), fs::Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn names_that_a_disk_folds_together_are_reported_and_neither_is_lost() {
    let world = World::new();
    ["src/A", "src/a", "src/Dir/x", "src/dir/y"].iter().for_each(|name| world.write(name, name));
    ["backing", "folding"].iter().for_each(|name| fs::create_dir(world.path(name)).unwrap());
    let mount = world.spawn(
        &mut world
            .tool("rclone", "mount backing folding --vfs-case-insensitive --vfs-cache-mode writes --attr-timeout 0"),
    );
    let device = |name| std::os::unix::fs::MetadataExt::dev(&world.path(name).metadata().unwrap());
    wait_until(|| device("folding") != device("backing"));
    let run = world.run("copy src folding --overwrite --concurrency 1");
    let tree = world.tree("folding");
    mount.signal(rustix::process::Signal::TERM);
    mount.finish();
    run.gives(1, "copied=2 failed=2").says("treats as the same");
    assert_eq!(tree, [("A".into(), b"src/A".into()), ("Dir/x".into(), b"src/Dir/x".into())].into());
}

#[test]
fn an_object_never_hides_the_prefix_of_the_same_name() {
    let (world, bucket) = World::with_bucket(Service::Moto);
    [("marked", ""), ("marked/x", "x"), ("both", "object"), ("both/x", "x")]
        .iter()
        .for_each(|(key, body)| bucket.put(key, body));
    world.run(&format!("copy {} out", bucket.url("marked"))).gives(0, "copied=1");
    world.run(&format!("copy {} out", bucket.url("both"))).exits(2).says("both an object and a prefix");
    world.run(&format!("copy {} out --include /both --exclude /both/", bucket.url(""))).gives(0, "copied=1");
    assert_eq!(world.names("out"), ["both", "x"]);
}

#[test]
fn a_forgotten_slash_does_not_hide_a_backup() {
    for service in [Service::Minio, Service::Seaweed] {
        let (world, bucket) = World::with_bucket(service);
        world.write("src/a", "x");
        for (first, second, target) in [("src", "src/a", "one"), ("src/a", "src", "two")] {
            world.run(&format!("copy {first} {}", bucket.url(target))).gives(0, "copied=1");
            world
                .run(&format!("copy {second} {} --overwrite", bucket.url(target)))
                .gives(1, "conflict=1")
                .says("collides");
        }
        assert_eq!(bucket.keys(), ["one/a", "two"]);
    }
}
