//! Copies objects with proof, and compares them.

mod batch;
mod compare;
mod copy;
mod digest;
mod filter;
mod kind;
mod list;
mod memory;
mod overlap;
mod pipe;
mod places;
mod proof;
mod reader;
mod record;
mod verify;
mod walk;

pub use filter::Filter;
pub use kind::{CopyOptions, ObjectJob, Purpose, Replace, Tuning};
pub use list::{Naming, UrlList};
pub use pipe::pipe;
pub use places::{Access, Origin, Places};
pub use record::{COLUMNS, Outcome};
