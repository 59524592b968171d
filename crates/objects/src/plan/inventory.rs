//! An S3 Inventory report in place of a listing: its `manifest.json`, or one table with its columns.

use std::io::{Read, Seek};

use futures_util::{StreamExt, TryStreamExt};
use job::{Amount, Commit, Task};
use rows::{Record, Records, parse_time};
use serde::Deserialize;
use store::{
    Entry, Error, Location, Nature, Result, Time,
    checksum::{Algorithm, Hasher},
    s3::decode_key,
};
use tokio_util::io::ReaderStream;

use super::{
    PlanOptions,
    listing::{CHUNK_ROWS, LOCKED, Listing, OLD_VERSION, count},
};
use crate::{Places, input::fetch, list::parse_size};

const MAX_MANIFEST_BYTES: u64 = 64 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    source_bucket: String,
    file_format: String,
    #[serde(default)]
    file_schema: String,
    files: Vec<DataFile>,
}

#[derive(Deserialize)]
struct DataFile {
    key: String,
    #[serde(rename = "MD5checksum", default)]
    md5: String,
}

pub(super) struct Inventory {
    location: Location,
    manifest: Option<Manifest>,
    bucket: String,
    prefix: String,
}

enum Line {
    Current { entry: Entry, is_locked: bool },
    Old(u64),
    Other,
}

impl Inventory {
    pub async fn open(places: &Places, options: &PlanOptions) -> Result<Option<Self>> {
        let Some(location) = options.inventory.clone() else { return Ok(None) };
        let root = match &places.origins[..] {
            [origin] if origin.source.nature() == Nature::Bucket && origin.names.is_none() => {
                origin.source.address().root.parse()?
            }
            _ => Location::Stream,
        };
        let Location::Bucket { bucket, key: prefix, .. } = root else {
            return Err(Error::usage("--inventory goes with one bucket or prefix as the source"));
        };
        let manifest = match location.to_string().ends_with(".json") {
            true => Some(read_manifest(&location, &bucket, options).await.map_err(|error| error.at(&location))?),
            false => None,
        };
        Ok(Some(Self { location, manifest, bucket, prefix }))
    }

    pub fn files(&self) -> usize {
        self.manifest.as_ref().map_or(1, |manifest| manifest.files.len())
    }

    /// A report that was downloaded may lie as it did in its bucket, or all in one folder.
    fn locate(&self, file: &DataFile) -> Location {
        match &self.location {
            Location::Bucket { cloud, bucket, .. } => {
                Location::Bucket { cloud: *cloud, bucket: bucket.clone(), key: file.key.clone() }
            }
            Location::Local(manifest) => {
                let name = file.key.rsplit('/').next().unwrap_or_default();
                let candidates = ["../data", "data", ""].map(|folder| manifest.with_file_name(folder).join(name));
                Location::Local(candidates.iter().find(|path| path.exists()).unwrap_or(&candidates[0]).clone())
            }
            other => other.clone(),
        }
    }

