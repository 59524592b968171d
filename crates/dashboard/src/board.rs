//! Keeps each job's state in memory, and reads only what is new in it, however many people are looking.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use job::{Standing, Status};
use store::{Error, ErrorKind, Result, Store};
use tokio::{sync::Mutex, time::Instant};

use crate::{Registry, Wave, summary::Summary};

const FRESH_FOR: Duration = Duration::from_secs(1);
/// In a list, a job that no one is running is looked at less often.
const IDLE_FRESH_FOR: Duration = Duration::from_secs(5);
const WAVES_FRESH_FOR: Duration = Duration::from_secs(30);
const READS_AT_ONCE: usize = 16;

pub struct Board {
    pub(crate) registry: Arc<dyn Registry>,
    found: Mutex<(Entries, Option<Instant>)>,
}

type Entries = BTreeMap<String, Arc<Entry>>;

struct Entry {
    folder: Arc<dyn Store>,
    loaded: Mutex<Option<Loaded>>,
}

struct Loaded {
    status: Status,
    summary: Arc<Summary>,
    read_at: Instant,
    /// How the job stood when its waves were read, and when that was.
    waves_of: ((u32, Standing, bool), Instant),
}

/// A job's name, and its summary or why there is none.
pub(crate) type Listed = (String, Result<Arc<Summary>>);

impl Board {
    pub fn new(registry: Arc<dyn Registry>) -> Arc<Self> {
        Arc::new(Self { registry, found: Mutex::default() })
    }

    async fn entries(&self) -> Result<Entries> {
        let (entries, listed_at) = &mut *self.found.lock().await;
        if listed_at.is_none_or(|time| time.elapsed() > FRESH_FOR) {
            let keep = |(name, folder): (String, _)| {
                let entry =
                    entries.get(&name).cloned().unwrap_or_else(|| Arc::new(Entry { folder, loaded: Mutex::default() }));
                (name, entry)
            };
            (*entries, *listed_at) =
                (self.registry.folders().await?.into_iter().map(keep).collect(), Some(Instant::now()));
        }
        Ok(entries.clone())
    }

    /// One job that cannot be read does not hide the others.
    pub(crate) async fn all(&self) -> Result<Vec<Listed>> {
        let read = async |(name, entry): (String, Arc<Entry>)| {
            let fresh_for = |summary: &Summary| if summary.standing.is_active() { FRESH_FOR } else { IDLE_FRESH_FOR };
            let summary = self.read(&name, &entry, fresh_for, |loaded| loaded.summary.clone()).await;
            store::found(summary).transpose().map(|summary| (name, summary))
        };
        let reads: Vec<_> = self.entries().await?.into_iter().map(read).collect();
        Ok(stream::iter(reads).buffered(READS_AT_ONCE).filter_map(std::future::ready).collect().await)
    }

    pub(crate) async fn summary(&self, name: &str) -> Result<Arc<Summary>> {
        self.read(name, &*self.entry(name).await?, |_| FRESH_FOR, |loaded| loaded.summary.clone()).await
    }

    /// Looks at the job as it stands this moment.
    pub(crate) async fn with_status<T>(&self, name: &str, look: impl FnOnce(&Status) -> T) -> Result<T> {
        self.read(name, &*self.entry(name).await?, |_| Duration::ZERO, |loaded| look(&loaded.status)).await
    }

    async fn entry(&self, name: &str) -> Result<Arc<Entry>> {
        self.entries().await?.remove(name).ok_or_else(no_such_job)
    }

    async fn read<T>(
        &self,
        name: &str,
        entry: &Entry,
        fresh_for: impl Fn(&Summary) -> Duration,
        look: impl FnOnce(&Loaded) -> T,
    ) -> Result<T> {
        let mut slot = entry.loaded.lock().await;
        if let Some(loaded) = slot.as_ref().filter(|loaded| loaded.read_at.elapsed() < fresh_for(&loaded.summary)) {
            return Ok(look(loaded));
        }
        let (status, known) = match slot.take() {
            Some(Loaded { mut status, summary, waves_of, .. }) => {
                status.refresh().await?;
                (status, Some((summary.waves.clone(), waves_of)))
            }
            None => (Status::read(entry.folder.clone()).await?.ok_or_else(no_such_job)?, None),
        };
        let stand = (status.pass(), status.standing(), status.is_finished());
        let (waves, waves_of): (Arc<[Wave]>, _) =
            match known.filter(|(_, (then, time))| *then == stand && time.elapsed() < WAVES_FRESH_FOR) {
                Some(known) => known,
                None => (self.registry.waves(&status).await?.into(), (stand, Instant::now())),
            };
        let summary = Arc::new(Summary::new(name, &status, waves, self.registry.mismatches(status.totals())));
        Ok(look(slot.insert(Loaded { status, summary, read_at: Instant::now(), waves_of })))
    }
}

fn no_such_job() -> Error {
    Error::new(ErrorKind::NotFound, "there is no such job")
}
