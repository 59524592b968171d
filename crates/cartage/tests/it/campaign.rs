//! Kills the real binary and injects every fault, at random. `CARTAGE_TEST_SEEDS=FIRST..END` runs more, as `scripts/soak` does.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use fastrand::Rng;
use testkit::{
    Bucket, Fault, MIB, Service, bytes,
    http::{Request, Server},
};

use crate::world::*;

type Files = BTreeMap<String, Vec<u8>>;

/// `None` is the local disk. The same service twice is a copy on the server.
const ROUTES: [(Option<Service>, Option<Service>); 8] = [
    (None, Some(Service::Minio)),
    (None, Some(Service::Seaweed)),
    (None, Some(Service::Moto)),
    (Some(Service::Minio), None),
    (Some(Service::Moto), Some(Service::Minio)),
    (Some(Service::Minio), Some(Service::Minio)),
    (Some(Service::Seaweed), Some(Service::Moto)),
    (None, None),
];

struct Chaos {
    files: Files,
    rng: Mutex<Rng>,
    is_calm: AtomicBool,
    requests: AtomicUsize,
    struck: Arc<Mutex<BTreeSet<Fault>>>,
    wrong: Mutex<Vec<String>>,
}

impl Chaos {
    /// An object can only change through a write, so looking after each one sees every state that the target has had.
    fn proxy(self: &Arc<Self>, bucket: &Bucket) -> Server {
        let (chaos, watched) = (self.clone(), bucket.clone());
        Server::proxy(&bucket.endpoint, move |request, pass| {
            chaos.requests.fetch_add(1, SeqCst);
            let pass = |request: &Request| {
                let response = pass(request);
                let is_write =
                    request.is_completion() || request.method == "PUT" && request.query("uploadId").is_none();
                if let Some((_, key)) = request.path().split_once("/dst/").filter(|_| is_write) {
                    watched.get(&format!("dst/{key}")).into_iter().for_each(|object| chaos.inspect(key, &object.body));
                }
                response
            };
            let mut rng = chaos.rng.lock().unwrap().fork();
            let possible: Vec<_> = Fault::ALL.into_iter().filter(|fault| fault.can_strike(request)).collect();
            match rng.choice(possible).filter(|_| rng.u8(..8) == 0 && !chaos.is_calm.load(SeqCst)) {
                Some(fault) => {
                    chaos.struck.lock().unwrap().insert(fault);
                    fault.strike(request, &pass, &mut rng)
                }
                None => pass(request),
            }
        })
    }

    fn inspect(&self, key: &str, content: &[u8]) {
        if !key.contains(".cartage-tmp-") && self.files.get(key).is_none_or(|right| right != content) {
            self.wrong.lock().unwrap().push(key.into());
        }
    }
}

fn run_seed(seed: u64, struck: &Arc<Mutex<BTreeSet<Fault>>>) {
    let mut rng = Rng::with_seed(seed);
    let (from, to) = ROUTES[seed as usize % ROUTES.len()];
    let size =
        |rng: &mut Rng, n| if n < 3 { rng.usize(9 * MIB..20 * MIB) } else { rng.usize(..300_000) >> rng.u8(..16) };
    let files: Files = (0..40).map(|n| (format!("{}/{n}", n % 4), bytes(rng.u64(..), size(&mut rng, n)))).collect();
    let (is_calm, requests, wrong) = Default::default();
    let chaos = Arc::new(Chaos { files, rng: rng.fork().into(), is_calm, requests, struck: struck.clone(), wrong });
    let (world, source) = (World::new(), from.map(Bucket::on));
    let target = if from == to { source.clone() } else { to.map(Bucket::on) };
    for (key, content) in &chaos.files {
        match &source {
            None => world.write(&format!("src/{key}"), content),
            Some(bucket) if content.len() > MIB && rng.u8(..3) > 0 => {
                bucket.put_parts(&format!("src/{key}"), content.chunks(5 * MIB), &[])
            }
            Some(bucket) => bucket.put(&format!("src/{key}"), content),
        }
    }
    let proxies = [&source, &target].map(|bucket| bucket.as_ref().map(|bucket| chaos.proxy(bucket)));
    let side = |bucket: &Option<Bucket>, name: &str, proxy: &Option<Server>| match bucket.as_ref().zip(proxy.as_ref()) {
        Some((bucket, proxy)) => format!("{}/ --{name}-endpoint={}", bucket.url(name), proxy.url),
        None => name.into(),
    };
    let sides = [side(&source, "src", &proxies[usize::from(from == to)]), side(&target, "dst", &proxies[1])];
    let line = format!(
        "copy {} --stall-timeout 2s {}",
        sides.join(" "),
        ["", "--threads 1", "--threads 3"][seed as usize % 3]
    );

    for _ in 0..5 {
        let (mut life, kill_at) = (world.start(&line), chaos.requests.load(SeqCst) + rng.usize(1..60));
        wait_until(|| {
            from.or(to).is_none() || chaos.requests.load(SeqCst) >= kill_at || life.child.try_wait().unwrap().is_some()
        });
        std::thread::sleep(Duration::from_millis(rng.u64(..300) >> rng.u8(..5)));
        drop(life);
        world.tree("dst").iter().for_each(|(key, content)| chaos.inspect(key, content));
    }
    // Left alone under faults it may fail, but it may not claim a success that is false.
    let stormy = world.run(&line);
    let landed = || match &target {
        None => world.tree("dst"),
        Some(bucket) => bucket
            .contents()
            .into_iter()
            .filter_map(|(key, body)| Some((key.strip_prefix("dst/")?.into(), body)))
            .collect(),
    };
    let is_whole = |landed: Files| chaos.files.iter().all(|(key, content)| landed.get(key) == Some(content));
    assert!(stormy.code != Some(0) || is_whole(landed()), "seed {seed}: a false success");
    chaos.is_calm.store(true, SeqCst);
    assert_eq!(world.run(&line).exits(0).summary()["items"], 40, "seed {seed}");
    assert_eq!(landed().keys().collect::<Vec<_>>(), chaos.files.keys().collect::<Vec<_>>(), "seed {seed}");
    assert!(is_whole(landed()), "seed {seed}");
    assert_eq!(*chaos.wrong.lock().unwrap(), [""; 0], "seed {seed}: wrong objects stood under final names");
    assert_eq!(target.iter().flat_map(Bucket::uploads).collect::<Vec<_>>(), [""; 0], "seed {seed}: abandoned uploads");
    for bucket in source.iter().chain(&target) {
        bucket.keys().iter().for_each(|key| bucket.delete(key));
    }
}

#[test]
fn kills_and_faults_never_leave_a_wrong_object_and_the_rerun_completes_the_copy() {
    let struck = Arc::default();
    seeds(ROUTES.len() as u64).for_each(|seed| run_seed(seed, &struck));
    assert_eq!(*struck.lock().unwrap(), Fault::ALL.into());
}
