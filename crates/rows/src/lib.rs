//! All reading and writing of rows: Parquet, and the text tables that people make.

mod delimited;
pub mod parquet;
mod records;
mod time;

pub use delimited::Delimited;
pub use records::{Record, Records, decoded, plain_name};
pub use time::parse_time;
