//! One connection to the stream of changes. Each transaction in the target ends where one of the source did, and holds the
//! cursor, so nothing is applied twice or lost. A large one is written as it comes, and never held whole.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

use endpoint::{Capture, Changes, Cursor, Event, Split, Transaction};
use job::{Commit, Next, Receipt, Task};
use parking_lot::Mutex;
use store::{Error, ErrorKind, Observer, Result};
use tokio::time::{Instant, sleep_until};

use super::{
    State,
    batch::{Batch, identifiable},
    state::Pass,
};
use crate::{
    Outcome, TableJob,
    copy::{Delivery, Manner},
    feed::Feed,
    link::Link,
    tally::{self, Tally},
};

/// How long changes gather before they are committed.
const LINGER: Duration = Duration::from_millis(80);
const BATCH_BYTES: usize = 8 << 20;
/// What holding a change costs beside its cells.
const CHANGE_OVERHEAD_BYTES: usize = 150;
const RECEIPT_INTERVAL: Duration = Duration::from_secs(2);
/// How often it looks for changed columns, of which an idle stream says nothing, and for the end of the job.
const LOOK_INTERVALS: [Duration; 2] = [Duration::from_secs(5), Duration::from_millis(500)];
const VISIBILITY_POLL: Duration = Duration::from_millis(10);

pub(super) struct Session<'a> {
    job: &'a TableJob,
    task: &'a Task,
    capture: Arc<dyn Capture>,
    links: Vec<Link>,
    state: State,
    /// The time up to which the target is current, and its mark.
    standing: &'a Mutex<Option<(SystemTime, u64)>>,
    /// The last turn whose receipts the journal has.
    reported: &'a mut u64,
    reported_at: Instant,
    pass: Option<Pass>,
    batches: Vec<Batch>,
    held_bytes: usize,
    writes: u64,
    receipts: Vec<Receipt>,
    /// The transaction that the stream is in, and those in the batches.
    open: Option<Transaction>,
    unseen: Vec<Transaction>,
    /// Since when there has been something to commit.
    dirty_since: Option<Instant>,
    /// Tables that the stream could not give the rows of.
    stale: BTreeSet<usize>,
}

impl<'a> Session<'a> {
    /// Returns `None` if it should be run again at once.
    pub async fn run(
        job: &'a TableJob,
        task: &'a Task,
        standing: &'a Mutex<Option<(SystemTime, u64)>>,
        reported: &'a mut u64,
        until: Instant,
    ) -> Result<Option<Next>> {
        let (plan, state) = (job.plan().await?, job.follower_state().await?);
        *standing.lock() = Some((state.current_at, state.cursor.mark));
        let mut session = Self {
            job,
            task,
            capture: job.capture()?,
            links: Vec::new(),
            state,
            standing,
            reported,
            reported_at: Instant::now(),
            pass: None,
            batches: plan.tables.iter().map(|_| Batch::default()).collect(),
            held_bytes: 0,
            writes: 0,
            receipts: Vec::new(),
            open: None,
            unseen: Vec::new(),
            dirty_since: None,
            stale: BTreeSet::new(),
        };
        session.report().await?;
        if job.is_over().await? {
            let (receipts, mut commit) = (session.counted(), Commit::default());
            tally::record(&mut commit, receipts, None);
            return crate::kind::end(task, commit, Next::Done).await.map(Some);
        }
        session.links = job.links_of(&plan.tables).await?;
        session.catch_up_on_tables().await?;
        let tables: Vec<_> = session.links.iter().map(|link| link.source.clone()).collect();
        let changes = session.capture.changes(&plan.tag, &tables, Some(&session.state.cursor)).await?;
        session.stream(changes, until).await
    }

    /// Deals with tables whose columns have changed, and copies those with no key.
    async fn catch_up_on_tables(&mut self) -> Result<()> {
        let shapes: Vec<_> = self.links.iter().map(|link| link.shape).collect();
        self.stale.extend((0..shapes.len()).filter(|&index| shapes[index] != self.state.shapes[index]));
        (self.state.shapes, self.state.source) = (shapes, self.job.source_identity().await?);
        self.commit().await?;
        for index in (0..self.links.len())
            .filter(|index| !self.links[*index].is_keyed() && !self.state.copied.contains_key(index))
            .collect::<Vec<_>>()
        {
            self.enter().await?;
            let (link, Some(pass)) = (&self.links[index], &mut self.pass) else { continue };
            let (snapshot, rows) = self.capture.read_at_once(&link.source).await?;
            let mut feed = Feed::new(self.job.route.source(), &link.source, [Split::Whole]).reading(rows);
            let mut delivery = Delivery::new(link, Outcome::Copied);
            pass.writer.clear(&link.target).await?;
            while let Some(rows) = feed.next_paced(&self.job.governor).await? {
                delivery.write(&mut *pass.writer, &rows, Manner::Fresh).await?;
            }
            self.receipts.extend(self.job.keep_problems(delivery, &format!("follow-{}", self.state.turn)).await?);
            self.state.copied.insert(index, Some((snapshot, self.capture.mark().await?)));
            self.commit().await?;
        }
        Ok(())
    }

