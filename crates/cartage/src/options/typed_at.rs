//! Where and when a command was typed, which decides what its paths, ages and dates mean.
//!
//! A worker parses the commands of many jobs, and they must mean there what they meant to their users.

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
};

use clap::builder::{PathBufValueParser, TypedValueParser};
use jiff::{
    Timestamp, ZonedDateTime,
    tz::{Offset, TimeZone},
};
use job::fleet::Moment;

thread_local! {
    static SETTING: RefCell<(PathBuf, Option<Moment>)> = RefCell::default();
}

/// Runs `parse` as if in `folder`, and at `moment` if there is one.
pub fn within<T>(folder: &Path, moment: Option<&Moment>, parse: impl FnOnce() -> T) -> T {
    SETTING.set((folder.into(), moment.cloned()));
    let parsed = parse();
    SETTING.take();
    parsed
}

pub fn resolve(path: impl AsRef<Path>) -> PathBuf {
    SETTING.with_borrow(|(folder, _)| folder.join(path))
}

pub fn file() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(resolve)
}

pub fn now() -> ZonedDateTime {
    let then = |Moment { seconds, zone, offset_seconds }: Moment| {
        let by_offset = || Offset::from_seconds(offset_seconds).ok().map(TimeZone::fixed);
        let zone = zone.and_then(|name| TimeZone::get(&name).ok()).or_else(by_offset)?;
        Some(ZonedDateTime::new(Timestamp::from_second(seconds).ok()?, zone))
    };
    SETTING.with_borrow(|(_, moment)| moment.clone()).and_then(then).unwrap_or_else(ZonedDateTime::now)
}
