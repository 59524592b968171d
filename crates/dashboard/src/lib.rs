//! Shows and steers any job in a browser, and tells Prometheus and a webhook how it stands. It knows no kind of job.

mod alerts;
mod board;
mod export;
mod metrics;
mod pages;
mod report;
mod routes;
mod summary;
mod webhook;

use std::sync::Arc;

use async_trait::async_trait;
pub use board::Board;
use job::{Amount, Status, Totals};
pub use report::{Evidence, report};
pub use routes::{metrics_routes, routes};
use store::{Result, Store};
pub use webhook::Webhook;

/// Where jobs are, and what only their kinds know of them.
#[async_trait]
pub trait Registry: Send + Sync {
    /// By name, each folder that may hold a job.
    async fn folders(&self) -> Result<Vec<(String, Arc<dyn Store>)>>;

    /// Empty for a job with no plan.
    async fn waves(&self, status: &Status) -> Result<Vec<Wave>>;

    /// The items whose bytes did not match a checksum.
    fn mismatches(&self, totals: &Totals) -> u64;

    /// Starts a process that goes on with a job which no process has, and outlives this one.
    async fn start(&self, name: &str, start: Start) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    Resume,
    Retry,
}

pub struct Wave {
    pub number: u32,
    pub amount: Amount,
    pub first_key: String,
    pub stage: WaveStage,
    /// Empty until it is verified.
    pub totals: Totals,
}

#[derive(Clone, Copy, PartialEq)]
pub enum WaveStage {
    Waiting,
    Open,
    Verified,
}
