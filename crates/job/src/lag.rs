//! `lag.json`: how far a job that follows its source is behind it.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use store::{Condition, Result, Store, proven};

use crate::{FORMAT, frame, journal::read_checked};

const FILE: &str = "lag.json";
/// After this long with no word, the job is taken to have stood still.
const FRESH: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lag {
    format: u32,
    /// All that the source did before this has arrived.
    current_at: SystemTime,
    measured_at: SystemTime,
    /// What the source must keep for the job, where that can be known.
    pub backlog_bytes: Option<u64>,
}

impl Lag {
    pub async fn publish(folder: &dyn Store, current_at: SystemTime, backlog_bytes: Option<u64>) -> Result<()> {
        let lag = Self { format: FORMAT, current_at, measured_at: SystemTime::now(), backlog_bytes };
        proven::put_bytes(folder, FILE, frame::encode_json(&lag)?, &Condition::Any).await.map(drop)
    }

    pub async fn withdraw(folder: &dyn Store) -> Result<()> {
        folder.delete(FILE).await
    }

    pub(crate) async fn read(folder: &dyn Store) -> Result<Option<Self>> {
        store::found(read_checked(folder, FILE, |file| frame::decode_json(&file)).await)
    }

    pub fn duration(&self) -> Duration {
        let is_fresh = self.measured_at.elapsed().unwrap_or_default() < FRESH;
        (if is_fresh { self.measured_at } else { SystemTime::now() })
            .duration_since(self.current_at)
            .unwrap_or_default()
    }
}
