//! The backfill, from its first split to the indexes that follow the last.

mod deliver;
mod files;
mod fill;

use std::{collections::BTreeMap, time::Duration};

pub(crate) use deliver::{Delivery, Manner};
use endpoint::{Phase, START_OVER, Split, Splits};
pub(crate) use fill::Fill;
use job::{Amount, Commit, Next, Task};
use serde::{Deserialize, Serialize};
use store::{Error, Result, Store};

use crate::{
    Mend, TableJob,
    kind::{Work, end, saved, spawn},
    plan::{Planned, read_json, write_json},
};

const LOADED_FILE: &str = "loaded.json";
const IDLE_POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Completion {
    Indexes,
    /// They need every other table's key.
    ForeignKeys,
}

#[derive(Serialize, Deserialize)]
enum LoadStep {
    Layer(usize),
    /// The rows that were written to tables while those were read page by page.
    Recent,
    Complete(Completion),
    /// With the repairs that are done once its children are.
    Idle(BTreeMap<usize, u32>),
}

/// How far the backfill of a job that follows has come, for the follower and for a cutover.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Loaded {
    pub is_indexed: bool,
    /// By table, how many of the repairs that the follower asked for are done.
    pub repairs: BTreeMap<usize, u32>,
}

impl Loaded {
    /// `None` until every row has been copied once.
    pub async fn read(folder: &dyn Store) -> Result<Option<Self>> {
        read_json(folder, LOADED_FILE).await
    }
}

impl TableJob {
    pub(crate) async fn load(&self, task: &Task) -> Result<Next> {
        let (tables, mut commit) = (0..self.plan().await?.tables.len(), Commit::default());
        let is_reverse = self.is_reverse();
        // One file or one set of parts is written from all layers at once.
        let layers = if self.dump().is_some() { 1 } else { self.backfilled().len() };
        let next_step = match saved(task)?.unwrap_or(LoadStep::Layer(0)) {
            LoadStep::Layer(layer) => {
                tables
                    .filter(|_| !is_reverse)
                    .try_for_each(|table| spawn(&mut commit, &Work::Cut { table, layer }, None))?;
                if layer + 1 < layers { LoadStep::Layer(layer + 1) } else { LoadStep::Recent }
            }
            LoadStep::Recent => {
                for (table, planned) in self.plan().await?.tables.iter().enumerate() {
                    let Some(paging) = &planned.paging else { continue };
                    // Only by its key can the row be found that a newer one replaces.
                    self.build(table, Phase::Key).await?;
                    spawn(
                        &mut commit,
                        &Work::Fill(Fill { table, layer: 0, split: paging.last_split(), is_announced: false }),
                        None,
                    )?;
                }
                commit.all_found();
                LoadStep::Complete(Completion::Indexes)
            }
            LoadStep::Complete(step) => {
                if self.is_following() {
                    write_json(&*self.folder, LOADED_FILE, &Loaded::default()).await?;
                    // Until the follower has passed the backfill, rows of two ages may break a unique index.
                    self.await_own_follower().await?;
                }
                tables
                    .map(|table| Work::Complete { table, step })
                    .try_for_each(|work| commit.spawn(&work, Amount::default()).map(drop))?;
                match step {
                    _ if self.is_following() => LoadStep::Idle(BTreeMap::new()),
                    Completion::Indexes => LoadStep::Complete(Completion::ForeignKeys),
                    Completion::ForeignKeys => return end(task, commit, Next::Done).await,
                }
            }
            LoadStep::Idle(done) => return self.mend_what_was_skipped(task, done).await,
        };
        commit.checkpoint(0, 0, &next_step)?;
        end(task, commit, Next::AwaitChildren).await
    }

    async fn mend_what_was_skipped(&self, task: &Task, repairs: BTreeMap<usize, u32>) -> Result<Next> {
        let (loaded, mut commit) = (Loaded { is_indexed: true, repairs }, Commit::default());
        if Loaded::read(&*self.folder).await?.as_ref() != Some(&loaded) {
            write_json(&*self.folder, LOADED_FILE, &loaded).await?;
        }
        if self.is_over().await? {
            return Ok(Next::Done);
        }
        let state = match self.follower_state().await {
            Ok(state) if state.repairs != loaded.repairs => state,
            // If the target is out of reach, the follower says so.
            _ => return Ok(Next::WakeAfter(IDLE_POLL)),
        };
        let keeps_extras = self.ignores_deletes();
        let mend = if keeps_extras { Mend::Rows } else { Mend::RowsAndExtras };
        for (&table, _) in state.repairs.iter().filter(|(table, count)| loaded.repairs.get(table) != Some(count)) {
            spawn(&mut commit, &Work::Compare { table, mend }, None)?;
        }
        commit.checkpoint(0, 0, &LoadStep::Idle(state.repairs))?;
        end(task, commit, Next::AwaitChildren).await
    }

