//! A Temporal server with workers of its own, and what tests of them look at.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Command,
    sync::{Mutex, MutexGuard, PoisonError},
};

use serde_json::Value;
use testkit::{Bucket, Temporal};

use crate::world::*;

pub type Files = BTreeMap<String, Vec<u8>>;

pub struct Fleet<'a> {
    world: &'a World,
    pub workers: BTreeMap<String, Running>,
    pub temporal: Temporal,
    /// Several at once would starve each other of the heartbeats that they rest on.
    _turn: MutexGuard<'static, ()>,
}

impl<'a> Fleet<'a> {
    pub fn new(world: &'a World, names: &[&str], options: &str) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let mut fleet = Self { world, workers: BTreeMap::new(), temporal: Temporal::start(), _turn };
        names.iter().for_each(|name| fleet.add(name, options));
        fleet
    }

    /// It works in a folder of its own, so a job's relative paths mean nothing there.
    pub fn command(&self, name: &str, options: &str) -> Command {
        std::fs::create_dir_all(self.world.path("elsewhere")).unwrap();
        let mut command =
            self.world.command(&format!("worker --cluster {} --name {name} {options}", self.temporal.url()));
        command.current_dir(self.world.path("elsewhere"));
        command
    }

    pub fn add(&mut self, name: &str, options: &str) {
        self.start(name, &mut self.command(name, options));
    }

    pub fn start(&mut self, name: &str, command: &mut Command) {
        let worker = self.world.spawn(command);
        wait_until(|| worker.has_said("is working for"));
        self.workers.insert(name.into(), worker);
    }

    /// What to add to a command.
    pub fn flags(&self) -> String {
        format!("--cluster {} --worker-timeout 4s", self.temporal.url())
    }

    pub fn run(&self, line: &str) -> Run {
        self.submit(line).finish()
    }

    pub fn submit(&self, line: &str) -> Running {
        self.world.start(&format!("{line} {}", self.flags()))
    }
}

/// Null until there is a job.
pub fn status(world: &World, job: &str) -> Value {
    world.run(&format!("status {job}")).lines("summary").pop().unwrap_or_default()
}

pub fn beneath(bucket: &Bucket, prefix: &str) -> Files {
    bucket.contents().into_iter().filter_map(|(key, body)| Some((key.strip_prefix(prefix)?.into(), body))).collect()
}

/// The columns `key`, `outcome` and `worker` of a job on disk, as another program reads them.
pub fn receipts(world: &World, job: &str) -> Vec<[String; 3]> {
    let query = format!("select key, outcome, worker from '{job}/receipts/*.parquet' order by key");
    let run = Run::of(world.tool("duckdb", "-json -c").arg(query)).exits(0);
    let rows: Vec<Value> = serde_json::from_str(&run.stdout).unwrap();
    rows.iter().map(|row| ["key", "outcome", "worker"].map(|name| row[name].as_str().unwrap().into())).collect()
}

pub fn workers_of(world: &World, job: &str) -> BTreeSet<String> {
    receipts(world, job).into_iter().map(|[.., worker]| worker).collect()
}

pub fn write_files(world: &World, folder: &str, count: u64, size: usize) -> Files {
    let files: Files = (0..count).map(|n| (format!("{}/{n}", n % 3), testkit::bytes(n, size))).collect();
    testkit::write_tree(&world.path(folder), &files);
    files
}
