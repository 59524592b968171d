//! rclone's grammar for bandwidth: `10M`, `10M:1M` for up and down, or `08:00,512k Sat-00:00,off`.

use std::str::FromStr;

use store::{Error, Result};

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MINUTES_PER_DAY: u32 = 24 * 60;

/// Which way a job's bytes cross the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Up,
    Down,
    Both,
}

/// Bytes a second, up and down. `None` is no limit.
type Rates = [Option<u64>; 2];

/// Limits, each from its minute of the week until the next one's. Empty for none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bandwidth(Vec<(u32, Rates)>);

impl Bandwidth {
    pub(super) fn limit_now(&self, direction: Direction) -> Option<u64> {
        if self.0.len() <= 1 {
            return self.limit_at(0, direction);
        }
        let now = jiff::ZonedDateTime::now();
        let day = now.weekday().to_monday_zero_offset() as u32;
        self.limit_at(day * MINUTES_PER_DAY + now.hour() as u32 * 60 + now.minute() as u32, direction)
    }

    fn limit_at(&self, minute: u32, direction: Direction) -> Option<u64> {
        let [up, down] = self.0.iter().rfind(|(from, _)| *from <= minute).or(self.0.last())?.1;
        match direction {
            Direction::Up => up,
            Direction::Down => down,
            Direction::Both => up.into_iter().chain(down).min(),
        }
    }
}

impl FromStr for Bandwidth {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |part: &str| {
            Error::usage(format!("`{part}` is not a bandwidth"))
                .hint("write 10M, 10M:1M or a timetable like \"08:00,512k 19:00,off\"")
        };
        if !text.contains(',') {
            return Ok(Self(vec![(0, rates(text.trim()).ok_or_else(|| invalid(text))?)]));
        }
        let mut changes = Vec::new();
        for part in text.split([' ', ';']).filter(|part| !part.is_empty()) {
            changes.extend(timetable_entry(part).ok_or_else(|| invalid(part))?);
        }
        changes.sort_by_key(|(minute, _)| *minute);
        Ok(Self(changes))
    }
}

fn timetable_entry(text: &str) -> Option<impl Iterator<Item = (u32, Rates)>> {
    let (when, limit) = text.split_once(',')?;
    let (days, time) = match when.split_once('-') {
        Some((name, time)) => {
            let name = name.to_ascii_lowercase();
            let day = DAYS.iter().position(|day| name == *day || name == day[..3])? as u32;
            (day..=day, time)
        }
        None => (0..=6, when),
    };
    let (hour, minute) = time.split_once(':')?;
    let (hour, minute, rates) =
        (hour.parse::<u32>().ok().filter(|h| *h < 24)?, minute.parse::<u32>().ok().filter(|m| *m < 60)?, rates(limit)?);
    Some(days.map(move |day| (day * MINUTES_PER_DAY + hour * 60 + minute, rates)))
}

fn rates(text: &str) -> Option<Rates> {
    let (up, down) = text.split_once(':').unwrap_or((text, text));
    Some([rate(up)?, rate(down)?])
}

/// A bare number is KiB, and every suffix is binary.
fn rate(text: &str) -> Option<Option<u64>> {
    let text = text.to_ascii_lowercase();
    if text == "off" {
        return Some(None);
    }
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = match suffix {
        "" => 1,
        "b" => 0,
        _ => {
            1 + ["k", "m", "g", "t", "p"]
                .iter()
                .position(|unit| matches!(suffix.strip_prefix(unit), Some("" | "i" | "ib")))?
        }
    };
    let bytes = number.parse::<f64>().ok().filter(|number| *number >= 0.0)? * 1024f64.powi(power as i32);
    Some(Some(bytes as u64).filter(|&bytes| bytes > 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(text: &str, day: u32, hour: u32, direction: Direction) -> Option<u64> {
        text.parse::<Bandwidth>().unwrap().limit_at(day * MINUTES_PER_DAY + hour * 60, direction)
    }

    #[test]
    fn rates_mean_what_they_mean_to_rclone() {
        for (text, bytes) in [
            ("512", Some(512 << 10)),
            ("1.5M", Some(3 << 19)),
            ("100B", Some(100)),
            ("1GiB", Some(1 << 30)),
            ("off", None),
        ] {
            assert_eq!(limit(text, 0, 0, Direction::Both), bytes, "{text}");
        }
        assert_eq!([Direction::Up, Direction::Down].map(|way| limit("10M:off", 0, 0, way)), [Some(10 << 20), None]);
        for text in ["", "fast", "10Mbit", "25:00,1M", "Mo-08:00,1M", "-1"] {
            assert!(text.parse::<Bandwidth>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_timetable_wraps_round_the_day_and_the_week() {
        assert_eq!(
            [7, 8, 19].map(|hour| limit("08:00,1M 19:00,off", 2, hour, Direction::Up)),
            [None, Some(1 << 20), None]
        );
        assert_eq!(
            [0, 2, 6].map(|day| limit("Tue-00:00,1k Saturday-00:00,2k", day, 1, Direction::Up)),
            [Some(2048), Some(1024), Some(2048)]
        );
    }
}
