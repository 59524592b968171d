//! Results go to standard output, and all else to standard error.

use std::{
    borrow::Cow,
    io::{BufWriter, Stdout, Write, stderr, stdout},
    process::ExitCode,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use indicatif::ProgressBar;
use job::{
    Receipt, Totals,
    units::{show_bytes, show_count},
};
use objects::Outcome;
use serde_json::{Map, Value, json};
use store::{Error, ErrorKind};

use crate::fleet::Recorder;

/// The first few messages are all shown, and then one a second.
const LOG_BURST: u32 = 20;
const CAUSES_SHOWN: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done,
    Problems,
    Usage,
    Resumable,
    Signal(u8),
}

impl Exit {
    pub fn status(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Problems => 1,
            Self::Usage => 2,
            Self::Resumable => 3,
            Self::Signal(number) => 128 + number,
        }
    }

    pub fn of_status(status: u8) -> Self {
        [Self::Done, Self::Usage, Self::Resumable]
            .into_iter()
            .find(|exit| exit.status() == status)
            .unwrap_or(Self::Problems)
    }

    pub fn of_error(error: &Error) -> Self {
        if error.is(ErrorKind::Usage) { Self::Usage } else { Self::Problems }
    }

    pub fn of_totals(totals: &Totals) -> Self {
        let has_problems = Outcome::ALL.iter().any(|outcome| outcome.is_problem() && totals.items(outcome.name()) > 0);
        if has_problems { Self::Problems } else { Self::Done }
    }
}

#[derive(Clone)]
pub struct Output {
    pub json: bool,
    pub quiet: bool,
    pub bar: ProgressBar,
    shared: Arc<Shared>,
}

struct Shared {
    results: Mutex<BufWriter<Stdout>>,
    /// Standard output carries data, so results go to standard error.
    is_piping: AtomicBool,
    is_closed: AtomicBool,
    logged: Mutex<(u32, Instant)>,
    /// Takes the place of both streams, for a command that a worker runs.
    recorder: Option<Arc<Recorder>>,
}

/// Names may hold line breaks and terminal escapes, which must not pass for output of ours.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.into() }).collect()
}

impl Output {
    pub fn new(json: bool, quiet: bool) -> Self {
        Self::with(json, quiet, None)
    }

    pub fn with(json: bool, quiet: bool, recorder: Option<Arc<Recorder>>) -> Self {
        let shared = Shared {
            recorder,
            results: Mutex::new(BufWriter::new(stdout())),
            is_piping: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            logged: Mutex::new((0, Instant::now())),
        };
        Self { json, quiet, bar: ProgressBar::hidden(), shared: Arc::new(shared) }
    }

    pub fn recorder(&self) -> Option<&Recorder> {
        self.shared.recorder.as_deref()
    }

    pub fn leave_stdout_to_data(&self) {
        self.shared.is_piping.store(true, Relaxed);
    }

    /// A reader that has gone away, as `head` does, is no reason to stop a job.
    pub fn result(&self, line: impl std::fmt::Display) {
        if let Some(recorder) = &self.shared.recorder {
            return recorder.result(line.to_string());
        }
        let written = match self.shared.is_piping.load(Relaxed) {
            true => writeln!(stderr(), "{line}"),
            false => writeln!(self.shared.results.lock().unwrap_or_else(PoisonError::into_inner), "{line}"),
        };
        if written.is_err() {
            self.shared.is_closed.store(true, Relaxed);
        }
    }

    /// Whether results can no longer be written.
    pub fn is_closed(&self) -> bool {
        self.shared.is_closed.load(Relaxed)
    }

    pub fn flush(&self) {
        let _ = self.shared.results.lock().unwrap_or_else(PoisonError::into_inner).flush();
    }

    pub fn note(&self, message: &str) {
        match &self.shared.recorder {
            Some(recorder) => recorder.note(message.into()),
            None => self.bar.suspend(|| drop(writeln!(stderr(), "{}", printable(message)))),
        }
    }

    pub fn log(&self, message: &str) {
        let (count, last) = &mut *self.shared.logged.lock().unwrap_or_else(PoisonError::into_inner);
        if *count < LOG_BURST || last.elapsed() >= Duration::from_secs(1) {
            (*count, *last) = (count.saturating_add(1), Instant::now());
            self.note(message);
        }
    }

    pub fn error(&self, error: &Error) {
        self.note(&format!("error: {error}"));
        if self.json {
            self.result(json!({ "type": "error", "message": error.to_string() }));
        }
    }

    pub fn item_json(&self, receipt: &Receipt, columns: &[&str]) {
        let mut item = Map::new();
        item.insert("type".into(), "item".into());
        let fields = [
            ("key", &receipt.key),
            ("outcome", &receipt.outcome),
            ("reason", &receipt.reason),
            ("source", &receipt.source),
        ];
        for (name, text) in
            fields.into_iter().chain(columns.iter().copied().zip(&receipt.details)).filter(|(_, text)| !text.is_empty())
        {
            item.insert(name.into(), text.as_str().into());
        }
        item.insert("size".into(), receipt.size.into());
        item.extend((receipt.count > 1).then(|| ("count".into(), receipt.count.into())));
        self.result(Value::Object(item));
    }

    /// Prints the outcomes, with their most common causes. `extra` holds further fields for JSON.
    pub fn summary(&self, headline: &str, totals: &Totals, extra: Value) {
        if self.json {
            let mut summary = json!({ "type": "summary" });
            summary
                .as_object_mut()
                .into_iter()
                .for_each(|fields| fields.extend(extra.as_object().cloned().unwrap_or_default()));
            return self.result(with_totals(summary, totals));
        }
        self.result(printable(headline));
        let (causes, mut outcomes) = (totals.causes(), Vec::from_iter(&totals.outcomes));
        let order = crate::vocabulary::outcomes();
        outcomes.sort_by_key(|(name, _)| order.iter().position(|outcome| outcome == name));
        for (outcome, amount) in outcomes {
            self.result(format_args!(
                "  {outcome:<13}{:>12}  {:>10}",
                show_count(amount.items),
                show_bytes(amount.bytes)
            ));
            for cause in causes.iter().filter(|cause| cause.outcome == *outcome).take(CAUSES_SHOWN) {
                let others =
                    if cause.items > 1 { format!(" and {} more", show_count(cause.items - 1)) } else { String::new() };
                self.result(printable(&format!("      {}{others}: {}", cause.example, cause.reason)));
            }
        }
    }

    /// Prints the error, if it is one.
    pub fn exit_of(&self, result: store::Result<Exit>) -> Exit {
        result.unwrap_or_else(|error| {
            self.error(&error);
            Exit::of_error(&error)
        })
    }

    pub fn finish(&self, exit: Exit) -> ExitCode {
        self.flush();
        ExitCode::from(exit.status())
    }
}

pub fn with_totals(mut line: Value, totals: &Totals) -> Value {
    line["items"] = totals.amount().items.into();
    line["bytes"] = totals.amount().bytes.into();
    line["outcomes"] = totals.outcomes.iter().map(|(outcome, amount)| (outcome.clone(), amount.items)).collect();
    let causes = totals.causes().into_iter().map(|cause| {
        json!({ "outcome": cause.outcome, "reason": cause.reason, "items": cause.items, "example": cause.example })
    });
    if causes.len() > 0 {
        line["causes"] = causes.collect();
    }
    line
}

/// Such as `3 items, 12 B`.
pub fn show_amount(amount: job::Amount) -> String {
    format!(
        "{} item{}, {}",
        show_count(amount.items),
        if amount.items == 1 { "" } else { "s" },
        show_bytes(amount.bytes)
    )
}
