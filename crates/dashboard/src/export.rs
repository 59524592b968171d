//! Picks problems by what the user asked for, and writes them for download.

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use job::Problem;
use serde::Deserialize;
use serde_json::json;
use store::{Error, Result};

const COLUMNS: [&str; 7] = ["key", "outcome", "reason", "source", "size", "worker", "time"];

pub(crate) type Problems = BoxStream<'static, Result<Vec<Problem>>>;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Search {
    pub job: String,
    /// Part of a key, a reason or a worker's name, in any case.
    pub q: String,
    /// One cause exactly.
    pub outcome: Option<String>,
    pub reason: Option<String>,
    pub skip: usize,
}

impl Search {
    pub fn apply(&self, problems: Problems) -> Problems {
        let (Self { outcome, reason, .. }, wanted) = (self.clone(), self.q.trim().to_lowercase());
        let fits = move |Problem { receipt, worker, .. }: &Problem| {
            outcome.as_ref().is_none_or(|outcome| *outcome == receipt.outcome)
                && reason.as_ref().is_none_or(|reason| *reason == receipt.reason)
                && (wanted.is_empty()
                    || [&receipt.key, &receipt.reason, worker].iter().any(|text| text.to_lowercase().contains(&wanted)))
        };
        problems.map_ok(move |some| some.into_iter().filter(&fits).collect()).boxed()
    }

    pub fn link(&self, path: &str) -> String {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        let (q, skip) = (Some(&self.q).filter(|q| !q.is_empty()), (self.skip > 0).then(|| self.skip.to_string()));
        let pairs = [
            ("job", Some(&self.job)),
            ("q", q),
            ("outcome", self.outcome.as_ref()),
            ("reason", self.reason.as_ref()),
            ("skip", skip.as_ref()),
        ];
        format!(
            "{path}?{}",
            query.extend_pairs(pairs.into_iter().filter_map(|(name, value)| Some((name, value?)))).finish()
        )
    }
}

fn cells(Problem { receipt, worker, .. }: Problem) -> [String; COLUMNS.len()] {
    let time = jiff::Timestamp::from_microsecond(receipt.time_micros).unwrap_or_default().to_string();
    [receipt.key, receipt.outcome, receipt.reason, receipt.source, receipt.size.to_string(), worker, time]
}

/// A spreadsheet would run a cell that starts like a formula, so that gets an apostrophe.
pub(crate) fn csv(problems: Problems) -> BoxStream<'static, Result<Vec<u8>>> {
    fn write(rows: impl IntoIterator<Item = [String; COLUMNS.len()]>) -> Result<Vec<u8>> {
        let as_text =
            |cell: String| if cell.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{cell}") } else { cell };
        let mut writer = csv::Writer::from_writer(Vec::new());
        rows.into_iter()
            .try_for_each(|row| writer.write_record(row.map(as_text)))
            .map_err(|error| Error::failed(error.to_string()))?;
        writer.into_inner().map_err(|error| Error::failed(error.to_string()))
    }
    stream::iter([write([COLUMNS.map(String::from)])])
        .chain(problems.map(|some| write(some?.into_iter().map(cells))))
        .boxed()
}

/// With every key exactly as it is.
pub(crate) fn json_lines(problems: Problems) -> BoxStream<'static, Result<Vec<u8>>> {
    let line = |problem: Problem| {
        let size = problem.receipt.size;
        let mut line: serde_json::Value = COLUMNS.into_iter().zip(cells(problem)).collect();
        line["size"] = json!(size);
        format!("{line}\n").into_bytes()
    };
    problems.map_ok(move |some| some.into_iter().flat_map(line).collect()).boxed()
}
