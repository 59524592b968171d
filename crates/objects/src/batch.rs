//! Works through one batch, each item in a task of its own.

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use job::{Commit, Next, Task};
use store::{Error, ErrorKind, Result, UNREADABLE};
use tokio::task::JoinSet;

use crate::{
    ObjectJob, Origin, Places, Purpose, copy,
    digest::SMALL_BYTES,
    drive::Drive,
    kind::{Item, Seen},
    proof::MISMATCH,
    reader::{Lease, Reader},
    record::{Outcome, Record},
    verify,
};

/// One item for one target, and all that the work on it can draw on.
pub(crate) struct Assignment {
    pub job: Arc<ObjectJob>,
    pub task: Arc<Task>,
    pub origin_index: usize,
    pub target_index: usize,
    pub slot: u32,
    pub item: Item,
    pub target_key: String,
    pub source: Reader,
    pub target: Reader,
}

/// What became of one unit of a batch.
#[derive(PartialEq)]
pub(crate) enum Step {
    /// It has its receipts, or the job is stopping.
    Over,
    /// It must be looked at again after this long.
    Later(Duration),
}

/// Whether an error would meet every item, and so stops the job rather than fail one.
pub(crate) fn is_fatal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Halt | ErrorKind::Usage)
}

impl Assignment {
    /// `indices` are those of the origin and the target.
    pub fn new(
        job: &Arc<ObjectJob>,
        task: &Arc<Task>,
        indices: (usize, usize),
        slot: u32,
        item: Item,
        lease: &Arc<Lease>,
    ) -> Self {
        let places = job.places_at(indices.1);
        let origin = &places.origins[indices.0];
        Self {
            target_key: origin.target_key(&item.entry.key),
            source: origin.reader(&item.entry.key, lease.clone(), &job.purpose.copy_options()),
            target: Reader::new(places.target.clone(), lease.clone()),
            job: job.clone(),
            task: task.clone(),
            origin_index: indices.0,
            target_index: indices.1,
            slot,
            item,
        }
    }

    pub fn places(&self) -> &Places {
        self.job.places_at(self.target_index)
    }

    pub fn origin(&self) -> &Origin {
        &self.places().origins[self.origin_index]
    }

    /// Whether it was known to be large before it began, and so holds one of the places for large objects.
    pub fn is_large(&self) -> bool {
        is_large(&self.item)
    }

    pub fn outcome_of(&self, result: Result<Record>) -> Result<Record> {
        result.or_else(|error| {
            let error = if error.is(ErrorKind::Corrupt) { error.at(MISMATCH) } else { error };
            if is_fatal(&error) { Err(error) } else { Ok(Record::plain(Outcome::Failed, error, &self.item.entry)) }
        })
    }
}

fn is_large(item: &Item) -> bool {
    item.entry.size > Some(SMALL_BYTES) && !matches!(item.target, Seen::OnlyInTarget)
}

pub(crate) async fn run(job: Arc<ObjectJob>, task: Arc<Task>, origin: usize, items: Vec<Item>) -> Result<Next> {
    let (drive, volume) = (job.origin(origin)?.drive.as_deref(), items.first().and_then(|item| item.entry.volume));
    if let Some(drive) = drive
        && let Some(next) = drive.wait_if_away(&job, &task, volume).await
    {
        return Ok(next);
    }
    let width = job.targets().len() as u32;
    let units = (0..).step_by(width as usize).zip(items).filter(|(slot, _)| !task.is_settled(*slot));
    let work = |(slot, item): (u32, Item), lease: Arc<Lease>| {
        let for_replica = |(index, prior): (usize, &Option<Box<Record>>)| {
            let is_new = prior.is_none() && matches!(item.target, Seen::Absent);
            let replica = Item {
                prior: prior.clone(),
                clashes: item.clashes,
                ..Item::new(item.entry.clone(), if is_new { Seen::Absent } else { Seen::Unknown })
            };
            Assignment::new(&job, &task, (origin, index), slot + index as u32, replica, &lease)
        };
        let mut assignments: Vec<_> = (1..).zip(&item.replica_priors).map(for_replica).collect();
        assignments.insert(0, Assignment::new(&job, &task, (origin, 0), slot, item, &lease));
        settle(assignments)
    };
    run_units(&job, &task, drive, units, |(_, item)| (is_large(item), item.entry.size), work).await
}

/// The item gets its receipts for all targets together, or none.
async fn settle(assignments: Vec<Assignment>) -> Result<Step> {
    let main = &assignments[0];
    let records = match main.job.purpose {
        Purpose::Copy(options) => match copy::run(&assignments, options).await? {
            Ok(records) => records,
            Err(step) => return Ok(step),
        },
        Purpose::Verify { deep } => vec![main.outcome_of(verify::run(main, deep).await)?],
        _ => return Err(Error::failed("internal fault: other work met an unfinished copy")),
    };
    main.source.lease.finish(&records[0]);
    let mut commit = Commit::default();
    if records[0].reason.starts_with(UNREADABLE) {
        commit.excuse();
    }
    for (at, record) in assignments.iter().zip(records) {
        commit.settle(at.slot, at.origin().receipt(record.inheriting(at.item.prior.as_deref()), &at.item.entry.key));
    }
    main.task.commit(commit).await.map(|()| Step::Over)
}

/// Starts `work` on each unit as the pacer allows. `weigh` says whether a unit is large, and its size.
pub(crate) async fn run_units<U, F: Future<Output = Result<Step>> + Send + 'static>(
    job: &ObjectJob,
    task: &Arc<Task>,
    drive: Option<&Drive>,
    units: impl Iterator<Item = U>,
    weigh: impl Fn(&U) -> (bool, Option<u64>),
    work: impl Fn(U, Arc<Lease>) -> F,
) -> Result<Next> {
    let mut running = JoinSet::new();
    let mut ending = Ok(Next::Done);
    let fold = |ending: Result<Next>, ended: Result<Result<Step>, tokio::task::JoinError>| {
        ending.and_then(|next| {
            ended?.map(|step| if let Step::Later(delay) = step { Next::WakeAfter(delay) } else { next })
        })
    };
    let turn = OptionFuture::from(drive.map(|drive| drive.admission.lock())).await;
    for unit in units {
        let (is_large, size) = weigh(&unit);
        let admit = async {
            let on_drive = OptionFuture::from(drive.map(Drive::place)).await;
            let large = if is_large { job.resources.large.clone().acquire_owned().await.ok() } else { None };
            (on_drive, large, job.resources.pacer.slot().await)
        };
        let (on_drive, large, slot) = tokio::select! {
            biased;
            () = task.stopping() => break,
            admitted = admit => admitted,
        };
        let lease = Lease::new(job.resources.clone(), task.meter(), Some(slot?));
        *lease.large.lock() = large;
        size.into_iter().for_each(|size| lease.meter.set_size(size));
        let (task, work) = (task.clone(), work(unit, lease));
        running.spawn(async move {
            let _on_drive = on_drive;
            work.await.inspect_err(|error| {
                if is_fatal(error) {
                    task.halt(error.clone());
                }
            })
        });
        while let Some(ended) = running.try_join_next() {
            ending = fold(ending, ended);
        }
    }
    drop(turn);
    while let Some(ended) = running.join_next().await {
        ending = fold(ending, ended);
    }
    if task.is_stopping() { Ok(Next::WakeAfter(Duration::ZERO)) } else { ending }
}
