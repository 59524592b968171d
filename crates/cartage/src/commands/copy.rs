use std::{sync::Arc, time::Duration};

use job::Totals;
use objects::{CopyOptions, Origin, Places, Purpose, ReleaseOptions, Replace};
use serde_json::json;
use store::{
    Entry, Error, Location, Restore, Result,
    checksum::{Algorithm, Basis, Checksum, Claim},
};

use super::{
    release,
    waves::{self, WaveChoice},
};
use crate::{
    options::{LocationParser, RuleArgs, WebArgs, parse_part_size},
    output::{Exit, Output},
    progress, replay,
    running::Running,
    session::{Session, SessionArgs},
    units::{parse_duration, parse_size},
};

#[derive(clap::Args)]
pub struct Args {
    /// The sources, then the target: a path, s3://bucket/prefix, http(s)://… or - for a stream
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
    pub plan: Option<Location>,
    /// Only these waves of the plan, such as 1-3,7 [default: those that are not done]
    #[arg(long, value_name = "WAVES", requires = "plan")]
    pub wave: Option<WaveChoice>,
    /// Replace a target that differs, if the source is newer
    #[arg(long, conflicts_with = "overwrite")]
    update: bool,
    /// Replace any target that differs
    #[arg(long)]
    overwrite: bool,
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
    #[arg(long)]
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
    pub rules: RuleArgs,
    #[command(flatten)]
    pub session: SessionArgs,
    #[command(flatten)]
    web: WebArgs,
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
    pub fn aim_at(&mut self, job: Location) {
        *(if self.plan.is_some() { &mut self.plan } else { &mut self.session.job }) = Some(job);
    }

    /// `planned` are the rules that a plan was made with, or the command's own.
    pub fn purpose(&self, planned: &RuleArgs) -> Purpose {
        let replace = match (self.overwrite, self.update) {
            (true, _) => Replace::Always,
            (_, true) => Replace::IfNewer,
            _ => Replace::Never,
        };
        Purpose::Copy(CopyOptions {
            replace,
            require_proof: self.require_proof,
            dry_run: self.dry_run,
            deep: self.deep,
            hash: self.rules.hash.or(planned.hash),
            etags: self.rules.etag_part_size.or(planned.etag_part_size),
            restore: self.restore.map(|tier| (Restore { tier, days: self.restore_days }, self.restore_poll)),
            all_versions: self.all_versions,
        })
    }
}

/// With `then_release` it is a move.
pub async fn run(args: Args, then_release: Option<ReleaseOptions>, output: &Output) -> Result<Exit> {
    if let Some(job) = &args.plan {
        return waves::run(&args, job, then_release, output).await;
    }
    let (target, sources) = args.locations.split_last().ok_or_else(|| Error::usage("name a target"))?;
    let session = Session::new(&args.session, Places::direction(sources, args.from_list.is_some(), target), output)?;
    let origins = open_origins(&args, sources, &session).await?;
    if *target == Location::Stream && then_release.is_none() {
        return pipe(&args, &origins, &session, output).await;
    }
    let flags = args.web.selection().into_iter().chain(args.all_versions.then(|| "--all-versions".into())).collect();
    let mut route = session.route("copy", origins, target, &args.rules, flags).await?;
    let named = args.locations.iter().chain(&args.from_list).chain(args.web.auth_origins());
    route.command = replay::this_command(named).filter(|_| args.from_command.is_none());
    if then_release.is_some() {
        route.targets[0].expect_emptied_sources();
    }
    let tuning = session.tuning(&args.rules, args.part_size);
    let work =
        session.work(route.targets.clone(), args.session.filters.filter()?, args.purpose(&args.rules), tuning)?;
    let mut running = Running::open(&session, &route, args.dry_run).await?;
    let conclusion = async {
        release::check(&session, &route, &running, then_release).await?;
        let copied = running.run_and_list(work).await?.into();
        release::after_copy(&session, &route, &mut running, copied, then_release).await
    };
    let conclusion = conclusion.await;
    running.finish(conclusion).await
}

async fn open_origins(args: &Args, sources: &[Location], session: &Session<'_>) -> Result<Vec<Origin>> {
    let claims = args.expect_sha256.iter().map(|&checksum| Claim::whole(checksum, Basis::Declared)).collect();
    let expected = Entry { size: args.expect_size, claims, ..Entry::default() };
    match (sources, &args.from_list, &args.from_command) {
        ([], None, None) => Err(Error::usage("name a source and a target")),
        ([], _, Some(command)) => Ok(vec![Origin::stream(Some(command.clone()), expected)]),
        ([Location::Stream], None, None) => Ok(vec![Origin::stream(None, expected)]),
        _ if expected != Entry::default() => {
            Err(Error::usage("--expect-size and --expect-sha256 are for `-` and --from-command")
                .hint("for URLs, use columns in a list"))
        }
        ([], Some(list), _) => Ok(vec![session.open_list(list, &args.web).await?]),
        (_, None, None) if !sources.contains(&Location::Stream) => session.open_sources(sources, Some(&args.web)).await,
        _ => Err(Error::usage("`-`, --from-list and --from-command each take the place of all other sources")),
    }
}

async fn pipe(args: &Args, origins: &[Origin], session: &Session<'_>, output: &Output) -> Result<Exit> {
    output.leave_stdout_to_data();
    let [origin] = origins else { return Err(Error::usage("only one file or object can go to standard output")) };
    if args.dry_run || !args.rules.also.is_empty() {
        return Err(Error::usage("a copy to standard output has no dry run and no replicas"));
    }
    let (progress, retry) = (Arc::default(), session.source.context.retry);
    let piping =
        objects::pipe(origin, tokio::io::stdout(), session.pacer.clone(), &progress, retry, args.require_proof);
    // A bar would be drawn in among the data on a terminal.
    let is_terminal = std::io::IsTerminal::is_terminal(&std::io::stdout());
    let receipt = if is_terminal { piping.await? } else { progress::show_while(output, &progress, piping).await? };
    if output.json {
        let mut totals = Totals::default();
        totals.add(&receipt);
        output.item_json(&receipt);
        output.summary("", &totals, json!({ "job": null, "state": "finished" }));
    }
    Ok(Exit::Done)
}
