//! Where tables are written as files: one file, or a folder for each table with its parts and a manifest.
//!
//! The manifest is written first and completed last, so a dump that was cut short is never read as a whole one.

use std::{fs::File, sync::Arc};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use store::{Condition, Error, Result, SourceExt, Store, proven};

use super::{Format, Place};
use crate::Table;

pub(super) const MANIFEST: &str = "_cartage.json";
const FORMAT: u32 = 1;
const FOLDER_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Manifest {
    format: u32,
    pub table: Table,
    /// Whether parts are still to come.
    is_open: bool,
    /// How many it has, unless people may add and remove them.
    parts: Option<usize>,
}

impl Manifest {
    pub fn new(table: &Table) -> Self {
        Self { format: FORMAT, table: table.clone(), is_open: false, parts: None }
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        let format = serde_json::from_slice::<serde_json::Value>(text).unwrap_or_default()["format"].as_u64();
        let is_sound = |it: &Self| it.table.key.iter().all(|&index| index < it.table.columns.len());
        match serde_json::from_slice(text).ok().filter(is_sound) {
            _ if format > Some(FORMAT.into()) => {
                Err(Error::failed("it was written by a later cartage").hint("upgrade cartage"))
            }
            manifest => manifest.ok_or_else(|| Error::failed("its description of the table is damaged")),
        }
    }

    pub fn text(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default()
    }

    pub async fn read(store: &dyn Store, folder: &str) -> Result<Self> {
        let key = [folder, MANIFEST].concat();
        store
            .read_whole(&key)
            .await
            .and_then(|text| Self::parse(&text))
            .map_err(|error| error.at(store.address().root + &key))
    }

    pub fn check(&self, files: usize) -> Result<()> {
        match self.parts {
            _ if self.is_open => Err(Error::failed("the dump was never finished").hint("run its copy again")),
            Some(parts) if parts != files => {
                Err(Error::failed(format!("the dump was written in {parts} parts, and has {files}"))
                    .hint(format!("restore it, or delete its {MANIFEST} to read what is there")))
            }
            _ => Ok(()),
        }
    }
}

pub struct Dump {
    pub(super) place: Place,
}

impl Dump {
    pub fn new(place: Place) -> Self {
        Self { place }
    }

    /// The format that the name of its one file asks for, if it is one file.
    pub fn file_format(&self) -> Option<Format> {
        Format::of_name(self.place.file.as_ref()?)
    }

    /// Other tools pass over a folder that starts with `_` or `.`, and so do we.
    fn folder(&self, table: &Table) -> Arc<dyn Store> {
        let name = utf8_percent_encode(&table.label(), FOLDER_ESCAPES).to_string();
        let name =
            name.strip_prefix(['_', '.']).map_or(name.clone(), |rest| format!("%{:02X}{rest}", name.as_bytes()[0]));
        self.place.store.beneath(&format!("{name}/"))
    }

    async fn parts(&self, table: &Table) -> Result<Vec<String>> {
        let entries = Place { store: self.folder(table), file: None, parent: None }.entries().await?;
        Ok(entries.into_iter().map(|entry| entry.key).filter(|key| key != MANIFEST).collect())
    }

    /// Whether writing the table would replace anything. It fails if that is not a dump of ours.
    pub async fn is_taken(&self, table: &Table) -> Result<bool> {
        if let Some(file) = &self.place.file {
            return Ok(self.place.store.stat(file).await?.is_some());
        }
        let (folder, has_parts) = (self.folder(table), !self.parts(table).await?.is_empty());
        match has_parts && folder.stat(MANIFEST).await?.is_none() {
            true => Err(Error::usage("it holds files that cartage did not write")
                .at(folder.address().root)
                .hint("name a new folder")),
            false => Ok(has_parts),
        }
    }

    async fn write_manifest(&self, table: &Table, is_open: bool, parts: Option<usize>) -> Result<()> {
        let manifest = Manifest { is_open, parts, ..Manifest::new(table) };
        proven::put_bytes(&*self.folder(table), MANIFEST, manifest.text().into(), &Condition::Any).await.map(drop)
    }

    pub async fn open(&self, table: &Table) -> Result<()> {
        if self.place.file.is_some() { Ok(()) } else { self.write_manifest(table, true, None).await }
    }

    /// For a folder that can be read at any time, and that people may edit.
    pub async fn describe_loosely(&self, table: &Table) -> Result<()> {
        self.write_manifest(table, false, None).await
    }

    /// Writes a part, or the one file.
    pub async fn put(&self, table: &Table, name: &str, content: File, may_replace: bool) -> Result<()> {
        let (store, key) =
            self.place.file.as_ref().map_or((self.folder(table), name), |file| (self.place.store.clone(), file));
        let condition = if may_replace || self.place.file.is_none() { Condition::Any } else { Condition::Absent };
        proven::put_file(&store, key, content, &condition)
            .await
            .map(drop)
            .map_err(|error| error.at(store.address().root + key))
    }

    /// Returns how many parts are left.
    pub async fn remove_parts(&self, table: &Table, is_stale: impl Fn(&str) -> bool) -> Result<usize> {
        let (stale, kept): (Vec<_>, Vec<_>) = self.parts(table).await?.into_iter().partition(|name| is_stale(name));
        for name in stale {
            self.folder(table).delete(&name).await?;
        }
        Ok(kept.len())
    }

    /// Keeps the parts whose names start with `prefix`, and says that they are all.
    pub async fn close(&self, table: &Table, prefix: &str) -> Result<()> {
        if self.place.file.is_some() {
            return Ok(());
        }
        let parts = self.remove_parts(table, |name| !name.starts_with(prefix)).await?;
        self.write_manifest(table, false, Some(parts)).await
    }
}
