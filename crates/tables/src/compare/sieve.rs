//! Reads both sides in step, and lets the rows that are equal cancel out. It only saves work: whatever it misses is matched
//! in the residue. So two sides in one order cost a comparison of bytes a row, and any others still come out right.

use std::collections::HashMap;

use endpoint::{Row, Rows};
use job::{Amount, Meter};
use store::Result;

use super::residue::{Loose, Residue};
use crate::{
    feed::Feed,
    governor::Governor,
    link::{Link, Side},
};

const WAITING_BYTES: usize = 6 << 20;
const WAITING_OVERHEAD_BYTES: usize = 100;

struct Stream {
    side: Side,
    feed: Feed,
    rows: Rows,
    next: usize,
    /// The last identity that found no match, while those have only risen.
    last_unmatched: Option<Vec<u8>>,
    /// Rows whose match may be still to come.
    waiting: HashMap<Vec<u8>, Vec<u8>>,
}

impl Stream {
    fn new(side: Side, feed: Feed) -> Self {
        Self { side, feed, rows: Rows::default(), next: 0, last_unmatched: Some(Vec::new()), waiting: HashMap::new() }
    }

    async fn refill(&mut self, governor: &Governor) -> Result<usize> {
        if self.next < self.rows.len() {
            return Ok(0);
        }
        self.rows = Rows::default();
        (self.rows, self.next) = (self.feed.next_paced(governor).await?.unwrap_or_default(), 0);
        Ok(self.rows.bytes().len())
    }

    fn head(&self) -> Option<Row<'_>> {
        (self.next < self.rows.len()).then(|| self.rows.get(self.next))
    }

    fn is_starved(&self) -> bool {
        self.next == self.rows.len() && !self.feed.is_over()
    }

    fn give_up_waiting(&mut self, residue: &mut Residue) -> Result<()> {
        self.waiting
            .drain()
            .try_for_each(|(identity, row)| residue.add(Loose::new(self.side, 0, identity, Some(Row(&row)))))
    }
}

pub(super) struct Sieve<'a> {
    link: &'a Link,
    streams: [Stream; 2],
    waiting_bytes: usize,
    residue: &'a mut Residue,
    same: Amount,
}

impl<'a> Sieve<'a> {
    pub fn new(link: &'a Link, source: Feed, target: Feed, residue: &'a mut Residue) -> Self {
        let streams = [Stream::new(Side::Source, source), Stream::new(Side::Target, target)];
        Self { link, streams, waiting_bytes: 0, residue, same: Amount::default() }
    }

    /// Returns the rows that cancelled out.
    pub async fn run(mut self, governor: &Governor, meter: &Meter) -> Result<Amount> {
        loop {
            let [source, target] = &mut self.streams;
            meter.moved(tokio::try_join!(source.refill(governor), target.refill(governor))?.0 as u64);
            if self.streams.iter().all(|stream| stream.head().is_none()) {
                self.streams.iter_mut().try_for_each(|stream| stream.give_up_waiting(self.residue))?;
                return Ok(self.same);
            }
            while !self.streams.iter().any(Stream::is_starved) && self.step()? {}
        }
    }

    /// Returns whether there was a row.
    #[inline]
    fn step(&mut self) -> Result<bool> {
        let [source, target] = &mut self.streams;
        match (source.head(), target.head()) {
            (None, None) => return Ok(false),
            (Some(row), _) if source.rows.is_deletion(source.next) || !self.link.admits(row) => source.next += 1,
            (Some(row), Some(theirs)) if self.link.is_same(row, theirs) => {
                self.same += Amount { items: 1, bytes: row.0.len() as u64 };
                (source.next, target.next) = (source.next + 1, target.next + 1);
            }
            _ => self.step_apart()?,
        }
        Ok(true)
    }

    fn step_apart(&mut self) -> Result<()> {
        let (link, identities) =
            (self.link, self.streams.each_ref().map(|it| it.head().map(|row| self.link.identity(it.side, row))));
        for (own, identity) in identities.iter().enumerate() {
            let (Some(identity), Some(row)) = (identity, self.streams[own].head()) else { continue };
            let is_match =
                |other: &Vec<u8>| if own == 0 { link.is_same(row, Row(other)) } else { link.is_same(Row(other), row) };
            if self.streams[1 - own].waiting.get(identity).is_some_and(is_match) {
                self.same += Amount { items: 1, bytes: row.0.len() as u64 };
                let freed = self.streams[1 - own]
                    .waiting
                    .remove(identity)
                    .map_or(0, |row| row.len() + identity.len() + WAITING_OVERHEAD_BYTES);
                self.waiting_bytes = self.waiting_bytes.saturating_sub(freed);
                self.streams[own].next += 1;
                return Ok(());
            }
        }
        for (stream, identity) in self.streams.iter_mut().zip(&identities).filter(|(_, identity)| identity.is_some()) {
            stream.last_unmatched =
                identity.clone().filter(|identity| stream.last_unmatched.as_ref().is_some_and(|last| last <= identity));
        }
        // Where keys rise on both sides, only the side that is behind goes on, and its row can have no match to wait for.
        let is_merging =
            self.streams.iter().all(|stream| stream.last_unmatched.is_some()) && identities.iter().all(Option::is_some);
        let least = identities.iter().flatten().min().cloned();
        for (stream, identity) in
            self.streams.iter_mut().zip(identities).filter(|(_, identity)| !is_merging || *identity == least)
        {
            let (Some(identity), Some(row)) = (identity, stream.head()) else { continue };
            if is_merging || stream.waiting.contains_key(&identity) {
                self.residue.add(Loose::new(stream.side, 0, identity, Some(row)))?;
            } else {
                self.waiting_bytes += row.0.len() + identity.len() + WAITING_OVERHEAD_BYTES;
                stream.waiting.insert(identity, row.0.to_vec());
            }
            stream.next += 1;
        }
        if self.waiting_bytes > WAITING_BYTES {
            self.waiting_bytes = 0;
            self.streams.iter_mut().try_for_each(|stream| stream.give_up_waiting(self.residue))?;
        }
        Ok(())
    }
}
