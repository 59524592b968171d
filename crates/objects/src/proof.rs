//! The first link of a copy: that the bytes we received are the source's.

use std::sync::{Arc, OnceLock};

use futures_util::{StreamExt, TryStreamExt, stream};
use store::{
    Download, Error, ErrorKind, Info, Nature, Provenance, Result,
    checksum::{Algorithm, Basis, Claim},
};

use crate::{
    CopyOptions,
    digest::{Digest, Digester, Recipe},
    reader::Reader,
};

pub(crate) const DECLARED_MISMATCH: &str = "that was given for it";

/// Starts the reason of an item whose bytes would not match a checksum, however often they were moved.
pub(crate) const MISMATCH: &str = "checksum mismatch";

/// The items whose bytes were found to be other than they should be.
pub fn count_mismatches(totals: &job::Totals) -> u64 {
    let is_mismatch =
        |cause: &&job::Cause| cause.reason.starts_with(MISMATCH) || cause.reason.contains(DECLARED_MISMATCH);
    let failed: u64 = totals.causes().into_iter().filter(is_mismatch).map(|cause| cause.items).sum();
    failed + totals.items(crate::Outcome::Different.name())
}

/// The proof of a file that stayed as it was while it was read.
pub(crate) const UNCHANGED: &str = "unchanged";

pub(crate) enum Finding {
    /// With the name of the proof.
    Proven(String),
    /// The source offers nothing to check against.
    Unproven,
    /// A second read gave other bytes, so one of the two was damaged on its way.
    Unsteady(Digest),
}

impl Finding {
    /// The name of the proof, if there is one.
    pub fn steady(self) -> Result<Option<String>> {
        match self {
            Self::Proven(proof) => Ok(Some(proof)),
            Self::Unproven => Ok(None),
            Self::Unsteady(_) => Err(Error::new(ErrorKind::Corrupt, "two reads of the source gave different bytes")),
        }
    }
}

pub(crate) fn proof_name(claim: &Claim) -> String {
    let parts = if claim.parts.is_some() { "-of-parts" } else { "" };
    [if claim.basis == Basis::Declared { "declared-" } else { "" }, claim.algorithm().name(), parts].concat()
}

/// What the user asks of a read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demands {
    pub hash: Option<Algorithm>,
    pub require_proof: bool,
}

impl Demands {
    pub fn of(options: &CopyOptions) -> Self {
        Self { hash: options.hash, require_proof: options.require_proof }
    }
}

/// Makes a body end well only once the read is proven. By then the download's provenance says how.
pub(crate) async fn proving(reader: &Reader, Download { info, body }: Download, demands: Demands) -> Result<Download> {
    let mut recipe = Recipe::new(demands.hash.as_slice());
    recipe.add_proof_of(&*reader.source, &info.entry).await?;
    let digester = Digester::new(&recipe, info.entry.size);
    // A second read goes in order, since parts could wait for ever on places that the caller holds.
    let known = Info { entry: info.entry.clone(), provenance: info.provenance.clone(), ..Info::default() };
    let (reader, outcome) = (reader.clone(), Arc::new(OnceLock::new()));
    let info = Info { provenance: Some(outcome.clone()), ..info };
    let conclude = move |digest: Digest| async move {
        let proof = prove(&reader, &known, &recipe, &digest, demands.require_proof).await?.steady()?;
        outcome.get_or_init(|| Provenance { proof, size: digest.size, checksums: digest.whole });
        Ok(())
    };
    let body = stream::try_unfold((body, digester, conclude), |(mut body, mut digester, conclude)| async move {
        let Some(chunk) = body.try_next().await? else {
            drop(body);
            return Box::pin(conclude(digester.finish().await)).await.map(|()| None);
        };
        digester.update(&chunk).await;
        Ok(Some((chunk, (body, digester, conclude))))
    });
    Ok(Download { info, body: body.boxed() })
}

/// What the bytes of a body that has ended well were made from, if they were made from others.
pub(crate) fn provenance(info: &Info) -> Result<Option<&Provenance>> {
    let unread = || Error::failed("internal fault: the source was not read to its end");
    info.provenance.as_ref().map(|original| original.get().ok_or_else(unread)).transpose()
}

/// Judges what `recipe` made of a first read. It reads again where that is the only way to know.
pub(crate) async fn prove(
    reader: &Reader,
    info: &Info,
    recipe: &Recipe,
    first: &Digest,
    must_prove: bool,
) -> Result<Finding> {
    if let Some(finding) = after_one_read(reader, info, first, must_prove)? {
        return Ok(finding);
    }
    let recipe = second_recipe(reader, info, recipe, first).await?;
    let second = Box::pin(reader.survey(info, &recipe)).await?;
    after_two_reads(reader, info, first, second).await
}

