//! `pack` and `unpack`.

use std::path::PathBuf;

use objects::{CopyOptions, Identities, Origin, Packing, Places, Purpose, Recipients};
use store::{Error, Location, MAX_PARTS, MIB, Result};

use super::copy::ReplaceArgs;
use crate::{
    options::{ItemArgs, LocationParser, RuleArgs, WebArgs},
    output::{Exit, Output},
    replay,
    running::Running,
    session::{Session, SessionArgs},
    units::parse_size,
};

/// Up to here the parts of a stream grow as they need to.
const LARGEST_USUAL_STREAM: u64 = 400 << 30;

#[derive(clap::Args)]
pub struct PackArgs {
    /// The sources, then the folder or prefix for the volumes
    #[arg(value_name = "LOCATION", required = true, value_parser = LocationParser)]
    locations: Vec<Location>,
    /// Pack the URLs in a list, as `copy --from-list` reads it
    #[arg(long, value_name = "FILE", value_parser = LocationParser)]
    from_list: Option<Location>,
    /// The most that a volume takes up
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse_volume_size)]
    size: u64,
    /// Compress the volumes
    #[arg(long, value_name = "CODEC", value_parser = ["zstd"], ignore_case = true)]
    compress: Option<String>,
    /// Encrypt to this age public key, or to those in this file
    #[arg(long, value_name = "RECIPIENT", value_parser = parse_recipient)]
    encrypt_to: Vec<String>,
    /// Read a second time what offers no checksum, or fail it
    #[arg(long)]
    require_proof: bool,
    /// Say what would be packed, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    each: ItemArgs,
    #[command(flatten)]
    pub session: SessionArgs,
    #[command(flatten)]
    web: WebArgs,
}

fn parse_recipient(text: &str) -> Result<String, String> {
    let path = crate::options::resolve(text);
    Ok(path.to_str().filter(|_| path.is_file()).unwrap_or(text).into())
}

fn parse_volume_size(text: &str) -> Result<u64, String> {
    parse_size(text).and_then(|size| if size >= 16 << 10 { Ok(size) } else { Err("give at least 16KiB".into()) })
}

#[derive(clap::Args)]
pub struct UnpackArgs {
    /// The folder or prefix that `cartage pack` wrote
    #[arg(value_name = "SRC", value_parser = LocationParser)]
    source: Location,
    /// Where the members go
    #[arg(value_name = "DST", value_parser = LocationParser)]
    target: Location,
    /// A file of age secret keys
    #[arg(long, short, value_name = "FILE", value_parser = crate::options::file())]
    identity: Vec<PathBuf>,
    #[command(flatten)]
    replacing: ReplaceArgs,
    /// Read every member, and what is already in the target
    #[arg(long)]
    deep: bool,
    /// Say what would be unpacked, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    each: ItemArgs,
    #[command(flatten)]
    pub session: SessionArgs,
}

pub async fn pack(args: PackArgs, output: &Output) -> Result<Exit> {
    let (target, sources) = args.locations.split_last().ok_or_else(|| Error::usage("name a target"))?;
    let packing = Packing {
        volume_bytes: args.size,
        is_compressed: args.compress.is_some(),
        recipients: Recipients::parse(&args.encrypt_to)?,
    };
    let session = Session::new(&args.session, Places::direction(sources, args.from_list.is_some(), target), output)?;
    let web = args.web.fetching(false).await?;
    let mut origins = match (sources, &args.from_list) {
        ([], Some(list)) => vec![session.open_list(list, &web, None).await?],
        ([_, ..], None) if !sources.contains(&Location::Stream) => session.open_sources(sources, Some(&web)).await?,
        _ => return Err(Error::usage("name folders, files, objects or URLs, or a list of URLs, and then a target")),
    };
    origins.iter_mut().for_each(|origin| origin.is_contained = true);
    // What was packed for other keys, or for none, must not count as done.
    let keys = packing.recipients.names().map(|key| format!("--encrypt-to={key}"));
    let flags =
        keys.chain(packing.is_compressed.then(|| "--compress=zstd".into())).chain(args.web.selection()).collect();
    let rules = RuleArgs::from(&args.each);
    let mut route = session.route("pack", origins, target, &rules, flags).await?;
    route.targets[0].refuse_misfits_of_pack(!packing.recipients.is_empty())?;
    route.command = replay::this_command(args.locations.iter().chain(&args.from_list).chain(args.web.auth_origins()));
    let options = CopyOptions {
        require_proof: args.require_proof,
        dry_run: args.dry_run,
        hash: args.each.hash,
        ..CopyOptions::default()
    };
    let part_size = (args.size > LARGEST_USUAL_STREAM).then(|| args.size.div_ceil(MAX_PARTS).next_multiple_of(MIB));
    Running::run_once(&session, &route, Purpose::Pack(packing, options), session.tuning(&rules, part_size)).await
}

pub async fn unpack(args: UnpackArgs, output: &Output) -> Result<Exit> {
    let session = Session::new(
        &args.session,
        Places::direction(std::slice::from_ref(&args.source), false, &args.target),
        output,
    )?;
    let origin = Origin::pack(&args.source, &session.source, Identities::from_files(&args.identity)?, None).await?;
    let rules = RuleArgs::from(&args.each);
    let mut route = session.route("unpack", vec![origin], &args.target, &rules, Vec::new()).await?;
    route.command = replay::this_command([]);
    let options = CopyOptions {
        replace: args.replacing.replace(),
        deep: args.deep,
        dry_run: args.dry_run,
        hash: args.each.hash,
        ..CopyOptions::default()
    };
    Running::run_once(&session, &route, Purpose::Copy(options), session.tuning(&rules, None)).await
}
