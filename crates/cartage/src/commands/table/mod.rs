//! `cartage table`.

mod args;
mod cutover;
mod places;
mod results;
mod run;

use args::{CopyArgs, DiffArgs};
use store::{Result, Store};
pub use tables::COLUMNS;
use tables::{Outcome, Plan, Stage};

use crate::{
    output::{Exit, Output},
    session::SessionArgs,
};

pub const OUTCOMES: &[&str] = &Outcome::NAMES;

#[derive(clap::Args)]
#[command(
    after_help = "An endpoint is postgres://USER@HOST/DATABASE, mysql://USER@HOST/DATABASE, dynamodb://TABLE, or a \
                        location that holds Parquet, CSV, JSON Lines or a DynamoDB export."
)]
pub struct Args {
    #[command(subcommand)]
    command: Subcommand,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    /// Copy tables, and with --follow go on to copy their changes
    #[command(override_usage = "cartage table copy [OPTIONS] SRC... DST")]
    Copy(CopyArgs),
    /// Compare every row
    #[command(
        override_usage = "cartage table diff [OPTIONS] SRC... DST",
        after_help = "Marks: + only in the source, - only in the target, * different, ! could not be repaired, ~ kept changing."
    )]
    Diff(DiffArgs),
    /// Fence the source of a copy that follows, prove that the target matches, and replicate back
    Cutover(cutover::Args),
    /// End a copy for good, and free what it keeps in both databases
    Abandon(cutover::AbandonArgs),
}

impl Args {
    /// `None` for a command that is no job.
    pub fn session(&mut self) -> Option<&mut SessionArgs> {
        match &mut self.command {
            Subcommand::Copy(CopyArgs { tables, .. }) | Subcommand::Diff(DiffArgs { tables, .. }) => {
                Some(&mut tables.session)
            }
            _ => None,
        }
    }
}

pub async fn run(args: Args, output: &Output) -> Result<Exit> {
    match args.command {
        Subcommand::Copy(args) => run::copy(args, output).await,
        Subcommand::Diff(args) => run::diff(args, output).await,
        Subcommand::Cutover(args) => cutover::run(args, output).await,
        Subcommand::Abandon(args) => cutover::abandon(args, output).await,
    }
}

/// Whether the job may have changed a database, so that its folder must stay.
pub async fn is_begun(folder: &dyn Store) -> bool {
    !Plan::read(folder).await.is_ok_and(|plan| plan.is_none())
}

pub async fn add_to_status(folder: &dyn Store, notes: &mut Vec<String>, fields: &mut serde_json::Value) -> Result<()> {
    let (name, note) = match Stage::read(folder).await? {
        None => return Ok(()),
        Some(Stage::Fencing) => {
            ("fencing", "a cutover has begun, and the source may be fenced; if none is running, cut over again")
        }
        Some(Stage::Committed { .. }) => {
            ("committed", "a cutover has passed its commit point; if none is running, cut over again to finish it")
        }
        Some(Stage::Complete) => ("complete", "it has been cut over"),
    };
    fields["cutover"] = name.into();
    notes.push(note.into());
    Ok(())
}