/// `None` if it takes a second read.
pub(crate) fn after_one_read(
    reader: &Reader,
    info: &Info,
    first: &Digest,
    must_prove: bool,
) -> Result<Option<Finding>> {
    let entry = &info.entry;
    if let Some(original) = provenance(info)? {
        return Ok(Some(original.proof.clone().map_or(Finding::Unproven, Finding::Proven)));
    }
    if let Some(size) = entry.size.filter(|&size| size != first.size) {
        return Err(wrong_size(first.size, size));
    }
    if let Some(claim) = borne_out(&entry.claims, first) {
        return Ok(Some(Finding::Proven(proof_name(claim))));
    }
    match reader.source.nature() {
        Nature::Disk | Nature::Server => Ok(Some(Finding::Proven(UNCHANGED.into()))),
        Nature::Web | Nature::Stream if entry.claims.is_empty() && !must_prove => Ok(Some(Finding::Unproven)),
        Nature::Stream => Err(entry
            .claims
            .iter()
            .find(|claim| first.bears_out(claim) == Some(false))
            .map_or_else(unprovable_stream, contradiction)),
        Nature::Web | Nature::Bucket => Ok(None),
    }
}

pub(crate) fn unprovable_stream() -> Error {
    Error::failed("a stream cannot be read twice to prove it").hint("pass --expect-sha256")
}

pub(crate) fn wrong_size(actual: u64, expected: u64) -> Error {
    let length = if actual < expected { "shorter" } else { "longer" };
    Error::failed(format!("it is {length} than the size {DECLARED_MISMATCH}"))
}

/// What the user declared must all hold. Of the source's own claims one is enough: stores do keep wrong ones.
pub(crate) fn borne_out<'a>(claims: &'a [Claim], digest: &Digest) -> Option<&'a Claim> {
    let holds = |claim: &&Claim| digest.bears_out(claim) == Some(true);
    let declared = claims.iter().filter(|claim| claim.basis == Basis::Declared);
    match declared.clone().max_by_key(|claim| claim.algorithm()) {
        Some(strongest) => declared.into_iter().all(|claim| holds(&claim)).then_some(strongest),
        None => claims.iter().find(holds),
    }
}

/// Checks every claim, not only the cheapest.
pub(crate) async fn second_recipe(reader: &Reader, info: &Info, recipe: &Recipe, first: &Digest) -> Result<Recipe> {
    let entry = &info.entry;
    // The same cuts as before, so that a damaged part can be told from the rest.
    let mut recipe = Recipe { part_size: first.parts.get(1).map(|part| part.span.range.start), ..recipe.clone() };
    for claim in &entry.claims {
        recipe.add(claim, &*reader.source, entry).await?;
    }
    Ok(recipe)
}

pub(crate) async fn after_two_reads(reader: &Reader, info: &Info, first: &Digest, second: Digest) -> Result<Finding> {
    let entry = &info.entry;
    if !second.agrees_with(first) {
        return Ok(Finding::Unsteady(second));
    }
    if let Some(claim) = borne_out(&entry.claims, &second) {
        return Ok(Finding::Proven(proof_name(claim)));
    }
    let mut denied: Vec<_> = entry
        .claims
        .iter()
        .filter(|claim| claim.basis != Basis::Guessed && second.bears_out(claim) == Some(false))
        .collect();
    denied.sort_by_key(|claim| claim.basis != Basis::Declared);
    for claim in denied {
        if claim.parts.is_none() || cuts_are_the_stores(reader, info, &second).await? {
            return Err(contradiction(claim));
        }
    }
    Ok(Finding::Proven("second-read".into()))
}

/// A checksum of parts shows damage only if we cut the object just as its uploader did.
async fn cuts_are_the_stores(reader: &Reader, info: &Info, digest: &Digest) -> Result<bool> {
    let spans: Vec<_> = digest.parts.iter().map(|part| part.span.clone()).collect();
    let agrees = |span: store::Span| async move {
        Ok::<_, Error>(reader.source.part_size(&info.entry, span.number).await? == Some(span.size()))
    };
    let all_agree = stream::iter(spans).map(agrees).buffer_unordered(16).try_all(|agrees| async move { agrees });
    Ok(!digest.parts.is_empty() && all_agree.await?)
}

fn contradiction(claim: &Claim) -> Error {
    let algorithm = claim.algorithm().name();
    match claim.basis {
        Basis::Declared => Error::failed(format!("its bytes do not match the {algorithm} {DECLARED_MISMATCH}")),
        Basis::Computed => Error::failed(format!("read twice, its bytes do not match the store's own {algorithm}"))
            .hint("it is damaged at the source, unless that store's ETags are not MD5s: then pass --src-opaque-etags"),
        _ => Error::failed(format!("read twice, its bytes do not match the {algorithm} that the source states"))
            .hint("it is damaged at the source"),
    }
}
