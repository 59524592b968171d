//! Keeps two runners from owning one job unawares.
//!
//! On a disk the kernel's lock does it, and ends with its process. In a bucket the owner renews a lease; the journal's
//! conditional writes stop an owner that outlived its lease. A cluster's coordinator always takes a lease, since one that
//! froze would keep a lock for ever.

use std::{
    any::Any,
    fs::{File, TryLockError},
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::future::OptionFuture;
use serde::{Deserialize, Serialize};
use store::{Condition, Error, ErrorKind, Result, Store, local::Local, proven};
use tokio_util::task::AbortOnDropHandle;

use crate::{frame, journal::read_versioned};

const LOCK: &str = "lock";
const LEASE: &str = "owner.json";
const RENEW_INTERVAL: Duration = Duration::from_secs(10);
const LEASE_SECONDS: i64 = 60;

pub(crate) fn local_path(folder: &dyn Store) -> Option<&Path> {
    (folder as &dyn Any).downcast_ref::<Local>().map(Local::path)
}

static WORKER_NAME: OnceLock<String> = OnceLock::new();

/// What receipts and leases call this process.
pub fn worker_name() -> String {
    let by_host = || format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id());
    WORKER_NAME.get_or_init(by_host).clone()
}

/// It must come before any job is opened.
pub fn name_this_worker(name: String) {
    WORKER_NAME.get_or_init(|| name);
}

#[derive(Clone, Serialize, Deserialize)]
struct Lease {
    format: u32,
    worker: String,
    /// Tells two leases of one process apart.
    token: u32,
    is_coordinator: bool,
    /// Where `process` means something: one boot of one machine, and one container on it.
    process_space: String,
    process: i32,
    renewed_seconds: i64,
}

fn process_space() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let container = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("{} {} {}", rustix::system::uname().nodename().to_string_lossy(), boot.trim(), container.display())
}

impl Lease {
    fn new(is_coordinator: bool) -> Self {
        Self {
            format: crate::FORMAT,
            worker: worker_name(),
            token: fastrand::u32(..),
            is_coordinator,
            process_space: process_space(),
            process: std::process::id() as i32,
            renewed_seconds: 0,
        }
    }

    fn is_live(&self) -> bool {
        let is_gone = |pid| rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH);
        let died =
            self.process_space == process_space() && rustix::process::Pid::from_raw(self.process).is_none_or(is_gone);
        !died && jiff::Timestamp::now().as_second() - self.renewed_seconds < LEASE_SECONDS
    }

    async fn read(folder: &dyn Store) -> Result<(Option<Self>, Condition)> {
        read_versioned(folder, LEASE, |file| frame::decode_json(&file)).await
    }

    async fn write(&self, folder: &dyn Store, condition: &Condition) -> Result<Condition> {
        let lease = Self { renewed_seconds: jiff::Timestamp::now().as_second(), ..self.clone() };
        Ok(Condition::Version(proven::put_bytes(folder, LEASE, frame::encode_json(&lease)?, condition).await?.version))
    }

    async fn renew(self, folder: Arc<dyn Store>, mut version: Condition) {
        loop {
            tokio::time::sleep(RENEW_INTERVAL).await;
            match self.write(&*folder, &version).await {
                Ok(renewed) => version = renewed,
                Err(error) if error.is(ErrorKind::Changed) => return,
                Err(_) => {}
            }
        }
    }
}

pub(crate) enum Ownership {
    Lock {
        _file: File,
    },
    Lease {
        token: u32,
        renewal: AbortOnDropHandle<()>,
    },
    /// It is a step of a job that this process owns.
    Inherited,
}

fn busy(owner: &str) -> Error {
    Error::failed(format!("the job is being run by {owner}")).hint("wait for it to end, or stop it")
}

impl Ownership {
    pub const FILES: [&str; 2] = [LOCK, LEASE];

    /// Also returns whether the last owner never let go, and so may still be there.
    ///
    /// A coordinator takes the job from another at once, since it is started only when the cluster has given that one up.
    pub async fn take(folder: &Arc<dyn Store>, is_coordinator: bool) -> Result<(Self, bool)> {
        let lock = match local_path(&**folder) {
            Some(path) => Some(Self::lock(path).await.map_err(|error| error.at(path.display()))?),
            None => None,
        };
        let (last, condition) = Lease::read(&**folder).await?;
        if let Some(last) = last.as_ref().filter(|last| last.is_live() && !(is_coordinator && last.is_coordinator)) {
            return Err(busy(&last.worker));
        }
        if let Some(lock) = lock.filter(|_| !is_coordinator) {
            OptionFuture::from(last.as_ref().map(|_| folder.delete(LEASE))).await.transpose()?;
            return Ok((lock, last.is_some()));
        }
        let lease = Lease::new(is_coordinator);
        let taken = lease.write(&**folder, &condition).await;
        let version =
            taken.map_err(|error| if error.is(ErrorKind::Changed) { busy("another process") } else { error })?;
        let (token, renewal) = (lease.token, tokio::spawn(lease.renew(folder.clone(), version)));
        Ok((Self::Lease { token, renewal: AbortOnDropHandle::new(renewal) }, last.is_some()))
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

    pub async fn release(self, folder: &dyn Store) -> Result<()> {
        let Self::Lease { token, renewal } = self else { return Ok(()) };
        drop(renewal);
        match Lease::read(folder).await?.0 {
            Some(lease) if lease.token == token => folder.delete(LEASE).await,
            _ => Ok(()),
        }
    }
}

/// Who is running the job now, if anyone.
pub async fn runner_of(folder: &dyn Store) -> Result<Option<String>> {
    let is_held =
        |path: &_| File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)));
    match local_path(folder).map(|path| path.join(LOCK)).filter(is_held) {
        Some(path) => Ok(Some(std::fs::read_to_string(path).unwrap_or_default())),
        None => Ok(Lease::read(folder).await?.0.filter(Lease::is_live).map(|lease| lease.worker)),
    }
}
