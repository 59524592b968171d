use job::Report;
use objects::{CopyOptions, Filter, Outcome, Places, Purpose, Replace, Tuning, Warrant};
use store::{Error, Location, Result};

use crate::{
    options::{ItemArgs, LocationParser, RuleArgs},
    output::{Exit, Output},
    replay,
    running::{Conclusion, Running},
    session::{Session, SessionArgs},
};

#[derive(clap::Args)]
pub struct Args {
    /// The original
    #[arg(value_name = "SRC", value_parser = LocationParser)]
    source: Location,
    /// What is to match it
    #[arg(value_name = "DST", value_parser = LocationParser)]
    target: Location,
    /// Delete what is only in the target, if all else went well and the source is not empty
    #[arg(long)]
    delete: bool,
    /// Delete nothing if more than this many items are only in the target
    #[arg(long, value_name = "N", requires = "delete")]
    max_delete: Option<u64>,
    /// First copy here whatever is replaced or deleted
    #[arg(long, value_name = "LOCATION", value_parser = LocationParser)]
    backup_dir: Option<Location>,
    /// Leave a target that differs, unless the source is newer
    #[arg(long)]
    update: bool,
    /// Read what is already in the target, and trust no receipt or stored checksum
    #[arg(long)]
    deep: bool,
    /// Say what would be copied and deleted, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    each: ItemArgs,
    #[command(flatten)]
    pub session: SessionArgs,
}

pub async fn run(args: Args, output: &Output) -> Result<Exit> {
    if matches!(args.source, Location::Stream | Location::Web(_)) {
        return Err(
            Error::usage("sync needs a source that can be listed").hint("for a stream or a URL, use `cartage copy`")
        );
    }
    let (sources, rules) = (std::slice::from_ref(&args.source), RuleArgs::from(&args.each));
    let session = Session::new(&args.session, Places::direction(sources, false, &args.target), output)?;
    let mut route =
        session.route("sync", session.open_sources(sources, None).await?, &args.target, &rules, Vec::new()).await?;
    route.command = replay::this_command([]);
    let mut tuning = session.tuning(&rules, None);
    if let Some(location) = &args.backup_dir {
        tuning = Tuning { backup: Some(route.targets[0].backup(location, &session.target).await?), ..tuning };
    }
    let options = CopyOptions {
        replace: if args.update { Replace::IfNewer } else { Replace::Always },
        deep: args.deep,
        dry_run: args.dry_run,
        hash: args.each.hash,
        finds_extras: args.delete,
        ..CopyOptions::default()
    };
    let work =
        session.work(route.targets.clone(), args.session.filters.filter()?, Purpose::Copy(options), tuning.clone())?;
    if let Some(exit) = session.hand_over(&route, &work).await? {
        return Ok(exit);
    }
    let mut running = Running::open(&session, &route, args.dry_run).await?;
    let conclusion = async {
        let mut report = running.run(work).await?;
        let warrant = Warrant::grant(&running.job, &report, &route.targets[0], args.max_delete, args.dry_run).await;
        if let Ok(Some(warrant)) = warrant.as_ref().map(|warrant| warrant.filter(|_| !args.dry_run)) {
            let pruning = session.work(route.targets.clone(), Filter::default(), Purpose::Prune(warrant), tuning)?;
            let Report { ending, totals, .. } = running.run(pruning).await?;
            report.totals.outcomes.remove(Outcome::Extra.name());
            report.totals.merge(&totals);
            report.ending = ending;
        }
        running.print_items(&report).await?;
        let refusal = warrant.err().inspect(|error| output.error(error));
        Ok(Conclusion { has_other_problems: refusal.is_some(), ..report.into() })
    };
    let conclusion = conclusion.await;
    running.finish(conclusion).await
}
