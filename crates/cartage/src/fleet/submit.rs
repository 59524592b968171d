//! Giving a job to a cluster, and following it there.

use std::{cell::Cell, convert::Infallible, path::PathBuf, time::Duration};

use job::{
    Command, Reading, Status,
    fleet::{Ended, Submission},
};
use objects::{Access, Places};
use serde_json::json;
use store::{Error, Location, Result, Store};
use tokio_util::sync::CancellationToken;

use super::{
    Role, Whereabouts,
    temporal::{self, Progress},
    transcript,
};
use crate::{
    job_folders::{self, Found, JobArgs},
    monitoring,
    output::{Exit, Output},
    progress, replay,
    running::watch_signals,
    session::{Route, Session},
};

/// How soon the job's end is first looked for, and how seldom at last.
const POLL_INTERVALS: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(500)];
const STATUS_INTERVAL: Duration = Duration::from_secs(2);

impl Session<'_> {
    /// Returns how the command ends, if a cluster is to run it. `written` are the folders on a disk that it writes to.
    pub async fn submit(&self, route: &Route, is_dry: bool, written: Vec<PathBuf>) -> Result<Option<Exit>> {
        let (run, output) = (&self.args.run, self.output);
        let (Some(address), Role::User) = (&run.cluster, &run.role) else { return Ok(None) };
        if is_dry {
            output.note("A dry run changes nothing, so it runs here.");
            return Ok(None);
        }
        let status = Status::read(route.folder.clone()).await?;
        let remembered = status.as_ref().and_then(|status| status.command.clone()).filter(|_| replay::is_under_way());
        let command = route.command.clone().or(route.passing_command.clone()).or(remembered).ok_or_else(|| {
            Error::usage("workers read the command from the job's folder, so it can name no stream, no program and no URL that may be secret")
                .hint("put such URLs in a list, or run it without --cluster")
        })?;
        let cluster = temporal::connect(address).await?;
        let _metrics = monitoring::serve_metrics(self, &route.folder).await?;
        let open = status.and_then(|status| status.submission).filter(|submission| submission.ending.is_none());
        let is_closed = async |open: &Submission| {
            open.cluster == *address && cluster.progress(&open.id).await.is_ok_and(|it| it == Progress::Closed)
        };
        let (submission, is_new) = match open {
            Some(open) if !is_closed(&open).await => {
                if open.spec != route.spec || !is_same(&open.command, &command) {
                    return Err(Error::failed(format!("{} is running another command for this job", open.cluster))
                        .hint(format!("follow it with `cartage attach {}`, or stop it first", route.name)));
                }
                output.note(&format!("attached to {}", route.name));
                (open, false)
            }
            _ => (self.store_submission(route, address, command, written).await?, true),
        };
        let job =
            Whereabouts::write(&submission.id, &job_folders::absolute(route.location.clone())?, self.job_access())?;
        match cluster.submit(&submission.id, job.clone(), submission.patience).await {
            Err(error) if is_new => {
                return submission.end(&*route.folder, Exit::Problems.status()).await.and(Err(error));
            }
            Err(error) => output.note(&format!("warning: {error}")),
            Ok(()) => {}
        }
        if run.detach {
            return Ok(Some(detached(&route.name, "submitted", Exit::Done, output)));
        }
        Attachment { name: &route.name, folder: &*route.folder, submission, job, output }.follow().await.map(Some)
    }

    async fn store_submission(
        &self,
        route: &Route,
        address: &str,
        command: Command,
        mut folders: Vec<PathBuf>,
    ) -> Result<Submission> {
        if matches!(route.location, Location::Local(_)) && !self.output.quiet {
            self.output
                .note("The job's folder is on a disk, so only workers that have it at the same path can take part.");
        }
        let job = self.open_job(route, route.folder.clone()).await?;
        let stored = async {
            // Only a folder that exists can be told from another machine's.
            folders.iter().try_for_each(|path| {
                std::fs::create_dir_all(path).map_err(|error| Error::from(error).at(path.display()))
            })?;
            folders.extend(
                route
                    .targets
                    .iter()
                    .filter_map(Places::target_folder)
                    .chain(route.targets.iter().take(1).flat_map(Places::source_folders)),
            );
            folders.sort();
            folders.dedup();
            transcript::erase(&*route.folder).await?;
            Submission::make(&job, route.spec.clone(), address.into(), command, folders, self.args.run.worker_timeout)
                .await
        };
        let stored = stored.await;
        job.close().await.and(stored)
    }
}

/// But for the options that only say how to wait.
fn is_same(one: &Command, other: &Command) -> bool {
    let words = |command: &Command| {
        let counts = |word: &&String| !matches!(word.as_str(), "--detach" | "--quiet" | "-q");
        command.arguments.iter().filter(counts).cloned().collect::<Vec<_>>()
    };
    words(one) == words(other)
}

