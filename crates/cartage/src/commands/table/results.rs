//! What a job about tables prints when it is over.

use futures_util::TryStreamExt;
use job::{Ending, FAILED, Job, Report};
use serde_json::json;
use store::Result;
use tables::{COLUMNS, Remark, Scores};

use crate::{
    output::{Output, printable},
    running::Conclusion,
};

const MARKS: [(&str, char); 5] =
    [("missing", '+'), ("extra", '-'), ("different", '*'), (FAILED, '!'), ("changing", '~')];

pub fn print_remarks(remarks: &[Remark], output: &Output) {
    for Remark { table, text, is_problem } in remarks {
        match output.json {
            true => {
                output.result(json!({ "type": "remark", "table": table, "message": text, "is_problem": is_problem }))
            }
            false => output.result(printable(format!("{table}: {text}").trim_start_matches(": "))),
        }
    }
}

/// Each row that has a receipt of its own: as JSON, or if `is_marked` as a marked line.
pub async fn print_rows(job: &Job, is_marked: bool, output: &Output) -> Result<()> {
    let receipts = job.receipts(COLUMNS);
    let mut all = receipts.all();
    while let Some(receipt) = all.try_next().await?.filter(|_| output.json || is_marked) {
        let detail = |index: usize| receipt.details.get(index).filter(|text| !text.is_empty());
        match (detail(1), MARKS.iter().find(|(outcome, _)| *outcome == receipt.outcome)) {
            (Some(_), _) if output.json => {
                output.item_json(&job::Receipt { source: String::new(), ..receipt }, COLUMNS)
            }
            (Some(_), Some((_, mark))) => {
                let times = if receipt.count > 1 { format!(" ({} rows)", receipt.count) } else { String::new() };
                let why = detail(2)
                    .or(Some(&receipt.reason).filter(|reason| !reason.is_empty()))
                    .map(|why| format!(": {why}"));
                output.result(printable(&format!("{mark} {}{times}{}", receipt.key, why.unwrap_or_default())))
            }
            _ => {}
        }
    }
    Ok(())
}

pub async fn conclude(job: &Job, name: &str, report: Report, is_diff: bool, output: &Output) -> Result<Conclusion> {
    let mut conclusion = Conclusion::from(report);
    if conclusion.totals.items(FAILED) > 0 {
        let folder = job.folder().address().root + "problems";
        output.note(&format!("The rows that failed are in {folder}. Mend them or the target, and copy from there; or run `cartage retry {name}`."));
        conclusion.extra["problems"] = folder.into();
    }
    if !matches!(conclusion.ending, Ending::Finished) {
        return Ok(conclusion);
    }
    let remarks = Remark::all(&**job.folder()).await?;
    print_rows(job, is_diff, output).await?;
    print_remarks(&remarks, output);
    conclusion.has_other_problems = remarks.iter().any(|remark| remark.is_problem);
    if is_diff {
        let Scores { completeness, correctness } = Scores::of(&conclusion.totals);
        (conclusion.extra["completeness"], conclusion.extra["correctness"]) = (completeness.into(), correctness.into());
        if !output.json {
            output.result(format_args!("completeness {completeness}%, correctness {correctness}%"));
        }
    }
    Ok(conclusion)
}
