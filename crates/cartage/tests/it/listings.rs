use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use testkit::{
    Bucket, Service, generator,
    http::{Request, Response, Server},
    md5_hex,
};

use crate::world::*;

/// A store whose listing is these pages, and whose objects hold their own keys.
fn paged(pages: Vec<Vec<String>>, fails: impl Fn(usize) -> Option<Response> + Send + Sync + 'static) -> Server {
    Server::start(move |request: &Request| {
        let key = request.path().strip_prefix("/b/").unwrap().to_owned();
        if !request.is_listing() {
            let exists = pages.iter().flatten().any(|listed| *listed == key);
            return if exists {
                Response::file(request, &key.clone().into(), &md5_hex(key.as_bytes()))
            } else {
                Response::new(404, "")
            };
        }
        let page: usize = request.query("continuation-token").map_or(0, |token| token.parse().unwrap());
        let entry = |key: &String| {
            format!(
                "<Contents><Key>{key}</Key><Size>{}</Size><ETag>{}</ETag></Contents>",
                key.len(),
                md5_hex(key.as_bytes())
            )
        };
        let (entries, more): (String, _) = (pages[page].iter().map(entry).collect(), page + 1 < pages.len());
        let next =
            format!("<IsTruncated>{more}</IsTruncated><NextContinuationToken>{}</NextContinuationToken>", page + 1);
        fails(page)
            .unwrap_or_else(|| Response::new(200, format!("<ListBucketResult>{next}{entries}</ListBucketResult>")))
    })
}

fn shuffled_pages(seed: u64, keys: std::ops::Range<u32>) -> Vec<Vec<String>> {
    let mut keys: Vec<_> = keys.map(|n| format!("k{n:03}")).collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut keys);
    keys.chunks(7).flat_map(|page| [vec![], page.to_vec()]).collect()
}

#[test]
fn disorder_and_empty_pages_drop_nothing() {
    let (world, bucket) = World::with_bucket(Service::Minio);
    let (source, other) = (paged(shuffled_pages(1, 0..60), |_| None), paged(shuffled_pages(2, 5..70), |_| None));
    let line = format!("copy s3://b/ {} --src-endpoint {}", bucket.url(""), source.url);
    world.run(&line).gives(0, "copied=60");
    world.run(&line).gives(0, "present=60");
    world.forget_jobs();
    world.run(&line).gives(0, "present=60");
    assert_eq!(bucket.keys().len(), 60);
    world
        .run(&format!("verify s3://b/ s3://b/ --src-endpoint {} --dst-endpoint {}", source.url, other.url))
        .gives(1, "extra=10 missing=5 same=55");
}

#[test]
fn a_listing_that_fails_halfway_fails_the_job_and_resumes_there() {
    let no_token = "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>";
    for failure in [
        Response::s3_error(500, "InternalError"),
        Response::new(200, "<ListBucketResult><Contents>"),
        Response::new(200, no_token),
    ] {
        let mended = std::sync::Arc::new(AtomicBool::new(false));
        let is_mended = mended.clone();
        let source = paged(shuffled_pages(1, 0..21), move |page| {
            (page == 4 && !is_mended.load(SeqCst)).then(|| failure.clone())
        });
        let world = World::at(&source.url);
        let run = world.run("copy s3://b/ out --retries 1").gives(1, "copied=14").says("cannot list s3://b/");
        assert_eq!(run.summary()["state"], "incomplete");
        mended.store(true, SeqCst);
        source.take_log();
        world.run("copy s3://b/ out").gives(0, "copied=21");
        assert_eq!(source.take_log().iter().filter(|request| request.is_download()).count(), 7);
    }
}

#[test]
fn copying_starts_at_once_under_a_hundred_million_keys() {
    let source = Server::start(generator::answer);
    let world = World::at(&source.url);
    let _copy = world.start("copy s3://keys-100000000/ out");
    wait_until(|| world.path("out").join(generator::key(0)).exists());
    assert!(source.take_log().iter().filter(|request| request.is_listing()).count() < 1000);
}

#[test]
fn a_few_files_do_not_list_the_whole_of_a_vast_target() {
    let target = Server::start(generator::answer);
    let world = World::at(&target.url);
    world.write(&format!("src/{}", generator::key(77_000_000)), generator::CONTENT);
    world.write("src/zzz", "new");
    world.run("copy src s3://keys-100000000/").gives(0, "copied=1 present=1");
    assert!(target.take_log().iter().filter(|request| request.is_listing()).count() < 20);
}

#[test]
fn seaweeds_own_order_is_no_obstacle() {
    let (world, bucket): (_, Bucket) = World::with_bucket(Service::Seaweed);
    (0..1500).for_each(|n| world.write(&format!("src/{}{n}", ["a/", "a-b/", "a."][n % 3]), n.to_string()));
    let line = format!("src {}", bucket.url(""));
    world.run(&format!("copy {line}")).gives(0, "copied=1500");
    world.run(&format!("copy {line}")).gives(0, "present=1500");
    world.run(&format!("verify {line}")).gives(0, "same=1500");
    world.run(&format!("verify {} src", bucket.url(""))).gives(0, "same=1500");
}
