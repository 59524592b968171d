//! One value: its bytes in a cell, its text, and what it is as another kind. A conversion is exact or fails.

use std::{borrow::Cow, cmp::Ordering, fmt};

use super::{
    Attribute, Kind, Misfit,
    calendar::{self, DAY_MICROS, UNIX_DAYS},
    decimal::Decimal,
};

/// Starts a JSON cell, as it does PostgreSQL's `jsonb`.
pub(crate) const JSON_TAG: u8 = 1;

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Boolean(bool),
    Int16(i16),
    Int32(i32),
    Int64(i64),
    Decimal(Decimal),
    Float32(f32),
    Float64(f64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Uuid([u8; 16]),
    /// Days since the start of 2000. The least and the greatest are the infinities.
    Date(i32),
    /// Microseconds, which MySQL lets lie outside a day.
    Time(i64),
    /// Microseconds since the start of 2000, with infinities as a date has.
    Timestamp(i64),
    Instant(i64),
    Json(Cow<'a, str>),
    /// What a source holds in a column of dates or times, and is none to the microsecond: `0000-00-00`, or nanoseconds.
    /// Its text is longer than any cell of those kinds, which is how it is known.
    Odd(Cow<'a, str>),
}

impl<'a> Value<'a> {
    pub fn decode(kind: Kind, cell: &'a [u8]) -> Result<Self, Misfit> {
        let text = |bytes| str::from_utf8(bytes).map(Cow::Borrowed).map_err(|_| Misfit::from("is not UTF-8 text"));
        let fixed = || {
            Some(match kind {
                Kind::Boolean => Self::Boolean(*cell.first()? != 0),
                Kind::Int16 => Self::Int16(i16::from_be_bytes(cell.try_into().ok()?)),
                Kind::Int32 => Self::Int32(i32::from_be_bytes(cell.try_into().ok()?)),
                Kind::Int64 => Self::Int64(i64::from_be_bytes(cell.try_into().ok()?)),
                Kind::Decimal => Self::Decimal(Decimal::decode(cell)?),
                Kind::Float32 => Self::Float32(f32::from_be_bytes(cell.try_into().ok()?)),
                Kind::Float64 => Self::Float64(f64::from_be_bytes(cell.try_into().ok()?)),
                Kind::Uuid => Self::Uuid(cell.try_into().ok()?),
                Kind::Date => Self::Date(i32::from_be_bytes(cell.try_into().ok()?)),
                Kind::Time => Self::Time(i64::from_be_bytes(cell.try_into().ok()?)),
                Kind::Timestamp => Self::Timestamp(i64::from_be_bytes(cell.try_into().ok()?)),
                Kind::Instant => Self::Instant(i64::from_be_bytes(cell.try_into().ok()?)),
                Kind::Text | Kind::Bytes | Kind::Json => return None,
            })
        };
        match kind {
            Kind::Text => text(cell).map(Self::Text),
            Kind::Bytes => Ok(Self::Bytes(cell.into())),
            Kind::Json => text(cell.get(1..).unwrap_or_default()).map(Self::Json),
            _ if kind.is_temporal() && cell.len() > 8 => text(cell).map(Self::Odd),
            _ => fixed().ok_or_else(|| kind.misfit()),
        }
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Boolean(value) => out.push((*value).into()),
            Self::Int16(value) => out.extend_from_slice(&value.to_be_bytes()),
            Self::Int32(value) | Self::Date(value) => out.extend_from_slice(&value.to_be_bytes()),
            Self::Int64(value) | Self::Time(value) | Self::Timestamp(value) | Self::Instant(value) => {
                out.extend_from_slice(&value.to_be_bytes())
            }
            Self::Decimal(value) => value.encode(out),
            Self::Float32(value) => out.extend_from_slice(&value.to_be_bytes()),
            Self::Float64(value) => out.extend_from_slice(&value.to_be_bytes()),
            Self::Text(text) | Self::Odd(text) => out.extend_from_slice(text.as_bytes()),
            Self::Bytes(bytes) => out.extend_from_slice(bytes),
            Self::Uuid(bytes) => out.extend_from_slice(bytes),
            Self::Json(text) => {
                out.push(JSON_TAG);
                out.extend_from_slice(text.as_bytes());
            }
        }
    }

    /// Bytes that two values of one kind share if, and only if, they are equal. Integers of all sizes are one kind here.
    pub fn encode_canonical(self, out: &mut Vec<u8>) {
        match self {
            Self::Int16(value) => Self::Int64(value.into()).encode(out),
            Self::Int32(value) => Self::Int64(value.into()).encode(out),
            Self::Decimal(value) => value.trimmed().encode(out),
            // Adding zero turns -0 into 0.
            Self::Float32(value) => Self::Float32(if value.is_nan() { f32::NAN } else { value + 0.0 }).encode(out),
            Self::Float64(value) => Self::Float64(if value.is_nan() { f64::NAN } else { value + 0.0 }).encode(out),
            Self::Json(text) => match Attribute::from_json(&text) {
                Ok(document) => out.extend_from_slice(document.to_tagged().to_string().as_bytes()),
                Err(_) => Self::Json(text).encode(out),
            },
            value => value.encode(out),
        }
    }

    /// Reads what [`fmt::Display`] writes, and what databases and people do.
    pub fn parse(kind: Kind, text: &'a str) -> Result<Self, Misfit> {
        let word = text.trim_ascii();
        let parsed = match kind {
            Kind::Text => Some(Self::Text(text.into())),
            Kind::Bytes => {
                let decoded = text.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok());
                Some(Self::Bytes(decoded.map_or(text.as_bytes().into(), Cow::Owned)))
            }
            Kind::Json => {
                serde_json::from_str::<&serde_json::value::RawValue>(text).ok().map(|_| Self::Json(text.into()))
            }
            Kind::Boolean => match word.to_ascii_lowercase().as_str() {
                "t" | "true" | "1" | "yes" | "y" => Some(Self::Boolean(true)),
                "f" | "false" | "0" | "no" | "n" => Some(Self::Boolean(false)),
                _ => None,
            },
            Kind::Int16 | Kind::Int32 | Kind::Int64 => word
                .parse()
                .ok()
                .or_else(|| Decimal::parse(word)?.to_scaled(0))
                .and_then(|whole| Self::whole(kind, whole)),
            Kind::Decimal => Decimal::parse(word).map(Self::Decimal),
            Kind::Float32 => parse_float(word).map(Self::Float32),
            Kind::Float64 => parse_float(word).map(Self::Float64),
            Kind::Uuid => {
                let (digits, mut bytes) = (word.trim_matches(['{', '}']).replace('-', ""), [0; 16]);
                hex::decode_to_slice(digits, &mut bytes).ok().map(|()| Self::Uuid(bytes))
            }
            Kind::Time => calendar::parse_time(word).map(Self::Time),
            Kind::Date | Kind::Timestamp | Kind::Instant => return Self::parse_moment(kind, word),
        };
        parsed.ok_or_else(|| kind.misfit())
    }

    fn parse_moment(kind: Kind, text: &'a str) -> Result<Self, Misfit> {
        if let Some(micros) = calendar::parse_moment(text) {
            return Self::moment(kind, micros).ok_or_else(|| kind.misfit());
        }
        let is_least = text.starts_with('-');
        if text.trim_start_matches('-').eq_ignore_ascii_case("infinity") {
            let micros = if is_least { i64::MIN } else { i64::MAX };
            return Ok(match kind {
                Kind::Date => Self::Date(if is_least { i32::MIN } else { i32::MAX }),
                Kind::Timestamp => Self::Timestamp(micros),
                _ => Self::Instant(micros),
            });
        }
        let has_zero_part = [(0, "0000-"), (4, "-00-"), (7, "-00")]
            .iter()
            .any(|(at, zeros)| text.len() >= 10 && text.get(*at..).is_some_and(|rest| rest.starts_with(zeros)));
        if has_zero_part && text.bytes().all(|byte| byte.is_ascii_digit() || b"-: .".contains(&byte)) {
            return Ok(Self::Odd(text.into()));
        }
        let time = rows::parse_time(text).map_err(|error| match error.to_string().contains("month first") {
            true => "could have the day or the month first; write it like 2026-12-31".into(),
            false => kind.misfit(),
        })?;
        Self::unix_nanos(kind, i128::from(time.seconds) * 1_000_000_000 + i128::from(time.nanos))
            .ok_or_else(|| kind.misfit())
    }

    pub(crate) fn whole(kind: Kind, whole: i128) -> Option<Self> {
        match kind {
            Kind::Int16 => whole.try_into().ok().map(Self::Int16),
            Kind::Int32 => whole.try_into().ok().map(Self::Int32),
            Kind::Int64 => whole.try_into().ok().map(Self::Int64),
            _ => Decimal::parse(itoa::Buffer::new().format(whole)).map(Self::Decimal),
        }
    }

    pub(crate) fn moment(kind: Kind, micros: i128) -> Option<Self> {
        match kind {
            Kind::Date if micros % i128::from(DAY_MICROS) != 0 => None,
            Kind::Date => (micros / i128::from(DAY_MICROS)).try_into().ok().map(Self::Date),
            Kind::Timestamp => micros.try_into().ok().map(Self::Timestamp),
            _ => micros.try_into().ok().map(Self::Instant),
        }
    }

    pub(crate) fn unix_nanos(kind: Kind, nanos: i128) -> Option<Self> {
        match nanos % 1000 {
            0 => Self::moment(kind, nanos / 1000 - i128::from(UNIX_DAYS * DAY_MICROS)),
            _ => jiff::Timestamp::from_nanosecond(nanos).ok().map(|time| Self::Odd(time.to_string().into())),
        }
    }

    pub fn as_integer(&self) -> Option<i64> {
        match *self {
            Self::Int16(value) => Some(value.into()),
            Self::Int32(value) => Some(value.into()),
            Self::Int64(value) => Some(value),
            _ => None,
        }
    }

    /// A time with no zone is taken as UTC.
    pub fn cast(self, from: Kind, to: Kind) -> Result<Self, Misfit> {
        let cast = match (self, to) {
            (value, _) if from == to => Some(value),
            (Self::Text(Cow::Borrowed(text)), _) => return Self::parse(to, text),
            (Self::Json(text), Kind::Text) => Some(Self::Text(text)),
            (Self::Boolean(value), _) if to.is_number() => return Self::parse(to, if value { "1" } else { "0" }),
            (value, _) if from.is_integer() && to.is_integer() => {
                Self::whole(to, value.as_integer().unwrap_or_default().into())
            }
            (Self::Timestamp(micros), Kind::Instant) => Some(Self::Instant(micros)),
            (Self::Instant(micros), Kind::Timestamp) => Some(Self::Timestamp(micros)),
            (Self::Uuid(bytes), Kind::Bytes) => Some(Self::Bytes(bytes.to_vec().into())),
            (Self::Bytes(bytes), Kind::Uuid) => (*bytes).try_into().ok().map(Self::Uuid),
            (value, _) => return Value::parse(to, &value.to_string()).map(Value::into_owned),
        };
        cast.ok_or_else(|| to.misfit())
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Json(text) => Value::Json(text.into_owned().into()),
            Self::Odd(text) => Value::Odd(text.into_owned().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
            Self::Boolean(value) => Value::Boolean(value),
            Self::Int16(value) => Value::Int16(value),
            Self::Int32(value) => Value::Int32(value),
            Self::Int64(value) => Value::Int64(value),
            Self::Decimal(value) => Value::Decimal(value),
            Self::Float32(value) => Value::Float32(value),
            Self::Float64(value) => Value::Float64(value),
            Self::Uuid(value) => Value::Uuid(value),
            Self::Date(value) => Value::Date(value),
            Self::Time(value) => Value::Time(value),
            Self::Timestamp(value) => Value::Timestamp(value),
            Self::Instant(value) => Value::Instant(value),
        }
    }

    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) | Self::Json(text) | Self::Odd(text) => Cow::Borrowed(text),
            value => value.to_string().into(),
        }
    }

    /// For two values of one kind. Text is in the order of its bytes.
    pub fn order(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Decimal(one), Self::Decimal(other)) => Some(one.cmp(other)),
            (Self::Float32(one), Self::Float32(other)) => one.partial_cmp(other),
            (Self::Float64(one), Self::Float64(other)) => one.partial_cmp(other),
            (Self::Date(one), Self::Date(other)) => Some(one.cmp(other)),
            (Self::Time(one), Self::Time(other))
            | (Self::Timestamp(one), Self::Timestamp(other))
            | (Self::Instant(one), Self::Instant(other)) => Some(one.cmp(other)),
            _ => Some((self.as_integer(), self.text()).cmp(&(other.as_integer(), other.text()))),
        }
    }
}

