//! Runs the real binary against real servers.
#![allow(clippy::unwrap_used)]

mod campaign;
mod conflicts;
mod control;
mod credentials;
mod everyday;
mod faults;
mod jobs;
mod large;
mod listings;
mod lists;
mod manual;
mod metadata;
mod move_campaign;
mod names;
mod placement;
mod plans;
mod real_tree;
mod release;
mod runbook;
mod sql;
mod streams;
mod urls;
mod verify;
mod world;
