//! Where a follower stands, and the gate that keeps it and the backfill apart.
//!
//! The follower applies only changes that a read of the source can see, and holds the gate alone while it does. A backfill
//! or a repair shares the gate from before it reads until it has written. So what it writes is never older than what the
//! follower has applied, and whatever is newer still comes down the stream. That needs no tombstones, on any number of workers.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use endpoint::{Cursor, Snapshot, Writer};
use job::Receipt;
use serde::{Deserialize, Serialize};
use store::{Condition, Error, Observer, Result, Store, proven};
use tokio::{sync::OnceCell, time::Instant};

use crate::{Stage, TableJob};

const NOTE: &str = "follow";
/// For a target that keeps no notes.
const FILE: &str = "follow";
const POLL: Duration = Duration::from_millis(20);
const LONGEST_POLL: Duration = Duration::from_millis(500);
/// How long a comparison waits for a follower that does not move.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct State {
    /// Counts its writes, so that a follower that was replaced finds out.
    pub turn: u64,
    /// Tells a comparison that this is a follower of its source.
    pub source: String,
    pub cursor: Cursor,
    /// All that the source did before this time has been applied.
    pub current_at: SystemTime,
    pub shapes: Vec<u64>,
    /// Tables whose changes are passed over until a mark, and then made up for by a repair.
    pub skipping: BTreeMap<usize, u64>,
    pub repairs: BTreeMap<usize, u32>,
    /// The tables with no key that have been copied, each with what its copy saw until the stream is past that.
    pub copied: BTreeMap<usize, Option<(Snapshot, u64)>>,
    /// The changes and their bytes that no receipt counts yet.
    pub applied: (u64, u64),
    /// The last receipts, and the turn that made them.
    pub receipts: (u64, Vec<Receipt>),
}

/// A transaction in the target, behind the gate.
pub(crate) struct Pass {
    pub writer: Box<dyn Writer>,
    _local: Option<Box<dyn Send>>,
}

impl Pass {
    pub async fn commit(self) -> Result<()> {
        self.writer.commit().await
    }
}

/// The books of the jobs that follow this job's source into its target.
#[derive(Default)]
pub(crate) struct Followers {
    books: OnceCell<Vec<String>>,
    /// That of the job which follows, if that is known and not this one.
    folder: OnceLock<Arc<dyn Store>>,
    are_stalled: AtomicBool,
}

impl Followers {
    pub fn know(&self, book: &str, folder: Arc<dyn Store>) {
        let _ = (self.books.set(vec![book.into()]), self.folder.set(folder));
    }

    pub fn are_known(&self) -> bool {
        self.folder.get().is_some()
    }
}

impl TableJob {
    pub(crate) async fn pass(&self, books: &[String], is_shared: bool) -> Result<Pass> {
        let mut writer = self.database()?.begin().await?;
        let Some(notes) = writer.notes() else {
            let gate = self.gate.clone();
            let guard: Box<dyn Send> =
                if is_shared { Box::new(gate.read_owned().await) } else { Box::new(gate.write_owned().await) };
            return Ok(Pass { writer, _local: Some(guard) });
        };
        for book in books {
            notes.pass_gate(book, is_shared).await?;
        }
        Ok(Pass { writer, _local: None })
    }

    async fn state_in(&self, book: &str) -> Result<Option<State>> {
        let note = match self.target_sql() {
            Some(sql) => sql.read_note(book, NOTE).await?.into(),
            None => {
                store::found(job::read_checked(&**self.followers.folder.get().unwrap_or(&self.folder), FILE, Ok).await)?
                    .unwrap_or_default()
            }
        };
        (!note.is_empty()).then(|| job::decode(&note)).transpose()
    }

    pub(crate) async fn follower_state(&self) -> Result<State> {
        self.state_in(&self.plan().await?.tag)
            .await?
            .ok_or_else(|| Error::failed("the job's note of where it stands is gone"))
    }

