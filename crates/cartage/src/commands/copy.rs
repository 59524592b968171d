use std::{sync::Arc, time::Duration};

use objects::{CopyOptions, Growth, Origin, Pipe, Places, Purpose, ReleaseOptions, Replace, Transform};
use store::{
    Entry, Error, Location, Restore, Result,
    checksum::{Algorithm, Basis, Checksum, Claim},
};

use super::{
    cat, release,
    watch::{self, Watch},
    waves::{self, WaveChoice},
};
use crate::{
    options::{Fetching, LocationParser, RuleArgs, TransformArgs, WebArgs, parse_part_size},
    output::{Exit, Output},
    replay,
    running::Running,
    session::{Route, Session, SessionArgs},
    units::{parse_duration, parse_size},
};

#[derive(clap::Args)]
pub struct Args {
    /// The sources, then the target: a path, s3://, gs://, az://, sftp://, http(s)://, or - for a stream
    #[arg(value_name = "LOCATION", required_unless_present = "plan", value_parser = LocationParser)]
    pub locations: Vec<Location>,
    /// Copy the URLs in a list: one to a line, or a table with url and optionally key, size, md5, sha256, crc32c
    #[arg(long, value_name = "FILE", value_parser = LocationParser, conflicts_with = "from_command")]
    from_list: Option<Location>,
    /// Copy a shell command's output, and commit it only if the command succeeds
    #[arg(long, value_name = "COMMAND")]
    from_command: Option<String>,
    /// Run the plan that `cartage plan` saved in this job
    #[arg(long, value_name = "JOB", value_parser = LocationParser)]
    #[arg(conflicts_with_all = ["locations", "from_list", "from_command", "job", "all_versions", "include", "exclude", "older", "newer"])]
    #[arg(conflicts_with_all = ["watch", "segment", "compress", "decompress", "transform"])]
    pub plan: Option<Location>,
    /// Only these waves of the plan, such as 1-3,7 [default: those that are not done]
    #[arg(long, value_name = "WAVES", requires = "plan")]
    pub wave: Option<WaveChoice>,
    #[command(flatten)]
    replacing: ReplaceArgs,
    /// Read a second time what offers no checksum, or fail it
    #[arg(long)]
    require_proof: bool,
    /// Read what is already in the target, and trust no receipt or stored checksum
    #[arg(long)]
    deep: bool,
    /// Say what would be copied, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Copy every version and delete marker, in order, with retention and legal holds
    #[arg(long, conflicts_with_all = ["compress", "decompress", "transform"])]
    all_versions: bool,
    /// Restore archived sources, wait for them, and copy them; the tier is bulk, standard or expedited
    #[arg(long, value_name = "TIER", num_args = 0..=1, require_equals = true, default_missing_value = "bulk", value_parser = parse_tier)]
    restore: Option<&'static str>,
    /// How long a restored source stays readable
    #[arg(long, value_name = "DAYS", default_value_t = 3, requires = "restore", value_parser = clap::value_parser!(u16).range(1..))]
    restore_days: u16,
    /// How often to look whether sources are restored
    #[arg(long, value_name = "TIME", default_value = "5m", requires = "restore", value_parser = parse_duration)]
    restore_poll: Duration,
    /// Commit a stream only if it has this size
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    expect_size: Option<u64>,
    /// Commit a stream only if it has this SHA-256
    #[arg(long, value_name = "HEX", value_parser = parse_sha256)]
    expect_sha256: Option<Checksum>,
    /// Make parts at least this large
    #[arg(long, value_name = "SIZE", value_parser = parse_part_size)]
    pub part_size: Option<u64>,
    #[command(flatten)]
    pub following: watch::Args,
    #[command(flatten)]
    pub transforms: TransformArgs,
    #[command(flatten)]
    pub rules: RuleArgs,
    #[command(flatten)]
    pub session: SessionArgs,
    #[command(flatten)]
    web: WebArgs,
}

#[derive(clap::Args)]
pub struct ReplaceArgs {
    /// Replace a target that differs, if the source is newer
    #[arg(long, conflicts_with = "overwrite")]
    update: bool,
    /// Replace any target that differs
    #[arg(long)]
    overwrite: bool,
}

impl ReplaceArgs {
    pub fn replace(&self) -> Replace {
        match (self.overwrite, self.update) {
            (true, _) => Replace::Always,
            (_, true) => Replace::IfNewer,
            _ => Replace::Never,
        }
    }
}

fn parse_sha256(text: &str) -> Result<Checksum, String> {
    Checksum::parse(Algorithm::Sha256, text.trim()).ok_or_else(|| "write 64 hex digits".into())
}

fn parse_tier(text: &str) -> Result<&'static str, String> {
    ["Bulk", "Standard", "Expedited"]
        .into_iter()
        .find(|tier| tier.eq_ignore_ascii_case(text))
        .ok_or("choose bulk, standard or expedited".into())
}

impl Args {
    pub fn aim_at(&mut self, job: Location) -> &mut SessionArgs {
        self.plan = self.plan.take().and(Some(job));
        &mut self.session
    }

