//! Immutable numbered segments, each of which commits many entries at once.
//!
//! A segment is the payloads of the tasks that it spawns, then its problems, then a frame of entries, then that frame's offset.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use futures_util::TryFutureExt;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use store::{Condition, Error, ErrorKind, ReadOptions, Result, Source, Store};

use crate::{
    Problem, Progress, frame, now_micros,
    owner::worker_name,
    snapshot::Tenure,
    spool::{Draft, FLUSH_INTERVAL, Spool},
    state::{Entry, Event, OpenTask, ROOT, Segment, State, TaskId},
};

/// While few tasks are open their payloads stay in memory, so that a small job never reads its journal back.
const CACHE_PAYLOADS_UP_TO_TASKS: usize = 32;
const SNAPSHOT_AFTER_SEGMENTS: u64 = 256;
const SNAPSHOT_AFTER_BYTES: usize = 16 << 20;

pub(crate) fn segment_key(number: u64) -> String {
    format!("journal/{number:012}")
}

/// Reads and decodes a file of the job, again if it was damaged on the way.
pub async fn read_checked<T>(folder: &dyn Store, key: &str, decode: impl Fn(Bytes) -> Result<T>) -> Result<T> {
    Ok(read_part(folder, key, None, decode).await?.0)
}

/// The same for frames that lie one after another in a file.
pub async fn read_frames<T: DeserializeOwned>(folder: &dyn Store, key: &str, spans: &[Range<u64>]) -> Result<Vec<T>> {
    let Some(all) = spans.first().zip(spans.last()).map(|(first, last)| first.start..last.end) else {
        return Ok(Vec::new());
    };
    let within = |span: &Range<u64>| (span.start - all.start) as usize..(span.end - all.start) as usize;
    let decode =
        |bytes: Bytes| spans.iter().map(|span| frame::decode(bytes.get(within(span)).unwrap_or_default())).collect();
    Ok(read_part(folder, key, Some(all.clone()), decode).await?.0)
}

/// The same for a file that may not be there, with the condition on which to replace it.
pub(crate) async fn read_versioned<T>(
    folder: &dyn Store,
    key: &str,
    decode: impl Fn(Bytes) -> Result<T>,
) -> Result<(Option<T>, Condition)> {
    let found = store::found(read_part(folder, key, None, decode).await)?;
    Ok(found.map_or((None, Condition::Absent), |(value, version)| (Some(value), Condition::Version(version))))
}

pub(crate) async fn read_part<T>(
    folder: &dyn Store,
    key: &str,
    range: Option<Range<u64>>,
    decode: impl Fn(Bytes) -> Result<T>,
) -> Result<(T, String)> {
    let read = || async {
        let download = Source::read(folder, key, ReadOptions { range: range.clone(), version: None }).await?;
        Ok((decode(store::collect(download.body).await?.concat().into())?, download.info.entry.version))
    };
    // A file that is replaced as it is read need only be read again.
    let again = |error: Error| if error.is(ErrorKind::Changed) { error.with_kind(ErrorKind::Corrupt) } else { error };
    folder
        .context()
        .retry
        .run(|| read().map_err(again))
        .await
        .map_err(|error| error.at(format!("{}{key}", folder.address().root)))
}

pub(crate) async fn read_segment(folder: &dyn Store, number: u64) -> Result<Segment> {
    read_checked(folder, &segment_key(number), |file| {
        let frame = file.split_last_chunk().and_then(|(rest, offset)| rest.get(u64::from_le_bytes(*offset) as usize..));
        frame::decode(frame.unwrap_or_default())
    })
    .await
}

/// One of the frames that lie before a segment's entries.
pub(crate) async fn read_frame(folder: &dyn Store, segment: u64, range: Range<u64>) -> Result<Bytes> {
    let check = |frame: Bytes| frame::decode::<()>(&frame).map(|()| frame);
    Ok(read_part(folder, &segment_key(segment), Some(range), check).await?.0)
}

pub(crate) async fn read_payload(folder: &dyn Store, task: &OpenTask) -> Result<Bytes> {
    match &task.cached_payload {
        Some(payload) => Ok(payload.clone()),
        None => read_frame(folder, task.segment, task.payload.clone()).await,
    }
}

