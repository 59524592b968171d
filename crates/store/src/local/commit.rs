//! Makes files durable in groups: sync the contents, give them their names, sync the names.
//!
//! All that arrives while one group is being synced forms the next, so a slow disk gets large groups.

use std::{
    collections::HashMap,
    fs::File,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use rustix::{
    fs::{AtFlags, RenameFlags},
    io::Errno,
};
use tokio::sync::oneshot;

use super::{Disk, blocking::Blocking, folders::Folder, read::version_of};
use crate::{Condition, Error, ErrorKind, Result};

/// Syncing a whole volume also waits for other programs' writes, which only pays for a group this large.
const VOLUME_SYNC_FROM_FILES: usize = 8;
/// No sync that reaches a device is this quick.
const FREE_SYNC: Duration = Duration::from_micros(8);

pub(super) struct Commit {
    pub folder: Arc<Folder>,
    /// `None` to make only the folder durable.
    pub file: Option<Arc<File>>,
    pub rename: Option<Rename>,
}

pub(super) struct Rename {
    pub from: String,
    pub to: String,
    pub condition: Condition,
}

/// The file's version under its new name, if it got one.
type Verdict = Result<String>;

#[derive(Default)]
struct Queue {
    /// Bounded by the callers, each of which waits for its commit.
    waiting: Vec<(Commit, oneshot::Sender<Verdict>)>,
    has_leader: bool,
}

pub(super) struct Committer {
    disk: Arc<dyn Disk>,
    queue: Mutex<Queue>,
    blocking: Blocking,
    /// For each device, the folder through which it is synced whole, or `None` if it must not be.
    volumes: Mutex<HashMap<u64, Option<Arc<Folder>>>>,
}

impl Committer {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, queue: Mutex::default(), blocking: Blocking::new(FREE_SYNC), volumes: Mutex::default() }
    }

    pub async fn commit(self: &Arc<Self>, commit: Commit) -> Verdict {
        // Where syncs cost nothing, as on tmpfs, there is nothing to share.
        if self.blocking.is_quick() {
            return self.settle(&[commit]).remove(0);
        }
        let (reply, verdict) = oneshot::channel();
        let had_leader = {
            let mut queue = self.queue.lock();
            queue.waiting.push((commit, reply));
            std::mem::replace(&mut queue.has_leader, true)
        };
        if !had_leader {
            let committer = self.clone();
            tokio::task::spawn_blocking(move || committer.lead());
        }
        verdict.await.map_err(|_| Error::failed("internal fault: a commit was dropped"))?
    }

    fn lead(&self) {
        loop {
            let (group, replies): (Vec<_>, Vec<_>) = {
                let mut queue = self.queue.lock();
                queue.has_leader = !queue.waiting.is_empty();
                queue.waiting.drain(..).unzip()
            };
            if group.is_empty() {
                return;
            }
            for (reply, verdict) in replies.into_iter().zip(self.settle(&group)) {
                let _ = reply.send(verdict);
            }
        }
    }

    fn settle(&self, group: &[Commit]) -> Vec<Verdict> {
        let whole = self.sync_volumes(group);
        let mut verdicts: Vec<Verdict> = (group.iter())
            .map(|commit| {
                let Some(file) = &commit.file else { return Ok(String::new()) };
                if !whole.contains(&commit.folder.device) {
                    self.sync(file)?;
                }
                let Some(rename) = &commit.rename else { return Ok(String::new()) };
                rename.apply(&commit.folder)?;
                Ok(version_of(&rustix::fs::fstat(file)?))
            })
            .collect();
        let whole = self.sync_volumes(group);
        let mut synced = Vec::new();
        for (commit, verdict) in group.iter().zip(&mut verdicts).filter(|(_, verdict)| verdict.is_ok()) {
            if !whole.contains(&commit.folder.device)
                && let Err(error) = self.sync_names(&commit.folder, &mut synced)
            {
                *verdict = Err(error);
            }
        }
        verdicts
    }

    fn sync(&self, file: &File) -> Result<()> {
        Ok(self.blocking.timed(0, || self.disk.sync(file))?)
    }

    fn sync_names<'a>(&self, folder: &'a Arc<Folder>, synced: &mut Vec<&'a Arc<Folder>>) -> Result<()> {
        if !synced.iter().any(|done| Arc::ptr_eq(done, folder)) {
            self.sync(&folder.file)?;
            synced.push(folder);
        }
        for child in folder.lineage().filter(|child| !child.anchored.load(Relaxed)) {
            child.parent.iter().try_for_each(|parent| self.sync(&parent.file))?;
            child.anchored.store(true, Relaxed);
        }
        Ok(())
    }

    /// Syncs whole the devices for which that pays, and returns them.
    fn sync_volumes(&self, group: &[Commit]) -> Vec<u64> {
        let mut synced = Vec::new();
        if group.len() < VOLUME_SYNC_FROM_FILES {
            return synced;
        }
        let mut volumes = self.volumes.lock();
        for Commit { folder, .. } in group {
            let handle = volumes.entry(folder.device);
            let handle = handle.or_insert_with(|| self.disk.can_sync_volume(&folder.file).then(|| folder.clone()));
            match handle.as_ref().filter(|_| !synced.contains(&folder.device)) {
                Some(through) if self.blocking.timed(0, || self.disk.sync_volume(&through.file)).is_ok() => {
                    synced.push(folder.device);
                }
                // The error is reported once, and names no file. From here on each must answer for itself.
                Some(_) => *handle = None,
                None => {}
            }
        }
        synced
    }
}

impl Rename {
    pub fn apply(&self, folder: &Folder) -> Result<()> {
        let (at, from, to) = (&folder.file, &self.from, &self.to);
        let existing = || rustix::fs::statat(at, to, AtFlags::SYMLINK_NOFOLLOW);
        let renamed = match &self.condition {
            Condition::Any => rustix::fs::renameat(at, from, at, to),
            Condition::Version(version) => match existing() {
                Ok(stat) if version_of(&stat) == *version => rustix::fs::renameat(at, from, at, to),
                _ => Err(Errno::EXIST),
            },
            Condition::Absent => match rustix::fs::renameat_with(at, from, at, to, RenameFlags::NOREPLACE) {
                // NFS and FUSE may lack the exclusive rename. There, looking first is the best that can be done.
                Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => match existing() {
                    Err(Errno::NOENT) => rustix::fs::renameat(at, from, at, to),
                    found => found.and(Err(Errno::EXIST)),
                },
                renamed => renamed,
            },
        };
        renamed.map_err(|errno| match errno {
            Errno::EXIST => Error::new(ErrorKind::Changed, "the target changed while it was being written"),
            errno => errno.into(),
        })
    }
}
