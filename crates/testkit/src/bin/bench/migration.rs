//! Planning, ETags and throttles.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use cartage_testkit::{
    MIB, bytes, generator,
    http::{Response, Server},
    latency, write_tree,
};

use crate::measure::Bench;

/// The ETags of the files in a folder, in parts of 8 MiB.
const HASHLIB: &str = "import hashlib, pathlib
for path in pathlib.Path('etags').iterdir():
    with path.open('rb') as file:
        parts = [hashlib.md5(part).digest() for part in iter(lambda: file.read(8 << 20), b'')]
    print(f'{hashlib.md5(b\"\".join(parts)).hexdigest()}-{len(parts)}')
";
const STORE_REQUESTS_PER_SECOND: f64 = 500.0;

pub fn run(bench: &Bench) {
    let server = Server::start(generator::answer);
    let plan = |endpoint: &str, options: &str| {
        bench.forget_jobs();
        format!("cartage plan s3://keys-1000000/ out --src-endpoint {endpoint} {options}")
    };
    if bench.wants("plan, CPU") {
        let remote = format!(":s3,provider=Other,env_auth=true,list_version=2,endpoint='{}':keys-1000000", server.url);
        bench.race(
            "plan, CPU",
            &[("cartage", &|| plan(&server.url, "")), ("rclone", &|| format!("rclone lsf -R --files-only {remote}"))],
        );
    }
    if bench.wants("plan, 50 ms") {
        let slow = latency::relay(&server.url, Duration::from_millis(50));
        bench.race(
            "plan, 50 ms",
            &[("cartage", &|| plan(&slow, "")), ("cartage, serial", &|| plan(&slow, "--serial-listing"))],
        );
    }
    if bench.wants("etags") {
        write_tree(&bench.folder().join("etags"), (0..4).map(|n| (n.to_string(), bytes(n, 256 * MIB))));
        std::fs::write(bench.folder().join("etags.py"), HASHLIB).unwrap();
        let ours = || {
            (
                bench.forget_jobs(),
                format!("cartage plan etags s3://sink/ --etags --etag-part-size 8MiB --dst-endpoint {}", server.url),
            )
                .1
        };
        bench.race("etags", &[("cartage", &ours), ("hashlib", &|| "python3 etags.py".into())]);
        bench.remove("etags");
    }
    if bench.wants("throttles") {
        throttles(bench, &server);
    }
}

fn throttles(bench: &Bench, generated: &Server) {
    println!("\n| Limit | Rate reached, of the limit |\n|---|--:|");
    let report = |limit: &str, ideal_seconds: f64, line: &str| {
        println!("| {limit} | {:.0}% |", 100.0 * ideal_seconds / bench.measure(line).wall_seconds);
        bench.forget_jobs();
    };
    write_tree(&bench.folder().join("paced"), (0..20).map(|n| (n.to_string(), bytes(n, 10 * MIB))));
    report("--bwlimit 20M", 10.0, "cartage copy paced paced-copy --bwlimit 20M");
    ["paced", "paced-copy"].into_iter().for_each(|folder| bench.remove(folder));
    let copy = |keys: u32, sink: &Server| {
        format!(
            "cartage copy s3://keys-{keys}/ s3://sink/ --src-endpoint {} --dst-endpoint {}",
            generated.url, sink.url
        )
    };
    // An object takes one read and one write.
    let sink = Server::start(generator::answer);
    report("--max-rate 400", 10.0, &format!("{} --max-rate 400", copy(2000, &sink)));
    let allowance = Mutex::new((0.0, Instant::now()));
    let throttling = Server::start(move |request| {
        let mut allowance = allowance.lock().unwrap();
        let tokens = (allowance.0 + allowance.1.elapsed().as_secs_f64() * STORE_REQUESTS_PER_SECOND)
            .min(STORE_REQUESTS_PER_SECOND / 5.0);
        *allowance = (if tokens >= 1.0 { tokens - 1.0 } else { tokens }, Instant::now());
        if tokens >= 1.0 { generator::answer(request) } else { Response::s3_error(503, "SlowDown") }
    });
    report("A store that allows 500 requests a second", 20.0, &copy(10_000, &throttling));
}
