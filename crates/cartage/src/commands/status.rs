use futures_util::TryStreamExt;
use job::{Status, units::show_bytes};
use objects::plan::Plan;
use serde_json::{Value, json};
use store::Result;

use crate::{
    job_folders::{Found, JobArgs},
    output::{Exit, Output, printable},
    progress, vocabulary,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
    /// Also list each item whose latest receipt has this outcome, or `all`
    #[arg(long, value_name = "OUTCOME", value_parser = parse_outcome, help_heading = "Output")]
    list: Vec<String>,
}

fn parse_outcome(text: &str) -> Result<String, String> {
    let names = vocabulary::outcomes();
    if text == "all" || names.contains(&text) {
        Ok(text.into())
    } else {
        Err(format!("choose from all, {}", names.join(", ")))
    }
}

/// The fields that `status` and `jobs` share.
pub fn fields(name: &str, status: &Status) -> Value {
    let (spec, reading) = (&status.spec, status.reading());
    json!({
        "job": name, "kind": spec.kind, "sources": spec.sources, "target": spec.target, "selection": spec.selection,
        "state": status.standing().name(), "runner": status.runner, "cluster": status.cluster(), "pass": status.pass(), "updated": status.updated().map(|time| time.to_string()),
        "items_found": reading.expected.items, "bytes_found": reading.expected.bytes, "all_found": reading.all_found,
        "bytes_per_second": reading.bytes_per_second, "bwlimit": status.control.bwlimit, "max_rate": status.control.max_rate,
        "error": status.control.error, "lag_seconds": status.lag.map(|lag| lag.duration().as_secs_f64()),
        "backlog_bytes": status.lag.and_then(|lag| lag.backlog_bytes),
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
    let Found { status, .. } = args.job.open().await?;
    let folder = &status.folder;
    if !args.list.is_empty() {
        list(&status, &args.list, output).await?;
    }
    if !output.json {
        output.result(
            printable(&format!("{} {} {}", status.spec.kind, route(&status), status.spec.selection.join(" ")))
                .trim_end(),
        );
    }
    let by = status.holder().map(|runner| format!(" on {runner}")).unwrap_or_default();
    let headline =
        format!("{}{by}, pass {}: {}", status.standing().name(), status.pass(), progress::describe(&status.reading()));
    let mut fields = fields(&args.job.job.to_string(), &status);
    let unit = if vocabulary::is_of_tables(&status.spec) { "rows" } else { "requests" };
    let mut notes: Vec<_> = status.control.bwlimit.iter().map(|rate| format!("throttled to {rate}")).collect();
    notes.extend(
        status.control.max_rate.filter(|&rate| rate > 0.0).map(|rate| format!("throttled to {rate} {unit} a second")),
    );
    notes.extend(status.control.error.iter().map(|error| format!("error: {error}")));
    notes.extend(status.lag.map(|lag| {
        let backlog = lag.backlog_bytes.map(|bytes| format!(", with {} of log waiting", show_bytes(bytes)));
        format!("{} behind the source{}", job::units::show_duration(lag.duration()), backlog.unwrap_or_default())
    }));
    if vocabulary::is_of_tables(&status.spec) {
        super::table::add_to_status(&**folder, &mut notes, &mut fields).await?;
    }
    if let Some(plan) = Plan::read(&**folder).await? {
        let done = Plan::waves_done(&**folder).await?;
        let bytes: u64 =
            plan.waves.iter().filter(|wave| done.contains_key(&wave.number)).map(|wave| wave.amount.bytes).sum();
        notes.push(format!(
            "{} of {} waves verified, {} of {}",
            done.len(),
            plan.waves.len(),
            show_bytes(bytes),
            show_bytes(plan.tally.all.bytes)
        ));
        (fields["waves"], fields["waves_done"]) = (plan.waves.len().into(), done.len().into());
    }
    notes.iter().filter(|_| !output.json).for_each(|note| output.result(printable(note)));
    output.summary(&headline, status.totals(), fields);
    Ok(Exit::Done)
}

async fn list(status: &Status, outcomes: &[String], output: &Output) -> Result<()> {
    let (scratch, columns) = (tempfile::tempdir()?, vocabulary::columns(&status.spec));
    let receipts = status.latest_receipts(columns, scratch.path()).await?;
    let mut all = receipts.all();
    while let Some(receipt) = all.try_next().await? {
        match (outcomes.iter().any(|outcome| outcome == "all" || *outcome == receipt.outcome), output.json) {
            (true, true) => output.item_json(&receipt, columns),
            (true, false) => output.result(
                format!("{}\t{}\t{}", receipt.outcome, printable(&receipt.key), printable(&receipt.reason)).trim_end(),
            ),
            (false, _) => {}
        }
    }
    Ok(())
}