fn detached(name: &str, state: &str, exit: Exit, output: &Output) -> Exit {
    match output.json {
        true => output
            .result(json!({ "type": "summary", "job": name, "state": state, "items": 0, "bytes": 0, "outcomes": {} })),
        false => output.result(format_args!("{state}: job {name}")),
    }
    output.note(&match exit {
        Exit::Resumable => format!("It was taken from the cluster. `cartage status {name}` shows how it stands."),
        _ => format!(
            "The cluster goes on with it. Follow it with `cartage attach {name}`, or end it with `cartage stop {name}`."
        ),
    });
    exit
}

pub async fn attach(args: JobArgs, output: &Output) -> Result<Exit> {
    let Found { location, status } = args.open().await?;
    let submission = status.submission.clone().ok_or_else(|| {
        Error::failed("the job has never been given to a cluster").hint("`cartage status` shows how it stands")
    })?;
    if output.json && !replay::prints_json(&submission.command) {
        return Err(Error::usage("the job was submitted without --json").hint("use `cartage status --json`"));
    }
    let access = args.job_store.access(Default::default(), &Access::default());
    let (job, name) = (Whereabouts::write(&submission.id, &location, access)?, args.job.to_string());
    let output = &Output::new(replay::prints_json(&submission.command), output.quiet);
    let exit = Attachment { name: &name, folder: &*status.folder, submission, job, output }.follow().await;
    output.flush();
    exit
}

struct Attachment<'a> {
    name: &'a str,
    folder: &'a dyn Store,
    submission: Submission,
    /// Its whereabouts, in case Temporal must be told again.
    job: String,
    output: &'a Output,
}

impl Attachment<'_> {
    async fn follow(&self) -> Result<Exit> {
        let (interrupt, reading, folder) = (CancellationToken::new(), Cell::new(Reading::default()), self.folder);
        let signal = watch_signals(interrupt.clone())?;
        let play = async {
            let (mut next, mut delay) = (0, POLL_INTERVALS[0]);
            loop {
                let look = async {
                    let found = Submission::read(folder).await?.filter(|found| found.id == self.submission.id);
                    transcript::play(folder, &self.submission, &mut next, self.output).await?;
                    Result::<_>::Ok(found.map_or(Some(Ended::Withdrawn), |found| found.ending))
                };
                match look.await {
                    Ok(Some(ending)) => return ending,
                    Ok(None) => {}
                    Err(error) => self.output.log(&format!("warning: {error}")),
                }
                tokio::time::sleep(delay).await;
                delay = delay.mul_f32(1.1).min(POLL_INTERVALS[1]);
            }
        };
        let wait = async {
            tokio::select! {
                ending = play => Ok(Some(ending)),
                () = interrupt.cancelled() => Ok(None),
                failed = self.watch(&reading) => failed.map(|never| match never {}),
            }
        };
        Ok(match progress::show_while(self.output, || reading.get(), wait).await? {
            Some(Ended::Exited(status)) => Exit::of_status(status),
            Some(Ended::Withdrawn) => detached(self.name, "stopped", Exit::Resumable, self.output),
            None => {
                detached(self.name, "detached", Exit::Signal(signal.get().copied().unwrap_or_default()), self.output)
            }
        })
    }

    /// Keeps `reading` fresh, and while no worker has the job finds out why.
    async fn watch(&self, reading: &Cell<Reading>) -> Result<Infallible> {
        let mut told = String::new();
        loop {
            tokio::time::sleep(STATUS_INTERVAL).await;
            // The same trouble meets whoever waits for the job's end, and is reported there.
            transcript::last_reading(self.folder, &self.submission)
                .await
                .into_iter()
                .for_each(|last| reading.set(last));
            if !job::runner_of(self.folder).await.is_ok_and(|runner| runner.is_none()) {
                continue;
            }
            let why = match self.ask_temporal().await {
                Ok(Progress::Closed) if self.submission.is_open(self.folder).await? => {
                    return Err(Error::failed("the job's workflow was ended in Temporal")
                        .hint("run the command again to go on"));
                }
                Ok(Progress::Open(Some(refusal))) => refusal,
                Ok(_) => format!("start one with `cartage worker --cluster {}`", self.submission.cluster),
                Err(error) => error.to_string(),
            };
            if why != told {
                self.output.log(&format!("waiting for a worker: {why}"));
                told = why;
            }
        }
    }

    /// All that matters is in the job's folder, so a Temporal that has lost its database need only be told again.
    async fn ask_temporal(&self) -> Result<Progress> {
        let (cluster, Submission { id, patience, .. }) =
            (temporal::connect(&self.submission.cluster).await?, &self.submission);
        let progress = cluster.progress(id).await?;
        if progress == Progress::Unknown {
            cluster.submit(id, self.job.clone(), *patience).await?;
        }
        Ok(progress)
    }
}
