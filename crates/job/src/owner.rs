//! Keeps two runners from owning one job unawares.
//!
//! On a disk the kernel's lock does it, and ends with its process. In a bucket the owner renews a lease; the journal's
//! conditional writes stop an owner that outlived its lease.

use std::{
    any::Any,
    fs::{File, TryLockError},
    path::Path,
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use store::{Condition, Error, ErrorKind, Result, SourceExt, Store, local::Local, proven};
use tokio_util::task::AbortOnDropHandle;

const LOCK: &str = "lock";
const LEASE: &str = "owner.json";
const RENEW_INTERVAL: Duration = Duration::from_secs(10);
const LEASE_SECONDS: i64 = 60;

pub(crate) fn local_path(folder: &dyn Store) -> Option<&Path> {
    (folder as &dyn Any).downcast_ref::<Local>().map(Local::path)
}

pub(crate) fn worker_name() -> String {
    format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id())
}

#[derive(Serialize, Deserialize)]
struct Lease {
    format: u32,
    worker: String,
    /// Where `process` means something: one boot of one machine, and one container on it.
    process_space: String,
    process: i32,
    renewed_seconds: i64,
}

impl Lease {
    fn ours() -> Self {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let container = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self {
            format: crate::FORMAT,
            worker: worker_name(),
            process_space: format!("{host} {} {}", boot.trim(), container.display()),
            process: std::process::id() as i32,
            renewed_seconds: jiff::Timestamp::now().as_second(),
        }
    }

    fn is_live(&self) -> bool {
        let ours = Self::ours();
        let is_gone = |pid| rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH);
        let died = self.process_space == ours.process_space
            && rustix::process::Pid::from_raw(self.process).is_none_or(is_gone);
        !died && ours.renewed_seconds - self.renewed_seconds < LEASE_SECONDS
    }

    async fn read(folder: &dyn Store) -> Result<Option<(Self, String)>> {
        let Some(info) = folder.stat(LEASE).await? else { return Ok(None) };
        let lease = serde_json::from_slice(&folder.read_whole(LEASE).await?)
            .map_err(|error| Error::failed(error.to_string()).at(LEASE))?;
        Ok(Some((lease, info.entry.version)))
    }

    async fn write(folder: &dyn Store, condition: &Condition) -> Result<String> {
        let lease = serde_json::to_vec(&Self::ours()).map_err(|error| Error::failed(error.to_string()))?;
        Ok(proven::put_bytes(folder, LEASE, lease.into(), condition).await?.version)
    }
}

pub(crate) enum Ownership {
    Lock { _file: File },
    Lease { renewal: AbortOnDropHandle<()> },
}

fn busy(owner: &str) -> Error {
    Error::failed(format!("the job is being run by {owner}")).hint("wait for it to end, or stop it")
}

impl Ownership {
    pub const FILES: [&str; 2] = [LOCK, LEASE];

    pub async fn take(folder: &Arc<dyn Store>) -> Result<Self> {
        match local_path(&**folder) {
            Some(path) => Self::lock(path).await.map_err(|error| error.at(path.display())),
            None => Self::lease(folder.clone()).await,
        }
    }

    async fn lock(path: &Path) -> Result<Self> {
        std::fs::create_dir_all(path)?;
        let file = File::options().create(true).append(true).open(path.join(LOCK))?;
        // `status` holds the lock for an instant to see whether anyone else does.
        for _ in 0..10 {
            match file.try_lock() {
                Ok(()) => {
                    file.set_len(0).and_then(|()| std::io::Write::write_all(&mut &file, worker_name().as_bytes()))?;
                    return Ok(Self::Lock { _file: file });
                }
                Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(20)).await,
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        Err(busy(&std::fs::read_to_string(path.join(LOCK))?))
    }

    async fn lease(folder: Arc<dyn Store>) -> Result<Self> {
        let condition = match Lease::read(&*folder).await? {
            Some((lease, _)) if lease.is_live() => return Err(busy(&lease.worker)),
            Some((_, version)) => Condition::Version(version),
            None => Condition::Absent,
        };
        let taken = Lease::write(&*folder, &condition).await;
        let mut version =
            taken.map_err(|error| if error.is(ErrorKind::Changed) { busy("another process") } else { error })?;
        let renewal = tokio::spawn(async move {
            loop {
                tokio::time::sleep(RENEW_INTERVAL).await;
                match Lease::write(&*folder, &Condition::Version(version.clone())).await {
                    Ok(renewed) => version = renewed,
                    Err(error) if error.is(ErrorKind::Changed) => return,
                    Err(_) => {}
                }
            }
        });
        Ok(Self::Lease { renewal: AbortOnDropHandle::new(renewal) })
    }

    pub async fn release(self, folder: &dyn Store) -> Result<()> {
        let Self::Lease { renewal } = self else { return Ok(()) };
        drop(renewal);
        match Lease::read(folder).await? {
            Some((lease, _)) if lease.worker == worker_name() => folder.delete(LEASE).await,
            _ => Ok(()),
        }
    }

    /// Who is running the job now, if anyone.
    pub async fn holder(folder: &dyn Store) -> Result<Option<String>> {
        let Some(path) = local_path(folder).map(|path| path.join(LOCK)) else {
            return Ok(Lease::read(folder).await?.filter(|(lease, _)| lease.is_live()).map(|(lease, _)| lease.worker));
        };
        let is_held =
            File::open(&path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)));
        Ok(is_held.then(|| std::fs::read_to_string(&path).unwrap_or_default()))
    }
}
