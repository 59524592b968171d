use futures_util::TryStreamExt;
use job::Status;
use objects::{COLUMNS, Outcome};
use serde_json::{Value, json};
use store::{Context, Error, Location, Result, s3};

use crate::{
    job_folders,
    options::{JobStoreArgs, LocationParser},
    output::{Exit, Output, printable},
    progress,
};

#[derive(clap::Args)]
pub struct Args {
    /// A name from `cartage jobs`, or the location that --job gave
    #[arg(value_parser = LocationParser)]
    job: Location,
    /// Also list each item that had this outcome in the last finished pass, or `all`
    #[arg(long, value_name = "OUTCOME", value_parser = parse_outcome)]
    list: Vec<String>,
    #[command(flatten)]
    job_store: JobStoreArgs,
}

fn parse_outcome(text: &str) -> Result<String, String> {
    let names = || Outcome::ALL.map(Outcome::name).join(", ");
    if text == "all" || Outcome::from_name(text).is_some() {
        Ok(text.into())
    } else {
        Err(format!("choose from all, {}", names()))
    }
}

pub fn state(status: &Status) -> &'static str {
    match (&status.runner, status.finished) {
        (Some(_), _) => "running",
        (None, true) => "finished",
        (None, false) => "stopped",
    }
}

/// The fields that `status` and `jobs` share.
pub fn fields(name: &str, status: &Status) -> Value {
    let Status { spec, reading, .. } = status;
    json!({
        "job": name, "kind": spec.kind, "sources": spec.sources, "target": spec.target, "selection": spec.selection,
        "state": state(status), "runner": status.runner, "pass": status.pass, "updated": status.updated.map(|time| time.to_string()),
        "items_found": reading.expected.items, "bytes_found": reading.expected.bytes, "all_found": reading.all_found,
        "bytes_per_second": reading.bytes_per_second,
    })
}

pub fn route(status: &Status) -> String {
    let sources = match &status.spec.sources[..] {
        [first, rest @ ..] if rest.len() > 2 => format!("{first} and {} more", rest.len()),
        sources => sources.join(", "),
    };
    printable(&format!("{sources} -> {}", status.spec.target)).into()
}

pub async fn run(args: Args, output: &Output) -> Result<Exit> {
    let folder =
        args.job_store.access(Context::default(), &s3::Config::default()).open(&job_folders::find(&args.job)).await?;
    let status = Status::read(folder).await?;
    let status = status
        .ok_or_else(|| Error::failed(format!("there is no job at {}", args.job)).hint("`cartage jobs` lists them"))?;
    if !args.list.is_empty() {
        list(&status, &args.list, output).await?;
    }
    if !output.json {
        output.result(
            printable(&format!("{} {} {}", status.spec.kind, route(&status), status.spec.selection.join(" ")))
                .trim_end(),
        );
    }
    let by = status.runner.as_ref().map(|runner| format!(" on {runner}")).unwrap_or_default();
    let headline = format!("{}{by}, pass {}: {}", state(&status), status.pass, progress::describe(&status.reading));
    output.summary(&headline, &status.totals, fields(&args.job.to_string(), &status));
    Ok(Exit::Done)
}

async fn list(status: &Status, outcomes: &[String], output: &Output) -> Result<()> {
    let receipts = status.receipts(COLUMNS);
    let mut all = receipts.all();
    while let Some(receipt) = all.try_next().await? {
        if receipt.stamp.pass < status.counted_from_pass
            || !outcomes.iter().any(|outcome| outcome == "all" || *outcome == receipt.outcome)
        {
            continue;
        }
        match output.json {
            true => output.item_json(&receipt),
            false => output.result(
                format!("{}\t{}\t{}", receipt.outcome, printable(&receipt.key), printable(&receipt.reason)).trim_end(),
            ),
        }
    }
    Ok(())
}
