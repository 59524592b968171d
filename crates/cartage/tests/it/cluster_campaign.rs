//! Kills, drains and freezes workers, and restarts Temporal, at random. `CARTAGE_TEST_SEEDS=FIRST..END` runs more.
#![cfg(feature = "cluster")]

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use rustix::process::Signal;
use testkit::{Bucket, MIB, Service, bytes};

use crate::{fleet::*, world::*};

const WORKER: &str = "--bwlimit 2M --batches 2";
/// Longer than the time after which a worker is given up.
const FREEZE: Duration = Duration::from_secs(6);
const STORM_BLOWS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Blow {
    Kill,
    KillCoordinator,
    Freeze,
    FreezeCoordinator,
    Drain,
    RestartTemporal,
}

const BLOWS: [Blow; 6] =
    [Blow::Kill, Blow::KillCoordinator, Blow::Freeze, Blow::FreezeCoordinator, Blow::Drain, Blow::RestartTemporal];

struct Storm<'a> {
    world: &'a World,
    fleet: Fleet<'a>,
    rng: Rng,
    hired: usize,
}

impl Storm<'_> {
    fn hire(&mut self) {
        self.hired += 1;
        self.fleet.add(&format!("w{}", self.hired), WORKER);
    }

    fn strike(&mut self, blow: Blow, job: &str) {
        let runner = status(self.world, job)["runner"].as_str().map(String::from);
        let aimed = runner.filter(|name| {
            matches!(blow, Blow::KillCoordinator | Blow::FreezeCoordinator) && self.fleet.workers.contains_key(name)
        });
        let victim = aimed.unwrap_or_else(|| self.rng.choice(self.fleet.workers.keys()).unwrap().clone());
        match blow {
            Blow::Kill | Blow::KillCoordinator => drop((self.fleet.workers.remove(&victim), self.hire())),
            Blow::Drain => {
                let worker = self.fleet.workers.remove(&victim).unwrap();
                worker.signal(Signal::TERM);
                worker.finish().exits(0);
                self.hire();
            }
            Blow::Freeze | Blow::FreezeCoordinator => {
                self.fleet.workers[&victim].signal(Signal::STOP);
                std::thread::sleep(FREEZE + Duration::from_millis(self.rng.u64(..2000)));
                self.fleet.workers[&victim].signal(Signal::CONT);
            }
            Blow::RestartTemporal => {
                self.fleet.temporal.kill();
                std::thread::sleep(Duration::from_millis(self.rng.u64(..3000)));
                self.fleet.temporal.revive();
            }
        }
    }

    /// Deals the blows, each while the job is making headway. Its limit on requests keeps it from ending before they have all landed.
    fn rage(&mut self, blows: &[Blow], job: &str, pass_is_open: impl Fn(&serde_json::Value) -> bool) {
        for &blow in blows {
            let before = status(self.world, job)["updated"].clone();
            wait_until(|| {
                let now = status(self.world, job);
                assert!(now["state"] != "finished" && now["state"] != "stopped", "it ended before {blow:?}: {now}");
                now["state"] == "running" && now["updated"] != before && pass_is_open(&now)
            });
            std::thread::sleep(Duration::from_millis(self.rng.u64(300..1500)));
            self.strike(blow, job);
        }
    }
}

/// Even seeds copy and odd ones move, between a disk and a bucket, each way in turn.
fn run_seed(seed: u64) {
    let (mut rng, (world, bucket)) = (Rng::with_seed(seed), World::with_bucket(Service::Minio));
    let (is_move, is_upload) = (seed % 2 == 1, (seed / 2 + seed).is_multiple_of(2));
    let size = |rng: &mut Rng, n: u32| {
        if n.is_multiple_of(150) { rng.usize(9 * MIB..14 * MIB) } else { rng.usize(..150_000) >> rng.u8(..6) }
    };
    let files: Files = (0..600).map(|n| (format!("{}/{n}", n % 7), bytes(rng.u64(..), size(&mut rng, n)))).collect();
    let sides = if is_upload { format!("src {}", bucket.url("dst/")) } else { format!("{} dst", bucket.url("src/")) };
    bucket.enable_versioning();
    match is_upload {
        true => testkit::write_tree(&world.path("src"), &files),
        false => files.iter().for_each(|(key, content)| bucket.put(&format!("src/{key}"), content)),
    }
    let folders = Bucket::on(Service::Minio);
    let job = if (seed / 4 + seed).is_multiple_of(2) { folders.url("job") } else { "job".into() };
    let mut storm = Storm { world: &world, fleet: Fleet::new(&world, &[], ""), rng: rng.fork(), hired: 0 };
    (0..3).for_each(|_| storm.hire());
    let verb = if is_move { "move" } else { "copy" };
    let submitted = storm.fleet.submit(&format!("{verb} {sides} --job {job} --part-size 5MiB --max-rate 6"));

    let mut blows = BLOWS;
    rng.shuffle(&mut blows);
    let (during_copy, during_release) = blows.split_at(if is_move { BLOWS.len() - STORM_BLOWS } else { BLOWS.len() });
    storm.rage(during_copy, &job, |_| true);
    if is_move {
        world.run(&format!("throttle {job} --max-rate 100")).exits(0);
        wait_until(|| status(&world, &job)["outcomes"]["released"].is_u64());
        world.run(&format!("throttle {job} --max-rate 10")).exits(0);
        storm.rage(during_release, &job, |now| now["outcomes"]["released"].is_u64());
    }
    world.run(&format!("throttle {job} --max-rate off")).exits(0);
    let ended = submitted.finish().exits(0);
    drop(storm);

    let in_bucket = |prefix| beneath(&bucket, prefix);
    let (source, target) =
        if is_upload { (world.tree("src"), in_bucket("dst/")) } else { (in_bucket("src/"), world.tree("dst")) };
    assert_eq!(target.keys().collect::<BTreeSet<_>>(), files.keys().collect(), "seed {seed}");
    assert!(target == files && source == if is_move { Files::new() } else { files.clone() }, "seed {seed}");
    assert_eq!(bucket.uploads(), [""; 0], "seed {seed}");
    testkit::write_tree(&world.path("job"), beneath(&folders, "job/"));
    let outcome = if is_move { "released" } else { "copied" };
    // A source that a given-up worker deletes after its batch was settled is found gone by the next release.
    let as_released = |outcome: String| if is_move && outcome == "gone" { "released".into() } else { outcome };
    let accounted: Vec<_> =
        receipts(&world, "job").into_iter().map(|[key, outcome, _]| (key, as_released(outcome))).collect();
    assert_eq!(accounted, files.keys().map(|key| (key.clone(), outcome.into())).collect::<Vec<_>>(), "seed {seed}");
    // A move that is taken up again in its release counts what had gone by then as released.
    let count = |outcome: &str| ended.summary()["outcomes"][outcome].as_u64().unwrap_or_default() as usize;
    assert_eq!(
        (count("copied") + count("released"), &ended.summary()["items"]),
        (files.len(), &files.len().into()),
        "seed {seed}"
    );
}

#[test]
fn after_every_blow_each_object_is_whole_and_accounted_for_once() {
    seeds(2).for_each(run_seed);
}
