//! Conditions on rows. cartage tests them itself, so that they mean the same in a scan, a stream and a file.

use std::{cmp::Ordering, str::FromStr};

use endpoint::{Kind, Row, Table, Value};
use store::{Error, Result};

use Ordering::{Equal, Greater, Less};

const COMPARISONS: [(&str, &[Ordering]); 7] = [
    ("<=", &[Less, Equal]),
    (">=", &[Greater, Equal]),
    ("!=", &[Less, Greater]),
    ("<>", &[Less, Greater]),
    ("=", &[Equal]),
    ("<", &[Less]),
    (">", &[Greater]),
];

/// As it is written, such as `amount >= 10`, `state in ('paid', 'sent')` or `deleted_at is null`.
pub(crate) struct Condition {
    pub column: String,
    /// How the cell may stand to one of `values`. With no values, only whether it is NULL counts.
    orders: &'static [Ordering],
    values: Vec<String>,
    wants_null: bool,
}

/// Splits off a word, or a text between these quotes.
fn word<'a>(text: &'a str, quote: char, ends: &[char]) -> Option<(String, &'a str)> {
    let Some(mut rest) = text.trim_start().strip_prefix(quote) else {
        let (word, rest) =
            text.split_at(text.len() - text.trim_start().trim_start_matches(|c| !ends.contains(&c)).len());
        return Some((word.trim().to_owned(), rest.trim_start())).filter(|(word, _)| !word.is_empty());
    };
    let mut word = String::new();
    loop {
        let (part, after) = rest.split_once(quote)?;
        word += part;
        let Some(more) = after.strip_prefix(quote) else { return Some((word, after.trim_start())) };
        word.push(quote);
        rest = more;
    }
}

impl Condition {
    fn parse(text: &str) -> Option<Self> {
        let (column, rest) = word(text.trim(), '"', &[' ', '<', '>', '=', '!'])?;
        let mut condition = Self { column, orders: &[Equal], values: Vec::new(), wants_null: false };
        let mut list = match rest.to_ascii_lowercase().split_whitespace().collect::<Vec<_>>()[..] {
            ["is", "null"] => return Some(Self { wants_null: true, ..condition }),
            ["is", "not", "null"] => return Some(condition),
            _ if rest.get(..2)?.eq_ignore_ascii_case("in") => {
                rest[2..].trim_start().strip_prefix('(')?.strip_suffix(')')?
            }
            _ => {
                let (orders, value) =
                    COMPARISONS.iter().find_map(|(sign, orders)| Some((*orders, rest.strip_prefix(sign)?)))?;
                let (value, rest) = word(value, '\'', &[' ', '"', '(', '='])?;
                return rest.is_empty().then_some(Self { orders, values: vec![value], ..condition });
            }
        };
        loop {
            let (value, rest) = word(list, '\'', &[' ', ',', '"'])?;
            condition.values.push(value);
            list = if rest.is_empty() { return Some(condition) } else { rest.strip_prefix(',')? };
        }
    }
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).ok_or_else(|| {
            format!("`{text}` is not a condition; write one to an entry, like `amount >= 10`, `state in ('a', 'b')` or `memo is null`")
        })
    }
}

/// A condition on one column of a table.
pub(crate) struct Test {
    index: usize,
    /// That of the column, and that in which it is compared.
    kinds: (Kind, Kind),
    orders: &'static [Ordering],
    values: Vec<Value<'static>>,
    wants_null: bool,
}

impl Test {
    /// A column of untyped text is compared as `cast` if there is one, or else as numbers if the values are.
    pub fn new(
        Condition { column, orders, values, wants_null }: Condition,
        table: &Table,
        index: usize,
        cast: Option<Kind>,
    ) -> Result<Self> {
        let (own, are_numbers) =
            (&table.columns[index], values.iter().all(|text| Value::parse(Kind::Decimal, text).is_ok()));
        let kind = match own.kind {
            _ if own.is_untyped => cast.unwrap_or(if are_numbers { Kind::Decimal } else { own.kind }),
            kind if kind.is_integer() => Kind::Decimal,
            kind => kind,
        };
        let parse = |text: &String| {
            Value::parse(kind, text)
                .map(Value::into_owned)
                .map_err(|misfit| Error::usage(format!("in the filter on {column}, `{text}` {misfit}")))
        };
        Ok(Self {
            index,
            kinds: (own.kind, kind),
            orders,
            values: values.iter().map(parse).collect::<Result<_>>()?,
            wants_null,
        })
    }

    /// A value that cannot be compared passes, so that it is reported and not lost.
    pub fn admits(&self, row: Row<'_>) -> bool {
        let ((own, kind), Some(cell)) = (self.kinds, row.cell(self.index)) else { return self.wants_null };
        let holds = |value: Value<'_>| {
            self.values.iter().any(|it| value.order(it).is_some_and(|order| self.orders.contains(&order)))
        };
        !self.wants_null
            && (self.values.is_empty()
                || Value::decode(own, cell).and_then(|it| it.cast(own, kind)).map_or(true, holds))
    }
}
