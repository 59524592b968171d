//! Tables wherever they are kept, and the one exact model that their values pass through.

mod address;
mod blueprint;
mod change;
mod dynamo;
mod files;
mod interface;
mod model;
mod mysql;
mod postgres;
mod sink;
mod sql;

pub use address::DatabaseUrl;
pub use blueprint::{Blueprint, Design, Fallback, ForeignKey, Index, Meaning, Phase, Step};
pub use change::{Changes, Cursor, Event, Image, Snapshot, Transaction};
pub use dynamo::Dynamo;
pub use files::{Dump, Encoder, Format, Place, REASON, open_files};
pub use interface::{Capture, Database, Endpoint, Notes, Refusal, RowStream, Split, Splits, Writer};
pub use model::item::unpack_rest;
pub use model::{
    Attribute, Cell, Column, Engine, Item, Kind, Misfit, Native, REST, Row, Rows, Table, Value, find_name,
};
pub use postgres::paging::Paging;
pub use sql::Sql;

/// The next step when a copy can no longer come out right.
pub const START_OVER: &str = "end the job with `cartage table abandon`, and copy again with --overwrite";
