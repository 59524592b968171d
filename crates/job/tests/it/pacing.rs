//! On a simulated clock, so that nothing here depends on how fast the machine is.

use std::time::Duration;

use cartage_job::pace::{Limits, Pacer};
use futures_util::{FutureExt, future::join_all};
use store::Observer;
use tokio::time::Instant;

#[tokio::test(start_paused = true)]
async fn many_streams_together_keep_to_the_limits() {
    let pacer = Pacer::new(
        Limits { bandwidth: "1M".parse().unwrap(), requests_per_second: Some(50.0), ..Limits::default() },
        |_| {},
    );
    let start = Instant::now();
    let stream = |_| async {
        for _ in 0..40 {
            pacer.spend_bytes(32 << 10).await;
        }
    };
    join_all((0..8).map(stream)).await;
    assert!((9.9..10.1).contains(&start.elapsed().as_secs_f64()));
    let start = Instant::now();
    join_all((0..100).map(|_| pacer.request_turn().unwrap())).await;
    assert!(start.elapsed().abs_diff(Duration::from_secs(2)) < Duration::from_millis(100));
}

#[tokio::test(start_paused = true)]
async fn throttling_takes_slots_away_as_they_come_back() {
    let pacer = Pacer::new(Limits { max_concurrency: 10, ..Limits::default() }, |_| {});
    let take_all = || std::iter::from_fn(|| pacer.slot().now_or_never()).collect::<Vec<_>>();
    let held = take_all();
    assert_eq!(held.len(), 10);
    pacer.throttled();
    drop(held);
    assert_eq!((take_all().len(), pacer.concurrency()), (8, 8));
}
