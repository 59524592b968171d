//! How rows end. Those that end well are counted together; each of the others gets a receipt of its own.

use std::collections::BTreeMap;

use job::{Amount, Commit, Receipt, Totals};

/// The details of a receipt.
pub const COLUMNS: &[&str] = &["table", "row", "columns"];
const MAX_KEY_BYTES: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Copied,
    Present,
    Applied,
    Deleted,
    Skipped,
    Conflict,
    Same,
    /// Both sides kept changing while it was compared.
    Changing,
    Repaired,
    Missing,
    Extra,
    Different,
    Failed,
}

impl Outcome {
    pub const NAMES: [&str; 13] = [
        "copied",
        "present",
        "applied",
        "deleted",
        "skipped",
        "conflict",
        "same",
        "changing",
        "repaired",
        "missing",
        "extra",
        "different",
        job::FAILED,
    ];
    pub const PROBLEMS: [Self; 5] = [Self::Conflict, Self::Missing, Self::Extra, Self::Different, Self::Failed];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

/// What a comparison found, in percent. Neither is 100 unless it is exactly.
#[derive(Clone, Copy, Debug)]
pub struct Scores {
    /// Of the source's rows, those that the target has.
    pub completeness: f64,
    /// Of those, the ones that are the same.
    pub correctness: f64,
}

impl Scores {
    pub fn of(totals: &Totals) -> Self {
        let count =
            |outcomes: &[Outcome]| outcomes.iter().map(|outcome| u128::from(totals.items(outcome.name()))).sum();
        let percent = |good: u128, bad: u128| {
            (good * 1_000_000).checked_div(good + bad).map_or(100.0, |parts| parts as f64 / 1e4)
        };
        let (same, different) = (count(&[Outcome::Same, Outcome::Repaired]), count(&[Outcome::Different]));
        Self {
            completeness: percent(same + different, count(&[Outcome::Missing, Outcome::Failed])),
            correctness: percent(same, different),
        }
    }
}

#[derive(Default)]
pub(crate) struct Tally {
    counts: BTreeMap<Outcome, Amount>,
    exceptions: Vec<Receipt>,
}

impl Tally {
    pub fn count(&mut self, outcome: Outcome, rows: u64, bytes: usize) {
        if rows > 0 {
            *self.counts.entry(outcome).or_default() += Amount { items: rows, bytes: bytes as u64 };
        }
    }

    /// `row` shows its key.
    pub fn except(&mut self, outcome: Outcome, table: &str, mut row: String, reason: &str) -> &mut Receipt {
        // It must still tell two rows apart.
        if row.len() > MAX_KEY_BYTES {
            row = format!(
                "{}… {:016x}",
                &row[..row.floor_char_boundary(MAX_KEY_BYTES)],
                xxhash_rust::xxh3::xxh3_64(row.as_bytes())
            );
        }
        let (key, details) = (format!("{table} {row}"), vec![table.into(), row, String::new()]);
        self.exceptions.push_mut(Receipt {
            key,
            outcome: outcome.name().into(),
            reason: reason.into(),
            count: 1,
            details,
            ..Receipt::default()
        })
    }

    pub fn exceptions(&self) -> usize {
        self.exceptions.len()
    }

    /// `place` tells these rows from every other batch of the job.
    pub fn into_receipts(self, table: &str, place: &str) -> Vec<Receipt> {
        let counted = self.counts.into_iter().map(|(outcome, Amount { items, bytes })| Receipt {
            key: format!("{table} {} in batch {place}", outcome.name()),
            outcome: outcome.name().into(),
            count: items,
            size: bytes,
            details: vec![table.into(), String::new(), String::new()],
            ..Receipt::default()
        });
        // Rows with no key can look alike, and so can those of a file.
        let mut seen = BTreeMap::<String, u32>::new();
        let told_apart = self.exceptions.into_iter().map(|mut receipt| {
            let times = seen.entry(receipt.key.clone()).or_default();
            *times += 1;
            receipt.source = format!("batch {place}.{times}");
            receipt
        });
        counted.chain(told_apart).collect()
    }
}

/// Adds receipts to a commit. Those of rows that a spawn announced take slots, counted by `slot`.
pub(crate) fn record(commit: &mut Commit, receipts: Vec<Receipt>, mut slot: Option<&mut u32>) {
    for receipt in receipts {
        match slot.as_deref_mut().filter(|_| receipt.outcome != Outcome::Extra.name()) {
            // Slot 0 holds the task's checkpoint.
            Some(slot) => commit.settle((*slot += 1, *slot).1, receipt),
            None => commit.record(receipt),
        };
    }
    commit.excuse();
}
