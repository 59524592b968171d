//! A copy within one store, which the store makes itself. It is used only where the store's checksums can prove it:
//! reading both sides afterwards would cost more than relaying the bytes.

use futures_util::{FutureExt, TryStreamExt};
use store::{
    Condition, CopySource, ErrorKind, Info, MAX_WHOLE_COPY, PART_SIZES, Result, Span, Write,
    checksum::{Algorithm, Basis, Checksums, Claim},
    proven::{self, Upload},
};

use super::{Transfer, saved::Layout};
use crate::{
    digest::{Digest, Recipe},
    proof::proof_name,
    reader::PARTS_IN_FLIGHT,
    record::Record,
};

impl Transfer<'_> {
    /// Returns `None` if the bytes must be relayed instead.
    pub(super) async fn copy_on_server(&self, info: &Info, condition: &Condition) -> Result<Option<Record>> {
        let Some(from) = self.store.reach(&*self.at.source.source, &info.entry).filter(|_| !self.upload.is_relayed())
        else {
            return Ok(None);
        };
        let computed = info.entry.claims.iter().filter(|claim| claim.basis == Basis::Computed);
        let whole: Vec<_> = computed.clone().filter(|claim| claim.parts.is_none()).collect();
        let copied =
            match computed.into_iter().find(|claim| claim.parts.is_some() && claim.algorithm() == Algorithm::Md5) {
                Some(etag) => self.copy_parts(&from, info, etag, condition).await,
                None if !whole.is_empty() && info.entry.size <= Some(MAX_WHOLE_COPY) => {
                    self.copy_whole(&from, info, &whole, condition).await
                }
                None => Ok(None),
            };
        match copied {
            Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Denied | ErrorKind::Corrupt) => {
                Ok(None)
            }
            copied => copied,
        }
    }

    async fn copy_whole(
        &self,
        from: &CopySource,
        info: &Info,
        claims: &[&Claim],
        condition: &Condition,
    ) -> Result<Option<Record>> {
        let size = info.entry.size.unwrap_or_default();
        let whole: Checksums = claims.iter().map(|claim| claim.checksum).collect();
        let write = Write { key: &self.at.target_key, attributes: &self.attributes(info).await?, condition };
        let landed = proven::copy(self.store, from, write, size, &whole).await?;
        self.at.source.lease.meter.moved(size);
        Ok(Some(self.record(
            info,
            Digest { size, whole, parts: Vec::new() },
            claims.last().copied().map(proof_name),
            landed,
        )))
    }

    /// Copies the source's own parts. If their MD5s add up to its ETag, the copy is proven before it is completed.
    async fn copy_parts(
        &self,
        from: &CopySource,
        info: &Info,
        etag: &Claim,
        condition: &Condition,
    ) -> Result<Option<Record>> {
        let (at, size) = (self.at, info.entry.size.unwrap_or_default());
        let mut recipe = Recipe::default();
        let known = recipe.add(etag, &*at.source.source, &info.entry).await?;
        let part_size = recipe.part_size.unwrap_or(size.max(*PART_SIZES.start()));
        if !known || !PART_SIZES.contains(&part_size) {
            return Ok(None);
        }
        let attributes = self.attributes(info).await?;
        let layout = Layout { source_version: info.entry.version.clone(), part_size, on_server: true };
        let saved = self
            .upload
            .open(Some(layout), Upload::begin_copy(at.job.places.target.clone(), &at.target_key, &attributes))
            .await?;
        let mut parts = saved.parts;
        let missing = Span::all(size, part_size)
            .filter(|span| parts.binary_search_by_key(&span.number, |part| part.span.number).is_err());
        let (upload, from) = (saved.upload.clone(), from.clone());
        let copy = move |span: Span| {
            let (upload, from) = (upload.clone(), from.clone());
            async move { upload.copy_part(&from, &span).await }.boxed()
        };
        let mut copied = at.source.lease.spread(missing.collect(), 0, copy).try_buffer_unordered(PARTS_IN_FLIGHT);
        while let Some((part, _)) = copied.try_next().await? {
            at.source.lease.meter.moved(part.span.size());
            self.upload.save(&part, None).await?;
            parts.push(part);
        }
        parts.sort_by_key(|part| part.span.number);
        let digest = Digest::of_parts(parts);
        if digest.bears_out(etag) != Some(true) {
            return Ok(None);
        }
        let landed = saved
            .upload
            .complete(&digest.parts, Write { key: &at.target_key, attributes: &attributes, condition })
            .await;
        self.finish_upload(info, digest, Some(proof_name(etag)), landed).await.map(Some)
    }
}
