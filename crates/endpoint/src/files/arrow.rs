//! Arrow's arrays, which is how Parquet is decoded, as cells.

use arrow_array::{Array, ArrowPrimitiveType, cast::AsArray, types::*};
use arrow_schema::{DataType, Field, TimeUnit};
use store::{Error, Result};

use crate::{
    model::{
        JSON_TAG,
        calendar::{DAY_MICROS, UNIX_DAYS},
        decimal::{Decimal, encode_scaled},
    },
    *,
};

/// Adds the cell of one row.
pub(super) type Reader<'a> = Box<dyn Fn(usize, &mut Rows) -> Result<(), Misfit> + 'a>;

/// Lists, maps and structs are JSON.
pub(super) fn column(field: &Field) -> Result<Column> {
    use DataType::*;
    let (kind, limits) = match field.data_type() {
        Boolean => (Kind::Boolean, None),
        Int8 | UInt8 | Int16 => (Kind::Int16, None),
        UInt16 | Int32 => (Kind::Int32, None),
        UInt32 | Int64 => (Kind::Int64, None),
        UInt64 => (Kind::Decimal, Some((20, 0))),
        Decimal128(digits, scale) | Decimal256(digits, scale) => (Kind::Decimal, Some((*digits, *scale))),
        Float16 | Float32 => (Kind::Float32, None),
        Float64 => (Kind::Float64, None),
        Utf8 | Null => (Kind::Text, None),
        Binary | FixedSizeBinary(_) => (Kind::Bytes, None),
        Date32 => (Kind::Date, None),
        Time32(TimeUnit::Millisecond) | Time64(_) => (Kind::Time, None),
        Timestamp(_, zone) => (if zone.is_some() { Kind::Instant } else { Kind::Timestamp }, None),
        List(inner) | Map(inner, _) => (column(inner).map(|_| Kind::Json)?, None),
        Struct(fields) => (fields.iter().try_for_each(|inner| column(inner).map(drop)).map(|()| Kind::Json)?, None),
        other => {
            return Err(Error::usage(format!(
                "the column {} is of type {other}, which cartage cannot read",
                field.name()
            )));
        }
    };
    let (length, scale) = limits.map(|(digits, scale): (u8, i8)| (u32::from(digits), i32::from(scale))).unzip();
    Ok(Column { length, scale, is_required: !field.is_nullable(), ..Column::new(field.name(), kind) })
}

fn each<'a>(array: &'a dyn Array, put: impl Fn(usize, &mut Rows) -> Result<(), Misfit> + 'a) -> Reader<'a> {
    let nulls = array.logical_nulls();
    Box::new(move |row, out| {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            out.put_cell(None);
            Ok(())
        } else {
            put(row, out)
        }
    })
}

fn numbers<'a, T: ArrowPrimitiveType>(
    array: &'a dyn Array,
    value: impl Fn(T::Native) -> Option<Value<'static>> + 'a,
) -> Reader<'a> {
    let numbers = array.as_primitive::<T>().values();
    each(array, move |row, out| value(numbers[row]).map(|value| out.put_value(&value)).ok_or("is out of range".into()))
}

/// The greatest and least numbers are the infinities, as in DuckDB.
fn moment(kind: Kind, count: i64, unit_nanos: i128) -> Option<Value<'static>> {
    match count.unsigned_abs() >= i64::MAX as u64 {
        true => Value::moment(kind, if count > 0 { i64::MAX } else { i64::MIN }.into()),
        false if unit_nanos == 1000 => Value::moment(kind, count.checked_sub(UNIX_DAYS * DAY_MICROS)?.into()),
        false => Value::unix_nanos(kind, i128::from(count) * unit_nanos),
    }
}

