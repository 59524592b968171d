//! Flat Parquet files of text, integers and times, small enough to build and read in memory.

use std::sync::Arc;

use ::parquet::{
    basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical},
    column::reader::{ColumnReader, ColumnReaderImpl},
    data_type::{ByteArray, ByteArrayType, DataType, Int64Type},
    errors::ParquetError,
    file::{
        metadata::KeyValue,
        properties::{EnabledStatistics, WriterProperties},
        reader::{FileReader, SerializedFileReader},
        writer::SerializedFileWriter,
    },
    schema::types::{ColumnPath, Type},
};
use bytes::Bytes;
use store::{Error, Result};

const VERSION_KEY: &str = "cartage.format";

/// Strings kept end to end. An empty one is stored as null.
#[derive(Default)]
pub struct Texts {
    data: String,
    ends: Vec<usize>,
}

impl Texts {
    pub fn push(&mut self, text: &str) {
        self.data += text;
        self.ends.push(self.data.len());
    }

    pub fn get(&self, row: usize) -> &str {
        &self.data[row.checked_sub(1).map_or(0, |previous| self.ends[previous])..self.ends[row]]
    }
}

pub enum Values {
    /// Text that differs from row to row.
    Text(Texts),
    /// Text with few distinct values, which is stored through a dictionary.
    Label(Texts),
    Integer(Vec<i64>),
    /// Microseconds since the Unix epoch.
    Time(Vec<i64>),
}

pub struct Table {
    /// The version of the format that the columns follow.
    pub version: u32,
    pub columns: Vec<(String, Values)>,
}

pub(crate) fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::failed(format!("not readable as Parquet: {error}"))
}

impl Table {
    pub fn rows(&self) -> usize {
        self.columns.first().map_or(0, |(_, values)| match values {
            Values::Text(texts) | Values::Label(texts) => texts.ends.len(),
            Values::Integer(numbers) | Values::Time(numbers) => numbers.len(),
        })
    }

    pub fn encode(self) -> Result<Bytes> {
        self.write().map_err(|error| Error::failed(format!("cannot write Parquet: {error}")))
    }

    pub fn decode(file: Bytes) -> Result<Self> {
        Self::read(file).map_err(unreadable)
    }

    fn write(self) -> Result<Bytes, ParquetError> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_key_value_metadata(Some(vec![KeyValue::new(VERSION_KEY.into(), self.version.to_string())]));
        let mut fields = Vec::new();
        for (index, (name, values)) in self.columns.iter().enumerate() {
            let (physical, logical, repetition) = match values {
                Values::Text(_) | Values::Label(_) => {
                    (Physical::BYTE_ARRAY, Some(LogicalType::String), Repetition::OPTIONAL)
                }
                Values::Integer(_) => (Physical::INT64, None, Repetition::REQUIRED),
                Values::Time(_) => {
                    (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS)), Repetition::REQUIRED)
                }
            };
            let field =
                Type::primitive_type_builder(name, physical).with_logical_type(logical).with_repetition(repetition);
            fields.push(Arc::new(field.build()?));
            let path = || ColumnPath::from(name.as_str());
            properties = properties.set_column_dictionary_enabled(path(), matches!(values, Values::Label(_)));
            // Rows are sorted by the first column, so its range lets a query skip whole files.
            if index == 0 {
                properties = properties.set_column_statistics_enabled(path(), EnabledStatistics::Chunk);
            }
        }
        let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
        let mut file = SerializedFileWriter::new(Vec::new(), schema.into(), properties.build().into())?;
        let mut group = file.next_row_group()?;
        for (_, values) in self.columns {
            let mut column = group.next_column()?.ok_or_else(|| ParquetError::General("too many columns".into()))?;
            match values {
                Values::Text(texts) | Values::Label(texts) => {
                    let data = Bytes::from(texts.data);
                    let spans =
                        std::iter::once(&0).chain(&texts.ends).zip(&texts.ends).map(|(&start, &end)| start..end);
                    let present: Vec<_> = spans.clone().map(|span| i16::from(!span.is_empty())).collect();
                    let cells: Vec<ByteArray> =
                        spans.filter(|span| !span.is_empty()).map(|span| data.slice(span).into()).collect();
                    column.typed::<ByteArrayType>().write_batch(&cells, Some(&present), None)?
                }
                Values::Integer(numbers) | Values::Time(numbers) => {
                    column.typed::<Int64Type>().write_batch(&numbers, None, None)?
                }
            };
            column.close()?;
        }
        group.close()?;
        Ok(file.into_inner()?.into())
    }

    fn read(file: Bytes) -> Result<Self, ParquetError> {
        let file = SerializedFileReader::new(file)?;
        let metadata = file.metadata().file_metadata();
        let version = metadata.key_value_metadata().into_iter().flatten().find(|pair| pair.key == VERSION_KEY);
        let version = version.and_then(|pair| pair.value.as_ref()?.parse().ok()).unwrap_or_default();
        let (group, rows) = (file.get_row_group(0)?, metadata.num_rows() as usize);
        let mut columns = Vec::new();
        for (index, field) in metadata.schema_descr().columns().iter().enumerate() {
            let values = match group.get_column_reader(index)? {
                ColumnReader::ByteArrayColumnReader(reader) => {
                    let (cells, present) = read_column(reader, rows)?;
                    let (mut cells, mut texts) = (cells.iter(), Texts::default());
                    for level in present {
                        texts.push(if level == 0 { "" } else { cells.next().map_or(Ok(""), ByteArray::as_utf8)? });
                    }
                    Values::Text(texts)
                }
                ColumnReader::Int64ColumnReader(reader) => Values::Integer(read_column(reader, rows)?.0),
                _ => return Err(ParquetError::General(format!("column {} has an unexpected type", field.name()))),
            };
            columns.push((field.name().into(), values));
        }
        Ok(Self { version, columns })
    }
}

fn read_column<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    rows: usize,
) -> Result<(Vec<T::T>, Vec<i16>), ParquetError> {
    let (mut values, mut present) = (Vec::new(), Vec::new());
    match reader.read_records(rows, Some(&mut present), None, &mut values)? {
        (read, ..) if read == rows => Ok((values, present)),
        _ => Err(ParquetError::EOF("a column is short".into())),
    }
}
