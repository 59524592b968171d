use std::{io::IsTerminal, path::PathBuf, sync::Arc};

use job::Totals;
use objects::{Change, Identities, Origin, Pipe, Slice, Transform, UrlList};
use serde_json::json;
use store::{Error, Location, Result};

use super::subject::ReachArgs;
use crate::{
    options::LocationParser,
    output::{Exit, Output},
    progress,
    units::parse_size,
};

#[derive(clap::Args)]
pub struct Args {
    /// Files, objects or URLs; or with --member, a pack
    #[arg(value_name = "LOCATION", required = true, value_parser = LocationParser)]
    locations: Vec<Location>,
    /// Only these bytes, counted from 0: FIRST-LAST, FIRST- or -COUNT for the last ones
    #[arg(long, value_name = "RANGE", value_parser = parse_range, allow_hyphen_values = true, conflicts_with_all = ["offset", "count"])]
    range: Option<Slice>,
    /// Start at this byte
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    offset: Option<u64>,
    /// Only this many bytes
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    count: Option<u64>,
    /// Decompress gzip or zstd
    #[arg(long, conflicts_with_all = ["range", "offset", "count"])]
    decompress: bool,
    /// Fetch this member of a pack
    #[arg(long, value_name = "NAME")]
    member: Option<String>,
    /// A file of age secret keys
    #[arg(long, short, value_name = "FILE", requires = "member", value_parser = crate::options::file())]
    identity: Vec<PathBuf>,
    #[command(flatten)]
    reach: ReachArgs,
}

fn parse_range(text: &str) -> Result<Slice, String> {
    let invalid = || "write a range like 0-99, 100- or -100".to_owned();
    match text.trim_start_matches("bytes=").split_once('-').ok_or_else(invalid)? {
        ("", count) => parse_size(count).map(Slice::Last),
        (first, "") => Ok(Slice::From { offset: parse_size(first)?, count: None }),
        (first, last) => {
            let offset = parse_size(first)?;
            Ok(Slice::From {
                offset,
                count: Some(parse_size(last)?.checked_sub(offset).ok_or_else(invalid)?.saturating_add(1)),
            })
        }
    }
}

pub async fn run(args: Args, output: &Output) -> Result<Exit> {
    output.leave_stdout_to_data();
    let ((access, pacer), mut origins) = (args.reach.open(output)?, Vec::new());
    for location in &args.locations {
        let mut origin = match (location, &args.member) {
            (_, Some(member)) => {
                Origin::pack(location, &access, Identities::from_files(&args.identity)?, Some(member)).await?
            }
            (Location::Web(url), _) => Origin::list(UrlList::of_urls(
                std::slice::from_ref(url),
                Default::default(),
                Default::default(),
                Default::default(),
                &access.context,
            )?),
            _ => Origin::open(location, &access).await?,
        };
        origin.transform = args.decompress.then(|| Transform::new(Change::Decompress));
        origins.push(origin);
    }
    let mut items = Vec::new();
    for (origin, location) in origins.iter().zip(&args.locations) {
        let Some(key) = origin.only_key() else {
            futures_util::StreamExt::next(&mut origin.existing_entries(true)).await.transpose()?;
            return Err(Error::usage(format!("{location} is a folder or prefix"))
                .hint("name one object, or a pack's with --member"));
        };
        items.push((origin, key));
    }
    let slice = args
        .range
        .or(args.offset.or(args.count).map(|_| Slice::From { offset: args.offset.unwrap_or(0), count: args.count }));
    print(
        &items,
        Pipe { pacer, progress: Arc::default(), retry: access.context.retry, require_proof: false, slice },
        output,
    )
    .await
}

/// Writes each item in turn to standard output.
pub async fn print(items: &[(&Origin, &str)], pipe: Pipe, output: &Output) -> Result<Exit> {
    output.leave_stdout_to_data();
    let mut totals = Totals::default();
    for (origin, key) in items {
        let piping = pipe.run(origin, key, tokio::io::stdout());
        // A bar would be drawn in among the data on a terminal.
        let receipt = if std::io::stdout().is_terminal() {
            piping.await?
        } else {
            progress::show_while(output, || pipe.progress.read(), piping).await?
        };
        totals.add(&receipt);
        if output.json {
            output.item_json(&receipt, &[]);
        }
    }
    if output.json {
        output.summary("", &totals, json!({ "job": null, "state": "finished" }));
    }
    Ok(Exit::Done)
}
