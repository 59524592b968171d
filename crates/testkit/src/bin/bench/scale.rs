//! How time and memory grow with the number of objects and with their size.

use cartage_testkit::{Bucket, Service, generator, http::Server};

use crate::measure::{Bench, Cost};

fn print(work: &str, size: &str, Cost { cpu_seconds, wall_seconds, peak_mib }: Cost) {
    println!("| {work} | {size} | {cpu_seconds:.2} | {wall_seconds:.2} | {peak_mib:.0} |");
}

pub fn run(bench: &Bench) {
    if !["scale keys", "scale plan", "scale bytes"].iter().any(|row| bench.wants(row)) {
        return;
    }
    println!("\n| Work | Size | CPU s | Wall s | Peak MiB |\n|---|--:|--:|--:|--:|");
    if bench.wants("scale keys") {
        keys(bench);
    }
    if bench.wants("scale plan") {
        plans(bench);
    }
    if bench.wants("scale bytes") {
        bytes(bench);
    }
}

fn keys(bench: &Bench) {
    let server = Server::start(generator::answer);
    let sink = Server::start(generator::answer);
    let endpoints = format!("--src-endpoint {} --dst-endpoint {}", server.url, sink.url);
    for count in [1_000_000, 10_000_000] {
        let cost = bench.measure(&format!("cartage verify s3://keys-{count}/ s3://keys-{count}/ {endpoints}"));
        print("verify, from a generator", &format!("{count} keys"), cost);
        bench.forget_jobs();
    }
    let most = std::env::var("BENCH_COPY_KEYS").map_or(1_000_000, |count| count.parse().unwrap());
    for count in [most / 10, most] {
        let line = format!(
            "cartage copy s3://keys-{count}/ s3://sink/ --src-endpoint {} --dst-endpoint {}",
            server.url, sink.url
        );
        print("copy, from a generator to a sink", &format!("{count} keys"), bench.measure(&line));
        bench.forget_jobs();
    }
}

fn plans(bench: &Bench) {
    let server = Server::start(generator::answer);
    let most = std::env::var("BENCH_PLAN_KEYS").map_or(100_000_000, |count| count.parse().unwrap());
    for count in [most / 10, most] {
        let cost = bench.measure(&format!("cartage plan s3://keys-{count}/ out --src-endpoint {}", server.url));
        print("plan, from a generator", &format!("{count} keys"), cost);
        bench.forget_jobs();
    }
}

fn bytes(bench: &Bench) {
    for mib in [400u64, 4000] {
        let server = Service::Minio.start(bench.folder()).wait_until_ready();
        let (url, size) = (Bucket::at(&server.endpoint).url("huge"), format!("{mib} MiB"));
        std::fs::File::create(bench.folder().join("huge")).unwrap().set_len(mib << 20).unwrap();
        let endpoints = format!("--src-endpoint {} --dst-endpoint {}", server.endpoint, server.endpoint);
        print("one file, up", &size, bench.measure(&format!("cartage copy huge {url} {endpoints}")));
        print("one object, down", &size, bench.measure(&format!("cartage copy {url} out/ {endpoints}")));
        bench.remove("out");
        print(
            "one stream, up",
            &size,
            bench.measure(&format!("cartage copy --from-command cat<huge {url}-streamed {endpoints}")),
        );
        bench.forget_jobs();
    }
}
