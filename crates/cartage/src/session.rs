//! What `copy` and `verify` share: their options, and running a job from its folder to its summary.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use futures_util::TryStreamExt;
use job::{
    Ending, Job, Receipt, Report, RunOptions, Spec, Status,
    pace::{Direction, Pacer},
};
use objects::{Access, COLUMNS, ObjectJob, Origin, Outcome, Places, Purpose, Tuning, UrlList};
use serde_json::json;
use store::{ErrorKind, Location, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{
    job_folders,
    options::{FilterArgs, JobStoreArgs, LimitArgs, LocationParser, StoreArgs, WebArgs},
    output::{Exit, Output, printable, show_amount},
    progress, runtimes,
    units::show_duration,
};

#[derive(clap::Args)]
pub struct SessionArgs {
    /// Keep the job in this folder or bucket prefix [default: under $XDG_STATE_HOME/cartage]
    #[arg(long, value_name = "LOCATION", value_parser = LocationParser, help_heading = "Job")]
    job: Option<Location>,
    #[command(flatten)]
    job_store: JobStoreArgs,
    #[command(flatten)]
    filters: FilterArgs,
    #[command(flatten)]
    stores: StoreArgs,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    web: WebArgs,
}

pub struct Session<'a> {
    args: &'a SessionArgs,
    output: &'a Output,
    pub pacer: Arc<Pacer>,
    pub source: Access,
    target: Access,
}

/// What to do, beyond the options that all jobs share.
pub struct Order {
    pub origins: Vec<Origin>,
    pub target: Location,
    pub purpose: Purpose,
    pub merge: bool,
    pub part_size: Option<u64>,
}

impl<'a> Session<'a> {
    pub fn new(args: &'a SessionArgs, direction: Direction, output: &'a Output) -> Result<Self> {
        let pacer = args.limits.pacer(direction, output);
        let context = args.limits.context(&pacer);
        Ok(Self { args, output, pacer, source: args.stores.source(&context)?, target: args.stores.target(&context)? })
    }

    pub async fn open_sources(&self, locations: &[Location]) -> Result<Vec<Origin>> {
        let web = &self.args.web;
        let (mut origins, mut urls) = (Vec::new(), Vec::new());
        for location in locations {
            match location {
                Location::Web(url) => urls.push(url.clone()),
                _ => origins.push(Origin::open(location, &self.source).await?),
            }
        }
        if !urls.is_empty() {
            origins.push(Origin::list(UrlList::of_urls(
                &urls,
                web.naming(),
                web.access()?,
                web.limits(),
                &self.source.context,
            )?));
        }
        Ok(origins)
    }

    pub async fn open_list(&self, list: &Location) -> Result<Origin> {
        let web = &self.args.web;
        Ok(Origin::list(UrlList::read(list, &self.source, web.naming(), web.access()?, web.limits()).await?))
    }

    pub async fn run(&self, order: Order) -> Result<Exit> {
        let (started, args) = (Instant::now(), self.args);
        let filter = args.filters.filter()?;
        let mut places = Places::new(order.origins, &order.target, &self.target, order.merge).await?;
        let spec = self.spec(&places, order.purpose, order.merge);
        let is_dry = matches!(order.purpose, Purpose::Copy(options) if options.dry_run);
        let (name, location) = match &args.job {
            Some(location) => (location.to_string(), job_folders::find(location)),
            None => (spec.default_name(), Location::Local(job_folders::home()?.join(spec.default_name()))),
        };
        let access = args.job_store.access(args.limits.unpaced_context(), &self.target.s3);
        let mut folder = access.open(&location).await?;
        places.set_job_folder(folder.address())?;
        let tuning = Tuning {
            memory_bytes: args.limits.memory,
            part_size_bytes: order.part_size,
            bulk_runtime: runtimes::bulk(),
        };
        let work = ObjectJob::new(places, filter, order.purpose, tuning, self.pacer.clone())?;

        let mut options = RunOptions::new(self.pacer.clone());
        // A dry run consults the job's receipts, but keeps its own in a folder that is thrown away.
        let scratch = is_dry.then(tempfile::tempdir).transpose()?;
        if let Some(scratch) = &scratch {
            options.history = Status::read(folder).await?.map(|status| Arc::new(status.receipts(COLUMNS)));
            folder = access.open(&Location::Local(scratch.path().into())).await?;
        } else if args.job.is_none() {
            job_folders::create_home()?;
        }
        let signal = watch_signals(options.interrupt.clone())?;
        let output = self.output.clone();
        options.on_reason = Arc::new(move |receipt| {
            if Outcome::from_name(&receipt.outcome)
                .is_some_and(|outcome| matches!(outcome, Outcome::Failed | Outcome::Conflict))
            {
                output.log(&format!("{}: {}: {}", receipt.outcome, receipt.key, receipt.reason));
            }
        });

        let mut job = Job::open(folder, spec).await?;
        if job.is_interrupted() && !self.output.quiet {
            self.output.note(&format!("resuming {name}"));
        }
        let progress = options.progress.clone();
        // A mistyped source should not leave a job behind.
        let mut is_stillborn = false;
        let exit = async {
            let report = progress::show_while(self.output, &progress, work.run_in(&mut job, options)).await?;
            self.print_items(&job, &report, order.purpose).await?;
            let (state, exit) = self.explain(&report, signal.get().copied());
            is_stillborn = matches!(report.ending, Ending::Incomplete(_)) && job.is_blank();
            if !matches!(report.ending, Ending::Finished) && !is_stillborn && !is_dry {
                self.output.note("Run the same command again to go on.");
            }
            let what = if is_dry { "dry run, nothing changed".into() } else { format!("job {name}") };
            let headline = format!(
                "{state}: {} in {} ({what})",
                show_amount(report.totals.amount()),
                show_duration(started.elapsed())
            );
            let extra = json!({ "job": name, "state": state, "dry_run": is_dry, "seconds": started.elapsed().as_millis() as f64 / 1000.0 });
            self.output.summary(&headline, &report.totals, extra);
            Ok(exit)
        };
        let exit = exit.await;
        if let Err(error) = if is_stillborn { job.remove().await } else { job.close().await } {
            self.output.note(&format!("warning: cannot release the job: {error}"));
        }
        exit
    }

