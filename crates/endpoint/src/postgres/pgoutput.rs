//! The messages of logical replication, as events.

use std::{collections::HashMap, time::SystemTime};

use store::{Error, Result};

use super::wire::Fields;
use crate::{
    Cursor, Event, Image, Kind, Rows, Table, Transaction, Value,
    model::calendar::{DAY_MICROS, UNIX_DAYS},
};

/// One of the tables that were asked for, as the stream lays it out.
struct Relation {
    table: usize,
    /// For each of the table's columns, its place in a tuple.
    places: Vec<Option<usize>>,
    /// Whether its columns are not those that were asked for, so that its rows cannot be read.
    is_reshaped: bool,
}

pub(super) struct Decoder<C> {
    tables: Vec<Table>,
    /// The connection's own schema.
    schema: String,
    clock: C,
    relations: HashMap<u64, Option<Relation>>,
    scratch: Rows,
    pub is_in_transaction: bool,
}

impl<C: Fn(i64) -> SystemTime> Decoder<C> {
    pub fn new(tables: &[Table], schema: String, clock: C) -> Self {
        Self {
            tables: tables.into(),
            schema,
            clock,
            relations: HashMap::new(),
            scratch: Rows::default(),
            is_in_transaction: false,
        }
    }

    pub fn decode(&mut self, mut fields: Fields<'_>, events: &mut Vec<Event>) -> Result<()> {
        match fields.integer::<1>()? as u8 {
            b'B' => {
                let (_, micros, number) = (fields.bytes(8)?, fields.integer::<8>()? as i64, fields.integer::<4>()?);
                let time = (self.clock)(micros + UNIX_DAYS * DAY_MICROS);
                self.is_in_transaction = true;
                events.push(Event::Begin(Transaction { number, ..Transaction::default() }, time));
            }
            b'C' => {
                fields.bytes(9)?;
                self.is_in_transaction = false;
                events.push(Event::Commit(Cursor { mark: fields.integer::<8>()?, ..Cursor::default() }));
            }
            b'R' => {
                let id = fields.integer::<4>()?;
                let relation = self.relation(fields)?;
                self.relations.insert(id, relation);
            }
            b'I' | b'U' | b'D' => events.extend(self.change(fields)?),
            b'T' => {
                let (count, _) = (fields.integer::<4>()?, fields.bytes(1)?);
                for _ in 0..count {
                    let relation = self.relations.get(&fields.integer::<4>()?).and_then(Option::as_ref);
                    events.extend(relation.map(|relation| Event::Truncate(relation.table)));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn relation(&self, mut fields: Fields<'_>) -> Result<Option<Relation>> {
        let (schema, name, _) = (fields.name()?, fields.name()?, fields.bytes(1)?);
        let is_it = |table: &Table| table.name == name && *table.schema.as_ref().unwrap_or(&self.schema) == schema;
        let Some(index) = self.tables.iter().position(is_it) else { return Ok(None) };
        let (table, mut sent) = (&self.tables[index], Vec::new());
        for _ in 0..fields.integer::<2>()? {
            let (_, name, type_id, _) = (fields.bytes(1)?, fields.name()?, fields.integer::<4>()?, fields.bytes(4)?);
            sent.push((name, type_id as u32));
        }
        let place =
            |column: &crate::Column| sent.iter().position(|it| it.0 == column.name && it.1 == column.native.type_id);
        let places: Vec<_> = table.columns.iter().map(place).collect();
        let has_lost =
            table.columns.iter().zip(&places).any(|(column, place)| place.is_none() && !column.native.is_generated);
        let has_gained = sent.iter().any(|(name, _)| table.position(name).is_none() && !table.ignored.contains(name));
        Ok(Some(Relation { table: index, places, is_reshaped: has_lost || has_gained }))
    }

    fn change(&mut self, mut fields: Fields<'_>) -> Result<Option<Event>> {
        let Some(Some(relation)) = self.relations.get(&fields.integer::<4>()?) else { return Ok(None) };
        let (mut old, mut new, table) = (None, None, relation.table);
        if relation.is_reshaped {
            return Ok(Some(Event::Unreadable(table)));
        }
        while !fields.0.is_empty() {
            let image = if fields.bytes(1)? == b"N" { &mut new } else { &mut old };
            *image = Some(read_image(&mut fields, &self.tables[table], &relation.places, &mut self.scratch)?);
        }
        Ok(Some(Event::Change { table, old, new }))
    }
}

/// A large value that did not change is left out, as are generated ones.
fn read_image(fields: &mut Fields<'_>, table: &Table, places: &[Option<usize>], row: &mut Rows) -> Result<Image> {
    let (mut tuple, mut unknown) = (Vec::new(), Vec::new());
    for _ in 0..fields.integer::<2>()? {
        tuple.push(match fields.bytes(1)? {
            b"t" => Some(Some(fields.integer::<4>().and_then(|length| fields.bytes(length as usize))?)),
            b"n" => Some(None),
            _ => None,
        });
    }
    row.begin_row(places.len());
    for (index, (column, place)) in table.columns.iter().zip(places).enumerate() {
        let sent = place.and_then(|place| *tuple.get(place)?);
        unknown.extend(sent.is_none().then_some(index));
        match (sent.flatten(), column.kind) {
            (None, _) => row.put_cell(None),
            (Some(text), Kind::Text) if column.native.is_padded => {
                row.put_cell(Some(&text[..text.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)]))
            }
            (Some(text), Kind::Text) => row.put_cell(Some(text)),
            (Some(text), Kind::Json) => row.put_value(&Value::Json(String::from_utf8_lossy(text))),
            (Some(text), kind) => {
                let text = String::from_utf8_lossy(text);
                let unreadable =
                    |misfit| Error::failed(format!("a change to {}: {} {misfit}", table.label(), column.name));
                row.put_value(&Value::parse(kind, &text).map_err(unreadable)?)
            }
        }
    }
    row.end_row();
    Ok(Image::take(row, unknown))
}
