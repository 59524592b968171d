//! What the commands that run jobs share: their options, their stores, and opening the job's folder.

use std::sync::Arc;

use job::{
    Command, Control, Job, Spec,
    pace::{Direction, Pacer},
};
use objects::{Access, Filter, Growth, ObjectJob, Origin, Places, Purpose, Tuning, UrlList};
use store::{Error, Location, Result, Store};

use crate::{
    job_folders,
    options::{
        Fetching, FilterArgs, JobStoreArgs, LimitArgs, LocationParser, RuleArgs, RunArgs, StoreArgs, nth_access,
    },
    output::Output,
    replay, runtimes,
};

#[derive(Clone, clap::Args)]
pub struct SessionArgs {
    /// Keep the job in this folder or bucket prefix [default: under $XDG_STATE_HOME/cartage]
    #[arg(long, value_name = "LOCATION", value_parser = LocationParser, help_heading = "Job")]
    pub job: Option<Location>,
    #[command(flatten)]
    pub job_store: JobStoreArgs,
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    pub filters: FilterArgs,
    #[command(flatten)]
    pub stores: StoreArgs,
    #[command(flatten)]
    pub limits: LimitArgs,
}

pub struct Session<'a> {
    pub args: &'a SessionArgs,
    pub output: &'a Output,
    pub pacer: Arc<Pacer>,
    pub source: Access,
    pub target: Access,
}

/// A job's places, and the folder that it is kept in. Nothing has been written yet.
pub struct Route {
    /// The target, and then each replica.
    pub targets: Vec<Places>,
    pub spec: Spec,
    pub name: String,
    pub location: Location,
    pub folder: Arc<dyn Store>,
    /// What `resume` and `retry` should run, if that is to change.
    pub command: Option<Command>,
    /// A command that a cluster may be given, and that the job is not to remember.
    pub passing_command: Option<Command>,
}

impl<'a> Session<'a> {
    pub fn new(args: &'a SessionArgs, direction: Direction, output: &'a Output) -> Result<Self> {
        let pacer = args.limits.pacer(direction, args.run.role.cap(), output);
        let context = args.limits.context(&pacer);
        args.run.role.name_scratch(&context);
        Ok(Self { args, output, pacer, source: args.stores.source(&context)?, target: args.stores.target(&context)? })
    }

    pub async fn open_sources(&self, locations: &[Location], web: Option<&Fetching>) -> Result<Vec<Origin>> {
        let (mut origins, mut urls) = (Vec::new(), Vec::new());
        let is_there = |location: &Location| !matches!(location, Location::Local(path) if !path.exists());
        for location in locations {
            match location {
                Location::Web(url) if web.is_some() => urls.push(url.clone()),
                // One drive that is missing must not hold up the others.
                Location::Local(path) if !is_there(location) && locations.iter().any(is_there) => {
                    origins.push(Origin::drive(path, &self.source)?)
                }
                _ => origins.push(Origin::open(location, &self.source).await?),
            }
            if let Location::Local(path) = location
                && locations.len() > 1
                && std::fs::read_dir(path).is_ok_and(|mut names| names.next().is_none())
            {
                self.output.note(&format!("warning: {location} is empty; if it is a drive, it is not mounted"));
            }
        }
        if let Some(Fetching { naming, access, limits }) = web.filter(|_| !urls.is_empty()).cloned() {
            origins.push(Origin::list(UrlList::of_urls(&urls, naming, access, limits, &self.source.context)?));
        }
        Ok(origins)
    }

    pub async fn open_list(&self, list: &Location, web: &Fetching, growth: Option<&mut Growth>) -> Result<Origin> {
        Ok(Origin::list(
            UrlList::read(list, &self.source, web.naming, web.access.clone(), web.limits.clone(), growth).await?,
        ))
    }

