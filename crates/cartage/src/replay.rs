//! A job remembers the command that started it, so that later commands need only its name.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clap::Parser;
use job::{Command, Status, fleet::Moment, pace::Direction};
use objects::{Origin, Places, plan::Plan};
use store::{Error, Location, Result};

use crate::{
    Cli, Subcommand,
    fleet::Role,
    options::{JobStoreArgs, LimitArgs, RuleArgs, RunArgs, StoreArgs, typed_at},
    session::{Route, Session, SessionArgs},
};

static IS_UNDER_WAY: AtomicBool = AtomicBool::new(false);

/// Whether the command that is running came from a job's memory, and not from the user.
pub fn is_under_way() -> bool {
    IS_UNDER_WAY.load(Relaxed)
}

/// This process's command, unless it could hold a secret or cannot be repeated.
pub fn this_command<'a>(locations: impl IntoIterator<Item = &'a Location>) -> Option<Command> {
    let is_plain = |location: &Location| match location {
        Location::Web(url) => store::redact_url(url) == url.as_str(),
        location => *location != Location::Stream,
    };
    let arguments = std::env::args_os().skip(1).map(|argument| argument.into_string().ok()).collect::<Option<_>>()?;
    let folder = std::env::current_dir().ok().filter(|folder| folder.to_str().is_some())?;
    let command = Command { arguments, folder };
    (locations.into_iter().all(is_plain) && !runs_a_program(&command) && !is_under_way()).then_some(command)
}

/// Such text may hold a secret. And whoever can write to a job's folder must not be able to start programs through it.
fn runs_a_program(command: &Command) -> bool {
    let options = command.arguments.iter().filter_map(|argument| argument.split('=').next());
    options.into_iter().any(|option| matches!(option, "--from-command" | "--token-command" | "--transform"))
}

fn recall(command: Option<&Command>, moment: Option<&Moment>) -> Result<Subcommand> {
    let forgotten = "the job does not keep its command, which named a stream, a program or a URL that may be secret";
    let command = command
        .filter(|command| !runs_a_program(command))
        .ok_or_else(|| Error::usage(forgotten).hint("run that command again yourself"))?;
    parse(command, moment).map(|cli| cli.command)
}

fn parse(command: &Command, moment: Option<&Moment>) -> Result<Cli> {
    let words = std::iter::once("cartage").chain(command.arguments.iter().map(String::as_str));
    typed_at::within(&command.folder, moment, || Cli::try_parse_from(words)).map_err(|error| {
        let cause = error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned();
        Error::failed(format!("the job's command cannot be read: {cause}"))
            .hint("use the version of cartage that it was given to")
    })
}

/// Whether a remembered command asked for JSON.
pub fn prints_json(command: &Command) -> bool {
    parse(command, None).is_ok_and(|cli| cli.json)
}

/// A remembered command, aimed at the job where it is now.
pub fn command_for(command: Option<&Command>, job: Location, role: Role) -> Result<Subcommand> {
    IS_UNDER_WAY.store(true, Relaxed);
    let mut command = recall(command, role.moment())?;
    let cannot = || Error::failed("the job's command cannot be run again");
    let session = match &mut command {
        Subcommand::Copy(args) => args.aim_at(job.clone()),
        Subcommand::Move(args) => args.copy.aim_at(job.clone()),
        Subcommand::Verify(args) => &mut args.session,
        Subcommand::Sync(args) => &mut args.session,
        Subcommand::Pack(args) => &mut args.session,
        Subcommand::Unpack(args) => &mut args.session,
        Subcommand::Plan(args) => &mut args.session,
        Subcommand::Table(args) => args.session().ok_or_else(cannot)?,
        Subcommand::Release(args) if !matches!(role, Role::User) => {
            (args.job, args.run.role) = (job, role);
            return Ok(command);
        }
        _ => return Err(cannot()),
    };
    (session.job, session.run.role) = (Some(job), role);
    Ok(command)
}

/// The options that a copy job was made with.
pub struct Settings {
    pub session: SessionArgs,
    pub rules: RuleArgs,
    target: Location,
}

impl Settings {
    /// The limits and the cluster are those of the present command, as are any endpoints and profiles that it names.
    /// With `plan`, the options are those that it was made with.
    pub async fn of(
        status: &Status,
        plan: Option<&Plan>,
        job: Location,
        now: (&StoreArgs, &LimitArgs, &JobStoreArgs, &RunArgs),
    ) -> Result<Self> {
        let mut command = recall(plan.map_or(&status.command, |plan| &plan.command).as_ref(), None)?;
        if let Subcommand::Move(args) = command {
            command = Subcommand::Copy(Box::new(args.copy));
        }
        let mut overrides = vec![now.0.clone()];
        if let Subcommand::Copy(args) = &command
            && args.plan.is_some()
        {
            overrides.insert(0, args.session.stores.clone());
            command = recall(Plan::read(&*status.folder).await?.and_then(|plan| plan.command).as_ref(), None)?;
        }
        let (mut locations, mut session, rules) = match command {
            Subcommand::Copy(args) => (args.locations, args.session, args.rules),
            Subcommand::Plan(args) => (args.locations, args.session, args.rules),
            _ => return Err(Error::usage(format!("that is a {} job, not a copy", status.spec.kind))),
        };
        overrides.iter().for_each(|stores| session.stores.override_with(stores));
        session.job_store.override_with(now.2);
        (session.job, session.limits) = (Some(job), now.1.clone().trusting_also(&session.limits));
        session.run = now.3.clone();
        Ok(Self {
            session,
            rules,
            target: locations.pop().ok_or_else(|| Error::failed("the job's command has no target"))?,
        })
    }

    pub fn direction(&self, status: &Status) -> Direction {
        let sources: Vec<Location> = status.spec.sources.iter().filter_map(|source| source.parse().ok()).collect();
        Places::direction(&sources, false, &self.target)
    }

    /// Fails if the places are no longer the job's, as when an endpoint came from a variable that has changed.
    pub async fn route(&self, session: &Session<'_>, status: &Status) -> Result<Route> {
        let mut origins = Vec::new();
        for source in &status.spec.sources {
            origins.push(Origin::reopen(source, &session.source).await?);
        }
        let route = session.route("copy", origins, &self.target, &self.rules, Vec::new()).await?;
        let replicas = |selection: &[String]| {
            selection.iter().filter(|flag| flag.starts_with("--also=")).cloned().collect::<Vec<_>>()
        };
        let (now, then) = (&route.spec, &status.spec);
        if (&now.sources, &now.target, replicas(&now.selection))
            != (&then.sources, &then.target, replicas(&then.selection))
        {
            return Err(Error::usage(format!(
                "the job copies {} to {}, which is not where its locations lead now",
                then.sources.join(", "),
                then.target
            ))
            .hint("give the same endpoints as it had"));
        }
        Ok(Route { spec: status.spec.clone(), ..route })
    }
}
