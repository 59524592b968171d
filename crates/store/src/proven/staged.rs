//! For stores that check nothing: write under a temporary name, read back, copy on the server, check the result.

use bytes::Bytes;

use super::{Landed, Ours, Proof, guard, read_back_differs};
use crate::{checksum::Checksums, *};

const COPY_PART_BYTES: u64 = 1024 * MIB;

pub(super) async fn put(store: &dyn Store, write: Write<'_>, body: &[Bytes], ours: Ours<'_>) -> Result<Landed> {
    let attributes = &write.attributes.for_staging();
    let attempt = || async {
        // A name for each attempt, or a damaged write that lands late could replace the one that was read back.
        let stage = format!("{}-{:08x}", store.context().scratch_name(write.key), fastrand::u32(..));
        let landed = match store.put(Write { key: &stage, condition: &Condition::Any, attributes }, body, None).await {
            Ok(_) => promote(store, &stage, write, ours).await,
            Err(error) => Err(error),
        };
        remove(store, &stage).await;
        landed
    };
    store.context().retry.run(attempt).await
}

pub(super) async fn remove(store: &dyn Store, stage: &str) {
    if let Err(error) = store.purge(stage, None).await {
        store.context().observer.warn(&format!("cannot remove {}{stage}: {error}", store.address().root));
    }
}

/// Proves the staged object, and gives its bytes their final name.
pub(super) async fn promote(store: &dyn Store, stage: &str, write: Write<'_>, ours: Ours<'_>) -> Result<Landed> {
    let entry = store.stat(stage).await?.ok_or_else(read_back_differs)?.entry;
    if entry.size != Some(ours.size) || !ours.read_back(store, &entry).await? {
        return Err(read_back_differs());
    }
    let from = store.reach(store, &entry).ok_or_else(|| Error::failed("the target neither checks nor copies"))?;
    let copied = if ours.size <= MAX_WHOLE_COPY {
        copy_whole(store, &from, write).await
    } else {
        copy_in_parts(store, &from, write, ours.size).await
    };
    let version = match copied {
        Ok(written) if written.claims.iter().any(|claim| entry.claims.iter().any(|staged| staged.equals(claim))) => {
            written.version
        }
        Ok(written) => ours.find_or_remove(store, write.key, &written).await?.version,
        Err(error) => ours.reconcile(store, write.key, error).await?.version,
    };
    Ok(Landed { version, proof: Proof::ReadBack })
}

/// Many stores that honour a condition on a write ignore it on a copy, so we always look first as well.
pub(super) async fn copy_whole(store: &dyn Store, from: &CopySource, write: Write<'_>) -> Result<Written> {
    let abilities = store.abilities(Route::Whole).await?;
    let unconditional = guard(store, write, Abilities { conditional: false, ..abilities }).await?;
    match store.copy(from, if abilities.conditional { write } else { unconditional }).await {
        Err(error) if error.is(ErrorKind::Unsupported) && abilities.conditional => {
            store.copy(from, unconditional).await
        }
        written => written,
    }
}

async fn copy_in_parts(store: &dyn Store, from: &CopySource, write: Write<'_>, size: u64) -> Result<Written> {
    let upload = store.begin(write.key, write.attributes, Check::Nothing).await?;
    let copied = async {
        let mut parts = Vec::new();
        for span in Span::all(size, COPY_PART_BYTES.max(size.div_ceil(MAX_PARTS))) {
            let etag = store.copy_part(from, &upload, &span).await?.etag;
            parts.push(Part { span, etag, checksums: Checksums::default() });
        }
        store.complete(&upload, &parts, guard(store, write, store.abilities(Route::Parts).await?).await?).await
    };
    let written = copied.await;
    if written.is_err() {
        store.abort(&upload).await?;
    }
    written
}
