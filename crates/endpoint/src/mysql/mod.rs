//! MySQL 8 and later.

mod binlog;
pub(crate) mod blueprint;
pub(crate) mod catalog;
mod connection;
mod gtid;
pub(crate) mod preflight;
mod statement;
mod values;

pub(crate) use binlog::Binlog;
pub(crate) use connection::connect;
