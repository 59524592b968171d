//! `copy --watch`: one pass after another, whenever the sources have changed.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use job::{Amount, Ending, Receipt, Report, Totals};
use objects::{COLUMNS, ObjectJob, Origin, Outcome, ReleaseOptions, Segments};
use serde_json::json;
use store::{Error, ErrorKind, Location, Result};

use super::{copy::Sources, release};
use crate::{
    output::{Exit, printable},
    running::{Conclusion, Running},
    session::{Route, Session},
    units::parse_duration,
};

/// How soon what failed is tried again, if nothing else has changed.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[group(id = "following")]
#[command(next_help_heading = "Continuous ingest")]
pub struct Args {
    /// Go on copying what appears in the sources or is added to the list, until stopped
    #[arg(long, conflicts_with_all = ["dry_run", "all_versions", "from_command", "deep"])]
    watch: bool,
    /// How often to look for changes
    #[arg(long, value_name = "TIME", default_value = "2s", requires = "watch", value_parser = parse_duration)]
    watch_interval: Duration,
    /// Take a file only once it has stayed as it is for this long
    #[arg(long, value_name = "TIME", default_value = "5s", requires = "watch", value_parser = parse_duration)]
    settle: Duration,
    /// Cut a stream, or each URL, into objects that hold this much time
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    #[arg(conflicts_with_all = ["watch", "dry_run", "also", "expect_size", "expect_sha256", "require_proof"])]
    segment: Option<Duration>,
    /// Cut segments only at the ends of lines
    #[arg(long, requires = "segment")]
    keep_lines: bool,
}

impl Args {
    /// Set only for a watch.
    pub fn settle(&self) -> Option<Duration> {
        self.watch.then_some(self.settle)
    }

    pub fn segments(&self) -> Option<Segments> {
        self.segment.map(|length| Segments { length, keep_lines: self.keep_lines })
    }

    pub fn refuse_misfits(&self, sources: &[Location], is_move: bool) -> Result<()> {
        if self.watch && sources.iter().any(|source| matches!(source, Location::Stream | Location::Web(_))) {
            return Err(Error::usage("--watch follows folders, prefixes and lists").hint("for a stream, see --segment"));
        }
        if self.segment.is_some() && is_move { Err(Error::usage("a stream cannot be moved")) } else { Ok(()) }
    }
}

pub struct Watch<'a> {
    pub session: &'a Session<'a>,
    pub sources: Sources<'a>,
    pub origins: Vec<Origin>,
    pub route: Route,
    pub then_release: Option<ReleaseOptions>,
}

/// The last pass's totals, in which all that this run has copied counts as copied.
#[derive(Default)]
struct Tally {
    last: Totals,
    copied: Amount,
}

impl Tally {
    fn totals(mut self) -> Totals {
        let mut proven = Amount::default();
        [Outcome::Copied, Outcome::Present]
            .iter()
            .for_each(|it| proven += self.last.outcomes.remove(it.name()).unwrap_or_default());
        let present = Amount {
            items: proven.items.saturating_sub(self.copied.items),
            bytes: proven.bytes.saturating_sub(self.copied.bytes),
        };
        let both = [(Outcome::Copied, self.copied), (Outcome::Present, present)]
            .into_iter()
            .filter(|(_, amount)| amount.items > 0);
        self.last.outcomes.extend(both.map(|(outcome, amount)| (outcome.name().into(), amount)));
        self.last
    }
}

impl Watch<'_> {
    pub async fn follow(
        mut self,
        running: &mut Running<'_>,
        work: impl Fn(&Route) -> Result<Arc<ObjectJob>>,
    ) -> Result<Conclusion> {
        let (following, output) = (&self.sources.args.following, self.session.output);
        let (mut tally, mut seen, mut due, mut has_passed) = (Tally::default(), None, None::<Instant>, false);
        let mut told = HashSet::new();
        loop {
            let start = Instant::now();
            let round = async {
                let now = Some(self.look().await?);
                for fault in self.sources.growth.iter().flat_map(|growth| &growth.faults) {
                    if told.insert(fault.clone()) {
                        output.log(&format!("warning: a line of the list is left out: {fault}"));
                    }
                }
                if now == seen && due.is_none_or(|due| due > start) {
                    return Ok(true);
                }
                (seen, due) = (now, Some(start + following.watch_interval));
                let report = running.run(work(&self.route)?).await?;
                tally.copied += report.totals.outcomes.get(Outcome::Copied.name()).copied().unwrap_or_default();
                match &report.ending {
                    Ending::Finished => has_passed = true,
                    Ending::Interrupted => return Ok(false),
                    Ending::Halted(error) | Ending::Incomplete(error) => return Err(error.clone()),
                }
                self.show_news(running, &report).await?;
                let released =
                    release::after_copy(self.session, &self.route, running, report.into(), self.then_release).await?;
                // A waiting period runs out with no change to show for it.
                let has_more = Exit::of_totals(&released.totals) != Exit::Done
                    || released.has_other_problems
                    || self.then_release.is_some_and(|it| it.proven_before.is_some());
                let is_waiting = released.totals.items(Outcome::Waiting.name()) > 0;
                due = is_waiting
                    .then_some(following.settle)
                    .or(has_more.then_some(RETRY_INTERVAL))
                    .map(|delay| Instant::now() + delay);
                tally.last = released.totals;
                Ok(true)
            };
            let mut rest = following.watch_interval;
            match round.await {
                Ok(true) => {}
                Ok(false) => break,
                // What never worked is more likely a mistake than an outage.
                Err(error) if error.is(ErrorKind::Usage) && !self.sources.is_list() || !has_passed => {
                    return Err(error);
                }
                Err(error) => {
                    output.log(&format!("warning: {error}"));
                    rest *= 5;
                }
            }
            output.flush();
            if !running.job.rest(rest, &running.options).await {
                break;
            }
        }
        Ok(Conclusion {
            ending: Ending::Interrupted,
            totals: tally.totals(),
            extra: json!({}),
            has_other_problems: false,
        })
    }

    async fn look(&mut self) -> Result<u64> {
        if self.sources.is_list() {
            self.origins = self.sources.open(self.session).await?;
            self.route.targets.iter_mut().for_each(|places| places.replace_source(self.origins[0].clone()));
        }
        objects::fingerprint(&self.origins).await
    }

    async fn show_news(&self, running: &Running<'_>, report: &Report) -> Result<()> {
        let (output, first_proven) = (self.session.output, COLUMNS.iter().position(|&name| name == "first_proven"));
        let show = |receipt: Receipt| match Outcome::from_name(&receipt.outcome) {
            _ if first_proven.is_some_and(|column| !receipt.details[column].is_empty()) => {}
            Some(Outcome::Present | Outcome::Waiting | Outcome::Skipped) => {}
            _ if output.json => output.item_json(&receipt, COLUMNS),
            Some(Outcome::Copied | Outcome::Unverified) => {
                output.result(format_args!("{} {}", receipt.outcome, printable(&receipt.key)))
            }
            _ => {}
        };
        running.for_each_receipt(report, show).await
    }
}
