//! Runs a job that has nothing to do with objects on a real Temporal server.
#![allow(clippy::unwrap_used)]

mod simulation;

use job::Ending;
use simulation::{PLAN_BYTES, Simulation, histories};
use testkit::Temporal;

#[tokio::test]
async fn every_batch_counts_once_and_no_history_grows_with_the_job() {
    let (temporal, folder) = (Temporal::start(), tempfile::tempdir().unwrap());
    let report = Simulation { folder: folder.path().into(), batches: 1200, poisoned: None }.run_on(&temporal).await;
    assert!(matches!(report.ending, Ending::Finished), "{report:?}");
    assert_eq!(report.totals.amount(), job::Amount { items: 1200, bytes: PLAN_BYTES });
    let (workflows, _, longest) = histories(&temporal);
    assert!(workflows > 10 && longest <= 610, "{workflows} workflows, the longest of {longest} events");
    let left: Vec<_> = testkit::read_tree(folder.path())
        .into_keys()
        .filter(|name| name.starts_with("work/") && name != "work/")
        .collect();
    assert_eq!(left, [""; 0]);
}

#[tokio::test]
async fn a_batch_that_always_fails_is_reported_and_holds_up_no_other() {
    let (temporal, folder) = (Temporal::start(), tempfile::tempdir().unwrap());
    let poisoned = Simulation { folder: folder.path().into(), batches: 100, poisoned: Some(7) };
    let report = poisoned.clone().run_on(&temporal).await;
    let is_reported = |error: &store::Error| {
        error.to_string() == format!("task 0.7 keeps failing: worker {}: this batch is poisoned", job::worker_name())
    };
    assert!(matches!(&report.ending, Ending::Incomplete(error) if is_reported(error)), "{report:?}");
    assert_eq!(report.totals.items("simulated"), 99);

    let report = Simulation { poisoned: None, ..poisoned }.run_on(&temporal).await;
    assert!(matches!(report.ending, Ending::Finished), "{report:?}");
    assert_eq!(report.totals.items("simulated"), 100);
}
