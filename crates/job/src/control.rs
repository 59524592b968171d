//! `control.json`: how another terminal or machine pauses, stops and throttles a job.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use store::{Condition, Error, ErrorKind, Result, Store, proven};

use crate::{FORMAT, frame, journal::read_versioned, pace::Pacer};

const FILE: &str = "control.json";
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_RACES: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Control {
    pub(crate) format: u32,
    pub paused: bool,
    /// Asks the present run to end. The next run withdraws it.
    pub stop: bool,
    /// These take the place of the limits that the job was started with. `off` and 0 are no limit.
    pub bwlimit: Option<String>,
    pub max_rate: Option<f64>,
    /// When the job must be over, in seconds since 1970.
    pub deadline: Option<i64>,
    /// What ended the last run, or keeps this one from finishing. The next run withdraws it.
    pub error: Option<String>,
}

impl Control {
    pub async fn read(folder: &dyn Store) -> Result<Self> {
        Ok(Self::read_version(folder).await?.0)
    }

    async fn read_version(folder: &dyn Store) -> Result<(Self, Condition)> {
        let decode = |text: bytes::Bytes| frame::decode_json(&text).map_err(|error| error.hint("mend or delete it"));
        let (control, condition) = read_versioned(folder, FILE, decode).await?;
        Ok((control.unwrap_or(Self { format: FORMAT, ..Self::default() }), condition))
    }

    /// Applies `change` to the file as it stands, again if someone else got there first.
    pub async fn update(folder: &dyn Store, change: impl Fn(&mut Self)) -> Result<Self> {
        let mut races = 0;
        loop {
            let attempt = async {
                let (before, condition) = Self::read_version(folder).await?;
                let mut control = before.clone();
                change(&mut control);
                if control != before {
                    proven::put_bytes(folder, FILE, frame::encode_json(&control)?, &condition).await?;
                }
                Result::<_>::Ok(control)
            };
            match attempt.await {
                Err(error) if error.is(ErrorKind::Changed) && races < MAX_RACES => races += 1,
                control => return control,
            }
        }
    }

    /// For those who are not there to see it printed. It is printed in any case, so a failure to note it is let pass.
    pub async fn note_error(folder: &dyn Store, error: &Error) {
        let _ = Self::update(folder, |control| control.error = Some(error.to_string())).await;
    }

    /// Passes each change on to `pacer`, and returns when the job is asked to stop.
    /// While the file cannot be read, the last word stands.
    pub(crate) async fn obey(folder: &dyn Store, pacer: &Pacer) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            match Self::read(folder).await {
                Ok(control) if control.stop => return,
                Ok(control) => pacer.steer(&control),
                Err(_) => {}
            }
        }
    }
}
