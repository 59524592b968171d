//! Messages to and from a server.

use std::{io::Write, ops::Range, time::Duration};

use async_trait::async_trait;
use bytes::{Buf, BytesMut};
use store::{Error, ErrorKind, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::catalog::is_sent_as_binary;
use crate::{
    Column, Engine, Row, Rows, Table, Value,
    sink::Sink,
    sql::{Answer, Connection},
};

const READ_BYTES: usize = 256 << 10;
/// A server sends rows 8 KiB at a time, and pays for waking a reader that waits on each. So a long read lets them gather.
const GATHERING_TIME: Duration = Duration::from_micros(500);
const GATHERED_BYTES: usize = 12 << 10;
const SEND_BYTES: usize = 256 << 10;
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = b"\xff\xff";

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(crate) struct Wire {
    socket: Box<dyn Socket>,
    input: BytesMut,
    /// The length of the message that was last given out, and still lies at the start of `input`.
    given: usize,
    last_read_bytes: usize,
}

pub(super) fn broken(error: impl std::fmt::Display) -> Error {
    Error::transient(format!("the connection broke: {error}"))
}

/// The fields of a message.
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| broken("a message is cut short"))
    }

    pub fn integer<const N: usize>(&mut self) -> Result<u64> {
        Ok(self.bytes(N)?.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }

    pub fn name(&mut self) -> Result<String> {
        let bytes = self.bytes(self.0.iter().position(|&byte| byte == 0).unwrap_or(self.0.len()) + 1)?;
        Ok(String::from_utf8_lossy(&bytes[..bytes.len() - 1]).into())
    }
}

/// The detail is left out, since it repeats the row.
pub(super) fn complaint(body: &[u8]) -> Error {
    let field = |tag| body.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(&[tag])).unwrap_or_default();
    let kind = match field(b'C') {
        b"22P03" | b"22P04" => ErrorKind::Failed,
        [b'2', b'2' | b'3', ..] | b"54000" => ErrorKind::Unsupported,
        [b'0', b'8', ..] | [b'5', b'7', ..] | [b'4', b'0', ..] | b"55006" | b"55P03" | b"25P03" => ErrorKind::Transient,
        b"53300" => ErrorKind::Throttled,
        b"53100" => ErrorKind::Halt,
        [b'2', b'8', ..] | b"42501" => ErrorKind::Denied,
        b"42P06" | b"42P07" | b"42710" | b"42P16" => ErrorKind::Changed,
        _ => ErrorKind::Failed,
    };
    Error::new(kind, format!("{:.300}", String::from_utf8_lossy(field(b'M'))))
}

impl Wire {
    pub(super) fn new(socket: Box<dyn Socket>) -> Self {
        Self { socket, input: BytesMut::new(), given: 0, last_read_bytes: 0 }
    }

    pub(super) async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.socket.write_all(bytes).await.map_err(broken)?;
        self.socket.flush().await.map_err(broken)
    }

    pub(super) async fn send(&mut self, tag: u8, parts: &[&[u8]]) -> Result<()> {
        let length = 4 + parts.iter().map(|part| part.len() as u32).sum::<u32>();
        self.write(&[&[&[tag], &length.to_be_bytes()[..]], parts].concat().concat()).await
    }

    pub(super) async fn ask(&mut self, statements: &str) -> Result<()> {
        if statements.contains('\0') {
            return Err(Error::new(ErrorKind::Unsupported, "PostgreSQL cannot hold a NUL character"));
        }
        self.send(b'Q', &[statements.as_bytes(), b"\0"]).await
    }

    /// Whether a whole message has arrived.
    pub(super) fn has_message(&mut self) -> bool {
        self.input.advance(std::mem::take(&mut self.given));
        self.message_length().is_some_and(|length| length <= self.input.len())
    }

    fn message_length(&self) -> Option<usize> {
        Some(1 + u32::from_be_bytes(*self.input.get(1..)?.first_chunk()?).max(4) as usize)
    }

    /// Nothing is lost if it is dropped while it waits.
    pub(super) async fn receive(&mut self) -> Result<(u8, &[u8])> {
        while !self.has_message() {
            self.input.reserve(READ_BYTES);
            self.last_read_bytes = self.socket.read_buf(&mut self.input).await.map_err(broken)?;
            if self.last_read_bytes == 0 {
                return Err(broken("the server closed it"));
            }
        }
        self.given = self.message_length().unwrap_or_default();
        Ok((self.input[0], &self.input[5..self.given]))
    }

    /// Reads until the server is ready again, or sends `early`.
    pub(super) async fn answer(&mut self, early: u8) -> Result<Answer> {
        let mut answer = Vec::new();
        loop {
            match self.receive().await? {
                (b'D', body) => answer.push(
                    Row(body).cells().map(|cell| String::from_utf8_lossy(cell.unwrap_or_default()).into()).collect(),
                ),
                (b'E', body) => {
                    let error = complaint(body);
                    // A server that is leaving never gets ready, and its reason still stands.
                    while self.receive().await.is_ok_and(|(tag, _)| tag != b'Z') {}
                    return Err(error);
                }
                (tag, _) if tag == b'Z' || tag == early => return Ok(answer),
                _ => {}
            }
        }
    }
}

