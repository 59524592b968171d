//! One file for an auditor. Its figures are counted afresh from the receipts, and it names the files that they came from.

use std::{collections::BTreeMap, path::Path};

use futures_util::TryStreamExt;
use job::{
    Amount, Problem, Receipts, Standing, Status, Totals,
    units::{show_bytes, show_count},
};
use maud::{Markup, html};
use store::Result;

use crate::{
    Registry,
    pages::{self, amount_cells},
    summary::Summary,
};

const MAX_PROBLEMS_LISTED: usize = 1000;

/// How to read a kind's receipts.
pub struct Evidence {
    pub columns: &'static [&'static str],
    /// The columns that say how an item was proven, each with its heading.
    pub proofs: &'static [(&'static str, &'static str)],
    /// The outcomes that are no problem, and yet not proven either.
    pub unproven: &'static [&'static str],
    /// What the outcomes and the proofs mean.
    pub glossary: &'static [(&'static str, &'static str)],
}

#[derive(Default)]
struct Count {
    totals: Totals,
    /// By outcome, and then by each proof.
    by_proof: BTreeMap<Vec<String>, Amount>,
    problems: Vec<Problem>,
    period: Option<(i64, i64)>,
}

impl Count {
    async fn of(receipts: &Receipts, evidence: &Evidence, problem_outcomes: &[String]) -> Result<Self> {
        let position = |(name, _): &(&str, &str)| evidence.columns.iter().position(|column| column == name);
        let (proofs, mut count, mut all) =
            (Vec::from_iter(evidence.proofs.iter().filter_map(position)), Self::default(), receipts.all());
        while let Some(mut receipt) = all.try_next().await? {
            count.totals.add(&receipt);
            let time = receipt.time_micros / 1_000_000;
            count.period = Some(count.period.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
            if count.problems.len() < MAX_PROBLEMS_LISTED && problem_outcomes.contains(&receipt.outcome) {
                count.problems.push(Problem::new(&receipt, &receipt.stamp.worker, receipt.stamp.pass));
            }
            let amount = receipt.amount();
            let proven_by = proofs.iter().map(|&column| std::mem::take(&mut receipt.details[column]));
            *count.by_proof.entry([receipt.outcome].into_iter().chain(proven_by).collect()).or_default() += amount;
        }
        Ok(count)
    }

    fn items(&self, outcomes: &[impl AsRef<str>]) -> u64 {
        outcomes.iter().map(|outcome| self.totals.items(outcome.as_ref())).sum()
    }
}

/// Returns the page, and the totals over every item's latest receipt. `scratch` is for those of an unfinished pass.
pub async fn report(
    name: &str,
    status: &Status,
    registry: &dyn Registry,
    evidence: &Evidence,
    scratch: &Path,
) -> Result<(String, Totals)> {
    let job = Summary::new(name, status, registry.waves(status).await?.into(), registry.mismatches(status.totals()));
    let receipts = status.latest_receipts(evidence.columns, scratch).await?;
    let count = Count::of(&receipts, evidence, &job.problem_outcomes).await?;
    let files = if status.is_finished() { receipts.digests().await? } else { Vec::new() };
    let problems = count.items(&job.problem_outcomes);
    let is_used = |term: &str| {
        count.by_proof.keys().flatten().any(|text| text == term || term.ends_with('-') && text.starts_with(term))
    };
    let content = html! {
        div.row { h1 { "Report of " (job.name) } (pages::badge(&job)) }
        (verdict(&job, &count, evidence))
        section.card { h2 { "The job" } (facts(&job, status, &count)) }
        section.card {
            h2 { "Outcomes" }
            p.muted { "Each item counts once, by its latest receipt." }
            (pages::outcomes(&count.totals, &job.problem_outcomes))
        }
        section.card {
            h2 { "Proofs" }
            div.scroll { table {
                thead { tr { th { "Outcome" } @for (_, heading) in evidence.proofs { th { (heading) } } th.number { "Items" } th.number { "Size" } } }
                tbody {
                    @for (group, amount) in &count.by_proof {
                        tr { @for text in group { td { (if text.is_empty() { "none" } else { text }) } } (amount_cells(*amount)) }
                    }
                }
            } }
            dl.facts { @for (term, meaning) in evidence.glossary.iter().filter(|(term, _)| is_used(term)) {
                dt { (term) @if term.ends_with('-') { "…" } } dd { (meaning) }
            } }
        }
        @if problems > 0 {
            section.card {
                h2 { "Problems" }
                @if problems > count.problems.len() as u64 {
                    p.muted { "The first " (show_count(count.problems.len() as u64)) " of " (show_count(problems)) ", by key. The receipts have them all." }
                }
                (pages::problems::items(&count.problems))
            }
        }
        @if !job.waves.is_empty() { section.card { (pages::job::waves(&job)) } }
        (pages::charts(&job))
        @if !files.is_empty() {
            section.card {
                h2 { "Receipts" }
                p.muted { "The figures above were counted from these Parquet files in the job's folder. A later pass replaces them." }
                table.stacked {
                    thead { tr { th { "File" } th.number { "Rows" } th { "SHA-256" } } }
                    tbody { @for (name, rows, digest) in &files { tr { td.name { (name) } td.number { (show_count(*rows)) } td.name { (digest.hex()) } } } }
                }
            }
        }
    };
    Ok((web::standalone_page(&format!("Report of {name}"), content).into_string(), count.totals))
}

fn verdict(job: &Summary, count: &Count, evidence: &Evidence) -> Markup {
    let (all, problems, unproven) =
        (count.totals.amount(), count.items(&job.problem_outcomes), count.items(evidence.unproven));
    let is_over = job.standing == Standing::Finished;
    let tone = if problems > 0 {
        "bad"
    } else if unproven > 0 || !is_over {
        "warn"
    } else {
        "good"
    };
    html! {
        p.alert.(tone) {
            @if !is_over { strong { "The job has not finished, so items may be missing from this report. " } }
            "Items with a receipt: " strong { (show_count(all.items)) } " (" (show_bytes(all.bytes)) "). "
            "With a problem: " strong { (show_count(problems)) } ". "
            "Skipped, or copied without proof: " strong { (show_count(unproven)) } ". "
            "This restates what was recorded at the time, and has checked no data again."
        }
    }
}

fn facts(job: &Summary, status: &Status, count: &Count) -> Markup {
    html! {
        dl.facts {
            @if status.command.is_none() { dt { "Kind" } dd { (job.spec.kind) } }
            @for source in &job.spec.sources { dt { "Source" } dd.name { (source) } }
            dt { "Target" } dd.name { (job.spec.target) }
            @if !job.spec.selection.is_empty() { dt { "Selection" } dd.name { (job.spec.selection.join(" ")) } }
            @if let Some(command) = &status.command { dt { "Last command" } dd.name { "cartage " (command.arguments.join(" ")) } }
            dt { "Folder" } dd.name { (status.folder.address().root) }
            @if let Some(error) = &job.control.error { dt { "Last error" } dd.prose { (error) } }
            dt { "Passes" } dd { (job.pass) }
            dt { "Workers" } dd { (show_count(job.workers.len() as u64)) }
            @if let Some((first, last)) = count.period { dt { "Receipts" } dd { (web::time(first)) " to " (web::time(last)) } }
            @if let Some(deadline) = job.control.deadline { dt { "Deadline" } dd { (web::time(deadline)) } }
            dt { "Reported" } dd { (web::time(job.now)) ", by cartage " (env!("CARGO_PKG_VERSION")) }
        }
    }
}
