//! Finds `f` beside `f/g`. Both are legal in S3, but a store built on a file tree accepts both and then hides one.

use serde::{Deserialize, Serialize};
use store::Entry;

use crate::kind::{Item, Seen};

/// Names on either side that later keys may still have as a folder. Each is a prefix of the last key seen.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Clashes {
    files: Vec<String>,
}

fn folders_of(key: &str) -> impl Iterator<Item = &str> {
    key.match_indices('/').map(|(slash, _)| &key[..slash])
}

impl Clashes {
    /// `items` are sorted. The target's entries are those that have no source.
    pub fn mark_against_target(&mut self, items: &mut [Item], strays: &[Entry], ahead: &[Entry]) {
        for folder in strays.iter().chain(ahead).flat_map(|entry| folders_of(&entry.key)) {
            if let Ok(index) = items.binary_search_by(|item| item.entry.key.as_str().cmp(folder)) {
                items[index].clashes = true;
            }
        }
        let starts_an_item = |file: &&String| {
            items
                .get(items.partition_point(|item| item.entry.key < **file))
                .is_some_and(|item| item.entry.key.starts_with(*file))
        };
        self.files.extend(strays.iter().map(|entry| &entry.key).filter(starts_an_item).cloned());
    }

    pub fn mark_within_source(&mut self, items: &mut [Item], admitted: &[bool]) {
        let mut of_source: Vec<String> = Vec::new();
        for (item, &admitted) in items.iter_mut().zip(admitted) {
            let key = &item.entry.key;
            of_source.retain(|file| key.starts_with(file));
            let is_folder_of_key = |file: &String| key.strip_prefix(file).is_some_and(|rest| rest.starts_with('/'));
            item.clashes |= self.files.iter().chain(&of_source).any(is_folder_of_key);
            if !item.clashes && (admitted || matches!(item.target, Seen::Found(_))) && item.entry.obstacle.is_none() {
                of_source.push(key.clone());
            }
        }
        if let Some(last) = items.last() {
            self.files.retain(|file| last.entry.key.starts_with(file));
            self.files.append(&mut of_source);
        }
    }
}
