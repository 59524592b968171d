//! Gives a pass's tasks out to workers, and tells them how the job is steered.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use store::{Condition, Error, ErrorKind, Observer, Result, Store};
use tokio::time::Instant;

use super::{
    BRIEF, Brief, Fleet, ORDERS, Orders, SAVED, Serial, Ticket,
    chain::{Chain, Link},
    crew::Crew,
    holding::End,
    write,
};
use crate::{
    Control, Kind,
    progress::Flow,
    run::Run,
    state::{Event, OpenTask, TaskId},
    task::Host,
};

pub(crate) const TICK: Duration = Duration::from_millis(200);
/// How soon to look for more while the fleet has next to nothing else to do, as when a listing begins.
const EAGER_INTERVAL: Duration = Duration::from_millis(50);
const MAX_UNCLAIMED_INTERVALS: u32 = 4;
const FIRST_RETRY: Duration = Duration::from_millis(200);
const MAX_RETRY: Duration = Duration::from_secs(5);
/// The orders give the number of open tasks in steps of this, so that they seldom change for it.
const OPEN_TASKS_STEP: usize = 5000;

pub(crate) struct Coordinator {
    run: Arc<Run>,
    fleet: Arc<dyn Fleet>,
    step: String,
    brief: Serial,
    crew: Mutex<Crew>,
}

/// How a ticket ended.
struct Outcome {
    end: End,
    /// The one that began it, if any did.
    worker: Option<String>,
    cause: Option<Error>,
}

impl Coordinator {
    pub fn new(run: &Arc<Run>, fleet: &Arc<dyn Fleet>, step: &str) -> Arc<Self> {
        run.options.progress.set_fleet_flow(Flow::default());
        let brief = next_serial(run);
        Arc::new(Self { run: run.clone(), fleet: fleet.clone(), step: step.into(), brief, crew: Mutex::default() })
    }

    fn folder(&self) -> &dyn Store {
        &*self.run.journal.tenure.folder
    }

    pub fn window(&self) -> usize {
        self.crew.lock().window()
    }

    /// The time in which workers hear of a change, and are heard from again.
    pub fn round_trip(&self) -> Duration {
        4 * self.crew.lock().interval()
    }

    /// Briefs the workers, and keeps their orders up to date while `work` goes on.
    pub async fn lead<T>(&self, kind: &dyn Kind, work: impl Future<Output = T>) -> Result<T> {
        let journal = &self.run.journal;
        // Once this attempt is in the journal, no other coordinator has its number.
        journal.spool.flush().await?;
        let history = journal.state.lock().files.clone();
        let brief =
            Brief { pass: journal.pass, stage: kind.stage()?, history, swept_pass: self.run.setting.swept_pass };
        write(self.folder(), &self.brief.key(BRIEF), &brief, &Condition::Any).await?;
        let first = self.orders();
        write(self.folder(), &self.brief.key(ORDERS), &first, &Condition::Any).await?;
        tokio::select! {
            done = work => Ok(done),
            failed = self.publish_changes(first) => failed.map(|never| match never {}),
        }
    }

    async fn publish_changes(&self, mut published: Orders) -> Result<Infallible> {
        loop {
            tokio::time::sleep(TICK).await;
            let orders = self.orders();
            if orders != published {
                write(self.folder(), &self.brief.key(ORDERS), &orders, &Condition::Any).await?;
                published = orders;
            }
        }
    }

    fn orders(&self) -> Orders {
        let (mut crew, setting) = (self.crew.lock(), &self.run.setting);
        crew.forget_the_idle();
        setting.progress.set_fleet_flow(crew.flow());
        let state = self.run.journal.state.lock();
        Orders {
            control: setting.pacer.control(),
            is_stopping: setting.stopping.is_cancelled(),
            sharers: crew.tags(),
            interval: crew.interval(),
            open_tasks: state.tasks.len() / OPEN_TASKS_STEP * OPEN_TASKS_STEP,
            has_room: state.has_room(crew.window()),
        }
    }

    /// Voids the tickets that are still out. If that fails, the next run does it.
    pub async fn dismiss(&self) {
        let _ = self.folder().delete(&self.brief.key(ORDERS)).await;
    }

    /// Has workers run the task until it has said what comes next for it.
    pub async fn delegate(self: Arc<Self>, id: TaskId) -> Result<()> {
        let (setting, mut delay, mut cause) = (&self.run.setting, FIRST_RETRY, None);
        let (mut pause, mut failed_on, mut last_said) = (Duration::ZERO, Vec::new(), String::new());
        loop {
            let wait = async {
                tokio::time::sleep(pause).await;
                setting.pacer.unpaused().await
            };
            let open = setting.stopping.run_until_cancelled(wait).await;
            let Some(open) = open.and_then(|()| self.run.journal.state.lock().tasks.get(&id).cloned()) else {
                return Ok(());
            };
            if open.holding.as_ref().is_some_and(|holding| holding.is_hopeless()) {
                return Err(self.give_up(&id, cause).await);
            }
            // The fault may be one worker's, and that one always has a place free. The first retry looks for any other.
            let has_others = delay <= 2 * FIRST_RETRY || self.knows_others_than(&failed_on);
            let shunned = if has_others { failed_on.clone() } else { Vec::new() };
            let outcome = self.dispatch(&id, open, shunned).await.map_err(|error| error.with_kind(ErrorKind::Halt))?;
            if matches!(outcome.end, End::Clean | End::Stopped) || setting.stopping.is_cancelled() {
                return Ok(());
            }
            if let Some(said) = outcome.cause.as_ref().map(Error::to_string).filter(|said| *said != last_said) {
                setting.pacer.warn(&if outcome.worker.is_some() {
                    format!("task {id} will run again: {said}")
                } else {
                    said.clone()
                });
                last_said = said;
            }
            cause = outcome.cause.filter(|_| outcome.worker.is_some()).or(cause);
            failed_on.extend(outcome.worker.filter(|name| outcome.end == End::Failed && !failed_on.contains(name)));
            (pause, delay) = (delay, (2 * delay).min(MAX_RETRY));
        }
    }

