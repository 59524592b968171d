//! How a command runs on a cluster.
//!
//! The user's process stores the command in the job's folder. One worker runs it again as the coordinator, with its output
//! recorded for whoever is attached. The others run it only as far as opening its places, and then work on its tasks.

mod hand;
mod role;
mod submit;
#[cfg_attr(not(feature = "cluster"), path = "absent.rs")]
pub mod temporal;
mod transcript;

use std::{ffi::OsStr, sync::Arc};

use clap::{builder::TypedValueParser, error::ErrorKind};
pub use hand::Hand;
use objects::Access;
pub use role::Role;
use serde::{Deserialize, Serialize};
use store::{Context, Error, Location, Result, Store, s3};
pub use submit::attach;
pub use transcript::Recorder;

/// Gives a cluster's address in its usual spelling. It never repeats what was typed, which may hold a password.
#[derive(Clone)]
pub struct AddressParser;

impl TypedValueParser for AddressParser {
    type Value = String;

    fn parse_ref(&self, _: &clap::Command, _: Option<&clap::Arg>, text: &OsStr) -> Result<String, clap::Error> {
        temporal::parse_address(&text.to_string_lossy())
            .map_err(|error| clap::Error::raw(ErrorKind::InvalidValue, format!("--cluster: {error}\n")))
    }
}

/// All that Temporal is told of a job: where a worker finds its folder, with the worker's own credentials.
#[derive(Serialize, Deserialize)]
struct Whereabouts {
    submission: String,
    location: String,
    endpoint: Option<String>,
    profile: Option<String>,
    region: Option<String>,
    is_anonymous: bool,
    requester_pays: bool,
    addressing: Option<s3::Addressing>,
}

impl Whereabouts {
    fn write(submission: &str, location: &Location, access: Access) -> Result<String> {
        let s3::Config { endpoint, profile, region, anonymous, requester_pays, addressing, .. } = access.s3;
        let (submission, location) = (submission.into(), location.to_string());
        let whereabouts = Self {
            submission,
            location,
            endpoint,
            profile,
            region,
            is_anonymous: anonymous,
            requester_pays,
            addressing,
        };
        serde_json::to_string(&whereabouts).map_err(|error| Error::failed(format!("internal fault: {error}")))
    }

    fn read(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|error| Error::failed(format!("the job's location cannot be read: {error}")))
    }

    async fn open(&self, context: &Context) -> Result<Arc<dyn Store>> {
        let s3 = s3::Config {
            endpoint: self.endpoint.clone(),
            profile: self.profile.clone(),
            region: self.region.clone(),
            anonymous: self.is_anonymous,
            requester_pays: self.requester_pays,
            addressing: self.addressing,
            ..s3::Config::default()
        };
        let mut own = Context::default();
        own.transport = context.transport.clone();
        Access { context: own, s3, ..Access::default() }.open(&self.location.parse()?).await
    }
}
