//! From what the user typed to the endpoints of a job.

use std::{ffi::OsStr, path::PathBuf, sync::Arc};

use clap::{builder::TypedValueParser, error::ErrorKind};
use endpoint::{DatabaseUrl, Dynamo, Endpoint, Format, Place, Sql, open_files};
use job::Spec;
use objects::{Access, split_name};
use store::{Entry, Error, Location, Result};
use tables::{Mapping, Route, Tuning};

use super::args::TableArgs;
use crate::options::LocationParser;

#[derive(Clone)]
pub enum Address {
    Sql(DatabaseUrl),
    Dynamo(String),
    Files(Location),
}

/// It never repeats what was typed, which may hold a password.
#[derive(Clone)]
pub struct AddressParser;

impl TypedValueParser for AddressParser {
    type Value = Address;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<Address, clap::Error> {
        let (typed, invalid) =
            (text.to_string_lossy(), |error| clap::Error::raw(ErrorKind::InvalidValue, format!("{error}\n")));
        let is_name = |name: &&str| {
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
        };
        match typed.split_once("://") {
            _ if DatabaseUrl::engine_of(&typed).is_some() => typed.parse().map(Address::Sql).map_err(invalid),
            Some((scheme, name)) if scheme.eq_ignore_ascii_case("dynamodb") => {
                let name = Some(name.trim_end_matches('/')).filter(is_name).map(|name| Address::Dynamo(name.into()));
                name.ok_or_else(|| {
                    invalid(Error::usage("a DynamoDB table's name is not valid").hint("write dynamodb://TABLE"))
                })
            }
            _ => LocationParser.parse_ref(command, arg, text).map(Address::Files),
        }
    }
}

/// A place that is written to need not exist, and is one file if its name says so.
async fn place(location: &Location, access: &Access, is_written: bool) -> Result<Place> {
    if matches!(location, Location::Web(_) | Location::Stream) {
        return Err(Error::usage("a table cannot be a stream or a URL").hint("copy it to a file or a bucket first"));
    }
    let (split, is_folder) = (split_name(location)?, matches!(location, Location::Local(path) if path.is_dir()));
    let single = match &split {
        _ if !is_written => access.open_single(location).await?,
        Some((parent, name)) if Format::of_name(name).is_some() && !is_folder => {
            Some((access.open(parent).await?, name.clone()))
        }
        Some((_, name)) if [".gz", ".zst"].iter().any(|ending| name.ends_with(ending)) => {
            return Err(Error::usage("tables are not written packed")
                .hint("name a .parquet, .csv, .tsv or .jsonl file, or a folder"));
        }
        _ => None,
    };
    if let Some((store, name)) = single {
        return Ok(Place { store, file: Some(name), parent: None });
    }
    let parent = match split_name(&location.to_string().trim_end_matches('/').parse().unwrap_or(location.clone()))? {
        Some((parent, _)) if !is_written => Some(access.open(&parent).await?),
        _ => None,
    };
    Ok(Place { store: access.open(location).await?, file: None, parent })
}

impl Address {
    /// Its layers, the oldest first.
    pub async fn open(&self, access: &Access, is_written: bool) -> Result<Vec<Arc<dyn Endpoint>>> {
        Ok(match self {
            Self::Sql(url) => vec![Arc::new(Sql::new(url, &access.context.transport)?)],
            Self::Dynamo(table) => vec![Arc::new(Dynamo::open(table, &access.s3, &access.context).await?)],
            Self::Files(location) => open_files(place(location, access, is_written).await?).await?,
        })
    }
}

impl TableArgs {
    /// Rows are what is paced, and not requests.
    pub fn accesses(&self) -> Result<(Access, Access)> {
        let context = self.session.limits.unpaced_context();
        self.session.run.role.name_scratch(&context);
        Ok((self.session.stores.source(&context)?, self.session.stores.target(&context)?))
    }

    pub async fn route(&self, is_written: bool) -> Result<Route> {
        let ((from, to), last) = (self.accesses()?, self.endpoints.len() - 1);
        if last == 0 {
            return Err(Error::usage("name a source and a target"));
        }
        if self.session.filters.has_times() {
            return Err(
                Error::usage("--older and --newer are for objects").hint("choose rows with a filter in a mapping file")
            );
        }
        let mut layers = Vec::new();
        for source in &self.endpoints[..last] {
            layers.extend(source.open(&from, false).await?);
        }
        layers.sort_by_key(|layer| (layer.database().is_some(), layer.period().map(|(_, made)| made)));
        if layers.iter().filter(|layer| layer.database().is_some()).count() > 1 {
            return Err(
                Error::usage("only one of several sources can be a database").hint("copy each in a job of its own")
            );
        }
        let Ok([mut target]) = <[_; 1]>::try_from(self.endpoints[last].open(&to, is_written).await?) else {
            return Err(Error::usage("several exports can only be a source").hint("name them first"));
        };
        for _ in 0..self.reversed {
            layers = vec![std::mem::replace(&mut target, layers.swap_remove(layers.len() - 1))];
        }
        let read = |path: &PathBuf| {
            std::fs::read(path)
                .map_err(Error::from)
                .and_then(|file| Mapping::parse(&file))
                .map_err(|error| error.at(path.display()))
        };
        let (mapping, filter) = (
            self.mapping.as_ref().filter(|_| self.reversed == 0).map(read).transpose()?,
            self.session.filters.filter()?,
        );
        let admits = Arc::new(move |label: &str| filter.admits(&Entry { key: label.into(), ..Entry::default() }));
        Ok(Route {
            layers,
            target,
            tables: self.table.clone(),
            admits,
            key: self.key.clone(),
            mapping: mapping.unwrap_or_default(),
        })
    }

    pub fn tuning(&self) -> Result<Tuning> {
        let replica = |address: &Address| match address {
            Address::Sql(url) => Sql::new(url, &self.session.limits.unpaced_context().transport),
            _ => Err(Error::usage("--replica takes a database's URL")),
        };
        let replicas = self.replica.iter().map(replica).collect::<Result<_>>()?;
        Ok(Tuning {
            batch_rows: self.batch_rows,
            connections: self.connections.into(),
            max_replica_lag: self.max_replica_lag,
            replicas,
        })
    }

    /// `flags` are the command's own options that decide what the job is.
    pub fn spec(&self, kind: &str, route: &Route, flags: impl IntoIterator<Item = (String, bool)>) -> Spec {
        let named = [("table", &self.table), ("key", &self.key)]
            .into_iter()
            .flat_map(|(flag, names)| names.iter().map(move |name| format!("--{flag}={name}")));
        let flags = flags.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag);
        Spec {
            kind: [crate::vocabulary::TABLE, kind].concat(),
            sources: route.layers.iter().map(|layer| layer.name()).collect(),
            target: route.target.name(),
            selection: named.chain(self.session.filters.selection()).chain(flags).collect(),
        }
    }

    /// The folders on a disk that every worker must have.
    pub fn folders(&self) -> Vec<PathBuf> {
        let folder = |address: &Address| {
            let Address::Files(Location::Local(path)) = address else { return None };
            let is_file = path.is_file() || !path.exists() && Format::of_name(&path.to_string_lossy()).is_some();
            std::path::absolute(path)
                .ok()
                .and_then(|path| if is_file { path.parent().map(Into::into) } else { Some(path) })
        };
        self.endpoints.iter().filter_map(folder).collect()
    }
}
