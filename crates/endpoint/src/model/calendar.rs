//! Dates and times as text, counted from the start of 2000. Databases reach far beyond the years that `jiff` does.

use std::fmt::{self, Write};

pub const DAY_MICROS: i64 = 86_400_000_000;
/// From 1970 to 2000.
pub const UNIX_DAYS: i64 = 10_957;
const DAYS_IN_400_YEARS: i64 = 146_097;
/// From 1 January to 1 March 2000. Years that start in March end in their leap day.
const MARCH: i64 = 60;

/// `None` if there is no such day.
pub fn days_of(year: i64, month: i64, day: i64) -> Option<i64> {
    let years = year - 2000 - i64::from(month <= 2);
    let leap_days = years.div_euclid(4) - years.div_euclid(100) + years.div_euclid(400);
    let days = MARCH + years * 365 + leap_days + (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
    ((1..=12).contains(&month) && ((1..=28).contains(&day) || date_of(days) == (year, month, day))).then_some(days)
}

pub fn date_of(days: i64) -> (i64, i64, i64) {
    let (era, day) = ((days - MARCH).div_euclid(DAYS_IN_400_YEARS), (days - MARCH).rem_euclid(DAYS_IN_400_YEARS));
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    (2000 + era * 400 + year + i64::from(month >= 10), (month + 2) % 12 + 1, day - (153 * month + 2) / 5 + 1)
}

pub fn write_time(out: &mut impl Write, micros: i64) -> fmt::Result {
    let (sign, seconds, fraction) =
        (if micros < 0 { "-" } else { "" }, micros.abs() / 1_000_000, micros.abs() % 1_000_000);
    write!(out, "{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
    if fraction == 0 { Ok(()) } else { out.write_str(format!(".{fraction:06}").trim_end_matches('0')) }
}

/// With a `time`, it is followed by `zone`.
pub fn write_date(out: &mut impl Write, days: i64, time: Option<i64>, zone: &str) -> fmt::Result {
    let (year, month, day) = date_of(days);
    write!(out, "{:04}-{month:02}-{day:02}", if year > 0 { year } else { 1 - year })?;
    if let Some(micros) = time {
        out.write_char('T')?;
        write_time(out, micros)?;
        out.write_str(zone)?;
    }
    if year > 0 { Ok(()) } else { out.write_str(" BC") }
}

fn number(text: &str) -> Option<i64> {
    (text.len() <= 9 && text.bytes().all(|byte| byte.is_ascii_digit())).then(|| text.parse().ok())?
}

/// Such as `13:05`, `13:05:09.25` or `-838:59:59`. `None` also if it is finer than a microsecond.
pub fn parse_time(text: &str) -> Option<i64> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |text| (-1, text));
    let (clock, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    let unit = 10_i64.pow(6_u32.checked_sub(fraction.len() as u32)?);
    let micros = if fraction.is_empty() { 0 } else { number(fraction)? * unit };
    let mut parts = clock.splitn(3, ':').map(number);
    let (hours, minutes, seconds) = (parts.next()??, parts.next()??, parts.next().unwrap_or(Some(0))?);
    (minutes < 60 && seconds < 60).then(|| sign * (((hours * 60 + minutes) * 60 + seconds) * 1_000_000 + micros))
}

/// Microseconds, in UTC if it names a zone, from ISO 8601 as the databases write it.
pub fn parse_moment(text: &str) -> Option<i128> {
    let (text, is_bc) = text.strip_suffix(" BC").map_or((text, false), |text| (text, true));
    let (date, time) = text.split_once(['T', ' ']).unwrap_or((text, "00:00"));
    let mut parts = date.splitn(3, '-');
    let year = number(parts.next().filter(|year| year.len() >= 4)?).filter(|&year| year > 0)?;
    let days = days_of(if is_bc { 1 - year } else { year }, number(parts.next()?)?, number(parts.next()?)?)?;
    let (clock, zone) = time.split_at(time.find(['Z', '+', '-']).unwrap_or(time.len()));
    let offset = match zone.len() {
        0 => 0,
        _ if zone == "Z" => 0,
        3 => parse_time(&format!("{}:00", zone.trim_start_matches('+')))?,
        _ => parse_time(zone.trim_start_matches('+'))?,
    };
    let clock = parse_time(clock.trim_end()).filter(|&micros| micros <= DAY_MICROS)?;
    Some(i128::from(days) * i128::from(DAY_MICROS) + i128::from(clock - offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_agree_with_another_calendar_and_survive_as_text() {
        for days in (-4_000_000..2_900_000).step_by(997) {
            let date = jiff::civil::date(2000, 1, 1) + jiff::Span::new().days(days);
            assert_eq!(date_of(days), (date.year().into(), date.month().into(), date.day().into()));
            let mut text = String::new();
            write_date(&mut text, days, Some(1_500_000), "+08").unwrap();
            assert_eq!(parse_moment(&text), Some((days * DAY_MICROS + 1_500_000 - DAY_MICROS / 3).into()), "{text}");
        }
        assert!(
            ["2023-02-29", "0000-00-00", "2024-01-01 00:00:00.0000001"].iter().all(|text| parse_moment(text).is_none())
        );
    }
}
