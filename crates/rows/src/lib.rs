//! All reading and writing of rows: Parquet, and the text tables that people make.

pub mod parquet;
mod records;
mod time;

pub use records::{Record, Records};
pub use time::parse_time;
