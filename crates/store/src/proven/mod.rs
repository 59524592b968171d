//! The proven write: nothing appears under its final name until the store is known to hold the bytes that we sent.

mod staged;
mod upload;

use std::{fs::File, os::unix::fs::FileExt, sync::Arc};

use bytes::Bytes;

pub use upload::Upload;

use crate::{
    checksum::{Algorithm, Basis, Checksums, Hasher},
    *,
};

const FILE_PART_BYTES: u64 = 16 * MIB;

/// Why we know that the target holds our bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// The store checked our checksum, or worked out the same one, before it committed.
    Checked(Algorithm),
    ReadBack,
    /// A local file was synced and renamed.
    Synced,
    /// The store copied the object itself, and worked out the checksum that the source has.
    ServerCopy(Algorithm),
}

impl std::fmt::Display for Proof {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Checked(algorithm) => write!(f, "checked-{}", algorithm.name()),
            Self::ReadBack => f.write_str("read-back"),
            Self::Synced => f.write_str("synced"),
            Self::ServerCopy(algorithm) => write!(f, "server-copy-{}", algorithm.name()),
        }
    }
}

/// An object that stands proven under its final name. Only this module can make one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Landed {
    pub version: String,
    pub proof: Proof,
}

impl Check {
    /// What must be computed of the bytes on their way to a store with this check.
    pub fn algorithms(self) -> &'static [Algorithm] {
        match self {
            Self::Md5 => &[Algorithm::Crc32c, Algorithm::Md5],
            Self::Crc64 => &[Algorithm::Crc32c, Algorithm::Crc64Nvme],
            _ => &[Algorithm::Crc32c],
        }
    }

    pub(crate) fn algorithm(self) -> Option<Algorithm> {
        match self {
            Self::Crc64 => Some(Algorithm::Crc64Nvme),
            Self::Crc32c | Self::ReadBack => Some(Algorithm::Crc32c),
            Self::Md5 => Some(Algorithm::Md5),
            Self::Sync | Self::Nothing => None,
        }
    }

    pub fn proof(self) -> Proof {
        match (self, self.algorithm()) {
            (Self::Sync, _) => Proof::Synced,
            (Self::ReadBack, _) | (_, None) => Proof::ReadBack,
            (_, Some(algorithm)) => Proof::Checked(algorithm),
        }
    }
}

/// Writes an object that is held in memory.
pub async fn put_bytes(store: &dyn Store, key: &str, body: Bytes, condition: &Condition) -> Result<Landed> {
    let body = [body];
    let checksums =
        Hasher::digest(store.abilities(Route::Whole).await?.check.algorithms().iter().copied(), &body).await;
    put(store, Write { key, attributes: &Attributes::default(), condition }, &body, &checksums).await
}

/// Writes an object that lies in a scratch file, holding one part of it at a time.
pub async fn put_file(store: &Arc<dyn Store>, key: &str, file: File, condition: &Condition) -> Result<Landed> {
    let (size, attributes) = (file.metadata()?.len(), Attributes::default());
    let read = |range: &std::ops::Range<u64>| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start).map(|()| Bytes::from(bytes))
    };
    if size <= FILE_PART_BYTES {
        return put_bytes(&**store, key, read(&(0..size))?, condition).await;
    }
    let (upload, mut parts) = (Upload::begin(store.clone(), key, &attributes, false).await?, Vec::new());
    let send = async {
        for span in Span::all(size, FILE_PART_BYTES.max(size.div_ceil(MAX_PARTS))) {
            let body = read(&span.range)?;
            parts.push(store.context().retry.run(|| upload.put_part(&span, stream_of(vec![body.clone()]), &[])).await?);
        }
        upload.complete(&parts, Write { key, attributes: &attributes, condition }).await
    };
    match send.await {
        Err(error) => upload.abort().await.or(Ok(())).and(Err(error)),
        landed => landed,
    }
}

/// As [`put_bytes`], for a caller that has the checksums which [`Check::algorithms`] names.
pub async fn put(store: &dyn Store, write: Write<'_>, body: &[Bytes], checksums: &Checksums) -> Result<Landed> {
    let abilities = store.abilities(Route::Whole).await?;
    let ours = Ours { size: body.iter().map(|chunk| chunk.len() as u64).sum(), checksums, parts: &[] };
    // No bytes cannot be damaged, and some stores would not copy a staged object to a folder's name.
    if abilities.check == Check::Nothing && ours.size > 0 {
        return Box::pin(staged::put(store, write, body, ours)).await;
    }
    let checksum = abilities.check.algorithm().map(|algorithm| {
        checksums.get(algorithm).ok_or_else(|| Error::failed("internal fault: a checksum was not computed"))
    });
    let write = guard(store, write, abilities).await?;
    match store.put(write, body, checksum.transpose()?).await {
        Ok(_) if abilities.check == Check::Nothing => ours.find(store, write.key).await?.ok_or_else(read_back_differs),
        Ok(written) => Ok(Landed { version: written.version, proof: abilities.check.proof() }),
        Err(error) => Box::pin(ours.reconcile(store, write.key, error)).await,
    }
}

