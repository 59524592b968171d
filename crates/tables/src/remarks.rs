//! What a job has to say of whole tables: what it did not carry over or compare, and foreign keys that its rows break.

use serde::{Deserialize, Serialize};
use store::{Result, SourceExt, Store};

use crate::plan::{empty, read_json, write_json};

const FOLDER: &str = "remarks/";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remark {
    /// Empty if it is about the whole database.
    pub table: String,
    pub text: String,
    pub is_problem: bool,
}

impl Remark {
    pub(crate) fn left_out(table: &str, what: &str) -> Self {
        Self { table: table.into(), text: format!("not carried over: {what}"), is_problem: false }
    }

    pub(crate) async fn keep(folder: &dyn Store, name: &str, remarks: Vec<Self>) -> Result<()> {
        if remarks.is_empty() {
            Ok(())
        } else {
            write_json(&*folder.beneath(FOLDER), &format!("{name}.json"), &remarks).await
        }
    }

    pub(crate) async fn forget(folder: &dyn Store) -> Result<()> {
        empty(folder, FOLDER).await
    }

    pub async fn all(folder: &dyn Store) -> Result<Vec<Self>> {
        let (folder, mut all) = (folder.beneath(FOLDER), Vec::<Self>::new());
        for entry in
            store::found(folder.list_all().await)?.into_iter().flatten().filter(|entry| entry.key.ends_with(".json"))
        {
            all.extend(read_json::<Vec<Self>>(&*folder, &entry.key).await?.into_iter().flatten());
        }
        all.sort_by(|one, other| one.table.cmp(&other.table));
        Ok(all)
    }
}
