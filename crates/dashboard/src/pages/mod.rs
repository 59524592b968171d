//! The pages, and the pieces that they share with the report.

pub mod job;
pub mod jobs;
pub mod problems;

use ::job::{
    Amount, Spec, Standing, Totals,
    units::{show_bytes, show_count},
};
use maud::{Markup, html};
use web::Chart;

use crate::{export::Search, summary::Summary};

pub fn link(path: &str, job: &str) -> String {
    Search { job: job.into(), ..Search::default() }.link(path)
}

pub fn error(error: &store::Error) -> Markup {
    let content = html! {
        section.card.narrow { h1 { "That did not work" } p.alert role="alert" { (error) } a href="/" { "All jobs" } }
    };
    web::page("Error", false, content)
}

fn tone(job: &Summary) -> &'static str {
    match job.standing {
        Standing::Finished if job.problems() > 0 => "bad",
        Standing::Finished => "good",
        Standing::Running => "busy",
        Standing::Waiting | Standing::Paused | Standing::Stopped => "warn",
        Standing::Planned => "",
    }
}

pub fn badge(job: &Summary) -> Markup {
    let state = if job.control.stop && job.standing.is_active() { "stopping" } else { job.standing.name() };
    html! { span.badge.(tone(job)) { (state) } }
}

fn bar(job: &Summary) -> Markup {
    html! { progress.(tone(job)) value=(format!("{:.4}", job.fraction())) aria-label={ "Progress of " (job.name) } {} }
}

/// It never rounds up to a whole.
fn percent(job: &Summary) -> String {
    format!("{}%", (job.fraction() * 1000.0).floor() / 10.0)
}

/// A `+` marks a total that is still growing.
fn out_of(job: &Summary, show: fn(Amount) -> String) -> String {
    format!(
        "{} of {}{}",
        show(job.reading.done),
        show(job.reading.expected),
        if job.reading.all_found { "" } else { "+" }
    )
}

fn route(Spec { kind, sources, target, .. }: &Spec) -> Markup {
    html! {
        p.muted {
            (kind) " " code { (sources[..sources.len().min(3)].join(", ")) }
            @if sources.len() > 3 { " and " (sources.len() - 3) " more" }
            " → " code { (target) }
        }
    }
}

pub fn amount_cells(amount: Amount) -> Markup {
    html! { td.number { (show_count(amount.items)) } td.number { (show_bytes(amount.bytes)) } }
}

pub fn outcomes(totals: &Totals, problem_outcomes: &[String]) -> Markup {
    html! {
        table {
            thead { tr { th { "Outcome" } th.number { "Items" } th.number { "Size" } } }
            tbody {
                @for (outcome, amount) in &totals.outcomes {
                    tr data-key=(outcome) {
                        td { span.badge.bad[problem_outcomes.contains(outcome)] { (outcome) } }
                        (amount_cells(*amount))
                    }
                }
                tr { td { strong { "All" } } (amount_cells(totals.amount())) }
            }
        }
    }
}

/// While the job runs its last step is not full, and would show as a fall.
pub fn charts(job: &Summary) -> Markup {
    let line = &job.timeline;
    let samples = &line.samples[..line.samples.len().saturating_sub(job.standing.is_active().into())];
    let chart = |title, part: fn(&Amount) -> u64, show: &dyn Fn(f64) -> String| {
        let values: Vec<_> = samples.iter().map(|sample| part(sample) as f64 / line.step_seconds as f64).collect();
        html! { (Chart { title, values: &values, start_seconds: line.start_seconds, step_seconds: line.step_seconds, show }) }
    };
    html! {
        @if samples.len() > 1 {
            section.card data-key="throughput" {
                h2 { "Throughput" }
                div.columns.apart {
                    (chart("Bytes a second", |sample| sample.bytes, &|rate| format!("{}/s", show_bytes(rate as u64))))
                    (chart("Items a second", |sample| sample.items, &|rate| if rate < 10.0 { format!("{rate:.1}") } else { show_count(rate as u64) }))
                }
            }
        }
    }
}
