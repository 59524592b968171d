//! Options that several commands share.

mod filters;
mod limits;
mod rules;
mod run;
mod stores;
mod transforms;
pub mod typed_at;
mod web;

use std::{ffi::OsStr, path::Path};

use clap::{builder::TypedValueParser, error::ErrorKind};
pub use filters::FilterArgs;
pub use limits::LimitArgs;
pub use rules::{ItemArgs, RuleArgs, parse_hash, parse_part_size};
pub use run::RunArgs;
use store::{Error, Location};
pub use stores::{JobStoreArgs, PlaceArgs, StoreArgs, nth_access};
pub use transforms::TransformArgs;
pub use typed_at::{file, resolve};
pub use web::{Fetching, WebArgs};

/// Unlike clap's own parsers it never repeats what was typed, which may hold a password.
#[derive(Clone)]
pub struct LocationParser;

impl TypedValueParser for LocationParser {
    type Value = Location;

    fn parse_ref(&self, _: &clap::Command, _: Option<&clap::Arg>, text: &OsStr) -> Result<Location, clap::Error> {
        let location = text.to_str().map_or_else(|| Ok(Location::Local(text.into())), str::parse);
        location
            .map(
                |location| if let Location::Local(path) = location { Location::Local(resolve(path)) } else { location },
            )
            .and_then(refuse_mistyped_remote)
            .map_err(|error| clap::Error::raw(ErrorKind::InvalidValue, format!("{error}\n")))
    }
}

/// `s3:/bucket` and rclone's `remote:bucket` would otherwise make a local folder, and report success.
fn refuse_mistyped_remote(location: Location) -> store::Result<Location> {
    let Location::Local(path) = &location else { return Ok(location) };
    match path.iter().next().filter(|first| first.as_encoded_bytes().contains(&b':') && !Path::new(first).exists()) {
        Some(_) => Err(Error::usage("a location with a colon is neither a URL nor a path that exists")
            .hint("write s3://bucket/prefix, or put ./ before a local name")),
        None => Ok(location),
    }
}
