//! Sends a coordinator's tickets through Temporal in rounds, and reads from each round's history how they ended.

use std::{collections::HashMap, time::Duration};

use async_trait::async_trait;
use futures_util::TryStreamExt;
use job::fleet::{Fleet, Ticket};
use serde_json::Value;
use store::{Error, Result};
use temporalio_client::{Client, WorkflowFetchHistoryOptions, errors::WorkflowInteractionError};
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    connection::{accept_duplicate, start_options},
    workflows::{Header, Round, RoundWorkflow},
};

const ROUND_TICKETS: usize = 100;
/// How long to gather tickets for a round. A round costs as much as a few tickets, so under load it waits for more.
const FIRST_LINGER: Duration = Duration::from_millis(2);
const LINGER_PER_OPEN_ROUND: Duration = Duration::from_millis(80);
const LONGEST_LINGER: Duration = Duration::from_millis(250);
const RECONNECT_DELAY: Duration = Duration::from_secs(1);

type Reply = oneshot::Sender<Result<()>>;

pub(crate) struct Dispatcher {
    tickets: mpsc::Sender<(Value, Reply)>,
    _rounds: AbortOnDropHandle<()>,
}

impl Dispatcher {
    pub fn new(client: Client, header: Header) -> Self {
        let (tickets, waiting) = mpsc::channel(ROUND_TICKETS);
        Self { tickets, _rounds: AbortOnDropHandle::new(tokio::spawn(gather(client, header, waiting))) }
    }
}

#[async_trait]
impl Fleet for Dispatcher {
    async fn run(&self, ticket: Ticket) -> Result<()> {
        let ticket = serde_json::to_value(ticket).map_err(|error| Error::failed(format!("internal fault: {error}")))?;
        let (reply, ended) = oneshot::channel();
        // If the rounds have ended the reply is dropped, which is reported below.
        let _ = self.tickets.send((ticket, reply)).await;
        ended.await.unwrap_or_else(|_| Err(Error::failed("Temporal has lost or ended its workflow")))
    }
}

async fn gather(client: Client, header: Header, mut waiting: mpsc::Receiver<(Value, Reply)>) {
    let mut rounds = JoinSet::new();
    while let Some(first) = waiting.recv().await {
        while rounds.try_join_next().is_some() {}
        let mut gathered = vec![first];
        let linger = (LINGER_PER_OPEN_ROUND * rounds.len() as u32).clamp(FIRST_LINGER, LONGEST_LINGER);
        let fill = async {
            while let room @ 1.. = ROUND_TICKETS - gathered.len()
                && waiting.recv_many(&mut gathered, room).await > 0
            {}
        };
        let _ = tokio::time::timeout(linger, fill).await;
        let (tickets, replies): (_, Vec<_>) = gathered.into_iter().unzip();
        rounds.spawn(see_through(client.clone(), Round { header: header.clone(), tickets }, replies));
    }
}

/// It outlasts any outage. The replies that are left at its end are dropped.
async fn see_through(client: Client, round: Round, replies: Vec<Reply>) {
    let id = format!("cartage-round-{:032x}", fastrand::u128(..));
    while accept_duplicate(client.start_workflow(RoundWorkflow::run, round.clone(), start_options(&id)).await).is_err()
    {
        tokio::time::sleep(RECONNECT_DELAY).await;
    }
    let mut replies = (0..).map(|index: usize| index.to_string()).zip(replies).collect();
    while !matches!(read_history(&client, &id, &mut replies).await, Ok(()) | Err(WorkflowInteractionError::NotFound(_)))
    {
        tokio::time::sleep(RECONNECT_DELAY).await;
    }
}

/// `replies` go by the activities' ids.
async fn read_history(
    client: &Client,
    id: &str,
    replies: &mut HashMap<String, Reply>,
) -> Result<(), WorkflowInteractionError> {
    let options = WorkflowFetchHistoryOptions::builder().wait_new_event(true).skip_archival(true).build();
    let (mut history, mut scheduled) =
        (client.get_workflow_handle::<RoundWorkflow>(id).fetch_history(options), HashMap::new());
    while !replies.is_empty()
        && let Some(event) = history.try_next().await?
    {
        let (scheduled_by, result) = match event.attributes {
            Some(Attributes::ActivityTaskScheduledEventAttributes(activity)) => {
                scheduled.insert(event.event_id, activity.activity_id);
                continue;
            }
            Some(Attributes::ActivityTaskCompletedEventAttributes(done)) => (done.scheduled_event_id, Ok(())),
            Some(Attributes::ActivityTaskFailedEventAttributes(failed)) => {
                (failed.scheduled_event_id, Err(Error::failed(failed.failure.unwrap_or_default().message)))
            }
            Some(Attributes::ActivityTaskTimedOutEventAttributes(silent)) => {
                (silent.scheduled_event_id, Err(Error::failed("its worker stopped answering")))
            }
            _ => continue,
        };
        if let Some(reply) = scheduled.get(&scheduled_by).and_then(|id| replies.remove(id)) {
            // The coordinator has often seen the task's end in the job's folder already.
            let _ = reply.send(result);
        }
    }
    Ok(())
}
