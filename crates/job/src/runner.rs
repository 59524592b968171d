//! Takes a job through its passes.

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use store::{Error, Result, Store};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{
    Control, Job, Kind, Progress, Receipt, Receipts, Sweep, Totals,
    fleet::{self, Coordinator, Fleet},
    journal::Journal,
    pace::Pacer,
    receipts::{compact, forget},
    run::Run,
    scheduler::Scheduler,
    spool::Draft,
    state::{Event, Opening, ROOT, State},
};

#[derive(Clone)]
pub struct RunOptions {
    pub pacer: Arc<Pacer>,
    pub progress: Arc<Progress>,
    /// Cancel it to stop the job with its progress saved.
    pub interrupt: CancellationToken,
    /// Hears of each receipt that has a reason, as it is made.
    pub on_reason: Arc<dyn Fn(&Receipt) + Send + Sync>,
    /// Receipts to consult in place of the job's own, as a dry run in a scratch folder does.
    pub history: Option<Arc<Receipts>>,
    /// The folder whose `control.json` steers the run, if it is a step of another job.
    pub steered_from: Option<Arc<dyn Store>>,
    /// The workers that run the tasks, if this process is not to.
    pub fleet: Option<Arc<dyn Fleet>>,
}

impl RunOptions {
    pub fn new(pacer: Arc<Pacer>) -> Self {
        Self {
            pacer,
            progress: Arc::default(),
            interrupt: CancellationToken::new(),
            on_reason: Arc::new(|_| {}),
            history: None,
            steered_from: None,
            fleet: None,
        }
    }
}

#[derive(Debug)]
pub enum Ending {
    /// Every item has an outcome, though not always a good one.
    Finished,
    Interrupted,
    /// Nothing more could succeed. It resumes once the cause is put right.
    Halted(Error),
    /// A task failed, so some items were never reached. It resumes too.
    Incomplete(Error),
}

#[derive(Debug)]
pub struct Report {
    pub ending: Ending,
    pub pass: u32,
    /// Once it has finished, the totals are of the receipts from this pass on.
    pub counted_from_pass: u32,
    pub totals: Totals,
}

impl Job {
    /// Resumes the pass that is open, or else runs a new one.
    pub async fn run(&mut self, kind: Arc<dyn Kind>, options: RunOptions) -> Result<Report> {
        if self.is_interrupted() {
            self.state = fleet::recover(&self.tenure, self.state.clone()).await?;
        }
        let (attempt, mut is_sweep) = (self.state.attempt + 1, false);
        loop {
            let ending = self.run_pass(&kind, &options, attempt, is_sweep).await?;
            is_sweep = match kind.sweep() {
                Sweep::None => false,
                sweep => self.state.resumed || sweep == Sweep::Always && self.state.opening.swept_pass.is_none(),
            };
            match ending {
                Some(Ending::Finished) if is_sweep => {}
                Some(ending) => {
                    let State { pass, counted_from_pass, .. } = self.state;
                    return Ok(Report { ending, pass, counted_from_pass, totals: self.state.totals.clone() });
                }
                None => {}
            }
        }
    }

    /// Waits between two passes. Returns whether the job may go on.
    pub async fn rest(&self, delay: Duration, options: &RunOptions) -> bool {
        tokio::select! {
            () = tokio::time::sleep(delay) => !Control::read(&*self.folder).await.is_ok_and(|control| control.stop),
            () = options.interrupt.cancelled() => false,
            () = Control::obey(&*self.folder, &options.pacer) => false,
        }
    }

    /// Returns `None` if it only paused to compact.
    async fn run_pass(
        &mut self,
        kind: &Arc<dyn Kind>,
        options: &RunOptions,
        attempt: u32,
        is_sweep: bool,
    ) -> Result<Option<Ending>> {
        if !kind.keeps_history() && self.state.finished {
            self.state = forget(&self.tenure, self.state.clone()).await?;
        }
        let (is_open, state) = (self.is_interrupted(), &self.state);
        let own_history = Arc::new(self.receipts(kind.columns()));
        let (pass, swept_pass) = match is_open {
            true => (state.pass, state.opening.swept_pass),
            // Work that an interrupted sweep had taken over is still unreported.
            false if is_sweep => (state.pass + 1, state.opening.swept_pass.or(Some(state.pass))),
            false => (state.pass + 1, None),
        };
        options.progress.restart(Some(state).filter(|_| is_open));
        let journal = Journal::new(self.tenure.clone(), state.clone(), pass, attempt);
        let history = options.history.clone().unwrap_or_else(|| own_history.clone());
        let run = Run::new(journal, options.clone(), history, swept_pass);
        if !is_open {
            let begin = Some((kind.root()?, Opening { swept_pass, problem_outcomes: kind.problem_outcomes() }));
            run.journal.spool.commit(&ROOT.into(), Draft { begin, ..Draft::default() }).await?;
        } else if state.attempt != attempt {
            run.journal.spool.commit(&ROOT.into(), Event::Resume.into()).await?;
        }
        let coordinator = options.fleet.as_ref().map(|fleet| Coordinator::new(&run, fleet, &self.step));
        let (sender, scheduled) = mpsc::unbounded_channel();
        // Each message stands for a segment that the scheduler's own tasks caused, so the channel stays short.
        let writer = run.journal.write_forever(&options.progress, |tasks| drop(sender.send(tasks)));
        let steered_from = &**options.steered_from.as_ref().unwrap_or(&self.folder);
        options.pacer.steer(&Control::read(steered_from).await?);
        let obey = async {
            Control::obey(steered_from, &options.pacer).await;
            options.interrupt.cancel();
            std::future::pending().await
        };
        let scheduler = Scheduler::new(run.clone(), kind.clone(), coordinator.clone());
        let work = async {
            match &coordinator {
                Some(coordinator) => coordinator.lead(&**kind, scheduler.drive(scheduled)).await,
                None => Ok(scheduler.drive(scheduled).await),
            }
        };
        let ending = tokio::select! {
            never = obey => never,
            ending = work => ending.unwrap_or_else(|error| Some(Ending::Halted(error))),
            error = writer => Some(Ending::Halted(error)),
        };
        OptionFuture::from(coordinator.as_deref().map(Coordinator::dismiss)).await;
        self.state = std::mem::take(&mut *run.journal.state.lock());
        if matches!(ending, Some(Ending::Finished) | None) {
            let scratch = self.scratch();
            let counted_from_pass = swept_pass.filter(|_| kind.sweep() != Sweep::Replaces).unwrap_or(pass);
            let state = State { counted_from_pass, ..self.state.clone() };
            let compaction = compact(&self.tenure, state, &own_history, kind.columns(), &scratch);
            match options.interrupt.run_until_cancelled(compaction).await {
                Some(Ok(state)) => self.state = state,
                Some(Err(error)) => return Ok(Some(Ending::Halted(error.at("cannot write the receipts")))),
                None => return Ok(Some(Ending::Interrupted)),
            }
        }
        Ok(ending)
    }
}
