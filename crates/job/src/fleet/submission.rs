//! `cluster/submission.json`: the command that a cluster was asked to run, which its workers read from here.

use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};
use store::{Condition, Result, Store, local::Fingerprint, proven};

use crate::{Command, FORMAT, Job, Spec, frame, journal::read_versioned};

const FILE: &str = "cluster/submission.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Submission {
    format: u32,
    /// Random, and different each time.
    pub id: String,
    pub job_id: String,
    pub spec: Spec,
    pub cluster: String,
    pub command: Command,
    pub moment: Moment,
    /// The job's places that are on a disk, as its user saw them.
    pub folders: Vec<(PathBuf, Option<Fingerprint>)>,
    /// How long a worker may be silent before its work goes to another.
    pub patience: Duration,
    pub ending: Option<Ended>,
}

/// The time and the time zone of the user who submitted it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Moment {
    pub seconds: i64,
    pub zone: Option<String>,
    /// For a worker that does not know the zone.
    pub offset_seconds: i32,
}

impl Moment {
    fn now() -> Self {
        let now = jiff::ZonedDateTime::now();
        let zone = now.time_zone().iana_name().map(Into::into);
        Self { seconds: now.timestamp().as_second(), zone, offset_seconds: now.offset().seconds() }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ended {
    /// With the command's exit status.
    Exited(u8),
    Withdrawn,
}

impl Submission {
    pub async fn make(
        job: &Job,
        spec: Spec,
        cluster: String,
        command: Command,
        folders: Vec<PathBuf>,
        patience: Duration,
    ) -> Result<Self> {
        let (id, job_id) = (format!("{:016x}", fastrand::u64(..)), job.id().into());
        let folders = folders.into_iter().map(|path| (path.clone(), Fingerprint::of(&path))).collect();
        let submission = Self {
            format: FORMAT,
            id,
            job_id,
            spec,
            cluster,
            command,
            moment: Moment::now(),
            folders,
            patience,
            ending: None,
        };
        submission.write(&*job.folder, &Condition::Any).await.map(|()| submission)
    }

    pub async fn read(folder: &dyn Store) -> Result<Option<Self>> {
        Ok(Self::read_version(folder).await?.0)
    }

    async fn read_version(folder: &dyn Store) -> Result<(Option<Self>, Condition)> {
        read_versioned(folder, FILE, |file| frame::decode_json(&file)).await
    }

    async fn write(&self, folder: &dyn Store, condition: &Condition) -> Result<()> {
        proven::put_bytes(folder, FILE, frame::encode_json(self)?, condition).await.map(drop)
    }

    pub async fn is_open(&self, folder: &dyn Store) -> Result<bool> {
        Ok(Self::read(folder).await?.is_some_and(|found| found.id == self.id && found.ending.is_none()))
    }

    /// Whatever was submitted, no worker will now take it up.
    pub async fn withdraw(folder: &dyn Store) -> Result<()> {
        Self::end_if(folder, Ended::Withdrawn, |_| true).await
    }

    /// It changes nothing if a later one has taken this one's place.
    pub async fn end(&self, folder: &dyn Store, exit_status: u8) -> Result<()> {
        Self::end_if(folder, Ended::Exited(exit_status), |found| found.id == self.id).await
    }

    async fn end_if(folder: &dyn Store, ending: Ended, is_meant: impl Fn(&Self) -> bool) -> Result<()> {
        match Self::read_version(folder).await? {
            (Some(found), condition) if found.ending.is_none() && is_meant(&found) => {
                Self { ending: Some(ending), ..found }.write(folder, &condition).await
            }
            _ => Ok(()),
        }
    }
}
