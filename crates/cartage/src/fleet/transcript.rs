//! What a coordinator prints, kept in numbered files in the job's folder for whoever is attached.

use std::{
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use job::{Reading, fleet::Submission};
use serde::{Deserialize, Serialize};
use store::{Condition, ErrorKind, Result, SourceExt, Store, proven};
use tokio::sync::Notify;

use crate::output::Output;

const FOLDER: &str = "cluster/output/";
const PROGRESS: &str = "progress";
const PUBLISH_INTERVAL: Duration = Duration::from_secs(1);
const PAGE_BYTES: usize = 2 << 20;

#[derive(Serialize, Deserialize)]
enum Line {
    Result(String),
    Note(String),
}

#[derive(Default)]
struct Page {
    lines: Vec<Line>,
    bytes: usize,
    reading: Option<Reading>,
    is_last: bool,
}

#[derive(Default)]
pub struct Recorder {
    page: Mutex<Page>,
    is_due: Notify,
    has_room: Condvar,
}

fn key(submission: &Submission, number: impl std::fmt::Display) -> String {
    format!("{FOLDER}{}-{number}", submission.id)
}

impl Recorder {
    fn page(&self) -> MutexGuard<'_, Page> {
        self.page.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It blocks while a full page waits to be published.
    pub fn result(&self, line: String) {
        let is_full = |page: &mut Page| page.bytes >= PAGE_BYTES && !page.is_last;
        let mut page = self.has_room.wait_while(self.page(), is_full).unwrap_or_else(PoisonError::into_inner);
        if !page.is_last {
            page.bytes += line.len();
            page.lines.push(Line::Result(line));
        }
        if is_full(&mut page) {
            self.is_due.notify_one();
        }
    }

    /// Notes are few, and come from threads that must not block.
    pub fn note(&self, line: String) {
        self.page().lines.push(Line::Note(line));
    }

    /// It spares whoever is attached the reading of the whole journal.
    pub fn progress(&self, reading: Reading) {
        self.page().reading = Some(reading);
    }

    pub fn close(&self) {
        self.page().is_last = true;
        self.has_room.notify_all();
        self.is_due.notify_one();
    }

    /// Goes on after the pages of earlier coordinators, until it is closed.
    pub async fn publish(&self, folder: &dyn Store, submission: &Submission) -> Result<()> {
        let publish = async {
            let mut number = pages(folder)
                .await?
                .iter()
                .filter(|name| name.starts_with(&submission.id) && !name.ends_with(PROGRESS))
                .count();
            loop {
                let _ = tokio::time::timeout(PUBLISH_INTERVAL, self.is_due.notified()).await;
                let (lines, reading, is_last) = {
                    let mut page = self.page();
                    page.bytes = 0;
                    (std::mem::take(&mut page.lines), page.reading.take(), page.is_last)
                };
                self.has_room.notify_all();
                let mut unwritten =
                    Some(lines).filter(|lines| !lines.is_empty()).map(|lines| job::encode(&lines)).transpose()?;
                while let Some(page) = &unwritten {
                    match proven::put_bytes(folder, &key(submission, number), page.clone(), &Condition::Absent).await {
                        Err(error) if error.is(ErrorKind::Changed) => {}
                        written => unwritten = written.map(|_| None)?,
                    }
                    number += 1;
                }
                if is_last {
                    return Ok(());
                }
                if let Some(reading) = reading {
                    proven::put_bytes(folder, &key(submission, PROGRESS), job::encode(&reading)?, &Condition::Any)
                        .await?;
                }
            }
        };
        publish.await.inspect_err(|_| self.close())
    }
}

async fn pages(folder: &dyn Store) -> Result<Vec<String>> {
    let entries = store::found(folder.beneath(FOLDER).list_all().await)?.unwrap_or_default();
    Ok(entries.into_iter().map(|entry| entry.key).filter(|key| !key.is_empty()).collect())
}

pub async fn erase(folder: &dyn Store) -> Result<()> {
    let delete = |name| async move { folder.delete(&format!("{FOLDER}{name}")).await };
    stream::iter(pages(folder).await?).map(delete).buffer_unordered(16).try_collect().await
}

/// Prints the pages from `next` on, and moves that past them.
pub async fn play(folder: &dyn Store, submission: &Submission, next: &mut usize, output: &Output) -> Result<()> {
    while let Some(lines) =
        store::found(job::read_checked(folder, &key(submission, *next), |page| job::decode::<Vec<Line>>(&page)).await)?
    {
        for line in lines {
            match line {
                Line::Result(line) => output.bar.suspend(|| output.result(line)),
                Line::Note(line) => output.note(&line),
            }
        }
        output.bar.suspend(|| output.flush());
        *next += 1;
    }
    Ok(())
}

pub async fn last_reading(folder: &dyn Store, submission: &Submission) -> Result<Reading> {
    job::read_checked(folder, &key(submission, PROGRESS), |file| job::decode(&file)).await
}
