use std::{any::Any, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};

use crate::{
    checksum::{Checksum, Claim},
    versions::Versions,
    *,
};

/// Something that items can be read from. Keys are relative to its root, and are never normalised.
///
/// Each call retries passing faults itself, except those that break a body which is under way.
#[async_trait]
pub trait Source: Any + Send + Sync {
    fn nature(&self) -> Nature;

    fn address(&self) -> Address;

    /// Lists every item once. Most stores list in byte order, but callers must not rely on it.
    /// The stream ends after a page with no `next`, or after an error.
    fn list(&self, from: Position) -> PageStream;

    /// Lists only what lies directly beneath the root. Each folder stands for all that it holds.
    fn list_level(&self) -> PageStream {
        self.list(Position::Start)
    }

    /// Whether listings have so far given no reason to doubt byte order, so that ranges of keys can be listed side by side.
    fn lists_in_order(&self) -> bool {
        false
    }

    fn versions(&self) -> Option<&dyn Versions> {
        None
    }

    /// Asks for an archived object to be made readable. Asking twice is harmless.
    async fn restore(&self, _key: &str, _restore: Restore) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, "this store has no archive"))
    }

    async fn stat(&self, key: &str) -> Result<Option<Info>>;

    async fn read(&self, key: &str, options: ReadOptions<'_>) -> Result<Download>;

    /// Claims that can stand in for reading the item, where the store must be asked more than `stat` asks to know that.
    async fn vouch_for(&self, _entry: &Entry) -> Result<Vec<Claim>> {
        Ok(Vec::new())
    }

    /// A URL from which anyone can read the item for a while.
    async fn share(&self, _key: &str, _life: Duration) -> Result<String> {
        Err(Error::usage("only objects in a bucket can be shared"))
    }

    /// The size of one part of an object that was uploaded in parts, if the store remembers it.
    async fn part_size(&self, _entry: &Entry, _number: u32) -> Result<Option<u64>> {
        Ok(None)
    }

    async fn tags(&self, _key: &str) -> Result<Vec<(String, String)>> {
        Ok(Vec::new())
    }
}

/// Something that items can also be written to.
///
/// A write that returns is durable, and was atomic. It is not proven: use [`crate::proven`] for that.
#[async_trait]
pub trait Store: Source {
    fn context(&self) -> &Context;

    /// The store rooted at `prefix` beneath this one, which shares its connections.
    fn beneath(&self, prefix: &str) -> Arc<dyn Store>;

    /// Finds out, by writing under a reserved name if need be, what the store really checks.
    async fn abilities(&self, route: Route) -> Result<Abilities>;

    /// Fails unless the store would keep an object of this size under exactly this name. It may write a probe.
    async fn check_name(&self, key: &str, size: u64) -> Result<()>;

    /// Whether an object has the name of a folder on the way to `key`, if that is a prefix (also above the root), or else
    /// whether objects lie beneath `key`. A store that would refuse such a write by itself need not look.
    async fn clashes(&self, _key: &str) -> Result<bool> {
        Ok(false)
    }

    /// Whether `f` and `f/g` can both be stored and listed. It may write a probe.
    async fn holds_file_and_folder(&self) -> Result<bool>;

    async fn put(&self, write: Write<'_>, body: &[Bytes], checksum: Option<Checksum>) -> Result<Written>;

    async fn begin(&self, key: &str, attributes: &Attributes, check: Check) -> Result<UploadId>;

    /// Makes one attempt, since the body cannot be replayed. Fails with `NotFound` if the upload is gone.
    async fn put_part(&self, upload: &UploadId, span: &Span, body: ByteStream) -> Result<PartReply>;

    /// Whether parts that an earlier process wrote are still as it left them. A bucket checks that on completion.
    async fn still_has(&self, _upload: &UploadId, _parts: &[Part]) -> Result<bool> {
        Ok(true)
    }

    async fn complete(&self, upload: &UploadId, parts: &[Part], write: Write<'_>) -> Result<Written>;

    async fn abort(&self, upload: &UploadId) -> Result<()>;

    /// Removes what a killed process may have begun for `key` before it could save an [`UploadId`].
    async fn clear_unsaved(&self, key: &str) -> Result<()>;

    /// Removes the probes and staged objects that a killed process with the same scratch owner left.
    async fn sweep(&self) -> Result<()>;

    /// Removes what only its exact name can find, of the process that had this tag.
    async fn sweep_after(&self, _tag: Option<u32>) -> Result<()> {
        Ok(())
    }

    /// Succeeds if there is no such item.
    async fn delete(&self, key: &str) -> Result<()>;

    /// Whether [`Self::delete_unchanged`] really looks at the version. It may write a probe.
    async fn deletes_on_condition(&self) -> Result<bool>;

    /// Fails with `Changed` unless the item is still this version. It never uncovers an older one.
    async fn delete_unchanged(&self, key: &str, version: &str) -> Result<()>;

    /// Undoes the half of [`Self::delete_unchanged`] that a killed process with the same scratch owner may have done.
    async fn undo_deletion(&self, _key: &str) -> Result<()> {
        Ok(())
    }

    /// Takes back a write of ours, leaving no old version behind: the one that made `version`, if that is still
    /// the latest, or with `None` every write to a reserved name.
    async fn purge(&self, key: &str, version: Option<&str>) -> Result<()> {
        match self.stat(key).await? {
            Some(info) if version.is_none_or(|version| version == info.entry.version) => self.delete(key).await,
            _ => Ok(()),
        }
    }

    /// A handle for copying `entry` on the server, if `source` is this store under the same identity.
    fn reach(&self, _source: &dyn Source, _entry: &Entry) -> Option<CopySource> {
        None
    }

    async fn copy(&self, _from: &CopySource, _write: Write<'_>) -> Result<Written> {
        Err(no_server_copy())
    }

    async fn copy_part(&self, _from: &CopySource, _upload: &UploadId, _span: &Span) -> Result<PartReply> {
        Err(no_server_copy())
    }
}

fn no_server_copy() -> Error {
    Error::new(ErrorKind::Unsupported, "this store cannot copy on the server")
}

/// Conveniences over [`Source`], for items and listings that are known to be small.
#[async_trait]
pub trait SourceExt: Source {
    async fn read_whole(&self, key: &str) -> Result<Bytes> {
        let attempt = || async { collect(self.read(key, ReadOptions::default()).await?.body).await };
        Ok(Retry::default().run(attempt).await?.concat().into())
    }

    async fn list_all(&self) -> Result<Vec<Entry>> {
        self.list(Position::Start).map_ok(|page| page.entries).try_concat().await
    }
}

impl<S: Source + ?Sized> SourceExt for S {}

pub async fn collect(body: ByteStream) -> Result<Vec<Bytes>> {
    body.try_collect().await
}

pub fn stream_of(chunks: Vec<Bytes>) -> ByteStream {
    futures_util::stream::iter(chunks).map(Ok).boxed()
}
