use std::sync::Arc;

use cartage_job::{Ending, Job, Spec, Status};
use store::{Context, ErrorKind, Store, s3};
use testkit::{ACCESS_KEY, Bucket, SECRET_KEY, Service};

use crate::toy::*;

async fn in_bucket(bucket: &Bucket) -> Arc<dyn Store> {
    let config =
        s3::Config { endpoint: Some(bucket.endpoint.clone()), ..Default::default() }.with_keys(ACCESS_KEY, SECRET_KEY);
    Arc::new(s3::S3::open(&bucket.name, "job/", &config, &Context::default()).await.unwrap())
}

#[tokio::test]
async fn a_second_runner_is_refused_until_the_first_lets_go() {
    let (dir, bucket) = (tempfile::tempdir().unwrap(), Bucket::on(Service::Minio));
    for place in [folder(dir.path()), in_bucket(&bucket).await] {
        let mut first = Job::open(place.clone(), spec()).await.unwrap();
        let refusal = Job::open(place.clone(), spec()).await.err().unwrap();
        assert!(refusal.to_string().contains(&format!(":{}", std::process::id())), "{refusal}");
        first.run(Arc::new(Squares::new(2, 500)), options()).await.unwrap();
        first.close().await.unwrap();
        assert_squares(&Job::open(place, spec()).await.unwrap().receipts(COLUMNS), 1000).await;
    }
}

#[tokio::test]
async fn a_runner_that_lost_its_lease_unawares_is_stopped_by_the_journal() {
    let bucket = Bucket::on(Service::Minio);
    let mut frozen = Job::open(in_bucket(&bucket).await, spec()).await.unwrap();
    bucket.delete("job/owner.json");
    let mut successor = Job::open(in_bucket(&bucket).await, spec()).await.unwrap();
    successor.run(Arc::new(Squares { breaks_at: Some(0), ..Squares::new(1, 10) }), options()).await.unwrap();
    let report = frozen.run(Arc::new(Squares::new(1, 10)), options()).await.unwrap();
    assert!(
        matches!(&report.ending, Ending::Halted(error) if error.to_string().contains("taken the job over")),
        "{report:?}"
    );
}

#[tokio::test]
async fn another_job_a_newer_format_and_damage_are_each_refused() {
    let dir = tempfile::tempdir().unwrap();
    let open = |spec| Job::open(folder(dir.path()), spec);
    open(spec()).await.unwrap().run(Arc::new(Squares::new(1, 10)), options()).await.unwrap();
    assert_eq!(open(Spec { target: "elsewhere".into(), ..spec() }).await.err().unwrap().kind(), ErrorKind::Usage);

    let snapshot = dir.path().join("receipts/snapshot");
    let mut bytes = std::fs::read(&snapshot).unwrap();
    bytes[20] ^= 1;
    std::fs::write(&snapshot, bytes).unwrap();
    assert!(open(spec()).await.err().unwrap().to_string().contains("receipts/snapshot: the job's record is damaged"));

    std::fs::write(dir.path().join("job.json"), r#"{"format": 99}"#).unwrap();
    assert!(Status::read(folder(dir.path())).await.err().unwrap().to_string().contains("upgrade cartage"));
}
