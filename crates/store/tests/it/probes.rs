use cartage_store::{Abilities, Check, Condition, ErrorKind, Route, proven};
use testkit::{Bucket, Service, http::Server};

use crate::open;

#[tokio::test]
async fn each_store_is_trusted_only_as_far_as_it_checks() {
    let expected = [(Check::Crc32c, Check::Crc32c), (Check::Md5, Check::Md5), (Check::Nothing, Check::Md5)];
    for (service, (whole, parts)) in Service::PLAIN.into_iter().zip(expected) {
        let bucket = Bucket::on(service);
        let store = open(&bucket, &bucket.endpoint).await;
        let found = [store.abilities(Route::Whole).await.unwrap(), store.abilities(Route::Parts).await.unwrap()];
        assert_eq!(found, [whole, parts].map(|check| Abilities { check, conditional: true }), "{service:?}");
        assert_eq!(store.holds_file_and_folder().await.unwrap(), service == Service::Moto);
        assert_eq!((bucket.keys(), bucket.uploads()), (vec![], vec![]), "{service:?}");
    }
}

#[tokio::test]
async fn probes_and_staged_objects_leave_no_old_versions() {
    for service in [Service::Minio, Service::Moto] {
        let bucket = Bucket::on(service);
        bucket.enable_versioning();
        let store = open(&bucket, &bucket.endpoint).await;
        store.abilities(Route::Parts).await.unwrap();
        proven::put_bytes(&*store, "k", "x".into(), &Condition::Absent).await.unwrap();
        assert_eq!(bucket.versions(), ["root/k"], "{service:?}");
    }
}

#[tokio::test]
async fn a_store_that_ignores_conditions_is_looked_at_first() {
    let bucket = Bucket::on(Service::Moto);
    bucket.put("root/k", "theirs");
    let careless = Server::proxy(&bucket.endpoint, |request, pass| {
        let mut request = request.clone();
        request.headers.remove("if-none-match");
        pass(&request)
    });
    let store = open(&bucket, &careless.url).await;
    let refused = proven::put_bytes(&*store, "k", "ours".into(), &Condition::Absent).await;
    assert_eq!((refused.unwrap_err().kind(), bucket.bytes("root/k")), (ErrorKind::Changed, "theirs".into()));
}

#[tokio::test]
async fn taking_back_a_write_spares_the_versions_before_it() {
    let bucket = Bucket::on(Service::Minio);
    bucket.enable_versioning();
    bucket.put("root/k", "precious");
    let store = open(&bucket, &bucket.endpoint).await;
    let ours = proven::put_bytes(&*store, "k", "ours".into(), &Condition::Any).await.unwrap().version;
    for _ in 0..2 {
        store.purge("k", Some(&ours)).await.unwrap();
    }
    assert_eq!(bucket.bytes("root/k"), "precious");
}
