//! Dates as people and spreadsheets write them.

use jiff::{Timestamp, civil::DateTime, fmt::strtime, tz::TimeZone};
use store::{Error, Result, Time};

const DATES: [&str; 10] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%d/%b/%Y",
];
/// The same digits mean two days, and only a number above 12 tells which.
const DAY_OR_MONTH_FIRST: [[&str; 2]; 2] = [["%d/%m/%Y", "%m/%d/%Y"], ["%d-%m-%Y", "%m-%d-%Y"]];
const TIMES: [&str; 7] =
    ["", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S UTC", ":%H:%M:%S +0000"];
/// From 1973, so that a year or a spreadsheet's count of days is not taken for one.
const UNIX_SECONDS: std::ops::Range<i64> = 100_000_000..10_000_000_000;

/// A time that names no zone is UTC.
pub fn parse_time(text: &str) -> Result<Time> {
    let text = text.trim();
    let in_utc = |time: DateTime| TimeZone::UTC.to_timestamp(time).ok().filter(|_| time.year() >= 1900);
    let spelled = |date: &str| {
        TIMES.iter().find_map(|time| in_utc(strtime::parse([date, time].concat(), text).ok()?.to_datetime().ok()?))
    };
    let unix = || match text.strip_prefix('@') {
        Some(seconds) => seconds.parse().ok(),
        None => [1, 1000]
            .into_iter()
            .filter_map(|unit| Some(text.parse::<i64>().ok()? / unit))
            .find(|s| UNIX_SECONDS.contains(s)),
    };
    let time = (text.parse::<Timestamp>().ok())
        .or_else(|| Timestamp::from_second(unix()?).ok())
        .or_else(|| in_utc(text.parse().ok()?))
        .or_else(|| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok())
        .or_else(|| DATES.into_iter().find_map(spelled));
    let refuse = |why| Error::usage(format!("the date `{text:.40}` {why}")).hint("write it like 2026-12-31");
    match time.map_or_else(
        || DAY_OR_MONTH_FIRST.iter().flatten().filter_map(|date| spelled(date)).collect(),
        |time| vec![time],
    )[..]
    {
        [first, second] if first != second => Err(refuse("could have the day or the month first")),
        [time, ..] => Ok(time.into()),
        [] => Err(refuse("cannot be read")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_day_gives_that_day_or_is_refused() {
        let spellings = "2026-03-25|2026-03-25T01:00:00+01:00|2026-03-25 00:00|2026/03/25|25.03.2026|25 Mar 2026|March 25, 2026|\
                         3/25/2026 12:00 AM|25/03/2026|20260325|1774396800|1774396800000|Wed, 25 Mar 2026 00:00:00 GMT";
        for text in spellings.split('|') {
            assert_eq!(parse_time(text).map(|time| time.seconds).ok(), Some(1_774_396_800), "{text}");
        }
        for text in ["01/02/2026", "25/03/26", "46106", "2026", "soon"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
