//! Where jobs are kept by default, and how a name or a location finds one.

use std::{
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use job::Status;
use store::{Error, Location, Result};

use crate::options::{JobStoreArgs, LimitArgs, LocationParser, StoreArgs};

pub fn home() -> Result<PathBuf> {
    let set = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state = set("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    state
        .map(|state| state.join("cartage"))
        .ok_or_else(|| Error::usage("there is no home folder to keep the job in").hint("pass --job"))
}

/// Receipts name every file that was copied, so only their owner may read them.
pub fn create_home() -> Result<()> {
    let home = home()?;
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&home);
    created.map_err(|error| Error::from(error).at(home.display()).hint("pass --job, or set XDG_STATE_HOME"))
}

/// A bare word names a job in the default folder, if there is one by that name and none here.
pub fn find(job: &Location) -> Location {
    let is_job = |path: &Path| path.join("job.json").exists();
    match (job, home()) {
        (Location::Local(name), Ok(home)) if name.iter().count() == 1 && !is_job(name) && is_job(&home.join(name)) => {
            Location::Local(home.join(name))
        }
        _ => job.clone(),
    }
}

pub fn absolute(job: Location) -> Result<Location> {
    Ok(if let Location::Local(path) = job { Location::Local(std::path::absolute(path)?) } else { job })
}

/// A job in the default folder goes by its name.
pub fn name_of(job: &Location) -> String {
    match (job, home()) {
        (Location::Local(path), Ok(home)) => path.strip_prefix(home).unwrap_or(path).display().to_string(),
        _ => job.to_string(),
    }
}

#[derive(clap::Args)]
pub struct JobArgs {
    /// A name from `cartage jobs`, or the location that --job gave
    #[arg(value_parser = LocationParser)]
    pub job: Location,
    #[command(flatten)]
    pub job_store: JobStoreArgs,
}

impl JobArgs {
    pub async fn open(&self) -> Result<Found> {
        Found::open(&self.job, &self.job_store, None).await
    }
}

/// A job that exists.
pub struct Found {
    /// Good from any folder.
    pub location: Location,
    pub status: Status,
}

impl Found {
    /// `target` says how the job's target is reached, for a command that has such options.
    pub async fn open(job: &Location, store: &JobStoreArgs, target: Option<(&StoreArgs, &LimitArgs)>) -> Result<Self> {
        let context = target.map(|(_, limits)| limits.unpaced_context()).unwrap_or_default();
        let target = target.map(|(stores, _)| stores.target(&context)).transpose()?.unwrap_or_default();
        let location = absolute(find(job))?;
        let folder = store.access(context, &target).open(&location).await?;
        let missing = || Error::failed(format!("there is no job at {job}")).hint("`cartage jobs` lists them");
        Ok(Self { location, status: Status::read(folder).await?.ok_or_else(missing)? })
    }
}
