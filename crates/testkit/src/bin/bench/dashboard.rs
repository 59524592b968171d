//! How quickly the dashboard answers about a job with very many receipts.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
    time::Instant,
};

use cartage_testkit::{
    generator,
    http::{Request, Server, send},
};

use crate::measure::Bench;

const TOKEN: &str = "a-token-for-the-benchmark";

pub fn run(bench: &Bench) {
    if !bench.names("scale dashboard") {
        return;
    }
    let count = std::env::var("BENCH_RECEIPTS").map_or(100_000_000, |count| count.parse::<u64>().unwrap());
    let source = Server::start(generator::answer);
    // One key in every thousand has another size here, so that each file of receipts has its problems.
    let target = Server::start(|request| {
        let response = generator::answer(request);
        let changed = response.text().replacen(&format!("<Size>{}<", generator::CONTENT.len()), "<Size>1<", 1);
        response.with_body(changed)
    });
    let endpoints = format!("--src-endpoint {} --dst-endpoint {}", source.url, target.url);
    let mut verify =
        bench.cartage(&format!("verify s3://keys-{count}/ s3://keys-{count}/ {endpoints} --job jobs/large --quiet"));
    let mut verifying = verify.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    std::fs::create_dir_all(bench.folder().join("jobs")).unwrap();
    let mut server = bench
        .cartage("serve jobs --listen 127.0.0.1:0")
        .env("CARTAGE_TOKEN", TOKEN)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let url = BufReader::new(server.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let time = |target: &str| {
        let (request, start) =
            (Request::new("GET", target).with("authorization", &format!("Bearer {TOKEN}")), Instant::now());
        (send(url.trim_end_matches('/'), &request).status == 200).then(|| start.elapsed().as_millis())
    };
    let mut while_running = Vec::new();
    while verifying.try_wait().unwrap().is_none() {
        while_running.extend(time("/job?job=large"));
        drop((source.take_log(), target.take_log()));
        std::thread::sleep(std::time::Duration::from_secs(2));
    }
    while_running.sort();
    println!("\n| With {count} receipts | ms |\n|---|--:|");
    println!(
        "| The job's page while it runs: median, worst | {}, {} |",
        while_running[while_running.len() / 2],
        while_running.last().unwrap()
    );
    for (row, target) in [
        ("The list of jobs", "/"),
        ("The job's page", "/job?job=large"),
        ("The first page of problems", "/problems?job=large"),
        ("A search that finds nothing", "/problems?job=large&q=nothing"),
        ("All problems as CSV", "/problems.csv?job=large"),
        ("Metrics", "/metrics"),
    ] {
        // Long enough that nothing is answered from the last look.
        std::thread::sleep(std::time::Duration::from_secs(6));
        println!("| {row} | {} |", time(target).unwrap());
    }
    let _ = (server.kill(), server.wait());
    for line in ["status jobs/large", "report jobs/large"] {
        println!(
            "| `cartage {}` | {:.0} |",
            &line[..6],
            1000.0 * bench.measure(&format!("cartage {line}")).wall_seconds
        );
    }
    bench.remove("jobs");
}
