//! What a pass does to which tables. It is stored before anything is changed, so that every worker and every later run
//! goes by the same.

mod choose;
mod prepare;
mod survey;

use endpoint::{Column, Design, Paging, Table};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use store::{Condition, Error, Result, SourceExt, Store, proven};
pub(crate) use survey::refuse_if_any;

use crate::{
    Mend, Purpose, Remark, TableJob,
    link::{Link, Pairing, Rules},
};

const FILE: &str = "tables.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    /// Names what the pass keeps in its databases and its target.
    pub(crate) tag: String,
    pub(crate) tables: Vec<Planned>,
    pub remarks: Vec<Remark>,
    /// Those of the files that it reads.
    pub(crate) versions: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Planned {
    pub source: String,
    /// Its schema and its name.
    pub target: (Option<String>, String),
    /// Set where they come from a cutover, and not from the mapping file.
    pub rules: Option<Rules>,
    /// The columns that were inferred for a flexible source, and for a flexible target.
    pub samples: [Option<Vec<Column>>; 2],
    /// Set if the job makes the table.
    pub design: Option<Design>,
    /// Whether the target had no rows, so that every row in it is the job's.
    pub is_fresh: bool,
    /// Whether its key is built once its rows are there.
    pub defers_key: bool,
    /// Set if it is not read by its key.
    pub paging: Option<Paging>,
    pub shape: u64,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    content: T,
}

pub(crate) async fn read_json<T: DeserializeOwned>(folder: &dyn Store, key: &str) -> Result<Option<T>> {
    let decode = |file: bytes::Bytes| job::decode_json::<Versioned<T>>(&file).map(|versioned| versioned.content);
    store::found(job::read_checked(folder, key, decode).await)
}

pub(crate) async fn write_json<T: Serialize>(folder: &dyn Store, key: &str, content: &T) -> Result<()> {
    proven::put_bytes(folder, key, job::encode_json(&Versioned { format: job::FORMAT, content })?, &Condition::Any)
        .await
        .map(drop)
}

/// Deletes the files beneath a prefix. Its folders stay, since the job's store may hold them open.
pub(crate) async fn empty(folder: &dyn Store, prefix: &str) -> Result<()> {
    let folder = folder.beneath(prefix);
    for entry in store::found(folder.list_all().await)?
        .into_iter()
        .flatten()
        .filter(|entry| !entry.key.is_empty() && !entry.key.ends_with('/'))
    {
        folder.delete(&entry.key).await?;
    }
    Ok(())
}

impl Plan {
    pub async fn read(folder: &dyn Store) -> Result<Option<Self>> {
        read_json(folder, FILE).await
    }

    pub(crate) async fn write(&self, folder: &dyn Store) -> Result<()> {
        write_json(folder, FILE, self).await
    }

    /// Each table's name in the source and in the target, and the statements that make it.
    pub fn outline(&self) -> impl Iterator<Item = (&str, String, Vec<&str>)> {
        self.tables.iter().map(|planned| {
            let steps = planned.design.iter().flat_map(|design| &design.steps);
            (
                planned.source.as_str(),
                planned.blank_target().label(),
                steps.map(|step| step.statement.as_str()).collect(),
            )
        })
    }
}

impl Planned {
    pub fn blank_target(&self) -> Table {
        Table { schema: self.target.0.clone(), name: self.target.1.clone(), ..Table::default() }
    }
}

impl TableJob {
    pub(crate) fn versions_of_files(&self) -> Vec<String> {
        let target = Some(&self.route.target).filter(|_| self.copying().is_none());
        self.route.layers.iter().chain(target).map(|endpoint| endpoint.version()).collect()
    }

    /// Whether files that the stored plan reads have changed, so that it cannot be carried on with.
    pub async fn is_outdated(&self) -> Result<bool> {
        Ok(!self.is_following()
            && Plan::read(&*self.folder).await?.is_some_and(|plan| plan.versions != self.versions_of_files()))
    }

    pub(crate) fn rules(&self, planned: &Planned) -> Rules {
        let mut rules =
            planned.rules.as_ref().or(self.route.mapping.tables.get(&planned.source)).cloned().unwrap_or_default();
        if rules.key.is_empty() && planned.rules.is_none() {
            rules.key.clone_from(&self.route.key);
        }
        rules
    }

    /// Both sides of each table, as they are now. Files that are to be written count as absent.
    pub(crate) async fn describe(&self, tables: &[Planned]) -> Result<Vec<(Table, Option<Table>)>> {
        let (source, target) = (self.route.source(), &self.route.target);
        let labels: (Vec<_>, Vec<_>) = tables.iter().map(|it| (it.source.clone(), it.blank_target().label())).collect();
        let targets = async {
            if self.dump().is_some() { Ok(vec![None; tables.len()]) } else { target.describe(&labels.1).await }
        };
        let (sources, targets) = tokio::try_join!(source.describe(&labels.0), targets)?;
        let absent = |label: &String| {
            Error::usage(format!("there is no table {label}")).at(source.name()).hint("check its name and its case")
        };
        sources
            .into_iter()
            .zip(&labels.0)
            .zip(targets)
            .map(|((found, label), target)| Ok((found.ok_or_else(|| absent(label))?, target)))
            .collect()
    }

    pub(crate) fn pair(&self, planned: &Planned, mut source: Table, target: Option<Table>) -> Result<Link> {
        let mut target =
            target.unwrap_or_else(|| Table { engine: self.route.target.engine(), ..planned.blank_target() });
        for (table, sample) in [&mut source, &mut target].into_iter().zip(&planned.samples) {
            sample.iter().filter(|_| table.is_flexible).for_each(|columns| table.columns.clone_from(columns));
        }
        if self.route.source().engine() == endpoint::Engine::Files && source.label() != planned.source {
            // Files are found by their table's label.
            (source.schema, source.name) = (None, planned.source.clone());
        }
        if !self.is_following() {
            source.storage.clear();
        }
        let (target_endpoint, is_written) =
            (&*self.route.target, !matches!(self.purpose, Purpose::Diff(Mend::Nothing)));
        Pairing { name: &planned.source, rules: &self.rules(planned), source, target, target_endpoint, is_written }
            .link()
    }

    /// As the tables are now.
    pub(crate) async fn links_of(&self, tables: &[Planned]) -> Result<Vec<Link>> {
        let pair = |(planned, (source, target)): (&Planned, (Table, Option<Table>))| match target {
            None if self.dump().is_none() => {
                Err(Error::failed(format!("the table {} is gone", planned.blank_target().label()))
                    .at(self.route.target.name()))
            }
            target => self.pair(planned, source, target),
        };
        tables.iter().zip(self.describe(tables).await?).map(pair).collect()
    }
}
