//! Reads a table as people save it: CSV with any usual separator, JSON Lines, Parquet, or one value to a line.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Seek},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use parquet::{file::reader::SerializedFileReader, record::Field};
use store::{Error, Result};

use crate::parquet::unreadable;

pub(crate) const SEPARATORS: [u8; 4] = *b",\t;|";
/// How far down a header is looked for, below titles and notes.
pub(crate) const HEADER_SEARCH_LINES: usize = 100;
const MAX_LINE_BYTES: u64 = 1 << 20;

/// The cells of one row that are not empty, each with its column's name in lower-case letters and digits.
#[derive(Debug, PartialEq)]
pub struct Record {
    /// The line, or in Parquet the row, from 1.
    pub line: u64,
    pub cells: Vec<(String, String)>,
}

/// The rows of a file, without the empty ones.
pub struct Records(Box<dyn Iterator<Item = Result<Record>> + Send>);

impl Iterator for Records {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.find(|record| !record.as_ref().is_ok_and(|record| record.cells.is_empty()))
    }
}

impl Records {
    /// The header is the first row that has a column called `main`. With none, each line is a value of that column.
    pub fn open(mut file: File, main: &'static str) -> Result<Self> {
        let mut magic = Vec::new();
        file.rewind()?;
        (&file).take(4).read_to_end(&mut magic)?;
        if magic == b"PAR1" {
            return parquet_records(file);
        }
        let top: Vec<_> = lines(&file)?.take(HEADER_SEARCH_LINES).collect::<Result<_>>()?;
        match top.iter().find(|(_, text)| !is_blank(text)) {
            Some((_, text)) if text.starts_with('{') => {
                return Ok(Self(Box::new(lines(&file)?.map(|line| json_record(line?)))));
            }
            Some((line, text)) if text == "[" || text.starts_with("[{") => {
                return Err(at_line(*line, "a JSON array").hint("write one object to a line, as `jq -c '.[]'` does"));
            }
            _ => {}
        }
        let header = top.iter().find_map(|(line, text)| {
            // The separator that makes the most columns, since any of them "finds" a header with only one.
            let splits = SEPARATORS.into_iter().rev().map(|separator| (separator, split(text, separator)));
            let (separator, names) = splits
                .filter(|(_, names)| names.iter().any(|name| name == main))
                .max_by_key(|(_, names)| names.len())?;
            Some((*line, separator, names))
        });
        match header {
            Some((line, separator, names)) if names.len() > 1 => csv_records(&file, line, separator, names),
            _ => {
                let values = lines(&file)?.skip(header.map_or(0, |(line, ..)| line as usize));
                Ok(Self(Box::new(values.map(move |line| line.map(|(line, text)| plain_record(line, main, &text))))))
            }
        }
    }
}

impl Records {
    /// Comma-separated rows with no header, as machines write them, gzipped or not. Cells are kept exactly.
    pub fn with_columns(mut file: File, names: Vec<String>, is_gzipped: bool) -> Result<Self> {
        file.rewind()?;
        let text: Box<dyn Read + Send> =
            if is_gzipped { Box::new(flate2::read::MultiGzDecoder::new(file)) } else { Box::new(file) };
        let rows = csv_reader(text, b',').into_records().zip(1..).map(move |(row, line)| {
            let row = row.map_err(|error| at_line(line, error.to_string()))?;
            Ok(record(line, names.iter().zip(&row)))
        });
        Ok(Self(Box::new(rows)))
    }
}

impl Record {
    /// The cell in the column that has one of these names. The first name is the usual one.
    pub fn cell(&self, names: &[&str]) -> Result<Option<&str>> {
        let mut values =
            self.cells.iter().filter(|(name, _)| names.contains(&name.as_str())).map(|(_, value)| value.as_str());
        let first = values.next();
        match values.any(|other| Some(other) != first) {
            true => Err(Error::usage(format!("two columns give the {}", names[0]))),
            false => Ok(first),
        }
    }
}

fn text_of(file: &File) -> Result<impl BufRead + Send + use<>> {
    let mut file = file.try_clone()?;
    file.rewind()?;
    Ok(decoded(file))
}

/// As UTF-8 with no byte order mark, if it has one.
pub fn decoded<R: Read>(bytes: R) -> impl BufRead + use<R> {
    BufReader::with_capacity(64 << 10, DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes))
}

pub(crate) fn at_line(line: u64, cause: impl Into<String>) -> Error {
    Error::usage(cause).at(format!("line {line}"))
}

pub(crate) fn not_utf8(line: u64) -> Error {
    at_line(line, "not UTF-8 text").hint("save the file as UTF-8, uncompressed")
}

