//! Follows the target's listing alongside the source's, holding one page at a time.
//!
//! It expects byte order but does not depend on it: disorder only leaves items unpaired, and each of those is
//! asked for by name, or written on condition that it is absent.

use std::sync::Arc;

use store::{Entry, PageStream, Position, Result, Store};

use crate::{
    kind::{Item, Seen},
    places::describe,
    scan::{next_page, prefetched},
};

pub(super) struct TargetListing {
    target: Arc<dyn Store>,
    pages: PageStream,
    /// Whether entries with no source matter. If not, long runs of them are jumped over.
    pub wants_strays: bool,
    /// Entries beyond the source's current page.
    ahead: Vec<Entry>,
    /// Where the page that `ahead` came from starts, and where the next does.
    current: Position,
    next: Option<Position>,
    /// The last key of the latest page, if nothing in that page was paired.
    idle_at: Option<String>,
    /// Whether `ahead` has been held against the source's current page.
    is_settled: bool,
}

impl TargetListing {
    pub fn new(target: Arc<dyn Store>, from: Position, wants_strays: bool) -> Self {
        let pages = prefetched(target.list(from.clone()));
        Self {
            target,
            pages,
            wants_strays,
            ahead: Vec::new(),
            current: from.clone(),
            next: Some(from),
            idle_at: None,
            is_settled: false,
        }
    }

    pub fn resume_position(&self) -> Position {
        self.next.as_ref().filter(|_| self.ahead.is_empty()).unwrap_or(&self.current).clone()
    }

    pub fn ahead(&self) -> &[Entry] {
        &self.ahead
    }

    /// Pairs one more stretch of the target with `items`, which are sorted, and returns its entries that have no source.
    /// Returns `None` once the target has caught up.
    pub async fn pair(&mut self, items: &mut [Item]) -> Result<Option<Vec<Entry>>> {
        let Some(last) = items.last().map(|item| item.entry.key.clone()) else { return Ok(None) };
        if self.is_settled {
            if !self.ahead.is_empty() || self.next.is_none() {
                self.is_settled = false;
                return Ok(None);
            }
            self.jump_towards(items);
            self.pull().await?;
        }
        self.is_settled = true;
        let mut strays = Vec::new();
        let entries = std::mem::take(&mut self.ahead);
        let count = entries.len();
        for entry in entries {
            match items.binary_search_by(|item| item.entry.key.cmp(&entry.key)) {
                Ok(index) => items[index].target = Seen::Found(entry),
                Err(_) if entry.key > last => self.ahead.push(entry),
                Err(_) => strays.push(entry),
            }
        }
        self.idle_at = strays.last().filter(|_| strays.len() == count).map(|entry| entry.key.clone());
        Ok(Some(strays))
    }

    /// What is left once the source has ended, a page at a time.
    pub async fn next_strays(&mut self) -> Result<Option<Vec<Entry>>> {
        while self.wants_strays && self.ahead.is_empty() && self.next.is_some() {
            self.pull().await?;
        }
        Ok(Some(std::mem::take(&mut self.ahead)).filter(|strays| self.wants_strays && !strays.is_empty()))
    }

    async fn pull(&mut self) -> Result<()> {
        let page = next_page(&mut self.pages).await;
        let page = page.map_err(|error| error.at(format!("cannot list {}", describe(&self.target.address()))))?;
        self.current = std::mem::replace(&mut self.next, page.next).unwrap_or_default();
        self.ahead = page.entries;
        self.ahead.retain(|entry| !entry.key.is_empty());
        Ok(())
    }

    /// Copying a few objects into a vast prefix must not list all of it.
    fn jump_towards(&mut self, items: &[Item]) {
        let Some(at) = self.idle_at.take().filter(|_| !self.wants_strays) else { return };
        let Some(wanted) = items.get(items.partition_point(|item| item.entry.key <= at)) else { return };
        // It lands just before the key, or before a file in the way of one of its folders.
        let key = &wanted.entry.key;
        let stop = key.match_indices('/').map(|(slash, _)| &key[..slash]).find(|folder| **folder > *at).unwrap_or(key);
        let mut before = String::from(stop);
        let lower = before
            .pop()
            .and_then(|last| char::from_u32(u32::from(last).checked_sub(1)?))
            .filter(char::is_ascii_alphanumeric);
        before.extend(lower.into_iter().flat_map(|lower| [lower, '~']));
        if before > at {
            let position = Position::After(before);
            (self.pages, self.next) = (prefetched(self.target.list(position.clone())), Some(position));
        }
    }
}
