use objects::Filter;
use store::Result;

use crate::units::{Cutoff, parse_cutoff};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    /// Take only names that match; with no slash it matches at any depth
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,
    /// Leave out names that match; it wins over --include, whatever the order
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Take only what was last changed before this age or date
    #[arg(long, value_name = "AGE|DATE", value_parser = parse_cutoff)]
    older: Option<Cutoff>,
    /// Take only what was last changed since this age or date
    #[arg(long, value_name = "AGE|DATE", value_parser = parse_cutoff)]
    newer: Option<Cutoff>,
}

impl FilterArgs {
    pub fn filter(&self) -> Result<Filter> {
        let [older, newer] = [&self.older, &self.newer].map(|cutoff| cutoff.as_ref().map(|cutoff| cutoff.time));
        Filter::new(&self.include, &self.exclude, older, newer)
    }

    #[cfg(feature = "records")]
    pub fn has_times(&self) -> bool {
        self.older.is_some() || self.newer.is_some()
    }

    /// The filters as a job remembers them, in an order that does not depend on how they were typed.
    pub fn selection(&self) -> Vec<String> {
        let globs = self
            .include
            .iter()
            .map(|glob| format!("--include={glob}"))
            .chain(self.exclude.iter().map(|glob| format!("--exclude={glob}")));
        let times = [("older", &self.older), ("newer", &self.newer)];
        let mut all: Vec<_> = globs
            .chain(times.iter().filter_map(|(flag, cutoff)| Some(format!("--{flag}={}", cutoff.as_ref()?.typed))))
            .collect();
        all.sort();
        all
    }
}
