#![cfg(feature = "sql")]

use testkit::{Bucket, MIB, Service, bytes};

use crate::world::*;

/// Runs each block of docs/migration.md's runbook in a shell, as it is written.
#[test]
fn the_runbook_moves_a_bucket() {
    let blocks = runbook_blocks("docs/migration.md");
    let [plan, first_wave, the_rest, throttle, resume, verify, query, release] = &blocks[..] else {
        panic!("{blocks:?}")
    };

    let (world, from, to) = (World::new(), Bucket::on(Service::Minio), Bucket::on(Service::Moto));
    from.enable_versioning();
    (0..40).for_each(|n| from.put(&format!("{}/{n:02}", if n < 30 { "archive" } else { "live" }), bytes(n, MIB)));
    let contents = from.contents();
    let shell = |block: &str| {
        let mut shell = world.shell(block);
        shell.envs([
            ("SRC", &from.url("")),
            ("SRC_ENDPOINT", &from.endpoint),
            ("DST", &to.url("")),
            ("DST_ENDPOINT", &to.endpoint),
        ]);
        shell.envs([("JOB", "migration"), ("WAVE_SIZE", "10MiB"), ("LIMIT", "2M"), ("WAIT", "1s")]);
        shell
    };
    let run = |block: &str| Run::of(&mut shell(block)).exits(0);
    run(plan).says("DEEP_ARCHIVE");
    run(first_wave).says("wave 1 of 4");
    assert_eq!(to.keys().len(), 10);
    run(throttle);
    let copying = world.spawn(&mut shell(the_rest));
    wait_until(|| to.keys().len() > 12);
    drop(copying);
    assert!(to.keys().len() < 40);
    run(resume).says("wave 4 of 4");
    run(verify);
    assert_eq!(
        run(query).stdout,
        "target_class,objects,bytes\nDEEP_ARCHIVE,30,31457280\nINTELLIGENT_TIERING,10,10485760\n"
    );
    std::thread::sleep(std::time::Duration::from_secs(2));
    run(release).says("still bills for 40.0 MiB");
    assert_eq!(from.keys(), [""; 0]);
    world.run(&format!("copy {} back --src-endpoint {} --restore --restore-poll 1s", to.url(""), to.endpoint)).exits(0);
    assert!(world.tree("back") == contents);
}
