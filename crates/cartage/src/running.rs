//! A job that this process owns, from its opening to its summary.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use futures_util::TryStreamExt;
use job::{Control, Ending, Job, Receipt, Report, RunOptions, Status, Totals, units::show_duration};
use objects::{COLUMNS, ObjectJob, Outcome, Purpose, Tuning};
use serde_json::{Value, json};
use store::{ErrorKind, Location, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    fleet::Role,
    monitoring,
    output::{Exit, Output, printable, show_amount},
    progress,
    session::{Route, Session},
};

pub struct Running<'a> {
    pub job: Job,
    pub options: RunOptions,
    pub name: String,
    output: &'a Output,
    role: &'a Role,
    _metrics: Option<AbortOnDropHandle<()>>,
    is_verify: bool,
    /// A dry run consults the job's receipts, but keeps its own in a folder that is thrown away.
    scratch: Option<tempfile::TempDir>,
    signal: Arc<OnceLock<u8>>,
    started: Instant,
}

/// How a command ended, in one or more passes.
pub struct Conclusion {
    pub ending: Ending,
    pub totals: Totals,
    /// Further fields for the JSON summary.
    pub extra: Value,
    /// Whether something went wrong that `totals` do not show.
    pub has_other_problems: bool,
}

impl From<Report> for Conclusion {
    fn from(report: Report) -> Self {
        Self { ending: report.ending, totals: report.totals, extra: json!({}), has_other_problems: false }
    }
}

impl<'a> Running<'a> {
    pub async fn open(session: &Session<'a>, route: &Route, is_dry: bool) -> Result<Self> {
        let (started, output, mut folder) = (Instant::now(), session.output, route.folder.clone());
        let mut options = RunOptions::new(session.pacer.clone());
        let scratch = is_dry.then(tempfile::tempdir).transpose()?;
        if let Some(scratch) = &scratch {
            options.history = Status::read(folder).await?.map(|status| Arc::new(status.receipts(COLUMNS)));
            folder = session.job_access().open(&Location::Local(scratch.path().into())).await?;
        }
        let role = &session.args.run.role;
        let signal = match role {
            Role::Coordinate(charge) => {
                (options.fleet, options.interrupt) = (Some(charge.fleet.clone()), charge.leave.child_token());
                Arc::default()
            }
            _ => watch_signals(options.interrupt.clone())?,
        };
        let _metrics = monitoring::serve_metrics(session, &folder).await?;
        let log = output.clone();
        options.on_reason = Arc::new(move |receipt| {
            if matches!(Outcome::from_name(&receipt.outcome), Some(Outcome::Failed | Outcome::Conflict | Outcome::Kept))
            {
                log.log(&format!("{}: {}: {}", receipt.outcome, receipt.key, receipt.reason));
            }
        });
        let job = match role {
            Role::Coordinate(charge) => charge.take_job(route).await?,
            _ => session.open_job(route, folder).await?,
        };
        session.source.context.own_scratch(job.id());
        if job.is_interrupted() && !output.quiet {
            output.note(&format!("resuming {}", route.name));
        }
        Ok(Self {
            job,
            options,
            name: route.name.clone(),
            output,
            role,
            _metrics,
            is_verify: route.spec.kind == "verify",
            scratch,
            signal,
            started,
        })
    }

    pub async fn run(&mut self, work: Arc<ObjectJob>) -> Result<Report> {
        let read = || self.options.progress.read();
        progress::show_while(self.output, read, work.run_in(&mut self.job, self.options.clone())).await
    }

    pub async fn run_and_list(&mut self, work: Arc<ObjectJob>) -> Result<Report> {
        let report = self.run(work).await?;
        self.print_items(&report).await.map(|()| report)
    }

    /// From the receipts, so that each item comes once and in order, however often the job was interrupted.
    pub async fn print_items(&self, report: &Report) -> Result<()> {
        let line = |receipt: &Receipt| match Outcome::from_name(&receipt.outcome)? {
            outcome if self.is_verify => Some(format!("{} {}", outcome.mark()?, printable(&receipt.key))),
            Outcome::WouldCopy => Some(format!("would copy {}", printable(&receipt.key))),
            Outcome::WouldRelease | Outcome::WouldDelete => Some(format!("would delete {}", printable(&receipt.key))),
            _ => None,
        };
        let has_line = |outcome: &String| line(&Receipt { outcome: outcome.clone(), ..Receipt::default() }).is_some();
        if !matches!(report.ending, Ending::Finished)
            || !self.output.json && !report.totals.outcomes.keys().any(has_line)
        {
            return Ok(());
        }
        self.for_each_receipt(report, |receipt| match self.output.json {
            true => self.output.item_json(&receipt, COLUMNS),
            false => line(&receipt).into_iter().for_each(|line| self.output.result(line)),
        })
        .await
    }