    /// Whether a cutover has ended the job.
    pub(crate) async fn is_over(&self) -> Result<bool> {
        Ok(Stage::read(&*self.folder).await?.is_some_and(|stage| stage != Stage::Fencing))
    }

    /// Takes the gate alone. Returns the state as it stands, if there is one yet.
    pub(crate) async fn take_state(&self) -> Result<(Pass, Option<State>)> {
        let tag = &self.plan().await?.tag;
        let mut pass = self.pass(std::slice::from_ref(tag), false).await?;
        let state = match pass.writer.notes() {
            Some(notes) => Some(notes.take_note(tag, NOTE).await?)
                .filter(|note| !note.is_empty())
                .map(|note| job::decode(&note))
                .transpose()?,
            None => self.state_in(tag).await?,
        };
        Ok((pass, state))
    }

    pub(crate) async fn commit_state(&self, mut pass: Pass, state: &mut State) -> Result<()> {
        state.turn += 1;
        match pass.writer.notes() {
            Some(notes) => notes.write_note(&self.plan().await?.tag, NOTE, &job::encode(state)?).await?,
            None => drop(proven::put_bytes(&*self.folder, FILE, job::encode(state)?, &Condition::Any).await?),
        }
        pass.commit().await
    }

    pub(crate) async fn source_identity(&self) -> Result<String> {
        let source = self.source_database()?;
        match source.sql() {
            Some(sql) => sql.identity().await,
            None => Ok(source.name()),
        }
    }

    /// Waits until the follower has applied all up to `mark`. Returns false if it stood still for `patience`.
    pub(crate) async fn await_mark(&self, book: &str, mark: u64, patience: Duration) -> Result<bool> {
        let (began, mut moved) = (Instant::now(), (Instant::now(), 0));
        loop {
            match self.retry.run(|| self.state_in(book)).await? {
                Some(state) if state.cursor.mark >= mark => return Ok(true),
                Some(state) if state.turn != moved.1 => moved = (Instant::now(), state.turn),
                _ if moved.0.elapsed() > patience => return Ok(false),
                _ => {}
            }
            tokio::time::sleep((began.elapsed() / 20).clamp(POLL, LONGEST_POLL)).await;
        }
    }

    /// Waits until the job's own follower has applied all that the source has done so far.
    pub(crate) async fn await_own_follower(&self) -> Result<()> {
        let capture = self.capture()?;
        self.await_mark(&self.plan().await?.tag, self.retry.run(|| capture.mark()).await?, Duration::MAX)
            .await
            .map(drop)
    }

    pub(crate) async fn followers(&self) -> Result<&[String]> {
        let find = async || {
            let mut books = Vec::new();
            if self.is_following() {
                books.push(self.plan().await?.tag.clone());
            } else if let Some(sql) = self.target_sql().filter(|_| self.route.source().database().is_some()) {
                let source = self.source_identity().await?;
                for book in sql.books().await? {
                    // Another job may be dropping its book just now.
                    let state = self.state_in(&book).await.ok().flatten();
                    books.extend(state.filter(|state| state.source == source).map(|_| book));
                }
            }
            Result::<_>::Ok(books)
        };
        Ok(self.followers.books.get_or_try_init(find).await?)
    }

    /// Returns whether there is a follower, and it has applied all that the source had done.
    pub(crate) async fn await_followers(&self) -> Result<bool> {
        let books = self.followers().await?;
        if books.is_empty() || self.followers.are_stalled.load(Relaxed) {
            return Ok(false);
        }
        let mark = self.capture()?.mark().await?;
        for book in books {
            if !self.await_mark(book, mark, PATIENCE).await? {
                self.governor.pacer.warn("the job that follows the source is not running, so what it has yet to apply counts as a difference");
                self.followers.are_stalled.store(true, Relaxed);
                return Ok(false);
            }
        }
        Ok(true)
    }
}
