//! Stands in for `temporal.rs` in a build without the feature `cluster`, where no address parses.

use std::{sync::Arc, time::Duration};

use store::{Error, Result};
use tokio_util::sync::CancellationToken;

use super::Hand;

#[derive(PartialEq)]
pub enum Progress {
    Unknown,
    Open(Option<String>),
    Closed,
}

pub enum Cluster {}

fn absent() -> Error {
    Error::usage("this cartage was built without clusters")
        .hint("build it with the feature `cluster`, which is on by default")
}

pub fn parse_address(_: &str) -> Result<String> {
    Err(absent())
}

pub async fn connect(_: &str) -> Result<Cluster> {
    Err(absent())
}

impl Cluster {
    pub async fn submit(&self, _: &str, _: String, _: Duration) -> Result<()> {
        match *self {}
    }

    pub async fn progress(&self, _: &str) -> Result<Progress> {
        match *self {}
    }

    pub async fn work(&self, _: Arc<Hand>, _: Arc<Hand>, _: usize, _: &CancellationToken) -> Result<()> {
        match *self {}
    }
}
