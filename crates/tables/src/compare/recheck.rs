//! Looks again at rows that seemed to differ, since a live table may only have changed between the two reads.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use endpoint::{Rows, Snapshot};
use store::Result;

use super::{Bag, Case};
use crate::{
    TableJob,
    feed::Feed,
    link::{Link, Side},
};

/// How long each round gives the target to catch up, where no follower of ours can say that it has.
const DELAYS_MILLIS: [u64; 5] = [0, 200, 400, 800, 1600];

/// What changes whenever either side does. `None` if that cannot be told.
pub(super) type Versions = Option<Vec<Snapshot>>;

#[derive(Default)]
pub(super) struct Findings {
    /// The source's rows that turned out to be the same.
    pub same: u64,
    pub changing: Vec<Case>,
    /// With only the rows that the other side lacks.
    pub differing: Vec<Case>,
}

struct Suspect {
    /// As it was last read, and how many rows the source first had.
    case: Case,
    first_rows: u64,
    has_source_moved: bool,
    has_target_moved: bool,
}

impl TableJob {
    pub(super) async fn versions(&self) -> Result<Versions> {
        let mut versions = Vec::new();
        for database in [self.route.source(), &self.route.target].into_iter().filter_map(|side| side.database()) {
            match database.capture().snapshot().await? {
                Snapshot::Everything => return Ok(None),
                Snapshot::Mysql(executed) if executed.is_empty() => return Ok(None),
                version => versions.push(version),
            }
        }
        Ok(Some(versions))
    }

    /// The rows that one side has now for each of these cases. `None` if it is files, which do not change.
    pub(crate) async fn look(&self, link: &Link, side: Side, cases: &[&Case]) -> Result<Option<Vec<Bag>>> {
        let (endpoint, table) =
            (if side == Side::Source { self.route.source() } else { &self.route.target }, link.table(side));
        let Some(database) = endpoint.database() else { return Ok(None) };
        let places: HashMap<&[u8], _> =
            cases.iter().enumerate().map(|(index, case)| (&case.identity[..], index)).collect();
        let mut bags = vec![None::<Bag>; cases.len()];
        let mut sort = |rows: Rows| {
            for row in rows.iter() {
                let Some(&index) = places.get(&link.identity(side, row)[..]) else { continue };
                let bag = bags[index].get_or_insert_default();
                (side == Side::Target || link.admits(row)).then(|| bag.add(Bytes::copy_from_slice(row.0)));
            }
        };
        // DynamoDB finds items only by its own key.
        if link.is_keyed()
            && (database.sql().is_some()
                || table.key.iter().all(|part| link.key.contains(part)) && table.key.len() == link.key.len())
        {
            let mut keys = Rows::default();
            for case in cases {
                let known = [(Side::Source, &case.source), (Side::Target, &case.target)]
                    .map(|(side, bag)| Some((side, bag.first()?)));
                let (own, other) = if side == Side::Source { (known[0], known[1]) } else { (known[1], known[0]) };
                own.or(other).into_iter().for_each(|(from, row)| link.put_key(from, side, row, &mut keys));
            }
            sort(database.fetch(table, &link.key, &keys).await?);
        } else if !cases.is_empty() {
            let mut feed = Feed::new(endpoint, table, [endpoint::Split::Whole]);
            while !feed.is_over() {
                sort(feed.next(&self.governor).await?);
            }
        }
        let or_beneath = |(bag, case): (Option<Bag>, &&Case)| {
            bag.unwrap_or_else(|| if side == Side::Source { case.beneath.clone() } else { Bag::default() })
        };
        Ok(Some(bags.into_iter().zip(cases).map(or_beneath).collect()))
    }

    /// A row is the same once the target shows what the source had just before or just after. It differs if the target never
    /// does, unless both sides kept changing.
    pub(super) async fn recheck(&self, link: &Link, cases: Vec<Case>, versions: &Versions) -> Result<Findings> {
        let sides = [self.route.source(), &self.route.target].map(|side| side.database().is_some());
        // With no key only the surplus is known of files, and that cannot be held against all that a database has.
        if cases.is_empty() || sides == [false; 2] || !link.is_keyed() && sides != [true; 2] {
            return Ok(Findings { differing: cases, ..Findings::default() });
        }
        let suspect = |case: Case| Suspect {
            first_rows: case.source.count(),
            case,
            has_source_moved: false,
            has_target_moved: false,
        };
        let (mut suspects, mut findings) = (Vec::from_iter(cases.into_iter().map(suspect)), Findings::default());
        for (round, delay) in DELAYS_MILLIS.into_iter().enumerate() {
            for side in [Side::Source, Side::Target] {
                if side == Side::Target && !self.await_followers().await? {
                    tokio::time::sleep(Duration::from_millis(delay)).await;
                }
                let Some(bags) = self.look(link, side, &Vec::from_iter(suspects.iter().map(|it| &it.case))).await?
                else {
                    continue;
                };
                // With no key, the first round is what puts totals in the place of surpluses.
                let (is_comparable, mut bags) = (link.is_keyed() || round > 0, bags.into_iter());
                suspects.retain_mut(|Suspect { case, first_rows, has_source_moved, has_target_moved }| {
                    let (bag, has_moved) = if side == Side::Source {
                        (&mut case.source, has_source_moved)
                    } else {
                        (&mut case.target, has_target_moved)
                    };
                    let now = bags.next().unwrap_or_default();
                    *has_moved |= is_comparable && now != *bag;
                    *bag = now;
                    let mut left = case.clone();
                    left.cancel(link);
                    let is_same = left.is_settled() && (is_comparable || side == Side::Target);
                    findings.same += if is_same { *first_rows } else { 0 };
                    !is_same
                });
            }
            if suspects.is_empty() || versions.is_some() && self.versions().await? == *versions {
                break;
            }
        }
        for Suspect { mut case, first_rows, has_source_moved, has_target_moved } in suspects {
            case.cancel(link);
            findings.same += first_rows.saturating_sub(case.source.count());
            if has_source_moved && has_target_moved {
                findings.changing.push(case)
            } else {
                findings.differing.push(case)
            }
        }
        Ok(findings)
    }
}
