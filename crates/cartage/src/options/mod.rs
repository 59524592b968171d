//! Options that several commands share.

mod filters;
mod limits;
mod stores;
mod web;

use std::ffi::OsStr;

use clap::{builder::TypedValueParser, error::ErrorKind};
pub use filters::FilterArgs;
pub use limits::LimitArgs;
use store::Location;
pub use stores::{JobStoreArgs, StoreArgs};
pub use web::WebArgs;

/// Unlike clap's own parsers it never repeats what was typed, which may hold a password.
#[derive(Clone)]
pub struct LocationParser;

impl TypedValueParser for LocationParser {
    type Value = Location;

    fn parse_ref(&self, _: &clap::Command, _: Option<&clap::Arg>, text: &OsStr) -> Result<Location, clap::Error> {
        let location = text.to_str().map_or_else(|| Ok(Location::Local(text.into())), str::parse);
        location.map_err(|error| clap::Error::raw(ErrorKind::InvalidValue, format!("{error}\n")))
    }
}
