//! Ends a copy without handing over.

use endpoint::Phase;
use store::Result;

use crate::{Plan, Stage, TableJob};

impl TableJob {
    /// By name, so that it works whatever has become of the tables' columns.
    pub(super) async fn lift_source_fence(&self) -> Result<()> {
        let Some(sql) = self.source_sql() else { return Ok(()) };
        let labels: Vec<_> = self.plan().await?.tables.iter().map(|planned| planned.source.clone()).collect();
        for table in self.retry.run(|| self.route.source().describe(&labels)).await?.into_iter().flatten() {
            self.retry.run(|| sql.lift_fence(&table)).await?;
        }
        Ok(())
    }

    /// Frees all that the job keeps in its databases. Nothing may be running it.
    pub async fn abandon(&self, lifts_fence: bool) -> Result<()> {
        let (Some(plan), Some(_)) = (Plan::read(&*self.folder).await?, self.copying()) else { return Ok(()) };
        if lifts_fence || Stage::read(&*self.folder).await? == Some(Stage::Fencing) {
            self.lift_source_fence().await?;
        }
        self.clear_away().await?;
        for (dump, planned) in
            self.dump().into_iter().flat_map(|dump| plan.tables.iter().map(move |planned| (dump, planned)))
        {
            dump.remove_parts(&planned.blank_target(), |name| name.contains(&plan.tag)).await?;
        }
        // A later copy finds the rows that are there by their key.
        for index in (0..plan.tables.len()).filter(|&index| plan.tables[index].defers_key) {
            drop(self.build(index, Phase::Key).await);
        }
        Ok(())
    }
}