/// Reads up to and including the next line ending of any kind.
fn read_line(text: &mut impl BufRead, line: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        let buffer = text.fill_buf()?;
        let end = match (bytes.last(), buffer.first()) {
            (Some(b'\r'), Some(b'\n')) => 1,
            (Some(b'\r' | b'\n'), _) | (_, None) => return Ok(bytes),
            _ => buffer.iter().position(|byte| b"\r\n".contains(byte)).map_or(buffer.len(), |at| at + 1),
        };
        bytes.extend_from_slice(&buffer[..end]);
        text.consume(end);
        if bytes.len() as u64 > MAX_LINE_BYTES {
            return Err(at_line(line, format!("longer than {MAX_LINE_BYTES} bytes")));
        }
    }
}

fn lines(file: &File) -> Result<impl Iterator<Item = Result<(u64, String)>> + Send + use<>> {
    let mut text = text_of(file)?;
    Ok((1..).map_while(move |line| match read_line(&mut text, line) {
        Ok(bytes) if bytes.is_empty() => None,
        Ok(bytes) => Some(str::from_utf8(&bytes).map(|text| (line, text.trim().into())).map_err(|_| not_utf8(line))),
        Err(error) => Some(Err(error)),
    }))
}

fn is_blank(line: &str) -> bool {
    line.is_empty() || line.starts_with('#')
}

/// In lower-case letters and digits, which is what two spellings of a name share.
pub fn plain_name(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn csv_reader<R: Read>(text: R, separator: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text)
}

fn split(line: &str, separator: u8) -> Vec<String> {
    let cells = csv_reader(line.as_bytes(), separator).into_records().next().and_then(Result::ok);
    cells.iter().flatten().map(plain_name).collect()
}

fn record<N: AsRef<str>, V: AsRef<str>>(line: u64, cells: impl Iterator<Item = (N, V)>) -> Record {
    let cells = cells.map(|(name, value)| (plain_name(name.as_ref()), value.as_ref().to_owned()));
    Record { line, cells: cells.filter(|(_, value)| !value.is_empty()).collect() }
}

fn plain_record(line: u64, main: &str, text: &str) -> Record {
    let unquoted = text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text);
    record(line, [(main, unquoted)].into_iter().filter(|_| !is_blank(text)))
}

fn csv_records(file: &File, header_line: u64, separator: u8, names: Vec<String>) -> Result<Records> {
    let mut text = text_of(file)?;
    (1..=header_line).try_for_each(|line| read_line(&mut text, line).map(drop))?;
    let rows = csv_reader(text, separator).into_byte_records().map(move |row| {
        let row = row.map_err(|error| Error::usage(error.to_string()))?;
        let line = header_line + row.position().map_or(0, csv::Position::line);
        let row = csv::StringRecord::from_byte_record(row).map_err(|_| not_utf8(line))?;
        let is_comment =
            row.get(0).is_some_and(|first| first.starts_with('#')) && row.iter().skip(1).all(str::is_empty);
        if is_comment || row.iter().map(plain_name).eq(names.iter().map(String::as_str)) {
            return Ok(Record { line, cells: Vec::new() });
        }
        if row.iter().skip(names.len()).any(|cell| !cell.trim().is_empty()) {
            return Err(at_line(line, "more cells than the header has")
                .hint("put quotes round a cell that holds the separator"));
        }
        if row.iter().any(|cell| cell.trim().contains(['\n', '\r']) && cell.contains(char::from(separator))) {
            return Err(at_line(line, "a quoted cell runs on over the next rows").hint("check for a missing quote"));
        }
        Ok(record(line, names.iter().zip(row.iter().map(str::trim))))
    });
    Ok(Records(Box::new(rows)))
}

fn json_record((line, text): (u64, String)) -> Result<Record> {
    use serde_json::Value;
    let object: serde_json::Map<String, Value> = if is_blank(&text) {
        Default::default()
    } else {
        serde_json::from_str(&text)
            .map_err(|_| at_line(line, "not a JSON object").hint("write one object to a line"))?
    };
    let text = |value| match value {
        Value::String(text) => text,
        Value::Null => String::new(),
        other => other.to_string(),
    };
    Ok(record(line, object.into_iter().map(|(name, value)| (name, text(value)))))
}

/// A time becomes `@` and its Unix seconds.
fn parquet_records(file: File) -> Result<Records> {
    let text = |field: &Field| match field {
        Field::Str(text) => text.clone(),
        Field::Null => String::new(),
        Field::TimestampMillis(millis) => format!("@{}", millis.div_euclid(1000)),
        Field::TimestampMicros(micros) => format!("@{}", micros.div_euclid(1_000_000)),
        other => other.to_string(),
    };
    let rows = SerializedFileReader::new(file).map_err(unreadable)?.into_iter().zip(1..).map(move |(row, line)| {
        Ok(record(line, row.map_err(unreadable)?.get_column_iter().map(|(name, field)| (name, text(field)))))
    });
    Ok(Records(Box::new(rows)))
}
