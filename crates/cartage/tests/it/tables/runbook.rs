use super::*;

/// Runs each block of docs/live-migration.md's runbook in a shell, as it is written.
#[test]
fn the_runbook_migrates_a_database_and_goes_back() {
    let blocks = runbook_blocks("docs/live-migration.md");
    let [preflight, copy, watch, throttle, diff, cutover, back, stay] = &blocks[..] else { panic!("{blocks:?}") };
    let (world, source, target) = (World::new(), filled(Service::Mysql, 3000), Database::on(Service::Postgres));
    let _reverses = (Reverse(&world, "migration-reverse"), Reverse(&world, "migration-reverse-reverse"));
    let shell = |block: &str| {
        let mut shell = world.shell(block);
        shell.envs([("SRC", source.to_string()), ("DST", target.to_string()), ("JOB", "migration".into())]);
        shell
    };
    let run = |block: &str| Run::of(&mut shell(block)).exits(0);
    run(preflight).says("create table");
    let copying = world.spawn(&mut shell(copy));
    wait_until(|| status(&world, "migration")["lag_seconds"].is_number());
    run(throttle);
    source.run("update t set v = 'live' where id < 10");
    await_rows(&target, "select count(*) from t", "3000");
    run(watch).says("behind the source");
    run(diff).says("completeness 100%, correctness 100%");
    run(cutover).says("writes were fenced for");
    copying.finish().exits(0);
    target.run("delete from t where id > 5");
    await_rows(&source, "select count(*) from t", "5");
    run(back);
    source.run("delete from t where id = 1");
    run(&stay.replace("-reverse", "-reverse-reverse"));
    assert!(!has_leftovers(&source) && !has_leftovers(&target));
}
