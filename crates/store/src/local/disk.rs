use std::{fmt::Debug, fs::File, io};

/// Every sync goes through here, so that a test can watch for them or drop what was never synced.
pub trait Disk: Debug + Send + Sync {
    /// Makes one file's content, or one folder's names, durable.
    fn sync(&self, file: &File) -> io::Result<()>;

    /// Whether [`Self::sync_volume`] can be relied on for the file system that holds `file`.
    fn can_sync_volume(&self, file: &File) -> bool;

    /// Makes everything on the file system that holds `file` durable.
    fn sync_volume(&self, file: &File) -> io::Result<()>;
}

#[derive(Debug)]
pub struct RealDisk;

impl Disk for RealDisk {
    fn sync(&self, file: &File) -> io::Result<()> {
        file.sync_all()
    }

    /// FUSE and network file systems may ignore `syncfs`, and before Linux 5.8 it reported no errors.
    #[cfg(target_os = "linux")]
    fn can_sync_volume(&self, file: &File) -> bool {
        const EXT4_XFS_BTRFS_F2FS_TMPFS: [u32; 5] = [0xEF53, 0x5846_5342, 0x9123_683E, 0xF2F5_2010, 0x0102_1994];
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let version: Vec<u32> = release.split(['.', '-']).take(2).filter_map(|number| number.parse().ok()).collect();
        version >= vec![5, 8]
            && rustix::fs::fstatfs(file).is_ok_and(|volume| EXT4_XFS_BTRFS_F2FS_TMPFS.contains(&(volume.f_type as u32)))
    }

    #[cfg(target_os = "linux")]
    fn sync_volume(&self, file: &File) -> io::Result<()> {
        Ok(rustix::fs::syncfs(file)?)
    }

    #[cfg(not(target_os = "linux"))]
    fn can_sync_volume(&self, _: &File) -> bool {
        false
    }

    #[cfg(not(target_os = "linux"))]
    fn sync_volume(&self, _: &File) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
