//! The rows that change while a cutover compares. It has a stream of its own, so that it also checks the follower.

use std::{collections::HashMap, ops::Range};

use bytes::Bytes;
use endpoint::{Changes, Event};
use job::sort::Spool;
use store::{Error, Result};

use crate::{
    TableJob,
    compare::{Bag, Case, report},
    follow::identifiable,
    link::{Link, Side},
    tally::Tally,
};

const HELD_BYTES: usize = 8 << 20;
const HELD_ROWS: usize = 20_000;

/// By table and identity, a row that has the key.
type Touched = HashMap<(usize, Bytes), Bytes>;

pub(super) struct Watch<'a> {
    job: &'a TableJob,
    links: &'a [Link],
    changes: Changes,
    reached: u64,
    held: Touched,
    held_bytes: usize,
    spool: Spool,
    spilled: Vec<Range<u64>>,
    /// How many rows have been noted since the last comparison.
    pub count: usize,
}

impl<'a> Watch<'a> {
    pub async fn start(job: &'a TableJob, links: &'a [Link]) -> Result<Self> {
        let (capture, tables) = (job.capture()?, Vec::from_iter(links.iter().map(|link| link.source.clone())));
        let changes = capture.changes(&job.plan().await?.tag, &tables, None).await?;
        capture.quiesce().await?;
        let spool = Spool::new(&job.scratch)?;
        Ok(Self {
            job,
            links,
            changes,
            reached: 0,
            held: Touched::new(),
            held_bytes: 0,
            spool,
            spilled: Vec::new(),
            count: 0,
        })
    }

    fn note(&mut self, table: usize, identity: Bytes, row: Bytes) -> Result<()> {
        self.held_bytes += identity.len() + row.len();
        self.count += usize::from(self.held.insert((table, identity), row).is_none());
        if self.held_bytes > HELD_BYTES || self.held.len() > HELD_ROWS {
            self.spilled.push(self.spool.append(&Vec::from_iter(self.held.drain()))?);
            self.held_bytes = 0;
        }
        Ok(())
    }

    /// Nothing is lost if it is dropped while it waits.
    pub async fn listen_until(&mut self, mark: u64) -> Result<()> {
        while self.reached < mark {
            for event in self.changes.next().await? {
                let (table, images) = match event {
                    Event::Begin(..) => continue,
                    Event::Commit(cursor) => {
                        self.reached = self.reached.max(cursor.mark);
                        self.changes.acknowledge(self.reached);
                        continue;
                    }
                    Event::Change { table, old, new } => (table, identifiable(&self.links[table], old, new)),
                    Event::Truncate(table) | Event::Unreadable(table) => (table, None),
                };
                let link = &self.links[table];
                let (old, new) = images.ok_or_else(|| {
                    Error::failed(format!("{} was truncated or altered meanwhile", link.name)).hint("cut over again")
                })?;
                for image in old.into_iter().chain(new) {
                    self.note(table, link.identity(Side::Source, image.row()).into(), image.row.into())?;
                }
            }
        }
        Ok(())
    }

    /// Compares the rows that were noted. Those that differ stay noted, and the first few are returned.
    pub async fn compare(&mut self) -> Result<Tally> {
        let (mut blocks, mut touched, mut tally) =
            (std::mem::take(&mut self.spilled), Vec::from_iter(self.held.drain()), Tally::default());
        (self.count, self.held_bytes) = (0, 0);
        loop {
            touched.sort_by_key(|((table, _), _)| *table);
            let looks: Vec<_> = touched
                .chunk_by(|one, other| one.0.0 == other.0.0)
                .map(|rows| look(self.job, self.links, rows))
                .collect();
            for look in looks {
                let (table, differing) = look.await?;
                for (row, case) in differing {
                    (tally.exceptions() < 10).then(|| report(&self.links[table], &case, &mut tally));
                    self.note(table, case.identity, row)?;
                }
            }
            let Some(block) = blocks.pop() else { return Ok(tally) };
            touched = self.spool.read(block.start)?.0;
        }
    }
}

/// Those of one table's rows that differ.
async fn look(job: &TableJob, links: &[Link], rows: &[((usize, Bytes), Bytes)]) -> Result<(usize, Vec<(Bytes, Case)>)> {
    let (table, keeps_extras) = (rows[0].0.0, job.ignores_deletes());
    let case = |((_, identity), row): &((usize, Bytes), Bytes)| Case {
        identity: identity.clone(),
        source: Bag(vec![(row.clone(), 1)]),
        ..Case::default()
    };
    let (link, cases) = (&links[table], Vec::from_iter(rows.iter().map(case)));
    let wanted = Vec::from_iter(&cases);
    let both =
        || async { tokio::try_join!(job.look(link, Side::Source, &wanted), job.look(link, Side::Target, &wanted)) };
    let (sources, targets) = job.retry.run(both).await?;
    let now = rows.iter().zip(sources.into_iter().flatten().zip(targets.into_iter().flatten())).filter_map(
        |(((_, identity), row), (source, target))| {
            let mut case = Case { identity: identity.clone(), source, target, ..Case::default() };
            case.cancel(link);
            (!(case.is_settled() || keeps_extras && case.source.first().is_none())).then(|| (row.clone(), case))
        },
    );
    Ok((table, now.collect()))
}
