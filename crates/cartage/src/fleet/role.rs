//! What a process is to a command that it runs.

use std::sync::{
    Arc, Mutex, PoisonError,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;
use job::{
    Job, Kind,
    fleet::{Fleet, Moment, Outfit, Submission},
    pace::Pacer,
};
use objects::ObjectJob;
use store::{Context, Error, Result, local::Fingerprint};
use tokio_util::sync::CancellationToken;

use crate::{
    output::Exit,
    session::{Route, Session},
};

#[derive(Clone, Default)]
pub enum Role {
    #[default]
    User,
    Coordinate(Arc<Charge>),
    Work(Arc<Order>),
}

impl Role {
    /// A worker's own cap on bytes.
    pub fn cap(&self) -> Option<Arc<Pacer>> {
        if let Self::Work(order) = self { order.cap.clone() } else { None }
    }

    /// When the command was submitted, if that is not now.
    pub fn moment(&self) -> Option<&Moment> {
        match self {
            Self::User => None,
            Self::Coordinate(charge) => Some(&charge.submission.moment),
            Self::Work(order) => Some(&order.submission.moment),
        }
    }

    pub fn name_scratch(&self, context: &Context) {
        let (submission, tag) = match self {
            Self::User => return,
            Self::Coordinate(charge) => (&charge.submission, fastrand::u32(..)),
            Self::Work(order) => (&order.submission, order.tag),
        };
        context.own_scratch(&submission.job_id);
        context.tag_scratch(tag);
    }
}

impl Session<'_> {
    /// Returns how the command ends, if this process is not to run the job: it gives `first` to a worker, or the job to a cluster.
    pub async fn hand_over(&self, route: &Route, first: &ObjectJob) -> Result<Option<Exit>> {
        match &self.args.run.role {
            Role::Work(order) => order.fill(self, route, first.at_stage(&order.stage, &route.folder).await?).map(Some),
            _ => self.submit(route, first.is_dry(), first.written_folders()).await,
        }
    }
}

/// A worker's variables, profiles and mounts may lead the same command to other places.
fn refuse_other_places(submission: &Submission, Route { spec, .. }: &Route) -> Result<()> {
    for (path, theirs) in &submission.folders {
        let ours = Fingerprint::of(path);
        if !theirs.as_ref().map_or(ours.is_none(), |theirs| ours.is_some_and(|ours| theirs.is_same_folder(&ours))) {
            return Err(Error::failed(format!(
                "{} is not the folder here that it was where the job was submitted",
                path.display()
            ))
            .hint("mount the same share there on every worker, or use a bucket"));
        }
    }
    if *spec == submission.spec {
        return Ok(());
    }
    let [theirs, ours] = [&submission.spec, spec].map(|spec| {
        format!("{} -> {} {}", spec.sources.join(", "), spec.target, spec.selection.join(" ")).trim_end().to_owned()
    });
    Err(Error::failed(format!("the job is {theirs}, but here its command means {ours}"))
        .hint("give the worker the same endpoints as the job had, or name them in the command"))
}

/// A worker's request for the kind of one stage of a command.
pub struct Order {
    pub submission: Submission,
    pub stage: Bytes,
    pub tag: u32,
    pub cap: Option<Arc<Pacer>>,
    pub outfit: Mutex<Option<Outfit>>,
}

impl Order {
    pub fn fill(&self, session: &Session<'_>, route: &Route, kind: Arc<dyn Kind>) -> Result<Exit> {
        refuse_other_places(&self.submission, route)?;
        let outfit = Outfit { kind, pacer: session.pacer.clone(), folder: route.folder.clone() };
        *self.outfit.lock().unwrap_or_else(PoisonError::into_inner) = Some(outfit);
        Ok(Exit::Done)
    }
}

/// A worker's turn as a job's coordinator.
pub struct Charge {
    pub submission: Submission,
    pub fleet: Arc<dyn Fleet>,
    pub leave: CancellationToken,
    pub is_concluded: AtomicBool,
}

impl Charge {
    pub async fn take_job(&self, route: &Route) -> Result<Job> {
        refuse_other_places(&self.submission, route)?;
        let job = Job::coordinate(route.folder.clone(), route.spec.clone()).await?;
        // Someone may have run or stopped the job while this worker was getting ready.
        match self.submission.is_open(&*route.folder).await {
            Ok(true) => Ok(job),
            found => job.close().await.and(found).and(Err(Error::failed("the job has been withdrawn"))),
        }
    }

    /// Fails unless the way that the command ended here is how the job ends. If not, another worker goes on with it.
    pub async fn conclude(&self, job: &Job, is_finished: bool) -> Result<()> {
        if !job.is_still_ours().await? {
            return Err(Error::failed("another worker has taken the job over"));
        }
        if self.leave.is_cancelled() && !is_finished {
            return Err(Error::failed("it has left the job to another worker"));
        }
        self.is_concluded.store(true, Relaxed);
        Ok(())
    }
}
