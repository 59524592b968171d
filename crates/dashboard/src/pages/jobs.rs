use std::cmp::Reverse;

use job::units::{show_bytes, show_count};
use maud::{Markup, html};

use super::{badge, bar, link, out_of, percent, route};
use crate::{alerts::show_seconds, board::Listed, summary::Summary};

const MAX_JOBS_SHOWN: usize = 200;

/// Those that are active come first, by name, so that they keep their places. Then the latest.
pub fn page(mut jobs: Vec<Listed>) -> Markup {
    jobs.sort_by_key(|(_, job)| {
        job.as_ref().ok().filter(|job| !job.standing.is_active()).map(|job| Reverse(job.updated))
    });
    let content = html! {
        h1 { "Jobs" }
        @if jobs.is_empty() {
            section.card {
                p { "There are no jobs here yet." }
                p.muted { "Each " code { "cartage copy" } " shows up as it starts. For jobs that were given " code { "--job" } ", name their folder or prefix to " code { "cartage serve" } "." }
            }
        }
        @for (name, job) in jobs.iter().take(MAX_JOBS_SHOWN) {
            section.card data-key=(name) {
                @match job {
                    Ok(job) => (entry(job)),
                    Err(error) => { h2.prose { (name) } p.alert { (error) } }
                }
            }
        }
        @if jobs.len() > MAX_JOBS_SHOWN {
            p.muted { (jobs.len() - MAX_JOBS_SHOWN) " older jobs are not shown. " code { "cartage jobs prune" } " deletes finished ones." }
        }
    };
    web::page("Jobs", true, content)
}

fn entry(job: &Summary) -> Markup {
    html! {
        div.row {
            h2.prose { a href=(link("/job", &job.name)) { (job.name) } }
            (badge(job))
            @if job.problems() > 0 { span.badge.bad { (show_count(job.problems())) " with problems" } }
            @for alert in job.alerts() { span.badge.warn { (alert.name.replace('-', " ")) } }
        }
        (route(&job.spec))
        (bar(job))
        div.row.spread.muted {
            span { (percent(job)) " · " (out_of(job, |amount| show_count(amount.items))) " items · " (out_of(job, |amount| show_bytes(amount.bytes))) }
            @if let Some(finish) = job.finish {
                span { (show_bytes(job.reading.bytes_per_second)) "/s · " (show_seconds(finish - job.now)) " left" }
            } @else if let Some(updated) = job.updated {
                span { (web::time(updated)) }
            }
        }
    }
}
