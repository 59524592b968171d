//! PostgreSQL 14 and later. One connection serves queries, COPY and replication: the usual client has no replication, and
//! wakes a task for every row of a COPY.

pub(crate) mod blueprint;
pub(crate) mod catalog;
mod login;
pub(crate) mod paging;
mod pgoutput;
pub(crate) mod preflight;
mod replication;
mod wire;

pub(crate) use login::connect;
pub(crate) use replication::Replication;
