//! Copies one split into a database, a batch at a time.
//!
//! Each batch commits with a note of how far the split has come and of its receipts. So after any crash a batch is either
//! wholly there and accounted for, or not there at all.

use std::sync::atomic::Ordering::Relaxed;

use endpoint::Split;
use job::{Commit, Next, Receipt, Task};
use serde::{Deserialize, Serialize};
use store::{Error, ErrorKind, Result};

use super::{Delivery, Manner};
use crate::{
    Outcome, TableJob,
    feed::Feed,
    kind::{end, saved},
    link::Link,
    tally,
};

/// A first run stops once this many rows have failed and none has been written.
const FAILURES_TO_STOP: u64 = 1000;
/// A table that is copied in one transaction keeps its receipts until the end.
const MAX_EXCEPTIONS: usize = 100_000;

#[derive(Serialize, Deserialize)]
pub(crate) struct Fill {
    pub table: usize,
    pub layer: usize,
    pub split: Split,
    pub is_announced: bool,
}

#[derive(Serialize, Deserialize)]
struct Progress {
    batches: u64,
    left: Option<Split>,
}

impl TableJob {
    pub(crate) async fn fill(&self, task: &Task, fill: Fill) -> Result<Next> {
        let (_lane, link) = (self.governor.lane().await?, self.link(fill.table).await?);
        let (mut progress, mut slot) =
            saved(task)?.unwrap_or((Progress { batches: 0, left: Some(fill.split.clone()) }, 0));
        let open = |progress: &Progress| Feed::new(&self.backfilled()[fill.layer], &link.source, progress.left.clone());
        let (mut feed, mut backoff) = (open(&progress), self.retry.backoff());
        loop {
            let (receipts, mut commit) = match self.fill_batch(task, &fill, &link, &mut feed, progress.batches).await {
                Ok((reached, receipts)) => {
                    (progress, backoff) = (reached, self.retry.backoff());
                    (receipts, Commit::default())
                }
                Err(error) => {
                    feed = open(&progress);
                    backoff.wait(error.at(format!("table {}", link.name))).await?;
                    continue;
                }
            };
            let cause = receipts.last().map(|receipt| receipt.reason.clone()).unwrap_or_default();
            tally::record(&mut commit, receipts, fill.is_announced.then_some(&mut slot));
            if progress.left.is_none() {
                (!fill.is_announced).then(|| commit.all_found());
                feed.pace(&self.governor).await?;
                return end(task, commit, Next::Done).await;
            }
            commit.checkpoint(0, 0, &(&progress, slot))?;
            // The note holds only its last batch's receipts, so the journal may be no further behind.
            task.commit(commit).await.and(task.flush().await)?;
            if self.written[0].load(Relaxed) == 0
                && self.written[1].load(Relaxed) >= FAILURES_TO_STOP
                && !task.is_resumed()
            {
                return Err(Error::new(
                    ErrorKind::Halt,
                    format!("none of the first {FAILURES_TO_STOP} rows could be written: {cause}"),
                ));
            }
            if feed.splits.front() != progress.left.as_ref() {
                feed = open(&progress);
            }
            feed.pace(&self.governor).await?;
        }
    }

    async fn fill_batch(
        &self,
        task: &Task,
        fill: &Fill,
        link: &Link,
        feed: &mut Feed,
        batches: u64,
    ) -> Result<(Progress, Vec<Receipt>)> {
        let (plan, options) = (self.plan().await?, self.copying().cloned().unwrap_or_default());
        let manner = match plan.tables[fill.table].is_fresh {
            _ if options.follow
                || fill.layer > 0
                || self.backfilled()[0].period().is_some_and(|(from, _)| from.is_some()) =>
            {
                Manner::Replace
            }
            _ if matches!(fill.split, Split::Pages { pages: None, .. }) => Manner::Replace,
            true => Manner::Fresh,
            false if options.overwrite => Manner::Replace,
            false => Manner::Careful,
        };
        // Read only behind the gate, a batch is at least as new as every change that has been applied.
        let mut pass = self.pass(options.follow.then_some(plan.tag.clone()).as_slice(), true).await?;
        if let Some(notes) = pass.writer.notes() {
            let note = notes.take_note(&plan.tag, task.id()).await?;
            match (!note.is_empty()).then(|| job::decode::<(Progress, Vec<Receipt>)>(&note)).transpose()? {
                Some(noted) if noted.0.batches > batches => return Ok(noted),
                _ => {}
            }
        }
        let (meter, mut delivery) = (task.meter(), Delivery::new(link, Outcome::Copied));
        loop {
            let rows = feed.next(&self.governor).await?;
            meter.moved(rows.bytes().len() as u64);
            delivery.write(&mut *pass.writer, &rows, manner).await?;
            if !fill.split.is_indivisible() || feed.is_over() {
                break;
            }
            if delivery.tally.exceptions() > MAX_EXCEPTIONS {
                return Err(Error::failed(format!("more than {MAX_EXCEPTIONS} of its rows cannot be written"))
                    .hint("try a few of them with a filter, to see why"));
            }
            feed.pace(&self.governor).await?;
        }
        let counts = delivery.counts;
        let receipts = self.keep_problems(delivery, &format!("{}-{batches}", task.id())).await?;
        let reached = (Progress { batches: batches + 1, left: feed.splits.front().cloned() }, receipts);
        if let Some(notes) = pass.writer.notes() {
            notes.write_note(&plan.tag, task.id(), &job::encode(&reached)?).await?;
        }
        pass.commit().await?;
        self.written.iter().zip(counts).for_each(|(total, count)| _ = total.fetch_add(count, Relaxed));
        Ok(reached)
    }
}
