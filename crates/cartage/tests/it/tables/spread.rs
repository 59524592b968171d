//! Tables on a cluster.
#![cfg(feature = "cluster")]

use super::*;
use crate::fleet::{Fleet, workers_of};

#[test]
fn workers_share_a_copy_that_follows_and_a_comparison_by_hash() {
    let (world, source, target) = (World::new(), filled(Service::Postgres, 6000), Database::on(Service::Mysql));
    let fleet = Fleet::new(&world, &["one", "two"], "--batches 3");
    let running =
        fleet.submit(&format!("table copy {source} {target} --follow --job job --batch-rows 100 --max-rate 2000"));
    wait_until(|| status(&world, "job")["items"].as_u64() > Some(0));
    source.run("update t set v = 'live' where id % 7 = 0; delete from t where id % 1000 = 0");
    world.run("table cutover job --no-reverse").gives(0, "same=5994");
    running.finish().exits(0);
    assert_eq!(workers_of(&world, "job").len(), 2);

    fleet.run(&format!("table copy {target} dump --job dumping --batch-rows 100")).gives(0, "copied=5994");
    target.run("update t set v = null where id = 7; delete from t where id = 8");
    let run = fleet
        .run(&format!("table diff dump {target} --job comparing --batch-rows 20"))
        .gives(1, "different=1 missing=1 same=5992");
    assert_eq!(exceptions(&run), ["different t id=7: v", "missing t id=8"]);
    assert_eq!(workers_of(&world, "comparing").len(), 2);
}
