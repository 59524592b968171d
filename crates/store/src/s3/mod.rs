//! Amazon S3 and the stores that speak its protocol.

mod chunked;
mod client;
mod config;
mod credentials;
mod faults;
mod headers;
mod names;
mod probe;
mod read;
mod versions;
mod write;
mod xml;

use std::sync::Arc;

use client::Client;
pub use config::{Addressing, Config, CustomerKey, Encryption};
pub use faults::archived;
use probe::Findings;
pub use read::decode_key;

use crate::{Context, Result};

/// A prefix of a bucket.
#[derive(Clone)]
pub struct S3 {
    client: Arc<Client>,
    prefix: String,
    findings: Arc<Findings>,
    /// The version to read, if not the latest.
    version_id: Option<String>,
}

impl S3 {
    /// Reads the configuration, but makes no request. `prefix` is empty or ends in `/`.
    pub async fn open(bucket: &str, prefix: &str, config: &Config, context: &Context) -> Result<Self> {
        let client = Arc::new(Client::new(bucket, config, context).await?);
        Ok(Self { client, prefix: prefix.into(), findings: Arc::default(), version_id: None })
    }

    fn full_key(&self, key: &str) -> String {
        [&self.prefix, key].concat()
    }
}
