use std::{
    fmt::Debug,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::{
    Retry,
    local::{Disk, RealDisk},
    transport::Settings,
};

/// Starts the name of every temporary file, staged object and probe.
pub const RESERVED_PREFIX: &str = ".cartage-tmp-";

const MAX_FOREBEARS: usize = 32;

pub fn is_reserved(key: &str) -> bool {
    key.contains(RESERVED_PREFIX) && key.split('/').any(|segment| segment.starts_with(RESERVED_PREFIX))
}

/// Hears what happens beneath the store interface, and paces it.
pub trait Observer: Debug + Send + Sync {
    /// What a request must wait for, if anything.
    fn request_turn(&self) -> Option<futures_util::future::BoxFuture<'_, ()>> {
        None
    }

    fn throttled(&self) {}

    fn warn(&self, _message: &str) {}
}

#[derive(Debug)]
struct Unobserved;

impl Observer for Unobserved {}

/// What all the stores of one command share.
#[derive(Clone, Debug)]
pub struct Context {
    pub transport: Settings,
    pub retry: Retry,
    pub observer: Arc<dyn Observer>,
    pub disk: Arc<dyn Disk>,
    /// Probe the clouds' own services too.
    pub trusts_no_store: bool,
    scratch: Arc<OnceLock<String>>,
    tag: Arc<OnceLock<u32>>,
    forebears: Arc<Mutex<Vec<u32>>>,
    has_staged: Arc<AtomicBool>,
}

impl Default for Context {
    fn default() -> Self {
        Self {
            transport: Settings::default(),
            retry: Retry::default(),
            observer: Arc::new(Unobserved),
            disk: Arc::new(RealDisk),
            trusts_no_store: false,
            scratch: Arc::default(),
            tag: Arc::default(),
            forebears: Arc::default(),
            has_staged: Arc::default(),
        }
    }
}

impl Context {
    /// Derives temporary names from `owner`, so that a later run with the same owner finds what this one left.
    /// It must come before the first write; without it the names are random.
    pub fn own_scratch(&self, owner: &str) {
        self.scratch.get_or_init(|| format!("{RESERVED_PREFIX}{owner}-"));
    }

    pub(crate) fn scratch_prefix(&self) -> &str {
        self.scratch.get_or_init(|| format!("{RESERVED_PREFIX}{:016x}-", fastrand::u64(..)))
    }

    /// Keeps this process's temporary names apart from those of others with the same owner. One that froze and woke up
    /// again can then neither write into its successor's drafts nor publish them. It must come before the first write.
    pub fn tag_scratch(&self, tag: u32) {
        self.tag.get_or_init(|| tag);
    }

    /// Takes on the clearing up after the processes that had these tags, and returns those that are new to it.
    pub fn inherit_scratch(&self, tags: &[u32]) -> Vec<u32> {
        let mut forebears = self.forebears.lock();
        let others = tags.iter().copied().filter(|tag| Some(tag) != self.tag.get());
        let new = others.clone().filter(|tag| !forebears.contains(tag)).collect();
        forebears.retain(|known| !tags.contains(known));
        forebears.splice(..0, others);
        forebears.truncate(MAX_FOREBEARS);
        new
    }

    /// The start of the temporary names that are this process's alone.
    pub(crate) fn scratch_stem(&self) -> String {
        self.stem_of(self.tag.get().copied())
    }

    pub(crate) fn stem_of(&self, tag: Option<u32>) -> String {
        [self.scratch_prefix(), &tag.map(|tag| format!("{tag:08x}-")).unwrap_or_default()].concat()
    }

    /// The name under which `key` is written until it is proven.
    pub fn scratch_name(&self, key: &str) -> String {
        self.has_staged.store(true, Relaxed);
        self.scratch_stem() + &key_digest(key)
    }

    /// Each name under which this process, or one that it follows, may have written `key`.
    pub(crate) fn scratch_names(&self, key: &str) -> Vec<String> {
        let (forebears, digest) = (self.forebears.lock(), key_digest(key));
        let tags = self.tag.get().into_iter().chain(&*forebears).copied().map(Some).chain([None]);
        tags.map(|tag| self.stem_of(tag) + &digest).collect()
    }

    /// Whether anything has been given a temporary name.
    pub fn has_staged(&self) -> bool {
        self.has_staged.load(Relaxed)
    }

    pub(crate) async fn pace_request(&self) {
        if let Some(turn) = self.observer.request_turn() {
            turn.await;
        }
    }
}

fn key_digest(key: &str) -> String {
    hex::encode(&Sha256::digest(key)[..12])
}
