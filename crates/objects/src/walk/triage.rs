//! Records the items whose outcome the listings and the receipts make plain, and spawns batches for the rest.

use job::{Amount, Commit};
use store::{MIB, Nature, Obstacle, Result, is_reserved, local::Local};

use super::Walk;
use crate::{
    Origin, Purpose,
    kind::{Item, Seen, Work},
    record::{Outcome, Record},
    verify, watch,
};

const BATCH_BYTES: u64 = 4096 * MIB;

impl Walk<'_> {
    pub(super) async fn triage(&self, mut items: Vec<Item>) -> Result<Commit> {
        items.retain(|item| self.job.filter.admits(&item.entry));
        if self.is_copy() || self.task.swept_pass().is_some() {
            self.add_priors(&mut items).await?;
        }
        if self.origin.drive.as_ref().is_some_and(|drive| drive.is_spinning()) {
            items.sort_by_key(|item| Local::place_of(&item.entry.version));
        }
        // A stream that is cut into segments is no item itself.
        let width =
            if self.job.purpose.copy_options().segments.is_some() { 0 } else { self.job.targets().len() as u64 };
        let found_bytes: u64 = items.iter().filter_map(|item| item.entry.size).sum();
        let batch_bytes = self.task.batch_bytes(width * found_bytes).min(BATCH_BYTES);
        let (mut commit, mut batch, mut amount) = (Commit::default(), Vec::new(), Amount::default());
        for mut item in items {
            // A plan goes on listing what has since been released.
            if self.origin.planned.is_some() && item.prior.as_ref().is_some_and(|it| it.outcome == Outcome::Released) {
                commit.record(self.origin.receipt(self.check_released(&item).await?, &item.entry.key));
                continue;
            }
            if let Some(record) = self.plain_outcome(&mut item).or_else(|| self.unsettled(&item)) {
                commit.record(self.origin.receipt(record.inheriting(item.prior.as_deref()), &item.entry.key));
                continue;
            }
            amount += Amount { items: width, bytes: width * item.entry.size.unwrap_or_default() };
            batch.push(item);
            if amount.bytes >= batch_bytes {
                commit.spawn(
                    &Work::Batch { origin: self.index, items: std::mem::take(&mut batch) },
                    std::mem::take(&mut amount),
                )?;
            }
        }
        if !batch.is_empty() {
            commit.spawn(&Work::Batch { origin: self.index, items: batch }, amount)?;
        }
        Ok(commit)
    }

    async fn add_priors(&self, items: &mut [Item]) -> Result<()> {
        for (index, places) in self.job.targets().iter().enumerate() {
            let origin: &Origin = &places.origins[self.index];
            let keys: Vec<_> = items.iter().map(|item| origin.target_key(&item.entry.key)).collect();
            for (item, receipt) in items.iter_mut().zip(self.task.history().find(&origin.label, &keys).await?) {
                let mut prior =
                    receipt.and_then(|receipt| origin.record(receipt, self.task.swept_pass())).map(Box::new);
                // What another transform made is still this job's to replace, but proves nothing.
                let transform = origin.transform_for(&item.entry.key).map(|transform| transform.label());
                if let Some(prior) =
                    prior.as_mut().filter(|prior| prior.transformed.as_ref().map(|it| &it.by) != transform.as_ref())
                {
                    prior.target_proof.clear();
                }
                if index == 0 {
                    item.prior = prior;
                    continue;
                }
                // What appears where a source was deleted is another item, for every target.
                let was_released = item.prior.as_ref().is_some_and(|main| main.outcome == Outcome::Released);
                prior.iter_mut().for_each(|prior| prior.written &= !was_released);
                item.replica_priors.push(prior);
            }
        }
        Ok(())
    }

    /// With the source gone, all that can be checked is that each copy is still the one that was proven.
    async fn check_released(&self, item: &Item) -> Result<Record> {
        let released = item.prior.as_deref().cloned().unwrap_or_default();
        let priors = std::iter::once(&item.prior).chain(&item.replica_priors);
        for (index, (places, prior)) in self.job.targets().iter().zip(priors).enumerate() {
            let holds = |copy: &store::Entry| {
                prior
                    .as_ref()
                    .is_some_and(|it| copy.version == it.target_version && copy.size == Some(it.target_size()))
            };
            let key = places.origins[self.index].target_key(&item.entry.key);
            let is_listed = index == 0 && matches!(&item.target, Seen::Found(found) if holds(found));
            if !is_listed && !places.target.stat(&key).await?.is_some_and(|copy| holds(&copy.entry)) {
                let reason = "its source was released, and its copy has since been deleted or changed".into();
                return Ok(Record { outcome: Outcome::Failed, reason, ..released });
            }
        }
        Ok(released)
    }

    fn unsettled(&self, item: &Item) -> Option<Record> {
        let settle = self.job.purpose.copy_options().settle.filter(|_| self.origin.source.nature().is_tree())?;
        watch::unsettled(&item.entry, item.prior.as_deref(), settle)
    }

    fn plain_outcome(&self, item: &mut Item) -> Option<Record> {
        let (entry, only_in_target) = (&item.entry, matches!(item.target, Seen::OnlyInTarget));
        let skip = |why| Some(Record::plain(Outcome::Skipped, why, entry));
        let is_job_file =
            self.job_files[usize::from(only_in_target)].as_ref().is_some_and(|folder| entry.key.starts_with(folder));
        let is_planned = self.origin.planned.is_some();
        match (&entry.obstacle, &item.target, &self.job.purpose) {
            _ if is_job_file => skip("a file of this job's own folder"),
            _ if is_reserved(&entry.key) && !only_in_target => skip("a temporary file of cartage's"),
            _ if entry.key.is_empty() => {
                Some(Record::plain(Outcome::Failed, "it has content, yet its name is the prefix itself", entry))
            }
            (Some(Obstacle::NotData(_)), Seen::OnlyInTarget, _) => None,
            (Some(obstacle), ..) => Some(Record::blocked(obstacle, entry)),
            (None, Seen::Found(found), Purpose::Verify { deep }) => {
                let prior = item.prior.take().filter(|prior| prior.is_unreported && prior.still_holds(entry, found));
                prior.map(|prior| *prior).or_else(|| verify::from_listings(entry, found, *deep))
            }
            (None, Seen::Found(found), Purpose::Copy(options)) if item.replica_priors.is_empty() => {
                // Neither a plan nor a list shows the source as it is now. What was copied a moment ago is not asked for again.
                let holds = |prior: &Record| match self.origin.source.nature() {
                    _ if is_planned => prior.is_unreported && prior.holds_in(found),
                    Nature::Web if prior.is_unreported || options.settle.is_some() => prior.is_of(entry, found),
                    _ => prior.still_holds(entry, found),
                };
                item.prior.take_if(|prior| options.accepts(prior) && holds(prior)).map(|prior| prior.carried_forward())
            }
            _ => None,
        }
    }
}
