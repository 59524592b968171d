//! `cutover` and `abandon`, the two ends of a copy that follows.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use job::{Ending, Job, RunOptions, Status, Totals, pace::Direction, units::show_duration};
use serde_json::json;
use store::{Error, Location, Result, Store};
use tables::{Crew, Cutover, CutoverOptions, Remark, Stage, TableJob};
use tokio::sync::Mutex;

use super::{Subcommand, args::CopyArgs, results};
use crate::{
    background,
    fleet::Role,
    job_folders::{self, Found, JobArgs},
    output::{Exit, Output},
    progress, replay,
    running::watch_signals,
    session::Session,
    units::parse_duration,
};

const POLL: Duration = Duration::from_millis(50);
const UNLIFTED: &str = "If you stopped DynamoDB's writers for a cutover, let them go on: cartage cannot.";
const COMPARISON: &str = "comparison/";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
    /// Do not replicate the target's changes back to the source
    #[arg(long)]
    no_reverse: bool,
    /// Lift the fence and give up if the last checks take longer than this
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    max_fence: Duration,
    /// Go ahead without this table, which was made after the job began
    #[arg(long, value_name = "TABLE")]
    leave_out: Vec<String>,
    /// For DynamoDB, which cartage cannot fence: your word that nothing writes to it any more
    #[arg(long, conflicts_with = "fence_command")]
    source_idle: bool,
    /// For DynamoDB: a shell command that stops its writers, and ends once they have
    #[arg(long, value_name = "COMMAND", requires = "lift_command")]
    fence_command: Option<String>,
    /// The command that lets them go on, if the cutover fails
    #[arg(long, value_name = "COMMAND", requires = "fence_command")]
    lift_command: Option<String>,
}

#[derive(clap::Args)]
pub struct AbandonArgs {
    #[command(flatten)]
    job: JobArgs,
    /// After a cutover, let the old source be written to again
    #[arg(long)]
    lift_fence: bool,
}

/// A copy, as its job remembers it.
struct Remembered {
    args: CopyArgs,
    work: Arc<TableJob>,
    found: Found,
    options: RunOptions,
}

impl Remembered {
    fn is_from_dynamo(&self) -> bool {
        self.found.status.spec.sources.last().is_some_and(|source| source.starts_with("dynamodb://"))
    }

    fn reverse_location(&self) -> Result<Location> {
        format!("{}-reverse", self.found.location.to_string().trim_end_matches('/')).parse()
    }

    async fn open_reverse(&self, job: &JobArgs) -> Result<Arc<dyn Store>> {
        job.job_store.access(Default::default(), &Default::default()).open(&self.reverse_location()?).await
    }

    async fn open(job: &JobArgs, output: &Output) -> Result<Self> {
        let found = job.open().await?;
        let command = replay::command_for(found.status.command.as_ref(), found.location.clone(), Role::User)?;
        let not_a_copy = || Error::usage(format!("that is a {} job, not a copy of tables", found.status.spec.kind));
        let crate::Subcommand::Table(table) = command else { return Err(not_a_copy()) };
        let Subcommand::Copy(args) = table.command else { return Err(not_a_copy()) };
        let (route, purpose, spec) = args.open().await?;
        if (&spec.sources, &spec.target) != (&found.status.spec.sources, &found.status.spec.target) {
            return Err(Error::usage(format!(
                "the job's locations now lead from {} to {}",
                spec.sources.join(", "),
                spec.target
            ))
            .hint("set the same variables as it had"));
        }
        let pacer = Session::new(&args.tables.session, Direction::Both, output)?.pacer;
        let work = TableJob::new(route, purpose, args.tables.tuning()?, found.status.folder.clone(), pacer.clone());
        Ok(Self { args, work, found, options: RunOptions::new(pacer) })
    }
}

struct Hands<'a> {
    args: &'a Args,
    copy: &'a Remembered,
    /// Whoever holds it is the only one to cut over.
    comparison: Mutex<Job>,
    output: &'a Output,
}

