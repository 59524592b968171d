//! A column: the kind of its values, and the limits within which its endpoint keeps them unchanged.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{
    Attribute, Cell, Engine, Misfit, Rows, Value,
    calendar::{DAY_MICROS, date_of},
    decimal::Decimal,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Boolean,
    Int16,
    Int32,
    Int64,
    Decimal,
    Float32,
    Float64,
    /// Also the exact text of any type that has no kind of its own, such as an array or an interval.
    #[default]
    Text,
    Bytes,
    Uuid,
    Date,
    Time,
    /// With no zone.
    Timestamp,
    Instant,
    Json,
}

/// Each kind's name, and then others that people know it by.
const NAMES: [(Kind, &[&str]); 15] = [
    (Kind::Boolean, &["boolean", "bool"]),
    (Kind::Int16, &["smallint", "int16"]),
    (Kind::Int32, &["integer", "int", "int32"]),
    (Kind::Int64, &["bigint", "int64"]),
    (Kind::Decimal, &["decimal", "numeric"]),
    (Kind::Float32, &["real", "float32"]),
    (Kind::Float64, &["double", "float64", "float", "double precision"]),
    (Kind::Text, &["text", "varchar", "string"]),
    (Kind::Bytes, &["bytes", "bytea", "blob", "binary"]),
    (Kind::Uuid, &["uuid"]),
    (Kind::Date, &["date"]),
    (Kind::Time, &["time"]),
    (Kind::Timestamp, &["timestamp", "datetime"]),
    (Kind::Instant, &["timestamptz", "instant"]),
    (Kind::Json, &["json", "jsonb"]),
];

impl Kind {
    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int16 | Self::Int32 | Self::Int64)
    }

    pub fn is_number(self) -> bool {
        self.is_integer() || matches!(self, Self::Decimal | Self::Float32 | Self::Float64)
    }

    pub fn is_temporal(self) -> bool {
        matches!(self, Self::Date | Self::Time | Self::Timestamp | Self::Instant)
    }

    pub(crate) fn misfit(self) -> Misfit {
        format!("is not exactly a value of type {self}").into()
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[*self as usize].1[0])
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    /// The most digits of a decimal, characters of a text or bytes.
    pub length: Option<u32>,
    /// The digits after the point, of a decimal or of seconds.
    pub scale: Option<i32>,
    pub is_required: bool,
    /// Its text may stand for any kind, as in CSV.
    pub is_untyped: bool,
    /// Never stored, since it ends up in statements.
    #[serde(skip)]
    pub native: Native,
}

/// What a database says of a column.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Native {
    /// As it would be declared.
    pub declared: String,
    /// With no length.
    pub base: String,
    pub collation: String,
    /// Its number among the table's columns, and that of its type.
    pub position: usize,
    pub type_id: u32,
    /// Spaces at its end mean nothing.
    pub is_padded: bool,
    pub is_generated: bool,
    pub is_counter: bool,
}

/// A type as a mapping file writes it, such as `decimal(18, 2)`.
impl FromStr for Column {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let (name, limits) = text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((&text, ""));
        let unknown = || format!("`{text}` is not a type; choose from {}", NAMES.map(|(_, names)| names[0]).join(", "));
        let (kind, _) = *NAMES.iter().find(|(_, names)| names.contains(&name.trim())).ok_or_else(unknown)?;
        let limits = limits.split_terminator(',').map(|limit| limit.trim().parse::<u16>());
        let (length, scale) = match (kind, &limits.collect::<Result<Vec<_>, _>>().map_err(|_| unknown())?[..]) {
            (_, []) => (None, None),
            (Kind::Decimal, &[digits]) => (Some(digits), Some(0)),
            (Kind::Decimal, &[digits, scale]) => (Some(digits), Some(scale)),
            (Kind::Text | Kind::Bytes, &[length]) => (Some(length), None),
            (Kind::Time | Kind::Timestamp | Kind::Instant, &[scale @ 0..=6]) => (None, Some(scale)),
            _ => return Err(unknown()),
        };
        Ok(Self { kind, length: length.map(Into::into), scale: scale.map(Into::into), ..Self::default() })
    }
}

