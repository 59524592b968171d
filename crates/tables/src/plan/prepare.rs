//! What is done to both sides before the first row, and undone after the last.

use endpoint::{Engine, Phase, Step};
use store::{ErrorKind, Result};

use super::{Plan, Planned};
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
        if options.follow { self.amid_transactions(self.begin_following()).await } else { Ok(()) }
    }

    /// Performs the steps of one phase, if the job makes the table.
    pub(crate) async fn build(&self, index: usize, phase: Phase) -> Result<()> {
        let plan = self.plan().await?;
        let steps =
            plan.tables[index].design.iter().flat_map(|design| &design.steps).filter(|step| step.phase == phase);
        self.perform(&plan.tables[index], steps.collect(), &format!("{index}-{phase:?}")).await
    }

    /// Gives the tables that the job made the defaults, indexes and constraints that the source's have gained since.
    pub(crate) async fn catch_up_on_designs(&self) -> Result<()> {
        let mut plan = Plan::clone(&*self.plan().await?);
        let sides = plan.tables.iter().zip(self.describe(&plan.tables).await?);
        let (blank, actual): (Vec<_>, Vec<_>) =
            sides.map(|(planned, (from, to))| Ok((self.pair(planned, from, None)?, to))).collect::<Result<_>>()?;
        for (index, link) in blank.iter().enumerate().filter(|(_, link)| link.target.engine != Engine::Dynamo) {
            let Some(known) = plan.tables[index].design.clone() else { continue };
            let mut now = self.database()?.design(&link.target, &self.blueprint(&plan, index, &blank).await?).await?;
            now.steps.retain(|step| {
                step.phase != Phase::Key && known.steps.iter().all(|old| old.statement != step.statement)
            });
            now.left_out.retain(|what| !known.left_out.contains(what));
            let is_lax = |name: &str| {
                actual[index].iter().flat_map(|table| &table.columns).any(|it| it.name == name && !it.is_required)
            };
            let lax = link.target.columns.iter().filter(|column| column.is_required && is_lax(&column.name));
            now.left_out.extend(lax.map(|column| format!("that {} may not be NULL", column.name)));
            let early = [Phase::BeforeRows, Phase::Indexes]
                .into_iter()
                .flat_map(|phase| now.steps.iter().filter(move |step| step.phase == phase));
            self.perform(&plan.tables[index], early.collect(), &format!("{index}-{}", known.steps.len())).await?;
            Remark::keep(
                &*self.folder,
                &format!("{index}-later"),
                now.left_out.iter().map(|what| Remark::left_out(&link.name, what)).collect(),
            )
            .await?;
            plan.tables[index].design.iter_mut().for_each(|design| design.steps.append(&mut now.steps));
        }
        plan.write(&*self.folder).await.map(|()| drop(self.adopt(plan)))
    }

    /// The optional steps that fail are kept as remarks, under `name`.
    async fn perform(&self, planned: &Planned, steps: Vec<&Step>, name: &str) -> Result<()> {
        let mut remarks = Vec::new();
        for step in steps {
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
        Remark::keep(&*self.folder, name, remarks).await
    }

    /// Moves each counter of the target past the source's, and past every row.
    pub(crate) async fn advance_counters(&self, index: usize) -> Result<()> {
        let (Some(sql), link) = (self.target_sql(), self.link(index).await?) else { return Ok(()) };
        let source = self.source_sql();
        if let Some(source) = source {
            // A whole database also has sequences that only its application uses.
            let is_whole = index == 0 && self.route.tables.is_empty();
            sql.carry_sequences(source, (!is_whole).then_some(&[&link.source])).await?;
        }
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
        let Some(sql) = self.target_sql().filter(|_| !is_made || link.target.engine != Engine::Postgres) else {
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
