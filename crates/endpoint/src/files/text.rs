//! Reading CSV and JSON Lines, packed or not. What a file is, its content says.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read},
    sync::Arc,
};

use futures_util::TryStreamExt;
use rows::Delimited;
use serde_json::value::RawValue;
use store::{Entry, Error, ReadOptions, Result, Store};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{REASON, Supply, partitions, supplies};
use crate::{
    model::item::{self, spread, unpack_rest},
    sink::Sink,
    *,
};

const SAMPLED_ITEMS: usize = 1000;
const MAX_LINE_BYTES: u64 = 64 << 20;

pub(super) type Text = Box<dyn BufRead + Send>;

/// It must be read on a thread that may block.
async fn open(store: &Arc<dyn Store>, entry: &Entry) -> Result<impl Read + Send + use<>> {
    let body = store.read(&entry.key, ReadOptions { range: None, version: Some(&entry.version) }).await?.body;
    Ok(SyncIoBridge::new(StreamReader::new(body.map_err(io::Error::other))))
}

pub(super) fn unpack(bytes: impl Read + Send + 'static) -> Result<Text> {
    let mut bytes = BufReader::with_capacity(Rows::BLOCK_BYTES, bytes);
    Ok(match bytes.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(rows::decoded(flate2::bufread::MultiGzDecoder::new(bytes))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(rows::decoded(zstd::Decoder::with_buffer(bytes)?)),
        _ => Box::new(rows::decoded(bytes)),
    })
}

fn is_json(text: &mut Text, entry: &Entry) -> Result<bool> {
    let is_named_so = Format::of_name(super::unpacked_name(&entry.key)) == Some(Format::JsonLines);
    Ok(text.fill_buf()?.trim_ascii_start().starts_with(b"{") || is_named_so)
}

/// Each line that is not blank, with its number.
pub(super) fn lines(mut text: Text) -> impl Iterator<Item = Result<(u64, String)>> {
    let read = move |number: u64| {
        let (mut line, fault) = (Vec::new(), |cause: String| Error::usage(cause).at(format!("line {number}")));
        match text.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
            Ok(0) => None,
            Ok(length) if length as u64 == MAX_LINE_BYTES => {
                Some(Err(fault(format!("longer than {MAX_LINE_BYTES} bytes"))))
            }
            Ok(_) => Some(
                String::from_utf8(line)
                    .map(|line| (number, line))
                    .map_err(|_| fault("not UTF-8 text".into()).hint("save the file as UTF-8")),
            ),
            Err(error) => Some(Err(error.into())),
        }
    };
    (1..).map_while(read).filter(|line| !line.as_ref().is_ok_and(|(_, text)| text.trim().is_empty()))
}

/// A line's plain fields, and those that it has in DynamoDB's JSON.
fn parse_line(line: &str) -> Result<(Item, Item)> {
    let not_an_object =
        |_| Error::usage("not a JSON object").hint("write one object to a line, as `jq -c '.[]'` does for an array");
    let (mut plain, mut exact) = (Item::new(), Item::new());
    for (name, raw) in serde_json::from_str::<BTreeMap<String, &RawValue>>(line).map_err(not_an_object)? {
        let read = match name.as_str() {
            _ if raw.get() == "null" => Ok(()),
            REASON => Ok(()),
            REST => unpack_rest(&Value::Json(raw.get().into())).map(|rest| exact = rest),
            _ => Attribute::from_json(raw.get()).map(|attribute| drop(plain.insert(name.clone(), attribute))),
        };
        read.map_err(|misfit| Error::usage(format!("{name:.60} {misfit}")))?;
    }
    Ok((plain, exact))
}

pub(super) async fn describe(store: &Arc<dyn Store>, entry: &Entry) -> Result<Table> {
    let (bytes, entry) = (open(store, entry).await?, entry.clone());
    let look = move || {
        let mut text = unpack(bytes)?;
        if is_json(&mut text, &entry)? {
            return Ok(Table { columns: item::infer(Vec::new(), &[]), is_flexible: true, ..Table::default() });
        }
        let names = Delimited::open(text)?.names.into_iter().filter(|name| !name.is_empty());
        let column = |name: String| Column {
            is_untyped: true,
            ..Column::new(&name, if name == REST { Kind::Json } else { Kind::Text })
        };
        let table = Table { columns: names.map(column).collect(), ..Table::default() };
        if table.columns.is_empty() {
            Err(Error::usage("it has no header").hint("name its columns in its first row"))
        } else {
            Ok(table)
        }
    };
    tokio::task::spawn_blocking(look).await?
}

pub(super) async fn sample(store: &Arc<dyn Store>, entry: &Entry) -> Result<Vec<Column>> {
    let (bytes, in_path) = (open(store, entry).await?, partitions(&entry.key));
    let item = |(number, line): (u64, String)| {
        parse_line(&line).map(|(plain, _)| plain).map_err(|error| error.at(format!("line {number}")))
    };
    let look =
        move || lines(unpack(bytes)?).take(SAMPLED_ITEMS).map(|line| line.and_then(item)).collect::<Result<Vec<_>>>();
    let known = in_path.into_iter().map(|(name, _)| Column::new(name, Kind::Text)).collect();
    Ok(item::infer(known, &tokio::task::spawn_blocking(look).await??))
}

/// In a file of ours, each field was written from the column of its name.
pub(super) async fn read(
    store: &Arc<dyn Store>,
    entry: &Entry,
    table: &Table,
    skip: u64,
    is_ours: bool,
) -> Result<RowStream> {
    let (bytes, entry, table) = (open(store, entry).await?, entry.clone(), table.clone());
    Ok(Sink::stream_blocking(move |sink| {
        let mut text = unpack(bytes)?;
        match is_json(&mut text, &entry)? {
            true => read_json(text, &entry.key, &table, skip, is_ours, sink),
            false => read_csv(text, &entry.key, &table, skip, sink),
        }
    }))
}

fn read_json(text: Text, key: &str, table: &Table, skip: u64, is_ours: bool, sink: &mut Sink) -> Result<()> {
    let in_path: Item =
        partitions(key).into_iter().filter_map(|(name, text)| Some((name, Attribute::Text(text?)))).collect();
    for line in lines(text).skip(skip as usize) {
        let (number, line) = line?;
        let put = |(mut plain, exact): (Item, Item)| {
            in_path.iter().for_each(|(name, value)| _ = plain.entry(name.clone()).or_insert_with(|| value.clone()));
            spread(plain, exact, table, is_ours, &mut sink.rows).map_err(Error::usage)
        };
        parse_line(&line).and_then(put).map_err(|error| error.at(format!("line {number}")))?;
        sink.pass_on_blocking()?;
    }
    Ok(())
}

fn read_csv(text: Text, key: &str, table: &Table, mut skip: u64, sink: &mut Sink) -> Result<()> {
    let mut file = Delimited::open(text)?;
    let supplies = supplies(table, &file.names, key)?;
    while file.advance()? {
        if skip > 0 {
            skip -= 1;
            continue;
        }
        sink.rows.begin_row(supplies.len());
        for (column, supply) in table.columns.iter().zip(&supplies) {
            match supply {
                Supply::Constant(row) => sink.rows.put_cell(row.get(0).cell(0)),
                Supply::Field(index) => {
                    let put =
                        column.put(Engine::Files, Kind::Text, file.cell(*index)?.map(str::as_bytes), &mut sink.rows);
                    put.map_err(|misfit| file.fault(format!("{} {misfit}", column.name)))?
                }
            }
        }
        sink.rows.end_row();
        sink.pass_on_blocking()?;
    }
    Ok(())
}
