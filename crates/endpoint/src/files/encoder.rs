//! Rows into a scratch file.

use std::{
    fs::File,
    io::{BufWriter, Write},
};

use serde::{Deserialize, Serialize};
use serde_json::json;
use store::{Error, Result};

use super::parquet_out::ParquetWriter;
use crate::{model::item::unpack_rest, *};

/// In JSON Lines, why a row is in a problem file. It is no part of the row.
pub const REASON: &str = "_reason";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    #[default]
    Parquet,
    Csv,
    Tsv,
    JsonLines,
}

const ENDINGS: [(&str, Format); 7] = [
    ("parquet", Format::Parquet),
    ("csv", Format::Csv),
    ("tsv", Format::Tsv),
    ("jsonl", Format::JsonLines),
    ("ndjson", Format::JsonLines),
    ("json", Format::JsonLines),
    ("pq", Format::Parquet),
];

impl Format {
    pub fn of_name(name: &str) -> Option<Self> {
        let (_, ending) = name.rsplit_once('.')?;
        ENDINGS.iter().find(|(known, _)| ending.eq_ignore_ascii_case(known)).map(|(_, format)| *format)
    }

    pub fn ending(self) -> &'static str {
        ENDINGS[self as usize].0
    }
}

enum Output {
    Parquet(Box<ParquetWriter>),
    Text(BufWriter<File>),
}

pub struct Encoder {
    format: Format,
    columns: Vec<Column>,
    output: Output,
}

impl Encoder {
    pub fn new(format: Format, table: &Table) -> Result<Self> {
        let file = tempfile::tempfile().map_err(|error| Error::from(error).at("cannot make a scratch file"))?;
        let output = match format {
            Format::Parquet => Output::Parquet(ParquetWriter::new(table, file)?.into()),
            _ => Output::Text(BufWriter::with_capacity(Rows::BLOCK_BYTES, file)),
        };
        let mut encoder = Self { format, columns: table.columns.clone(), output };
        if let (Format::Csv | Format::Tsv, Output::Text(out)) = (format, &mut encoder.output) {
            writeln!(
                out,
                "{}",
                csv_line(format, table.columns.iter().map(|column| Some(Value::Text(column.name.as_str().into()))))
            )?;
        }
        Ok(encoder)
    }

    pub fn write(&mut self, rows: &Rows) -> Result<Vec<Refusal>> {
        let mut refusals = Vec::new();
        for (index, row) in rows.iter().enumerate() {
            refusals.extend(self.write_row(row, None)?.map(|reason| (index, reason)));
        }
        Ok(refusals)
    }

    /// Returns why the format cannot hold it, if so. One with a `reason` is never refused by JSON Lines.
    pub fn write_row(&mut self, row: Row<'_>, reason: Option<&str>) -> Result<Option<String>> {
        let decode =
            |(column, cell): (&Column, _)| match Option::map(cell, |cell| (Value::decode(column.kind, cell), cell)) {
                Some((Err(misfit), _)) if reason.is_none() => Err(format!("{} {misfit}", column.name)),
                found => Ok(found.map(|(value, cell)| value.unwrap_or(Value::Bytes(cell.into())))),
            };
        let values = match self.columns.iter().zip(row.cells()).map(decode).collect::<Result<Vec<_>, _>>() {
            Ok(values) => values,
            Err(reason) => return Ok(Some(reason)),
        };
        match (&mut self.output, self.format) {
            (Output::Parquet(writer), _) => return writer.push(&values),
            (Output::Text(out), Format::JsonLines) => writeln!(out, "{}", json_line(&self.columns, &values, reason))?,
            _ if values.iter().all(Option::is_none) => return Ok(Some("in CSV a row of only NULLs is no row".into())),
            (Output::Text(out), format) => writeln!(out, "{}", csv_line(format, values.into_iter()))?,
        }
        Ok(None)
    }

    pub fn finish(self) -> Result<File> {
        match self.output {
            Output::Parquet(writer) => writer.finish(),
            Output::Text(out) => out.into_inner().map_err(|error| error.into_error().into()),
        }
    }
}

/// An empty text has quotes, and NULL has none. Every usual separator is quoted, so that the real one can be told.
fn csv_line<'a>(format: Format, values: impl Iterator<Item = Option<Value<'a>>>) -> String {
    let mut line = String::new();
    for value in values {
        match value.as_ref().map(Value::text) {
            Some(text)
                if text.trim().is_empty() || text.contains(['"', ',', ';', '|', '\t', '\r', '\n', '\u{feff}']) =>
            {
                line.extend(["\"", &text.replace('"', "\"\""), "\""])
            }
            text => line.extend(text),
        }
        line.push(if format == Format::Tsv { '\t' } else { ',' });
    }
    line.pop();
    line
}

fn json_line(columns: &[Column], values: &[Option<Value<'_>>], reason: Option<&str>) -> String {
    let (mut fields, mut rest) = (Vec::new(), Item::new());
    for (Column { name, kind, .. }, value) in columns.iter().zip(values) {
        let text = match value {
            None if name == REST => continue,
            None => "null".into(),
            Some(value) => match (name == REST).then(|| unpack_rest(value)) {
                Some(Ok(attributes)) => {
                    rest.extend(attributes);
                    continue;
                }
                // A plain null is a NULL.
                _ if *kind == Kind::Json && value.text().trim() == "null" => {
                    rest.insert(name.clone(), Attribute::Null);
                    continue;
                }
                // In valid JSON a line can only break between tokens.
                _ if matches!(value, Value::Json(_)) => value.text().replace(['\n', '\r'], " "),
                _ if *kind == Kind::Boolean || kind.is_number() && Attribute::number(&value.text()).is_some() => {
                    value.to_string()
                }
                _ => json!(value.text()).to_string(),
            },
        };
        fields.push(format!("{}:{text}", json!(name)));
    }
    let is_plain = |name: &String, attribute: &Attribute| {
        *attribute != Attribute::Null
            && ![REST, REASON].contains(&name.as_str())
            && columns.iter().all(|column| column.name != *name)
    };
    rest.retain(|name, attribute| match attribute.to_json().filter(|_| is_plain(name, attribute)) {
        Some(text) => (fields.push(format!("{}:{text}", json!(name))), false).1,
        None => true,
    });
    fields.extend((!rest.is_empty()).then(|| format!("\"{REST}\":{}", Attribute::item_to_tagged(&rest))));
    fields.extend(reason.map(|reason| format!("\"{REASON}\":{}", json!(reason))));
    format!("{{{}}}", fields.join(","))
}
