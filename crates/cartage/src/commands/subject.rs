//! What the commands share that go through what is stored, with no job.

use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use job::{
    Amount, Receipt, Totals,
    pace::{Direction, Pacer},
};
use objects::{Access, Filter, Origin};
use serde_json::json;
use store::{Entry, Error, Location, Obstacle, Result};

use crate::{
    options::{FilterArgs, LimitArgs, LocationParser, PlaceArgs},
    output::{Exit, Output},
};

#[derive(clap::Args)]
pub struct Subject {
    /// A folder or prefix, or one file or object
    #[arg(value_parser = LocationParser)]
    pub location: Location,
    #[command(flatten)]
    pub filters: FilterArgs,
    #[command(flatten)]
    reach: ReachArgs,
}

/// How a command with one side reaches it.
#[derive(clap::Args)]
pub struct ReachArgs {
    #[command(flatten)]
    place: PlaceArgs,
    #[command(flatten)]
    limits: LimitArgs,
}

impl ReachArgs {
    pub fn open(&self, output: &Output) -> Result<(Access, Arc<Pacer>)> {
        let pacer = self.limits.pacer(Direction::Down, None, output);
        Ok((self.place.access(&self.limits.context(&pacer))?, pacer))
    }
}

pub struct Opened {
    pub origin: Origin,
    pub access: Access,
    filter: Filter,
    pub pacer: Arc<Pacer>,
}

impl Subject {
    pub async fn open(&self, output: &Output) -> Result<Opened> {
        self.open_by(output, Origin::open).await
    }

    pub async fn open_by(
        &self,
        output: &Output,
        open: impl AsyncFn(&Location, &Access) -> Result<Origin>,
    ) -> Result<Opened> {
        if matches!(self.location, Location::Web(_) | Location::Stream) {
            return Err(Error::usage("name a file, a folder, an object or a prefix"));
        }
        let (access, pacer) = self.reach.open(output)?;
        Ok(Opened { filter: self.filters.filter()?, origin: open(&self.location, &access).await?, access, pacer })
    }
}

impl Opened {
    pub fn entries(&self, is_shallow: bool) -> impl Stream<Item = Result<Entry>> + Unpin + '_ {
        self.origin.existing_entries(is_shallow).try_filter(|entry| std::future::ready(self.filter.admits(entry)))
    }
}

/// Counts what a command went through, and says what went wrong as it happens.
pub struct Tally<'a> {
    output: &'a Output,
    totals: Totals,
    pub good: Amount,
}

impl<'a> Tally<'a> {
    pub fn new(output: &'a Output) -> Self {
        Self { output, totals: Totals::default(), good: Amount::default() }
    }

    /// Returns whether it went well.
    pub fn add(&mut self, entry: &Entry, failure: Option<&dyn std::fmt::Display>) -> bool {
        let size = entry.size.unwrap_or_default();
        let Some(reason) = failure else {
            self.good += Amount { items: 1, bytes: size };
            return true;
        };
        self.output.log(&format!("failed: {}: {reason}", entry.key));
        let (key, outcome) = (entry.key.clone(), job::FAILED.into());
        self.totals.add(&Receipt { key, outcome, reason: reason.to_string(), size, count: 1, ..Receipt::default() });
        false
    }

    pub fn add_listed(&mut self, entry: &Entry) -> bool {
        self.add(entry, if let Some(Obstacle::Unreadable(why)) = &entry.obstacle { Some(why) } else { None })
    }

    /// Without a `headline`, plain output has no summary.
    pub fn finish(mut self, outcome: &str, headline: Option<String>) -> Exit {
        self.totals.outcomes.extend((self.good.items > 0).then(|| (outcome.into(), self.good)));
        if self.output.json || headline.is_some() {
            self.output.summary(&headline.unwrap_or_default(), &self.totals, json!({}));
        }
        Exit::of_totals(&self.totals)
    }
}
