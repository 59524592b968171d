use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, future::try_join, stream};
use tokio::sync::mpsc;

use super::{Landed, Ours, Proof, guard, staged};
use crate::{
    checksum::{Algorithm, Checksums, Hasher},
    *,
};

/// The proven write for an object that comes in parts. Parts stream through, and none is held whole.
#[derive(Clone)]
pub struct Upload {
    store: Arc<dyn Store>,
    id: UploadId,
}

impl Upload {
    /// With `as_one_part` the object gets the ETag of a single request: it is staged, and the store copies it whole.
    pub async fn begin(store: Arc<dyn Store>, key: &str, attributes: &Attributes, as_one_part: bool) -> Result<Self> {
        let check = store.abilities(Route::Parts).await?.check;
        let id = if check == Check::Nothing || as_one_part && !store.nature().is_tree() {
            store.begin(&store.context().scratch_name(key), &attributes.for_staging(), check).await?
        } else {
            store.begin(key, attributes, check).await?
        };
        Ok(Self { store, id })
    }

    /// Begins an upload whose parts the store will copy itself, answering each with its MD5.
    pub async fn begin_copy(store: Arc<dyn Store>, key: &str, attributes: &Attributes) -> Result<Self> {
        let id = store.begin(key, attributes, Check::Md5).await?;
        Ok(Self { store, id })
    }

    pub fn resume(store: Arc<dyn Store>, id: UploadId) -> Self {
        Self { store, id }
    }

    /// Removes what a killed process began for `key` but never saved.
    pub async fn clear_unsaved(store: &dyn Store, key: &str) -> Result<()> {
        store.clear_unsaved(key).await?;
        for staged in store.context().scratch_names(key).iter().filter(|_| !store.nature().is_tree()) {
            store.clear_unsaved(staged).await?;
        }
        Ok(())
    }

    pub fn id(&self) -> &UploadId {
        &self.id
    }

    /// Whether it is a partial file that another worker began, and might wake up and write into.
    pub fn is_anothers_file(&self) -> bool {
        self.store.nature().is_tree() && self.id.id != self.store.context().scratch_name(&self.id.key)
    }

    pub async fn still_has(&self, parts: &[Part]) -> Result<bool> {
        self.store.still_has(&self.id, parts).await
    }

    /// Copies the parts of such a file into this one. Returns whether they were all as they had been left.
    pub async fn inherit(&self, from: &Self, parts: &[Part]) -> bool {
        let UploadId { key, id, .. } = &from.id;
        let draft = [key.rfind('/').map_or("", |slash| &key[..=slash]), id].concat();
        for part in parts {
            let copy = async {
                let options = ReadOptions { range: Some(part.span.range.clone()), version: None };
                self.put_part(&part.span, self.store.read(&draft, options).await?.body, &[]).await
            };
            if !copy.await.is_ok_and(|copied| copied.checksums.agree_with(&part.checksums)) {
                return false;
            }
        }
        true
    }

    /// Makes one attempt. The part's checksums include `also`, and are those of the bytes that the store holds.
    pub async fn put_part(&self, span: &Span, mut body: ByteStream, also: &[Algorithm]) -> Result<Part> {
        let (sender, mut receiver) = mpsc::channel(1);
        let feed = async move {
            let mut hasher = Hasher::new(self.id.check.algorithms().iter().chain(also).copied(), span.size());
            let mut remaining = span.size();
            while let Some(chunk) = body.try_next().await? {
                remaining = remaining.checked_sub(chunk.len() as u64).ok_or_else(wrong_length)?;
                // If the request has ended early, its own error says why.
                if sender.send(Ok(chunk.clone())).await.is_err() && remaining > 0 {
                    return Ok(Checksums::default());
                }
                hasher.update(&chunk).await;
            }
            drop(sender);
            if remaining == 0 { Ok(hasher.finish().await) } else { Err(wrong_length()) }
        };
        let sent = self.store.put_part(&self.id, span, stream::poll_fn(move |cx| receiver.poll_recv(cx)).boxed());
        let (checksums, reply) = try_join(feed, sent).await?;
        let confirmed =
            self.id.check.algorithm().is_none() || checksums.agree_with(&reply.confirmed.into_iter().collect());
        if !confirmed || checksums.get(Algorithm::Crc32c).is_none() {
            return Err(Error::new(ErrorKind::Corrupt, "the target's checksum of a part differs from what was sent"));
        }
        Ok(Part { span: span.clone(), etag: reply.etag, checksums })
    }

    /// The part's checksums are what the store worked out. The caller must hold them against the source's.
    pub async fn copy_part(&self, from: &CopySource, span: &Span) -> Result<Part> {
        let reply = self.store.copy_part(from, &self.id, span).await?;
        let md5 = reply.confirmed.ok_or_else(|| Error::new(ErrorKind::Unsupported, "a copied part has no checksum"))?;
        Ok(Part { span: span.clone(), etag: reply.etag, checksums: [md5].into_iter().collect() })
    }

    /// Gives the object its name. `parts` are in order.
    pub async fn complete(&self, parts: &[Part], write: Write<'_>) -> Result<Landed> {
        let store = &*self.store;
        let size =
            parts.iter().try_fold(0, |offset, part| (part.span.range.start == offset).then_some(part.span.range.end));
        let size = size.ok_or_else(|| Error::failed("internal fault: the parts leave a gap"))?;
        let checksums = Checksums::combined(parts);
        let ours = Ours { size, checksums: &checksums, parts };
        if self.id.key != write.key {
            let staged = Write { key: &self.id.key, condition: &Condition::Any, ..write };
            let landed = match store.complete(&self.id, parts, staged).await {
                Err(error) if !error.was_retried() => Err(error),
                _ => staged::promote(store, staged.key, write, ours).await,
            };
            staged::remove(store, staged.key).await;
            return landed;
        }
        let write = guard(store, write, store.abilities(Route::Parts).await?).await?;
        let copied = checksums.get(Algorithm::Crc32c).is_none();
        let proof = if copied { Proof::ServerCopy(Algorithm::Md5) } else { self.id.check.proof() };
        match store.complete(&self.id, parts, write).await {
            Ok(written) => Ok(Landed { version: written.version, proof }),
            Err(error) => {
                let landed = ours.reconcile(store, write.key, error).await?;
                // The bytes may have come from someone else, in which case our upload is still open.
                self.abort().await.map(|()| landed)
            }
        }
    }

    pub async fn abort(&self) -> Result<()> {
        self.store.abort(&self.id).await
    }
}

fn wrong_length() -> Error {
    Error::transient("the source sent a range of the wrong length")
}
