//! DynamoDB's exports to S3: a full one, and the incremental ones that follow it. Each file is checked before it is read.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::Value as Json;
use store::{
    Entry, Error, Result, SourceExt, Store,
    checksum::{Algorithm, Checksum},
};

use super::{Place, parquet_in::download, text};
use crate::{
    model::item::{self, spread},
    sink::Sink,
    *,
};

pub(super) const SUMMARY: &str = "manifest-summary.json";
const SAMPLED_ITEMS: usize = 1000;

struct DataFile {
    store: Arc<dyn Store>,
    items: u64,
    md5: Option<Checksum>,
}

struct Export {
    name: String,
    table: String,
    /// An incremental one's start.
    from: Option<Timestamp>,
    to: Timestamp,
    files: BTreeMap<String, DataFile>,
}

/// The latest full export, if there is one, and then those that go on from it.
pub(super) async fn open(place: &Place, entries: &[Entry]) -> Result<Vec<Arc<dyn Endpoint>>> {
    let mut exports = Vec::new();
    for folder in entries.iter().filter_map(|entry| entry.key.strip_suffix(SUMMARY)) {
        let name = place.store.address().root + folder;
        exports.push(Export::open(place, folder, name.clone()).await.map_err(|error| error.at(name))?);
    }
    exports.sort_by_key(|export| (export.to, export.from.is_none()));
    let fault = |cause: String| Error::usage(cause).at(place.name());
    if exports.iter().any(|export| export.table != exports[0].table) {
        return Err(fault("it holds exports of several tables".into()).hint("name the folder of each export"));
    }
    exports.drain(..exports.iter().rposition(|export| export.from.is_none()).unwrap_or_default());
    if let Some([earlier, later]) = exports.array_windows().find(|[earlier, later]| later.from > Some(earlier.to)) {
        return Err(fault(format!(
            "no export has the changes from {} to {}",
            earlier.to,
            later.from.unwrap_or_default()
        ))
        .hint("export them"));
    }
    Ok(exports.into_iter().map(|export| Arc::new(export) as _).collect())
}

/// An item and whether it is only the key of one that was deleted.
fn parse_line(line: &str) -> Option<(Item, bool)> {
    let record: Json = serde_json::from_str(line).ok()?;
    let image = record.get("Item").or(record.get("NewImage"));
    let mut item = Attribute::item_from_tagged(image.unwrap_or(&record["Keys"]))?;
    item.extend(record.get("Keys").and_then(Attribute::item_from_tagged).unwrap_or_default());
    Some((item, image.is_none()))
}

fn items(file: std::fs::File) -> Result<impl Iterator<Item = Result<(Item, bool)>>> {
    let parse = |(number, line): (u64, String)| {
        parse_line(&line).ok_or_else(|| Error::failed(format!("line {number} is not an item")))
    };
    Ok(text::lines(text::unpack(file)?).map(move |line| line.and_then(parse)))
}

impl Export {
    async fn open(place: &Place, folder: &str, name: String) -> Result<Self> {
        let damaged = |what: &str| Error::failed(format!("its manifest {what}")).hint("copy the export again");
        let summary: Json = serde_json::from_slice(&place.store.read_whole(&[folder, SUMMARY].concat()).await?)
            .map_err(|_| damaged("is not JSON"))?;
        if summary["outputFormat"].as_str().is_some_and(|format| format != "DYNAMODB_JSON") {
            return Err(Error::usage("it is in Amazon Ion").hint("export it as DynamoDB JSON"));
        }
        let (list, mut files) =
            (place.store.read_whole(&format!("{folder}manifest-files.json")).await?, BTreeMap::new());
        let above = folder.trim_end_matches('/').rsplit_once('/').map_or("".into(), |(above, _)| format!("{above}/"));
        for file in serde_json::Deserializer::from_slice(&list).into_iter::<Json>() {
            let file = file.map_err(|_| damaged("is not JSON"))?;
            // Its key is that in the bucket that it was first written to.
            let key = file["dataFileS3Key"].as_str().ok_or_else(|| damaged("has a file with no name"))?;
            let store = match (key.contains("AWSDynamoDB/data/"), &place.parent) {
                (true, Some(parent)) if folder.is_empty() => parent.beneath("data/"),
                (true, _) => place.store.beneath(&format!("{above}data/")),
                (false, _) => place.store.beneath(&format!("{folder}data/")),
            };
            let md5 = file["md5Checksum"].as_str().and_then(|text| Checksum::parse(Algorithm::Md5, text));
            let items = file["itemCount"].as_u64().ok_or_else(|| damaged("has a file with no count"))?;
            files.insert(key.rsplit('/').next().unwrap_or_default().to_owned(), DataFile { store, items, md5 });
        }
        let listed: u64 = files.values().map(|file| file.items).sum();
        if summary["itemCount"].as_u64() != Some(listed) {
            return Err(damaged(&format!(
                "lists files with {listed} items, and says that there are {}",
                summary["itemCount"]
            )));
        }
        let time = |field: &str| summary[field].as_str()?.parse().ok();
        let table = summary["tableArn"]
            .as_str()
            .and_then(|arn| arn.rsplit('/').next())
            .map_or_else(|| place.label(), Into::into);
        Ok(Self {
            name,
            table,
            from: time("exportFromTime"),
            to: time("exportToTime").or(time("exportTime")).unwrap_or_default(),
            files,
        })
    }

