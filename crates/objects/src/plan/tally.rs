//! A plan's objects and bytes, counted every way.

use job::{Amount, Receipt, Totals};
use serde::{Deserialize, Serialize};
use store::{Entry, MIB, Time};

use super::files::class_name;

const MAX_PREFIXES: usize = 1000;
const AGES: [(i64, &str); 5] = [
    (30, "under 30 days"),
    (90, "30 to 90 days"),
    (365, "90 days to a year"),
    (3 * 365, "1 to 3 years"),
    (i64::MAX, "over 3 years"),
];
const SIZES: [(u64, &str); 5] = [
    (128 << 10, "under 128 KiB"),
    (8 * MIB, "128 KiB to 8 MiB"),
    (1024 * MIB, "8 MiB to 1 GiB"),
    (100 * 1024 * MIB, "1 to 100 GiB"),
    (u64::MAX, "over 100 GiB"),
];

#[derive(Clone, Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    #[serde(flatten)]
    pub amount: Amount,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    pub all: Amount,
    /// By the first folder in the target. Past a thousand of them, the rest are counted together.
    pub by_prefix: Vec<Group>,
    pub by_age: Vec<Group>,
    pub by_size: Vec<Group>,
    pub by_class: Vec<Group>,
    pub by_target_class: Vec<Group>,
    pub old_versions: Amount,
    pub locked: Amount,
    /// How many objects were looked at singly. Without an inventory, `locked` is scaled up from them.
    pub sampled: u64,
    pub locked_is_estimate: bool,
    /// What offers no usable checksum, and so will be read twice. It is scaled up from the sample.
    pub second_read: Amount,
    /// Each item is `planned`, `skipped` or a `problem`, the last two with their causes.
    pub outcomes: Totals,
}

/// Keys come in order, so the group is usually the last.
fn add_to(groups: &mut Vec<Group>, name: &str, amount: Amount) {
    match groups.iter_mut().rev().take(64).find(|group| group.name == name) {
        Some(group) => group.amount += amount,
        None => groups.push(Group { name: name.into(), amount }),
    }
}

impl Tally {
    pub(super) fn new() -> Self {
        let groups =
            |names: &[&str]| names.iter().map(|&name| Group { name: name.into(), amount: Amount::default() }).collect();
        Self {
            by_prefix: groups(&["(top level)"]),
            by_age: groups(&AGES.map(|age| age.1)),
            by_size: groups(&SIZES.map(|size| size.1)),
            ..Self::default()
        }
    }

    /// `last_used` is the later of its last change and its last access. `prefix` goes before its key in the target.
    pub(super) fn add(&mut self, prefix: &str, entry: &Entry, target_class: &str, last_used: Option<Time>, now: Time) {
        let amount = Amount { items: 1, bytes: entry.size.unwrap_or_default() };
        self.all += amount;
        let folder =
            if prefix.is_empty() { entry.key.find('/').map(|slash| &entry.key[..=slash]) } else { Some(prefix) };
        let has_room = self.by_prefix.len() <= MAX_PREFIXES;
        match folder {
            None => self.by_prefix[0].amount += amount,
            Some(folder) if has_room || self.by_prefix[MAX_PREFIXES].name == folder => {
                add_to(&mut self.by_prefix, folder, amount)
            }
            Some(_) => add_to(&mut self.by_prefix, "(others)", amount),
        }
        let days = last_used.map_or(0, |time| (now.seconds - time.seconds) / 86_400);
        self.by_age[AGES.partition_point(|(limit, _)| *limit <= days)].amount += amount;
        self.by_size[SIZES.partition_point(|(limit, _)| *limit <= amount.bytes).min(SIZES.len() - 1)].amount += amount;
        add_to(&mut self.by_class, class_name(&entry.class), amount);
        add_to(&mut self.by_target_class, class_name(target_class), amount);
    }

    pub(super) fn add_exception(&mut self, outcome: &str, reason: &str, entry: &Entry) {
        let (key, size) = (entry.key.clone(), entry.size.unwrap_or_default());
        self.outcomes.add(&Receipt {
            key,
            size,
            outcome: outcome.into(),
            reason: reason.into(),
            count: 1,
            ..Receipt::default()
        });
    }

    pub(super) fn finish(&mut self) {
        let exceptions = self.outcomes.amount();
        let planned = Amount { items: self.all.items - exceptions.items, bytes: self.all.bytes - exceptions.bytes };
        self.outcomes.outcomes.insert("planned".into(), planned);
        self.by_prefix.sort_by_key(|group| std::cmp::Reverse(group.amount.bytes));
        for groups in [&mut self.by_prefix, &mut self.by_age, &mut self.by_size] {
            groups.retain(|group| group.amount.items > 0);
        }
    }
}
