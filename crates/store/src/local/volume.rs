//! Tells one drive from another that is later mounted in its place.

use std::{
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    time::UNIX_EPOCH,
};

use crate::checksum::{Algorithm, Checksum};

/// Identifies a folder by its file system's UUID, its inode and its birth time.
///
/// Device numbers are handed out again, and the root of every FAT drive has the same inode and no birth time.
/// So with neither a UUID nor a birth time there is no answer, and the drive is never taken for an earlier one.
pub(super) fn identify(folder: &Metadata) -> Option<u64> {
    let born = folder.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).filter(|age| !age.is_zero());
    let uuid = fs::read_dir("/dev/disk/by-uuid").into_iter().flatten().flatten().find_map(|link| {
        (fs::metadata(link.path()).ok()?.rdev() == folder.dev())
            .then(|| link.file_name().to_string_lossy().into_owned())
    });
    if born.is_none() && uuid.is_none() {
        return None;
    }
    let facts = format!("{} {} {}", uuid.unwrap_or_default(), folder.ino(), born.unwrap_or_default().as_nanos());
    Checksum::of(Algorithm::Sha256, facts.as_bytes()).bytes().first_chunk().copied().map(u64::from_be_bytes)
}