    async fn stream(&mut self, mut changes: Changes, until: Instant) -> Result<Option<Next>> {
        let mut looks = LOOK_INTERVALS.map(|interval| Instant::now() + interval);
        loop {
            let is_between = self.open.is_none();
            let due = self.dirty_since.filter(|_| is_between).map(|since| since + LINGER);
            let events = tokio::select! {
                biased;
                () = sleep_until(due.unwrap_or(until)), if due.is_some() => Vec::new(),
                events = changes.next() => events?,
                () = sleep_until(looks[1]), if is_between => Vec::new(),
            };
            for event in events.into_iter().map(Some).chain([None]) {
                event.into_iter().for_each(|event| self.take(event));
                if self.held_bytes >= BATCH_BYTES {
                    self.write().await?;
                }
                if self.open.is_none()
                    && (self.pass.is_some() || self.dirty_since.is_some_and(|since| since.elapsed() >= LINGER))
                {
                    let is_reshaped = !self.stale.is_empty();
                    self.commit().await?;
                    changes.acknowledge(self.state.cursor.mark);
                    if is_reshaped {
                        return Ok(None);
                    }
                    self.task.pacer().unpaused().await;
                }
                if self.open.is_none()
                    && Instant::now() >= looks[1]
                    && let Some(ending) = self.look_around(&mut looks, until).await?
                {
                    return Ok(ending);
                }
            }
        }
    }

    /// Returns how the session ends, if it does. What it has not committed comes again.
    async fn look_around(&mut self, looks: &mut [Instant; 2], until: Instant) -> Result<Option<Option<Next>>> {
        looks[1] = Instant::now() + LOOK_INTERVALS[1];
        if self.state.applied.0 > 0 && self.reported_at.elapsed() >= RECEIPT_INTERVAL {
            self.dirty_since.get_or_insert_with(Instant::now);
        }
        if self.job.is_over().await? {
            return Ok(Some(None));
        }
        if Instant::now() >= looks[0] {
            looks[0] = Instant::now() + LOOK_INTERVALS[0];
            let now = self.job.links_of(&self.job.plan().await?.tables).await?;
            if now.iter().zip(&self.links).any(|(now, then)| now.shape != then.shape || now.target != then.target) {
                return Ok(Some(None));
            }
        }
        Ok((Instant::now() >= until).then_some(Some(Next::WakeAfter(LINGER))))
    }

    /// Whether the table's rows get this transaction's changes in another way.
    fn is_passed_over(&self, table: usize) -> bool {
        let is_copied = self.state.copied.get(&table).and_then(Option::as_ref).zip(self.open.as_ref());
        is_copied.is_some_and(|((snapshot, _), open)| snapshot.sees(open))
            || self.state.skipping.contains_key(&table)
            || self.stale.contains(&table)
    }

    fn take(&mut self, event: Event) {
        let ignores_deletes = self.job.ignores_deletes();
        match event {
            Event::Begin(transaction, time) => {
                self.state.current_at = time;
                self.unseen.push(self.open.insert(transaction).clone());
                self.dirty_since.get_or_insert_with(Instant::now);
            }
            Event::Commit(cursor) => self.reach(cursor),
            Event::Change { table, .. } | Event::Truncate(table) | Event::Unreadable(table)
                if self.is_passed_over(table) => {}
            Event::Change { new: None, .. } | Event::Truncate(_) if ignores_deletes => {}
            Event::Truncate(table) if self.job.route.layers.len() == 1 => self.batches[table].truncate(),
            Event::Truncate(table) | Event::Unreadable(table) => _ = self.stale.insert(table),
            Event::Change { table, old, new } => {
                let bytes = old.iter().chain(&new).map(|image| image.row.len()).sum::<usize>();
                let Some((old, new)) = identifiable(&self.links[table], old, new) else {
                    self.stale.insert(table);
                    return;
                };
                self.held_bytes += bytes + CHANGE_OVERHEAD_BYTES;
                self.state.applied = (self.state.applied.0 + 1, self.state.applied.1 + bytes as u64);
                self.batches[table].add(&self.links[table], old, new);
            }
        }
    }