/// `kind` is the one that [`column`] gave, or a closer one that Parquet itself names.
pub(super) fn reader(array: &dyn Array, kind: Kind) -> Reader<'_> {
    let bytes = move |bytes: &[u8], out: &mut Rows| {
        out.put_with(|cell| {
            cell.extend((kind == Kind::Json).then_some(JSON_TAG));
            cell.extend_from_slice(bytes);
        });
        Ok(())
    };
    match array.data_type() {
        DataType::Boolean => each(array, move |row, out| bytes(&[array.as_boolean().value(row).into()], out)),
        DataType::Int8 => numbers::<Int8Type>(array, |it| Some(Value::Int16(it.into()))),
        DataType::UInt8 => numbers::<UInt8Type>(array, |it| Some(Value::Int16(it.into()))),
        DataType::Int16 => numbers::<Int16Type>(array, |it| Some(Value::Int16(it))),
        DataType::UInt16 => numbers::<UInt16Type>(array, |it| Some(Value::Int32(it.into()))),
        DataType::Int32 => numbers::<Int32Type>(array, |it| Some(Value::Int32(it))),
        DataType::UInt32 => numbers::<UInt32Type>(array, |it| Some(Value::Int64(it.into()))),
        DataType::Int64 => numbers::<Int64Type>(array, |it| Some(Value::Int64(it))),
        DataType::UInt64 => numbers::<UInt64Type>(array, |it| Value::whole(Kind::Decimal, it.into())),
        DataType::Float16 => numbers::<Float16Type>(array, |it| Some(Value::Float32(it.to_f32()))),
        DataType::Float32 => numbers::<Float32Type>(array, |it| Some(Value::Float32(it))),
        DataType::Float64 => numbers::<Float64Type>(array, |it| Some(Value::Float64(it))),
        &DataType::Decimal128(_, scale) => {
            let units = array.as_primitive::<Decimal128Type>().values();
            each(array, move |row, out| {
                out.put_with(|cell| encode_scaled(units[row], scale.into(), cell));
                Ok(())
            })
        }
        &DataType::Decimal256(_, scale) => {
            numbers::<Decimal256Type>(array, move |it| Decimal::parse(&format!("{it}e{}", -scale)).map(Value::Decimal))
        }
        DataType::Date32 => numbers::<Date32Type>(array, |days| match days {
            i32::MAX => Some(Value::Date(i32::MAX)),
            _ => Some(Value::Date(days.saturating_sub(UNIX_DAYS as i32))),
        }),
        DataType::Time32(_) => numbers::<Time32MillisecondType>(array, |it| Some(Value::Time(i64::from(it) * 1000))),
        DataType::Time64(TimeUnit::Microsecond) => numbers::<Time64MicrosecondType>(array, |it| Some(Value::Time(it))),
        DataType::Time64(_) => numbers::<Time64NanosecondType>(array, |nanos| match nanos % 1000 {
            0 => Some(Value::Time(nanos / 1000)),
            _ => Some(Value::Odd(
                jiff::civil::Time::MIN.checked_add(jiff::SignedDuration::from_nanos(nanos)).ok()?.to_string().into(),
            )),
        }),
        DataType::Timestamp(TimeUnit::Second, _) => {
            numbers::<TimestampSecondType>(array, move |it| moment(kind, it, 1_000_000_000))
        }
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            numbers::<TimestampMillisecondType>(array, move |it| moment(kind, it, 1_000_000))
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            numbers::<TimestampMicrosecondType>(array, move |it| moment(kind, it, 1000))
        }
        DataType::Timestamp(..) => numbers::<TimestampNanosecondType>(array, move |it| moment(kind, it, 1)),
        DataType::Utf8 => {
            let texts = array.as_string::<i32>();
            each(array, move |row, out| bytes(texts.value(row).as_bytes(), out))
        }
        DataType::Binary => {
            let blobs = array.as_binary::<i32>();
            each(array, move |row, out| bytes(blobs.value(row), out))
        }
        DataType::FixedSizeBinary(_) => {
            let blobs = array.as_fixed_size_binary();
            each(array, move |row, out| bytes(blobs.value(row), out))
        }
        _ => each(array, move |row, out| bytes(nested(array, row)?.to_json().unwrap_or_default().as_bytes(), out)),
    }
}

fn nested(array: &dyn Array, row: usize) -> Result<Attribute, Misfit> {
    let all = |array: &dyn Array| (0..array.len()).map(|row| nested(array, row)).collect::<Result<Vec<_>, _>>();
    Ok(match array.data_type() {
        kind if array.is_null(row) || *kind == DataType::Null => Attribute::Null,
        DataType::List(_) => Attribute::List(all(&array.as_list::<i32>().value(row))?),
        DataType::Struct(fields) => {
            let values = fields
                .iter()
                .zip(array.as_struct().columns())
                .map(|(field, values)| Ok((field.name().clone(), nested(values, row)?)));
            Attribute::Map(values.collect::<Result<_, Misfit>>()?)
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let name =
                |key: Attribute| if let Attribute::Text(text) = key { text } else { key.to_json().unwrap_or_default() };
            Attribute::Map(all(entries.column(0))?.into_iter().map(name).zip(all(entries.column(1))?).collect())
        }
        leaf => {
            let (kind, mut cell) =
                (column(&Field::new("", leaf.clone(), true)).map_err(|error| error.to_string())?.kind, Rows::default());
            cell.begin_row(1);
            reader(array, kind)(row, &mut cell)?;
            match Value::decode(kind, Row(cell.bytes()).cell(0).unwrap_or_default())? {
                bytes @ Value::Bytes(_) => Attribute::Text(bytes.to_string()),
                value => Attribute::of(value, kind)?,
            }
        }
    })
}
