use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use cartage_job::{Ending, FAILED, Job, Status};

use crate::toy::*;

#[tokio::test]
async fn tasks_fan_out_and_join_and_every_item_gets_one_receipt() {
    let dir = tempfile::tempdir().unwrap();
    let mut job = Job::open(folder(dir.path()), spec()).await.unwrap();
    let report = job.run(Arc::new(Squares::new(3, 25_000)), options()).await.unwrap();
    assert!(matches!(report.ending, Ending::Finished));
    assert_eq!(report.totals.items("squared"), 75_000);
    let receipts = job.receipts(COLUMNS);
    assert_squares(&receipts, 75_000).await;
    let found = receipts.find("", &["00000007", "00032768", "00074999", "none"]).await.unwrap();
    assert_eq!(
        found.iter().map(|receipt| receipt.as_ref().map(|r| &*r.details[0])).collect::<Vec<_>>(),
        [Some("49"), Some("1073741824"), Some("5624850001"), None]
    );
    assert_eq!(std::fs::read_dir(dir.path().join("journal")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_new_pass_counts_its_own_items_and_keeps_the_receipts_of_others() {
    let dir = tempfile::tempdir().unwrap();
    let mut job = Job::open(folder(dir.path()), spec()).await.unwrap();
    job.run(Arc::new(Squares::new(2, 300)), options()).await.unwrap();
    let report = job.run(Arc::new(Squares::new(1, 300)), options()).await.unwrap();
    assert_eq!((report.pass, report.totals.amount().items), (2, 300));
    assert_squares(&job.receipts(COLUMNS), 600).await;
}

/// Each life has a runtime of its own, and dropping that drops every task wherever it stands.
#[test]
fn a_job_that_dies_at_random_points_ends_with_the_same_receipts() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(7));
    for life in 1.. {
        let (toy, limit) = (Arc::new(Squares::new(4, 3000)), rng.u64(1..200 * life));
        let finished = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let mut job = Job::open(folder(dir.path()), spec()).await.unwrap();
            let death = async {
                while toy.worked.load(SeqCst) < limit {
                    tokio::task::yield_now().await;
                }
            };
            let report = tokio::select! { report = job.run(toy.clone(), options()) => report.unwrap(), () = death => return false };
            assert_eq!((report.pass, report.totals.items("squared")), (1, 12_000));
            assert_squares(&job.receipts(COLUMNS), 12_000).await;
            true
        });
        if finished {
            assert!(life > 3 && toy.worked.load(SeqCst) < 12_000, "it must have been resumed, not begun again");
            break;
        }
    }
}

#[tokio::test]
async fn a_job_that_never_ends_compacts_as_it_goes_and_resumes_where_it_stopped() {
    let dir = tempfile::tempdir().unwrap();
    let mut worked = 0;
    for _ in 0..2 {
        let (toy, options) = (Arc::new(Squares { per_wave: 10, ..Squares::default() }), options());
        let (mut job, interrupt) = (Job::open(folder(dir.path()), spec()).await.unwrap(), options.interrupt.clone());
        let watch = async {
            while toy.worked.load(SeqCst) < 600 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            assert!(Status::read(folder(dir.path())).await.unwrap().unwrap().runner.is_some());
            interrupt.cancel();
        };
        let (report, ()) = tokio::join!(job.run(toy.clone(), options), watch);
        worked += toy.worked.load(SeqCst);
        let report = report.unwrap();
        assert!(matches!(report.ending, Ending::Interrupted));
        assert_eq!((report.pass, report.totals.items("squared")), (1, worked));
    }
    let status = Status::read(folder(dir.path())).await.unwrap().unwrap();
    assert_eq!((status.is_finished(), status.runner.is_some(), status.reading().done.items), (false, false, worked));
    assert!(status.receipts(COLUMNS).find("", &["00000600"]).await.unwrap()[0].is_some());
    assert!(std::fs::read_dir(dir.path().join("journal")).unwrap().count() < 100);
}

#[tokio::test]
async fn a_few_failures_go_by_but_a_high_rate_stops_the_job_and_names_the_cause() {
    let dir = tempfile::tempdir().unwrap();
    let mut job = Job::open(folder(dir.path()), spec()).await.unwrap();
    let few = job.run(Arc::new(Squares { fails_from: Some(1800), ..Squares::new(2, 1000) }), options()).await.unwrap();
    assert!(matches!(few.ending, Ending::Finished) && few.totals.items(FAILED) == 200);
    let many = job.run(Arc::new(Squares { fails_from: Some(0), ..Squares::new(2, 1000) }), options()).await.unwrap();
    assert!(matches!(&many.ending, Ending::Halted(error) if error.to_string().contains("too large")), "{many:?}");
    assert!(many.totals.items(FAILED) < 200);
}

#[tokio::test]
async fn a_broken_task_fails_the_run_without_holding_up_the_rest() {
    let dir = tempfile::tempdir().unwrap();
    let mut job = Job::open(folder(dir.path()), spec()).await.unwrap();
    let report = job.run(Arc::new(Squares { breaks_at: Some(5), ..Squares::new(1, 800) }), options()).await.unwrap();
    assert!(matches!(report.ending, Ending::Incomplete(_)));
    assert_eq!(report.totals.items("squared"), 605);
    let mended = Arc::new(Squares::new(1, 800));
    job.run(mended.clone(), options()).await.unwrap();
    assert_eq!(mended.worked.load(SeqCst), 195);
    assert_squares(&job.receipts(COLUMNS), 800).await;
}
