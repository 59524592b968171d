//! A table of the source, paired column by column with one of the target.

mod filter;
mod mapping;
mod pairing;

use std::borrow::Cow;

use endpoint::{Cell, Column, Kind, Misfit, Refusal, Row, Rows, Split, Table, Value, unpack_rest};
use filter::Test;
pub use mapping::Mapping;
pub(crate) use mapping::Rules;
pub(crate) use pairing::Pairing;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Source,
    Target,
}

pub(crate) struct Link {
    /// What receipts call it.
    pub name: String,
    /// Its first `shared` columns are the target's. The rest are for its own key, for filters, and for stray attributes.
    pub source: Table,
    pub target: Table,
    shared: usize,
    /// Among the shared columns. With none, rows compare as a multiset.
    pub key: Vec<usize>,
    /// The kind in which each shared column is compared.
    common: Vec<Kind>,
    tests: Vec<Test>,
    /// It changes whenever the source's columns or their rules do.
    pub shape: u64,
    /// Whether equal bytes are equal rows, and whether the target also holds whatever the source can.
    is_alike: bool,
    is_twin: bool,
}

/// Rows of the source, as the target is to get them.
#[derive(Default)]
pub(crate) struct Converted<'a> {
    pub rows: Cow<'a, Rows>,
    /// For each, its index among the source's rows.
    pub origins: Vec<usize>,
    pub refusals: Vec<Refusal>,
    /// The rows that the filter leaves out, and those that are deletions.
    pub filtered: Vec<usize>,
    pub deletions: Vec<usize>,
}

/// In text with no types, `""` is how some programs write the lack of a number or a date.
fn typed<'a>(cell: Cell<'a>, column: &Column, kind: Kind) -> Cell<'a> {
    cell.filter(|bytes| {
        !column.is_untyped || matches!(kind, Kind::Text | Kind::Bytes) || !bytes.trim_ascii().is_empty()
    })
}

impl Link {
    pub fn table(&self, side: Side) -> &Table {
        if side == Side::Source { &self.source } else { &self.target }
    }

    pub fn is_keyed(&self) -> bool {
        !self.key.is_empty()
    }

    /// Whether the source itself keeps two rows from having one key.
    pub fn has_own_key(&self) -> bool {
        self.is_keyed()
            && self.source.key.len() == self.key.len()
            && self.key.iter().all(|index| self.source.key.contains(index))
    }

    /// Whether a range of keys means the same, or nearly, on both sides.
    pub fn is_ranged(&self) -> bool {
        let sorts_alike = |&index: &usize| {
            let (one, other) = (&self.source.columns[index], &self.target.columns[index]);
            let is_same_type = (self.source.engine, one.kind, &one.native.base, &one.native.collation)
                == (self.target.engine, other.kind, &other.native.base, &other.native.collation);
            is_same_type
                || one.kind == other.kind && !matches!(one.kind, Kind::Text | Kind::Json) && !one.kind.is_temporal()
                || one.kind.is_integer() && other.kind == Kind::Int64
        };
        [&self.source, &self.target].iter().all(|table| table.is_ordered && table.key == self.key)
            && self.key.iter().all(sorts_alike)
    }

    pub fn admits(&self, row: Row<'_>) -> bool {
        self.tests.iter().all(|test| test.admits(row))
    }

