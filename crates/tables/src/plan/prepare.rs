//! What is done to both sides before the first row, and undone after the last.

use endpoint::{Database, Phase};
use store::{ErrorKind, Result};

use super::Plan;
use crate::{Remark, TableJob};

impl TableJob {
    /// A plan that an earlier run stored may have been half carried out, so its tag and its tables stay the job's.
    pub(crate) async fn prepare(&self, mut plan: Plan, earlier: Option<Plan>) -> Result<()> {
        if let Some(earlier) = earlier {
            for planned in plan.tables.iter_mut().filter(|planned| planned.design.is_none() && planned.is_fresh) {
                let made = earlier.tables.iter().find(|it| it.target == planned.target);
                made.into_iter()
                    .for_each(|made| (planned.design, planned.defers_key) = (made.design.clone(), made.defers_key));
            }
            plan.tag = earlier.tag;
        }
        plan.write(&*self.folder).await?;
        let plan = self.adopt(plan);
        Remark::forget(&*self.folder).await?;
        Remark::keep(&*self.folder, "plan", plan.remarks.clone()).await?;
        self.forget_problems().await?;
        let Some(options) = self.copying() else { return Ok(()) };
        for (index, planned) in plan.tables.iter().enumerate() {
            self.build(index, Phase::BeforeRows).await?;
            if !planned.defers_key {
                self.build(index, Phase::Key).await?;
            }
        }
        if let Some(sql) = self.target_sql() {
            sql.open_book(&plan.tag).await?;
        }
        if let Some(dump) = self.dump() {
            for index in 0..plan.tables.len() {
                dump.open(&self.link(index).await?.target).await?;
            }
        }
        if options.follow { self.begin_following().await } else { Ok(()) }
    }

    /// Performs the steps of one phase, if the job makes the table.
    pub(crate) async fn build(&self, index: usize, phase: Phase) -> Result<()> {
        let (plan, mut remarks) = (self.plan().await?, Vec::new());
        let planned = &plan.tables[index];
        for step in planned.design.iter().flat_map(|design| &design.steps).filter(|step| step.phase == phase) {
            let database = self.database()?;
            match (self.retry.run(|| database.perform(step)).await, &step.optional) {
                (Err(error), Some(what))
                    if matches!(error.kind(), ErrorKind::Failed | ErrorKind::Unsupported | ErrorKind::Denied) =>
                {
                    // Rows that break a constraint are more than a loss of it.
                    let is_problem = error.is(ErrorKind::Unsupported);
                    remarks
                        .push(Remark { is_problem, ..Remark::left_out(&planned.source, &format!("{what} ({error})")) });
                }
                (performed, _) => {
                    performed.map_err(|error| error.at(format!("cannot make the table {}", planned.target.1)))?
                }
            }
        }
        Remark::keep(&*self.folder, &format!("{index}-{phase:?}"), remarks).await
    }

    /// Moves each counter of the target past the source's, and past every row.
    pub(crate) async fn advance_counters(&self, index: usize) -> Result<()> {
        let (Some(sql), link) = (self.target_sql(), self.link(index).await?) else { return Ok(()) };
        let source = self.route.source().database().and_then(Database::sql);
        for (from, to) in link.source.columns.iter().zip(&link.target.columns).filter(|(_, to)| to.native.is_counter) {
            let used = match source.filter(|_| from.native.is_counter) {
                Some(source) => Some(source.counter(&link.source, &from.name).await?),
                None => None,
            };
            sql.advance_counter(&link.target, &to.name, used).await?;
        }
        Ok(())
    }

    /// PostgreSQL itself checks the foreign keys of a table that the job made.
    pub(crate) async fn check_foreign_keys(&self, index: usize) -> Result<()> {
        self.build(index, Phase::Validation).await?;
        let (link, is_made) = (self.link(index).await?, self.plan().await?.tables[index].design.is_some());
        let Some(sql) = self.target_sql().filter(|_| !is_made || link.target.engine != endpoint::Engine::Postgres)
        else {
            return Ok(());
        };
        let remark = |text| Remark { table: link.name.clone(), text, is_problem: true };
        let broken = self.retry.run(|| sql.broken_foreign_keys(&link.target)).await?;
        Remark::keep(&*self.folder, &format!("{index}-broken"), broken.into_iter().map(remark).collect()).await
    }

    /// Frees what the job keeps in its databases.
    pub(crate) async fn clear_away(&self) -> Result<()> {
        let (tag, Some(options)) = (&self.plan().await?.tag, self.copying()) else { return Ok(()) };
        if options.follow {
            let capture = self.capture()?;
            self.retry.run(|| capture.release(tag)).await?;
            job::Lag::withdraw(&*self.folder).await?;
        }
        match self.target_sql() {
            Some(sql) => self.retry.run(|| sql.drop_book(tag)).await,
            None => Ok(()),
        }
    }
}
