#![allow(clippy::unwrap_used)]

mod engine;
mod folders;
mod pacing;
mod sort;
mod toy;
