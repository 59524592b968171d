//! A local write returns only once its bytes, and then its name, have been synced.

use std::{
    collections::BTreeSet,
    fs::File,
    io,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use cartage_store::{
    Condition, Context, is_reserved,
    local::{Disk, Local},
    proven,
};
use futures_util::future::try_join_all;

/// A slow disk that knows what would survive a power cut.
#[derive(Debug)]
struct Model {
    root: PathBuf,
    whole_volume: bool,
    durable: Mutex<Durable>,
}

#[derive(Debug, Default)]
struct Durable {
    contents: BTreeSet<u64>,
    names: BTreeSet<PathBuf>,
    syncs: usize,
}

impl Model {
    /// Makes durable the content of each file, and the names in each folder, that `covers` its inode.
    fn settle(&self, covers: impl Fn(u64) -> bool) -> io::Result<()> {
        let (mut durable, mut folders) = (self.durable.lock().unwrap(), vec![self.root.clone()]);
        while let Some(folder) = folders.pop() {
            let folder_is_covered = covers(folder.metadata()?.ino());
            for entry in std::fs::read_dir(&folder)?.flatten() {
                let Ok(metadata) = entry.metadata() else { continue };
                let is_named = metadata.is_file() && !is_reserved(&entry.file_name().to_string_lossy());
                assert!(
                    !is_named || durable.contents.contains(&metadata.ino()),
                    "a file was named before it was synced"
                );
                durable.contents.extend(Some(metadata.ino()).filter(|&inode| covers(inode) && metadata.len() > 0));
                durable.names.extend(folder_is_covered.then(|| entry.path()));
                folders.extend(metadata.is_dir().then(|| entry.path()));
            }
        }
        durable.syncs += 1;
        drop(durable);
        std::thread::sleep(Duration::from_millis(3));
        Ok(())
    }
}

impl Disk for Model {
    fn sync(&self, file: &File) -> io::Result<()> {
        let synced = file.metadata()?.ino();
        self.settle(|inode| inode == synced)
    }

    fn can_sync_volume(&self, _: &File) -> bool {
        self.whole_volume
    }

    fn sync_volume(&self, _: &File) -> io::Result<()> {
        self.settle(|_| true)
    }
}

/// Returns how many syncs 100 files took.
async fn write_many(whole_volume: bool) -> usize {
    let folder = tempfile::tempdir().unwrap();
    let disk = Arc::new(Model { root: folder.path().canonicalize().unwrap(), whole_volume, durable: Mutex::default() });
    let mut context = Context::default();
    context.disk = disk.clone();
    let store = Local::open(&disk.root.join("new/root"), false, &context).unwrap();
    let (store, disk) = (&store, &disk);
    let write = |n| async move {
        let key = format!("a/{}/{n}", n % 3);
        proven::put_bytes(store, &key, "x".into(), &Condition::Absent).await?;
        let (path, durable) = (store.path().join(key), disk.durable.lock().unwrap());
        assert!(
            path.ancestors().take_while(|path| *path != disk.root).all(|path| durable.names.contains(path)),
            "{path:?}"
        );
        Ok::<_, cartage_store::Error>(())
    };
    try_join_all((0..100).map(write)).await.unwrap();
    disk.durable.lock().unwrap().syncs
}

#[tokio::test]
async fn files_are_synced_one_by_one_where_a_volume_cannot_be() {
    assert!(write_many(false).await > 100);
}

#[tokio::test]
async fn files_share_their_syncs_where_it_can() {
    assert!(write_many(true).await < 50);
}
