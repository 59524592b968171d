//! The files in which a worker commits one ticket's work, and their way into the journal.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use store::{Condition, Error, ErrorKind, Result, SourceExt, Store};

use super::{ORDERS, Relayed, Serial, Sign, holding::End, read, write};
use crate::{
    Progress,
    journal::Journal,
    progress::Flow,
    snapshot::Tenure,
    spool::Draft,
    state::{Event, State, TaskId},
};

const RECOVERIES_AT_ONCE: usize = 64;

/// The first of a chain claims the ticket, before any work is done.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Link {
    pub task: TaskId,
    pub pass: u32,
    pub sign: Sign,
    pub drafts: Vec<Draft>,
    pub end: Option<End>,
}

impl Link {
    /// Returns whether it became link `number`. If not, the chain was ended first.
    pub async fn add(&self, folder: &dyn Store, serial: Serial, number: u32) -> Result<bool> {
        match write(folder, &serial.key(number), self, &Condition::Absent).await {
            Err(error) if error.is(ErrorKind::Changed) => Ok(false),
            written => written.map(|()| true),
        }
    }
}

pub(super) struct Chain<'a, F> {
    journal: &'a Journal,
    serial: Serial,
    /// Hears of each link before it is committed.
    hear: F,
    pub links: u32,
    pub end: Option<End>,
    pub failure: Option<Error>,
}

impl<'a, F: FnMut(&Link)> Chain<'a, F> {
    pub fn new(journal: &'a Journal, serial: Serial, links: u32, hear: F) -> Self {
        Self { journal, serial, hear, links, end: None, failure: None }
    }

    /// Commits the links that are new, and then deletes them. The first stays to the end, so that no one else can claim it.
    pub async fn catch_up(&mut self) -> Result<()> {
        let (folder, first) = (&*self.journal.tenure.folder, self.links);
        while self.end.is_none()
            && let Some(link) = read::<Link>(folder, &self.serial.key(self.links)).await?
        {
            self.end = link.end;
            if link.end != Some(End::Sealed) {
                (self.hear)(&link);
                self.commit(link).await?;
            }
        }
        if self.links > first {
            self.journal.spool.flush().await?;
        }
        let has_ended = self.end.is_some_and(|end| end != End::Sealed);
        for number in (first.max(1)..self.links).chain(has_ended.then_some(0)) {
            folder.delete(&self.serial.key(number)).await?;
        }
        Ok(())
    }

    /// One entry holds both the work and how far the chain has been read, so no link counts twice.
    async fn commit(&mut self, Link { task, sign, drafts, end, .. }: Link) -> Result<()> {
        let mut all =
            Draft::from(Event::Relayed(Box::new(Relayed { serial: self.serial, link: self.links, sign, end })));
        for draft in drafts {
            all.events.extend(draft.events);
            all.children.extend(draft.children);
            all.ending = all.ending.or(draft.ending);
            self.failure = self.failure.take().or(draft.failure);
        }
        self.links += 1;
        self.journal.spool.commit(&task, all).await
    }

    /// Ends the chain where it has been read to, unless the worker has got further.
    pub async fn try_seal(&mut self) -> Result<()> {
        let seal = Link { end: Some(End::Sealed), ..Link::default() };
        if self.end.is_none() && seal.add(&*self.journal.tenure.folder, self.serial, self.links).await? {
            self.end = seal.end;
        }
        Ok(())
    }

    pub async fn close(&mut self) -> Result<End> {
        loop {
            self.catch_up().await?;
            self.try_seal().await?;
            if let Some(end) = self.end {
                return Ok(end);
            }
        }
    }
}

/// Dismisses the workers of the last coordinator, and takes what they had committed into the journal.
pub(crate) async fn recover(tenure: &Arc<Tenure>, state: State) -> Result<State> {
    let folder = &*tenure.folder;
    let keys = store::found(folder.beneath("work/").list_all().await)?
        .into_iter()
        .flatten()
        .map(|entry| format!("work/{}", entry.key));
    let mut claimed = Vec::new();
    for key in keys.collect::<Vec<_>>() {
        match Serial::of_key(&key) {
            Some((_, ORDERS)) => folder.delete(&key).await?,
            // Tickets of earlier attempts were recovered then, or were void before they were claimed.
            Some((serial, "0")) if serial.attempt == state.attempt => claimed.push(serial),
            _ => {}
        }
    }
    if claimed.is_empty() {
        return Ok(state);
    }
    let (pass, attempt) = (state.pass, state.attempt);
    let (journal, progress) = (&Journal::new(tenure.clone(), state, pass, attempt), Progress::default());
    progress.set_fleet_flow(Flow::default());
    let recover_one = |serial: Serial| async move {
        let Some(claim) = read::<Link>(folder, &serial.key(0)).await?.filter(|claim| claim.pass == pass) else {
            return Ok(());
        };
        let read_so_far = journal.state.lock().tasks.get(&claim.task).and_then(|task| match &task.holding {
            Some(holding) if holding.serial >= serial => (holding.serial == serial).then_some(holding.links),
            _ => Some(0),
        });
        let Some(links) = read_so_far else { return Ok(()) };
        Chain::new(journal, serial, links, |_| {}).close().await.map(drop)
    };
    tokio::select! {
        recovered = stream::iter(claimed).map(recover_one).buffer_unordered(RECOVERIES_AT_ONCE).try_collect::<()>() => recovered?,
        error = journal.write_forever(&progress, drop) => return Err(error),
    }
    Ok(std::mem::take(&mut *journal.state.lock()))
}
