//! A live bar on a terminal, and a plain line now and then elsewhere.

use std::{
    io::{IsTerminal, stderr},
    time::Duration,
};

use indicatif::{ProgressDrawTarget, ProgressStyle};
use job::{
    Reading,
    units::{show_bytes, show_count, show_duration},
};
use serde_json::json;
use tokio::time::Instant;

use crate::output::Output;

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
const RECORD_INTERVAL: Duration = Duration::from_secs(2);
const LINE_INTERVAL: Duration = Duration::from_secs(10);
const BAR_STEPS: u64 = 1000;

/// A `+` marks a total that is still growing.
pub fn describe(reading: &Reading) -> String {
    let more = if reading.all_found { "" } else { "+" };
    let Reading { done, expected, .. } = reading;
    let mut line =
        format!("{}/{}{more} items, {}", show_count(done.items), show_count(expected.items), show_bytes(done.bytes));
    if expected.bytes >= done.bytes {
        line += &format!("/{}{more}", show_bytes(expected.bytes));
    }
    if reading.bytes_per_second > 0 {
        line += &format!(", {}/s", show_bytes(reading.bytes_per_second));
    }
    if let Some(left) = reading.time_left() {
        line += &format!(", {}{} left", if reading.all_found { "" } else { "at least " }, show_duration(left));
    }
    line
}

/// Runs `work`, and shows its progress meanwhile.
pub async fn show_while<T>(output: &Output, read: impl Fn() -> Reading, work: impl Future<Output = T>) -> T {
    let result = tokio::select! {
        result = work => result,
        never = show(output, read) => match never {},
    };
    output.bar.finish_and_clear();
    result
}

async fn show(output: &Output, read: impl Fn() -> Reading) -> std::convert::Infallible {
    while let Some(recorder) = output.recorder() {
        tokio::time::sleep(RECORD_INTERVAL).await;
        recorder.progress(read());
    }
    let has_bar = stderr().is_terminal() && !output.quiet;
    if let (true, Ok(style)) = (has_bar, ProgressStyle::with_template("{bar:20.cyan/blue} {wide_msg}")) {
        output.bar.set_style(style);
        output.bar.set_length(BAR_STEPS);
        output.bar.set_draw_target(ProgressDrawTarget::stderr());
    }
    let mut next_line = Instant::now() + LINE_INTERVAL;
    loop {
        let reading = read();
        let Reading { done, expected, .. } = reading;
        if has_bar {
            let (done, of) =
                if expected.bytes > 0 { (done.bytes, expected.bytes) } else { (done.items, expected.items.max(1)) };
            output.bar.set_position((done as f64 / of as f64 * BAR_STEPS as f64) as u64);
            output.bar.set_message(describe(&reading));
        }
        if Instant::now() >= next_line && !output.quiet {
            next_line += LINE_INTERVAL;
            if output.json {
                output.result(json!({
                    "type": "progress", "items": done.items, "bytes": done.bytes,
                    "items_found": expected.items, "bytes_found": expected.bytes, "all_found": reading.all_found,
                    "bytes_per_second": reading.bytes_per_second, "seconds_left": reading.time_left().map(|left| left.as_secs()),
                }));
                output.flush();
            } else if !has_bar {
                output.note(&describe(&reading));
            }
        }
        tokio::time::sleep(REDRAW_INTERVAL).await;
    }
}