    /// `planned` are the rules that a plan was made with, or the command's own.
    pub fn purpose(&self, planned: &RuleArgs) -> Purpose {
        Purpose::Copy(CopyOptions {
            replace: self.replacing.replace(),
            require_proof: self.require_proof,
            dry_run: self.dry_run,
            deep: self.deep,
            hash: self.rules.each.hash.or(planned.each.hash),
            etags: self.rules.etag_part_size.or(planned.etag_part_size),
            restore: self.restore.map(|tier| (Restore { tier, days: self.restore_days }, self.restore_poll)),
            all_versions: self.all_versions,
            finds_extras: false,
            settle: self.following.settle(),
            segments: self.following.segments(),
        })
    }
}

/// With `then_release` it is a move.
pub async fn run(args: Args, then_release: Option<ReleaseOptions>, output: &Output) -> Result<Exit> {
    if let Some(job) = &args.plan {
        return waves::run(&args, job, then_release, output).await;
    }
    let (target, sources) = args.locations.split_last().ok_or_else(|| Error::usage("name a target"))?;
    let (mut settings, are_endless) = (args.session.clone(), args.following.segments().is_some());
    settings.limits.min_speed = settings.limits.min_speed.or(are_endless.then_some(0));
    let session = Session::new(&settings, Places::direction(sources, args.from_list.is_some(), target), output)?;
    args.following.refuse_misfits(sources, then_release.is_some())?;
    let mut sources = Sources {
        args: &args,
        locations: sources,
        web: args.web.fetching(are_endless).await?,
        transform: args.transforms.transform()?,
        growth: args.following.settle().map(Growth::new),
    };
    let origins = sources.open(&session).await?;
    if *target == Location::Stream && then_release.is_none() {
        return pipe(&args, &origins, &session).await;
    }
    let flags = [
        args.web.selection(),
        args.all_versions.then(|| "--all-versions".into()),
        are_endless.then(|| "--segment".into()),
        sources.transform.as_ref().map(|transform| format!("--transform={}", transform.label())),
    ];
    let mut route =
        session.route("copy", origins.clone(), target, &args.rules, flags.into_iter().flatten().collect()).await?;
    route.command = replay::this_command(args.locations.iter().chain(&args.from_list).chain(args.web.auth_origins()));
    if then_release.is_some() {
        route.targets[0].expect_emptied_sources();
    }
    let work = |route: &Route| {
        session.work(
            route.targets.clone(),
            args.session.filters.filter()?,
            args.purpose(&args.rules),
            session.tuning(&args.rules, args.part_size),
        )
    };
    let first = work(&route)?;
    if let Some(exit) = session.hand_over(&route, &first).await? {
        return Ok(exit);
    }
    let mut running = Running::open(&session, &route, args.dry_run).await?;
    let conclusion = async {
        release::check(&session, &route, &running, then_release).await?;
        if args.following.settle().is_some() {
            return Watch { session: &session, sources, origins, route, then_release }.follow(&mut running, work).await;
        }
        let copied = running.run_and_list(first).await?.into();
        release::after_copy(&session, &route, &mut running, copied, then_release).await
    };
    let conclusion = conclusion.await;
    running.finish(conclusion).await
}

/// What a copy reads.
pub struct Sources<'a> {
    pub args: &'a Args,
    locations: &'a [Location],
    web: Fetching,
    transform: Option<Arc<Transform>>,
    pub growth: Option<Growth>,
}

impl Sources<'_> {
    pub fn is_list(&self) -> bool {
        self.args.from_list.is_some()
    }

    pub async fn open(&mut self, session: &Session<'_>) -> Result<Vec<Origin>> {
        let args = self.args;
        let claims = args.expect_sha256.iter().map(|&checksum| Claim::whole(checksum, Basis::Declared)).collect();
        let expected = Entry { size: args.expect_size, claims, ..Entry::default() };
        let mut origins = match (self.locations, &args.from_list, &args.from_command) {
            ([], None, None) => return Err(Error::usage("name a source and a target")),
            ([], _, Some(command)) => vec![Origin::stream(Some(command.clone()), expected)],
            ([Location::Stream], None, None) => vec![Origin::stream(None, expected)],
            _ if expected != Entry::default() => {
                return Err(Error::usage("--expect-size and --expect-sha256 are for `-` and --from-command")
                    .hint("for URLs, use columns in a list"));
            }
            ([], Some(list), _) => {
                vec![session.open_list(list, &self.web, self.growth.as_mut()).await?]
            }
            (all, None, None) if !all.contains(&Location::Stream) => session.open_sources(all, Some(&self.web)).await?,
            _ => {
                return Err(Error::usage(
                    "`-`, --from-list and --from-command each take the place of all other sources",
                ));
            }
        };
        for origin in &mut origins {
            (origin.transform, origin.is_contained) = (self.transform.clone(), args.following.segments().is_some());
        }
        Ok(origins)
    }
}

async fn pipe(args: &Args, origins: &[Origin], session: &Session<'_>) -> Result<Exit> {
    let only = if let [origin] = origins { origin.only_key().map(|key| (origin, key)) } else { None };
    let only = only.ok_or_else(|| Error::usage("only one file or object can go to standard output"))?;
    if args.dry_run
        || args.session.run.cluster.is_some()
        || !args.rules.also.is_empty()
        || args.following.settle().is_some()
        || args.following.segments().is_some()
    {
        return Err(Error::usage("a copy to standard output has no dry run, cluster, replicas, watch or segments"));
    }
    let (pacer, retry) = (session.pacer.clone(), session.source.context.retry);
    cat::print(
        &[only],
        Pipe { pacer, progress: Arc::default(), retry, require_proof: args.require_proof, slice: None },
        session.output,
    )
    .await
}
