//! How a job stands, as seen from outside. Reading it changes nothing.

use std::{path::Path, sync::Arc};

use futures_util::stream::BoxStream;
use store::{Condition, Context, Error, ErrorKind, Result, Store, local::Local};

use crate::{
    Command, Control, Lag, Problem, Reading, Receipts, Spec, Totals, Vitals,
    fleet::Submission,
    folder::JobFile,
    journal,
    owner::runner_of,
    progress::Flow,
    receipts, snapshot,
    state::{Phase, State},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Planned,
    /// It was submitted to a cluster, and no worker has it.
    Waiting,
    Running,
    Paused,
    Stopped,
    Finished,
}

impl Standing {
    pub const ALL: [Self; 6] =
        [Self::Planned, Self::Waiting, Self::Running, Self::Paused, Self::Stopped, Self::Finished];

    pub fn name(self) -> &'static str {
        match self {
            Self::Planned => "planned",
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Stopped => "stopped",
            Self::Finished => "finished",
        }
    }

    /// Whether a process has it, or a cluster will give it to one.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Waiting | Self::Running | Self::Paused)
    }
}

#[derive(Clone)]
pub struct Status {
    pub id: String,
    pub spec: Spec,
    pub command: Option<Command>,
    pub control: Control,
    /// The process that is running it now.
    pub runner: Option<String>,
    /// The last time that it was given to a cluster.
    pub submission: Option<Submission>,
    /// While it follows its source.
    pub lag: Option<Lag>,
    pub folder: Arc<dyn Store>,
    loaded: (State, Condition),
}

impl Status {
    /// `None` if the folder holds no job.
    pub async fn read(folder: Arc<dyn Store>) -> Result<Option<Self>> {
        let Some(file) = JobFile::read(&*folder).await? else { return Ok(None) };
        let mut status = Self::around(file, folder).await?;
        status.loaded = snapshot::load(&*status.folder).await?;
        Ok(Some(status))
    }

    /// Reads only what is new in the journal.
    pub async fn refresh(&mut self) -> Result<()> {
        let file = JobFile::read(&*self.folder)
            .await?
            .ok_or_else(|| Error::new(ErrorKind::NotFound, "the job has been deleted"))?;
        let fresh = Self::around(file, self.folder.clone()).await?;
        if fresh.id != self.id {
            self.loaded = fresh.loaded.clone();
        }
        snapshot::refresh(&*self.folder, &mut self.loaded).await?;
        *self = Self { loaded: (std::mem::take(&mut self.loaded.0), self.loaded.1.clone()), ..fresh };
        Ok(())
    }

    /// All but the journal, which is read last, so that a runner that is gone has had its last word.
    async fn around(JobFile { id, spec, command, .. }: JobFile, folder: Arc<dyn Store>) -> Result<Self> {
        let (submission, runner, control, lag) = tokio::try_join!(
            Submission::read(&*folder),
            runner_of(&*folder),
            Control::read(&*folder),
            Lag::read(&*folder)
        )?;
        Ok(Self {
            id,
            spec,
            command,
            control,
            runner,
            submission,
            lag,
            folder,
            loaded: (State::default(), Condition::Absent),
        })
    }

    fn state(&self) -> &State {
        &self.loaded.0
    }

    /// From 1; 0 before the first.
    pub fn pass(&self) -> u32 {
        self.state().pass
    }

    /// Whether the last pass is over.
    pub fn is_finished(&self) -> bool {
        self.state().finished
    }

    /// Whether the latest pass goes over the work of the one before.
    pub fn is_sweep(&self) -> bool {
        self.state().opening.swept_pass.is_some()
    }

    pub fn totals(&self) -> &Totals {
        &self.state().totals
    }

    pub fn vitals(&self) -> &Vitals {
        &self.state().vitals
    }

    pub fn updated(&self) -> Option<jiff::Timestamp> {
        jiff::Timestamp::from_microsecond(self.vitals().updated_micros).ok().filter(|_| self.pass() > 0)
    }

    /// The cluster that has the job now.
    pub fn cluster(&self) -> Option<&str> {
        self.submission.as_ref().filter(|submission| submission.ending.is_none()).map(|submission| &*submission.cluster)
    }

    /// The cluster or the process that has it.
    pub fn holder(&self) -> Option<&str> {
        self.cluster().or(self.runner.as_deref())
    }

    pub fn standing(&self) -> Standing {
        match (&self.runner, self.cluster()) {
            (Some(_), _) | (_, Some(_)) if self.control.paused => Standing::Paused,
            (Some(_), _) => Standing::Running,
            (None, Some(_)) => Standing::Waiting,
            _ if self.pass() == 0 => Standing::Planned,
            _ if self.is_finished() => Standing::Finished,
            _ => Standing::Stopped,
        }
    }

    pub fn reading(&self) -> Reading {
        let (state, standing, mut done) = (self.state(), self.standing(), self.totals().amount());
        let flow = if standing.is_active() && !state.finished { state.vitals.flow } else { Flow::default() };
        let expected = if state.finished { done } else { state.expected };
        done.bytes = done.bytes.saturating_add(flow.under_way_bytes).min(expected.bytes.max(done.bytes));
        let is_moving = standing == Standing::Running && !state.finished;
        Reading {
            done,
            expected,
            all_found: state.finders == 0 || state.finished,
            bytes_per_second: if is_moving { flow.bytes_per_second } else { 0 },
            items_per_second: state.vitals.pace().filter(|_| is_moving).map_or(0.0, |(items, _)| items),
        }
    }

    /// The root task of the pass that is unfinished, if one is and its root is still open.
    pub async fn open_root(&self) -> Result<Option<bytes::Bytes>> {
        journal::read_root(&*self.folder, self.state()).await
    }

    /// Asks the present run to end. A job that no worker has taken up is withdrawn from its cluster.
    pub async fn stop(&self) -> Result<Control> {
        let is_active = self.standing().is_active();
        let control =
            Control::update(&*self.folder, |control| (control.stop, control.paused) = (is_active, false)).await?;
        if self.runner.is_none() {
            Submission::withdraw(&*self.folder).await?;
        }
        Ok(control)
    }

    /// Whether it has nothing to do just now, as between passes or while it waits for a restore.
    pub fn is_resting(&self) -> bool {
        self.state().tasks.values().all(|task| task.phase != Phase::Ready)
    }

    /// The outcomes that a person must look into.
    pub fn problem_outcomes(&self) -> &[String] {
        &self.state().opening.problem_outcomes
    }

    /// The items that have them, a few at a time.
    pub fn problems(&self) -> BoxStream<'static, Result<Vec<Problem>>> {
        Problem::read(self.folder.clone(), self.state())
    }

    /// As they stood when a pass last finished.
    pub fn receipts(&self, columns: &'static [&'static str]) -> Receipts {
        Receipts::new(self.folder.clone(), columns, self.state().files.clone())
    }

    /// With those of an unfinished pass too, which are merged into files in `scratch`.
    pub async fn latest_receipts(&self, columns: &'static [&'static str], scratch: &Path) -> Result<Receipts> {
        let compacted = self.receipts(columns);
        if self.state().uncompacted.is_empty() {
            return Ok(compacted);
        }
        let copy = Arc::new(Local::open(scratch, false, &Context::default())?);
        let (files, _) =
            receipts::merge(&*self.folder, self.state(), &compacted, columns, scratch, Some(&*copy)).await?;
        Ok(Receipts::new(copy, columns, files))
    }
}
