//! Which tables a job is about, and what each is called in the target.

use endpoint::{Endpoint, Engine};
use store::{Error, Result};

use super::Planned;
use crate::TableJob;

/// Whether any label finds its one table.
async fn is_nameless(endpoint: &dyn Endpoint) -> Result<bool> {
    Ok(endpoint.is_one_table() || endpoint.engine() == Engine::Files && endpoint.list().await?.len() == 1)
}

impl TableJob {
    async fn labels(&self) -> Result<Vec<String>> {
        let (route, source) = (&self.route, self.route.source());
        let mut labels = if route.tables.is_empty() { source.list().await? } else { route.tables.clone() };
        labels.retain(|label| (route.admits)(label));
        let mut seen = std::collections::HashSet::new();
        labels.retain(|label| seen.insert(label.clone()));
        if labels.is_empty() {
            return Err(Error::usage("there is no table to take")
                .at(source.name())
                .hint("check the location and the filters"));
        }
        let is_for_one = source.is_one_table()
            || route.target.is_one_table()
            || self.copying().is_none() && route.tables.is_empty() && is_nameless(&*route.target).await?;
        if is_for_one && labels.len() > 1 {
            let theirs = route.target.list().await?;
            let hint = format!("choose one with --table, from {:.300}", labels.join(", "));
            labels.retain(|label| route.tables.is_empty() && theirs.contains(label));
            if labels.len() != 1 {
                return Err(Error::usage("one side is a single table, and the other has several").hint(hint));
            }
        }
        Ok(labels)
    }

    pub(super) async fn choose(&self) -> Result<Vec<Planned>> {
        let (route, labels) = (&self.route, self.labels().await?);
        let known = if route.mapping.tables.is_empty() { Vec::new() } else { route.source().list().await? };
        if let Some(name) = route.mapping.tables.keys().find(|name| !labels.contains(name) && !known.contains(name)) {
            return Err(Error::usage(format!(
                "the mapping file has rules for {name}, which is no table of the source"
            ))
            .hint(format!("choose from {:.300}", labels.join(", "))));
        }
        let mut tables = Vec::<Planned>::new();
        for (label, found) in labels.iter().zip(route.source().describe(&labels).await?) {
            let renamed = route.mapping.tables.get(label).and_then(|rules| rules.name.clone());
            let mut target = match (renamed, found) {
                (Some(name), _) => match name.split_once('.').filter(|_| route.target.engine() == Engine::Postgres) {
                    Some((schema, name)) => (Some(schema.into()), name.into()),
                    None => (None, name),
                },
                (None, Some(table)) if table.engine == Engine::Postgres || table.label() == *label => {
                    (table.schema, table.name)
                }
                (None, _) => (None, label.clone()),
            };
            // A file and a database with one table each need not agree on its name.
            if self.copying().is_none()
                && route.tables.is_empty()
                && labels.len() == 1
                && route.mapping.tables.is_empty()
            {
                let theirs = route.target.list().await?;
                if theirs.len() == 1
                    && theirs[0] != *label
                    && (is_nameless(&**route.source()).await? || route.target.engine() == Engine::Files)
                {
                    target = (None, theirs[0].clone());
                }
            }
            if tables.iter().any(|other| other.target == target) {
                return Err(
                    Error::usage(format!("two tables would be called {}", target.1)).hint("copy them in two jobs")
                );
            }
            tables.push(Planned { source: label.clone(), target, ..Planned::default() });
        }
        Ok(tables)
    }
}
