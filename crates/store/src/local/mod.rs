//! A folder on a local or mounted disk.

mod blocking;
mod commit;
mod disk;
mod drive;
mod fingerprint;
mod folders;
mod list;
mod names;
mod read;
mod remove;
mod volume;
mod write;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use blocking::Blocking;
use commit::Committer;
pub use disk::{Disk, RealDisk};
pub use drive::{Presence, RUN_BYTES};
pub use fingerprint::Fingerprint;
use folders::Folders;
pub use names::{FOLDER_VERSION, check_file_name};
pub(crate) use names::{Name, not_data, split, split_or_root};

use crate::{Context, Error, Result};

/// A call that takes less is being served from memory.
const CACHED_CALL: Duration = Duration::from_micros(200);

const WRITE_TURNS: usize = 32;

#[derive(Clone)]
pub struct Local(Arc<Shared>);

struct Shared {
    folders: Folders,
    context: Context,
    blocking: Blocking,
    committer: Arc<Committer>,
    /// The kernel lets one write into a file at a time, and spins the others. Here they wait for free.
    write_turns: [tokio::sync::Mutex<()>; WRITE_TURNS],
    /// Set for a spinning disk.
    head: OnceLock<drive::Head>,
}

impl Local {
    /// The folder need not exist until something is written.
    pub fn open(root: &Path, follow_links: bool, context: &Context) -> Result<Self> {
        let root = resolve(root).map_err(|error| Error::from(error).at(root.display()))?;
        Ok(Self::at(root, follow_links, context, Arc::new(Committer::new(context.disk.clone()))))
    }

    fn at(root: PathBuf, follow_links: bool, context: &Context, committer: Arc<Committer>) -> Self {
        let folders = Folders::new(root, follow_links);
        let (blocking, write_turns) = (Blocking::new(CACHED_CALL), Default::default());
        Self(Arc::new(Shared {
            folders,
            context: context.clone(),
            blocking,
            committer,
            write_turns,
            head: OnceLock::new(),
        }))
    }

    pub fn path(&self) -> &Path {
        &self.0.folders.root
    }

    /// Runs file system calls that move `bytes` of data.
    async fn run<T: Send + 'static>(
        &self,
        bytes: u64,
        work: impl FnOnce(&Shared) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.0.clone();
        self.0.blocking.run(bytes, move || work(&shared)).await?
    }
}

/// The canonical form of a path whose end may not exist yet.
pub fn resolve(path: &Path) -> std::io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == std::io::ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(name))
        }
        (canonical, ..) => canonical,
    }
}
