//! Deletes a file only if it is unchanged: rename it aside, where no one can open it by name, check it again, unlink it.

use rustix::{
    fs::{AtFlags, Stat},
    io::Errno,
};

use super::{Shared, commit::Rename, names::split, read::version_of};
use crate::{Condition, Result, content::changed};

/// Stands for `key` while it is set aside.
fn aside_key(key: &str) -> String {
    format!("{key}\0aside")
}

impl Shared {
    pub(super) fn delete_unchanged(&self, key: &str, version: &str) -> Result<()> {
        let (path, name) = split(key)?;
        if !name.is_empty() {
            let (folder, aside) = (self.folders.get(path, false)?, self.context.scratch_name(&aside_key(key)));
            let stat = |name: &str| rustix::fs::statat(&folder.file, name, AtFlags::SYMLINK_NOFOLLOW);
            let before = stat(name)?;
            if version_of(&before) != version {
                return Err(changed());
            }
            Rename { from: name.into(), to: aside.clone(), condition: Condition::Absent }.apply(&folder)?;
            // The rename itself moves the change time, so that cannot be compared.
            let facts = |stat: &Stat| (stat.st_ino, stat.st_size, stat.st_mtime, stat.st_mtime_nsec);
            if facts(&stat(&aside)?) != facts(&before) {
                return self.put_back(key).and(Err(changed()));
            }
            rustix::fs::unlinkat(&folder.file, &aside, AtFlags::empty())?;
        }
        self.remove_empty_folders(path);
        Ok(())
    }

    pub(super) fn put_back(&self, key: &str) -> Result<()> {
        let (path, name) = split(key)?;
        let folder = self.folders.get(path, false)?;
        self.context.scratch_names(&aside_key(key)).into_iter().try_for_each(|aside| {
            match rustix::fs::statat(&folder.file, &aside, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => Ok(()),
                _ => Rename { from: aside.clone(), to: name.into(), condition: Condition::Absent }
                    .apply(&folder)
                    .map_err(|error| error.at(format!("an earlier version of it is kept as {path}{aside}"))),
            }
        })
    }

    /// Up to the root, which stays. A folder that still holds anything refuses.
    fn remove_empty_folders(&self, mut path: &str) {
        while let Some((parent, name)) = path.strip_suffix('/').and_then(|folder| split(folder).ok())
            && let Ok(folder) = self.folders.get(parent, false)
            && rustix::fs::unlinkat(&folder.file, name, AtFlags::REMOVEDIR).is_ok()
        {
            self.folders.forget(path);
            path = parent;
        }
    }
}
