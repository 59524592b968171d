//! Which storage class each object goes to.

use store::{Entry, Error, Result, Time};

use crate::Filter;

/// `CLASS[,older=AGE][,larger=SIZE][,match=GLOB]`
#[derive(Clone, Debug)]
pub struct ClassRule {
    class: String,
    older_than: Option<Time>,
    larger_than: Option<u64>,
    names: Filter,
}

impl ClassRule {
    pub fn new(class: &str, older_than: Option<Time>, larger_than: Option<u64>, globs: &[String]) -> Result<Self> {
        if class.is_empty() || !class.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b)) {
            return Err(
                Error::usage("a class rule starts with the name of a class").hint("write it like GLACIER,older=90d")
            );
        }
        let names = Filter::new(globs, &[], None, None)?;
        Ok(Self { class: class.to_ascii_uppercase().replace('-', "_"), older_than, larger_than, names })
    }
}

/// The first rule that fits wins.
#[derive(Clone, Debug, Default)]
pub struct Tiering(pub Vec<ClassRule>);

impl Tiering {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Empty for the store's default. An object's age counts from its last access, where that is known and later.
    pub(crate) fn class_of(&self, entry: &Entry, last_access: Option<Time>) -> &str {
        let fits = |rule: &&ClassRule| {
            rule.older_than.is_none_or(|limit| entry.modified.max(last_access).is_some_and(|time| time < limit))
                && rule.larger_than.is_none_or(|limit| entry.size > Some(limit))
                && rule.names.admits(entry)
        };
        // A folder's marker holds nothing to archive, and must stay readable.
        self.0.iter().find(fits).filter(|_| !entry.key.ends_with('/')).map_or("", |rule| &rule.class)
    }
}
