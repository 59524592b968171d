//! Kills, faults and concurrent writes during `move`. `CARTAGE_TEST_SEEDS=FIRST..END` runs more.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use fastrand::Rng;
use testkit::{
    Bucket, Fault, MIB, Service, bytes,
    http::{Request, Response, Server},
};

use crate::world::*;

const KEYS: usize = 30;

struct Scene {
    world: World,
    /// `None` is the local disk.
    source: Option<Bucket>,
    /// Whether the proxy makes deletion conditional, as AWS does, in place of the source keeping versions.
    is_conditional: bool,
    target: Bucket,
    /// The keys that have their second content. Holding it keeps writes and conditional deletions apart.
    rewritten: Mutex<BTreeSet<usize>>,
    lost: Mutex<Vec<usize>>,
    rng: Mutex<Rng>,
    is_calm: AtomicBool,
    requests: AtomicUsize,
}

/// Both contents of a key have the same size.
fn content(key: usize, is_second: bool) -> Vec<u8> {
    bytes(2 * key as u64 + u64::from(is_second), if key == 0 { 9 * MIB } else { 100 + key })
}

impl Scene {
    fn put(&self, key: usize, content: Vec<u8>) {
        let Some(bucket) = &self.source else {
            self.world.write("draft", content);
            return std::fs::rename(self.world.path("draft"), self.world.path(&format!("src/{key}"))).unwrap();
        };
        bucket.put(&key.to_string(), content);
    }

    fn is_at_source(&self, key: usize) -> bool {
        match &self.source {
            Some(bucket) => bucket.get(&key.to_string()).is_some(),
            None => self.world.path(&format!("src/{key}")).exists(),
        }
    }

    fn expect_in_target(&self, key: usize, is_second: bool) {
        if self.target.get(&key.to_string()).is_none_or(|copy| copy.body != content(key, is_second)) {
            self.lost.lock().unwrap().push(key);
        }
    }

    fn rewrite(&self, key: usize) {
        let mut rewritten = self.rewritten.lock().unwrap();
        if !self.is_calm.load(SeqCst) && rewritten.insert(key) {
            if !self.is_at_source(key) {
                self.expect_in_target(key, false);
            }
            self.put(key, content(key, true));
        }
    }

    fn delete_on_condition(&self, request: &Request, pass: &dyn Fn(&Request) -> Response) -> Response {
        let (rewritten, name) = (self.rewritten.lock().unwrap(), request.path().rsplit('/').next().unwrap());
        let current = self.source.as_ref().unwrap().get(name);
        match (current.as_ref().and_then(|current| current.header("etag")), request.header("if-match"), name.parse()) {
            (Some(etag), Some(wanted), _) if etag != wanted => return Response::s3_error(412, "PreconditionFailed"),
            (Some(_), _, Ok(key)) => self.expect_in_target(key, rewritten.contains(&key)),
            _ => {}
        }
        pass(request)
    }

    fn proxy(self: &Arc<Self>, bucket: &Bucket, is_source: bool) -> Server {
        let scene = self.clone();
        Server::proxy(&bucket.endpoint, move |request, pass| {
            scene.requests.fetch_add(1, SeqCst);
            let (mut rng, is_deletion) = (scene.rng.lock().unwrap().fork(), is_source && request.method == "DELETE");
            // The worst moments for a write are just before the last looks at a key, and its deletion.
            if let Ok(key) = request.path().rsplit('/').next().unwrap().parse()
                && rng.u8(..if is_deletion { 3 } else { 12 }) == 0
            {
                scene.rewrite(key);
            }
            let pass = |request: &Request| {
                if is_deletion && scene.is_conditional {
                    scene.delete_on_condition(request, pass)
                } else {
                    pass(request)
                }
            };
            let possible: Vec<_> = Fault::ALL.into_iter().filter(|fault| fault.can_strike(request)).collect();
            match rng.choice(possible).filter(|_| rng.u8(..12) == 0 && !scene.is_calm.load(SeqCst)) {
                Some(fault) => fault.strike(request, &pass, &mut rng),
                None => pass(request),
            }
        })
    }
}

fn run_seed(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let (source, is_conditional) = ((!seed.is_multiple_of(3)).then(|| Bucket::on(Service::Minio)), seed % 3 == 1);
    source.iter().filter(|_| !is_conditional).for_each(Bucket::enable_versioning);
    let (rewritten, lost, is_calm, requests) = Default::default();
    let (world, target) = (World::new(), Bucket::on(Service::Minio));
    std::fs::create_dir(world.path("src")).unwrap();
    let scene = Arc::new(Scene {
        world,
        source,
        is_conditional,
        target,
        rewritten,
        lost,
        rng: rng.fork().into(),
        is_calm,
        requests,
    });
    (0..KEYS).for_each(|key| scene.put(key, content(key, false)));
    let (from, to) = (
        scene.source.as_ref().map(|bucket| (bucket.url(""), scene.proxy(bucket, true))),
        scene.proxy(&scene.target, false),
    );
    let source = from.as_ref().map_or("src".into(), |(url, proxy)| format!("{url} --src-endpoint {}", proxy.url));
    let line =
        format!("move {source} {} --dst-endpoint {} --overwrite --stall-timeout 1s", scene.target.url(""), to.url);
    for _ in 0..8 {
        let (mut life, kill_at) = (scene.world.start(&line), scene.requests.load(SeqCst) + rng.usize(10..160));
        wait_until(|| scene.requests.load(SeqCst) >= kill_at || life.child.try_wait().unwrap().is_some());
        std::thread::sleep(Duration::from_millis(rng.u64(..100) >> rng.u8(..5)));
        drop(life);
        // A dead process's deletion that lands during the next run can hide a version, and no client can prevent that.
        std::thread::sleep(Duration::from_millis(300));
    }
    scene.is_calm.store(true, SeqCst);
    // The first may only finish a release that kept some sources.
    scene.world.run(&line);
    scene.world.run(&line).exits(0);
    let rewritten = scene.rewritten.lock().unwrap();
    (0..KEYS).for_each(|key| scene.expect_in_target(key, rewritten.contains(&key)));
    assert_eq!(*scene.lost.lock().unwrap(), [0; 0], "seed {seed}: deleted, and not in the target");
    assert_eq!(scene.source.as_ref().map_or_else(|| scene.world.names("src"), Bucket::keys), [""; 0], "seed {seed}");
    assert!(!rewritten.is_empty());
}

#[test]
fn every_version_that_a_move_deletes_is_whole_in_the_target() {
    seeds(3).for_each(run_seed);
}
