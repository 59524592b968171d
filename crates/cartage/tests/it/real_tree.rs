use testkit::{Bucket, Service};

use crate::world::*;

/// `CARTAGE_TEST_TREE` names a larger tree, as `scripts/soak` does.
#[test]
fn a_real_tree_goes_through_two_stores_and_other_tools_confirm_every_file() {
    let tree = std::env::var("CARTAGE_TEST_TREE").unwrap_or_else(|_| "/usr/share/doc".into());
    let (world, first, second) = (World::new(), Bucket::on(Service::Minio), Bucket::on(Service::Seaweed));
    let copied = world.run(&format!("copy {tree} {}", first.url(""))).exits(0).summary()["outcomes"]["copied"].clone();
    assert!(copied.as_u64() > Some(20), "{tree} is too small to show anything");
    let expected = format!("copied={copied}");
    world
        .run(&format!("copy {} {} --dst-endpoint {}", first.url(""), second.url(""), second.endpoint))
        .gives(0, &expected);
    world.run(&format!("copy {} back --src-endpoint {}", second.url(""), second.endpoint)).gives(0, &expected);
    for copy in [rclone_remote(&first), rclone_remote(&second), "back".into()] {
        Run::of(&mut world.tool("rclone", &format!("check --download --skip-links {tree} {copy}")))
            .exits(0)
            .says("0 differences found");
    }
    let diff = Run::of(world.tool("diff", &format!("-r --no-dereference {tree} back")).env("LC_ALL", "C"));
    for line in diff.stdout.lines() {
        let (folder, name) =
            line.strip_prefix("Only in ").and_then(|rest| rest.split_once(": ")).unwrap_or_else(|| panic!("{line}"));
        let path = std::path::Path::new(folder).join(name);
        assert!(path.is_symlink() || path.is_dir() && testkit::read_tree(&path).is_empty(), "{line}");
    }
}
