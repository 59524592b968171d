//! Which column of the target each column of the source goes to.

use endpoint::{Column, Endpoint, Engine, Kind, Native, REST, Table, find_name};
use serde_json::json;
use store::{Error, Result};

use super::{Link, Rules, filter::Test};

pub(crate) struct Pairing<'a> {
    pub name: &'a str,
    pub rules: &'a Rules,
    /// A flexible one has the columns of its sample.
    pub source: Table,
    /// One that is yet to be made has no columns.
    pub target: Table,
    pub target_endpoint: &'a dyn Endpoint,
    /// If so, the columns that the target computes are left to it.
    pub is_written: bool,
}

fn find(table: &Table, name: &str) -> Option<usize> {
    find_name(table.columns.iter().map(|column| column.name.as_str()), name)
}

fn common_kind(source: &Column, target: &Column) -> Kind {
    match (source.kind, target.kind) {
        (kind, _) if target.is_untyped && !source.is_untyped => kind,
        (Kind::Json, Kind::Text) => Kind::Json,
        (Kind::Float32, Kind::Float64) => Kind::Float32,
        (_, kind) => kind,
    }
}

impl Pairing<'_> {
    pub fn link(self) -> Result<Link> {
        let name = self.name;
        self.pair().map_err(|error| error.at(format!("table {name}")))
    }

    /// The same rules, in the source's own spelling of each name.
    fn resolve_rules(&mut self) -> Result<Rules> {
        for name in self.rules.columns().into_iter().filter(|_| self.source.is_flexible).collect::<Vec<_>>() {
            if find(&self.source, &name).is_none() {
                self.source.columns.push(Column::new(name, Kind::Text));
            }
        }
        let source = &self.source;
        let own = |name: &String| match find(source, name) {
            Some(index) => Ok(source.columns[index].name.clone()),
            None if source.is_flexible => Ok(name.clone()),
            None => {
                let names: Vec<_> = source.columns.iter().map(|column| column.name.as_str()).collect();
                Err(Error::usage(format!("it has no column `{name}`"))
                    .hint(format!("choose from {:.300}", names.join(", "))))
            }
        };
        let each = |names: &[String]| names.iter().map(own).collect::<Result<_>>();
        let pairs = |pairs: &std::collections::BTreeMap<String, String>| {
            pairs.iter().map(|(name, to)| Ok((own(name)?, to.clone()))).collect::<Result<_>>()
        };
        self.rules.conditions().try_for_each(|condition| own(&condition.column).map(drop))?;
        let Rules { key, drop, rename, cast, .. } = self.rules;
        Ok(Rules {
            key: each(key)?,
            drop: each(drop)?,
            rename: pairs(rename)?,
            cast: pairs(cast)?,
            ..self.rules.clone()
        })
    }

    /// Sees a flexible source through the columns of a target that has its own.
    fn adopt_target(&mut self, rules: &Rules) {
        let (sampled, source) = (self.source.clone(), &mut self.source);
        let is_settled =
            |index: usize| sampled.key.contains(&index) || rules.cast.contains_key(&sampled.columns[index].name);
        let kept: Vec<_> =
            (0..sampled.columns.len()).filter(|&index| is_settled(index) || sampled.rest() == Some(index)).collect();
        *source =
            Table { ignored: Vec::new(), converts_attributes: self.target.rest().is_none(), ..sampled.pick(&kept) };
        let renamed: Vec<_> = sampled.columns.iter().map(|column| rules.renamed(&column.name)).collect();
        for column in self.target.columns.iter().filter(|column| column.name != REST) {
            let known = find_name(renamed.iter().map(String::as_str), &column.name);
            source.columns.extend(match known {
                Some(index) if is_settled(index) => None,
                Some(index) if column.is_untyped => Some(sampled.columns[index].clone()),
                Some(index) => Some(Column::new(&sampled.columns[index].name, column.kind)),
                // One that may not be NULL must be left to its default.
                None => (!column.is_required).then(|| Column::new(&column.name, column.kind)),
            });
        }
        for condition in rules.conditions() {
            let lacked = find(&sampled, &condition.column).filter(|_| find(source, &condition.column).is_none());
            source.columns.extend(lacked.map(|index| sampled.columns[index].clone()));
        }
    }

    /// A source's column as the target is to have it.
    fn mapped(&self, column: &Column, rules: &Rules) -> Column {
        let name = rules.renamed(&column.name);
        match rules.cast.get(&column.name).and_then(|text| text.parse::<Column>().ok()) {
            Some(cast) => {
                let native = Native { is_counter: column.native.is_counter, ..Native::default() };
                Column { name, is_required: column.is_required, native, ..cast }
            }
            None => Column { name, ..column.clone() },
        }
    }

    fn pair(mut self) -> Result<Link> {
        let rules = self.resolve_rules()?;
        let columns = self.source.columns.iter().map(|it| (&it.name, &it.native.declared, it.native.position));
        let shape = xxhash_rust::xxh3::xxh3_64(
            json!([Vec::from_iter(columns), self.source.key, self.source.storage, rules]).to_string().as_bytes(),
        );
        let takes_any = self.target.is_flexible || self.target.columns.is_empty();
        if self.source.is_flexible && !takes_any {
            self.adopt_target(&rules);
        }
        let (mut from, mut to, mut all_targets) = (Vec::new(), Vec::new(), self.target.clone());
        let mut computed = Vec::new();
        if self.target.is_flexible {
            all_targets = Table { ignored: Vec::new(), ..self.target.pick(&self.target.key) };
        }
        for (index, column) in
            self.source.columns.iter().enumerate().filter(|(_, column)| !rules.drop.contains(&column.name))
        {
            let mapped = self.mapped(column, &rules);
            let is_taken = |place: &usize| to.contains(place);
            let place = match all_targets.position(&mapped.name) {
                Some(place) if is_taken(&place) => {
                    return Err(Error::usage(format!("two columns would be called {}", mapped.name)));
                }
                Some(place) => place,
                None => match find(&all_targets, &mapped.name).filter(|place| {
                    !is_taken(place) && self.source.position(&all_targets.columns[*place].name).is_none()
                }) {
                    Some(place) => place,
                    None if takes_any => {
                        let sampled = find(&self.target, &mapped.name).filter(|_| mapped.is_untyped);
                        all_targets.columns.push(sampled.map_or(mapped, |place| self.target.columns[place].clone()));
                        all_targets.columns.len() - 1
                    }
                    None if column.name == REST => continue,
                    None => return Err(self.lacks(&mapped)),
                },
            };
            if self.is_written && !takes_any && all_targets.columns[place].native.is_generated {
                computed.push(column.name.clone());
            } else {
                from.push(index);
                to.push(place);
            }
        }
        let shared = from.len();
        let key = self.key(&rules, &from, &to, &all_targets)?;
        if all_targets.is_flexible && all_targets.rest().is_none() {
            to.push(all_targets.columns.len());
            all_targets.columns.push(Column::new(REST, Kind::Json));
            all_targets.converts_attributes = true;
        }
        let mut target = all_targets.pick(&to);
        target.ignored.retain(|name| {
            all_targets.position(name).is_none_or(|place| !all_targets.columns[place].native.is_generated)
        });
        if self.target.columns.is_empty() {
            target.key = key.clone();
        }
        let filtered = rules.conditions().filter_map(|condition| find(&self.source, &condition.column));
        let rest =
            self.source.rest().filter(|_| !rules.drop.iter().any(|name| name == REST) || self.source.is_flexible);
        for index in self.source.key.iter().copied().chain(filtered).chain(rest) {
            from.extend((!from.contains(&index)).then_some(index));
        }
        let mut source = self.source.pick(&from);
        if source.is_flexible {
            source.ignored = [rules.drop.clone(), computed].concat();
        }
        Ok(Link { key, shape, ..self.finish(&rules, source, target, shared)? })
    }

    fn lacks(&self, column: &Column) -> Error {
        let sql = self.target_endpoint.database().and_then(|database| database.sql());
        let add =
            sql.map(|sql| format!("run {} there, or ", sql.statement_to_add(&self.target, column, self.source.engine)));
        Error::failed(format!("the target has no column `{}`", column.name))
            .hint(add.unwrap_or_default() + "drop or rename it in a mapping file")
    }

    /// The one that was asked for, or else the source's, or else the target's. DynamoDB finds items only by its own.
    fn key(&self, rules: &Rules, from: &[usize], to: &[usize], target: &Table) -> Result<Vec<usize>> {
        let among = |all: &[usize], key: &[usize]| {
            key.iter()
                .map(|part| all.iter().position(|it| it == part))
                .collect::<Option<Vec<_>>>()
                .filter(|key| !key.is_empty())
        };
        let asked: Vec<_> = rules.key.iter().filter_map(|name| self.source.position(name)).collect();
        let (own, theirs) = (among(from, &self.source.key), among(to, &target.key));
        let key = match among(from, &asked) {
            None if !rules.key.is_empty() => {
                return Err(Error::usage("the target does not have every column of the key"));
            }
            None if target.engine == Engine::Dynamo && theirs.is_some() => theirs.clone(),
            key => key.or(own).or(theirs.clone()),
        };
        let is_theirs = key
            .iter()
            .zip(&theirs)
            .any(|(key, theirs)| key.len() == theirs.len() && key.iter().all(|part| theirs.contains(part)));
        match key.unwrap_or_default() {
            _ if target.engine == Engine::Dynamo && !target.key.is_empty() && !is_theirs => {
                Err(Error::usage(format!("the target's key is {}", target.key_names().join(", ")))
                    .hint("rename the source's key to that in a mapping file"))
            }
            _ if from.is_empty() => Err(Error::usage("it has no column left")),
            key => Ok(key),
        }
    }

    fn finish(&self, rules: &Rules, source: Table, target: Table, shared: usize) -> Result<Link> {
        let test = |condition: super::filter::Condition| {
            let index = find(&source, &condition.column).unwrap_or_default();
            let cast =
                target.columns[..shared].get(index).filter(|column| !column.is_untyped && column.kind != Kind::Text);
            Test::new(condition, &source, index, cast.map(|column| column.kind))
        };
        let pairs = || source.columns.iter().zip(&target.columns).take(shared);
        let is_alike = [&source, &target].iter().all(|table| table.columns.len() == shared)
            && pairs().all(|(one, other)| one.kind == other.kind);
        let is_same_type = |(one, other): (&Column, &Column)| {
            (one.length, one.scale, &one.native.declared) == (other.length, other.scale, &other.native.declared)
        };
        Ok(Link {
            name: self.name.into(),
            shape: 0,
            key: Vec::new(),
            common: pairs().map(|(one, other)| common_kind(one, other)).collect(),
            tests: rules.conditions().map(test).collect::<Result<_>>()?,
            is_twin: is_alike && source.engine == target.engine && pairs().all(is_same_type),
            is_alike,
            shared,
            source,
            target,
        })
    }
}
