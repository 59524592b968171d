//! What the journal keeps of a task's time with workers.

use serde::{Deserialize, Serialize};

use super::{Serial, Sign};
use crate::state::{Event, OpenTask};

const MAX_FAILURES: u32 = 5;
/// A task may be what kills its workers, but they mostly die of other causes.
const MAX_LOSSES: u32 = 15;
const MAX_FOREBEARS: usize = MAX_LOSSES as usize + 1;

/// Heads the commits of one link of a chain.
#[derive(Serialize, Deserialize)]
pub(crate) struct Relayed {
    pub(super) serial: Serial,
    pub(super) link: u32,
    pub sign: Sign,
    pub(super) end: Option<End>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum End {
    /// The task said what comes next for it.
    Clean,
    /// The same, but it was told to stop, and may have dropped work in hand.
    Stopped,
    Failed,
    /// The coordinator gave up on the worker.
    Sealed,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Holding {
    /// The last ticket, and how many of its links are in the journal.
    pub(super) serial: Serial,
    pub(super) links: u32,
    /// Since it last got further: the tickets that ended in an error, and those that were begun and never ended.
    failures: u32,
    losses: u32,
    most_checkpoints: usize,
}

impl Holding {
    pub(super) fn is_hopeless(&self) -> bool {
        self.failures >= MAX_FAILURES || self.losses >= MAX_LOSSES
    }

    /// Takes note of an event before it is applied.
    pub fn follow(task: &mut OpenTask, event: &Event) {
        if let Event::Relayed(relayed) = event {
            return task.holding.get_or_insert_default().note_link(relayed, &mut task.saved.forebears);
        }
        let Some(holding) = &mut task.holding else { return };
        let has_new_checkpoint = task.saved.checkpoints.len() > holding.most_checkpoints;
        holding.most_checkpoints = holding.most_checkpoints.max(task.saved.checkpoints.len());
        if has_new_checkpoint
            || matches!(event, Event::Record { slot: Some(_), .. } | Event::Spawn { .. } | Event::Pardon)
        {
            (holding.failures, holding.losses) = (0, 0);
        }
        // A listing may record the same items each time before it fails, so this excuses no failure.
        if matches!(event, Event::Record { .. }) {
            holding.losses = 0;
        }
    }

    fn note_link(&mut self, relayed: &Relayed, forebears: &mut Vec<u32>) {
        (self.serial, self.links) = (relayed.serial, relayed.link + 1);
        if relayed.link == 0 {
            self.losses += 1;
            forebears.insert(0, relayed.sign.tag);
            forebears.truncate(MAX_FOREBEARS);
        }
        match relayed.end {
            Some(End::Failed) => (self.failures, self.losses) = (self.failures + 1, self.losses.saturating_sub(1)),
            Some(End::Clean | End::Stopped) => (self.failures, self.losses) = (0, 0),
            Some(End::Sealed) | None => {}
        }
        if relayed.end == Some(End::Clean) && !forebears.is_empty() {
            forebears.remove(0);
        }
    }
}
