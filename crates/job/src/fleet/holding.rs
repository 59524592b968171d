//! What the journal keeps of a task's time with workers.

use serde::{Deserialize, Serialize};

use super::{Serial, Sign};
use crate::state::{Event, OpenTask};

const MAX_FOREBEARS: usize = 8;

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
    /// How many tickets in a row have been begun, and have neither ended well nor got any further.
    pub(super) strikes: u32,
    most_checkpoints: usize,
}

impl Holding {
    /// Takes note of an event before it is applied.
    pub fn follow(task: &mut OpenTask, event: &Event) {
        let Event::Relayed(relayed) = event else {
            let Some(holding) = &mut task.holding else { return };
            let checkpoints = task.saved.checkpoints.len();
            if matches!(event, Event::Record { .. } | Event::Spawn { .. }) || checkpoints > holding.most_checkpoints {
                (holding.strikes, holding.most_checkpoints) = (holding.strikes.min(1), checkpoints);
            }
            if matches!(event, Event::Pardon) {
                holding.strikes = 0;
            }
            return;
        };
        let (holding, forebears) = (task.holding.get_or_insert_default(), &mut task.saved.forebears);
        (holding.serial, holding.links) = (relayed.serial, relayed.link + 1);
        if relayed.link == 0 {
            holding.strikes += 1;
            forebears.insert(0, relayed.sign.tag);
            forebears.truncate(MAX_FOREBEARS);
        }
        if matches!(relayed.end, Some(End::Clean | End::Stopped)) {
            holding.strikes = 0;
        }
        if relayed.end == Some(End::Clean) && !forebears.is_empty() {
            forebears.remove(0);
        }
    }
}