    fn spec(&self, places: &Places, purpose: Purpose, merge: bool) -> Spec {
        let (sources, target) = places.describe();
        let is_deep = matches!(purpose, Purpose::Verify { deep: true });
        let flags = [("--merge", merge), ("--follow-links", self.args.stores.follow_links), ("--deep", is_deep)];
        let mut selection = self.args.filters.selection();
        selection.extend(
            flags
                .into_iter()
                .filter(|(_, is_set)| *is_set)
                .map(|(flag, _)| flag.into())
                .chain(self.args.web.selection()),
        );
        Spec {
            kind: if matches!(purpose, Purpose::Copy(_)) { "copy" } else { "verify" }.into(),
            sources,
            target,
            selection,
        }
    }

    /// From the receipts, so that each item comes once and in order, however often the job was interrupted.
    async fn print_items(&self, job: &Job, report: &Report, purpose: Purpose) -> Result<()> {
        let line = |receipt: &Receipt| match (Outcome::from_name(&receipt.outcome)?, purpose) {
            (outcome, Purpose::Verify { .. }) => Some(format!("{} {}", outcome.mark()?, printable(&receipt.key))),
            (Outcome::WouldCopy, _) => Some(format!("would copy {}", printable(&receipt.key))),
            _ => None,
        };
        let has_lines = report
            .totals
            .outcomes
            .keys()
            .any(|outcome| line(&Receipt { outcome: outcome.clone(), ..Receipt::default() }).is_some());
        if !matches!(report.ending, Ending::Finished) || !self.output.json && !has_lines {
            return Ok(());
        }
        let receipts = job.receipts(COLUMNS);
        let mut all = receipts.all();
        while let Some(receipt) = all.try_next().await? {
            match (receipt.stamp.pass >= report.counted_from_pass, self.output.json) {
                (true, true) => self.output.item_json(&receipt),
                (true, false) => line(&receipt).into_iter().for_each(|line| self.output.result(line)),
                (false, _) => {}
            }
        }
        Ok(())
    }

    fn explain(&self, report: &Report, signal: Option<u8>) -> (&'static str, Exit) {
        match &report.ending {
            Ending::Finished => ("finished", Exit::of_totals(&report.totals)),
            Ending::Interrupted => ("interrupted", signal.map_or(Exit::Resumable, Exit::Signal)),
            Ending::Halted(error) | Ending::Incomplete(error) => {
                self.output.error(error);
                match report.ending {
                    Ending::Halted(_) if !error.is(ErrorKind::Usage) => ("stopped", Exit::Resumable),
                    _ => ("incomplete", Exit::of_error(error)),
                }
            }
        }
    }
}

/// The first signal stops the job in good order. A second ends the process, which a job also survives.
fn watch_signals(interrupt: CancellationToken) -> Result<Arc<OnceLock<u8>>> {
    let first = Arc::new(OnceLock::new());
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signals, first, interrupt) = (signal(kind)?, first.clone(), interrupt.clone());
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                if first.set(kind.as_raw_value() as u8).is_err() {
                    std::process::exit(128 + kind.as_raw_value());
                }
                interrupt.cancel();
            }
        });
    }
    Ok(first)
}