    fn reach(&mut self, cursor: Cursor) {
        let cursor = Cursor { mark: cursor.mark.max(self.state.cursor.mark), ..cursor };
        if self.open.take().is_none() && self.unseen.is_empty() {
            // The source has nothing more for us.
            self.state.current_at = SystemTime::now();
            self.standing.lock().iter_mut().for_each(|(time, _)| *time = self.state.current_at);
        }
        if cursor != self.state.cursor {
            self.dirty_since.get_or_insert_with(Instant::now);
        }
        for (table, _) in self.state.skipping.extract_if(.., |_, until| *until <= cursor.mark) {
            *self.state.repairs.entry(table).or_default() += 1;
        }
        self.state.copied.values_mut().for_each(|seen| _ = seen.take_if(|(_, until)| *until <= cursor.mark));
        self.state.cursor = cursor;
    }

    /// Opens a transaction behind the gate, unless one is open.
    async fn enter(&mut self) -> Result<()> {
        if self.pass.is_none() {
            let (pass, stored) = self.job.take_state().await?;
            if stored.is_none_or(|stored| stored.turn != self.state.turn) {
                return Err(Error::new(
                    ErrorKind::Changed,
                    "the job's place in the stream was moved by another process",
                ));
            }
            self.pass = Some(pass);
        }
        Ok(())
    }

    async fn write(&mut self) -> Result<()> {
        // A commit can be in the log before reads see it, and a batch of the backfill that is read later must see it.
        while !self.unseen.is_empty() {
            let snapshot = self.capture.snapshot().await?;
            self.unseen.retain(|transaction| !snapshot.sees(transaction));
            if !self.unseen.is_empty() {
                tokio::time::sleep(VISIBILITY_POLL).await;
            }
        }
        self.enter().await?;
        let (source, Some(pass)) = (self.job.source_database()?, &mut self.pass) else { return Ok(()) };
        for (link, batch) in self.links.iter().zip(&mut self.batches).filter(|(_, batch)| !batch.is_empty()) {
            let mut delivery = Delivery::new(link, Outcome::Applied);
            std::mem::take(batch).apply(source, &mut *pass.writer, &mut delivery).await?;
            self.writes += 1;
            let mut failures =
                self.job.keep_problems(delivery, &format!("follow-{}-{}", self.state.turn, self.writes)).await?;
            failures.retain(|receipt| receipt.outcome == job::FAILED);
            self.state.applied.0 = self.state.applied.0.saturating_sub(failures.len() as u64);
            self.receipts.extend(failures);
        }
        self.held_bytes = 0;
        Ok(())
    }

    /// Turns the count of applied changes into a receipt.
    fn counted(&mut self) -> Vec<Receipt> {
        let ((changes, bytes), mut tally) = (std::mem::take(&mut self.state.applied), Tally::default());
        tally.count(Outcome::Applied, changes, bytes as usize);
        tally.into_receipts("changes", &self.state.turn.to_string())
    }

    async fn commit(&mut self) -> Result<()> {
        self.write().await?;
        for table in std::mem::take(&mut self.stale) {
            self.task.pacer().warn(&format!(
                "{} changed in a way that its stream cannot show, so it will be gone over again",
                self.links[table].name
            ));
            self.job.links.lock().remove(&table);
            match self.links[table].is_keyed() {
                true => _ = self.state.skipping.insert(table, self.capture.mark().await?),
                false => _ = self.state.copied.remove(&table),
            }
        }
        if !self.receipts.is_empty() || self.reported_at.elapsed() >= RECEIPT_INTERVAL {
            self.state.receipts = (self.state.turn + 1, [self.counted(), std::mem::take(&mut self.receipts)].concat());
        }
        if let Some(pass) = self.pass.take() {
            self.job.commit_state(pass, &mut self.state).await?;
        }
        (self.dirty_since, self.writes) = (None, 0);
        *self.standing.lock() = Some((self.state.current_at, self.state.cursor.mark));
        self.report().await
    }

    /// Passes the state's receipts on to the journal, once.
    async fn report(&mut self) -> Result<()> {
        let (turn, receipts) = (self.state.receipts.0, std::mem::take(&mut self.state.receipts.1));
        if turn > *self.reported && !receipts.is_empty() {
            let mut commit = Commit::default();
            self.task.meter().moved(receipts.iter().map(|receipt| receipt.size).sum());
            tally::record(&mut commit, receipts, None);
            commit.checkpoint(0, 0, &turn)?;
            self.task.commit(commit).await.and(self.task.flush().await)?;
            (*self.reported, self.reported_at) = (turn, Instant::now());
        }
        Ok(())
    }
}
