//! Runs a job in a process of its own, which outlives this one.

use std::{os::unix::process::CommandExt, process::Stdio, sync::Arc, time::Duration};

use job::Status;
use store::{Error, Result, Store};

/// How long a job is waited for, in case it fails at once.
const START_PATIENCE: Duration = Duration::from_secs(10);
const START_POLL: Duration = Duration::from_millis(100);

/// `verb` is `resume` or `retry`, and `reach` the options with which another process finds the job's folder.
pub async fn start(verb: &str, location: &str, reach: &[String], folder: Arc<dyn Store>) -> Result<()> {
    // A file, since the process must be able to write on once this one has gone.
    let (mut command, mut log) = (std::process::Command::new(std::env::current_exe()?), tempfile::tempfile()?);
    command.args([verb, "--quiet"]).args(reach).args(["--", location]);
    command
        .env_remove("CARTAGE_WEBHOOK_URL")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(log.try_clone()?)
        .process_group(0);
    let (mut child, began) = (tokio::process::Command::from(command).spawn()?, tokio::time::Instant::now());
    while began.elapsed() < START_PATIENCE && child.try_wait()?.is_none() {
        if Status::read(folder.clone()).await?.is_some_and(|status| status.standing().is_active()) {
            break;
        }
        tokio::time::sleep(START_POLL).await;
    }
    if child.try_wait()?.is_none() {
        tokio::spawn(async move { child.wait().await });
        return Ok(());
    }
    std::io::Seek::rewind(&mut log)?;
    let said = std::io::read_to_string(log)?;
    said.lines().find_map(|line| line.strip_prefix("error: ")).map_or(Ok(()), |cause| Err(Error::usage(cause)))
}
