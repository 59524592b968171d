//! `copy --plan`: runs a saved plan a wave at a time.

use std::{ops::RangeInclusive, str::FromStr};

use job::{Ending, Totals};
use objects::{Filter, ObjectJob, Purpose, ReleaseOptions, Tuning, plan::Plan};
use serde_json::json;
use store::{Error, Location, Result};

use super::{copy::Args, release};
use crate::{
    job_folders::Found,
    output::{Exit, Output, show_amount, with_totals},
    replay::{self, Settings},
    running::{Conclusion, Running},
    session::{Route, Session},
};

#[derive(Clone)]
pub struct WaveChoice(Vec<RangeInclusive<u32>>);

impl FromStr for WaveChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
                .filter(|range: &RangeInclusive<u32>| !range.is_empty() && *range.start() > 0)
        };
        text.split(',').map(range).collect::<Option<_>>().map(Self).ok_or("write waves like 2, 1-3 or 1-3,7".into())
    }
}

pub async fn run(args: &Args, job: &Location, then_release: Option<ReleaseOptions>, output: &Output) -> Result<Exit> {
    if args.rules.shapes_a_plan() {
        return Err(
            Error::usage("--class, --also and --merge are part of the plan").hint("give them to `cartage plan`")
        );
    }
    let (now, command) = (&args.session, replay::this_command([]));
    let Found { location, status } = Found::open(job, &now.job_store, Some((&now.stores, &now.limits))).await?;
    let plan = Plan::read(&*status.folder)
        .await?
        .ok_or_else(|| Error::failed(format!("{job} has no plan")).hint("make one with `cartage plan`"))?;
    if let Some(last) = args
        .wave
        .iter()
        .flat_map(|choice| &choice.0)
        .map(|range| *range.end())
        .find(|&last| last as usize > plan.waves.len())
    {
        return Err(Error::usage(format!("there is no wave {last}: the plan has {}", plan.waves.len())));
    }
    let settings =
        Settings::of(&status, Some(&plan), location, (&now.stores, &now.limits, &now.job_store, &now.run)).await?;
    let session = Session::new(&settings.session, settings.direction(&status), output)?;
    let route = Route { command, ..settings.route(&session, &status).await? };
    let (purpose, tuning) = (args.purpose(&settings.rules), session.tuning(&settings.rules, args.part_size));
    let whole = session.work(route.targets.clone(), Filter::default(), purpose.clone(), tuning.clone())?;
    if let Some(exit) = session.hand_over(&route, &whole).await? {
        return Ok(exit);
    }
    let mut running = Running::open(&session, &route, args.dry_run).await?;
    let conclusion = async {
        release::check(&session, &route, &running, then_release).await?;
        let copied = run_waves(&session, &route, &mut running, &plan, args.wave.as_ref(), (purpose, tuning)).await?;
        release::after_copy(&session, &route, &mut running, copied, then_release).await
    };
    let conclusion = conclusion.await;
    running.finish(conclusion).await
}

async fn run_waves(
    session: &Session<'_>,
    route: &Route,
    running: &mut Running<'_>,
    plan: &Plan,
    choice: Option<&WaveChoice>,
    (purpose, tuning): (Purpose, Tuning),
) -> Result<Conclusion> {
    let (mut done, open) =
        (Plan::waves_done(&*route.folder).await?, ObjectJob::wave_of(running.job.open_root().await?)?);
    let is_chosen = |number: u32| choice.is_none_or(|choice| choice.0.iter().any(|range| range.contains(&number)));
    let mut waves: Vec<_> =
        plan.waves.iter().filter(|wave| is_chosen(wave.number) || Some(wave.number) == open).collect();
    // Going on with a plan skips what is done. Naming waves, or running a finished plan, checks them afresh.
    if open.is_none() && (choice.is_some() || waves.iter().all(|wave| done.contains_key(&wave.number))) {
        done.retain(|&number, _| !is_chosen(number));
    }
    waves.sort_by_key(|wave| Some(wave.number) != open);
    let (mut all, mut ending, mut left) = (Totals::default(), Ending::Finished, waves.len());
    for wave in waves {
        left -= 1;
        if let Some(totals) = done.get(&wave.number).filter(|_| Some(wave.number) != open) {
            all.merge(totals);
            continue;
        }
        let targets = route.targets.iter().map(|places| wave.narrow(places, &route.folder)).collect();
        let report =
            running.run_and_list(session.work(targets, Filter::default(), purpose.clone(), tuning.clone())?).await?;
        all.merge(&report.totals);
        ending = report.ending;
        if !matches!(ending, Ending::Finished) {
            break;
        }
        let is_verified = Exit::of_totals(&report.totals) == Exit::Done;
        show_wave(session.output, wave.number, plan.waves.len(), &report.totals, is_verified && !purpose.is_dry());
        if purpose.is_dry() {
            continue;
        }
        done.remove(&wave.number);
        done.extend(is_verified.then_some((wave.number, report.totals)));
        Plan::set_waves_done(&*route.folder, &done).await?;
        if !is_verified && left > 0 {
            let cause = format!("wave {} has problems, so the next was not begun", wave.number);
            ending = Ending::Incomplete(
                Error::failed(cause)
                    .hint("put them right, plan again if sources were deleted, or name later waves with --wave"),
            );
            break;
        }
    }
    Ok(Conclusion {
        ending,
        totals: all,
        extra: json!({ "waves": plan.waves.len(), "waves_done": done.len() }),
        has_other_problems: false,
    })
}

fn show_wave(output: &Output, number: u32, count: usize, totals: &Totals, is_verified: bool) {
    match output.json {
        true => output.result(with_totals(json!({ "type": "wave", "wave": number, "verified": is_verified }), totals)),
        false => output.result(format_args!(
            "wave {number} of {count}: {}{}",
            show_amount(totals.amount()),
            if is_verified { ", verified" } else { "" }
        )),
    }
    output.flush();
}
