use std::sync::Arc;

use job::Totals;
use objects::{CopyOptions, Origin, Places, Purpose, Replace};
use serde_json::json;
use store::{
    Entry, Error, Location, PART_SIZES, Result,
    checksum::{Algorithm, Basis, Checksum, Claim},
};

use crate::{
    options::LocationParser,
    output::{Exit, Output},
    progress,
    session::{Order, Session, SessionArgs},
    units::parse_size,
};

#[derive(clap::Args)]
#[command(override_usage = "cartage copy [OPTIONS] SRC... DST
       cartage copy [OPTIONS] --from-list FILE DST
       cartage copy [OPTIONS] --from-command COMMAND DST")]
pub struct Args {
    /// The sources, then the target: a path, s3://bucket/prefix, http(s)://… or - for a stream
    #[arg(value_name = "LOCATION", required = true, value_parser = LocationParser)]
    locations: Vec<Location>,
    /// Copy the URLs in a list: one to a line, or a table with url and optionally key, size, md5, sha256, crc32c
    #[arg(long, value_name = "FILE", value_parser = LocationParser, conflicts_with = "from_command")]
    from_list: Option<Location>,
    /// Copy a shell command's output, and commit it only if the command succeeds
    #[arg(long, value_name = "COMMAND")]
    from_command: Option<String>,
    /// Replace a target that differs, if the source is newer
    #[arg(long, conflicts_with = "overwrite")]
    update: bool,
    /// Replace any target that differs
    #[arg(long)]
    overwrite: bool,
    /// Put the contents of several sources together, not each under its own name
    #[arg(long)]
    merge: bool,
    /// Read a second time what offers no checksum, or fail it
    #[arg(long)]
    require_proof: bool,
    /// Read what is already in the target, and trust no receipt or stored checksum
    #[arg(long)]
    deep: bool,
    /// Say what would be copied, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Commit a stream only if it has this size
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    expect_size: Option<u64>,
    /// Commit a stream only if it has this SHA-256
    #[arg(long, value_name = "HEX", value_parser = parse_sha256)]
    expect_sha256: Option<Checksum>,
    /// Make parts at least this large
    #[arg(long, value_name = "SIZE", value_parser = parse_part_size)]
    part_size: Option<u64>,
    #[command(flatten)]
    session: SessionArgs,
}

fn parse_sha256(text: &str) -> Result<Checksum, String> {
    Checksum::parse(Algorithm::Sha256, text.trim()).ok_or_else(|| "write 64 hex digits".into())
}

fn parse_part_size(text: &str) -> Result<u64, String> {
    parse_size(text)
        .and_then(|size| if PART_SIZES.contains(&size) { Ok(size) } else { Err("give from 5MiB to 5GiB".into()) })
}

pub async fn run(args: Args, output: &Output) -> Result<Exit> {
    let (target, sources) = args.locations.split_last().ok_or_else(|| Error::usage("name a target"))?;
    let session = Session::new(&args.session, Places::direction(sources, args.from_list.is_some(), target), output)?;
    let origins = open_origins(&args, sources, &session).await?;
    if *target == Location::Stream {
        return pipe(&args, &origins, &session, output).await;
    }
    let replace = match (args.overwrite, args.update) {
        (true, _) => Replace::Always,
        (_, true) => Replace::IfNewer,
        _ => Replace::Never,
    };
    let purpose = Purpose::Copy(CopyOptions {
        replace,
        require_proof: args.require_proof,
        dry_run: args.dry_run,
        deep: args.deep,
    });
    session.run(Order { origins, target: target.clone(), purpose, merge: args.merge, part_size: args.part_size }).await
}

async fn open_origins(args: &Args, sources: &[Location], session: &Session<'_>) -> Result<Vec<Origin>> {
    let claims = args.expect_sha256.iter().map(|&checksum| Claim::whole(checksum, Basis::Declared)).collect();
    let expected = Entry { size: args.expect_size, claims, ..Entry::default() };
    match (sources, &args.from_list, &args.from_command) {
        ([], None, None) => Err(Error::usage("name a source and a target")),
        ([], _, Some(command)) => Ok(vec![Origin::stream(Some(command.clone()), expected)]),
        ([Location::Stream], None, None) => Ok(vec![Origin::stream(None, expected)]),
        _ if expected != Entry::default() => {
            Err(Error::usage("--expect-size and --expect-sha256 are for `-` and --from-command")
                .hint("for URLs, use columns in a list"))
        }
        ([], Some(list), _) => Ok(vec![session.open_list(list).await?]),
        (_, None, None) if !sources.contains(&Location::Stream) => session.open_sources(sources).await,
        _ => Err(Error::usage("`-`, --from-list and --from-command each take the place of all other sources")),
    }
}

async fn pipe(args: &Args, origins: &[Origin], session: &Session<'_>, output: &Output) -> Result<Exit> {
    output.leave_stdout_to_data();
    let [origin] = origins else { return Err(Error::usage("only one file or object can go to standard output")) };
    if args.dry_run {
        return Err(Error::usage("a copy to standard output has no dry run"));
    }
    let (progress, retry) = (Arc::default(), session.source.context.retry);
    let piping =
        objects::pipe(origin, tokio::io::stdout(), session.pacer.clone(), &progress, retry, args.require_proof);
    // A bar would be drawn in among the data on a terminal.
    let is_terminal = std::io::IsTerminal::is_terminal(&std::io::stdout());
    let receipt = if is_terminal { piping.await? } else { progress::show_while(output, &progress, piping).await? };
    if output.json {
        let mut totals = Totals::default();
        totals.add(&receipt);
        output.item_json(&receipt);
        output.summary("", &totals, json!({ "job": null, "state": "finished" }));
    }
    Ok(Exit::Done)
}
