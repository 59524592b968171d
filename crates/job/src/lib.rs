//! Runs any kind of work as a tree of tasks that survives a kill, and accounts for every item in a receipt.
//!
//! A system implements [`Kind`]. Nothing here knows what an item is.

mod control;
pub mod fleet;
mod folder;
mod frame;
mod journal;
mod lag;
mod owner;
pub mod pace;
mod progress;
mod receipts;
mod run;
mod runner;
mod scheduler;
mod snapshot;
pub mod sort;
mod spool;
mod state;
mod status;
mod task;
pub mod units;
mod vitals;

pub use control::Control;
pub use folder::{Command, Job, Spec, scratch_for};
pub use frame::{check_version, decode, decode_json, encode, encode_json};
pub use journal::{read_checked, read_frames};
pub use lag::Lag;
pub use owner::{name_this_worker, runner_of, worker_name};
pub use progress::{Meter, Progress, Reading};
pub use receipts::{Amount, Cause, FAILED, Problem, Receipt, Receipts, Stamp, Totals};
pub use runner::{Ending, Report, RunOptions};
pub use status::{Standing, Status};
pub use task::{Commit, Kind, Next, Sweep, Task};
pub use vitals::{Sighting, Timeline, Vitals};

/// The version of everything in a job's folder.
pub const FORMAT: u32 = 1;

fn now_micros() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}
