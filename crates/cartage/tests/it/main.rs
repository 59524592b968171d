//! Runs the real binary against real servers.
#![allow(clippy::unwrap_used)]

mod campaign;
mod conflicts;
mod credentials;
mod everyday;
mod faults;
mod jobs;
mod large;
mod listings;
mod lists;
mod manual;
mod metadata;
mod names;
mod real_tree;
mod streams;
mod urls;
mod verify;
mod world;
