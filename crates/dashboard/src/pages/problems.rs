use job::{
    Problem,
    units::{show_bytes, show_count},
};
use maud::{Markup, html};

use super::link;
use crate::{export::Search, summary::Summary};

pub const PAGE_ROWS: usize = 100;

/// `found` has a row more than a page if there is another page.
pub fn page(job: &Summary, search: &Search, found: &[Problem]) -> Markup {
    let at = |skip| Search { skip, ..search.clone() };
    let content = html! {
        div.stack {
            a.prose href=(link("/job", &job.name)) { "← " (job.name) }
            div.row { h1 { "Problems" } span.badge.bad[job.problems() > 0] { (show_count(job.problems())) } }
        }
        @if job.problems() > 0 && search.outcome.is_none() && search.q.is_empty() {
            section.card { h2 { "By cause" } div.scroll tabindex="0" role="group" aria-label="Causes" { (causes(job, usize::MAX)) } }
        }
        section.card {
            div.row.spread.controls {
                h2 { "Items" }
                div.row {
                    a.button href=(at(0).link("/problems.csv")) { "Download CSV" }
                    a.button href=(at(0).link("/problems.jsonl")) { "JSON Lines" }
                }
            }
            form.row role="search" action="/problems" {
                input type="hidden" name="job" value=(job.name);
                @if let Some(outcome) = &search.outcome { input type="hidden" name="outcome" value=(outcome); }
                @if let Some(reason) = &search.reason { input type="hidden" name="reason" value=(reason); }
                label.grow { "Part of a key, a cause or a worker's name" input type="search" name="q" value=(search.q); }
                button.primary { "Search" }
            }
            @if search.outcome.is_some() || !search.q.is_empty() {
                p.prose {
                    @if let Some(outcome) = &search.outcome { span.badge.bad { (outcome) } " " (search.reason.as_deref().unwrap_or_default()) " " }
                    a href=(link("/problems", &job.name)) { "Show all" }
                }
            }
            @if found.is_empty() { p.muted { "No item fits." } } @else { (items(&found[..found.len().min(PAGE_ROWS)])) }
            nav.row aria-label="Pages" {
                @if search.skip > 0 { a.button href=(at(search.skip.saturating_sub(PAGE_ROWS)).link("/problems")) { "Previous" } }
                @if found.len() > PAGE_ROWS { a.button href=(at(search.skip + PAGE_ROWS).link("/problems")) { "Next" } }
            }
        }
    };
    web::page("Problems", false, content)
}

pub fn items(problems: &[Problem]) -> Markup {
    html! {
        table.stacked {
            thead { tr { th { "Key" } th { "Outcome" } th { "Cause" } th.number.wide { "Size" } th.wide { "Worker" } } }
            tbody {
                @for Problem { receipt, worker, .. } in problems {
                    tr {
                        td.name { (receipt.key) }
                        td { span.badge.bad { (receipt.outcome) } }
                        td.prose { (receipt.reason) }
                        td.number.wide { (show_bytes(receipt.size)) }
                        td.muted.wide { (worker) }
                    }
                }
            }
        }
    }
}

/// The commonest first. What the totals keep no cause for comes under its outcome, so the rows add up.
pub fn causes(job: &Summary, most: usize) -> Markup {
    let mut rows = Vec::new();
    for outcome in &job.problem_outcomes {
        let (known, mut rest) =
            (job.totals.causes().into_iter().filter(|cause| cause.outcome == *outcome), job.totals.items(outcome));
        for cause in known {
            rest = rest.saturating_sub(cause.items);
            rows.push((cause.items, outcome, Some(cause)));
        }
        rows.extend((rest > 0).then_some((rest, outcome, None)));
    }
    rows.sort_by_key(|(items, ..)| std::cmp::Reverse(*items));
    html! {
        table.stacked {
            thead { tr { th.number { "Items" } th { "Outcome" } th { "Cause" } th { "Such as" } } }
            tbody {
                @for (items, outcome, cause) in rows.into_iter().take(most) {
                    @let reason = cause.map(|cause| cause.reason.clone());
                    @let search = Search { job: job.name.clone(), outcome: Some(outcome.clone()), reason, ..Search::default() };
                    tr data-key=(search.link("")) {
                        td.number { (show_count(items)) }
                        td { span.badge.bad { (outcome) } }
                        td.prose { a href=(search.link("/problems")) { (search.reason.as_deref().unwrap_or("any other")) } }
                        td.name { @if let Some(cause) = cause { (cause.example) } }
                    }
                }
            }
        }
    }
}