    async fn fetch(&self, key: &str) -> Result<(std::fs::File, u64)> {
        let DataFile { store, items, md5 } =
            self.files.get(key).ok_or_else(|| Error::failed("the export has changed"))?;
        let (file, checksums) = download(store, key, Default::default(), &[Algorithm::Md5])
            .await
            .map_err(|error| error.at(store.address().root + key))?;
        match md5.is_none_or(|md5| checksums.get(Algorithm::Md5) == Some(md5)) {
            true => Ok((file, *items)),
            false => Err(Error::failed("it does not match the export's checksum")
                .at(store.address().root + key)
                .hint("copy the export again")),
        }
    }
}

#[async_trait]
impl Endpoint for Export {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn engine(&self) -> Engine {
        Engine::Files
    }

    fn is_one_table(&self) -> bool {
        true
    }

    fn period(&self) -> Option<(Option<Timestamp>, Timestamp)> {
        Some((self.from, self.to))
    }

    async fn list(&self) -> Result<Vec<String>> {
        Ok(vec![self.table.clone()])
    }

    async fn describe(&self, labels: &[String]) -> Result<Vec<Option<Table>>> {
        let (name, columns) = (self.table.clone(), item::infer(Vec::new(), &[]));
        Ok(vec![Some(Table { name, columns, is_flexible: true, ..Table::default() }); labels.len()])
    }

    async fn sample(&self, table: &Table) -> Result<Table> {
        let Some((key, _)) = self.files.iter().find(|(_, file)| file.items > 0) else { return Ok(table.clone()) };
        let (file, _) = self.fetch(key).await?;
        let look = || items(file)?.take(SAMPLED_ITEMS).map(|item| Ok(item?.0)).collect::<Result<Vec<_>>>();
        Ok(Table { columns: item::infer(Vec::new(), &tokio::task::spawn_blocking(look).await??), ..table.clone() })
    }

    async fn split(&self, _: &Table, _: u64, _: Option<Vec<u8>>) -> Result<Splits> {
        let split = |(key, file): (&String, &DataFile)| {
            let (key, version) = (key.clone(), String::new());
            (Split::File { key, version, size: 0, group: None, weight: file.items * 1024, skip: 0 }, Some(file.items))
        };
        Ok(Splits { splits: self.files.iter().map(split).collect(), next: None })
    }

    async fn read(&self, table: &Table, split: &Split, _: Option<u64>) -> Result<RowStream> {
        let Split::File { key, skip, .. } = split.clone() else {
            return Err(Error::failed("internal fault: an export is read by its own splits"));
        };
        let ((file, expected), table, place) =
            (self.fetch(&key).await?, table.clone(), format!("{}, {key}", self.name));
        let read = move |sink: &mut Sink| {
            let mut count = 0;
            for item in items(file)? {
                let (item, is_deletion) = item?;
                count += 1;
                if count > skip {
                    spread(item, Item::new(), &table, false, &mut sink.rows).map_err(Error::failed)?;
                    is_deletion.then(|| sink.rows.mark_last_as_deletion());
                    sink.pass_on_blocking()?;
                }
            }
            if count == expected {
                Ok(())
            } else {
                Err(Error::failed(format!("it has {count} items, and the manifest says {expected}")))
            }
        };
        Ok(Sink::stream_blocking(move |sink| read(sink).map_err(|error| error.at(place))))
    }
}
