#![allow(clippy::unwrap_used)]

mod checksums;
mod conformance;
mod durability;
mod probes;

use std::sync::Arc;

use cartage_store::{Context, Store, s3};
use testkit::{ACCESS_KEY, Bucket, SECRET_KEY};

async fn open(bucket: &Bucket, endpoint: &str) -> Arc<dyn Store> {
    let config = s3::Config { endpoint: Some(endpoint.into()), region: Some("us-east-1".into()), ..Default::default() };
    Arc::new(
        s3::S3::open(&bucket.name, "root/", &config.with_keys(ACCESS_KEY, SECRET_KEY), &Context::default())
            .await
            .unwrap(),
    )
}
