use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use temporalio_common::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{ActivityOptions, WorkflowContext, WorkflowResult, workflows::join_all};

use crate::{PROTOCOL, TASKS_QUEUE, activities::Activities};

/// Heartbeats tell whether a worker is alive, so an activity's own time limit need never strike.
const FOR_EVER: Duration = Duration::from_secs(10 * 365 * 86_400);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(5);

/// Every version must be able to read this, in order to refuse it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Header {
    pub protocol: u32,
    /// The version of cartage that sent it.
    pub sender: String,
    pub job: String,
    pub patience_millis: u64,
}

impl Header {
    pub(crate) fn new(job: String, patience: Duration) -> Self {
        Self {
            protocol: PROTOCOL,
            sender: env!("CARGO_PKG_VERSION").into(),
            job,
            patience_millis: patience.as_millis() as u64,
        }
    }

    pub(crate) fn patience(&self) -> Duration {
        Duration::from_millis(self.patience_millis)
    }
}

#[workflow]
#[derive(Default)]
pub struct JobWorkflow;

#[workflow_methods]
impl JobWorkflow {
    #[run(name = "cartage-job")]
    pub async fn run(context: &mut WorkflowContext<Self>, header: Header) -> WorkflowResult<()> {
        let retries =
            RetryPolicy::builder().initial_interval(Duration::from_millis(200)).maximum_interval(LONGEST_RETRY_DELAY);
        let options = ActivityOptions::with_start_to_close_timeout(FOR_EVER)
            .heartbeat_timeout(header.patience())
            .retry_policy(retries.build());
        Ok(context.execute_activity(Activities::coordinate, header, options.build()).await?)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Round {
    pub header: Header,
    pub tickets: Vec<Value>,
}

#[workflow]
#[derive(Default)]
pub struct RoundWorkflow;

#[workflow_methods]
impl RoundWorkflow {
    /// Each ticket is tried once. Only the coordinator can issue the next, since that starts from the task's new checkpoints.
    #[run(name = "cartage-round")]
    pub async fn run(context: &mut WorkflowContext<Self>, round: Round) -> WorkflowResult<()> {
        let start = |(index, ticket): (usize, Value)| {
            let options = ActivityOptions::with_start_to_close_timeout(FOR_EVER)
                .activity_id(index.to_string())
                .task_queue(TASKS_QUEUE)
                .heartbeat_timeout(round.header.patience())
                .retry_policy(RetryPolicy::builder().maximum_attempts(1).build());
            context.execute_activity(Activities::work, (round.header.clone(), ticket), options.build())
        };
        join_all(round.tickets.into_iter().enumerate().map(start)).await;
        Ok(())
    }
}
