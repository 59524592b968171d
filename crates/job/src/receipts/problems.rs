//! The receipts that a person must look into. They are kept a second time, apart, so that finding them among
//! millions of others costs only their own reading.

use std::sync::Arc;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde::{Deserialize, Serialize};
use store::{Result, Store};

use super::Receipt;
use crate::{
    frame,
    journal::{read_part, segment_key},
    state::{Segment, State},
};

const READS_IN_FLIGHT: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    /// With no details.
    pub receipt: Receipt,
    pub worker: String,
    pass: u32,
}

impl Problem {
    pub fn new(receipt: &Receipt, worker: &str, pass: u32) -> Self {
        Self { receipt: Receipt { details: Vec::new(), ..receipt.clone() }, worker: worker.into(), pass }
    }

    pub(crate) fn all_in(segment: &Segment, outcomes: &[String]) -> Vec<Self> {
        let receipts = segment.entries.iter().flat_map(|entry| entry.receipts().map(move |receipt| (entry, receipt)));
        let problems = receipts.filter(|(_, receipt)| outcomes.contains(&receipt.outcome));
        problems.map(|(entry, receipt)| Self::new(receipt, segment.worker_of(entry), segment.pass)).collect()
    }

    /// Those that the totals count, a few at a time.
    pub(crate) fn read(folder: Arc<dyn Store>, state: &State) -> BoxStream<'static, Result<Vec<Self>>> {
        let from_pass = if state.finished { state.counted_from_pass } else { state.pass };
        let files = state.files.iter().filter(|file| file.has_problems && file.newest_pass >= from_pass);
        let in_segments = state.problems.iter().map(|(segment, range)| (segment_key(*segment), Some(range.clone())));
        let places: Vec<_> = files.map(|file| (file.problems_name(), None)).chain(in_segments).collect();
        let read = move |(key, range): (String, _)| {
            let folder = folder.clone();
            async move {
                let (mut problems, _) =
                    read_part(&*folder, &key, range, |frame| frame::decode::<Vec<Self>>(&frame)).await?;
                problems.retain(|problem| problem.pass >= from_pass);
                Ok(problems)
            }
        };
        stream::iter(places).map(read).buffered(READS_IN_FLIGHT).boxed()
    }
}
