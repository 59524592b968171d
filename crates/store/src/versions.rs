//! The histories that some buckets keep of their objects.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{Entry, Result, Source};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub entry: Entry,
    pub id: String,
    pub is_delete_marker: bool,
    pub is_latest: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Versioning {
    /// A write or a deletion keeps the version before it.
    pub is_enabled: bool,
    /// It is enabled, or once was.
    pub has_history: bool,
}

/// Where a listing of versions goes on: after this version of this key, or after the whole key if the id is empty.
pub type VersionMarker = (String, String);

#[derive(Debug, Default)]
pub struct VersionPage {
    /// By key, and newest first.
    pub versions: Vec<Version>,
    pub next: Option<VersionMarker>,
}

#[async_trait]
pub trait Versions: Send + Sync {
    async fn versioning(&self) -> Result<Versioning>;

    /// One page of the versions of the keys that start with `stem`.
    async fn page(&self, stem: &str, after: Option<&VersionMarker>) -> Result<VersionPage>;

    /// The store as if every key were at this version.
    fn at(&self, id: &str) -> Arc<dyn Source>;

    /// Only for taking back a write of our own. A source is never deleted by version.
    async fn remove(&self, key: &str, id: &str) -> Result<()>;

    /// Takes back the delete markers that hide any version but `deleted`, and says whether there were any.
    async fn uncover_unless(&self, key: &str, deleted: &str) -> Result<bool> {
        let mut history = self.history(key).await?;
        let hidden = history.iter().rposition(|version| !version.is_delete_marker);
        let Some(hidden) = hidden.filter(|&index| history[index].entry.version != deleted) else { return Ok(false) };
        let markers = history.split_off(hidden + 1);
        for marker in &markers {
            self.remove(key, &marker.id).await?;
        }
        Ok(!markers.is_empty())
    }

    /// All versions of one key, oldest first.
    async fn history(&self, key: &str) -> Result<Vec<Version>> {
        let (mut history, mut after) = (Vec::new(), None);
        loop {
            let page = self.page(key, after.as_ref()).await?;
            let is_past = page.versions.iter().any(|version| version.entry.key != key);
            history.extend(page.versions.into_iter().filter(|version| version.entry.key == key));
            after = page.next.filter(|_| !is_past);
            if after.is_none() {
                return Ok(oldest_first(history));
            }
        }
    }
}

/// Some stores list a key's delete markers apart from its versions, so their times must settle the order.
pub fn oldest_first(mut listed: Vec<Version>) -> Vec<Version> {
    listed.reverse();
    listed.sort_by_key(|version| (version.is_latest, version.entry.modified));
    listed
}
