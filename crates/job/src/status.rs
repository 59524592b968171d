//! How a job stands, as seen from outside. Reading it changes nothing.

use std::{path::Path, sync::Arc};

use store::{Context, Result, Store, local::Local};

use crate::{
    Command, Control, Reading, Receipts, Spec, Totals, folder::JobFile, journal, owner::Ownership, receipts,
    state::State,
};

pub struct Status {
    pub spec: Spec,
    pub command: Option<Command>,
    pub control: Control,
    /// The process that is running it now.
    pub runner: Option<String>,
    pub pass: u32,
    pub finished: bool,
    pub totals: Totals,
    pub reading: Reading,
    pub updated: Option<jiff::Timestamp>,
    folder: Arc<dyn Store>,
    state: State,
}

impl Status {
    /// `None` if the folder holds no job.
    pub async fn read(folder: Arc<dyn Store>) -> Result<Option<Self>> {
        let Some(JobFile { spec, command, .. }) = JobFile::read(&*folder).await? else { return Ok(None) };
        let (runner, control) = (Ownership::holder(&*folder).await?, Control::read(&*folder).await?);
        let state = journal::load(&*folder).await?;
        let reading = Reading {
            done: state.totals.amount(),
            expected: if state.finished { state.totals.amount() } else { state.expected },
            all_found: state.finders == 0 || state.finished,
            bytes_per_second: if runner.is_some() && !control.paused { state.bytes_per_second } else { 0 },
            items_per_second: 0.0,
        };
        let updated = jiff::Timestamp::from_microsecond(state.time_micros).ok().filter(|_| state.pass > 0);
        let (pass, finished, totals) = (state.pass, state.finished, state.totals.clone());
        Ok(Some(Self { spec, command, control, runner, pass, finished, totals, reading, updated, folder, state }))
    }

    /// As they stood when a pass last finished.
    pub fn receipts(&self, columns: &'static [&'static str]) -> Receipts {
        Receipts::new(self.folder.clone(), columns, self.state.files.clone())
    }

    /// With those of an unfinished pass too, which are merged into files in `scratch`.
    pub async fn latest_receipts(&self, columns: &'static [&'static str], scratch: &Path) -> Result<Receipts> {
        let compacted = self.receipts(columns);
        if self.state.uncompacted.is_empty() {
            return Ok(compacted);
        }
        let copy = Arc::new(Local::open(scratch, false, &Context::default())?);
        let (files, _) =
            receipts::merge(&*self.folder, &self.state, &compacted, columns, scratch, Some(&*copy)).await?;
        Ok(Receipts::new(copy, columns, files))
    }
}
