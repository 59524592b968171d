//! Writes a split, or a whole table, as one file.

use endpoint::{Encoder, Rows, Split};
use job::{Commit, Next, Receipt, Task};
use store::{Error, Result};

use super::Delivery;
use crate::{Outcome, TableJob, compare::Residue, feed::Feed, kind::end, link::Link, tally};

/// Starts the name of each part that one pass writes.
pub(super) fn prefix(tag: &str) -> String {
    format!("part-{tag}-")
}

struct Part<'a> {
    encoder: Encoder,
    delivery: Delivery<'a>,
}

impl Part<'_> {
    fn write(&mut self, rows: &Rows) -> Result<()> {
        let converted = self.delivery.link.convert(rows);
        self.delivery.refuse(rows, converted.refusals)?;
        self.delivery.tally.count(Outcome::Skipped, (converted.filtered.len() + converted.deletions.len()) as u64, 0);
        self.delivery.settle(rows, &converted.origins, self.encoder.write(&converted.rows)?)
    }
}

impl TableJob {
    pub(crate) async fn write_file(
        &self,
        task: &Task,
        table: usize,
        split: Option<Split>,
        number: u64,
        is_announced: bool,
    ) -> Result<Next> {
        let (_lane, link, mut commit) = (self.governor.lane().await?, self.link(table).await?, Commit::default());
        let receipts = self
            .retry
            .run(|| self.write_once(task, &link, &split, number))
            .await
            .map_err(|error| error.at(format!("table {}", link.name)))?;
        tally::record(&mut commit, receipts, is_announced.then_some(&mut 0));
        (!is_announced).then(|| commit.all_found());
        end(task, commit, Next::Done).await
    }

    async fn write_once(&self, task: &Task, link: &Link, split: &Option<Split>, number: u64) -> Result<Vec<Receipt>> {
        let (dump, options) =
            self.dump().zip(self.copying()).ok_or_else(|| Error::failed("internal fault: the target is not files"))?;
        let (format, layers, meter) = (dump.file_format().unwrap_or(options.format), self.backfilled(), task.meter());
        let mut part =
            Part { encoder: Encoder::new(format, &link.target)?, delivery: Delivery::new(link, Outcome::Copied) };
        let mut layered = Residue::new(&self.scratch);
        for (rank, layer) in layers.iter().enumerate() {
            let mut feed = match split {
                Some(split) => Feed::new(layer, &link.source, [split.clone()]),
                None => Feed::whole(layer, &link.source, self.tuning.split_rows()).await?,
            };
            while let Some(rows) = feed.next_paced(&self.governor).await? {
                meter.moved(rows.bytes().len() as u64);
                if layers.len() == 1 { part.write(&rows)? } else { layered.add_layer(link, rank, &rows)? }
            }
        }
        let mut rows = Rows::default();
        for case in layered.cases(layers.len())? {
            case?.source.rows().for_each(|row| rows.push(row));
            if rows.is_full() {
                part.write(&std::mem::take(&mut rows))?;
                tokio::task::yield_now().await;
            }
        }
        part.write(&rows)?;
        let name = format!("{}{number:08}.{}", prefix(&self.plan().await?.tag), format.ending());
        // An earlier run may have written the file, and died before it could say so.
        dump.put(&link.target, &name, part.encoder.finish()?, options.overwrite || task.is_resumed()).await?;
        self.keep_problems(part.delivery, task.id()).await
    }
}
