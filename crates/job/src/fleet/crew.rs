//! The workers that a coordinator has heard from lately.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

use super::Sign;
use crate::{progress::Flow, spool::FLUSH_INTERVAL};

/// The tickets that wait for workers, however few are at work.
const SPARE_TICKETS: usize = 32;
const MAX_TICKETS: usize = 20_000;
/// The interval grows by this for each ticket that is out, which keeps the coordinator to 200 looks a second.
const INTERVAL_PER_TICKET: Duration = Duration::from_millis(5);
const MAX_INTERVAL: Duration = Duration::from_secs(20);
/// A worker that is between two tasks keeps its share of the limits for this many intervals.
const LINGER_INTERVALS: u32 = 6;

#[derive(Default)]
pub(super) struct Crew {
    members: BTreeMap<u32, Member>,
    /// The tickets that have been given out, and those of them that a worker has begun.
    pub out: usize,
    held: usize,
    /// When each ticket of the last second was begun.
    begun: VecDeque<Instant>,
}

struct Member {
    held: usize,
    heard: Instant,
    flow: Flow,
}

impl Crew {
    pub fn hear(&mut self, sign: &Sign, is_claim: bool) {
        let held = self.members.get(&sign.tag).map_or(0, |member| member.held) + usize::from(is_claim);
        self.members.insert(sign.tag, Member { held, heard: Instant::now(), flow: sign.flow });
        self.held += usize::from(is_claim);
        self.begun.extend(is_claim.then(Instant::now));
    }

    pub fn release(&mut self, tag: u32) {
        self.held -= 1;
        self.members.entry(tag).and_modify(|member| member.held -= 1);
    }

    pub fn forget_the_idle(&mut self) {
        let linger = LINGER_INTERVALS * self.interval();
        self.members.retain(|_, member| member.held > 0 || member.heard.elapsed() < linger);
        while self.begun.pop_front_if(|time| time.elapsed() > Duration::from_secs(1)).is_some() {}
    }

    /// How many tickets may be out: enough for the fleet to double, and for another second of short tasks.
    pub fn window(&self) -> usize {
        (SPARE_TICKETS + 2 * self.held + self.begun.len()).min(MAX_TICKETS)
    }

    /// It moves in doublings, so that the orders seldom change for it.
    pub fn interval(&self) -> Duration {
        (INTERVAL_PER_TICKET * (self.out.next_power_of_two() / 2) as u32).clamp(FLUSH_INTERVAL, MAX_INTERVAL)
    }

    pub fn tags(&self) -> Vec<u32> {
        self.members.keys().copied().collect()
    }

    pub fn flow(&self) -> Flow {
        let at_work = self.members.values().filter(|member| member.held > 0);
        Flow {
            bytes_per_second: self.members.values().map(|member| member.flow.bytes_per_second).sum(),
            under_way_bytes: at_work.map(|member| member.flow.under_way_bytes).sum(),
        }
    }
}
