//! Tables in files of any store: one file, a folder of them, a dump of ours, or a DynamoDB export.

mod arrow;
mod dump;
mod encoder;
mod export;
mod parquet_in;
mod parquet_out;
mod text;

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
pub use dump::Dump;
use dump::{MANIFEST, Manifest};
pub use encoder::{Encoder, Format, REASON};
use futures_util::{StreamExt, TryStreamExt, stream};
use store::{
    Entry, Error, ReadOptions, Result, SourceExt, Store,
    checksum::{Algorithm, Checksum},
};

use crate::*;

const FILES_PER_PAGE: usize = 64;
/// What lies beside data in folders, and is none.
const NOT_DATA: [&str; 4] = [".crc", ".checksum", ".md", ".metadata"];

/// A folder, or with `file` one file in it.
#[derive(Clone)]
pub struct Place {
    pub store: Arc<dyn Store>,
    pub file: Option<String>,
    /// The folder above, where an incremental export keeps its data.
    pub parent: Option<Arc<dyn Store>>,
}

impl Place {
    fn name(&self) -> String {
        let store::Address { service, root } = self.store.address();
        [
            root.as_str(),
            self.file.as_deref().unwrap_or_default(),
            if service.is_empty() { "" } else { " at " },
            &service,
        ]
        .concat()
    }

    /// The last part of its name, without endings.
    fn label(&self) -> String {
        let root = self.store.address().root;
        stem(self.file.as_deref().unwrap_or(root.trim_end_matches('/').rsplit('/').next().unwrap_or_default())).into()
    }

    async fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries = match &self.file {
            Some(file) => Vec::from_iter(self.store.stat(file).await?.map(|info| info.entry)),
            None => store::found(self.store.list_all().await)?.unwrap_or_default(),
        };
        entries.retain(|entry| !entry.key.ends_with('/') && !entry.key.is_empty() && !store::is_reserved(&entry.key));
        entries.sort_by(|one, other| one.key.cmp(&other.key));
        Ok(entries)
    }
}

fn stem(name: &str) -> &str {
    let name = unpacked_name(name);
    name.rsplit_once('.').filter(|_| Format::of_name(name).is_some()).map_or(name, |(stem, _)| stem)
}

/// The layers of what lies at a place, the oldest first. Only DynamoDB exports have several.
pub async fn open_files(place: Place) -> Result<Vec<Arc<dyn Endpoint>>> {
    let entries = place.entries().await?;
    match entries.iter().any(|entry| entry.key.ends_with(export::SUMMARY)) {
        true => export::open(&place, &entries).await,
        false => Ok(vec![Arc::new(Files::open(place, entries).await?)]),
    }
}

struct Files {
    dump: Dump,
    entries: Vec<Entry>,
    /// Those of a dump of ours, by their table's label, each with its folder.
    manifests: BTreeMap<String, (String, Manifest)>,
    footers: parquet_in::Footers,
}

impl Files {
    async fn open(place: Place, mut entries: Vec<Entry>) -> Result<Self> {
        let mut manifests = BTreeMap::new();
        for folder in
            entries.iter().filter_map(|entry| entry.key.strip_suffix(MANIFEST)).filter(|_| place.file.is_none())
        {
            let manifest = Manifest::read(&*place.store, folder).await?;
            let label =
                if manifests.contains_key(&manifest.table.label()) { folder.into() } else { manifest.table.label() };
            manifests.insert(label, (folder.to_owned(), manifest));
        }
        let is_data = |entry: &Entry| {
            let is_hidden = |name: &str| name.starts_with(['_', '.']) && !name.contains('=');
            !entry.key.split('/').any(is_hidden)
                && !NOT_DATA.iter().any(|ending| entry.key.ends_with(ending))
                && entry.size != Some(0)
        };
        entries.retain(|entry| place.file.is_some() || is_data(entry));
        Ok(Self { dump: Dump::new(place), entries, manifests, footers: Default::default() })
    }

    fn place(&self) -> &Place {
        &self.dump.place
    }

    fn manifest(&self, label: &str) -> Option<&(String, Manifest)> {
        self.manifests.get(label).or(self.manifests.values().next().filter(|_| self.is_one_table()))
    }

