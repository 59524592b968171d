use std::{sync::Arc, time::Duration};

use endpoint::{Endpoint, Format, Sql};
use serde::{Deserialize, Serialize};

use crate::Mapping;

/// Which tables, from where to where.
#[derive(Clone)]
pub struct Route {
    /// Layers of one source. Where several have a key, the last has its row. Only that one can be a database.
    pub layers: Vec<Arc<dyn Endpoint>>,
    pub target: Arc<dyn Endpoint>,
    /// With none, it is all that `admits` lets through.
    pub tables: Vec<String>,
    pub admits: Arc<dyn Fn(&str) -> bool + Send + Sync>,
    pub key: Vec<String>,
    pub mapping: Mapping,
}

impl Route {
    /// The layer that gives the columns, and that is followed.
    pub fn source(&self) -> &Arc<dyn Endpoint> {
        &self.layers[self.layers.len() - 1]
    }
}

#[derive(Clone)]
pub enum Purpose {
    Copy(CopyOptions),
    Diff(Mend),
}

#[derive(Clone, Default)]
pub struct CopyOptions {
    pub overwrite: bool,
    pub follow: bool,
    pub ignore_deletes: bool,
    /// It goes on from a plan that a cutover made, and has no backfill.
    pub is_reverse: bool,
    /// Exports to read in place of the table that is followed.
    pub exports: Vec<Arc<dyn Endpoint>>,
    /// For a folder of files.
    pub format: Format,
    /// Whether its tasks run in several processes.
    pub is_spread: bool,
}

/// What a comparison does about what it finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mend {
    Nothing,
    /// It is a copy into rows that have no key, so it adds what is missing and reports as a copy.
    AsCopy,
    Rows,
    RowsAndExtras,
}

#[derive(Clone)]
pub struct Tuning {
    /// The most rows in a batch.
    pub batch_rows: u64,
    /// The most splits that one process works on at once.
    pub connections: usize,
    pub max_replica_lag: Duration,
    /// Replicas whose lag neither side can tell.
    pub replicas: Vec<Sql>,
}

impl Tuning {
    pub(crate) fn split_rows(&self) -> u64 {
        5 * self.batch_rows
    }
}
