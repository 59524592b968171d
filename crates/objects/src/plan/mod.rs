//! Takes a source's inventory without copying it, and cuts it into waves.
//!
//! The listing is a job of its own, in `plan/listing/`, so that it resumes. Its tasks write chunks of rows. Those are then
//! read once, in key order, into the Parquet files and the totals.

mod access;
mod assemble;
mod files;
mod forecast;
mod inventory;
mod listing;
mod prices;
mod tally;

use std::{collections::BTreeMap, sync::Arc};

pub(crate) use files::Planned;
pub use forecast::Forecast;
use job::{Amount, Command, Ending, Job, Kind, Report, RunOptions, Spec, Totals, pace::Pacer};
pub use prices::{Costs, Prices};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use store::{Condition, Error, ErrorKind, Location, Result, SourceExt, Store, Time, proven};
pub use tally::{Group, Tally};

use crate::{Access, EtagLayout, Filter, Places, Tuning};

const LISTING_FOLDER: &str = "plan/listing/";
const PLAN_FILE: &str = "plan/plan.json";
const PRICES_FILE: &str = "plan/prices.json";
const WAVES_DONE_FILE: &str = "plan/waves-done.json";

pub struct PlanOptions {
    pub now: Time,
    pub filter: Filter,
    pub tuning: Tuning,
    pub wave_limit: Amount,
    pub inventory: Option<Location>,
    pub access_log: Option<Location>,
    /// Read every object, to work out the ETag that the target will give it.
    pub predict_etags: bool,
    pub etags: Option<EtagLayout>,
    pub prices: Prices,
    /// The names in the price table of the source's and the target's providers, if they are not to be guessed.
    pub providers: [Option<String>; 2],
    /// How the inventory and the access log are reached.
    pub source: Access,
    pub command: Option<Command>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Wave {
    pub number: u32,
    #[serde(flatten)]
    pub amount: Amount,
    pub first_key: String,
    pub last_key: String,
    /// Each with the index of its source.
    files: Vec<(usize, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct Plan {
    format: u32,
    /// The command that made it, which holds the options for running it.
    pub command: Option<Command>,
    pub tally: Tally,
    pub costs: Costs,
    pub waves: Vec<Wave>,
}

#[derive(Serialize, Deserialize)]
struct WavesDone {
    format: u32,
    waves: BTreeMap<u32, Totals>,
}

async fn read_json<T: DeserializeOwned>(folder: &dyn Store, key: &str) -> Result<Option<T>> {
    store::found(job::read_checked(folder, key, |file| job::decode_json(&file)).await)
}

async fn write_json(folder: &dyn Store, key: &str, value: &impl Serialize) -> Result<()> {
    proven::put_bytes(folder, key, job::encode_json(value)?, &Condition::Any).await.map(drop)
}

impl Plan {
    /// Returns the listing's report in place of a plan if that did not finish.
    /// `targets` are the target and then each replica.
    pub async fn make(
        job: &Job,
        spec: &Spec,
        targets: &[Places],
        options: PlanOptions,
        run: RunOptions,
    ) -> Result<Result<Self, Report>> {
        if job.is_interrupted() {
            return Err(Error::failed("the job's copy is unfinished").hint("run it to its end before you plan anew"));
        }
        let (folder, scratch) = (job.folder(), job.scratch());
        let lister = listing::Listing::new(folder, &targets[0], options, run.pacer.clone()).await?;
        let options = lister.options.clone();
        let mut targets = targets.to_vec();
        targets.iter_mut().try_for_each(Places::refuse_overlap)?;
        // What can be wrong with the user's own files should show before a long listing.
        let accesses = access::Accesses::read(&targets[0], &options, &scratch).await?;
        let tariffs = options.prices.tariffs(&targets, &options)?;

        let mut selection = spec.selection.clone();
        selection.extend(options.inventory.iter().map(|inventory| format!("--inventory={inventory}")));
        selection.extend(options.predict_etags.then(|| format!("--etags={:?}", options.etags)));
        let listing_spec = Spec { kind: "plan".into(), selection, ..spec.clone() };
        let mut listing = match job.open_step(LISTING_FOLDER, listing_spec.clone()).await {
            // An unfinished listing of something else is of no use now.
            Err(error) if error.is(ErrorKind::Usage) => {
                Job::erase(&*folder.beneath(LISTING_FOLDER)).await?;
                job.open_step(LISTING_FOLDER, listing_spec).await?
            }
            listing => listing?,
        };
        let lister = Arc::new(listing::Listing { folder: listing.folder().clone(), ..lister });
        let report = listing.run(lister, RunOptions { steered_from: Some(folder.clone()), ..run.clone() }).await?;
        if !matches!(report.ending, Ending::Finished) {
            return listing.close().await.map(|()| Err(report));
        }

        let assembling = assemble::run(&listing, &report, &**folder, &targets, &options, accesses, tariffs);
        let Some(assembled) = run.interrupt.run_until_cancelled(assembling).await else {
            return listing.close().await.map(|()| Err(Report { ending: Ending::Interrupted, ..report }));
        };
        let (tally, costs, waves) = assembled?;
        let plan = Self { format: job::FORMAT, command: options.command.clone(), tally, costs, waves };
        folder.delete(WAVES_DONE_FILE).await?;
        write_json(&**folder, PRICES_FILE, &options.prices).await?;
        write_json(&**folder, PLAN_FILE, &plan).await?;
        listing.remove().await?;
        plan.remove_other_files(&**folder).await.map(|()| Ok(plan))
    }

    /// The work of its listing, for a worker. `folder` is the job's.
    pub async fn lister(
        folder: &Arc<dyn Store>,
        places: &Places,
        options: PlanOptions,
        pacer: Arc<Pacer>,
    ) -> Result<Arc<dyn Kind>> {
        Ok(Arc::new(listing::Listing::new(folder, places, options, pacer).await?))
    }

    async fn remove_other_files(&self, folder: &dyn Store) -> Result<()> {
        let ours: std::collections::HashSet<_> = self.files().collect();
        for key in folder.beneath("plan/").list_all().await?.into_iter().map(|entry| format!("plan/{}", entry.key)) {
            if key.ends_with(".parquet") && !ours.contains(key.as_str()) {
                folder.delete(&key).await?;
            }
        }
        Ok(())
    }

    /// Whether the folder holds a plan, or a listing that has found something for one.
    pub async fn is_begun(folder: &dyn Store) -> bool {
        let is_work = |entry: &store::Entry| entry.key == "plan.json" || entry.key.starts_with("listing/chunks/");
        folder.beneath("plan/").list_all().await.ok().is_none_or(|entries| entries.iter().any(is_work))
    }

    pub async fn read(folder: &dyn Store) -> Result<Option<Self>> {
        read_json(folder, PLAN_FILE).await
    }

    /// The Parquet files, by their names in the job's folder.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.waves.iter().flat_map(|wave| &wave.files).map(|(_, name)| name.as_str())
    }

    /// A Parquet file with a plan's columns, and no rows.
    pub fn empty_file() -> Result<bytes::Bytes> {
        files::Columns::default().encode()
    }

    /// The totals of each wave that has been copied and verified with no problem.
    pub async fn waves_done(folder: &dyn Store) -> Result<BTreeMap<u32, Totals>> {
        Ok(read_json::<WavesDone>(folder, WAVES_DONE_FILE).await?.map(|done| done.waves).unwrap_or_default())
    }

    pub async fn set_waves_done(folder: &dyn Store, waves: &BTreeMap<u32, Totals>) -> Result<()> {
        write_json(folder, WAVES_DONE_FILE, &WavesDone { format: job::FORMAT, waves: waves.clone() }).await
    }
}

impl Wave {
    /// The same places, with only this wave's items as their sources.
    pub fn narrow(&self, places: &Places, folder: &Arc<dyn Store>) -> Places {
        let mut places = places.clone();
        for (index, origin) in places.origins.iter_mut().enumerate() {
            let files =
                self.files.iter().filter(|(origin, _)| *origin == index).map(|(_, name)| name.clone()).collect();
            origin.planned = Some(Planned { wave: self.number, folder: folder.clone(), files });
        }
        places
    }
}