    pub(crate) async fn cut(&self, task: &Task, table: usize, layer: usize) -> Result<Next> {
        let (link, plan) = (self.link(table).await?, self.plan().await?);
        let Planned { is_fresh, paging, .. } = &plan.tables[table];
        let whole = match self.dump() {
            Some(dump) if dump.file_format().is_some() || self.backfilled().len() > 1 => {
                Some(Work::Write { table, split: None, number: 0, is_announced: false })
            }
            // The follower copies it, since it must know exactly which changes the copy has.
            None if !link.is_keyed() && self.is_following() => None,
            // Only by comparing can it be told which of its rows are there already.
            None if !link.is_keyed() && !is_fresh => Some(Work::Compare { table, mend: Mend::AsCopy }),
            _ => {
                let work = |split, number, is_announced| match self.dump() {
                    Some(_) => Work::Write { table, split: Some(split), number, is_announced },
                    None => Work::Fill(Fill { table, layer, split, is_announced }),
                };
                let find = |from| async {
                    match paging {
                        Some(paging) => Ok(paging.split(self.tuning.batch_rows, from)),
                        None => self.backfilled()[layer].split(&link.source, self.tuning.split_rows(), from).await,
                    }
                };
                return self.spawn_splits(task, find, work).await;
            }
        };
        let mut commit = Commit::default();
        whole.iter().try_for_each(|work| spawn(&mut commit, work, None))?;
        commit.all_found();
        end(task, commit, Next::Done).await
    }

    pub(crate) async fn complete(&self, table: usize, step: Completion) -> Result<()> {
        let (_lane, plan) = (self.governor.lane().await?, self.plan().await?);
        match (step, self.dump()) {
            (Completion::Indexes, dump) => {
                let now = self.retry.run(|| self.links_of(&plan.tables[table..=table])).await?.remove(0);
                if !self.is_following()
                    && now.source.engine != endpoint::Engine::Files
                    && now.shape != plan.tables[table].shape
                {
                    return Err(Error::failed(format!("the columns of {} changed while it was copied", now.name))
                        .hint(START_OVER));
                }
                if let Some((paging, sql)) = plan.tables[table].paging.as_ref().zip(self.source_sql()) {
                    self.retry.run(|| paging.check(sql, &now.source)).await.map_err(|error| error.hint(START_OVER))?;
                }
                if let Some(dump) = dump {
                    return dump.close(&now.target, &files::prefix(&plan.tag)).await;
                }
                self.build(table, Phase::Key).await?;
                self.build(table, Phase::Indexes).await
            }
            (Completion::ForeignKeys, _) => {
                self.retry.run(|| self.advance_counters(table)).await?;
                self.build(table, Phase::Constraints).await?;
                self.check_foreign_keys(table).await
            }
        }
    }

    /// Spawns `work` for each split that `find` pages through, which it gives with its number and whether its rows are announced.
    pub(crate) async fn spawn_splits<F: Future<Output = Result<Splits>>>(
        &self,
        task: &Task,
        find: impl Fn(Option<Vec<u8>>) -> F,
        work: impl Fn(Split, u64, bool) -> Work,
    ) -> Result<Next> {
        let (mut number, mut from) = saved::<(u64, Option<Vec<u8>>)>(task)?.unwrap_or_default();
        loop {
            // Finding splits reads the source too, so it keeps only a little ahead of the work.
            if task.is_crowded() || number > 0 && !task.has_room() {
                return Ok(Next::WakeAfter(IDLE_POLL));
            }
            task.pacer().unpaused().await;
            let (page, mut commit) = (self.retry.run(|| find(from.clone())).await?, Commit::default());
            for (split, rows) in page.splits {
                spawn(&mut commit, &work(split, number, rows.is_some()), rows)?;
                number += 1;
            }
            from = page.next;
            if from.is_none() {
                commit.all_found();
                return end(task, commit, Next::Done).await;
            }
            commit.checkpoint(0, 0, &(number, &from))?;
            task.commit(commit).await?;
        }
    }
}
