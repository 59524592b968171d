//! The text of statements. Every name and value in one passes through here, and so stays a name or a value.

use store::{Error, Result};

use crate::{
    Cell, Column, Engine, Kind, Row, Rows, Table, Value,
    model::calendar::{self, DAY_MICROS},
    postgres::catalog::is_sent_as_binary,
};

impl Engine {
    pub(crate) fn quote(self, name: &str) -> String {
        let quote = if self == Self::Postgres { "\"" } else { "`" };
        [quote, &name.replace(quote, &quote.repeat(2)), quote].concat()
    }

    pub(crate) fn quote_all<'a>(self, names: impl IntoIterator<Item = &'a String>) -> String {
        names.into_iter().map(|name| self.quote(name)).collect::<Vec<_>>().join(", ")
    }

    /// MySQL has no schemas within a database, so there one is part of the name.
    pub(crate) fn path_of(self, schema: Option<&str>, name: &str) -> String {
        match schema {
            Some(schema) if self == Self::Postgres => format!("{}.{}", self.quote(schema), self.quote(name)),
            Some(schema) => self.quote(&format!("{schema}.{name}")),
            None => self.quote(name),
        }
    }

    pub(crate) fn path(self, table: &Table) -> String {
        self.path_of(table.schema.as_deref(), &table.name)
    }

    /// Without the tables that inherit from it, which are tables of their own.
    pub(crate) fn only(self, table: &Table) -> String {
        [if self == Self::Postgres && !table.is_partitioned { "only " } else { "" }, &self.path(table)].concat()
    }

    pub(crate) fn string(self, text: &str) -> String {
        match self {
            Self::Postgres => format!("'{}'", text.replace('\'', "''")),
            _ if text.bytes().all(|byte| byte >= b' ' && !b"'\\".contains(&byte)) => format!("'{text}'"),
            _ => format!("_utf8mb4 x'{}'", hex::encode(text)),
        }
    }

    pub(crate) fn strings<'a>(self, texts: impl IntoIterator<Item = &'a String>) -> String {
        texts.into_iter().map(|text| self.string(text)).collect::<Vec<_>>().join(", ")
    }

    pub(crate) fn constant(self, value: &Value<'_>) -> String {
        match (self, value) {
            (_, Value::Boolean(_) | Value::Int16(_) | Value::Int32(_) | Value::Int64(_)) => value.to_string(),
            (Self::Postgres, _) => self.string(&value.text()),
            (_, Value::Decimal(_)) => value.to_string(),
            (_, Value::Float32(number)) => format!("{:e}", f64::from(*number)),
            (_, Value::Float64(number)) => format!("{number:e}"),
            (_, Value::Bytes(bytes)) => format!("x'{}'", hex::encode(bytes)),
            (_, Value::Timestamp(micros) | Value::Instant(micros)) => {
                let mut text = String::new();
                let _ = calendar::write_date(
                    &mut text,
                    micros.div_euclid(DAY_MICROS),
                    Some(micros.rem_euclid(DAY_MICROS)),
                    "",
                );
                self.string(&text)
            }
            _ => self.string(&value.text()),
        }
    }

    pub(crate) fn literal(self, column: &Column, cell: Cell<'_>) -> Result<String> {
        let value = cell.map(|cell| Value::decode(column.kind, cell)).transpose();
        let value =
            value.map_err(|misfit| Error::new(store::ErrorKind::Unsupported, format!("{} {misfit}", column.name)))?;
        Ok(value.map_or_else(|| "null".into(), |value| self.constant(&value)))
    }

    fn column(self, column: &Column) -> String {
        format!("t.{}", self.quote(&column.name))
    }

    /// The cast costs nothing, and keeps bytes from being misread if the column's type has just been changed.
    fn selected(self, column: &Column) -> String {
        let (name, base) = (self.column(column), &column.native.base);
        match (self, column.kind) {
            // Unlike a cast it gives the type's own text, as the stream of changes does.
            (Self::Postgres, Kind::Text) if !is_sent_as_binary(column) => {
                format!("case when num_nulls({name}) = 0 then concat({name}) end")
            }
            (Self::Postgres, Kind::Text) => format!("{name}::text"),
            (Self::Postgres, _) if is_sent_as_binary(column) => format!("{name}::{base}"),
            (Self::Postgres, _) => format!("chr(1) || {name}::text"),
            _ if base == "bit" => format!("cast({name} as unsigned)"),
            _ => name,
        }
    }

    pub(crate) fn select(self, table: &Table, tail: &str) -> String {
        let columns: Vec<_> = table.columns.iter().map(|column| self.selected(column)).collect();
        format!("select {} from {} as t {tail}", columns.join(", "), self.only(table))
    }

    fn tuple(self, table: &Table, key: &[usize]) -> String {
        key.iter().map(|&index| self.column(&table.columns[index])).collect::<Vec<_>>().join(", ")
    }

    pub(crate) fn order(self, table: &Table) -> String {
        format!("order by {}", self.tuple(table, &table.key))
    }

    fn literals(self, table: &Table, key: &[usize], cells: Row<'_>) -> Result<Vec<String>> {
        key.iter().zip(cells.cells()).map(|(&index, cell)| self.literal(&table.columns[index], cell)).collect()
    }

    pub(crate) fn range(self, table: &Table, after: Option<&[u8]>, until: Option<&[u8]>) -> Result<String> {
        let mut conditions = vec!["true".to_owned()];
        for (bound, strictly, lastly) in [(after, ">", ">"), (until, "<", "<=")] {
            let Some(bound) = bound else { continue };
            let literals = self.literals(table, &table.key, Row(bound))?;
            let parts = table.key.iter().map(|&index| self.column(&table.columns[index])).zip(&literals);
            // MySQL uses no index to compare two rows.
            let spell_out = |rest: String, (name, literal)| match rest.is_empty() {
                true => format!("{name} {lastly} {literal}"),
                false => format!("({name} {strictly} {literal} or {name} = {literal} and {rest})"),
            };
            conditions.push(match self {
                Self::Postgres => format!("({}) {lastly} ({})", self.tuple(table, &table.key), literals.join(", ")),
                _ => parts.rev().fold(String::new(), spell_out),
            });
        }
        Ok(format!("where {}", conditions.join(" and ")))
    }

    /// Holds of a row whose columns `key` are exactly `cells`, NULLs included.
    pub(crate) fn matching(self, table: &Table, key: &[usize], cells: Row<'_>) -> Result<String> {
        let condition = |(&index, literal): (&usize, String)| {
            let (column, name) = (&table.columns[index], self.column(&table.columns[index]));
            match (self, column.kind) {
                _ if literal == "null" => format!("{name} is null"),
                (Self::Postgres, Kind::Text) if !is_sent_as_binary(column) => {
                    format!("{} = {literal}", self.selected(column))
                }
                (Self::Postgres, Kind::Json) => format!("{name}::jsonb = {literal}"),
                (Self::Mysql, Kind::Text) => {
                    format!("{name} = {literal} and {} = cast({literal} as binary)", as_bytes(&name))
                }
                (Self::Mysql, Kind::Json) => format!("{name} = cast({literal} as json)"),
                _ => format!("{name} = {literal}"),
            }
        };
        Ok(key.iter().zip(self.literals(table, key, cells)?).map(condition).collect::<Vec<_>>().join(" and "))
    }

    /// Conditions that together hold of the rows with these keys, each for up to `most` of them.
    pub(crate) fn among(self, table: &Table, key: &[usize], keys: &Rows, most: usize) -> Vec<String> {
        let columns = || key.iter().map(|&index| &table.columns[index]);
        let condition = |keys: &[Row<'_>]| {
            let (whole, partial): (Vec<Row<'_>>, Vec<_>) =
                keys.iter().partition(|row| row.cells().all(|cell| cell.is_some()));
            // No row has a key that cannot even be written.
            let mut alternatives: Vec<_> =
                partial.into_iter().filter_map(|row| self.matching(table, key, row).ok()).collect();
            let lists: Vec<_> = whole.into_iter().filter_map(|row| self.literals(table, key, row).ok()).collect();
            let list = |each: &dyn Fn(&Column, &String) -> String| {
                let tuple =
                    |list: &Vec<String>| columns().zip(list).map(|(c, it)| each(c, it)).collect::<Vec<_>>().join(", ");
                format!("({})", lists.iter().map(tuple).collect::<Vec<_>>().join("), ("))
            };
            let (names, plain) = (self.tuple(table, key), |_: &Column, literal: &String| literal.clone());
            alternatives.push(match self {
                _ if lists.is_empty() => "false".into(),
                Self::Postgres if key.len() > 1 => {
                    let typed = |column: &Column, literal: &String| match column.kind.is_integer() {
                        true => literal.clone(),
                        false => format!("{literal}::{}", column.native.base),
                    };
                    format!("({names}) in (values {})", list(&typed))
                }
                // A collation that ignores case must not let one key stand for another.
                Self::Mysql if columns().any(|column| column.kind == Kind::Text) => {
                    let exact = |column: &Column, text: &String| {
                        if column.kind == Kind::Text { as_bytes(text) } else { text.clone() }
                    };
                    let exact_names: Vec<_> = columns().map(|column| exact(column, &self.column(column))).collect();
                    format!("({names}) in ({}) and ({}) in ({})", list(&plain), exact_names.join(", "), list(&exact))
                }
                _ => format!("({names}) in ({})", list(&plain)),
            });
            alternatives.join(" or ")
        };
        keys.iter().collect::<Vec<_>>().chunks(most).map(condition).collect()
    }
}

fn as_bytes(text: &str) -> String {
    format!("cast(convert({text} using utf8mb4) as binary)")
}
