//! Writes rows of the source into a database, and accounts for each.

use std::collections::HashMap;

use endpoint::{Dump, Encoder, Format, Place, Refusal, Rows, Writer};
use store::Result;

use crate::{
    Outcome, TableJob,
    link::{Link, Side},
    tally::Tally,
};

const PROBLEMS: &str = "problems/";

/// What is done about rows that the target has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Manner {
    /// There should be none, so they are only looked for if a write is refused.
    Fresh,
    Careful,
    Replace,
}

pub(crate) struct Delivery<'a> {
    pub link: &'a Link,
    /// That of a row that is written.
    pub outcome: Outcome,
    pub tally: Tally,
    /// Those that failed, and why.
    refused: Option<Encoder>,
    pub counts: [u64; 2],
}

impl<'a> Delivery<'a> {
    pub fn new(link: &'a Link, outcome: Outcome) -> Self {
        Self { link, outcome, tally: Tally::default(), refused: None, counts: [0; 2] }
    }

    pub fn refuse(&mut self, rows: &Rows, refusals: impl IntoIterator<Item = Refusal>) -> Result<()> {
        let mut refusals = refusals.into_iter().peekable();
        if refusals.peek().is_none() {
            return Ok(());
        }
        let (table, kept) = self.link.problem_table();
        let file = match &mut self.refused {
            Some(file) => file,
            none => none.insert(Encoder::new(Format::JsonLines, &table)?),
        };
        for (index, reason) in refusals {
            let row = rows.get(index);
            file.write_row(endpoint::Row(&row.pick(&kept)), Some(&reason))?;
            self.tally.except(Outcome::Failed, &self.link.name, self.link.show(Side::Source, row), &reason).size =
                row.0.len() as u64;
            self.counts[1] += 1;
        }
        Ok(())
    }

    /// Counts all of `rows` as written but those that were refused. `origins` are their places among the source's.
    pub fn settle(&mut self, source: &Rows, origins: &[usize], refusals: Vec<Refusal>) -> Result<()> {
        let size = |index: usize| source.get(origins[index]).0.len();
        let bytes =
            (0..origins.len()).map(size).sum::<usize>() - refusals.iter().map(|(index, _)| size(*index)).sum::<usize>();
        let written = (origins.len() - refusals.len()) as u64;
        self.tally.count(self.outcome, written, bytes);
        self.counts[0] += written;
        self.refuse(source, refusals.into_iter().map(|(index, reason)| (origins[index], reason)))
    }

    pub async fn write(&mut self, writer: &mut dyn Writer, source: &Rows, manner: Manner) -> Result<()> {
        let (link, converted) = (self.link, self.link.convert(source));
        self.refuse(source, converted.refusals)?;
        self.tally.count(Outcome::Skipped, converted.filtered.len() as u64, 0);
        self.tally.count(Outcome::Deleted, converted.deletions.len() as u64, 0);
        if manner == Manner::Replace && link.is_keyed() {
            // A row that no longer passes the filter must not stay as it was.
            let mut keys = Rows::default();
            converted
                .deletions
                .iter()
                .chain(&converted.filtered)
                .for_each(|&index| link.put_key(Side::Source, Side::Target, source.get(index), &mut keys));
            writer.delete(&link.target, &link.key, &keys).await?;
            let refusals = writer.replace(&link.target, &link.key, &converted.rows).await?;
            return self.settle(source, &converted.origins, refusals);
        }
        let (mut rows, mut origins) = (converted.rows, converted.origins);
        if manner == Manner::Careful && link.is_keyed() {
            let is_absent = self.account_for_existing(writer, source, &origins).await?;
            rows = std::borrow::Cow::Owned(
                rows.iter().zip(&is_absent).filter(|(_, is_absent)| **is_absent).map(|(row, _)| row).collect(),
            );
            origins = origins
                .into_iter()
                .zip(is_absent)
                .filter(|(_, is_absent)| *is_absent)
                .map(|(origin, _)| origin)
                .collect();
        }
        let mut refusals = writer.insert(&link.target, &rows).await?;
        if link.is_keyed() && !refusals.is_empty() {
            refusals.sort();
            let refused: Vec<_> = refusals.iter().map(|(index, _)| origins[*index]).collect();
            let is_absent = self.account_for_existing(writer, source, &refused).await?;
            let (failed, there): (Vec<_>, Vec<_>) =
                refused.into_iter().zip(refusals).zip(is_absent).partition(|(_, is_absent)| *is_absent);
            origins.retain(|origin| there.binary_search_by_key(origin, |((origin, _), _)| *origin).is_err());
            refusals = failed
                .into_iter()
                .map(|((origin, (_, reason)), _)| (origins.partition_point(|it| *it < origin), reason))
                .collect();
        }
        self.settle(source, &origins, refusals)
    }

    /// Each of these rows whose key the target has is `present` or a `conflict`. Returns for each whether it has not.
    async fn account_for_existing(
        &mut self,
        writer: &mut dyn Writer,
        source: &Rows,
        indexes: &[usize],
    ) -> Result<Vec<bool>> {
        let (link, mut keys) = (self.link, Rows::default());
        indexes.iter().for_each(|&index| link.put_key(Side::Source, Side::Target, source.get(index), &mut keys));
        let existing = writer.fetch(&link.target, &link.key, &keys).await?;
        let existing: HashMap<_, _> = existing.iter().map(|row| (link.identity(Side::Target, row), row)).collect();
        let is_absent = |&index: &usize| {
            let row = source.get(index);
            let Some(&theirs) = existing.get(&link.identity(Side::Source, row)) else { return true };
            match link.is_same(row, theirs) {
                true => self.tally.count(Outcome::Present, 1, row.0.len()),
                false => {
                    let (names, reason) = link.differences(row, theirs);
                    let reason = format!("the target has a row with this key, which {reason}; --overwrite replaces it");
                    self.tally.except(Outcome::Conflict, &link.name, link.show(Side::Source, row), &reason).details
                        [2] = names.join(", ");
                }
            }
            false
        };
        Ok(indexes.iter().map(is_absent).collect())
    }
}

impl TableJob {
    /// Makes the refused rows durable, which must come before the commit that passes them by. To write the same `place`
    /// again replaces them.
    pub(crate) async fn keep_problems(&self, delivery: Delivery<'_>, place: &str) -> Result<Vec<job::Receipt>> {
        if let Some(file) = delivery.refused {
            let (dump, (table, _)) = (
                Dump::new(Place { store: self.folder.beneath(PROBLEMS), file: None, parent: None }),
                delivery.link.problem_table(),
            );
            dump.describe_loosely(&table).await?;
            dump.put(&table, &format!("{place}.jsonl"), file.finish()?, true).await?;
        }
        Ok(delivery.tally.into_receipts(&delivery.link.name, place))
    }

    pub(crate) async fn forget_problems(&self) -> Result<()> {
        crate::plan::empty(&*self.folder, PROBLEMS).await
    }
}
