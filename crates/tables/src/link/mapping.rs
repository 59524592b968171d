//! The mapping file: for each table, what to rename, drop, cast and keep.

use std::collections::BTreeMap;

use endpoint::Column;
use serde::{Deserialize, Serialize};
use store::{Error, Result};

use super::filter::Condition;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mapping {
    #[serde(default)]
    pub(crate) tables: BTreeMap<String, Rules>,
}

/// Columns go by their names in the source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Rules {
    /// The table's name in the target.
    pub name: Option<String>,
    pub key: Vec<String>,
    pub drop: Vec<String>,
    pub rename: BTreeMap<String, String>,
    pub cast: BTreeMap<String, String>,
    pub filter: Vec<String>,
}

impl Mapping {
    pub fn parse(file: &[u8]) -> Result<Self> {
        let text = std::io::read_to_string(rows::decoded(file))
            .map_err(|_| Error::usage("not UTF-8 text").hint("save it as UTF-8"))?;
        let mapping: Self = toml::from_str(&text).map_err(|error| {
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            Error::usage(error.message().trim()).at(format!("line {line}"))
        })?;
        for (table, rules) in &mapping.tables {
            let casts = rules.cast.values().map(|text| text.parse::<Column>().map(drop));
            let conditions = rules.filter.iter().map(|text| text.parse::<Condition>().map(drop));
            casts
                .chain(conditions)
                .collect::<Result<(), _>>()
                .map_err(|cause| Error::usage(cause).at(format!("table {table}")))?;
        }
        Ok(mapping)
    }

    /// It changes whenever the rules do, and with nothing else in the file.
    pub fn digest(&self) -> String {
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(serde_json::json!(self.tables).to_string().as_bytes()))
    }
}

impl Rules {
    pub fn renamed(&self, column: &str) -> String {
        self.rename.get(column).cloned().unwrap_or_else(|| column.into())
    }

    pub fn conditions(&self) -> impl Iterator<Item = Condition> {
        self.filter.iter().filter_map(|text| text.parse().ok())
    }

    /// The columns that it needs the source to have.
    pub fn columns(&self) -> Vec<String> {
        let named = self.key.iter().chain(self.rename.keys()).chain(self.cast.keys()).cloned();
        named.chain(self.conditions().map(|condition| condition.column)).collect()
    }

    /// `None` if what they leave out could not be brought back.
    pub fn reversed(&self) -> Option<Self> {
        let rename = self.rename.iter().map(|(old, new)| (new.clone(), old.clone())).collect();
        (self.drop.is_empty() && self.filter.is_empty()).then(|| Self { rename, ..Self::default() })
    }
}