pub(crate) async fn read_root(folder: &dyn Store, state: &State) -> Result<Option<Bytes>> {
    OptionFuture::from(state.tasks.get(ROOT).map(|root| read_payload(folder, root))).await.transpose()
}

pub(crate) struct Journal {
    pub tenure: Arc<Tenure>,
    pub pass: u32,
    pub attempt: u32,
    pub state: Mutex<State>,
    pub spool: Arc<Spool>,
}

impl Journal {
    pub fn new(tenure: Arc<Tenure>, state: State, pass: u32, attempt: u32) -> Self {
        Self { tenure, pass, attempt, state: Mutex::new(state), spool: Arc::default() }
    }

    /// Writes segments until one cannot be written. `applied` hears of the tasks that each has scheduled.
    pub async fn write_forever(&self, progress: &Progress, applied: impl Fn(Vec<TaskId>)) -> Error {
        let (mut tail_segments, mut tail_bytes, mut snapshot_bytes) = (0, 0, 0);
        let error = loop {
            match self.write_segment(self.spool.take(FLUSH_INTERVAL).await, progress).await {
                Ok((scheduled, bytes)) => {
                    (tail_segments, tail_bytes) = (tail_segments + 1, tail_bytes + bytes);
                    applied(scheduled);
                }
                Err(error) => break error,
            }
            if tail_segments >= SNAPSHOT_AFTER_SEGMENTS || tail_bytes >= SNAPSHOT_AFTER_BYTES.max(4 * snapshot_bytes) {
                let snapshot = frame::encode(&*self.state.lock());
                (tail_segments, tail_bytes, snapshot_bytes) = (0, 0, snapshot.as_ref().map_or(0, Bytes::len));
                if let Err(error) = async { self.tenure.save(snapshot?).await }.await {
                    break error;
                }
            }
            self.spool.settle(Ok(()));
        };
        let error = error.at("cannot save the job's progress").with_kind(ErrorKind::Halt);
        self.spool.settle(Err(error.clone()));
        error
    }

    async fn write_segment(&self, drafts: Vec<(TaskId, Draft)>, progress: &Progress) -> Result<(Vec<TaskId>, usize)> {
        let mut frames = Vec::new();
        let mut place = |frame: Bytes| -> Range<u64> {
            frames.extend_from_slice(&frame);
            (frames.len() - frame.len()) as u64..frames.len() as u64
        };
        let entry = |(task, draft): (TaskId, Draft)| {
            let Draft { mut events, children, begin, ending, .. } = draft;
            events.extend(begin.map(|(root, opening)| Event::Begin { payload: place(root), opening }));
            events
                .extend(children.into_iter().map(|(child, expected)| Event::Spawn { payload: place(child), expected }));
            events.extend(ending);
            Entry { task, events }
        };
        let mut segment = Segment {
            pass: self.pass,
            attempt: self.attempt,
            worker: worker_name(),
            time_micros: now_micros(),
            flow: progress.flow(),
            is_coordinating: progress.is_of_a_fleet(),
            problems: None,
            entries: drafts.into_iter().map(entry).collect(),
        };
        let problems = Problem::all_in(&segment, &self.state.lock().opening.problem_outcomes);
        if !problems.is_empty() {
            segment.problems = Some(place(frame::encode(&problems)?));
        }
        let offset = frames.len() as u64;
        let mut file = frame::append(&segment, frames)?;
        file.extend_from_slice(&offset.to_le_bytes());
        let (file, number) = (Bytes::from(file), self.state.lock().uncompacted.end);
        self.tenure.append(&segment_key(number), file.clone()).await?;
        let mut state = self.state.lock();
        let scheduled = state.apply(&segment);
        if state.tasks.len() <= CACHE_PAYLOADS_UP_TO_TASKS {
            for task in state.tasks.values_mut().filter(|task| task.segment == number) {
                task.cached_payload =
                    file.get(task.payload.start as usize..task.payload.end as usize).map(Bytes::copy_from_slice);
            }
        }
        Ok((scheduled, file.len()))
    }
}
