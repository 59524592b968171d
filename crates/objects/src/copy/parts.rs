//! A large object whose source serves ranges: its parts move side by side, and each is saved as it lands.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use futures_util::{FutureExt, TryStreamExt};
use store::{
    Condition, Error, ErrorKind, Info, MAX_PARTS, MIB, Nature, PART_SIZES, Part, Result, Span, Write,
    checksum::{Algorithm, Checksums, Hasher, SavedHasher},
    proven::Upload,
    stream_of,
};

use super::{Transfer, saved::Layout};
use crate::{
    digest::{Digest, Recipe, part_size_for},
    memory::{Cutter, STREAMING_BYTES},
    proof::{Finding, prove},
    reader::{PARTS_IN_FLIGHT, Reader},
    record::Record,
};

/// Up to here a whole-object MD5 shares vector lanes with others. Its state then cannot be saved, so a kill redoes it all.
const UNSAVED_HASH_UP_TO_BYTES: u64 = 64 * MIB;

/// All that it takes to move any part of one object.
struct Mover {
    reader: Reader,
    info: Info,
    upload: Upload,
    algorithms: Vec<Algorithm>,
}

impl Mover {
    async fn stream(self: Arc<Self>, span: Span) -> Result<Part> {
        let attempt =
            || self.upload.put_part(&span, self.reader.range(&self.info, span.range.clone()), &self.algorithms);
        self.reader.lease.resources.retry.run(attempt).await
    }

    /// Also returns the bytes, for a checksum that must see the parts in order.
    async fn hold(self: Arc<Self>, span: Span) -> Result<(Part, Vec<Bytes>)> {
        let chunks = Cutter::new(self.reader.range(&self.info, span.range.clone())).take(span.size()).await?;
        let attempt = || self.upload.put_part(&span, stream_of(chunks.clone()), &self.algorithms);
        Ok((self.reader.lease.resources.retry.run(attempt).await?, chunks))
    }
}

