//! Reports what differs, or puts it right.

use endpoint::Rows;
use job::Receipt;
use store::Result;

use super::{Case, recheck::Findings};
use crate::{
    Mend, Outcome, TableJob,
    copy::{Delivery, Manner},
    link::{Link, Side},
    tally::Tally,
};

/// Rows with one key on both sides are `different`, and any more are `missing` or `extra`.
pub(crate) fn report(link: &Link, case: &Case, tally: &mut Tally) {
    let (sources, targets) = (case.source.count(), case.target.count());
    if let Some((row, theirs)) = case.source.first().zip(case.target.first()) {
        let (names, reason) = link.differences(row, theirs);
        let receipt = tally.except(Outcome::Different, &link.name, link.show(Side::Source, row), &reason);
        (receipt.count, receipt.details[2]) = (sources.min(targets), names.join(", "));
    }
    for (outcome, side, bag, surplus) in [
        (Outcome::Missing, Side::Source, &case.source, sources > targets),
        (Outcome::Extra, Side::Target, &case.target, targets > sources),
    ] {
        if let Some(row) = bag.first().filter(|_| surplus) {
            tally.except(outcome, &link.name, link.show(side, row), "").count = sources.abs_diff(targets);
        }
    }
}

impl TableJob {
    pub(super) async fn settle(
        &self,
        link: &Link,
        mend: Mend,
        Findings { changing, differing, .. }: Findings,
        place: &str,
    ) -> Result<Vec<Receipt>> {
        let mut tally = Tally::default();
        for case in changing {
            let shown = case
                .source
                .first()
                .map(|row| link.show(Side::Source, row))
                .or(case.target.first().map(|row| link.show(Side::Target, row)));
            tally.except(Outcome::Changing, &link.name, shown.unwrap_or_default(), "");
        }
        let is_mended =
            |case: &Case| mend == Mend::RowsAndExtras || mend != Mend::Nothing && case.source.first().is_some();
        let (mended, left): (Vec<_>, Vec<_>) = differing.into_iter().partition(is_mended);
        // Rows that only the target has are no concern of a copy.
        left.iter().filter(|_| self.copying().is_none()).for_each(|case| report(link, case, &mut tally));
        let mut receipts = tally.into_receipts(&link.name, place);
        if !mended.is_empty() {
            let place = format!("{place}-mended");
            receipts.extend(match link.is_keyed() {
                true => self.retry.run(|| self.mend(link, mend, &mended, &place)).await?,
                // If its commit is in doubt, to write the same rows again could double them.
                false => self.mend(link, mend, &mended, &place).await?,
            });
        }
        Ok(receipts)
    }

    /// It reads the source once more behind the gate, so that it cannot undo what a follower has applied.
    async fn mend(&self, link: &Link, mend: Mend, cases: &[Case], place: &str) -> Result<Vec<Receipt>> {
        let mut pass = self.pass(self.followers().await?, true).await?;
        let fresh = if link.is_keyed() { self.look(link, Side::Source, &Vec::from_iter(cases)).await? } else { None };
        let mut delivery = Delivery::new(link, if mend == Mend::AsCopy { Outcome::Copied } else { Outcome::Repaired });
        let (mut rows, mut gone) = (Rows::default(), Rows::default());
        for (index, case) in cases.iter().enumerate() {
            let source = fresh.as_ref().map_or(&case.source, |bags| &bags[index]);
            source.rows().for_each(|row| rows.push(row));
            for row in case.target.rows().filter(|_| source.first().is_none() && mend == Mend::RowsAndExtras) {
                if link.is_keyed() {
                    link.put_key(Side::Target, Side::Target, row, &mut gone)
                } else {
                    gone.push(row)
                }
                delivery.tally.except(Outcome::Deleted, &link.name, link.show(Side::Target, row), "");
            }
        }
        pass.writer.delete(&link.target, &link.key, &gone).await?;
        delivery.write(&mut *pass.writer, &rows, Manner::Replace).await?;
        let receipts = self.keep_problems(delivery, place).await?;
        pass.commit().await.map(|()| receipts)
    }
}