/// Copies an object on the server, and proves the result against `expected`: the source's own checksums.
pub async fn copy(
    store: &dyn Store,
    from: &CopySource,
    write: Write<'_>,
    size: u64,
    expected: &Checksums,
) -> Result<Landed> {
    let ours = Ours { size, checksums: expected, parts: &[] };
    let copied = staged::copy_whole(store, from, write).await;
    let written = match copied {
        Ok(written) => written,
        Err(error) => return ours.reconcile(store, write.key, error).await,
    };
    if let Some(claim) = written.claims.iter().find(|claim| claim.holds(expected, &[]) == Some(true)) {
        return Ok(Landed { version: written.version, proof: Proof::ServerCopy(claim.algorithm()) });
    }
    ours.find_or_remove(store, write.key, &written).await
}

/// Where a store would ignore the condition, looks at the target ourselves, as late as possible.
async fn guard<'a>(store: &dyn Store, write: Write<'a>, abilities: Abilities) -> Result<Write<'a>> {
    if abilities.conditional || *write.condition == Condition::Any {
        return Ok(write);
    }
    let found = store.stat(write.key).await?.map_or(Condition::Absent, |info| Condition::Version(info.entry.version));
    if found != *write.condition {
        return Err(Error::new(ErrorKind::Changed, "the target changed while it was being written"));
    }
    Ok(Write { condition: &Condition::Any, ..write })
}

fn read_back_differs() -> Error {
    Error::new(ErrorKind::Corrupt, "what was read back from the target differs from what was sent")
}

/// What we sent, to recognise it by.
#[derive(Clone, Copy)]
struct Ours<'a> {
    size: u64,
    checksums: &'a Checksums,
    parts: &'a [Part],
}

impl Ours<'_> {
    /// After a write whose reply may have been lost, the object that is in the way may be our own.
    async fn reconcile(self, store: &dyn Store, key: &str, error: Error) -> Result<Landed> {
        if !error.was_retried() || error.is(ErrorKind::Halt) {
            return Err(error);
        }
        self.find(store, key).await.ok().flatten().ok_or(error)
    }

    /// For an object that we are known to have made: a wrong one must not stay.
    async fn find_or_remove(self, store: &dyn Store, key: &str, written: &Written) -> Result<Landed> {
        if let Some(landed) = self.find(store, key).await? {
            return Ok(landed);
        }
        store.purge(key, Some(&written.version)).await?;
        Err(read_back_differs())
    }

    /// Proves that `key` holds our bytes: by a checksum that the store worked out, or else by reading it.
    async fn find(self, store: &dyn Store, key: &str) -> Result<Option<Landed>> {
        let Some(Info { entry, .. }) = store.stat(key).await?.filter(|info| info.entry.size == Some(self.size)) else {
            return Ok(None);
        };
        let mut worked_out = entry.claims.iter().filter(|claim| claim.basis != Basis::Recorded);
        let proof = match worked_out.find(|claim| claim.holds(self.checksums, self.parts) == Some(true)) {
            Some(claim) => Proof::Checked(claim.algorithm()),
            None if self.read_back(store, &entry).await? => Proof::ReadBack,
            None => return Ok(None),
        };
        Ok(Some(Landed { version: entry.version, proof }))
    }

    async fn read_back(self, store: &dyn Store, entry: &Entry) -> Result<bool> {
        let read = || async {
            let body = store.read(&entry.key, ReadOptions { range: None, version: Some(&entry.version) }).await?.body;
            Hasher::new(self.checksums.iter().map(|checksum| checksum.algorithm), self.size).consume(body).await
        };
        // The way back can do damage too, so a difference counts only once it is seen twice alike.
        let mut previous = None;
        for _ in 0..=store.context().retry.retries.max(1) {
            let theirs = store.context().retry.run(read).await?;
            if theirs.agree_with(self.checksums) || previous.as_ref() == Some(&theirs) {
                return Ok(theirs.agree_with(self.checksums));
            }
            previous = Some(theirs);
        }
        Ok(false)
    }
}
