//! What a table has beside its columns, and the steps that make it elsewhere.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Engine;

#[derive(Clone, Debug, Default)]
pub struct Blueprint {
    /// The engine whose own words the definitions are in.
    pub engine: Engine,
    /// Whether the table and its columns keep their names and types, so that those words still hold.
    pub is_verbatim: bool,
    /// By column, all that follows its name.
    pub definitions: BTreeMap<String, String>,
    /// What only those definitions carry over.
    pub only_in_definitions: Vec<String>,
    pub defaults: BTreeMap<String, Fallback>,
    pub key_name: Option<String>,
    pub indexes: Vec<Index>,
    pub foreign_keys: Vec<ForeignKey>,
    /// Names and definitions.
    pub checks: Vec<(String, String)>,
    /// Statements that make the types of its columns.
    pub types: Vec<String>,
    /// Statements that make its sequences, and then those that tie them to it.
    pub sequences: Vec<(String, String)>,
    /// What follows its list of columns.
    pub options: String,
    /// What is never carried over.
    pub left_out: Vec<String>,
}

/// A column's default.
#[derive(Clone, Debug)]
pub struct Fallback {
    pub expression: String,
    pub meaning: Meaning,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Meaning {
    Literal(String),
    Now,
    Counter,
    /// Only its own engine knows.
    Other,
}

#[derive(Clone, Debug, Default)]
pub struct Index {
    pub name: String,
    pub is_unique: bool,
    /// Empty unless it is an ordinary index of whole columns.
    pub columns: Vec<String>,
    pub definition: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<String>,
    /// Its schema, unless that is the connection's own, and its name.
    pub parent: (Option<String>, String),
    pub parent_columns: Vec<String>,
    /// Such as `on delete cascade`.
    pub actions: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    BeforeRows,
    /// The primary key, which is quicker to build once the rows are there.
    Key,
    Indexes,
    /// Foreign keys, for new rows only. It takes no time.
    Constraints,
    /// The same for the rows that are there.
    Validation,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub phase: Phase,
    pub statement: String,
    /// What the table can do without if the step fails. `None` if it is needed.
    pub optional: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Design {
    pub steps: Vec<Step>,
    pub left_out: Vec<String>,
}

impl Design {
    pub(crate) fn require(&mut self, phase: Phase, statement: String) {
        self.steps.push(Step { phase, statement, optional: None });
    }

    pub(crate) fn attempt(&mut self, phase: Phase, what: String, statement: String) {
        self.steps.push(Step { phase, statement, optional: Some(what) });
    }
}

impl Blueprint {
    /// All of it, for a target that has no such things.
    pub fn inventory(&self) -> Vec<String> {
        let defaults = self.defaults.keys().map(|column| format!("the default of {column}"));
        let indexes = self.indexes.iter().map(|index| format!("index {}", index.name));
        let foreign_keys = self.foreign_keys.iter().map(|key| format!("foreign key {}", key.name));
        let checks = self.checks.iter().map(|(name, _)| format!("check {name}"));
        defaults.chain(indexes).chain(foreign_keys).chain(checks).chain(self.left_out.iter().cloned()).collect()
    }
}
