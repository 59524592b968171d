//! Runs the real binary against real servers.
#![allow(clippy::unwrap_used)]

mod browse;
mod campaign;
mod clouds;
mod cluster;
mod cluster_campaign;
mod cluster_faults;
mod conflicts;
mod control;
mod credentials;
#[cfg_attr(not(feature = "cluster"), allow(dead_code, unused_imports))]
mod dashboard;
mod drives;
mod everyday;
mod faults;
#[cfg_attr(not(feature = "cluster"), allow(dead_code))]
mod fleet;
mod jobs;
mod large;
mod listings;
mod lists;
mod manual;
mod metadata;
mod monitoring;
mod move_campaign;
mod names;
mod packs;
mod placement;
mod plans;
mod probe;
mod real_tree;
mod release;
mod runbook;
mod segments;
mod sftp;
mod sql;
mod streams;
mod sync;
#[cfg(feature = "records")]
mod tables;
mod transforms;
mod urls;
mod verify;
mod watch;
#[cfg_attr(not(any(feature = "records", feature = "sql")), allow(dead_code))]
mod world;
