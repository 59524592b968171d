//! The residues of many tasks, kept in the job's folder so that any worker can take one range of hashes from them all.

use std::{io::Write, ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};
use store::{Condition, Result, Store, proven};

use super::residue::{Loose, Residue};
use crate::plan::{read_json, write_json};

const BUCKETS: usize = 1024;
const BLOCK_BYTES: usize = 4 << 20;

/// Where one task's residue lies: for each block, its bucket and its place in the file.
#[derive(Serialize, Deserialize)]
struct Index {
    file: String,
    blocks: Vec<(usize, Range<u64>)>,
}

pub(super) struct Shuffle(Arc<dyn Store>);

fn bucket(loose: &Loose) -> usize {
    (loose.hash >> (u64::BITS - BUCKETS.ilog2())) as usize
}

impl Shuffle {
    pub fn new(folder: &dyn Store, name: &str) -> Self {
        Self(folder.beneath(&format!("shuffle/{name}/")))
    }

    pub async fn write(&self, part: usize, residue: Residue, scratch: &std::path::Path) -> Result<()> {
        let (mut file, mut index) = (
            tempfile::tempfile_in(scratch)?,
            Index { file: format!("{part}-{:08x}", fastrand::u32(..)), blocks: Vec::new() },
        );
        let (mut sorted, mut offset) = (residue.sorted()?.peekable(), 0);
        while let Some(first) = sorted.next().transpose()? {
            let (number, mut bytes, mut block) = (bucket(&first), first.heap_bytes(), vec![first]);
            while let Some(Ok(loose)) =
                sorted.next_if(|next| bytes < BLOCK_BYTES && next.as_ref().is_ok_and(|next| bucket(next) == number))
            {
                bytes += loose.heap_bytes();
                block.push(loose);
            }
            let frame = job::encode(&block)?;
            file.write_all(&frame)?;
            index.blocks.push((number, offset..offset + frame.len() as u64));
            offset += frame.len() as u64;
            tokio::task::coop::consume_budget().await;
        }
        proven::put_file(&self.0, &index.file, file, &Condition::Any).await?;
        write_json(&*self.0, &format!("{part}.json"), &index).await
    }

    async fn index(&self, part: usize) -> Result<Index> {
        read_json(&*self.0, &format!("{part}.json")).await?.ok_or_else(|| {
            store::Error::failed("rows that the comparison set aside are gone")
                .hint("delete the job, and compare again")
        })
    }

    /// Ranges of buckets that each hold about `bytes`.
    pub async fn shares(&self, parts: usize, bytes: u64) -> Result<Vec<Range<usize>>> {
        let (mut sizes, mut shares, mut held) = (vec![0; BUCKETS], Vec::<Range<usize>>::new(), bytes);
        for part in 0..parts {
            self.index(part)
                .await?
                .blocks
                .into_iter()
                .for_each(|(bucket, span)| sizes[bucket] += span.end - span.start);
        }
        for (bucket, size) in sizes.into_iter().enumerate().filter(|(_, size)| *size > 0) {
            match shares.last_mut().filter(|_| held < bytes) {
                Some(share) => (share.end, held) = (bucket + 1, held + size),
                None => (_, held) = (shares.push(bucket..bucket + 1), size),
            }
        }
        Ok(shares)
    }

    pub async fn read(&self, parts: usize, buckets: &Range<usize>, residue: &mut Residue) -> Result<()> {
        for part in 0..parts {
            let Index { file, blocks } = self.index(part).await?;
            let spans: Vec<_> =
                blocks.into_iter().filter(|(bucket, _)| buckets.contains(bucket)).map(|(_, span)| span).collect();
            for spans in spans.chunk_by(|one, next| one.start / BLOCK_BYTES as u64 == next.start / BLOCK_BYTES as u64) {
                let blocks = job::read_frames::<Vec<Loose>>(&*self.0, &file, spans).await?;
                blocks.into_iter().flatten().try_for_each(|loose| residue.add(loose))?;
            }
        }
        Ok(())
    }

    pub async fn erase(&self) -> Result<()> {
        store::found(job::Job::erase(&*self.0).await).map(drop)
    }
}
