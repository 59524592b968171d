//! Copies tables between endpoints, follows their changes, compares them, and cuts over.

mod compare;
mod copy;
mod cutover;
mod feed;
mod follow;
mod governor;
mod kind;
mod link;
mod options;
mod plan;
mod remarks;
mod tally;

pub use cutover::{Crew, Cutover, CutoverOptions, Stage};
pub use kind::TableJob;
pub use link::Mapping;
pub use options::{CopyOptions, Mend, Purpose, Route, Tuning};
pub use plan::Plan;
pub use remarks::Remark;
pub use tally::{COLUMNS, Outcome, Scores};
