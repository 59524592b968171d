use job::{
    Standing,
    units::{show_bytes, show_count},
};
use maud::{Markup, html};

use super::{amount_cells, badge, bar, charts, link, out_of, outcomes, percent, problems::causes, route};
use crate::{WaveStage, alerts::show_seconds, summary::Summary};

const CAUSES_SHOWN: usize = 5;
const WAVES_SHOWN: usize = 8;
/// Of the workers that have left, the page names those seen in this time before the job's last sign of life.
const RECENT_SECONDS: i64 = 3600;

pub fn page(job: &Summary) -> Markup {
    let content = html! {
        div.stack {
            div.row { h1 { (job.name) } (badge(job)) @if let Some(holder) = &job.holder { span.muted.prose { "on " (holder) } } }
            (route(&job.spec))
        }
        @for alert in job.alerts() { p.alert role="alert" data-key=(alert.name) { (alert.message) } }
        section.card data-key="progress" aria-label="Progress" { (figures(job)) (bar(job)) }
        section.card data-key="controls" aria-label="Controls" { (controls(job)) }
        (charts(job))
        div.columns data-key="tables" {
            section.card data-key="outcomes" {
                div.row.spread { h2 { "Outcomes" } span.muted { @if job.covers_waves { "all waves so far" } @else { "pass " (job.pass) } } }
                (outcomes(&job.totals, &job.problem_outcomes))
            }
            @if !job.workers.is_empty() { section.card data-key="workers" { (workers(job)) } }
        }
        @if job.problems() > 0 {
            section.card data-key="problems" {
                div.row.spread { h2 { "Problems" } a href=(link("/problems", &job.name)) { "Search and download all " (show_count(job.problems())) } }
                (causes(job, CAUSES_SHOWN))
            }
        }
        @if !job.waves.is_empty() { section.card data-key="waves" { (waves(job)) } }
    };
    web::page(&job.name, true, content)
}

fn figures(job: &Summary) -> Markup {
    let figure = |name: &str, tone: &str, value: &str, remark: Markup| {
        html! { div.(tone) data-key=(name) { dt { (name) } dd { strong { (value) } small { (remark) } } } }
    };
    let end = job.finish.or(job.updated.filter(|_| job.standing == Standing::Finished));
    let at_least = if job.reading.all_found { "" } else { "at least " };
    html! {
        dl.figures {
            (figure("Done", "", &percent(job), html! {
                (out_of(job, |amount| show_bytes(amount.bytes))) br; (out_of(job, |amount| show_count(amount.items))) " items"
            }))
            @if job.problems() > 0 {
                (figure("Problems", "bad", &show_count(job.problems()), html! { "of " (show_count(job.totals.amount().items)) " items" }))
            }
            @if job.standing.is_active() {
                (figure("Speed", "", &format!("{}/s", show_bytes(job.reading.bytes_per_second)), html! {
                    (format!("{:.1}", job.reading.items_per_second)) " items a second"
                }))
            }
            @if let Some(lag) = job.lag {
                (figure("Lag", "", &job::units::show_duration(lag.duration()), html! {
                    @if let Some(bytes) = lag.backlog_bytes { (show_bytes(bytes)) " of log is waiting" } @else { "behind the source" }
                }))
            }
            @match (job.finish, end) {
                (None, None) if job.lag.is_some() => {}
                (Some(finish), _) => (figure("Finishes in", "", &format!("{at_least}{}", show_seconds(finish - job.now)), web::time(finish))),
                (None, Some(end)) => (figure("Finished", "", &format!("{} ago", show_seconds(job.now - end)), web::time(end))),
                (None, None) => (figure("Finishes in", "", "–", html! { "no pace to go by" })),
            }
            @if let Some(deadline) = job.control.deadline {
                @let (tone, margin) = match end.map(|end| deadline - end) {
                    Some(spare @ 0..) => ("good", format!("{} to spare", show_seconds(spare))),
                    Some(short) => ("bad", format!("{} late", show_seconds(-short))),
                    None if deadline < job.now => ("bad", "passed".into()),
                    None => ("", format!("in {}", show_seconds(deadline - job.now))),
                };
                (figure("Deadline", tone, &margin, web::time(deadline)))
            }
            @if job.standing.is_active() {
                @let needed = job.workers_needed();
                (figure("Workers", if needed > Some(job.workers_present()) { "bad" } else { "" }, &show_count(job.workers_present()), html! {
                    @if let Some(needed) = needed { (show_count(needed)) " needed for the deadline" }
                }))
            }
        }
    }
}

