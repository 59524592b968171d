use std::sync::Arc;

use async_trait::async_trait;
use job::fleet::{Fleet, REFUSAL_DELAY, Workshop};
use serde_json::Value;
use store::{Error, Result};
use temporalio_macros::activities;
use temporalio_sdk::{
    ApplicationFailure,
    activities::{ActivityContext, ActivityError},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{PROTOCOL, dispatcher::Dispatcher, workflows::Header};

const HEARTBEATS_PER_PATIENCE: u32 = 4;

/// What a worker does with a job. `job` is what was given to [`crate::Cluster::submit`].
#[async_trait]
pub trait Jobs: Send + Sync {
    /// Runs the job to its end, with its tasks on `fleet`. Once `leave` is cancelled it saves the job and fails.
    /// After any failure, another worker is asked.
    async fn coordinate(&self, job: &str, fleet: Arc<dyn Fleet>, leave: CancellationToken) -> Result<()>;

    /// Hears why this worker gave a job or a ticket back.
    fn report(&self, error: &Error);
}

pub struct Activities {
    pub(crate) jobs: Arc<dyn Jobs>,
    pub(crate) workshop: Arc<Workshop>,
    pub(crate) draining: CancellationToken,
    pub(crate) attending: TaskTracker,
}

#[activities]
impl Activities {
    #[activity(name = "cartage-coordinate")]
    pub async fn coordinate(self: Arc<Self>, context: ActivityContext, header: Header) -> Result<(), ActivityError> {
        let (fleet, leave) = (Arc::new(Dispatcher::new(context.client(), header.clone())), self.draining.child_token());
        self.attend(&context, &header, &leave, self.jobs.coordinate(&header.job, fleet, leave.clone())).await
    }

    #[activity(name = "cartage-work")]
    pub async fn work(self: Arc<Self>, context: ActivityContext, input: (Header, Value)) -> Result<(), ActivityError> {
        let ((header, ticket), leave) = (input, self.draining.child_token());
        let work = async {
            let ticket = serde_json::from_value(ticket)
                .map_err(|error| Error::failed(format!("its ticket cannot be read: {error}")))?;
            self.workshop.run(&header.job, ticket, &leave).await
        };
        self.attend(&context, &header, &leave, work).await
    }
}

impl Activities {
    /// Sends heartbeats while `work` goes on, and cancels `leave` if Temporal has given the activity up.
    async fn attend(
        &self,
        context: &ActivityContext,
        header: &Header,
        leave: &CancellationToken,
        work: impl Future<Output = Result<()>>,
    ) -> Result<(), ActivityError> {
        let _attending = self.attending.token();
        let checked = async {
            check_protocol(header)?;
            work.await
        };
        let beat = async {
            loop {
                tokio::select! {
                    () = context.cancelled(), if !leave.is_cancelled() => leave.cancel(),
                    () = tokio::time::sleep(header.patience() / HEARTBEATS_PER_PATIENCE) => drop(context.record_heartbeat(()).await),
                }
            }
        };
        let Err(error) = (tokio::select! { result = checked => result, never = beat => never }) else { return Ok(()) };
        if !self.draining.is_cancelled() {
            self.jobs.report(&error);
        }
        leave.run_until_cancelled(tokio::time::sleep(REFUSAL_DELAY)).await;
        Err(ApplicationFailure::new(error.at(format!("worker {}", job::worker_name())).to_string()).into())
    }
}

fn check_protocol(Header { protocol, sender, .. }: &Header) -> Result<()> {
    if *protocol == PROTOCOL {
        return Ok(());
    }
    let ours = env!("CARGO_PKG_VERSION");
    let cause = format!(
        "refused a job from cartage {sender} (protocol {protocol}), since it runs {ours} (protocol {PROTOCOL})"
    );
    Err(Error::failed(cause).hint("run the same version everywhere"))
}
