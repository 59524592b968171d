//! Sizes, durations and dates as people type and read them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp, civil::DateTime};
use store::Time;

use crate::options::typed_at::now;

/// `KB` is 1,000 bytes. `KiB` and a bare `K`, as in `--bwlimit`, are 1,024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let bare_prefix = text.ends_with(['k', 'K', 'm', 'M', 'g', 'G', 't', 'T', 'p', 'P']);
    let size = text.parse().or_else(|_| {
        format!("{text}{}", if bare_prefix { "iB" } else { "" }).parse().map(|size: bytesize::ByteSize| size.0)
    });
    size.map_err(|_| "write a size like 4096, 40KB or 8MiB".into())
}

/// A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let spelled = || text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok();
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).or_else(spelled);
    let sane = |duration: &Duration| !duration.is_zero() && duration.as_secs() < 10 * 365 * 86_400;
    duration.filter(sane).ok_or_else(|| "write a time like 500ms, 30s, 10m or 2h".into())
}

/// A moment, with the words that named it.
#[derive(Clone, Debug)]
pub struct Cutoff {
    pub typed: String,
    pub time: Time,
}

/// An age such as `36h` or `1y`, or a date and time, which is local unless it names its offset.
pub fn parse_cutoff(text: &str) -> Result<Cutoff, String> {
    // To rclone `6M` is months, and to most others minutes.
    if text.ends_with('M') {
        return Err("write `mo` for months or `m` for minutes".into());
    }
    let local = || now().time_zone().to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let age = || Some(now().checked_sub(text.parse::<Span>().ok()?.abs()).ok()?.timestamp());
    let time = text.parse::<Timestamp>().ok().or_else(local).or_else(age);
    let time = time.ok_or("write an age like 36h, 7d or 6mo, or a date like 2026-12-31 or 2026-12-31T18:00:00Z")?;
    Ok(Cutoff { typed: text.into(), time: time.into() })
}

/// A date, or a time from now.
pub fn parse_deadline(text: &str) -> Result<Time, String> {
    let ahead = || now().checked_add(text.parse::<Span>().ok()?).ok().map(|time| time.timestamp().into());
    parse_cutoff(text).map(|cutoff| ahead().unwrap_or(cutoff.time))
}

/// Bytes a second, from `400MB/s`, `400M`, `5Gbit/s` or `100Mbps`.
pub fn parse_speed(text: &str) -> Result<u64, String> {
    let text = text.trim_end_matches("/s");
    let speed = match text.strip_suffix("bit").or(text.strip_suffix("bps")) {
        Some(bits) => parse_size(&format!("{bits}B")).map(|bits| bits / 8),
        None => parse_size(text),
    };
    speed.ok().filter(|&speed| speed > 0).ok_or("write a rate like 400MB/s or 5Gbit/s".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_durations() {
        let sizes = ["9007199254740993", "40KB", "8MiB", "8M", "1.5 gb"].map(|text| parse_size(text).unwrap());
        assert_eq!(sizes, [9_007_199_254_740_993, 40_000, 8 << 20, 8 << 20, 1_500_000_000]);
        assert_eq!(
            ["0.5", "500ms", "1d"].map(|text| parse_duration(text).unwrap().as_millis()),
            [500, 500, 86_400_000]
        );
        assert!(parse_size("lots").is_err() && parse_duration("-1").is_err() && parse_duration("0").is_err());
    }

    #[test]
    fn ages_and_dates() {
        assert_eq!(parse_cutoff("2001-09-09T01:46:40Z").unwrap().time.seconds, 1_000_000_000);
        assert!((parse_cutoff("2001-09-09").unwrap().time.seconds - 1_000_000_000).abs() < 86_400);
        assert!((Timestamp::now().as_second() - parse_cutoff("36h").unwrap().time.seconds - 36 * 3600).abs() < 60);
        assert!(["6M", "01/02/2024", "7"].iter().all(|text| parse_cutoff(text).is_err()));
    }
}
