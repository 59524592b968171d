//! Applies the source's changes to the target, for as long as the job runs.

mod batch;
mod session;
mod state;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    time::{Duration, SystemTime},
};

pub(crate) use batch::identifiable;
use job::{Lag, Next, Task};
use parking_lot::Mutex;
use session::Session;
pub(crate) use state::Followers;
use state::State;
use store::{ErrorKind, Observer, Result};
use tokio::time::Instant;

use crate::{TableJob, copy::Loaded, kind::saved};

/// It then ends for a moment, which lets the job compact its journal.
const SHIFT: Duration = Duration::from_secs(600);
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(10)];

impl TableJob {
    /// Runs something that waits for the source's open transactions, and says which if that takes long.
    pub(crate) async fn amid_transactions<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (capture, mut work, mut patience) = (self.capture()?, std::pin::pin!(work), 2 * REPORT_INTERVAL);
        loop {
            if let Ok(done) = tokio::time::timeout(patience, &mut work).await {
                return done;
            }
            if let Ok(Some(oldest)) = capture.oldest_transaction().await {
                self.governor.pacer.warn(&format!("waiting for a transaction to end: {oldest}"));
            }
            patience *= 2;
        }
    }

    /// Changes are kept from before the first row is read.
    pub(crate) async fn begin_following(&self) -> Result<()> {
        let (plan, capture, options) =
            (self.plan().await?, self.capture()?, self.copying().cloned().unwrap_or_default());
        let links = self.links_of(&plan.tables).await?;
        let cursor = match options.exports.last().and_then(|export| export.period()) {
            Some((_, made)) => capture.start_at(made).await?.unwrap_or_default(),
            None => capture.start(&plan.tag, &Vec::from_iter(links.iter().map(|link| link.source.clone()))).await?,
        };
        if !options.is_reverse {
            capture.quiesce().await?;
        }
        let mut state = State {
            turn: 0,
            source: self.source_identity().await?,
            cursor,
            current_at: SystemTime::now(),
            shapes: links.iter().map(|link| link.shape).collect(),
            skipping: BTreeMap::new(),
            repairs: BTreeMap::new(),
            copied: (0..links.len()).filter(|_| options.is_reverse).map(|index| (index, None)).collect(),
            applied: (0, 0),
            receipts: (0, Vec::new()),
        };
        self.commit_state(self.take_state().await?.0, &mut state).await
    }

    /// An export is older than changes that the stream has, and DynamoDB has no gate that several workers could share.
    fn follows_afterwards(&self) -> bool {
        self.copying()
            .is_some_and(|options| !options.exports.is_empty() || options.is_spread && self.target_sql().is_none())
    }

    pub(crate) async fn follow(&self, task: &Task) -> Result<Next> {
        let standing = Mutex::new(None);
        let work = async {
            if self.follows_afterwards() && Loaded::read(&*self.folder).await?.is_none() {
                return Ok(Next::WakeAfter(REPORT_INTERVAL));
            }
            let (until, mut delay, mut reported) =
                (Instant::now() + SHIFT, RETRY_DELAYS[0], saved(task)?.unwrap_or_default());
            loop {
                let began = Instant::now();
                match Session::run(self, task, &standing, &mut reported, until).await {
                    Ok(Some(next)) => return Ok(next),
                    Ok(None) => {}
                    // Another process went on for a while.
                    Err(error) if error.is(ErrorKind::Changed) => tokio::time::sleep(RETRY_DELAYS[0]).await,
                    Err(error)
                        if matches!(error.kind(), ErrorKind::Transient | ErrorKind::Throttled | ErrorKind::Corrupt) =>
                    {
                        task.pacer().warn(&format!("{error}; trying again"));
                        delay = if began.elapsed() > RETRY_DELAYS[1] {
                            RETRY_DELAYS[0]
                        } else {
                            (2 * delay).min(RETRY_DELAYS[1])
                        };
                        tokio::time::sleep(delay).await;
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        tokio::select! { ended = work => ended, never = self.report_lag(&standing) => match never {} }
    }

    /// It goes on while the follower is held up, which is when it matters. A failure is the follower's to report.
    async fn report_lag(&self, standing: &Mutex<Option<(SystemTime, u64)>>) -> Infallible {
        loop {
            tokio::time::sleep(REPORT_INTERVAL).await;
            let Some((_, mark)) = *standing.lock() else { continue };
            let backlog = async { self.capture()?.backlog_bytes(mark).await }.await.unwrap_or_default();
            let current_at = standing.lock().map_or_else(SystemTime::now, |(time, _)| time);
            let _ = Lag::publish(&*self.folder, current_at, backlog).await;
        }
    }
}