impl Hands<'_> {
    /// Returns whether it has finished.
    async fn keep_running(&self, location: &Location, folder: &Arc<dyn Store>) -> Result<bool> {
        let status = Status::read(folder.clone())
            .await?
            .ok_or_else(|| Error::failed(format!("there is no job at {location}")))?;
        if !status.standing().is_active() && !status.is_finished() {
            self.say(&format!("starting {} in the background", job_folders::name_of(location)));
            background::start("resume", &location.to_string(), &self.args.job.job_store.arguments(), folder.clone())
                .await?;
        }
        Ok(status.is_finished())
    }

    /// Ends only if the job stops for an error, which a cutover would otherwise wait on for ever.
    async fn heed_errors(&self) -> Error {
        loop {
            tokio::time::sleep(20 * POLL).await;
            if let Ok(job::Control { error: Some(cause), .. }) =
                job::Control::read(&*self.copy.found.status.folder).await
            {
                self.copy.options.interrupt.cancel();
                return Error::failed(format!("the job has stopped: {cause}"));
            }
        }
    }
}

#[async_trait(?Send)]
impl Crew for Hands<'_> {
    fn say(&self, news: &str) {
        if !self.output.quiet {
            self.output.note(news);
        }
    }

    fn comparison_folder(&self) -> Arc<dyn Store> {
        self.copy.found.status.folder.beneath(COMPARISON)
    }

    async fn compare(&self, comparison: Arc<TableJob>) -> Result<Totals> {
        let (options, mut job) = (&self.copy.options, self.comparison.lock().await);
        let options = RunOptions { steered_from: Some(self.copy.found.status.folder.clone()), ..options.clone() };
        let report =
            progress::show_while(self.output, || options.progress.read(), job.run(comparison, options.clone())).await?;
        match report.ending {
            Ending::Finished => {
                if Exit::of_totals(&report.totals) != Exit::Done && !self.copy.args.ignore_deletes {
                    results::print_rows(&job, true, self.output).await?;
                }
                Ok(report.totals)
            }
            Ending::Interrupted => Err(Error::failed("the comparison was interrupted")),
            Ending::Halted(error) | Ending::Incomplete(error) => Err(error),
        }
    }

    async fn set_fence(&self, is_up: bool) -> Result<()> {
        let Some(command) = (if is_up { &self.args.fence_command } else { &self.args.lift_command }) else {
            (!is_up).then(|| self.output.note(UNLIFTED));
            return Ok(());
        };
        let mut shell = tokio::process::Command::new("sh");
        let status = shell.args(["-c", command]).stdout(std::io::stderr()).kill_on_drop(true).status().await?;
        status.success().then_some(()).ok_or_else(|| {
            Error::failed(format!("--{}-command failed ({status})", if is_up { "fence" } else { "lift" }))
        })
    }

    async fn reverse_folder(&self) -> Result<Arc<dyn Store>> {
        let (folder, mut args, mut command) = (
            self.copy.open_reverse(&self.args.job).await?,
            self.copy.args.clone(),
            self.copy.found.status.command.clone(),
        );
        args.tables.reversed += 1;
        for command in command.iter_mut() {
            command.arguments.insert(
                command.arguments.iter().position(|word| word == "--").unwrap_or(command.arguments.len()),
                "--reversed".into(),
            );
        }
        Job::open_for(folder.clone(), args.open().await?.2, command).await?.close().await.map(|()| folder)
    }
}

