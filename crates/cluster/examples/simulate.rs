//! Sends a 30 PB plan, in batches that move no data, through a real Temporal server, and prints what that took.
//!
//! Usage: `simulate SCRATCH BATCHES`
#![allow(clippy::print_stdout, clippy::unwrap_used)]

#[path = "../tests/it/simulation.rs"]
mod simulation;

use std::time::Instant;

use simulation::{PLAN_BYTES, Simulation, histories};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let [scratch, batches] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        panic!("usage: simulate SCRATCH BATCHES")
    };
    let (temporal, folder) = (testkit::Temporal::start_in(scratch.as_ref()), tempfile::tempdir_in(scratch).unwrap());
    let (batches, start) = (batches.parse().unwrap(), Instant::now());
    let report = Simulation { folder: folder.path().into(), batches, poisoned: None }.run_on(&temporal).await;
    let seconds = start.elapsed().as_secs_f64();
    assert_eq!(
        report.totals.amount(),
        job::Amount { items: batches, bytes: PLAN_BYTES / batches * batches },
        "{report:?}"
    );
    let peak_kib = testkit::peak_kib("self");
    let (workflows, events, longest) = histories(&temporal);
    println!(
        "| Batches | Seconds | A second | Peak MiB | Workflows | Events | Longest history |\n|--:|--:|--:|--:|--:|--:|--:|"
    );
    println!(
        "| {batches} | {seconds:.0} | {:.0} | {} | {workflows} | {events} | {longest} |",
        batches as f64 / seconds,
        peak_kib / 1024
    );
}
