//! `release`, and `move`, which is a copy and then a release.

use job::{Ending, Report, pace::Direction, units::show_bytes};
use objects::{Filter, Outcome, Purpose, ReleaseOptions};
use serde_json::json;
use store::{Error, Location, Result};

use super::copy;
use crate::{
    job_folders::Found,
    options::{JobStoreArgs, LimitArgs, LocationParser, RunArgs, StoreArgs},
    output::{Exit, Output, show_amount, with_totals},
    replay::{self, Settings},
    running::{Conclusion, Running},
    session::{Route, Session},
    units::{Cutoff, parse_cutoff},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Deleting")]
struct DeletionArgs {
    /// Delete only sources that were first proven at least this long ago
    #[arg(long, value_name = "AGE", value_parser = parse_cutoff)]
    after: Option<Cutoff>,
    /// Your word that nothing writes to the source; needed where it has neither versions nor conditional deletion
    #[arg(long)]
    source_idle: bool,
    /// Also delete sources that went through a --transform of your own, which may have lost something
    #[arg(long)]
    lossy: bool,
}

impl DeletionArgs {
    fn options(&self, dry_run: bool) -> ReleaseOptions {
        ReleaseOptions {
            proven_before: self.after.as_ref().map(|cutoff| cutoff.time),
            source_idle: self.source_idle,
            lossy: self.lossy,
            dry_run,
        }
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// A name from `cartage jobs`, or the location that --job gave
    #[arg(value_parser = LocationParser)]
    pub job: Location,
    /// Say what would be deleted, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    deletion: DeletionArgs,
    #[command(flatten)]
    job_store: JobStoreArgs,
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    stores: StoreArgs,
    #[command(flatten)]
    limits: LimitArgs,
}

#[derive(clap::Args)]
#[group(id = "move")]
pub struct MoveArgs {
    #[command(flatten)]
    pub copy: copy::Args,
    #[command(flatten)]
    deletion: DeletionArgs,
}

pub async fn run_move(args: MoveArgs, output: &Output) -> Result<Exit> {
    let options = args.deletion.options(args.copy.dry_run);
    if args.copy.transforms.runs_a_command() && !options.lossy {
        return Err(Error::usage("cartage cannot show that your --transform loses nothing")
            .hint("pass --lossy to delete the sources all the same"));
    }
    copy::run(args.copy, Some(options), output).await
}

pub async fn run(args: Args, output: &Output) -> Result<Exit> {
    let Found { location, status } =
        Found::open(&args.job, &args.job_store, Some((&args.stores, &args.limits))).await?;
    let settings =
        Settings::of(&status, None, location, (&args.stores, &args.limits, &args.job_store, &args.run)).await?;
    let session = Session::new(&settings.session, Direction::Down, output)?;
    let route = Route { passing_command: replay::this_command([]), ..settings.route(&session, &status).await? };
    let options = args.deletion.options(args.dry_run);
    if status.pass() == 0 {
        return Err(Error::failed("the job has copied nothing yet"));
    }
    let work = work(&session, &route, options)?;
    if let Some(exit) = session.hand_over(&route, &work).await? {
        return Ok(exit);
    }
    let mut running = Running::open(&session, &route, args.dry_run).await?;
    let conclusion = async {
        check(&session, &route, &running, Some(options)).await?;
        let report = running.run_and_list(work).await?;
        let still_billed_bytes = still_billed(&route, &report, output).await;
        Ok(Conclusion { extra: json!({ "still_billed_bytes": still_billed_bytes }), ..report.into() })
    };
    let conclusion = conclusion.await;
    running.finish(conclusion).await
}

fn work(session: &Session<'_>, route: &Route, options: ReleaseOptions) -> Result<std::sync::Arc<objects::ObjectJob>> {
    session.work(
        route.targets.clone(),
        Filter::default(),
        Purpose::Release(options),
        session.tuning(&Default::default(), None),
    )
}

/// A move that could not delete should say so before it copies.
pub async fn check(
    session: &Session<'_>,
    route: &Route,
    running: &Running<'_>,
    options: Option<ReleaseOptions>,
) -> Result<()> {
    // The job remembers only its copy, and to resume that would drop the release unnoticed.
    if options.is_none() && replay::is_under_way() && objects::ObjectJob::is_in_mid_release(&running.job).await? {
        return Err(Error::usage("the job was stopped during a release").hint("run `cartage release` again"));
    }
    let Some(options) = options else { return Ok(()) };
    if session.args.stores.follow_links {
        return Err(Error::usage("a job that follows links cannot delete its sources, which may lie anywhere"));
    }
    route.targets[0].check_releasable(&options).await
}

/// The outcomes of a move are those of its copy, and those of its release go beside them.
pub async fn after_copy(
    session: &Session<'_>,
    route: &Route,
    running: &mut Running<'_>,
    mut copied: Conclusion,
    options: Option<ReleaseOptions>,
) -> Result<Conclusion> {
    let Some(options) = options.filter(|options| !options.dry_run && matches!(copied.ending, Ending::Finished)) else {
        return Ok(copied);
    };
    let (report, output) = (running.run(work(session, route, options)?).await?, session.output);
    if !output.json {
        output.summary(&format!("sources: {}", show_amount(report.totals.amount())), &report.totals, json!({}));
    }
    copied.extra["release"] = with_totals(json!({}), &report.totals);
    copied.extra["still_billed_bytes"] = still_billed(route, &report, output).await.into();
    Ok(Conclusion {
        ending: report.ending,
        has_other_problems: Exit::of_totals(&report.totals) != Exit::Done,
        ..copied
    })
}

async fn still_billed(route: &Route, report: &Report, output: &Output) -> u64 {
    let released = report.totals.outcomes.get(Outcome::Released.name()).map_or(0, |amount| amount.bytes);
    if released == 0 || !route.targets[0].keeps_old_versions().await {
        return 0;
    }
    if !output.json {
        output.result(format_args!(
            "The source keeps versions, so it still bills for {} until a lifecycle rule expires them.",
            show_bytes(released)
        ));
    }
    released
}
