use std::path::PathBuf;

use job::{
    Amount, Ending,
    units::{show_bytes, show_count},
};
use objects::{
    Places, Purpose,
    plan::{Costs, Forecast, Group, Plan, PlanOptions, Prices},
};
use serde_json::json;
use store::{Error, Location, Result, Time};

use crate::{
    fleet::Role,
    options::{LocationParser, RuleArgs},
    output::{Exit, Output, printable, show_amount},
    progress, replay,
    running::{Conclusion, Running},
    session::{Session, SessionArgs},
    units::{parse_size, parse_speed},
};

const ROWS_SHOWN: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    /// The sources, then the target
    #[arg(value_name = "LOCATION", required = true, num_args = 2.., value_parser = LocationParser)]
    pub locations: Vec<Location>,
    /// Read an S3 Inventory report's manifest.json in place of listing the source
    #[arg(long, value_name = "FILE", value_parser = LocationParser)]
    inventory: Option<Location>,
    /// A table with the columns key and last_access; a class rule's age then counts from the last access
    #[arg(long, value_name = "FILE", value_parser = LocationParser)]
    access_log: Option<Location>,
    /// The most bytes in one wave
    #[arg(long, value_name = "SIZE", default_value = "10TiB", value_parser = parse_size)]
    wave_size: u64,
    /// The most objects in one wave
    #[arg(long, value_name = "N", default_value_t = 5_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    wave_objects: u64,
    /// Read every object, and work out the ETag that the target will give it
    #[arg(long)]
    etags: bool,
    /// What one worker was measured to move, such as 400MB/s or 5Gbit/s
    #[arg(long, value_name = "RATE", requires = "deadline", value_parser = parse_speed)]
    rate: Option<u64>,
    /// The most that the network can carry in all [default: --rate, for a local source]
    #[arg(long, value_name = "RATE", requires = "deadline", value_parser = parse_speed)]
    link: Option<u64>,
    /// A price table to use in place of the built-in one, which each plan saves as plan/prices.json
    #[arg(long, value_name = "FILE", value_parser = crate::options::file())]
    prices: Option<PathBuf>,
    /// The source's provider in the price table [default: by its endpoint, or else aws]
    #[arg(long, value_name = "NAME")]
    src_provider: Option<String>,
    /// The target's provider in the price table
    #[arg(long, value_name = "NAME")]
    dst_provider: Option<String>,
    #[command(flatten)]
    pub rules: RuleArgs,
    #[command(flatten)]
    pub session: SessionArgs,
}

pub async fn run(args: Args, output: &Output) -> Result<Exit> {
    let (target, sources) = args.locations.split_last().ok_or_else(|| Error::usage("name a target"))?;
    if args.session.run.deadline.is_some_and(|time| time <= jiff::Timestamp::now().into()) && !replay::is_under_way() {
        return Err(Error::usage("--deadline is in the past"));
    }
    let session = Session::new(&args.session, Places::direction(sources, false, target), output)?;
    let mut route =
        session.route("copy", session.open_sources(sources, None).await?, target, &args.rules, Vec::new()).await?;
    let command = replay::this_command(args.inventory.iter().chain(&args.access_log));
    if command.is_none() && !replay::is_under_way() {
        return Err(Error::usage(
            "a plan keeps its command, so its inputs must be files, objects or URLs with no secret",
        ));
    }
    route.command.clone_from(&command);
    let read_prices = |path: &PathBuf| {
        std::fs::read(path)
            .map_err(Error::from)
            .and_then(|json| Prices::parse(&json))
            .map_err(|error| error.at(path.display()))
    };
    let (now, tuning) = (Time::from(jiff::Timestamp::now()), session.tuning(&args.rules, None));
    // Whatever the copy would refuse, the plan refuses now.
    let purpose = Purpose::Copy(objects::CopyOptions { etags: args.rules.etag_part_size, ..Default::default() });
    session.work(route.targets.clone(), Default::default(), purpose, tuning.clone())?;
    let mut options = PlanOptions {
        now,
        filter: args.session.filters.filter()?,
        tuning,
        wave_limit: Amount { items: args.wave_objects, bytes: args.wave_size },
        inventory: args.inventory.clone(),
        access_log: args.access_log.clone(),
        predict_etags: args.etags,
        etags: args.rules.etag_part_size,
        prices: args.prices.as_ref().map_or_else(Prices::built_in, read_prices)?,
        providers: [args.src_provider.clone(), args.dst_provider.clone()],
        source: session.source.clone(),
        command,
    };
    if let Role::Work(order) = &args.session.run.role {
        return order.fill(
            &session,
            &route,
            Plan::lister(&route.folder, &route.targets[0], options, session.pacer.clone()).await?,
        );
    }
    if let Some(exit) = session.submit(&route, false, Vec::new()).await? {
        return Ok(exit);
    }
    let running = Running::open(&session, &route, false).await?;
    let conclusion = async {
        if options.command.is_none() {
            options.command = job::Status::read(route.folder.clone()).await?.and_then(|status| status.command);
        }
        let making = Plan::make(&running.job, &route.spec, &route.targets, options, running.options.clone());
        let plan = match progress::show_while(output, || running.options.progress.read(), making).await? {
            Ok(plan) => plan,
            Err(report) => return Ok(report.into()),
        };
        let link =
            args.link.or(args.rate.filter(|_| sources.iter().all(|source| matches!(source, Location::Local(_)))));
        let bytes = plan.tally.all.bytes + plan.tally.second_read.bytes;
        let forecast = args
            .session
            .run
            .deadline
            .map(|deadline| Forecast::new(bytes, (deadline.seconds - now.seconds).max(1) as u64, args.rate, link));
        if output.json {
            print_json(&plan, forecast, output)
        } else {
            print_text(&plan, forecast, &route.name, output)
        }
        Ok(Conclusion {
            ending: Ending::Finished,
            extra: json!({ "waves": plan.waves.len() }),
            totals: plan.tally.outcomes,
            has_other_problems: false,
        })
    };
    let conclusion = conclusion.await;
    running.finish(conclusion).await
}

