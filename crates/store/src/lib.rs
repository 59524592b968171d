//! Where bytes are kept and how they get there whole: locations, back ends, checksums and the proven write.

pub mod aws;
pub mod azure;
pub mod checksum;
pub mod cloud;
mod content;
mod context;
mod error;
pub mod gcs;
mod interface;
pub mod local;
mod location;
mod model;
pub mod proven;
mod retry;
pub mod s3;
pub mod sftp;
pub mod stream;
pub mod transport;
pub mod versions;
pub mod web;

pub use context::{Context, Observer, RESERVED_PREFIX, is_reserved};
pub use error::{Error, ErrorKind, Result, UNREADABLE, found};
pub use interface::{Source, SourceExt, Store, collect, stream_of};
pub use location::{Cloud, Location, redact_url};
pub use model::*;
pub use retry::{Backoff, Retry};
