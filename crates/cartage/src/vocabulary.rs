//! What the commands that take any job must know of the system that it belongs to.

use job::Spec;

/// Starts the kind of every job about tables.
pub const TABLE: &str = "table-";

pub fn is_of_tables(spec: &Spec) -> bool {
    spec.kind.starts_with(TABLE)
}

/// The details of its receipts.
pub fn columns(spec: &Spec) -> &'static [&'static str] {
    if is_of_tables(spec) { crate::commands::table::COLUMNS } else { objects::COLUMNS }
}

/// Those of any job.
pub fn outcomes() -> Vec<&'static str> {
    let mut names = objects::Outcome::ALL.map(objects::Outcome::name).to_vec();
    let more: Vec<_> = crate::commands::table::OUTCOMES.iter().filter(|name| !names.contains(name)).collect();
    names.extend(more);
    names
}
