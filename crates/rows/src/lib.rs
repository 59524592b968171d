//! All reading and writing of rows: Parquet, and the text tables that people make.

pub mod parquet;
mod records;

pub use records::{Record, Records};