    fn knows_others_than(&self, workers: &[String]) -> bool {
        let (state, now) = (self.run.journal.state.lock(), jiff::Timestamp::now());
        state
            .vitals
            .workers
            .iter()
            .any(|(name, sighting)| sighting.is_present(now.as_second()) && !workers.contains(name))
    }

    /// The task stays open, and a later run starts its count afresh.
    async fn give_up(&self, id: &TaskId, cause: Option<Error>) -> Error {
        let cause = cause.unwrap_or_else(|| Error::failed("its worker stopped answering"));
        let error = cause.at(format!("task {id} keeps failing"));
        self.run.setting.pacer.warn(&error.to_string());
        let own = &self.run.journal.tenure.folder;
        Control::note_error(&**self.run.options.steered_from.as_ref().unwrap_or(own), &error).await;
        self.run.journal.spool.commit(id, Event::Pardon.into()).await.err().unwrap_or(error)
    }

    async fn dispatch(&self, id: &TaskId, open: OpenTask, shunned: Vec<String>) -> Result<Outcome> {
        let (journal, serial) = (&self.run.journal, next_serial(&self.run));
        let ticket = Ticket {
            step: self.step.clone(),
            brief: self.brief,
            serial,
            task: id.clone(),
            segment: open.segment,
            is_resumed: open.is_resumed(journal.attempt),
            payload: open.payload,
            has_saved: !open.saved.is_empty(),
            found_bytes: journal.state.lock().expected.bytes,
            shunned,
        };
        let saved_key = ticket.has_saved.then(|| serial.key(SAVED));
        if let Some(key) = &saved_key {
            write(self.folder(), key, &open.saved, &Condition::Any).await?;
        }
        let (mut place, mut worker) = (Place::new(&self.crew), None);
        let hear = |link: &Link| {
            self.crew.lock().hear(&link.sign, place.holder.replace(link.sign.tag).is_none());
            worker.get_or_insert_with(|| link.sign.name.clone());
            link.drafts.iter().for_each(|draft| self.run.note(draft));
        };
        let mut chain = Chain::new(journal, serial, 0, hear);
        let said = self.follow(ticket, &mut chain).await?;
        let end = chain.close().await?;
        if let Some(key) = &saved_key {
            self.folder().delete(key).await?;
        }
        let cause = chain.failure.or(said.err());
        Ok(Outcome { end, worker, cause })
    }

    /// Reads the chain until it ends, or the fleet is done with its ticket. Returns what the fleet said.
    async fn follow(&self, ticket: Ticket, chain: &mut Chain<'_, impl FnMut(&Link)>) -> Result<Result<()>> {
        let (mut running, stopping) = (pin!(self.fleet.run(ticket)), &self.run.setting.stopping);
        let began = Instant::now();
        while chain.end.is_none() {
            let (out, interval) = {
                let crew = self.crew.lock();
                (crew.out, crew.interval())
            };
            // The longer a ticket has waited in line, the less likely it is to be begun in the next moment.
            let longest = if chain.links == 0 { MAX_UNCLAIMED_INTERVALS * interval } else { interval };
            let delay = began.elapsed().clamp(if out == 1 { EAGER_INTERVAL } else { interval }, longest);
            tokio::select! {
                said = &mut running => return Ok(said),
                () = tokio::time::sleep(delay) => {}
                () = stopping.cancelled(), if chain.links == 0 => chain.try_seal().await?,
            }
            chain.catch_up().await?;
        }
        Ok(Ok(()))
    }
}

fn next_serial(run: &Run) -> Serial {
    static ISSUED: AtomicU64 = AtomicU64::new(0);
    Serial { attempt: run.journal.attempt, number: ISSUED.fetch_add(1, Relaxed) }
}

/// Counts a ticket as out for as long as it lives.
struct Place<'a> {
    crew: &'a Mutex<Crew>,
    holder: Option<u32>,
}

impl<'a> Place<'a> {
    fn new(crew: &'a Mutex<Crew>) -> Self {
        crew.lock().out += 1;
        Self { crew, holder: None }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut crew = self.crew.lock();
        crew.out -= 1;
        self.holder.into_iter().for_each(|tag| crew.release(tag));
    }
}