fn as_text(rows: impl Iterator<Item = impl AsRef<[u8]>>, columns: &[Column]) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    for row in rows {
        for (column, cell) in columns.iter().zip(Row(row.as_ref()).cells()) {
            let value = cell.map(|cell| Value::decode(column.kind, cell)).transpose();
            match value.map_err(|misfit| Error::new(ErrorKind::Unsupported, format!("{} {misfit}", column.name)))? {
                None => out.extend_from_slice(b"\\N"),
                Some(value) => value.text().bytes().try_for_each(|byte| match byte {
                    b'\\' | b'\t' | b'\n' | b'\r' => write!(out, "{}", byte.escape_ascii()),
                    _ => Write::write_all(&mut out, &[byte]),
                })?,
            }
            out.push(b'\t');
        }
        out.last_mut().into_iter().for_each(|last| *last = b'\n');
    }
    Ok(out)
}

#[async_trait]
impl Connection for Wire {
    async fn query(&mut self, statements: &str) -> Result<Answer> {
        self.ask(statements).await?;
        self.answer(b'Z').await
    }

    /// Each message is one row, already as [`Rows`] keeps it.
    async fn select(&mut self, query: &str, _: &[Column], sink: &mut Sink) -> Result<()> {
        self.ask(&format!("copy ({query}) to stdout (format binary)")).await?;
        let (mut header_bytes, mut is_long) = (COPY_HEADER.len(), false);
        loop {
            match self.receive().await? {
                (b'd', body) => match body.get(std::mem::take(&mut header_bytes)..).unwrap_or_default() {
                    COPY_TRAILER => {}
                    row => sink.rows.push(Row(row)),
                },
                (b'E', body) => return Err(complaint(body)),
                (b'Z', _) => return Ok(()),
                _ => {}
            }
            if sink.rows.is_full() {
                sink.pass_on().await?;
                is_long = true;
            }
            if is_long && !self.has_message() && self.last_read_bytes < GATHERED_BYTES {
                tokio::time::sleep(GATHERING_TIME).await;
            }
        }
    }

    async fn load(&mut self, table: &Table, rows: &Rows, range: Range<usize>) -> Result<()> {
        let is_binary = table.columns.iter().all(is_sent_as_binary);
        let text =
            if is_binary { Vec::new() } else { as_text(range.clone().map(|index| rows.get(index).0), &table.columns)? };
        let (parts, format) = match is_binary {
            true => ([COPY_HEADER, rows.span(range), COPY_TRAILER], "binary"),
            false => ([&text[..], &[], &[]], "text"),
        };
        let (path, names) =
            (Engine::Postgres.path(table), Engine::Postgres.quote_all(table.columns.iter().map(|it| &it.name)));
        // A server that has failed passes over the rest, so there is no need to wait for it to begin.
        self.ask(&format!("copy {path} ({names}) from stdin (format {format})")).await?;
        for piece in parts.into_iter().flat_map(|part| part.chunks(SEND_BYTES)) {
            self.send(b'd', &[piece]).await?;
        }
        self.send(b'c', &[]).await?;
        self.answer(b'Z').await.map(drop)
    }
}
