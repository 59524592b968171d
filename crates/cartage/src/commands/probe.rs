use job::units::show_bytes;
use objects::probe::{Findings, Writing, probe};
use serde_json::{Value, json};
use store::{Abilities, Error, Location, Result};
use tokio_util::sync::CancellationToken;

use super::subject::ReachArgs;
use crate::{
    options::LocationParser,
    output::{Exit, Output, printable},
    running::watch_signals,
    units::parse_size,
};

#[derive(clap::Args)]
pub struct Args {
    /// Buckets, prefixes or folders. Temporary objects are written there, and removed
    #[arg(value_name = "LOCATION", required = true, value_parser = LocationParser)]
    locations: Vec<Location>,
    /// How much to write and read back in each
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = parse_sample)]
    size: u64,
    /// The endpoint of each location, in order [default: --endpoint]
    #[arg(long, value_name = "URL")]
    each_endpoint: Vec<String>,
    /// The profile for each location, in order [default: --profile]
    #[arg(long, value_name = "NAME")]
    each_profile: Vec<String>,
    #[command(flatten)]
    reach: ReachArgs,
}

fn parse_sample(text: &str) -> Result<u64, String> {
    parse_size(text).and_then(|size| if size <= 100 << 30 { Ok(size) } else { Err("give at most 100GiB".into()) })
}

/// One after another, so that they do not share the link.
pub async fn run(args: Args, output: &Output) -> Result<Exit> {
    let (mut access, _) = args.reach.open(output)?;
    access.context.trusts_no_store = true;
    if args.each_endpoint.len().max(args.each_profile.len()) > args.locations.len() {
        return Err(Error::usage("there are more --each-… options than locations"));
    }
    let (mut results, interrupt) = (Vec::new(), CancellationToken::new());
    let signal = watch_signals(interrupt.clone())?;
    for (index, location) in args.locations.iter().enumerate() {
        let access = crate::options::nth_access(&access, index, &args.each_endpoint, &args.each_profile);
        let found = async { probe(access.open(location).await?, args.size, &interrupt).await }.await;
        if let Some(&signal) = signal.get() {
            return Ok(Exit::Signal(signal));
        }
        results.push(((location, args.each_endpoint.get(index).filter(|endpoint| !endpoint.is_empty())), found));
    }
    results.sort_by_key(|(_, found)| (found.is_err(), found.as_ref().ok().map(|found| found.latency)));
    let failed = results.iter().filter(|(_, found)| found.is_err()).count();
    for (((location, endpoint), found), rank) in results.iter().zip(1..) {
        let name = endpoint.map_or_else(|| location.to_string(), |endpoint| format!("{location} at {endpoint}"));
        match output.json {
            true => output.result(as_json(location, *endpoint, found, rank)),
            false => describe(&name, found, rank).iter().for_each(|line| output.result(printable(line))),
        }
    }
    if output.json {
        let outcomes =
            [("probed", results.len() - failed), ("failed", failed)].into_iter().filter(|(_, count)| *count > 0);
        output.result(json!({ "type": "summary", "items": results.len(), "outcomes": outcomes.collect::<Value>() }));
    }
    Ok(if failed > 0 { Exit::Problems } else { Exit::Done })
}

fn as_json(location: &Location, endpoint: Option<&String>, found: &Result<Findings>, rank: u32) -> Value {
    let mut line = json!({ "type": "probe", "location": location.to_string(), "endpoint": endpoint });
    if let Ok(found) = found {
        (line["rank"], line["latency_ms"]) = (rank.into(), (found.latency.as_micros() as f64 / 1000.0).into());
    }
    match found.as_ref().and_then(|found| found.writing.as_ref()) {
        Err(error) => line["error"] = error.to_string().into(),
        Ok(writing) => {
            let route = |it: Abilities| json!({ "proof": it.check.proof().to_string(), "conditional": it.conditional });
            (line["up_bytes_per_second"], line["down_bytes_per_second"]) =
                (writing.up_bytes_per_second.into(), writing.down_bytes_per_second.into());
            (line["whole"], line["parts"], line["conditional_deletion"]) =
                (route(writing.whole), route(writing.parts), writing.deletes_on_condition.into());
        }
    }
    line
}

fn describe(location: &str, found: &Result<Findings>, rank: u32) -> Vec<String> {
    let found = match found {
        Ok(found) => found,
        Err(error) => return vec![format!("-  {location}: {error}")],
    };
    let heading = format!("{rank}. {location}: {:.1} ms", found.latency.as_secs_f64() * 1000.0);
    let Writing { up_bytes_per_second: up, down_bytes_per_second: down, whole, parts, deletes_on_condition } =
        match &found.writing {
            Ok(writing) => writing,
            Err(error) => return vec![heading, format!("   not measured further: {error}")],
        };
    let honours = |it: bool| if it { "honours" } else { "ignores" };
    let route = |name: &str, it: &Abilities| {
        format!("   {name:<15}{}; {} conditions", it.check.proof(), honours(it.conditional))
    };
    vec![
        format!("{heading}, up {}/s, down {}/s", show_bytes(*up), show_bytes(*down)),
        route("small objects", whole),
        route("parts", parts),
        format!("   {:<15}{} conditions", "deletions", honours(*deletes_on_condition)),
    ]
}