pub async fn run(args: Args, output: &Output) -> Result<Exit> {
    let copy = Remembered::open(&args.job, output).await?;
    let Found { location, status } = &copy.found;
    let (folder, stage) = (&status.folder, Stage::read(&*status.folder).await?);
    if !copy.work.is_following() {
        return Err(Error::usage("the job does not follow its source").hint("copy with --follow"));
    }
    let is_dynamo = copy.is_from_dynamo();
    if is_dynamo != (args.source_idle || args.fence_command.is_some()) && matches!(stage, None | Some(Stage::Fencing)) {
        return Err(match is_dynamo {
            true => Error::usage("cartage cannot fence DynamoDB")
                .hint("stop its writers and pass --source-idle, or pass --fence-command"),
            false => Error::usage("--source-idle and --fence-command are for DynamoDB")
                .hint("leave them out: cartage fences this source itself"),
        });
    }
    // The job itself writes to this folder too.
    folder.context().own_scratch("cutover");
    // What an earlier cutover compared is stale.
    let open = || Job::open(folder.beneath(COMPARISON), job::Spec { kind: "table-diff".into(), ..status.spec.clone() });
    open().await.map_err(|error| error.at("another cutover may be running"))?.remove().await?;
    let (hands, interrupt) =
        (Hands { args: &args, copy: &copy, comparison: open().await?.into(), output }, copy.options.interrupt.clone());
    watch_signals(interrupt.clone())?;
    let options = CutoverOptions {
        is_reversed: !args.no_reverse,
        max_fence: args.max_fence,
        left_out: args.leave_out.clone(),
        interrupt,
    };
    let cutover = Cutover { job: &copy.work, crew: &hands, options };

    if stage == Some(Stage::Fencing) {
        cutover.roll_back().await?;
        hands.say("an earlier cutover was cut short, and has been undone");
    }
    hands.keep_running(location, folder).await?;
    let fenced = {
        let mut running = Box::pin(cutover.run());
        tokio::select! { fenced = &mut running => fenced?, error = hands.heed_errors() => running.await.map_err(|_| error)? }
    };
    let headline =
        fenced.map_or("cut over".into(), |time| format!("cut over: writes were fenced for {}", show_duration(time)));
    hands.say("The target is ready: point the application at it.");

    // What is replicated back must not come round again.
    while !hands.keep_running(location, folder).await? {
        tokio::time::sleep(POLL).await;
    }
    let is_reversed = Stage::read(&**folder).await? == Some(Stage::Committed { is_reversed: true });
    let reverse = Some(copy.reverse_location()?).filter(|_| is_reversed);
    if let Some(location) = &reverse {
        hands.keep_running(location, &copy.open_reverse(&args.job).await?).await?;
        hands.say(&format!(
            "To go back: `cartage table cutover {0}`. To stay: `cartage table abandon {0}`.",
            job_folders::name_of(location)
        ));
    }
    cutover.conclude().await?;
    let (remarks, compared) = (Remark::all(&**folder).await?, Status::read(hands.comparison_folder()).await?);
    results::print_remarks(&remarks, output);
    let fields = json!({
        "job": job_folders::name_of(location), "state": "finished", "fenced_seconds": fenced.map(|time| time.as_secs_f64()),
        "reverse_job": reverse.as_ref().map(job_folders::name_of),
    });
    output.summary(&headline, &compared.map(|status| status.totals().clone()).unwrap_or_default(), fields);
    hands.comparison.into_inner().close().await?;
    Ok(if remarks.iter().any(|remark| remark.is_problem) { Exit::Problems } else { Exit::Done })
}

pub async fn abandon(args: AbandonArgs, output: &Output) -> Result<Exit> {
    let copy = Remembered::open(&args.job, output).await?;
    let (stage, reverse) =
        (Stage::read(&*copy.found.status.folder).await?, Status::read(copy.open_reverse(&args.job).await?).await?);
    if args.lift_fence && stage != Some(Stage::Fencing) && reverse.is_some_and(|reverse| !reverse.is_finished()) {
        let name = job_folders::name_of(&copy.reverse_location()?);
        return Err(Error::usage(format!("{name} still writes to the old source"))
            .hint(format!("end it first, with `cartage table abandon {name}`")));
    }
    if stage == Some(Stage::Fencing) && copy.is_from_dynamo() {
        output.note(UNLIFTED);
    }
    let Remembered { work, found: Found { location, mut status }, .. } = copy;
    if job::runner_of(&*status.folder.beneath(COMPARISON)).await?.is_some() {
        return Err(Error::failed("a cutover of the job is running").hint("interrupt it first"));
    }
    status.stop().await?;
    while status.standing().is_active() {
        tokio::time::sleep(POLL).await;
        status.refresh().await?;
    }
    let (job, name) = (Job::open(status.folder.clone(), status.spec.clone()).await?, job_folders::name_of(&location));
    work.abandon(args.lift_fence).await?;
    // One that has finished keeps its receipts. Any other could not be resumed.
    if status.is_finished() {
        job.close().await?
    } else {
        job.remove().await?
    }
    output.summary(&format!("abandoned: job {name}"), &Totals::default(), json!({ "job": name, "state": "abandoned" }));
    Ok(Exit::Done)
}
