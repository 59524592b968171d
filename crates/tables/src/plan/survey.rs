//! Makes a plan by looking at both sides. It changes nothing, and refuses what could not end well.

use endpoint::{Blueprint, Database, Endpoint, Engine, Split, Table};
use futures_util::TryStreamExt;
use store::{Error, Result};

use super::{Plan, Planned};
use crate::{CopyOptions, Mend, Purpose, Remark, TableJob, link::Link};

const EXPORT_LIFE: jiff::SignedDuration = jiff::SignedDuration::from_hours(23);

pub(crate) fn refuse_if_any(missing: Vec<String>, endpoint: &dyn Endpoint) -> Result<()> {
    match missing.len() {
        0 => Ok(()),
        1 => Err(Error::usage(missing.concat()).at(endpoint.name())),
        _ => Err(Error::usage(
            missing.iter().zip(1..).map(|(it, n)| format!("({n}) {it}")).collect::<Vec<_>>().join(" "),
        )
        .at(endpoint.name())),
    }
}

async fn is_empty(database: &dyn Database, table: &Table) -> Result<bool> {
    database.read(table, &Split::Whole, Some(1)).await?.try_all(|rows| async move { rows.is_empty() }).await
}

impl TableJob {
    pub async fn survey(&self) -> Result<Plan> {
        self.survey_tables(self.choose().await?).await
    }

    pub(crate) async fn survey_tables(&self, mut tables: Vec<Planned>) -> Result<Plan> {
        let (source, target, mut links, mut is_new) = (self.route.source(), &self.route.target, Vec::new(), Vec::new());
        if !matches!(self.purpose, Purpose::Diff(Mend::Nothing) | Purpose::Copy(CopyOptions { follow: false, .. })) {
            self.database()?;
        }
        for (index, (from, to)) in self.describe(&tables).await?.into_iter().enumerate() {
            let planned = &mut tables[index];
            if to.is_none() && self.copying().is_none_or(|copy| copy.is_reverse) {
                return Err(Error::failed(format!("there is no table {}", planned.blank_target().label()))
                    .at(target.name())
                    .hint("copy it first, or leave it out with --table or --exclude"));
            }
            if from.is_flexible {
                planned.samples[0] = Some(source.sample(&from).await?.columns);
            }
            if let Some(to) =
                to.as_ref().filter(|to| to.is_flexible && from.columns.iter().any(|column| column.is_untyped))
            {
                planned.samples[1] = Some(target.sample(to).await?.columns);
            }
            is_new.push(to.is_none());
            links.push(self.pair(planned, from, to)?);
            planned.shape = links[index].shape;
        }
        let tag = format!("{:012x}", fastrand::u64(..1 << 48));
        let mut plan = Plan { tag, tables, remarks: Vec::new(), versions: self.versions_of_files() };
        self.check_sides(&links, &is_new).await?;
        for (index, link) in links.iter().enumerate() {
            match self.copying() {
                Some(options) => self
                    .plan_copy(&mut plan, index, &links, is_new[index], options)
                    .await
                    .map_err(|error| error.at(format!("table {}", link.name)))?,
                None => plan.remarks.extend(link.target.ignored.iter().map(|column| Remark {
                    table: link.name.clone(),
                    text: format!("not compared: the target's column {column}, which the source does not have"),
                    is_problem: false,
                })),
            }
        }
        if let Some(sql) = self.source_sql().filter(|_| self.route.tables.is_empty() && is_new.contains(&true)) {
            plan.remarks.extend(sql.other_objects().await?.iter().map(|what| Remark::left_out("", what)));
        }
        Ok(plan)
    }

    async fn check_sides(&self, links: &[Link], is_new: &[bool]) -> Result<()> {
        let (source, target) = (self.route.source(), &self.route.target);
        if let Some(link) = links.iter().find(|link| !link.is_keyed() && self.backfilled().len() > 1) {
            return Err(Error::usage(format!(
                "the table {} has no key, so several sources cannot be joined",
                link.name
            ))
            .hint("name one with --key"));
        }
        if matches!(self.purpose, Purpose::Diff(Mend::Nothing)) {
            return Ok(());
        }
        let is_one_place = match [self.source_sql(), self.target_sql()] {
            [Some(one), Some(other)] => {
                one.identity().await? == other.identity().await?
                    && links.iter().any(|it| it.source.label() == it.target.label())
            }
            _ => self.route.layers.iter().any(|layer| layer.name() == target.name()),
        };
        if is_one_place {
            return Err(Error::usage("the source and the target are the same table"));
        }
        let mut verdicts = Vec::new();
        if let Some(options) = self.copying().filter(|options| options.follow) {
            let tables: Vec<_> = links.iter().map(|link| link.source.clone()).collect();
            let mut missing = self.capture()?.preflight(&tables).await?;
            missing.extend(links.iter().filter_map(|link| self.obstacle_to_following(link, options)));
            missing.extend(self.obstacle_to_exports(options).await?);
            verdicts.push(refuse_if_any(missing, &**source));
        }
        if let Some(database) = target.database() {
            let existing: Vec<_> =
                links.iter().zip(is_new).filter(|(_, is_new)| !**is_new).map(|(link, _)| &link.target).collect();
            verdicts.push(refuse_if_any(database.check_writing(&existing).await?, &**target));
        }
        let refusals: Vec<_> = verdicts.into_iter().filter_map(|verdict| Some(verdict.err()?.to_string())).collect();
        if refusals.is_empty() { Ok(()) } else { Err(Error::usage(refusals.join(". And "))) }
    }

