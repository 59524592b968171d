//! Works through one batch, each item in a task of its own.

use std::{sync::Arc, time::Duration};

use job::{Commit, Next, Task};
use store::{Error, ErrorKind, Result};
use tokio::{sync::OwnedSemaphorePermit, task::JoinSet};

use crate::{
    ObjectJob, Origin, Purpose, copy,
    digest::SMALL_BYTES,
    kind::{Item, Seen},
    reader::{Lease, Reader},
    record::{Outcome, Record},
    verify,
};

/// One item, and all that the work on it can draw on.
pub(crate) struct Assignment {
    pub job: Arc<ObjectJob>,
    pub task: Arc<Task>,
    pub origin_index: usize,
    pub slot: u32,
    pub item: Item,
    pub target_key: String,
    pub source: Reader,
    pub target: Reader,
    /// Held by an item that was known to be large before it began.
    pub large: Option<OwnedSemaphorePermit>,
}

impl Assignment {
    pub fn origin(&self) -> &Origin {
        &self.job.places.origins[self.origin_index]
    }

    /// An error about the item is its outcome. One that would meet every item stops the job instead.
    pub fn outcome_of(&self, result: Result<Record>) -> Result<Record> {
        match result {
            Err(error) if !matches!(error.kind(), ErrorKind::Halt | ErrorKind::Usage) => {
                Ok(Record::plain(Outcome::Failed, error, &self.item.entry))
            }
            result => result,
        }
    }

    /// Records nothing if the job stops first.
    async fn settle(self) -> Result<()> {
        let record = match self.job.purpose {
            Purpose::Copy(options) => copy::run(&self, options).await?,
            Purpose::Verify { deep } => Some(self.outcome_of(verify::run(&self, deep).await)?),
        };
        let Some(record) = record else { return Ok(()) };
        if let Some(slot) = self.source.lease.take_slot().filter(|_| record.outcome != Outcome::Failed) {
            slot.finish(record.size);
        }
        let record = record.inheriting(self.item.prior.as_deref());
        let mut commit = Commit::default();
        commit.settle(self.slot, self.origin().receipt(record, &self.item.entry.key));
        self.task.commit(commit).await
    }
}

pub(crate) async fn run(job: Arc<ObjectJob>, task: Arc<Task>, origin_index: usize, items: Vec<Item>) -> Result<Next> {
    let origin = job.places.origins.get(origin_index).ok_or_else(|| {
        Error::usage("the sources are no longer the files and folders that this job began with")
            .hint("choose another --job")
    })?;
    let mut running = JoinSet::new();
    let mut ending = Ok(Next::Done);
    for (slot, item) in (0..).zip(items).filter(|(slot, _)| !task.is_settled(*slot)) {
        let (large, permit) = tokio::select! {
            biased;
            () = task.stopping() => break,
            admitted = admit(&job, &item) => admitted?,
        };
        let lease = Lease::new(job.resources.clone(), task.meter(), Some(permit));
        item.entry.size.into_iter().for_each(|size| lease.meter.set_size(size));
        let assignment = Assignment {
            target_key: origin.target_key(&item.entry.key),
            source: Reader { source: origin.source.clone(), lease: lease.clone() },
            target: Reader { source: job.places.target.clone(), lease },
            job: job.clone(),
            task: task.clone(),
            origin_index,
            slot,
            item,
            large,
        };
        let task = task.clone();
        running.spawn(async move {
            assignment.settle().await.inspect_err(|error| {
                if matches!(error.kind(), ErrorKind::Halt | ErrorKind::Usage) {
                    task.halt(error.clone());
                }
            })
        });
        while let Some(ended) = running.try_join_next() {
            ending = ending.and_then(|next| ended?.map(|()| next));
        }
    }
    while let Some(ended) = running.join_next().await {
        ending = ending.and_then(|next| ended?.map(|()| next));
    }
    if task.is_stopping() { Ok(Next::WakeAfter(Duration::ZERO)) } else { ending }
}

async fn admit(job: &ObjectJob, item: &Item) -> Result<(Option<OwnedSemaphorePermit>, job::pace::Slot)> {
    let is_large = item.entry.size > Some(SMALL_BYTES) && !matches!(item.target, Seen::OnlyInTarget);
    let large = if is_large { job.resources.large.clone().acquire_owned().await.ok() } else { None };
    Ok((large, job.resources.pacer.slot().await?))
}
