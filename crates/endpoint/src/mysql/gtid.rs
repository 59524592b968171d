//! Sets of transactions, which are where a stream of changes goes on from.

use mysql_async::Sid;
use store::{Error, Result};

use crate::{Transaction, change::Ranges, sql::number};

/// From `UUID:1-5:7,UUID:3`.
pub(super) fn parse(text: &str) -> Result<Ranges> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Ok(number(first).map_err(|_| tagged())?..=number(last)?)
    };
    let origins = text.split(',').filter_map(|part| part.trim().split_once(':'));
    origins.map(|(origin, ranges)| Ok((origin.into(), ranges.split(':').map(range).collect::<Result<_>>()?))).collect()
}

pub(super) fn tagged() -> Error {
    Error::failed("the server has tagged GTIDs, which cartage cannot follow")
}

pub(super) fn show(set: &Ranges) -> String {
    let origin = |(origin, ranges): (&String, &Vec<std::ops::RangeInclusive<u64>>)| {
        ranges.iter().fold(origin.clone(), |text, range| format!("{text}:{}-{}", range.start(), range.end()))
    };
    set.iter().map(origin).collect::<Vec<_>>().join(",")
}

pub(super) fn add(set: &mut Ranges, &Transaction { ref origin, number }: &Transaction) {
    let ranges = set.entry(origin.clone()).or_default();
    ranges.insert(ranges.partition_point(|range| *range.start() < number), number..=number);
    ranges.dedup_by(|next, range| {
        let touches = *next.start() <= range.end() + 1;
        *range = if touches { *range.start()..=*next.end().max(range.end()) } else { range.clone() };
        touches
    });
}

pub(super) fn sids(set: &Ranges) -> Result<Vec<Sid<'static>>> {
    show(set).split_terminator(',').map(|part| part.parse().map_err(|_| Error::failed("a GTID is not valid"))).collect()
}