    fn obstacle_to_following(&self, link: &Link, options: &CopyOptions) -> Option<String> {
        let (name, has_key) = (&link.name, !link.source.key.is_empty());
        match () {
            () if link.is_keyed() && !has_key => Some(format!(
                "{name} is followed by whole rows, since it has no key; give it one, or give the target none"
            )),
            () if has_key && !link.has_own_key() => {
                Some(format!("{name} is followed by its own key; keep that key in the target"))
            }
            () if !has_key && options.ignore_deletes => {
                Some(format!("{name} has no key, which --ignore-deletes needs; leave it out"))
            }
            () => None,
        }
    }

    /// The stream must have every change since the export was made.
    async fn obstacle_to_exports(&self, options: &CopyOptions) -> Result<Option<String>> {
        let (Some(first), Some(last)) = (options.exports.first(), options.exports.last()) else { return Ok(None) };
        let (Some((None, _)), Some((_, made))) = (first.period(), last.period()) else {
            return Ok(Some("--from-export must lead to a full DynamoDB export".into()));
        };
        Ok(match self.capture()?.start_at(made).await? {
            Some(_) if jiff::Timestamp::now().duration_since(made) < EXPORT_LIFE => None,
            _ => Some(format!(
                "the export of {made} is older than what the stream keeps; enable the stream, and then export again"
            )),
        })
    }

    async fn plan_copy(
        &self,
        plan: &mut Plan,
        index: usize,
        links: &[Link],
        is_new: bool,
        options: &CopyOptions,
    ) -> Result<()> {
        let (link, target) = (&links[index], &self.route.target);
        let blueprint = if is_new { self.blueprint(plan, index, links).await? } else { Blueprint::default() };
        let planned = &mut plan.tables[index];
        let left_out = match (target.database(), self.dump()) {
            (Some(database), _) if is_new => {
                let (design, is_checked) = (
                    database.design(&link.target, &blueprint).await?,
                    link.has_own_key() && link.source.engine != Engine::Files,
                );
                planned.defers_key = is_checked
                    && !options.follow
                    && self.backfilled().len() == 1
                    && self.rules(planned).cast.is_empty();
                planned.is_fresh = true;
                planned.design.insert(design).left_out.clone()
            }
            (Some(database), _) => {
                planned.is_fresh = is_empty(database, &link.target).await?;
                Vec::new()
            }
            (_, dump) => {
                planned.is_fresh =
                    !dump.ok_or_else(|| Error::usage("an export cannot be written to"))?.is_taken(&link.target).await?;
                blueprint.inventory()
            }
        };
        // A follower would wait on each split, and only rows that are the job's own may be replaced by newer ones.
        let may_page = planned.is_fresh && !options.follow && link.has_own_key() && self.route.layers.len() == 1;
        if let Some(source) = self.source_sql().filter(|_| may_page && target.database().is_some()) {
            planned.paging = source.paging(&link.source, self.tuning.batch_rows).await?;
        }
        let why = match self.backfilled() {
            _ if planned.is_fresh || options.overwrite || options.is_reverse => None,
            _ if self.dump().is_some() => Some("the target has a dump of it already"),
            _ if options.follow => Some("the target has rows, which its changes would overwrite"),
            [layer] if layer.period().is_none_or(|(from, _)| from.is_none()) => None,
            _ => Some("the target has rows, which a later source or an incremental export would overwrite"),
        };
        plan.remarks.extend(left_out.iter().map(|what| Remark::left_out(&link.name, what)));
        why.map_or(Ok(()), |why| Err(Error::usage(why).hint("pass --overwrite to allow that")))
    }

    /// The source's, in the target's names.
    pub(super) async fn blueprint(&self, plan: &Plan, index: usize, links: &[Link]) -> Result<Blueprint> {
        let (link, rules) = (&links[index], self.rules(&plan.tables[index]));
        let Some(database) = self.route.source().database() else { return Ok(Blueprint::default()) };
        let mut blueprint = database.blueprint(&link.source).await?;
        let is_same_name = link.source.label() == link.target.label() || link.source.engine == Engine::Dynamo;
        blueprint.is_verbatim = is_same_name
            && rules.drop.is_empty()
            && rules.rename.is_empty()
            && rules.cast.is_empty()
            && link.key == link.source.key;
        let rename = |link: &Link, names: &[String]| -> Option<Vec<String>> {
            names.iter().map(|name| Some(link.target.columns.get(link.source.position(name)?)?.name.clone())).collect()
        };
        let defaults = std::mem::take(&mut blueprint.defaults).into_iter();
        blueprint.defaults =
            defaults.filter_map(|(name, default)| Some((rename(link, &[name])?.pop()?, default))).collect();
        blueprint.indexes.iter_mut().for_each(|index| index.columns = rename(link, &index.columns).unwrap_or_default());
        if link.key != link.source.key && !link.source.key.is_empty() {
            let columns = rename(link, &link.source.key_names()).unwrap_or_default();
            blueprint.indexes.push(endpoint::Index {
                name: "of the old key".into(),
                is_unique: true,
                columns,
                definition: String::new(),
            });
        }
        for mut key in std::mem::take(&mut blueprint.foreign_keys) {
            let parent =
                links.iter().find(|other| (&other.source.schema, &other.source.name) == (&key.parent.0, &key.parent.1));
            let theirs = parent.map_or(Some(key.parent_columns.clone()), |parent| rename(parent, &key.parent_columns));
            parent.iter().for_each(|parent| key.parent = (parent.target.schema.clone(), parent.target.name.clone()));
            match rename(link, &key.columns).zip(theirs) {
                Some((columns, parent_columns)) => {
                    blueprint.foreign_keys.push(endpoint::ForeignKey { columns, parent_columns, ..key })
                }
                None => blueprint.left_out.push(format!("foreign key {}", key.name)),
            }
        }
        Ok(blueprint)
    }
}
