use std::{path::PathBuf, time::Duration};

use endpoint::Format;
use store::Location;

use super::places::{Address, AddressParser};
use crate::{options::LocationParser, session::SessionArgs, units::parse_duration};

/// What `copy` and `diff` share.
#[derive(Clone, clap::Args)]
pub struct TableArgs {
    /// The source and then the target. Several sources are one table: a database wins over files, and later files over earlier
    #[arg(value_name = "ENDPOINT", required = true, value_parser = AddressParser)]
    pub endpoints: Vec<Address>,
    /// Take this table [default: all]
    #[arg(long, value_name = "NAME")]
    pub table: Vec<String>,
    /// A column that tells rows apart [default: the table's own key]
    #[arg(long, value_name = "COLUMN")]
    pub key: Vec<String>,
    /// A TOML file that renames, drops, casts and filters
    #[arg(long, value_name = "FILE", value_parser = crate::options::file())]
    pub mapping: Option<PathBuf>,
    /// The most rows in a batch; below it, the size adapts to the databases
    #[arg(long, value_name = "N", default_value_t = 50_000, value_parser = clap::value_parser!(u64).range(1..=1_000_000), help_heading = "Limits")]
    pub batch_rows: u64,
    /// The most batches that one process works on at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=20), help_heading = "Limits")]
    pub connections: u8,
    /// Wait while a replica of either side is further behind than this
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_duration, help_heading = "Limits")]
    pub max_replica_lag: Duration,
    /// A MySQL replica whose lag counts, since its primary cannot tell
    #[arg(long, value_name = "URL", value_parser = AddressParser, help_heading = "Limits")]
    pub replica: Vec<Address>,
    /// Counts the cutovers that led to this job, each of which turned it round
    #[arg(long, action = clap::ArgAction::Count, hide = true)]
    pub reversed: u8,
    #[command(flatten)]
    pub session: SessionArgs,
}

#[derive(Clone, clap::Args)]
pub struct CopyArgs {
    /// Go on copying changes, until a cutover
    #[arg(long)]
    pub follow: bool,
    /// Keep rows that the source deletes, as when they age out of it
    #[arg(long, requires = "follow")]
    pub ignore_deletes: bool,
    /// Backfill from this DynamoDB export, and so never scan the table that is followed
    #[arg(long, value_name = "LOCATION", requires = "follow", value_parser = LocationParser)]
    pub from_export: Option<Location>,
    /// Replace rows and dumps that the target has already
    #[arg(long)]
    pub overwrite: bool,
    /// For a target that is a folder: parquet, csv, tsv or jsonl
    #[arg(long, default_value = "parquet", value_parser = |name: &str| Format::of_name(&format!(".{name}")).ok_or("choose from parquet, csv, tsv, jsonl"))]
    pub format: Format,
    /// Run the preflight, and show what would be made
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub tables: TableArgs,
}

#[derive(clap::Args)]
pub struct DiffArgs {
    /// Copy the rows that are missing or different
    #[arg(long)]
    pub repair: bool,
    /// Also delete the rows that only the target has
    #[arg(long, requires = "repair")]
    pub delete: bool,
    #[command(flatten)]
    pub tables: TableArgs,
}