/// A float stands for any number that it rounds to, so both its shortest spelling and its longer ones are read.
fn parse_float<F: std::str::FromStr + fmt::LowerExp>(text: &str) -> Option<F> {
    let (exact, float) = (Decimal::parse(text)?, text.parse::<F>().ok()?);
    let is = |spelling: String| Decimal::parse(&spelling).as_ref() == Some(&exact);
    (is(format!("{float:e}")) || is(format!("{float:.*e}", exact.significant_digits().clamp(1, 800) - 1)))
        .then_some(float)
}

fn write_float<F: fmt::Display + fmt::LowerExp + Into<f64> + Copy>(
    f: &mut fmt::Formatter<'_>,
    value: F,
) -> fmt::Result {
    match value.into() {
        wide if wide.is_infinite() => f.write_str(if wide < 0.0 { "-Infinity" } else { "Infinity" }),
        wide if wide == 0.0 || (1e-5..1e16).contains(&wide.abs()) => write!(f, "{value}"),
        _ => write!(f, "{value:e}"),
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean(value) => value.fmt(f),
            Self::Int16(value) => value.fmt(f),
            Self::Int32(value) => value.fmt(f),
            Self::Int64(value) => value.fmt(f),
            Self::Decimal(value) => value.fmt(f),
            Self::Float32(value) => write_float(f, *value),
            Self::Float64(value) => write_float(f, *value),
            Self::Text(text) | Self::Json(text) | Self::Odd(text) => f.write_str(text),
            Self::Bytes(bytes) => write!(f, "\\x{}", hex::encode(bytes)),
            Self::Uuid(bytes) => {
                f.write_str(&[0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-"))
            }
            Self::Date(i32::MAX) | Self::Timestamp(i64::MAX) | Self::Instant(i64::MAX) => f.write_str("infinity"),
            Self::Date(i32::MIN) | Self::Timestamp(i64::MIN) | Self::Instant(i64::MIN) => f.write_str("-infinity"),
            Self::Date(days) => calendar::write_date(f, (*days).into(), None, ""),
            Self::Time(micros) => calendar::write_time(f, *micros),
            Self::Timestamp(micros) | Self::Instant(micros) => {
                let zone = if matches!(self, Self::Instant(_)) { "Z" } else { "" };
                calendar::write_date(f, micros.div_euclid(DAY_MICROS), Some(micros.rem_euclid(DAY_MICROS)), zone)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_cell_survives_as_text() {
        let mut random = fastrand::Rng::with_seed(1);
        let sizes = [(Kind::Int16, 2), (Kind::Int64, 8), (Kind::Float32, 4), (Kind::Float64, 8), (Kind::Uuid, 16)];
        for (kind, size) in
            sizes.into_iter().chain([(Kind::Date, 4), (Kind::Timestamp, 8), (Kind::Instant, 8), (Kind::Bytes, 5)])
        {
            for _ in 0..2000 {
                let (cell, mut before, mut after) =
                    (Vec::from_iter((0..size).map(|_| random.u8(..))), Vec::new(), Vec::new());
                let value = Value::decode(kind, &cell).unwrap();
                Value::parse(kind, &value.to_string()).unwrap().encode_canonical(&mut after);
                value.encode_canonical(&mut before);
                assert_eq!(before, after, "{kind:?}");
            }
        }
    }

    #[test]
    fn nothing_is_rounded_to_fit() {
        let misfits = [
            (Kind::Float64, "9007199254740993"),
            (Kind::Float64, "1e999"),
            (Kind::Float32, "0.123456780123"),
            (Kind::Int64, "1.5"),
            (Kind::Int16, "32768"),
            (Kind::Date, "2024-01-01 00:00:01"),
            (Kind::Date, "01/02/2024"),
            (Kind::Boolean, "2"),
        ];
        misfits.iter().for_each(|(kind, text)| assert!(Value::parse(*kind, text).is_err(), "{text}"));
        assert_eq!(Value::parse(Kind::Float64, "0.10000000000000001"), Ok(Value::Float64(0.1)));
        assert_eq!(Value::parse(Kind::Int16, "100.00"), Ok(Value::Int16(100)));
    }
}
