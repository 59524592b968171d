use bytes::Bytes;
use cartage_store::{
    Part, Span,
    checksum::{Algorithm, Checksum, Checksums, Hasher},
};
use futures_util::future::try_join_all;

#[test]
fn each_algorithm_gives_its_published_check_value() {
    let values = Algorithm::ALL.map(|algorithm| Checksum::of(algorithm, b"123456789").hex()[..8].to_owned());
    assert_eq!(values, ["e3069283", "ae8b1486", "cbf43926", "25f9e794", "f7c3bc1d", "15e2b0d3"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn vector_md5_equals_scalar_md5_for_any_mix_of_streams_and_chunks() {
    for (seed, streams) in [1, 2, 3, 7, 16, 17, 40].into_iter().enumerate() {
        let mut rng = fastrand::Rng::with_seed(seed as u64);
        let stream = |_| {
            let mut rng = rng.fork();
            tokio::spawn(async move {
                let data = Bytes::from(testkit::bytes(rng.u64(..), rng.usize(..3_000_000) >> rng.u8(..10)));
                let (mut hasher, mut rest) = (Hasher::new([Algorithm::Md5], u64::MAX), data.clone());
                while !rest.is_empty() {
                    hasher.update(&rest.split_to((rng.usize(..400_000) >> rng.u8(..14)).min(rest.len()))).await;
                }
                assert_eq!(hasher.finish().await.get(Algorithm::Md5).unwrap().hex(), testkit::md5_hex(&data));
            })
        };
        try_join_all((0..streams).map(stream)).await.unwrap();
    }
}

#[tokio::test]
async fn a_saved_hasher_and_combined_parts_give_the_checksums_of_the_whole() {
    let data = Bytes::from(testkit::bytes(1, 100_003));
    let whole = Hasher::digest(Algorithm::ALL, std::slice::from_ref(&data)).await;
    let (mut hasher, mut parts) = (Hasher::resumable(Algorithm::ALL), Vec::new());
    for span in Span::all(data.len() as u64, 30_001) {
        let chunk = data.slice(span.range.start as usize..span.range.end as usize);
        hasher.update(&chunk).await;
        hasher = Hasher::restore(&hasher.save().unwrap()).unwrap();
        parts.push(Part { span, etag: String::new(), checksums: Hasher::digest(Algorithm::ALL, &[chunk]).await });
    }
    let (resumed, combined) = (hasher.finish().await, Checksums::combined(&parts));
    assert_eq!((resumed.iter().count(), combined.iter().count()), (6, 3));
    assert!(resumed.agree_with(&whole) && combined.agree_with(&whole));
}
