//! Writing Parquet. A decimal with no limit, or with more than 38 digits, is written as text.

use std::fs::File;

use bytes::Bytes;
use parquet::{
    basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical},
    column::writer::ColumnWriter,
    data_type::{ByteArray, FixedLenByteArray},
    errors::ParquetError,
    file::{metadata::KeyValue, properties::WriterProperties, writer::SerializedFileWriter},
    schema::types::Type,
};
use store::{Error, Result};

use super::dump::Manifest;
use crate::{
    Column, Kind, Table, Value,
    model::calendar::{DAY_MICROS, UNIX_DAYS},
};

/// Holds the table's key and exact kinds.
pub(super) const TABLE_KEY: &str = "cartage.table";
const GROUP_BYTES: usize = 12 << 20;

/// The values of one column of a row group. Numbers lie in `numbers`, and for the rest that says where each ends in `bytes`.
#[derive(Default)]
struct Buffer {
    levels: Vec<i16>,
    numbers: Vec<i64>,
    bytes: Vec<u8>,
}

pub(super) struct ParquetWriter {
    file: SerializedFileWriter<File>,
    columns: Vec<Column>,
    buffers: Vec<Buffer>,
}

fn unwritable(error: ParquetError) -> Error {
    Error::failed(format!("cannot write Parquet: {error}"))
}

/// The digits and scale of a decimal that Parquet has a type for.
fn fixed_point(column: &Column) -> Option<(i32, i32)> {
    let (digits, scale) = (column.length? as i32, column.scale?);
    (column.kind == Kind::Decimal && digits <= 38 && (0..=digits).contains(&scale)).then_some((digits, scale))
}

fn field(column: &Column) -> Result<Type, ParquetError> {
    let (digits, scale) = fixed_point(column).unwrap_or((-1, -1));
    let (physical, logical) = match column.kind {
        Kind::Boolean => (Physical::BOOLEAN, None),
        Kind::Int16 => (Physical::INT32, Some(LogicalType::integer(16, true))),
        Kind::Int32 => (Physical::INT32, None),
        Kind::Int64 => (Physical::INT64, None),
        Kind::Decimal if digits > 18 => (Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::decimal(scale, digits))),
        Kind::Decimal if digits > 0 => (Physical::INT64, Some(LogicalType::decimal(scale, digits))),
        Kind::Decimal | Kind::Text => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Kind::Float32 => (Physical::FLOAT, None),
        Kind::Float64 => (Physical::DOUBLE, None),
        Kind::Bytes => (Physical::BYTE_ARRAY, None),
        Kind::Uuid => (Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid)),
        Kind::Date => (Physical::INT32, Some(LogicalType::Date)),
        Kind::Time => (Physical::INT64, Some(LogicalType::time(false, TimeUnit::MICROS))),
        Kind::Timestamp | Kind::Instant => {
            (Physical::INT64, Some(LogicalType::timestamp(column.kind == Kind::Instant, TimeUnit::MICROS)))
        }
        Kind::Json => (Physical::BYTE_ARRAY, Some(LogicalType::Json)),
    };
    let length = if physical == Physical::FIXED_LEN_BYTE_ARRAY { 16 } else { -1 };
    let field = Type::primitive_type_builder(&column.name, physical)
        .with_logical_type(logical)
        .with_repetition(Repetition::OPTIONAL);
    field.with_length(length).with_precision(digits).with_scale(scale).build()
}

impl Buffer {
    /// `None` if Parquet has no such value.
    fn push(&mut self, column: &Column, value: &Value<'_>) -> Option<()> {
        let mut append = |bytes: &[u8]| {
            self.bytes.extend_from_slice(bytes);
            self.bytes.len() as i64
        };
        let number = match (value, fixed_point(column)) {
            (Value::Odd(_), _) => return None,
            (Value::Boolean(value), _) => (*value).into(),
            (Value::Decimal(number), Some((19.., scale))) => append(&number.to_scaled(scale)?.to_be_bytes()),
            (Value::Decimal(number), Some((_, scale))) => number.to_scaled(scale)?.try_into().ok()?,
            (Value::Float32(number), _) => number.to_bits().into(),
            (Value::Float64(number), _) => number.to_bits() as i64,
            (Value::Bytes(bytes), _) => append(bytes),
            (Value::Uuid(bytes), _) => append(bytes),
            (Value::Date(days @ (i32::MIN | i32::MAX)), _) => (*days).max(-i32::MAX).into(),
            (Value::Date(days), _) => days.checked_add(UNIX_DAYS as i32)?.into(),
            (Value::Time(micros), _) => Some(*micros).filter(|micros| (0..=DAY_MICROS).contains(micros))?,
            (Value::Timestamp(micros) | Value::Instant(micros), _) => match *micros {
                i64::MIN | i64::MAX => (*micros).max(-i64::MAX),
                micros => micros.checked_add(UNIX_DAYS * DAY_MICROS)?,
            },
            (value, _) => value.as_integer().unwrap_or_else(|| append(value.text().as_bytes())),
        };
        self.numbers.push(number);
        Some(())
    }

