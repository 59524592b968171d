//! What a worker does with a job's command.

use std::{
    num::NonZero,
    sync::{Arc, PoisonError, atomic::Ordering::Relaxed},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use job::{
    Control,
    fleet::{Fleet, Outfit, Outfitter, Submission},
    pace::Pacer,
};
use store::{Context, Error, Result, Store};
use tokio::{runtime::Handle, sync::oneshot};
use tokio_util::sync::CancellationToken;

use super::{
    Recorder, Role, Whereabouts,
    role::{Charge, Order},
};
use crate::{
    output::{Exit, Output},
    replay, runtimes,
};

const WITHDRAWAL_POLL: Duration = Duration::from_secs(10);

pub struct Hand {
    /// For the folders of jobs.
    pub context: Context,
    pub cap: Option<Arc<Pacer>>,
    pub output: Output,
}

impl Hand {
    /// The job's folder, and its submission if that is still open.
    async fn find(&self, job: &Whereabouts) -> Result<(Arc<dyn Store>, Option<Submission>)> {
        let folder = job.open(&self.context).await?;
        let submission = Submission::read(&*folder).await?.ok_or_else(|| {
            Error::failed(format!("there is no job at {}", job.location))
                .hint("give a --job that every worker can reach")
        })?;
        Ok((folder, Some(submission).filter(|found| found.id == job.submission && found.ending.is_none())))
    }

    /// Runs the command as the job's coordinator.
    pub async fn lead(&self, job: &str, fleet: Arc<dyn Fleet>, leave: CancellationToken) -> Result<()> {
        let job = Whereabouts::read(job)?;
        let (folder, Some(submission)) = self.find(&job).await? else { return Ok(()) };
        self.output.log(&format!("coordinating {}", job.location));
        let (recorder, json) = (Arc::new(Recorder::default()), replay::prints_json(&submission.command));
        let output = Output::with(json, true, Some(recorder.clone()));
        let charge = Arc::new(Charge { submission, fleet, leave, is_concluded: false.into() });
        let run = async {
            let result = run_apart(&job, &charge.submission, Role::Coordinate(charge.clone()), output.clone()).await;
            let exit = if charge.is_concluded.load(Relaxed) { Ok(output.exit_of(result)) } else { result };
            recorder.close();
            exit
        };
        let publish =
            async { recorder.publish(&*folder, &charge.submission).await.inspect_err(|_| charge.leave.cancel()) };
        // Workers would refuse the tickets of a submission that has ended.
        let heed_withdrawal = async {
            while charge.submission.is_open(&*folder).await.unwrap_or(true) {
                tokio::time::sleep(WITHDRAWAL_POLL).await;
            }
            charge.leave.cancel();
            std::future::pending().await
        };
        let (exit, published) =
            tokio::select! { both = async { tokio::join!(run, publish) } => both, never = heed_withdrawal => never };
        if let (Err(refusal), Ok(None)) = (&exit, job::runner_of(&*folder).await)
            && !charge.leave.is_cancelled()
            && charge.submission.is_open(&*folder).await?
        {
            Control::note_error(&*folder, &refusal.clone().at(format!("worker {}", job::worker_name()))).await;
        }
        charge.submission.end(&*folder, published.and(exit)?.status()).await
    }
}

/// On a thread of its own, since a command may block while its output is taken. A coordinator gets a runtime of its own
/// too, so that it does not queue behind the bytes that the same worker moves.
async fn run_apart(job: &Whereabouts, submission: &Submission, role: Role, output: Output) -> Result<Exit> {
    let is_coordinator = matches!(role, Role::Coordinate(_));
    let command = replay::command_for(Some(&submission.command), job.location.parse()?, role)?;
    let (shared, (sender, result)) = (Handle::current(), oneshot::channel());
    let run = move || {
        let command = Box::pin(command.run(&output));
        let _ = sender.send(if is_coordinator {
            runtimes::run(Some(NonZero::<u16>::MIN), command)
        } else {
            shared.block_on(command)
        });
    };
    std::thread::Builder::new().stack_size(8 << 20).spawn(run)?;
    result.await.map_err(|_| Error::failed("internal fault: the command's thread ended"))?
}

#[async_trait]
impl Outfitter for Hand {
    async fn folder(&self, job: &str) -> Result<Arc<dyn Store>> {
        Ok(self.find(&Whereabouts::read(job)?).await?.0)
    }

    async fn outfit(&self, job: &str, stage: Bytes, tag: u32) -> Result<Outfit> {
        let (job, ended) = (Whereabouts::read(job)?, || Error::failed("the job has ended"));
        let submission = self.find(&job).await?.1.ok_or_else(ended)?;
        let order = Arc::new(Order { submission, stage, tag, cap: self.cap.clone(), outfit: None.into() });
        run_apart(&job, &order.submission, Role::Work(order.clone()), self.output.clone()).await?;
        order.outfit.lock().unwrap_or_else(PoisonError::into_inner).take().ok_or_else(ended)
    }
}