fn controls(job: &Summary) -> Markup {
    let actions: &[(&str, &str)] = match job.standing {
        Standing::Running | Standing::Waiting => &[("pause", "Pause"), ("stop", "Stop")],
        Standing::Paused => &[("resume", "Resume"), ("stop", "Stop")],
        Standing::Stopped => &[("resume", "Resume")],
        Standing::Finished if job.problems() > 0 => &[("retry", "Retry")],
        Standing::Finished => &[("retry", "Run again")],
        Standing::Planned => &[],
    };
    let max_rate = job.control.max_rate.map(|rate| if rate > 0.0 { rate.to_string() } else { "off".into() });
    html! {
        div.row.spread.controls {
            form.row method="post" action="/steer" {
                input type="hidden" name="job" value=(job.name);
                @for (index, (action, label)) in actions.iter().enumerate() {
                    button.primary[index == 0] name="action" value=(action) data-key=(action) { (label) }
                }
                @if actions.is_empty() { span.muted { "Start it with " code { "cartage copy --plan" } "." } }
            }
            form.row method="post" action="/steer" {
                input type="hidden" name="job" value=(job.name);
                label { "Bytes a second" input name="bwlimit" value=[&job.control.bwlimit] placeholder="10M, or off" autocomplete="off"; }
                label { "Requests a second" input name="max_rate" value=[max_rate] placeholder="500, or off" autocomplete="off"; }
                button name="action" value="throttle" { "Throttle" }
            }
        }
    }
}

fn workers(job: &Summary) -> Markup {
    let mut recent: Vec<_> =
        job.workers.iter().filter(|worker| Some(worker.seen + RECENT_SECONDS) >= job.updated).collect();
    recent.sort_by_key(|worker| !worker.is_present);
    html! {
        h2 { "Workers" }
        div.scroll tabindex="0" role="group" aria-label="Workers" {
            table {
                thead { tr { th { "Name" } th.number { "Rate" } th.number.wide { "Items" } th.number { "Last seen" } } }
                tbody {
                    @for worker in recent {
                        tr.muted[!worker.is_present] data-key=(worker.name) {
                            td.name { (worker.name) }
                            td.number { @if worker.bytes_per_second > 0 { (show_bytes(worker.bytes_per_second)) "/s" } @else { "–" } }
                            td.number.wide { (show_count(worker.done.items)) }
                            td.number { (show_seconds(job.now - worker.seen)) " ago" }
                        }
                    }
                }
            }
        }
    }
}

fn look_of(stage: WaveStage) -> (&'static str, &'static str) {
    match stage {
        WaveStage::Waiting => ("", "to do"),
        WaveStage::Open => ("busy", "under way"),
        WaveStage::Verified => ("good", "verified"),
    }
}

/// A cell for each, and a row for those about the first that is not done.
pub fn waves(job: &Summary) -> Markup {
    let position = |stage| job.waves.iter().position(|wave| wave.stage == stage);
    let present = position(WaveStage::Open).or(position(WaveStage::Waiting)).unwrap_or(job.waves.len());
    let first = present.saturating_sub(2).min(job.waves.len().saturating_sub(WAVES_SHOWN));
    html! {
        div.row.spread { h2 { "Waves" } span.muted { (show_count(job.waves_done() as u64)) " of " (show_count(job.waves.len() as u64)) " verified" } }
        div.cells aria-hidden="true" { @for wave in &*job.waves { i.(look_of(wave.stage).0) {} } }
        table {
            thead { tr { th { "Wave" } th { "State" } th.wide { "From" } th.number { "Items" } th.number { "Size" } } }
            tbody {
                @for wave in job.waves.iter().skip(first).take(WAVES_SHOWN) {
                    @let (tone, state) = look_of(wave.stage);
                    tr { td { (wave.number) } td { span.badge.(tone) { (state) } } td.name.wide { (wave.first_key) } (amount_cells(wave.amount)) }
                }
            }
        }
    }
}
