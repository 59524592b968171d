//! Copies one item to a stream, such as standard output.

use std::sync::Arc;

use futures_util::TryStreamExt;
use job::{Progress, Receipt, pace::Pacer};
use store::{Download, Error, Result, Retry};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::{
    Origin, Tuning,
    digest::{Digest, Digester, Recipe, SMALL_BYTES},
    memory::Cutter,
    proof::prove,
    reader::{Lease, Reader, Resources},
    record::{Outcome, Record},
};

/// What the first few megabytes turned out to be.
enum Head {
    Whole(Option<String>, Digest),
    OfMore(Cutter, Box<Digester>),
}

/// A small item is proven before any of it is written. A large one is proven at its end, and so can fail after that.
pub async fn pipe(
    origin: &Origin,
    mut output: impl AsyncWrite + Unpin,
    pacer: Arc<Pacer>,
    progress: &Arc<Progress>,
    retry: Retry,
    require_proof: bool,
) -> Result<Receipt> {
    let key = origin
        .only_key()
        .ok_or_else(|| Error::usage("only one file or object can go to standard output").at(&origin.label))?;
    let lease = Lease::new(Resources::new(pacer, retry, &Tuning::default()), progress.meter(), None);
    let reader = Reader { source: origin.source.clone(), lease };
    let begin = || async {
        let Download { info, body } = reader.open(key, "", None).await?;
        let mut recipe = Recipe::new(&[]);
        recipe.add_proof_of(&*reader.source, &info.entry).await?;
        let (mut cutter, mut digester) = (Cutter::new(body), Digester::new(&recipe, info.entry.size));
        let head = cutter.take(SMALL_BYTES).await?;
        for chunk in &head {
            digester.update(chunk).await;
        }
        if !cutter.is_done().await? {
            return Ok((info, recipe, head, Head::OfMore(cutter, Box::new(digester))));
        }
        let digest = digester.finish().await;
        let proof = prove(&reader, &info, &recipe, &digest, require_proof).await?.steady()?;
        Ok((info, recipe, head, Head::Whole(proof, digest)))
    };
    let (info, recipe, head, state) = retry.run(begin).await?;
    for chunk in &head {
        output.write_all(chunk).await?;
    }
    let (proof, digest) = match state {
        Head::Whole(proof, digest) => (proof, digest),
        Head::OfMore(cutter, mut digester) => {
            let mut body = cutter.into_rest();
            while let Some(chunk) = body.try_next().await? {
                digester.update(&chunk).await;
                output.write_all(&chunk).await?;
            }
            let digest = digester.finish().await;
            (prove(&reader, &info, &recipe, &digest, require_proof).await?.steady()?, digest)
        }
    };
    output.flush().await?;
    let record = Record {
        size: digest.size,
        source_version: info.entry.version.clone(),
        source_proof: proof.unwrap_or_default(),
        checksums: digest.whole,
        ..Record::plain(Outcome::Unverified, "what reads a stream cannot be checked", &info.entry)
    };
    Ok(origin.receipt(record, key))
}
