//! Where jobs are kept by default, and how a name or a location finds one.

use std::{
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use store::{Error, Location, Result};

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
