//! Runs cartage with its defaults beside tuned peers, and prints client CPU, wall time and peak memory.
//!
//! Usage: `bench CARTAGE SCRATCH [WORD]...`, where words choose the rows whose names contain them.

mod clouds;
mod cluster;
mod dashboard;
mod ingest;
mod measure;
mod migration;
mod objects;
mod scale;
mod tables;

use std::path::PathBuf;

use measure::Bench;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [mode, command @ ..] if mode == measure::WRAPPER => measure::wrap(command),
        [cartage, scratch, words @ ..] => {
            let bench = Bench::new(PathBuf::from(cartage), tempfile::tempdir_in(scratch).unwrap(), words.to_vec());
            objects::run(&bench);
            clouds::run(&bench);
            ingest::run(&bench);
            migration::run(&bench);
            cluster::run(&bench);
            dashboard::run(&bench);
            scale::run(&bench);
            tables::run(&bench);
        }
        _ => panic!("usage: bench CARTAGE SCRATCH [WORD]..."),
    }
}
