use serde::{Deserialize, Serialize};

use super::{Column, REST, Row, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    Mysql,
    Dynamo,
    #[default]
    Files,
}

/// A table, or the view of it in which rows are to be read or written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// Unless it is the connection's own.
    pub schema: Option<String>,
    pub name: String,
    pub columns: Vec<Column>,
    /// The columns that tell rows apart. Empty if none do.
    pub key: Vec<usize>,
    #[serde(skip)]
    pub engine: Engine,
    /// Whether it can be read in ranges of its key.
    #[serde(skip)]
    pub is_ordered: bool,
    /// Its rows lie in other tables, its partitions.
    #[serde(skip)]
    pub is_partitioned: bool,
    /// It changes when rows may have changed with no word in the stream: by a rewrite, a partition or a renamed label.
    #[serde(skip)]
    pub storage: String,
    /// Its rows are items with any attributes, and can be seen through any columns.
    #[serde(skip)]
    pub is_flexible: bool,
    /// The columns or attributes that this view leaves out.
    #[serde(skip)]
    pub ignored: Vec<String>,
    /// Whether an attribute may be converted to fit its column. If not, it goes in [`REST`].
    #[serde(skip)]
    pub converts_attributes: bool,
}

impl Table {
    /// What users call it.
    pub fn label(&self) -> String {
        self.schema.as_ref().map_or_else(|| self.name.clone(), |schema| format!("{schema}.{}", self.name))
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub fn rest(&self) -> Option<usize> {
        self.position(REST)
    }

    pub fn key_names(&self) -> Vec<String> {
        self.key.iter().map(|&index| self.columns[index].name.clone()).collect()
    }

    /// The view that has only these columns, in this order. It has a key if they include it.
    pub fn pick(&self, indexes: &[usize]) -> Self {
        let key: Option<_> = self.key.iter().map(|part| indexes.iter().position(|index| index == part)).collect();
        let left_out = self.columns.iter().enumerate().filter(|(index, _)| !indexes.contains(index));
        Self {
            columns: indexes.iter().map(|&index| self.columns[index].clone()).collect(),
            is_ordered: self.is_ordered && key.is_some(),
            key: key.unwrap_or_default(),
            ignored: self.ignored.iter().cloned().chain(left_out.map(|(_, column)| column.name.clone())).collect(),
            ..self.clone()
        }
    }

    /// Such as `id=7, region=eu`.
    pub fn show(&self, row: Row<'_>, indexes: &[usize]) -> String {
        let show = |&index: &usize| {
            let Column { name, kind, .. } = &self.columns[index];
            match row.cell(index).map(|cell| Value::decode(*kind, cell).unwrap_or(Value::Bytes(cell.into()))) {
                Some(value) => format!("{name}={value}"),
                None => format!("{name} is null"),
            }
        };
        indexes.iter().map(show).collect::<Vec<_>>().join(", ")
    }
}

/// The place of `wanted`, or else of the only name that differs from it just in case, spaces or punctuation.
pub fn find_name<'a>(names: impl Iterator<Item = &'a str> + Clone, wanted: &str) -> Option<usize> {
    names.clone().position(|name| name == wanted).or_else(|| {
        let plain = rows::plain_name(wanted);
        let is_alike =
            |name: &str| rows::plain_name(name) == plain && !plain.is_empty() && ![name, wanted].contains(&REST);
        let mut alike = names.enumerate().filter(|(_, name)| is_alike(name));
        alike.next().filter(|_| alike.next().is_none()).map(|(index, _)| index)
    })
}
