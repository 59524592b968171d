//! Gives one item its outcome in a comparison.

use store::{Entry, Obstacle, Result};

use crate::{
    batch::Assignment,
    compare::{Side, at_sight, compare},
    kind::Seen,
    record::{Outcome, Record},
};

/// The outcome of a pair, if the listings are enough to tell.
pub(crate) fn from_listings(source: &Entry, target: &Entry, deep: bool) -> Option<Record> {
    match (&source.obstacle, &target.obstacle) {
        (Some(obstacle), _) => Some(Record::blocked(obstacle, source)),
        (_, Some(Obstacle::NotData(what))) => {
            Some(Record::plain(Outcome::Different, format!("the target is {what}"), source))
        }
        (_, Some(obstacle)) => Some(Record::blocked(obstacle, source)),
        (None, None) => {
            at_sight(source, target, deep).map(|verdict| verdict.into_record(Outcome::Same, source, target))
        }
    }
}

/// A listing may be out of order or leave an object out, so an item is missing or extra only once we have asked for it.
pub(crate) async fn run(assignment: &Assignment, deep: bool) -> Result<Record> {
    let Assignment { item, source, target, target_key, .. } = assignment;
    let (ours, theirs) = match &item.target {
        Seen::Found(found) => (item.entry.clone(), found.clone()),
        Seen::Absent | Seen::Unknown | Seen::Beneath(_) => match target.source.stat(target_key).await? {
            Some(info) => (item.entry.clone(), info.entry),
            None => return Ok(Record::plain(Outcome::Missing, "", &item.entry)),
        },
        Seen::OnlyInTarget => match source.source.stat(&item.entry.key).await? {
            Some(info) => (info.entry, Entry { key: target_key.clone(), ..item.entry.clone() }),
            None => return Ok(Record::plain(Outcome::Extra, "", &item.entry)),
        },
    };
    if let Some(record) = from_listings(&ours, &theirs, deep) {
        return Ok(record);
    }
    let mut sides = [Side::new(source, ours), Side::new(target, theirs)];
    let verdict = compare(&mut sides, deep).await?;
    Ok(verdict.into_record(Outcome::Same, &sides[0].info.entry, &sides[1].info.entry))
}
