use std::{sync::Arc, time::Duration};

use job::fleet::{Outfitter, Workshop};
use store::{Error, Result};
use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_sdk::{
    Runtime, Worker, WorkerOptions,
    runtime::{
        PollerBehavior, RuntimeOptions,
        worker_tuner::{FixedSizeSlotSupplier, TunerHolder},
    },
};
use tokio_util::sync::CancellationToken;

use crate::{
    Cluster, JOBS_QUEUE, Jobs, TASKS_QUEUE,
    activities::Activities,
    connection::describe,
    workflows::{JobWorkflow, RoundWorkflow},
};

const MAX_COORDINATORS: usize = 100;
const CACHED_WORKFLOWS: usize = 64;
const WORKFLOW_TASKS_AT_ONCE: usize = 8;
/// The SDK holds heartbeats back until most of their time limit has passed, which leaves little for a slow moment.
const LONGEST_HEARTBEAT_DELAY: Duration = Duration::from_millis(500);
/// How long a workflow's next task waits for the worker that ran its last, which may be dead.
const STICKY_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a worker that has handed everything back goes on trying to tell Temporal so.
const FAREWELL: Duration = Duration::from_secs(3);

impl Cluster {
    /// Runs up to `width` tasks at once, until `draining` is cancelled and they have been handed back.
    pub async fn work(
        &self,
        jobs: Arc<dyn Jobs>,
        outfitter: Arc<dyn Outfitter>,
        width: usize,
        draining: &CancellationToken,
    ) -> Result<()> {
        let failed =
            |error: &(dyn std::error::Error + 'static)| describe(error).at(format!("cannot work for {}", self.address));
        let quiet = RuntimeOptions::builder().heartbeat_interval(None).disable_environment_info(true).build();
        let runtime = Runtime::from_current_tokio(quiet.map_err(Error::failed)?).map_err(|error| failed(&error))?;
        let (workshop, attending) = (Arc::new(Workshop::new(outfitter)), tokio_util::task::TaskTracker::new());
        let worker = |mut options: WorkerOptions| {
            let (jobs, workshop, draining, attending) =
                (jobs.clone(), workshop.clone(), draining.clone(), attending.clone());
            options.register_activities(Activities { jobs, workshop, draining, attending });
            Worker::new(&runtime, self.client.clone(), options).map_err(|error| failed(&error))
        };
        let mut for_jobs = options(JOBS_QUEUE, MAX_COORDINATORS, 1);
        for_jobs.register_workflow::<JobWorkflow>().map_err(|error| failed(&error))?;
        for_jobs.register_workflow::<RoundWorkflow>().map_err(|error| failed(&error))?;
        let (mut for_jobs, mut for_tasks) = (worker(for_jobs)?, worker(options(TASKS_QUEUE, width, 2))?);
        let (stop_jobs, stop_tasks) = (for_jobs.shutdown_handle(), for_tasks.shutdown_handle());
        let drain = async {
            draining.cancelled().await;
            stop_jobs();
            stop_tasks();
            attending.close();
            attending.wait().await;
            tokio::time::sleep(FAREWELL).await;
        };
        tokio::select! {
            ran = async { tokio::try_join!(for_jobs.run(), for_tasks.run()) } => ran.map(drop).map_err(|error| failed(&error)),
            () = drain => Ok(()),
        }
    }
}

/// Few pollers, since a namespace allows only so many from the whole fleet.
fn options(queue: &str, activities: usize, pollers: usize) -> WorkerOptions {
    let slots = TunerHolder::builder()
        .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(WORKFLOW_TASKS_AT_ONCE))
        .activity_task_slot_supplier(FixedSizeSlotSupplier::new(activities))
        .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(1))
        .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1));
    WorkerOptions::new(queue)
        // The default reads and hashes the whole binary.
        .deployment_options(WorkerDeploymentOptions::from_build_id(env!("CARGO_PKG_VERSION").into()))
        .tuner(slots.build())
        .max_cached_workflows(CACHED_WORKFLOWS)
        .workflow_task_poller_behavior(PollerBehavior::SimpleMaximum(2))
        .activity_task_poller_behavior(PollerBehavior::SimpleMaximum(pollers))
        .sticky_queue_schedule_to_start_timeout(STICKY_TIMEOUT)
        .max_heartbeat_throttle_interval(LONGEST_HEARTBEAT_DELAY)
        .build()
}
