//! Receipts, their totals, and the sorted Parquet files that keep each item's latest one.

mod compact;
mod files;
mod problems;

use std::{collections::BTreeMap, ops::AddAssign};

use serde::{Deserialize, Serialize};

pub(crate) use compact::{compact, forget, merge};
pub(crate) use files::ReceiptFile;
pub use files::Receipts;
pub use problems::Problem;

/// The one outcome that the engine knows: too many of these stop a job.
pub const FAILED: &str = "failed";
const MAX_CAUSES: usize = 200;

/// How one item, or one range of items, ended. Text that does not apply is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub key: String,
    /// Where the item came from. With the key, it identifies the item.
    pub source: String,
    pub outcome: String,
    /// Leaves out the key, so that equal causes can be counted together.
    pub reason: String,
    pub count: u64,
    pub size: u64,
    /// In the order of [`crate::Kind::columns`].
    pub details: Vec<String>,
    /// The engine fills in the rest.
    #[serde(skip)]
    pub stamp: Stamp,
    pub time_micros: i64,
}

/// Who wrote a receipt. The journal keeps this once for each segment or entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub pass: u32,
    pub attempt: u32,
    pub task: std::sync::Arc<str>,
    pub worker: std::sync::Arc<str>,
}

impl Receipt {
    pub fn amount(&self) -> Amount {
        Amount { items: self.count, bytes: self.size }
    }

    fn identity(&self) -> (&str, &str) {
        (&self.key, &self.source)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub items: u64,
    pub bytes: u64,
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.items += other.items;
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub outcome: String,
    pub reason: String,
    pub items: u64,
    /// The key of the first item with this cause.
    pub example: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub outcomes: BTreeMap<String, Amount>,
    /// The first few hundred distinct reasons.
    causes: Vec<Cause>,
}

impl Totals {
    pub fn add(&mut self, receipt: &Receipt) {
        match self.outcomes.get_mut(&receipt.outcome) {
            Some(amount) => *amount += receipt.amount(),
            None => drop(self.outcomes.insert(receipt.outcome.clone(), receipt.amount())),
        }
        if !receipt.reason.is_empty() {
            self.add_cause(&receipt.outcome, &receipt.reason, receipt.count, &receipt.key);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other
            .outcomes
            .iter()
            .for_each(|(outcome, &amount)| *self.outcomes.entry(outcome.clone()).or_default() += amount);
        other
            .causes
            .iter()
            .for_each(|cause| self.add_cause(&cause.outcome, &cause.reason, cause.items, &cause.example));
    }

    fn add_cause(&mut self, outcome: &str, reason: &str, items: u64, example: &str) {
        let has_room = self.causes.len() < MAX_CAUSES;
        match self.causes.iter_mut().find(|cause| cause.reason == reason && cause.outcome == outcome) {
            Some(cause) => cause.items += items,
            None if has_room => self.causes.push(Cause {
                outcome: outcome.into(),
                reason: reason.into(),
                items,
                example: example.into(),
            }),
            None => {}
        }
    }

    pub fn amount(&self) -> Amount {
        let mut all = Amount::default();
        self.outcomes.values().for_each(|&amount| all += amount);
        all
    }

    pub fn items(&self, outcome: &str) -> u64 {
        self.outcomes.get(outcome).map_or(0, |amount| amount.items)
    }

    /// Most common first.
    pub fn causes(&self) -> Vec<&Cause> {
        let mut causes: Vec<_> = self.causes.iter().collect();
        causes.sort_by_key(|cause| std::cmp::Reverse(cause.items));
        causes
    }
}
