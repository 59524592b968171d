//! The one place that names the `cluster` crate.

use std::sync::Arc;

use async_trait::async_trait;
pub use cluster::Progress;
use cluster::{Address, Cluster, Jobs};
use job::fleet::Fleet;
use store::{Error, Result};
use tokio_util::sync::CancellationToken;

use super::Hand;

pub fn parse_address(text: &str) -> Result<String> {
    text.parse().map(|address: Address| address.to_string())
}

pub async fn connect(address: &str) -> Result<Cluster> {
    Cluster::connect(&address.parse()?).await
}

#[async_trait]
impl Jobs for Hand {
    async fn coordinate(&self, job: &str, fleet: Arc<dyn Fleet>, leave: CancellationToken) -> Result<()> {
        self.lead(job, fleet, leave).await
    }

    fn report(&self, error: &Error) {
        self.output.log(&format!("warning: {error}"));
    }
}