    /// Those that the totals of a finished pass count.
    pub async fn for_each_receipt(&self, report: &Report, mut visit: impl FnMut(Receipt)) -> Result<()> {
        let receipts = self.job.receipts(COLUMNS);
        receipts
            .since_pass(report.counted_from_pass)
            .try_for_each(|receipt| std::future::ready((visit(receipt), Ok(())).1))
            .await
    }

    /// For a command that is one pass of work.
    pub async fn run_once(session: &Session<'a>, route: &Route, purpose: Purpose, tuning: Tuning) -> Result<Exit> {
        let is_dry = purpose.is_dry();
        let work = session.work(route.targets.clone(), session.args.filters.filter()?, purpose, tuning)?;
        if let Some(exit) = session.hand_over(route, &work).await? {
            return Ok(exit);
        }
        let mut running = Self::open(session, route, is_dry).await?;
        let conclusion = running.run_and_list(work).await.map(Into::into);
        running.finish(conclusion).await
    }

    /// Prints the summary, and lets go of the job whatever happened.
    pub async fn finish(self, conclusion: Result<Conclusion>) -> Result<Exit> {
        if let Role::Coordinate(charge) = self.role {
            let is_finished = conclusion.as_ref().is_ok_and(|conclusion| matches!(conclusion.ending, Ending::Finished));
            if let Err(error) = charge.conclude(&self.job, is_finished).await {
                // If the lease cannot be given back, it runs out.
                return self.job.close().await.or(Ok(())).and(Err(error));
            }
        }
        if let Err(error) | Ok(Conclusion { ending: Ending::Halted(error) | Ending::Incomplete(error), .. }) =
            &conclusion
        {
            Control::note_error(&**self.job.folder(), error).await;
        }
        // A mistyped source should not leave a job behind, unless its folder is the only way to tell its user.
        let has_failed =
            conclusion.as_ref().ok().is_none_or(|conclusion| matches!(conclusion.ending, Ending::Incomplete(_)));
        let is_stillborn = has_failed
            && matches!(self.role, Role::User)
            && self.job.is_blank()
            && !objects::plan::Plan::is_begun(&**self.job.folder()).await
            && !crate::commands::table::is_begun(&**self.job.folder()).await;
        let exit = conclusion.map(|conclusion| self.summarise(conclusion, is_stillborn));
        if let Err(error) = if is_stillborn { self.job.remove().await } else { self.job.close().await } {
            self.output.note(&format!("warning: cannot let go of the job: {error}"));
        }
        exit
    }

    fn summarise(
        &self,
        Conclusion { ending, totals, mut extra, has_other_problems }: Conclusion,
        is_stillborn: bool,
    ) -> Exit {
        let (state, exit) = match (&ending, self.signal.get()) {
            (Ending::Finished, _) => {
                ("finished", if has_other_problems { Exit::Problems } else { Exit::of_totals(&totals) })
            }
            (Ending::Interrupted, Some(&signal)) => ("interrupted", Exit::Signal(signal)),
            (Ending::Interrupted, None) => ("stopped", Exit::Resumable),
            (Ending::Halted(error), _) if !error.is(ErrorKind::Usage) => ("stopped", Exit::Resumable),
            (Ending::Halted(error) | Ending::Incomplete(error), _) => ("incomplete", Exit::of_error(error)),
        };
        if let Ending::Halted(error) | Ending::Incomplete(error) = &ending {
            self.output.error(error);
        }
        let is_dry = self.scratch.is_some();
        if matches!(exit, Exit::Resumable | Exit::Signal(_))
            || state == "incomplete" && exit != Exit::Usage && !is_stillborn && !is_dry
        {
            self.output.note("Run the same command again to go on.");
        }
        let what = if is_dry { "dry run, nothing changed".into() } else { format!("job {}", self.name) };
        let (amount, elapsed) = (show_amount(totals.amount()), self.started.elapsed());
        let mut fields = json!({ "job": self.name, "state": state, "dry_run": is_dry, "seconds": elapsed.as_millis() as f64 / 1000.0 });
        fields.as_object_mut().zip(extra.as_object_mut()).into_iter().for_each(|(fields, extra)| fields.append(extra));
        self.output.summary(&format!("{state}: {amount} in {} ({what})", show_duration(elapsed)), &totals, fields);
        exit
    }
}

/// The first signal stops the job in good order. A second ends the process, which a job also survives.
pub fn watch_signals(interrupt: CancellationToken) -> Result<Arc<OnceLock<u8>>> {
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