    /// With no manifest, a label picks the file or the folder of its name, if there is one.
    fn files(&self, label: &str) -> Vec<&Entry> {
        let within = |folder: &str| Vec::from_iter(self.entries.iter().filter(|entry| entry.key.starts_with(folder)));
        match self.manifest(label) {
            Some((folder, _)) => within(folder),
            None if !self.manifests.is_empty() => Vec::new(),
            None => {
                let named = self.entries.iter().filter(|entry| entry.key.split('/').next().map(stem) == Some(label));
                Some(Vec::from_iter(named))
                    .filter(|named| !named.is_empty() && label != self.place().label())
                    .unwrap_or_else(|| within(""))
            }
        }
    }

    async fn is_parquet(&self, entry: &Entry) -> Result<bool> {
        if let Some(format) = Format::of_name(unpacked_name(&entry.key)) {
            return Ok(format == Format::Parquet);
        }
        let options = ReadOptions { range: Some(0..4), version: Some(&entry.version) };
        Ok(entry.size >= Some(4)
            && store::collect(self.place().store.read(&entry.key, options).await?.body).await?.concat() == b"PAR1")
    }

    async fn describe_one(&self, label: &str) -> Result<Option<Table>> {
        if let Some((_, manifest)) = self.manifest(label) {
            return Ok(Some(manifest.table.clone()));
        }
        let (files, store) = (self.files(label), &self.place().store);
        // The last file is mostly the newest, which has every column.
        let Some(&entry) = files.last() else { return Ok(None) };
        let described = match self.is_parquet(entry).await? {
            true => self.footers.of(store, entry).await.map(|footer| footer.table.clone()),
            false => text::describe(store, entry).await,
        };
        let mut table = described.map_err(|error| self.blame(error, &entry.key))?;
        let named_in_path = partitions(&entry.key).into_iter().filter(|(name, _)| table.position(name).is_none());
        let named_in_path: Vec<_> =
            named_in_path.map(|(name, _)| Column { is_untyped: true, ..Column::new(name, Kind::Text) }).collect();
        table.columns.extend(named_in_path);
        Ok(Some(Table { name: label.into(), schema: None, ..table }))
    }

    fn blame(&self, error: Error, key: &str) -> Error {
        error.at(format!("{}{key}", self.place().store.address().root))
    }

    async fn splits_of(&self, entry: &Entry) -> Result<Vec<(Split, Option<u64>)>> {
        let (key, version, size) = (&entry.key, &entry.version, entry.size.unwrap_or_default());
        let split =
            |group, weight| Split::File { key: key.clone(), version: version.clone(), size, group, weight, skip: 0 };
        if !self.is_parquet(entry).await? {
            return Ok(vec![(split(None, size), None)]);
        }
        let footer = self.footers.of(&self.place().store, entry).await.map_err(|error| self.blame(error, key))?;
        Ok(footer.groups().enumerate().map(|(group, (rows, bytes))| (split(Some(group), bytes), Some(rows))).collect())
    }
}

fn unpacked_name(name: &str) -> &str {
    name.trim_end_matches(".gz").trim_end_matches(".zst")
}

/// The columns that folders such as `day=2026-12-31/` give to the rows beneath them.
fn partitions(key: &str) -> Vec<(String, Option<String>)> {
    let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = key.rsplit('/').skip(1).filter_map(|folder| folder.split_once('='));
    pairs
        .map(|(name, value)| (decode(name), Some(decode(value)).filter(|_| value != "__HIVE_DEFAULT_PARTITION__")))
        .collect()
}

/// Where each of a table's columns comes from in one file.
enum Supply {
    Field(usize),
    /// A row of one cell.
    Constant(Rows),
}

