//! What a fleet gains, and what running on a cluster costs.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
};

use cartage_testkit::{Bucket, MIB, Service, Temporal, bytes, peak_kib, write_tree};
use rustix::process::{Pid, Signal, kill_process};
use wait4::Wait4;

use crate::measure::Bench;

const CAP_MIB_PER_SECOND: usize = 15;
/// How long each fleet would take if nothing but the caps held it back.
const IDEAL_SECONDS: usize = 30;

type SizeOfNth = fn(usize) -> usize;

struct Workers(Vec<Child>);

impl Workers {
    fn start(bench: &Bench, temporal: &Temporal, count: usize, options: &str) -> Self {
        let start = |_| {
            let mut command = bench.cartage(&format!("worker --cluster {} {options}", temporal.url()));
            let mut worker = command.stderr(Stdio::piped()).spawn().unwrap();
            BufReader::new(worker.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
            worker
        };
        Self((0..count).map(start).collect())
    }

    /// Returns their CPU seconds from start to end, and the most memory that one had.
    fn drain(mut self) -> (f64, f64) {
        // What wait4 reports of memory would include ours, from before the worker's program was loaded.
        let peak_mib = |worker: &Child| peak_kib(&worker.id().to_string()) as f64 / 1024.0;
        let peak = self.0.iter().map(peak_mib).fold(0.0, f64::max);
        self.0.iter().for_each(|worker| kill_process(Pid::from_child(worker), Signal::TERM).unwrap());
        let used = self.0.iter_mut().map(|worker| worker.wait4().unwrap().rusage);
        (used.map(|used| (used.utime + used.stime).as_secs_f64()).sum(), peak)
    }
}

pub fn run(bench: &Bench) {
    if bench.wants("cluster scaling") {
        scaling(bench);
    }
    if bench.wants("cluster cost") {
        cost(bench);
    }
}

fn write_files(bench: &Bench, count: usize, size: impl Fn(usize) -> usize) {
    bench.remove("src");
    write_tree(
        &bench.folder().join("src"),
        (0..count).map(|n| (format!("{:02}/{n}", n % 50), bytes(n as u64, size(n)))),
    );
}

/// Each run gets a store of its own, which keeps the scratch folder from filling.
fn with_copy<T>(bench: &Bench, run: impl FnOnce(&str) -> T) -> T {
    let server = Service::Minio.start(bench.folder()).wait_until_ready();
    let bucket = Bucket::at(&server.endpoint);
    run(&format!(
        "cartage copy src {} --dst-endpoint {} --job {}",
        bucket.url("dst/"),
        server.endpoint,
        bucket.url("job")
    ))
}

fn scaling(bench: &Bench) {
    println!("\n| Workers | MiB | Wall s | MiB/s | Against one |\n|--:|--:|--:|--:|--:|");
    let (temporal, mut first) = (Temporal::start_in(bench.folder()), None);
    for count in [1, 8] {
        let mib = count * CAP_MIB_PER_SECOND * IDEAL_SECONDS;
        write_files(bench, mib, |_| MIB);
        let workers = Workers::start(bench, &temporal, count, &format!("--bwlimit {CAP_MIB_PER_SECOND}M"));
        let seconds =
            with_copy(bench, |copy| bench.measure(&format!("{copy} --cluster {}", temporal.url())).wall_seconds);
        workers.drain();
        let rate = mib as f64 / seconds;
        println!("| {count} | {mib} | {seconds:.1} | {rate:.1} | {:.2}x |", rate / *first.get_or_insert(rate));
    }
}

fn cost(bench: &Bench) {
    println!(
        "\n| Upload | Here, CPU s | On a cluster, CPU s | More | Here, wall s | On a cluster, wall s | Worker's peak MiB |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    let temporal = Temporal::start_in(bench.folder());
    let rows: [(_, _, SizeOfNth); 4] = [
        ("20,000 files of 4 KiB", 20_000, |_| 4096),
        ("100,000 files of 4 KiB", 100_000, |_| 4096),
        ("16 files of 256 MiB", 16, |_| 256 * MIB),
        ("10,000 files up to 4 MiB", 10_000, |n| (4 * MIB) >> (n % 20)),
    ];
    for (row, count, size) in rows {
        write_files(bench, count, size);
        let mut best = [f64::MAX; 5];
        for _ in 0..bench.runs {
            let here = with_copy(bench, |copy| bench.measure(copy));
            let (submitter, (cpu, peak)) = with_copy(bench, |copy| {
                let workers = Workers::start(bench, &temporal, 1, "");
                (bench.measure(&format!("{copy} --cluster {}", temporal.url())), workers.drain())
            });
            let found =
                [here.cpu_seconds, submitter.cpu_seconds + cpu, here.wall_seconds, submitter.wall_seconds, peak];
            best = std::array::from_fn(|index| best[index].min(found[index]));
        }
        let [here, there, wall_here, wall_there, peak] = best;
        println!(
            "| {row} | {here:.2} | {there:.2} | {:.0}% | {wall_here:.1} | {wall_there:.1} | {peak:.0} |",
            100.0 * (there / here - 1.0)
        );
    }
    bench.remove("src");
}