    /// `flags` are the command's own options that decide which items the job has.
    pub async fn route(
        &self,
        kind: &str,
        origins: Vec<Origin>,
        target: &Location,
        rules: &RuleArgs,
        flags: Vec<String>,
    ) -> Result<Route> {
        let args = self.args;
        args.filters.filter()?;
        let mut targets = vec![Places::new(origins.clone(), target, &self.target, rules.merge).await?];
        if [&rules.also_class, &rules.also_endpoint, &rules.also_profile]
            .iter()
            .any(|given| given.len() > rules.also.len())
        {
            return Err(Error::usage("there are more --also-… options than replicas"));
        }
        for (index, replica) in rules.also.iter().enumerate() {
            let access = nth_access(&self.target, index, &rules.also_endpoint, &rules.also_profile);
            let mut places = Places::new(origins.clone(), replica, &access, rules.merge).await?;
            places.class =
                rules.also_class.get(index).filter(|class| !class.is_empty()).map(|class| class.to_ascii_uppercase());
            targets.push(places);
        }
        let (sources, target) = targets[0].describe();
        let mut selection = args.filters.selection();
        selection.extend(
            [("--merge", rules.merge), ("--follow-links", args.stores.follow_links)]
                .iter()
                .filter(|flag| flag.1)
                .map(|flag| flag.0.into()),
        );
        selection.extend(
            flags.into_iter().chain(targets[1..].iter().map(|replica| format!("--also={}", replica.describe().1))),
        );
        let spec = Spec { kind: kind.into(), sources, target, selection };
        let route = self.locate(spec).await?;
        targets.iter_mut().try_for_each(|places| places.set_job_folder(route.folder.address()))?;
        Ok(Route { targets, ..route })
    }

    /// The route of a job that has no objects to place.
    pub async fn locate(&self, spec: Spec) -> Result<Route> {
        let (name, location) = match &self.args.job {
            Some(location) => (job_folders::name_of(location), job_folders::find(location)),
            None => (spec.default_name(), Location::Local(job_folders::home()?.join(spec.default_name()))),
        };
        let folder = self.job_access().open(&location).await?;
        Ok(Route { targets: Vec::new(), spec, name, location, folder, command: None, passing_command: None })
    }

    /// Opens the job as the user's command does, in `folder` or for a dry run in a scratch one.
    pub async fn open_job(&self, route: &Route, folder: Arc<dyn Store>) -> Result<Job> {
        let args = self.args;
        if args.job.is_none() && Arc::ptr_eq(&folder, &route.folder) {
            job_folders::create_home()?;
        }
        let job = Job::open_for(folder, route.spec.clone(), route.command.clone()).await?;
        let apply_options = |control: &mut Control| {
            args.limits.withdraw_throttles(control);
            control.deadline = args.run.deadline.map(|time| time.seconds).or(control.deadline);
        };
        if !replay::is_under_way() {
            Control::update(&**job.folder(), apply_options).await?;
        }
        Ok(job)
    }

    pub fn job_access(&self) -> Access {
        self.args.job_store.access(self.args.limits.unpaced_context(), &self.target)
    }

    pub fn tuning(&self, rules: &RuleArgs, part_size_bytes: Option<u64>) -> Tuning {
        let limits = &self.args.limits;
        Tuning {
            memory_bytes: limits.memory,
            part_size_bytes,
            tiering: rules.tiering(),
            bulk_runtime: None,
            drive_patience: limits.drive_wait,
            backup: None,
        }
    }

    pub fn work(
        &self,
        targets: Vec<Places>,
        filter: Filter,
        purpose: Purpose,
        tuning: Tuning,
    ) -> Result<Arc<ObjectJob>> {
        // Hashing is cheaper on fewer threads, where it fills the vector lanes. Only writing files is worth every core.
        let writes_files = matches!(purpose, Purpose::Copy(_)) && targets.iter().any(Places::writes_files_quickly);

        let tuning = Tuning { bulk_runtime: runtimes::bulk().filter(|_| writes_files), ..tuning };
        ObjectJob::new(targets, filter, purpose, tuning, self.pacer.clone())
    }
}
