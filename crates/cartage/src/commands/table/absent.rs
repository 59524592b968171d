//! Stands in for the commands about tables in a build without them.

use store::{Error, Result, Store};

use crate::{
    output::{Exit, Output},
    session::SessionArgs,
};

pub const COLUMNS: &[&str] = &[];
pub const OUTCOMES: &[&str] = &[];

#[derive(clap::Args)]
pub struct Args {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, hide = true)]
    words: Vec<String>,
}

impl Args {
    pub fn session(&mut self) -> Option<&mut SessionArgs> {
        None
    }
}

pub async fn run(_: Args, _: &Output) -> Result<Exit> {
    Err(Error::usage("this cartage was built without tables")
        .hint("build it with the feature `records`, which is on by default"))
}

pub async fn is_begun(_: &dyn Store) -> bool {
    false
}

pub async fn add_to_status(_: &dyn Store, _: &mut Vec<String>, _: &mut serde_json::Value) -> Result<()> {
    Ok(())
}