    fn take_back(&mut self) {
        if self.levels.pop() == Some(1) {
            self.numbers.pop();
            // Where there are no bytes, there are none to cut.
            self.bytes.truncate(self.numbers.last().map_or(0, |&end| end as usize));
        }
    }

    fn write(self, writer: &mut ColumnWriter<'_>) -> Result<usize, ParquetError> {
        let Self { levels, numbers, bytes } = self;
        fn all<T>(numbers: &[i64], each: impl FnMut(i64) -> T) -> Vec<T> {
            numbers.iter().copied().map(each).collect()
        }
        let (bytes, levels, mut start) = (Bytes::from(bytes), Some(&levels[..]), 0);
        let mut slice =
            |end: i64| ByteArray::from(bytes.slice(std::mem::replace(&mut start, end as usize)..end as usize));
        match writer {
            ColumnWriter::BoolColumnWriter(it) => it.write_batch(&all(&numbers, |number| number != 0), levels, None),
            ColumnWriter::Int32ColumnWriter(it) => it.write_batch(&all(&numbers, |number| number as i32), levels, None),
            ColumnWriter::Int64ColumnWriter(it) => it.write_batch(&numbers, levels, None),
            ColumnWriter::FloatColumnWriter(it) => {
                it.write_batch(&all(&numbers, |bits| f32::from_bits(bits as u32)), levels, None)
            }
            ColumnWriter::DoubleColumnWriter(it) => {
                it.write_batch(&all(&numbers, |bits| f64::from_bits(bits as u64)), levels, None)
            }
            ColumnWriter::ByteArrayColumnWriter(it) => it.write_batch(&all(&numbers, slice), levels, None),
            ColumnWriter::FixedLenByteArrayColumnWriter(it) => {
                it.write_batch(&all(&numbers, |end| FixedLenByteArray::from(slice(end))), levels, None)
            }
            ColumnWriter::Int96ColumnWriter(_) => Err(ParquetError::General("no column is of that type".into())),
        }
    }
}

impl ParquetWriter {
    pub fn new(table: &Table, file: File) -> Result<Self> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_page_size_limit(128 << 10)
            .set_key_value_metadata(Some(vec![KeyValue::new(TABLE_KEY.into(), Manifest::new(table).text())]));
        let fields = table.columns.iter().map(|column| field(column).map(Into::into)).collect::<Result<_, _>>();
        let schema = fields.and_then(|fields| Type::group_type_builder("schema").with_fields(fields).build());
        let file = schema
            .and_then(|schema| SerializedFileWriter::new(file, schema.into(), properties.build().into()))
            .map_err(unwritable)?;
        Ok(Self {
            file,
            columns: table.columns.clone(),
            buffers: table.columns.iter().map(|_| Buffer::default()).collect(),
        })
    }

    /// Returns why Parquet cannot hold the row, if so.
    pub fn push(&mut self, values: &[Option<Value<'_>>]) -> Result<Option<String>> {
        let mut held_bytes = 0;
        for (index, (column, value)) in self.columns.iter().zip(values).enumerate() {
            let buffer = &mut self.buffers[index];
            if value.as_ref().is_some_and(|value| buffer.push(column, value).is_none()) {
                self.buffers[..index].iter_mut().for_each(Buffer::take_back);
                return Ok(Some(format!("{} has a value that Parquet's {} does not", column.name, column.kind)));
            }
            buffer.levels.push(value.is_some().into());
            held_bytes += buffer.bytes.len() + 10 * buffer.levels.len();
        }
        if held_bytes >= GROUP_BYTES { self.flush().map(|()| None).map_err(unwritable) } else { Ok(None) }
    }

    fn flush(&mut self) -> Result<(), ParquetError> {
        if self.buffers.iter().all(|buffer| buffer.levels.is_empty()) {
            return Ok(());
        }
        let mut group = self.file.next_row_group()?;
        for buffer in &mut self.buffers {
            let mut column = group.next_column()?.ok_or_else(|| ParquetError::General("too many columns".into()))?;
            std::mem::take(buffer).write(column.untyped())?;
            column.close()?;
        }
        group.close().map(drop)
    }

    pub fn finish(mut self) -> Result<File> {
        self.flush().and_then(|()| self.file.into_inner()).map_err(unwritable)
    }
}
