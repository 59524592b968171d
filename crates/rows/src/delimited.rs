//! Reads CSV whose columns are not known beforehand, and whose cells must be kept exactly.

use std::io::{BufRead, Chain, Cursor, Read};

use csv_core::ReadFieldResult;
use store::{Error, Result};

use crate::records::{HEADER_SEARCH_LINES, SEPARATORS, at_line, not_utf8};

const TOP_BYTES: u64 = 1 << 20;
const MAX_ROW_BYTES: usize = 64 << 20;

struct Parser<R> {
    text: R,
    reader: csv_core::Reader,
    cells: Vec<u8>,
    /// Where each cell ends, and whether it had quotes.
    ends: Vec<(usize, bool)>,
    line: u64,
    /// Whether a space after a separator is part of it.
    is_spaced: bool,
}

impl<R: BufRead> Parser<R> {
    fn new(text: R, separator: u8) -> Self {
        let reader = csv_core::ReaderBuilder::new().delimiter(separator).build();
        Self { text, reader, cells: vec![0; 1024], ends: Vec::new(), line: 0, is_spaced: false }
    }

    /// Returns whether there was another row.
    fn advance(&mut self) -> Result<bool> {
        let (mut length, mut quotes, mut is_quoted) = (0, 0, None);
        self.ends.clear();
        loop {
            let input = self.text.fill_buf()?;
            if self.is_spaced && is_quoted.is_none() && input.starts_with(b" ") {
                self.text.consume(1);
                continue;
            }
            let breaks = if self.ends.is_empty() && is_quoted.is_none() {
                input.iter().take_while(|byte| b"\r\n".contains(byte)).count()
            } else {
                0
            };
            if self.ends.is_empty() && is_quoted.is_none() {
                self.line = self.reader.line() + input[..breaks].iter().filter(|&&byte| byte == b'\n').count() as u64;
            }
            is_quoted = is_quoted.or(input.get(breaks).map(|&first| first == b'"'));
            let (result, read, written) = self.reader.read_field(input, &mut self.cells[length..]);
            quotes +=
                if is_quoted == Some(true) { input[..read].iter().filter(|&&byte| byte == b'"').count() } else { 0 };
            self.text.consume(read);
            length += written;
            match result {
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::OutputFull if length < MAX_ROW_BYTES => self.cells.resize(2 * self.cells.len(), 0),
                ReadFieldResult::OutputFull => {
                    return Err(at_line(self.line, format!("longer than {MAX_ROW_BYTES} bytes"))
                        .hint("check for a missing quote"));
                }
                ReadFieldResult::Field { .. } if quotes % 2 == 1 => {
                    return Err(at_line(self.line, "a quoted cell is not closed").hint("check for a missing quote"));
                }
                ReadFieldResult::Field { record_end } => {
                    self.ends.push((length, is_quoted.take() == Some(true)));
                    if record_end {
                        return Ok(true);
                    }
                }
                ReadFieldResult::End => return Ok(false),
            }
        }
    }

    fn cell(&self, index: usize) -> &[u8] {
        &self.cells[index.checked_sub(1).map_or(0, |previous| self.ends[previous].0)..self.ends[index].0]
    }

    fn filled(&self) -> usize {
        (0..self.ends.len()).filter(|&index| !self.cell(index).trim_ascii().is_empty()).count()
    }
}

/// With this separator: how many rows are as wide as is usual, that width, and how many rows stand above the header.
fn survey(top: &[u8], separator: u8) -> (usize, usize, usize) {
    let (mut parser, mut rows) = (Parser::new(top, separator), Vec::new());
    while rows.len() < HEADER_SEARCH_LINES && parser.advance().unwrap_or_default() {
        rows.push((parser.ends.len(), parser.filled()));
    }
    let count = |width: &usize| rows.iter().filter(|row| row.0 == *width && row.1 > 0).count();
    let width = rows.iter().map(|row| row.0).max_by_key(|width| (count(width), *width)).unwrap_or_default();
    let fullest = rows.iter().filter(|row| row.0 == width).map(|row| row.1).max().unwrap_or_default();
    // Titles and notes fill few cells.
    (count(&width), width, rows.iter().position(|row| 2 * row.1 > fullest && 2 * row.0 > width).unwrap_or_default())
}

/// The rows below the header, without empty ones. As in PostgreSQL's CSV, an empty cell is NULL unless it has quotes.
pub struct Delimited<R> {
    parser: Parser<Chain<Cursor<Vec<u8>>, R>>,
    /// Empty for a column that has none, and so may hold nothing.
    pub names: Vec<String>,
}

impl<R: BufRead> Delimited<R> {
    pub fn open(mut text: R) -> Result<Self> {
        let mut top = Vec::new();
        text.by_ref().take(TOP_BYTES).read_to_end(&mut top)?;
        let surveys = SEPARATORS.into_iter().rev().map(|separator| (survey(&top, separator), separator));
        let best = surveys.max_by_key(|&((rows, width, _), _)| (width > 1, rows, width));
        let ((.., above), separator) = best.unwrap_or_default();
        let mut parser = Parser::new(Cursor::new(top).chain(text), separator);
        (0..=above).try_for_each(|_| parser.advance().map(drop))?;
        parser.is_spaced =
            parser.ends.len() > 1 && (1..parser.ends.len()).all(|index| parser.cell(index).starts_with(b" "));
        let name = |index| {
            str::from_utf8(parser.cell(index)).map(|name| name.trim().to_owned()).map_err(|_| not_utf8(parser.line))
        };
        let names = (0..parser.ends.len()).map(name).collect::<Result<Vec<_>>>()?;
        match names.iter().enumerate().find(|(index, name)| !name.is_empty() && names[..*index].contains(name)) {
            Some((_, name)) => Err(at_line(parser.line, format!("two columns are called `{name:.40}`"))
                .hint("give each a name of its own")),
            None => Ok(Self { parser, names }),
        }
    }

    /// Returns whether there was another row.
    pub fn advance(&mut self) -> Result<bool> {
        while self.parser.advance()? {
            let (parser, width) = (&self.parser, self.parser.ends.len());
            let is_empty = parser.ends.iter().all(|end| !end.1)
                && (0..width).all(|index| parser.cell(index).trim_ascii().is_empty());
            if is_empty
                || (0..width).map(|index| parser.cell(index).trim_ascii()).eq(self.names.iter().map(String::as_bytes))
            {
                continue;
            }
            let has_name = |index: usize| self.names.get(index).is_some_and(|name| !name.is_empty());
            if let Some(index) =
                (0..width).find(|&index| !has_name(index) && !parser.cell(index).trim_ascii().is_empty())
            {
                return Err(self
                    .fault(format!("cell {} has no name in the header", index + 1))
                    .hint("name its column, or put quotes round a cell that holds the separator"));
            }
            if (width..self.names.len()).any(has_name) {
                return Err(self
                    .fault("fewer cells than the header has")
                    .hint("check that the file is whole, and holds only the table"));
            }
            return Ok(true);
        }
        Ok(false)
    }

    /// Of a column that has a name.
    pub fn cell(&self, index: usize) -> Result<Option<&str>> {
        let text = str::from_utf8(self.parser.cell(index)).map_err(|_| not_utf8(self.parser.line))?;
        Ok(Some(text).filter(|text| !text.is_empty() || self.parser.ends[index].1))
    }

    /// An error at the present row.
    pub fn fault(&self, cause: impl Into<String>) -> Error {
        at_line(self.parser.line, cause)
    }
}
