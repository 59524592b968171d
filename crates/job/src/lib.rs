//! Runs any kind of work as a tree of tasks that survives a kill, and accounts for every item in a receipt.
//!
//! A system implements [`Kind`]. Nothing here knows what an item is.

mod control;
mod folder;
mod frame;
mod journal;
mod owner;
pub mod pace;
mod progress;
mod receipts;
mod runner;
pub mod sort;
mod state;
mod status;
mod task;

pub use control::Control;
pub use folder::{Command, Job, Spec};
pub use frame::{check_version, decode, decode_json, encode, encode_json};
pub use journal::read_checked;
pub use progress::{Meter, Progress, Reading};
pub use receipts::{Amount, Cause, FAILED, Receipt, Receipts, Stamp, Totals};
pub use runner::{Ending, Report, RunOptions};
pub use status::Status;
pub use task::{Commit, Kind, Next, Sweep, Task};

/// The version of everything in a job's folder.
pub const FORMAT: u32 = 1;
