//! Runs any job on Temporal workers. It knows no kind of job.
//!
//! A job is a workflow with one activity, its coordinator, which Temporal keeps alive on some worker. The coordinator starts
//! a short workflow, a round, for each handful of tickets, and a round has an activity for each. So no history grows with
//! the job. Only a job's location and its tickets pass through Temporal.

mod activities;
mod connection;
mod dispatcher;
mod worker;
mod workflows;

pub use activities::Jobs;
pub use connection::{Address, Cluster, Progress};

/// The version of what passes through Temporal.
const PROTOCOL: u32 = 1;
/// For workflows and coordinators.
const JOBS_QUEUE: &str = "cartage-jobs";
/// For tickets, so that a coordinator takes no place from them, and a busy worker can still take one.
const TASKS_QUEUE: &str = "cartage-tasks";