/// Fails if the file has a column that the table neither has nor ignores. One that the file lacks is NULL.
fn supplies(table: &Table, names: &[String], key: &str) -> Result<Vec<Supply>> {
    let (in_path, names) = (partitions(key), || names.iter().map(String::as_str));
    let supply = |column: &Column| match find_name(names(), &column.name) {
        Some(index) => Ok(Supply::Field(index)),
        None => {
            let (text, mut row) = (
                in_path.iter().find(|(name, _)| *name == column.name).and_then(|(_, text)| text.as_ref()),
                Rows::default(),
            );
            row.begin_row(1);
            let put = column.put(Engine::Files, Kind::Text, text.map(String::as_bytes), &mut row);
            row.end_row();
            put.map(|()| Supply::Constant(row))
                .map_err(|misfit| Error::usage(format!("in its path, {} {misfit}", column.name)))
        }
    };
    let supplies = table.columns.iter().map(supply).collect::<Result<Vec<_>>>()?;
    let is_used = |index| supplies.iter().any(|supply| matches!(supply, Supply::Field(field) if *field == index));
    let is_ignored =
        |name: &str| name.is_empty() || find_name(table.ignored.iter().map(String::as_str), name).is_some();
    match names().enumerate().find(|(index, name)| !is_used(*index) && !is_ignored(name)) {
        Some((_, name)) => Err(Error::usage(format!("it has a column `{name:.60}`, which the table does not"))
            .hint("drop it in a mapping file; if the folder holds several tables, name each with --table")),
        None => Ok(supplies),
    }
}

#[async_trait]
impl Endpoint for Files {
    fn name(&self) -> String {
        self.place().name()
    }

    fn engine(&self) -> Engine {
        Engine::Files
    }

    fn version(&self) -> String {
        let listing: String =
            self.entries.iter().flat_map(|entry| [entry.key.as_str(), "\0", &entry.version, "\0"]).collect();
        Checksum::of(Algorithm::Sha256, listing.as_bytes()).hex()
    }

    fn is_one_table(&self) -> bool {
        self.place().file.is_some() || self.manifests.values().any(|(folder, _)| folder.is_empty())
    }

    async fn list(&self) -> Result<Vec<String>> {
        let has_table = self.place().file.is_some() || !self.entries.is_empty();
        Ok(if self.manifests.is_empty() {
            Vec::from_iter(has_table.then(|| self.place().label()))
        } else {
            self.manifests.keys().cloned().collect()
        })
    }

    async fn describe(&self, labels: &[String]) -> Result<Vec<Option<Table>>> {
        stream::iter(labels).then(|label| self.describe_one(label)).try_collect().await
    }

    async fn sample(&self, table: &Table) -> Result<Table> {
        let Some(&entry) = self.files(&table.label()).last() else { return Ok(table.clone()) };
        let columns = text::sample(&self.place().store, entry).await.map_err(|error| self.blame(error, &entry.key))?;
        Ok(Table { columns, ..table.clone() })
    }

    async fn split(&self, table: &Table, _: u64, after: Option<Vec<u8>>) -> Result<Splits> {
        let mut files = self.files(&table.label());
        if let Some((folder, manifest)) = self.manifest(&table.label()) {
            manifest.check(files.len()).map_err(|error| self.blame(error, folder))?;
        }
        files.retain(|entry| after.as_ref().is_none_or(|after| entry.key.as_bytes() > after.as_slice()));
        let next = files.get(FILES_PER_PAGE).map(|_| files[FILES_PER_PAGE - 1].key.clone().into_bytes());
        let each: Vec<_> = files.iter().take(FILES_PER_PAGE).map(|entry| self.splits_of(entry)).collect();
        Ok(Splits { splits: stream::iter(each).buffered(8).try_concat().await?, next })
    }

    async fn read(&self, table: &Table, split: &Split, _: Option<u64>) -> Result<RowStream> {
        let Split::File { key, version, size, group, skip, .. } = split.clone() else {
            return Err(Error::failed("internal fault: files are read by their own splits"));
        };
        let (store, entry) = (&self.place().store, Entry { key, version, size: Some(size), ..Entry::default() });
        let place = format!("{}{}", store.address().root, entry.key);
        let rows = match group {
            Some(group) => {
                async {
                    parquet_in::read(store, &entry, self.footers.of(store, &entry).await?, group, table, skip).await
                }
                .await
            }
            None => text::read(store, &entry, table, skip, self.manifest(&table.label()).is_some()).await,
        };
        Ok(rows.map_err(|error| error.at(&place))?.map_err(move |error| error.at(&place)).boxed())
    }

    fn dump(&self) -> Option<&Dump> {
        Some(&self.dump)
    }
}
