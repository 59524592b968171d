use std::sync::Arc;

use job::{Job, Status, units::show_count};
use serde_json::json;
use store::{Context, Result, Store, Time, local::Local};

use super::status::{fields, route};
use crate::{
    job_folders,
    output::{Exit, Output, with_totals},
    units::{Cutoff, parse_cutoff},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Delete finished jobs, with their receipts
    Prune {
        /// Only those last run before this age or date
        #[arg(long, value_name = "AGE|DATE", default_value = "30d", value_parser = parse_cutoff)]
        older: Cutoff,
        /// Stopped jobs too; their partial files and open uploads stay where they are
        #[arg(long)]
        stopped: bool,
        /// Say which would go, and delete none
        #[arg(long)]
        dry_run: bool,
    },
}

struct Found {
    name: String,
    folder: Arc<dyn Store>,
    status: Status,
}

pub async fn run(args: Args, output: &Output) -> Result<Exit> {
    let (mut jobs, exit) = find_all(output).await?;
    let mut heading = "";
    if let Some(Action::Prune { older, stopped, dry_run }) = &args.action {
        let is_old = |status: &Status| status.updated().is_some_and(|time| Time::from(time) < older.time);
        jobs.retain(|job| {
            !job.status.standing().is_active() && (job.status.is_finished() || *stopped) && is_old(&job.status)
        });
        // Only its folder knows what it keeps in its databases, such as a slot that fills a disk.
        for Found { name, .. } in
            jobs.extract_if(.., |job| job.status.spec.kind == "table-copy" && !job.status.is_finished())
        {
            output.note(&format!("{name} is kept; end it with `cartage table abandon {name}`"));
        }
        for Found { folder, status, .. } in jobs.iter().filter(|_| !dry_run) {
            Job::open(folder.clone(), status.spec.clone()).await?.remove().await?;
        }
        heading = if *dry_run { "would delete " } else { "deleted " };
    }
    let width = jobs.iter().map(|job| job.name.len()).max().unwrap_or_default();
    for Found { name, status, .. } in &jobs {
        if output.json {
            let mut line = with_totals(fields(name, status), status.totals());
            line["type"] = "job".into();
            output.result(line);
            continue;
        }
        let updated = status.updated().map(|time| time.strftime("%F %RZ").to_string()).unwrap_or_default();
        let outcomes: Vec<_> = status
            .totals()
            .outcomes
            .iter()
            .map(|(outcome, amount)| format!("{} {outcome}", show_count(amount.items)))
            .collect();
        output.result(format_args!(
            "{heading}{name:width$}  {:8}  {updated:17}  {}  ({})",
            status.standing().name(),
            route(status),
            outcomes.join(", ")
        ));
    }
    if output.json {
        let action = match args.action {
            Some(Action::Prune { dry_run, .. }) => {
                if dry_run {
                    "would-delete"
                } else {
                    "deleted"
                }
            }
            None => "listed",
        };
        output.result(json!({ "type": "summary", "items": jobs.len(), "outcomes": { action: jobs.len() } }));
    } else if jobs.is_empty() {
        output.note(&match args.action {
            Some(Action::Prune { older, .. }) => {
                format!("No finished job is older than {} (see --older).", older.typed)
            }
            None => "There are no jobs yet.".into(),
        });
    }
    Ok(exit)
}

/// Oldest first. One damaged job does not hide the others.
async fn find_all(output: &Output) -> Result<(Vec<Found>, Exit)> {
    let (mut jobs, mut exit) = (Vec::new(), Exit::Done);
    for entry in std::fs::read_dir(job_folders::home()?).into_iter().flatten() {
        let entry = entry?;
        let folder: Arc<dyn Store> = Arc::new(Local::open(&entry.path(), false, &Context::default())?);
        match Status::read(folder.clone()).await {
            Ok(status) => jobs.extend(status.map(|status| Found {
                name: entry.file_name().to_string_lossy().into(),
                folder,
                status,
            })),
            Err(error) => {
                output.error(&error);
                exit = Exit::Problems;
            }
        }
    }
    jobs.sort_by_key(|job| job.status.updated());
    Ok((jobs, exit))
}
