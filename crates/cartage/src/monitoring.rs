//! What the dashboard, the metrics and the report are told of this binary's jobs.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use dashboard::{Board, Registry, Start, Wave, WaveStage};
use futures_util::TryStreamExt;
use job::{Status, Totals};
use objects::{ObjectJob, plan::Plan};
use store::{Error, Result, Store};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use web::{Guard, Server, Token};

use crate::{background, fleet::Role, session::Session};

/// A job's folder, or a folder of them.
pub struct Shelf {
    pub location: String,
    pub store: Arc<dyn Store>,
}

#[derive(Default)]
pub struct Jobs {
    pub shelves: Vec<Shelf>,
    /// The options with which another process reaches them.
    pub reach: Vec<String>,
}

impl Jobs {
    /// By name, each job's location and folder. A job goes by its folder's name, or if that is taken by its location.
    async fn find(&self) -> Result<BTreeMap<String, Shelf>> {
        let mut found = BTreeMap::new();
        let mut add = |location: String, store| {
            let name = location.rsplit('/').next().filter(|name| !found.contains_key(*name)).unwrap_or(&location);
            found.insert(name.to_owned(), Shelf { location: location.clone(), store });
        };
        for Shelf { location, store } in &self.shelves {
            let location = location.trim_end_matches('/');
            if store.stat("job.json").await?.is_some() {
                add(location.into(), store.clone());
                continue;
            }
            let entries = store::found(store.list_level().map_ok(|page| page.entries).try_concat().await)?;
            for entry in entries.into_iter().flatten() {
                if let Some(name) = entry.key.strip_suffix('/').filter(|name| !name.is_empty()) {
                    add(format!("{location}/{name}"), store.beneath(&entry.key));
                }
            }
        }
        Ok(found)
    }
}

#[async_trait]
impl Registry for Jobs {
    async fn folders(&self) -> Result<Vec<(String, Arc<dyn Store>)>> {
        Ok(self.find().await?.into_iter().map(|(name, job)| (name, job.store)).collect())
    }

    async fn waves(&self, status: &Status) -> Result<Vec<Wave>> {
        let Some(plan) = Plan::read(&*status.folder).await? else { return Ok(Vec::new()) };
        let (done, open) = (Plan::waves_done(&*status.folder).await?, ObjectJob::wave_of(status.open_root().await?)?);
        let stage = |number| match done.contains_key(&number) {
            _ if open == Some(number) => WaveStage::Open,
            true => WaveStage::Verified,
            false => WaveStage::Waiting,
        };
        let wave = |wave: objects::plan::Wave| Wave {
            number: wave.number,
            amount: wave.amount,
            stage: stage(wave.number),
            totals: done.get(&wave.number).cloned().unwrap_or_default(),
            first_key: wave.first_key,
        };
        Ok(plan.waves.into_iter().map(wave).collect())
    }

    fn mismatches(&self, totals: &Totals) -> u64 {
        objects::count_mismatches(totals)
    }

    async fn start(&self, name: &str, start: Start) -> Result<()> {
        let Shelf { location, store: folder } =
            self.find().await?.remove(name).ok_or_else(|| Error::usage("there is no such job"))?;
        background::start(if start == Start::Retry { "retry" } else { "resume" }, &location, &self.reach, folder).await
    }
}

/// Serves `--metrics-addr`, if the user gave one, until the handle is dropped.
pub async fn serve_metrics(session: &Session<'_>, folder: &Arc<dyn Store>) -> Result<Option<AbortOnDropHandle<()>>> {
    let (Some(address), Role::User) = (session.args.run.metrics_addr, &session.args.run.role) else { return Ok(None) };
    let server = Server::bind(address, None).await?;
    if !session.output.quiet {
        session.output.note(&format!("metrics at {}/metrics", server.url()));
    }
    let shelf = Shelf { location: folder.address().root, store: folder.clone() };
    let board = Board::new(Arc::new(Jobs { shelves: vec![shelf], ..Jobs::default() }));
    // Prometheus may know this machine by any name, and these figures name no item.
    let routes = Guard::new(&server, Token::from_environment()?, None).protect(dashboard::metrics_routes(board));
    Ok(Some(AbortOnDropHandle::new(tokio::spawn(server.run(routes, CancellationToken::new())))))
}
