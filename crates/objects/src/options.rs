//! What a job is asked to do.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use store::{MIB, Restore, Time, checksum::Algorithm};

use crate::{
    EtagLayout, Packing, Places, Segments, Tiering, Warrant,
    record::{Outcome, Record},
};

/// When a target that differs, and that this job did not write from the same source, may be replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Replace {
    #[default]
    Never,
    IfNewer,
    Always,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CopyOptions {
    pub replace: Replace,
    /// Read a second time what offers no checksum, or fail it.
    pub require_proof: bool,
    pub dry_run: bool,
    /// Read what is already in the target, and trust no receipt or stored checksum.
    pub deep: bool,
    /// A checksum that every receipt must have.
    pub hash: Option<Algorithm>,
    pub etags: Option<EtagLayout>,
    /// How to restore archived sources, and how often to look whether they are back.
    pub restore: Option<(Restore, Duration)>,
    pub all_versions: bool,
    /// Record what is only in the target, so that it can be pruned.
    pub finds_extras: bool,
    /// Set while a source is watched: how long a file must have stayed as it is.
    pub settle: Option<Duration>,
    pub segments: Option<Segments>,
}

impl CopyOptions {
    /// Whether an earlier record is good enough to carry forward.
    pub(crate) fn accepts(&self, prior: &Record) -> bool {
        (!self.require_proof || prior.outcome != Outcome::Unverified)
            && (!self.deep || prior.is_unreported)
            && self.hash.is_none_or(|hash| prior.checksums.get(hash).is_some())
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ReleaseOptions {
    /// Sources that were proven later than this must wait.
    pub proven_before: Option<Time>,
    /// The user's word that nothing writes to the source.
    pub source_idle: bool,
    /// The user's word that what their own command made of a source is all that they need of it.
    pub lossy: bool,
    pub dry_run: bool,
}

#[derive(Clone)]
pub enum Purpose {
    Copy(CopyOptions),
    Verify { deep: bool },
    Release(ReleaseOptions),
    Prune(Warrant),
    Pack(Packing, CopyOptions),
}

impl Purpose {
    /// The defaults, for anything but a copy.
    pub(crate) fn copy_options(&self) -> CopyOptions {
        if let Self::Copy(options) | Self::Pack(_, options) = self { *options } else { CopyOptions::default() }
    }

    pub fn is_dry(&self) -> bool {
        self.copy_options().dry_run || matches!(self, Self::Release(ReleaseOptions { dry_run: true, .. }))
    }
}

#[derive(Clone)]
pub struct Tuning {
    /// For bytes in transit.
    pub memory_bytes: u64,
    /// The smallest part, in place of the usual.
    pub part_size_bytes: Option<u64>,
    pub tiering: Tiering,
    /// Where the parts of large objects run, if not with everything else.
    pub bulk_runtime: Option<tokio::runtime::Handle>,
    /// How long to wait for a drive that is not there, once all else is done.
    pub drive_patience: Duration,
    /// Keeps what is replaced or deleted in the target, which is its source.
    pub backup: Option<Places>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            memory_bytes: 128 * MIB,
            part_size_bytes: None,
            tiering: Tiering::default(),
            bulk_runtime: None,
            drive_patience: Duration::ZERO,
            backup: None,
        }
    }
}
