use std::{io::Write, sync::Arc};

use datafusion::{
    arrow::{
        array::{ArrayRef, AsArray, RecordBatch, StringArray},
        compute::cast,
        csv,
        datatypes::{DataType, Field, Schema},
        error::ArrowError,
        json::{self, writer::LineDelimited},
        util::pretty::pretty_format_batches,
    },
    execution::SendableRecordBatchStream,
};
use futures_util::TryStreamExt;
use store::Result;

use crate::failure;

/// A table must be held whole to be lined up, so a long one is drawn in pieces.
const TABLE_ROWS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// For a terminal.
    Table,
    /// Text that a spreadsheet would run as a formula gets an apostrophe before it.
    Csv,
    RawCsv,
    /// Lines of `{"type":"row","row":{…}}`.
    Json,
}

pub(crate) async fn print(
    mut batches: SendableRecordBatchStream,
    format: Format,
    output: &mut impl Write,
) -> Result<u64> {
    let (mut rows, mut held) = (0, vec![RecordBatch::new_empty(batches.schema())]);
    if matches!(format, Format::Csv | Format::RawCsv) {
        output.write_all(&csv_of(&held[0], true).map_err(failure)?)?;
    }
    while let Some(batch) = batches.try_next().await.map_err(failure)? {
        rows += batch.num_rows() as u64;
        let text = match format {
            Format::Csv => map_text(&batch, defuse).and_then(|batch| csv_of(&batch, false)),
            Format::RawCsv => csv_of(&batch, false),
            Format::Json => json_of(&batch),
            Format::Table => {
                held.push(batch);
                if held.iter().map(RecordBatch::num_rows).sum::<usize>() < TABLE_ROWS {
                    Ok(Vec::new())
                } else {
                    table_of(&std::mem::take(&mut held))
                }
            }
        };
        output.write_all(&text.map_err(failure)?)?;
    }
    if format == Format::Table && !held.is_empty() {
        output.write_all(&table_of(&held).map_err(failure)?)?;
    }
    Ok(rows)
}

fn csv_of(batch: &RecordBatch, with_header: bool) -> Result<Vec<u8>, ArrowError> {
    let mut writer = csv::WriterBuilder::new().with_header(with_header).build(Vec::new());
    writer.write(batch)?;
    Ok(writer.into_inner())
}

fn json_of(batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let mut writer = json::WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
    writer.write(batch)?;
    writer.finish()?;
    let lines = writer.into_inner();
    let rows = lines.split(|&byte| byte == b'\n').filter(|row| !row.is_empty());
    Ok(rows.flat_map(|row| [br#"{"type":"row","row":"#, row, b"}\n"].concat()).collect())
}

/// Names may hold line breaks and terminal escapes.
fn table_of(batches: &[RecordBatch]) -> Result<Vec<u8>, ArrowError> {
    let printable = |text: &str| {
        text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.into() }).collect()
    };
    let batches = batches.iter().map(|batch| map_text(batch, printable)).collect::<Result<Vec<_>, _>>()?;
    Ok(format!("{}\n", pretty_format_batches(&batches)?).into())
}

fn defuse(text: &str) -> String {
    let is_formula =
        text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.len() > 1 && text.parse::<f64>().is_err();
    [if is_formula { "'" } else { "" }, text].concat()
}

fn map_text(batch: &RecordBatch, change: impl Fn(&str) -> String) -> Result<RecordBatch, ArrowError> {
    let is_text = |kind: &DataType| matches!(kind, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View);
    let column = |column: &ArrayRef| -> Result<ArrayRef, ArrowError> {
        if !is_text(column.data_type())
            && !matches!(column.data_type(), DataType::Dictionary(_, values) if is_text(values))
        {
            return Ok(column.clone());
        }
        Ok(Arc::new(
            cast(column, &DataType::Utf8)?
                .as_string::<i32>()
                .iter()
                .map(|text| text.map(&change))
                .collect::<StringArray>(),
        ))
    };
    let columns = batch.columns().iter().map(column).collect::<Result<Vec<_>, _>>()?;
    let fields = batch
        .schema_ref()
        .fields()
        .iter()
        .zip(&columns)
        .map(|(field, column)| Field::new(field.name(), column.data_type().clone(), true));
    RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), columns)
}