fn print_json(plan: &Plan, forecast: Option<Forecast>, output: &Output) {
    for wave in &plan.waves {
        let Amount { items, bytes } = wave.amount;
        output.result(json!({ "type": "wave", "wave": wave.number, "items": items, "bytes": bytes, "first_key": wave.first_key, "last_key": wave.last_key }));
    }
    let tally = &plan.tally;
    output.result(json!({
        "type": "plan", "by_prefix": tally.by_prefix, "by_age": tally.by_age, "by_size": tally.by_size, "by_class": tally.by_class,
        "by_target_class": tally.by_target_class, "old_versions": tally.old_versions, "locked": tally.locked,
        "locked_is_estimate": tally.locked_is_estimate, "sampled": tally.sampled, "second_read": tally.second_read,
        "costs": plan.costs, "forecast": forecast,
    }));
}

fn print_text(plan: &Plan, forecast: Option<Forecast>, job: &str, output: &Output) {
    let row = |name: &str, amount: Amount| {
        output.result(format_args!(
            "  {:<44}{:>14}  {:>10}",
            printable(name),
            show_count(amount.items),
            show_bytes(amount.bytes)
        ))
    };
    let table = |title: &str, groups: &[Group]| {
        output.result(title);
        groups.iter().take(ROWS_SHOWN).for_each(|group| row(&group.name, group.amount));
        if groups.len() > ROWS_SHOWN {
            output.result(format_args!("  and {} more", groups.len() - ROWS_SHOWN));
        }
    };
    let tally = &plan.tally;
    let waves: Vec<_> = plan
        .waves
        .iter()
        .map(|wave| Group { name: format!("{}: from {:.34}", wave.number, wave.first_key), amount: wave.amount })
        .collect();
    table("By prefix", &tally.by_prefix);
    table("By age", &tally.by_age);
    table("By size", &tally.by_size);
    table("By storage class", &tally.by_class);
    table("By storage class in the target", &tally.by_target_class);
    table("Waves", &waves);
    output.result("Also at the source");
    row("old versions, which a plan does not copy", tally.old_versions);
    row(if tally.locked_is_estimate { "locked objects, by a sample" } else { "locked objects" }, tally.locked);
    row("with no checksum, so read twice, by a sample", tally.second_read);
    print_costs(&plan.costs, output);
    forecast.into_iter().for_each(|forecast| print_forecast(&forecast, output));
    output.result(printable(&format!("To copy {}: cartage copy --plan {job}", show_amount(tally.all))));
}

fn print_costs(costs: &Costs, output: &Output) {
    let Costs { currency, price_date, source_provider, target_provider, .. } = costs;
    output.result(printable(&format!(
        "Cost in {currency}, from {source_provider} to {target_provider}, at the prices of {price_date} (see --prices)"
    )));
    for (name, cost) in [
        ("requests", costs.requests),
        ("egress", costs.egress),
        ("retrieval from cold classes", costs.retrieval),
        ("second reads", costs.second_read),
        ("a month's storage before", costs.month_before),
        ("a month's storage after", costs.month_after),
        ("a month of the source's old versions", costs.month_of_old_versions),
    ] {
        output.result(format_args!("  {name:<44}{cost:>14.2}"));
    }
    if costs.minimum_days > 0 {
        output.result(format_args!("  Some objects will be billed for at least {} days.", costs.minimum_days));
    }
    if !costs.unpriced_classes.is_empty() {
        output.result(printable(&format!(
            "  Not in the table, and priced as STANDARD: {}",
            costs.unpriced_classes.join(", ")
        )));
    }
}

fn print_forecast(forecast: &Forecast, output: &Output) {
    output.result(format_args!(
        "Deadline in {:.1} days, which takes {}/s",
        forecast.days_left,
        show_bytes(forecast.needed_bytes_per_second)
    ));
    output.result(match (forecast.workers, forecast.days_by_network) {
        (Some(workers), _) => {
            format!("  {workers} worker{} needed at the measured rate.", if workers == 1 { " is" } else { "s are" })
        }
        (None, Some(days)) if days > forecast.days_left => {
            format!("  The network cannot meet it: it would take {days:.1} days.")
        }
        _ => "  For the number of workers, measure one with a first wave, and pass --rate.".into(),
    });
    if forecast.drives_are_faster {
        output.result(format_args!(
            "  Shipping drives would be faster: about {:.0} days.",
            forecast.days_by_drives.ceil()
        ));
    }
}