impl Column {
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        Self { name: name.into(), kind, ..Self::default() }
    }

    /// Adds a cell of kind `from` to `out` as this column of `engine` would keep it, or fails if that would change it.
    pub fn put(&self, engine: Engine, from: Kind, cell: Cell<'_>, out: &mut Rows) -> Result<(), Misfit> {
        let Some(bytes) = cell else {
            out.put_cell(None);
            return Ok(());
        };
        if from == self.kind && self.plainly_holds(engine, bytes) {
            out.put_cell(cell);
            return Ok(());
        }
        let value = match Value::decode(from, bytes)?.cast(from, self.kind)? {
            Value::Text(text) if self.native.is_padded => Value::Text(text.trim_end_matches(' ').to_owned().into()),
            value => value,
        };
        self.check(engine, &value).map(|()| out.put_value(&value))
    }

    /// The usual cases, told without decoding.
    fn plainly_holds(&self, engine: Engine, cell: &[u8]) -> bool {
        match self.kind {
            Kind::Boolean | Kind::Int16 | Kind::Int32 | Kind::Int64 | Kind::Uuid => true,
            Kind::Text => {
                self.length.is_none_or(|length| cell.len() <= length as usize)
                    && !self.native.is_padded
                    && cell.is_ascii()
                    && !cell.contains(&0)
            }
            Kind::Json => matches!(engine, Engine::Postgres | Engine::Files),
            _ => false,
        }
    }

    /// What a server would refuse by itself needs no check here. What it would round or cut does.
    fn check(&self, engine: Engine, value: &Value<'_>) -> Result<(), Misfit> {
        let is_longer = |size: usize| self.length.is_some_and(|length| size > length as usize);
        let is_finer =
            |micros: i64| self.scale.is_some_and(|scale| micros % 10_i64.pow(6 - scale.clamp(0, 6) as u32) != 0);
        let is_beyond_mysql = |days: i64| engine == Engine::Mysql && !(1..=9999).contains(&date_of(days).0);
        let takes_only_finite = matches!(engine, Engine::Mysql | Engine::Dynamo);
        let misfit = match value {
            Value::Text(text) if engine == Engine::Postgres && text.contains('\0') => "holds a NUL character",
            Value::Text(text) if is_longer(text.len()) && is_longer(text.chars().count()) => "is too long",
            Value::Bytes(bytes) if is_longer(bytes.len()) => "is too long",
            Value::Bytes(bytes) if self.native.base == "binary" && is_longer(bytes.len() + 1) => return Ok(()),
            Value::Bytes(_) if self.native.base == "binary" => "is too short, and would be padded",
            Value::Decimal(number) if !number.is_finite() && takes_only_finite => "is not a finite number",
            Value::Decimal(number) if number.significant_digits() == 0 => return Ok(()),
            Value::Decimal(number) if self.scale.is_some_and(|scale| number.fraction_digits() > scale) => {
                "has more digits after the point than the target keeps"
            }
            Value::Decimal(number)
                if is_longer((number.whole_digits() + self.scale.unwrap_or_default()).max(0) as usize) =>
            {
                "is too large"
            }
            Value::Float32(number) if !number.is_finite() && takes_only_finite => "is not a finite number",
            Value::Float64(number) if !number.is_finite() && takes_only_finite => "is not a finite number",
            Value::Float32(_) | Value::Float64(_)
                if self.scale.is_some_and(|scale| {
                    Decimal::parse(&value.text()).is_some_and(|it| it.fraction_digits() > scale)
                }) =>
            {
                "has more digits after the point than the target keeps"
            }
            Value::Odd(text) if engine == Engine::Postgres || engine == Engine::Mysql && text.ends_with('Z') => {
                "is not a real date, or is finer than a microsecond"
            }
            Value::Date(days) if is_beyond_mysql((*days).into()) => "lies outside the years 1 to 9999",
            Value::Timestamp(micros) | Value::Instant(micros) if is_beyond_mysql(micros.div_euclid(DAY_MICROS)) => {
                "lies outside the years 1 to 9999"
            }
            Value::Timestamp(i64::MIN | i64::MAX) | Value::Instant(i64::MIN | i64::MAX) => return Ok(()),
            Value::Time(micros) | Value::Timestamp(micros) | Value::Instant(micros) if is_finer(*micros) => {
                "has a finer fraction of a second than the target keeps"
            }
            Value::Json(text)
                if engine == Engine::Mysql && !Attribute::from_json(text)?.all_numbers(&fits_mysql_json) =>
            {
                "holds a number that MySQL's JSON would round"
            }
            _ => return Ok(()),
        };
        Err(misfit.into())
    }
}

fn fits_mysql_json(number: &str) -> bool {
    number.parse::<i64>().is_ok()
        || number.parse::<u64>().is_ok()
        || number
            .parse::<f64>()
            .is_ok_and(|float| Attribute::number(&format!("{float:e}")) == Attribute::number(number))
}
