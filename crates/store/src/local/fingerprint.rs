//! Tells whether two processes, perhaps on two machines, find the same folder at one path.

use std::{fs, os::unix::fs::MetadataExt, path::Path, time::SystemTime};

use serde::{Deserialize, Serialize};

/// The starts of the names of the file systems that several machines can mount.
const SHARED_KINDS: [&str; 9] = ["nfs", "cifs", "smb", "lustre", "ceph", "gpfs", "beegfs", "wekafs", "fuse."];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// One boot of one kernel, which its containers share.
    boot: Option<String>,
    host: String,
    device: u64,
    inode: u64,
    born: Option<SystemTime>,
    /// What is mounted there, such as `server:/export`, if other machines can mount it too.
    share: Option<String>,
}

impl Fingerprint {
    /// `None` if there is nothing at `path`.
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = fs::metadata(path).ok()?;
        let device = format!("{}:{}", rustix::fs::major(metadata.dev() as _), rustix::fs::minor(metadata.dev() as _));
        Some(Self {
            boot: fs::read_to_string("/proc/sys/kernel/random/boot_id").ok(),
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            device: metadata.dev(),
            inode: metadata.ino(),
            born: metadata.created().ok(),
            share: share_of(&fs::read_to_string("/proc/self/mountinfo").unwrap_or_default(), &device),
        })
    }

    /// Machines that were made from one image agree on inodes and birth times, so those alone show nothing.
    pub fn is_same_folder(&self, other: &Self) -> bool {
        let is_same_storage = match self.boot.is_some() && self.boot == other.boot {
            _ if self.share.is_some() => self.share == other.share,
            true => self.device == other.device,
            // The machine was restarted, and may have numbered its devices anew.
            false => self.host == other.host && self.host != "localhost" && self.born == other.born,
        };
        is_same_storage
            && self.inode == other.inode
            && self.born.zip(other.born).is_none_or(|(one, other)| one == other)
    }
}

fn share_of(mounts: &str, device: &str) -> Option<String> {
    let mount = mounts.lines().find(|line| line.split(' ').nth(2) == Some(device))?;
    let mut fields = mount.split_once(" - ")?.1.split(' ');
    let (kind, source) = (fields.next()?, fields.next()?);
    // Many FUSE file systems are local, and name no server.
    (SHARED_KINDS.iter().any(|shared| kind.starts_with(shared)) && (!kind.starts_with("fuse.") || source.contains(':')))
        .then(|| source.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_share_is_the_same_folder_on_another_machine() {
        let mounts = "29 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n40 29 0:52 / /mnt rw - nfs4 files:/export rw\n41 29 0:53 / /f rw - fuse.bindfs bindfs rw";
        assert_eq!(
            ["8:1", "0:52", "0:53"].map(|device| share_of(mounts, device)),
            [None, Some("files:/export".into()), None]
        );
        let here =
            Fingerprint { boot: Some("1".into()), host: "a".into(), device: 1, inode: 2, born: None, share: None };
        let clone = Fingerprint { boot: Some("2".into()), host: "b".into(), ..here.clone() };
        let on = |share: &str, machine: &Fingerprint| Fingerprint { share: Some(share.into()), ..machine.clone() };
        assert!(here.is_same_folder(&Fingerprint { host: "container".into(), ..here.clone() }));
        assert!(here.is_same_folder(&Fingerprint { boot: Some("later".into()), device: 7, ..here.clone() }));
        assert!(on("files:/export", &here).is_same_folder(&on("files:/export", &clone)));
        assert!(!here.is_same_folder(&clone) && !here.is_same_folder(&Fingerprint { device: 7, ..here.clone() }));
        assert!(!on("files:/export", &here).is_same_folder(&on("other:/export", &clone)));
    }
}