    pub async fn read_file(&self, index: usize, listing: &Listing, task: &Task, commit: &mut Commit) -> Result<()> {
        let data = self.manifest.as_ref().and_then(|manifest| manifest.files.get(index));
        let location = data.map_or_else(|| self.location.clone(), |file| self.locate(file));
        let mut file = fetch(&location, &listing.options.source, &Default::default()).await?;
        if let Some(data) = data.filter(|data| !data.md5.is_empty()) {
            file.rewind()?;
            let body = ReaderStream::with_capacity(tokio::fs::File::from_std(file.try_clone()?), 256 << 10)
                .map_err(Error::from)
                .boxed();
            let md5 = Hasher::new([Algorithm::Md5], 0).consume(body).await?.get(Algorithm::Md5);
            if md5.is_none_or(|md5| !md5.hex().eq_ignore_ascii_case(&data.md5)) {
                return Err(Error::failed("it does not match the manifest's MD5")
                    .at(location)
                    .hint("fetch the report again"));
            }
        }
        let schema = self
            .manifest
            .as_ref()
            .filter(|manifest| manifest.file_format == "CSV")
            .map(|manifest| &manifest.file_schema);
        let records = match schema {
            Some(schema) => Records::with_columns(
                file,
                schema.split(',').map(String::from).collect(),
                location.to_string().ends_with(".gz"),
            ),
            None => Records::open(file, "key"),
        };
        let (mut old, mut locked, mut entries) = (Amount::default(), Amount::default(), Vec::new());
        let mut records = records.map_err(|error| error.at(&location))?.peekable();
        while let Some(record) = records.next() {
            let line = record.and_then(|record| {
                self.parse(&record, schema.is_some(), listing.options.now)
                    .map_err(|error| error.at(format!("line {}", record.line)))
            });
            match line.map_err(|error| error.at(&location))? {
                Line::Current { entry, is_locked } => {
                    if is_locked && listing.options.filter.admits(&entry) {
                        locked += Amount { items: 1, bytes: entry.size.unwrap_or_default() };
                    }
                    entries.push(entry);
                }
                Line::Old(bytes) => old += Amount { items: 1, bytes },
                Line::Other => {}
            }
            if entries.len() >= CHUNK_ROWS || records.peek().is_none() {
                let rows = listing.rows_of(task, &listing.places.origins[0], std::mem::take(&mut entries)).await?;
                listing.write_chunk(0, rows, commit).await?;
            }
        }
        commit.record(count(OLD_VERSION, task, old)).record(count(LOCKED, task, locked));
        Ok(())
    }

    fn parse(&self, record: &Record, is_encoded: bool, now: Time) -> Result<Line> {
        let is = |name, value: &str| {
            Ok::<_, Error>(record.cell(&[name])?.is_some_and(|cell| cell.eq_ignore_ascii_case(value)))
        };
        let mut key = record.cell(&["key"])?.ok_or_else(|| Error::usage("the key is missing"))?.to_owned();
        decode_key(&mut key, is_encoded).map_err(|_| Error::usage("the key is not UTF-8"))?;
        if record.cell(&["bucket"])?.is_some_and(|bucket| bucket != self.bucket) {
            return Err(another_bucket());
        }
        let Some(key) = key.strip_prefix(&self.prefix).filter(|key| !key.is_empty()) else { return Ok(Line::Other) };
        if is("isdeletemarker", "true")? {
            return Ok(Line::Other);
        }
        let size = record
            .cell(&["size"])?
            .ok_or_else(|| Error::usage("the size is missing").hint("add Size to the inventory's fields"));
        let size = parse_size(size?)?;
        if is("islatest", "false")? {
            return Ok(Line::Old(size));
        }
        let time = |names: &[&str]| record.cell(names)?.map(parse_time).transpose();
        let entry = Entry {
            key: key.into(),
            size: Some(size),
            modified: time(&["lastmodifieddate", "lastmodified", "modified"])?,
            version: record.cell(&["etag"])?.unwrap_or_default().trim_matches('"').into(),
            class: record
                .cell(&["storageclass"])?
                .map(str::to_ascii_uppercase)
                .filter(|class| class != "STANDARD")
                .unwrap_or_default(),
            ..Entry::default()
        };
        Ok(Line::Current {
            entry,
            is_locked: is("objectlocklegalholdstatus", "ON")? || time(&["objectlockretainuntildate"])? > Some(now),
        })
    }
}

fn another_bucket() -> Error {
    Error::usage("this is the inventory of another bucket than the source's")
}

async fn read_manifest(location: &Location, bucket: &str, options: &PlanOptions) -> Result<Manifest> {
    let mut file = fetch(location, &options.source, &Default::default()).await?;
    file.rewind()?;
    let manifest: Manifest = serde_json::from_reader(std::io::BufReader::new(file.take(MAX_MANIFEST_BYTES)))
        .map_err(|error| Error::usage(format!("not an inventory's manifest: {error}")))?;
    match manifest.file_format.as_str() {
        _ if manifest.source_bucket != bucket => Err(another_bucket()),
        "CSV" | "Parquet" => Ok(manifest),
        other => {
            Err(Error::usage(format!("an inventory in {other} cannot be read"))
                .hint("have it written as CSV or Parquet"))
        }
    }
}
