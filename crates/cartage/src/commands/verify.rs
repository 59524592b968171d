use job::pace::Direction;
use objects::Purpose;
use store::{Error, Location, Result};

use crate::{
    options::LocationParser,
    output::{Exit, Output},
    session::{Order, Session, SessionArgs},
};

#[derive(clap::Args)]
#[command(after_help = "Marks: + only in the source, - only in the target, * different, ! could not be compared.")]
pub struct Args {
    /// The original
    #[arg(value_name = "SRC", value_parser = LocationParser)]
    source: Location,
    /// The copy
    #[arg(value_name = "DST", value_parser = LocationParser)]
    target: Location,
    /// Read every byte on both sides, and trust no stored checksum
    #[arg(long)]
    deep: bool,
    #[command(flatten)]
    session: SessionArgs,
}

pub async fn run(args: Args, output: &Output) -> Result<Exit> {
    if args.source == Location::Stream {
        return Err(Error::usage("a stream cannot be verified").hint("name a file or an object"));
    }
    let sources = [args.source];
    let session = Session::new(&args.session, Direction::Down, output)?;
    let origins = session.open_sources(&sources).await?;
    let purpose = Purpose::Verify { deep: args.deep };
    session.run(Order { origins, target: args.target, purpose, merge: false, part_size: None }).await
}