    fn identifying(&self) -> Cow<'_, [usize]> {
        if self.is_keyed() { Cow::Borrowed(&self.key) } else { (0..self.shared).collect() }
    }

    pub fn show(&self, side: Side, row: Row<'_>) -> String {
        self.table(side).show(row, &self.identifying())
    }

    /// The attributes that a side has no shared column for.
    fn strays(&self, side: Side, row: Row<'_>) -> Vec<String> {
        let cell = self.table(side).rest().filter(|&rest| rest >= self.shared).and_then(|rest| row.cell(rest));
        cell.map(attributes).unwrap_or_default().into_keys().collect()
    }

    pub fn convert<'a>(&self, rows: &'a Rows) -> Converted<'a> {
        if self.is_twin && self.tests.is_empty() && !rows.has_deletions() {
            return Converted { rows: Cow::Borrowed(rows), origins: (0..rows.len()).collect(), ..Converted::default() };
        }
        let mut converted = Converted::default();
        for (index, row) in rows.iter().enumerate() {
            match () {
                () if rows.is_deletion(index) => converted.deletions.push(index),
                () if !self.admits(row) => converted.filtered.push(index),
                () => match self.put(row, converted.rows.to_mut()) {
                    Ok(()) => converted.origins.push(index),
                    Err(reason) => {
                        converted.rows.to_mut().truncate(converted.origins.len());
                        converted.refusals.push((index, reason));
                    }
                },
            }
        }
        converted
    }

    fn put(&self, row: Row<'_>, out: &mut Rows) -> Result<(), String> {
        if let Some(name) = self.strays(Side::Source, row).first() {
            return Err(match self.source.position(name) {
                Some(index) => format!("{name} is not exactly a value of type {}", self.source.columns[index].kind),
                None => format!("the target has no column for the attribute {name:.60}"),
            });
        }
        out.begin_row(self.target.columns.len());
        for ((from, to), cell) in self.source.columns.iter().zip(&self.target.columns[..self.shared]).zip(row.cells()) {
            let put = to.put(self.target.engine, from.kind, typed(cell, from, to.kind), out);
            put.map_err(|misfit| format!("{} {misfit}", from.name))?;
        }
        (self.shared..self.target.columns.len()).for_each(|_| out.put_cell(None));
        out.end_row();
        Ok(())
    }

    /// Adds the key of a row of one side, as the side `to` would have it. It adds none if that side cannot have it.
    pub fn put_key(&self, from: Side, to: Side, row: Row<'_>, out: &mut Rows) {
        let (given, wanted, count) = (self.table(from), self.table(to), out.len());
        out.begin_row(self.key.len());
        let put = |&index: &usize| match from == to {
            true => {
                out.put_cell(row.cell(index));
                Ok(())
            }
            false => wanted.columns[index].put(wanted.engine, given.columns[index].kind, row.cell(index), out),
        };
        match self.key.iter().try_for_each(put) {
            Ok(()) => out.end_row(),
            Err(_) => out.truncate(count),
        }
    }

    /// One of the source's ranges, in the target's kinds.
    pub fn range_in_target(&self, split: &Split) -> Option<Split> {
        let Split::Range { after, until } = split else { return None };
        let convert = |bound: &Option<Vec<u8>>| {
            let (bound, mut out) = (bound.as_ref()?, Rows::default());
            out.begin_row(self.key.len());
            for (&index, cell) in self.key.iter().zip(Row(bound).cells()) {
                let (from, to) = (self.source.columns[index].kind, self.target.columns[index].kind);
                match cell.and_then(|cell| Value::decode(from, cell).ok()?.cast(from, to).ok()) {
                    Some(value) => out.put_value(&value),
                    None => out.put_cell(cell),
                }
            }
            Some(out.bytes().to_vec())
        };
        Some(Split::Range { after: convert(after), until: convert(until) })
    }

    /// Its length comes last, so that keys mostly sort as their values do. Returns why it is not of the common kind, if so.
    fn canonical(&self, side: Side, index: usize, cell: Cell<'_>, out: &mut Vec<u8>) -> Option<Misfit> {
        let (column, kind, start) = (&self.table(side).columns[index], self.common[index], out.len());
        let is_padded = self.source.columns[index].native.is_padded || self.target.columns[index].native.is_padded;
        let (mut tag, mut misfit) = (u8::from(cell.is_some()), None);
        match typed(cell, column, kind)
            .map(|bytes| (Value::decode(column.kind, bytes).and_then(|it| it.cast(column.kind, kind)), bytes))
        {
            None => tag = 0,
            Some((Ok(Value::Text(text)), _)) if is_padded => {
                out.extend_from_slice(text.trim_end_matches(' ').as_bytes())
            }
            Some((Ok(value), _)) => value.encode_canonical(out),
            Some((Err(why), bytes)) => {
                out.extend_from_slice(bytes);
                (tag, misfit) = (2 + column.kind as u8, Some(why));
            }
        }
        out.extend(((out.len() - start) as u32).to_be_bytes().into_iter().chain([tag]));
        misfit
    }

    /// Bytes that two rows share if they have one key, or with no key if they are equal.
    pub fn identity(&self, side: Side, row: Row<'_>) -> Vec<u8> {
        let mut out = Vec::with_capacity(32);
        match self.is_keyed() {
            true => self.key.iter().for_each(|&index| _ = self.canonical(side, index, row.cell(index), &mut out)),
            false => {
                row.cells()
                    .take(self.shared)
                    .enumerate()
                    .for_each(|(index, cell)| _ = self.canonical(side, index, cell, &mut out));
                out.extend(self.strays(side, row).concat().bytes());
            }
        }
        out
    }

    /// The shared columns that differ, each with why one side could not even be read, if so.
    fn differing<'a>(&'a self, source: Row<'a>, target: Row<'a>) -> impl Iterator<Item = (usize, Option<Misfit>)> {
        let (mut one, mut other) = (Vec::new(), Vec::new());
        source.cells().zip(target.cells()).take(self.shared).enumerate().filter_map(move |(index, (from, to))| {
            if from == to && self.source.columns[index].kind == self.target.columns[index].kind {
                return None;
            }
            one.clear();
            other.clear();
            let misfits = [
                self.canonical(Side::Source, index, from, &mut one),
                self.canonical(Side::Target, index, to, &mut other),
            ];
            (one != other).then(|| (index, misfits.into_iter().flatten().next()))
        })
    }

    #[inline]
    pub fn is_same(&self, source: Row<'_>, target: Row<'_>) -> bool {
        self.is_alike && source == target
            || self.differing(source, target).next().is_none()
                && self.strays(Side::Source, source).is_empty()
                && self.strays(Side::Target, target).is_empty()
    }

    /// The names of the columns or attributes in which two rows differ, and the same in words.
    pub fn differences(&self, source: Row<'_>, target: Row<'_>) -> (Vec<String>, String) {
        let (mut names, mut causes) =
            ([self.strays(Side::Source, source), self.strays(Side::Target, target)].concat(), String::new());
        for (index, misfit) in self.differing(source, target) {
            let name = &self.source.columns[index].name;
            causes.extend(misfit.map(|misfit| format!("; {name} {misfit}")));
            if self.source.rest() != Some(index) {
                names.push(name.clone());
                continue;
            }
            let [one, other] = [source, target].map(|row| row.cell(index).map(attributes).unwrap_or_default());
            names.extend(one.keys().chain(other.keys()).filter(|name| one.get(*name) != other.get(*name)).cloned());
        }
        let mut seen = std::collections::HashSet::new();
        names.retain(|name| seen.insert(name.clone()));
        let reason = format!("differs in {}{causes}", names.join(", "));
        (names, reason)
    }

    /// The table in which a problem file has the source's rows: their own values, under the target's names.
    pub fn problem_table(&self) -> (Table, Vec<usize>) {
        let kept: Vec<_> = (0..self.shared).chain(self.source.rest().filter(|&rest| rest >= self.shared)).collect();
        let mut columns = self.source.pick(&kept).columns;
        columns
            .iter_mut()
            .zip(&self.target.columns[..self.shared])
            .for_each(|(column, its)| column.name.clone_from(&its.name));
        let (schema, name) = (self.target.schema.clone(), self.target.name.clone());
        (Table { schema, name, columns, key: self.key.clone(), ..Table::default() }, kept)
    }
}

fn attributes(cell: &[u8]) -> endpoint::Item {
    let unreadable = |_| [(endpoint::REST.into(), endpoint::Attribute::Bytes(cell.into()))].into();
    Value::decode(Kind::Json, cell).and_then(|value| unpack_rest(&value)).unwrap_or_else(unreadable)
}