impl Transfer<'_> {
    /// Keeping the source's own cuts lets its ETag prove the read, and gives the target the same ETag.
    pub(super) fn part_size(&self, size: u64, of_source: Option<u64>) -> Result<u64> {
        let is_disk = self.store.nature() == Nature::Disk;
        let usable =
            |part_size: &u64| is_disk || PART_SIZES.contains(part_size) && size.div_ceil(*part_size) <= MAX_PARTS;
        let ours = part_size_for(size).max(self.at.job.tuning.part_size_bytes.unwrap_or_default());
        of_source
            .into_iter()
            .chain([ours])
            .find(usable)
            .ok_or_else(|| Error::failed("larger than the 48.8 TiB that an object can be"))
    }

    pub(super) async fn send_parts(&self, info: &Info, condition: &Condition) -> Result<Record> {
        let (at, size) = (self.at, info.entry.size.unwrap_or_default());
        let mut recipe = Recipe::new(&[]);
        recipe.add_proof_of(&*at.source.source, &info.entry).await?;
        let part_size = self.part_size(size, recipe.part_size)?;
        if recipe.part_size.is_some_and(|of_source| of_source != part_size) {
            return self.relay_in_order(condition).await;
        }
        let attributes = self.attributes(info).await?;
        let layout = Layout { source_version: info.entry.version.clone(), part_size, on_server: false };
        let begin = Upload::begin(at.job.places.target.clone(), &at.target_key, &attributes);
        let saved = self.upload.open(Some(layout), begin).await?;
        at.source.lease.meter.set_size(size);
        at.source.lease.meter.already_done(saved.parts.iter().map(|part| part.span.size()).sum());

        let mover = Arc::new(Mover {
            reader: at.source.clone(),
            info: info.clone(),
            upload: saved.upload,
            algorithms: recipe.of_each_part(),
        });
        let mut parts: BTreeMap<_, _> = saved.parts.into_iter().map(|part| (part.span.number, part)).collect();
        let missing = |parts: &BTreeMap<u32, Part>| {
            Span::all(size, part_size).filter(|span| !parts.contains_key(&span.number)).collect()
        };
        // Parts too large to hold, or begun without the checksum, leave it to a second read.
        let hasher = self.ordered_hasher(&recipe, size, part_size, parts.is_empty(), saved.hasher.as_ref());
        let mut in_order = match hasher {
            Some(hasher) => self.move_in_order(&mover, missing(&parts), part_size, hasher, &mut parts).await?,
            None => Checksums::default(),
        };
        let mut backoff = at.job.resources.retry.backoff();
        let (digest, proof) = loop {
            self.move_in_any_order(&mover, missing(&parts), &mut parts).await?;
            let mut digest = Digest::of_parts(parts.values().cloned().collect());
            digest.whole.extend(std::mem::take(&mut in_order).iter());
            match prove(&at.source, info, &recipe, &digest, self.options.require_proof).await? {
                Finding::Unsteady(second) => {
                    let agrees = |part: &Part| {
                        second
                            .parts
                            .get(part.span.number as usize - 1)
                            .is_some_and(|again| again.checksums.agree_with(&part.checksums))
                    };
                    parts.retain(|_, part| agrees(part));
                    backoff
                        .wait(Error::new(ErrorKind::Corrupt, "each read of the source gives different bytes"))
                        .await?;
                }
                finding => break (digest, finding.steady()?),
            }
        };
        let landed = mover
            .upload
            .complete(&digest.parts, Write { key: &at.target_key, attributes: &attributes, condition })
            .await;
        self.finish_upload(info, digest, proof, landed).await
    }

    pub(super) async fn finish_upload(
        &self,
        info: &Info,
        digest: Digest,
        proof: Option<String>,
        landed: Result<store::proven::Landed>,
    ) -> Result<Record> {
        // The saved parts are what the store refused, so another attempt must not reuse them.
        if landed.as_ref().is_err_and(|error| error.is(ErrorKind::Corrupt)) {
            self.upload.abort().await?;
        }
        let record = self.record(info, digest, proof, landed?);
        self.upload.completed();
        Ok(record)
    }

    fn ordered_hasher(
        &self,
        recipe: &Recipe,
        size: u64,
        part_size: u64,
        is_new: bool,
        saved: Option<&SavedHasher>,
    ) -> Option<Hasher> {
        let algorithms = recipe.sequential();
        match saved {
            _ if algorithms.is_empty() || part_size > self.at.job.resources.parts.capacity_bytes => None,
            Some(saved) => Hasher::restore(saved),
            None if !is_new => None,
            None if size <= UNSAVED_HASH_UP_TO_BYTES => Some(Hasher::new(algorithms, size)),
            None => Some(Hasher::resumable(algorithms)),
        }
    }

    async fn move_in_any_order(
        &self,
        mover: &Arc<Mover>,
        spans: Vec<Span>,
        parts: &mut BTreeMap<u32, Part>,
    ) -> Result<()> {
        let mover = mover.clone();
        let moving =
            self.at.source.lease.spread(spans, STREAMING_BYTES, move |span| mover.clone().stream(span).boxed());
        let mut moved = moving.try_buffer_unordered(PARTS_IN_FLIGHT);
        while let Some((part, _)) = moved.try_next().await? {
            self.upload.save(&part, None).await?;
            parts.insert(part.span.number, part);
        }
        Ok(())
    }

    async fn move_in_order(
        &self,
        mover: &Arc<Mover>,
        spans: Vec<Span>,
        part_size: u64,
        mut hasher: Hasher,
        parts: &mut BTreeMap<u32, Part>,
    ) -> Result<Checksums> {
        let mover = mover.clone();
        let moving = self.at.source.lease.spread(spans, part_size, move |span| mover.clone().hold(span).boxed());
        let mut moved = moving.try_buffered(PARTS_IN_FLIGHT);
        while let Some(((part, chunks), _memory)) = moved.try_next().await? {
            for chunk in chunks {
                hasher.update(&chunk).await;
            }
            if let Some(state) = hasher.save() {
                self.upload.save(&part, Some(state)).await?;
            }
            parts.insert(part.span.number, part);
        }
        Ok(hasher.finish().await)
    }
}
