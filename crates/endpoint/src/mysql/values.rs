//! MySQL's values as cells: those that a query gives, and those in the binary log.

use mysql_async::{Value as Sent, binlog::value::BinlogValue};

use crate::{
    Column, Kind, Rows, Value,
    model::calendar::{DAY_MICROS, UNIX_DAYS, days_of},
};

fn micros(hours: i64, minutes: u8, seconds: u8, micros: u32) -> i64 {
    ((hours * 60 + i64::from(minutes)) * 60 + i64::from(seconds)) * 1_000_000 + i64::from(micros)
}

/// `None` if it is not of the column's kind.
pub(super) fn put(column: &Column, sent: &Sent, out: &mut Rows) -> Option<()> {
    let value = match (sent, column.kind) {
        (Sent::NULL, _) => {
            out.put_cell(None);
            return Some(());
        }
        (Sent::Bytes(bytes), Kind::Text | Kind::Bytes) => Value::Bytes(bytes.into()),
        (Sent::Bytes(bytes), Kind::Json) => Value::Json(str::from_utf8(bytes).ok()?.into()),
        (Sent::Bytes(bytes), kind) => Value::parse(kind, str::from_utf8(bytes).ok()?).ok()?,
        (Sent::Int(number), kind) if kind.is_integer() || kind == Kind::Decimal => {
            Value::whole(kind, (*number).into())?
        }
        (Sent::UInt(number), kind) if kind.is_integer() || kind == Kind::Decimal => {
            Value::whole(kind, (*number).into())?
        }
        (Sent::Float(number), Kind::Float32) => Value::Float32(*number),
        (Sent::Double(number), Kind::Float64) => Value::Float64(*number),
        (&Sent::Time(is_negative, days, hours, minutes, seconds, fraction), Kind::Time) => Value::Time(
            micros(24 * i64::from(days) + i64::from(hours), minutes, seconds, fraction)
                * if is_negative { -1 } else { 1 },
        ),
        (
            &Sent::Date(year, month, day, hours, minutes, seconds, fraction),
            kind @ (Kind::Date | Kind::Timestamp | Kind::Instant),
        ) => match days_of(year.into(), month.into(), day.into()).filter(|_| year > 0) {
            Some(days) => {
                Value::moment(kind, (days * DAY_MICROS + micros(hours.into(), minutes, seconds, fraction)).into())?
            }
            None => {
                let time = Value::Time(micros(hours.into(), minutes, seconds, fraction));
                let time = if kind == Kind::Date { String::new() } else { format!(" {time}") };
                Value::Odd(format!("{year:04}-{month:02}-{day:02}{time}").into())
            }
        },
        _ => return None,
    };
    out.put_value(&value);
    Some(())
}

/// The members of `enum('a','b')` or of a set.
fn members(declared: &str) -> Vec<String> {
    let list = declared.split_once("('").and_then(|(_, rest)| rest.strip_suffix("')")).unwrap_or_default();
    list.split("','").map(|member| member.replace("''", "'")).collect()
}

/// What a query would have given. `None` where only a query can tell.
pub(super) fn from_log(column: &Column, logged: BinlogValue<'_>) -> Option<Sent> {
    let (declared, base) = (&column.native.declared, column.native.base.as_str());
    let sent = match logged {
        BinlogValue::Value(sent) => sent,
        BinlogValue::Jsonb(document) => return Some(serde_json::Value::try_from(document).ok()?.to_string().into()),
        BinlogValue::JsonDiff(_) => return None,
    };
    let whole = |bytes: &mut dyn Iterator<Item = &u8>| bytes.fold(0, |sum, &byte| sum << 8 | u64::from(byte));
    Some(match (base, sent) {
        (_, Sent::NULL) => Sent::NULL,
        // The catalog spells such members in ways that cannot be told from others.
        ("enum" | "set", _) if declared.contains(['\\', '?']) || declared.contains("'',") => return None,
        ("enum", Sent::Int(0)) => "".into(),
        ("enum", Sent::Int(number)) => members(declared).get(number as usize - 1)?.into(),
        ("set", Sent::Bytes(bytes)) => {
            let bits = whole(&mut bytes.iter().rev());
            let chosen = members(declared).into_iter().enumerate().filter(|(bit, _)| bits >> bit & 1 == 1);
            chosen.map(|(_, member)| member).collect::<Vec<_>>().join(",").into()
        }
        ("bit", Sent::Bytes(bytes)) => Sent::UInt(whole(&mut bytes.iter())),
        ("year", Sent::Bytes(text)) if text == b"1900" => Sent::Int(0),
        // The library that reads the log gets the negative ones wrong.
        ("time", _) if matches!(column.scale, Some(1 | 2)) => return None,
        ("timestamp", Sent::Bytes(text)) if text == b"0" => Sent::Date(0, 0, 0, 0, 0, 0, 0),
        ("timestamp", Sent::Bytes(text)) => {
            let micros = crate::model::decimal::Decimal::parse(str::from_utf8(&text).ok()?)?.to_scaled(6)?;
            Value::Instant(micros as i64 - UNIX_DAYS * DAY_MICROS).to_string().into()
        }
        ("binary", Sent::Bytes(mut bytes)) => {
            bytes.resize(column.length? as usize, 0);
            Sent::Bytes(bytes)
        }
        (_, Sent::Bytes(bytes)) if column.kind == Kind::Text => match column.native.collation.split('_').next()? {
            "utf8mb4" | "utf8mb3" | "utf8" | "ascii" => Sent::Bytes(bytes),
            "latin1" => encoding_rs::WINDOWS_1252.decode_without_bom_handling(&bytes).0.into_owned().into(),
            _ => return None,
        },
        // The log need not say whether an integer has a sign.
        (_, sent @ (Sent::Int(_) | Sent::UInt(_))) => {
            let spare_bits = [("tinyint", 56), ("smallint", 48), ("mediumint", 40), ("int", 32), ("bigint", 0)];
            let spare = spare_bits.iter().find(|(name, _)| *name == base)?.1;
            let bits = match sent {
                Sent::UInt(number) => number,
                sent => mysql_async::from_value_opt::<i64>(sent).ok()? as u64,
            };
            if declared.contains("unsigned") {
                Sent::UInt(bits << spare >> spare)
            } else {
                Sent::Int((bits << spare) as i64 >> spare)
            }
        }
        (_, sent) => sent,
    })
}
