use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Instant,
};

use cartage_testkit::{azure_connection_string, isolated};
use tempfile::TempDir;
use wait4::Wait4;

/// A child's peak memory starts at its parent's, so a fresh, small process of ours launches each one.
pub const WRAPPER: &str = "--measure";

#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub cpu_seconds: f64,
    pub wall_seconds: f64,
    pub peak_mib: f64,
}

pub fn wrap(command: &[String]) {
    // What a command leaves behind for a moment, as cartage does ssh, must count too.
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
    let start = Instant::now();
    #[allow(clippy::zombie_processes, reason = "wait4 reaps it")]
    let used = Command::new(&command[0]).args(&command[1..]).stdout(Stdio::null()).spawn().unwrap().wait4().unwrap();
    assert!(used.status.success(), "{command:?} ended with {}", used.status);
    let (wall, mut cpu) = (start.elapsed(), (used.rusage.utime + used.rusage.stime).as_secs_f64());
    let reaped = seconds_of_children();
    while rustix::process::wait(rustix::process::WaitOptions::empty()).is_ok() {}
    cpu += seconds_of_children() - reaped;
    println!("{cpu} {} {}", wall.as_secs_f64(), used.rusage.maxrss as f64 / 1_048_576.0);
}

fn seconds_of_children() -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let fields = stat.rsplit(')').next().unwrap().split_whitespace();
    fields.skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / TICKS_PER_SECOND).sum()
}

pub struct Bench {
    cartage: PathBuf,
    scratch: TempDir,
    words: Vec<String>,
    pub runs: usize,
}

/// A tool's name, and a function that prepares a run and returns its command line.
pub type Entrant<'a> = (&'a str, &'a dyn Fn() -> String);

impl Bench {
    pub fn new(cartage: PathBuf, scratch: TempDir, words: Vec<String>) -> Self {
        let runs = std::env::var("BENCH_RUNS").map_or(3, |runs| runs.parse().unwrap());
        Self { cartage, scratch, words, runs }
    }

    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }

    pub fn binary(&self) -> &Path {
        &self.cartage
    }

    pub fn wants(&self, row: &str) -> bool {
        self.words.is_empty() || self.words.iter().any(|word| row.contains(word.as_str()))
    }

    /// Whether the row was asked for by its whole name.
    pub fn names(&self, row: &str) -> bool {
        self.words.iter().any(|word| word == row)
    }

    /// For a process that is not measured as it ends.
    pub fn cartage(&self, line: &str) -> Command {
        let mut command = isolated(&self.cartage, self.folder());
        command.args(line.split_whitespace()).current_dir(self.folder());
        command
    }

    /// Runs a command line, whose words hold no spaces, in the scratch folder.
    pub fn measure(&self, line: &str) -> Cost {
        let mut command = isolated(std::env::current_exe().unwrap(), self.folder());
        let words = line
            .split_whitespace()
            .map(|word| if word == "cartage" { self.cartage.as_os_str() } else { word.as_ref() });
        // An endpoint is always given, so this one is never used.
        command.env("AZURE_STORAGE_CONNECTION_STRING", azure_connection_string("http://127.0.0.1:9"));
        // Or those that prefer encryption would pay for it.
        command.env("PGSSLMODE", "disable");
        let output = command.arg(WRAPPER).args(words).current_dir(self.folder()).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        let figures: Vec<f64> =
            String::from_utf8_lossy(&output.stdout).split_whitespace().map(|figure| figure.parse().unwrap()).collect();
        Cost { cpu_seconds: figures[0], wall_seconds: figures[1], peak_mib: figures[2] }
    }

    /// The command line that runs a pipeline.
    pub fn shell(&self, pipeline: &str) -> String {
        std::fs::write(self.folder().join("pipeline.sh"), pipeline).unwrap();
        "bash -o pipefail pipeline.sh".into()
    }

    pub fn remove(&self, folder: &str) {
        let _ = std::fs::remove_dir_all(self.folder().join(folder));
    }

    pub fn forget_jobs(&self) {
        self.remove(".local");
    }

    /// The tools take turns, and each keeps its best times and its worst memory. The first is cartage.
    pub fn race(&self, row: &str, entrants: &[Entrant<'_>]) {
        self.race_with(row, entrants, &|| 0.0);
    }

    /// The same, with the CPU that `servers` have used meanwhile.
    pub fn race_with(&self, row: &str, entrants: &[Entrant<'_>], servers: &dyn Fn() -> f64) {
        static HEADING: std::sync::Once = std::sync::Once::new();
        HEADING.call_once(|| {
            println!(
                "| Work | Tool | CPU s | Wall s | Peak MiB | CPU ratio | Wall ratio |\n|---|---|--:|--:|--:|--:|--:|"
            )
        });
        let mut best: Vec<Option<Cost>> = vec![None; entrants.len()];
        for _ in 0..self.runs {
            // One run of a minute is steady enough.
            for ((_, prepare), best) in
                entrants.iter().zip(&mut best).filter(|(_, best)| best.is_none_or(|it| it.wall_seconds < 60.0))
            {
                let (line, before) = (prepare(), servers());
                let mut cost = self.measure(&line);
                cost.cpu_seconds += servers() - before;
                let so_far = best.unwrap_or(cost);
                *best = Some(Cost {
                    cpu_seconds: cost.cpu_seconds.min(so_far.cpu_seconds),
                    wall_seconds: cost.wall_seconds.min(so_far.wall_seconds),
                    peak_mib: cost.peak_mib.max(so_far.peak_mib),
                });
            }
        }
        let ours = best[0].unwrap();
        for (index, ((tool, _), cost)) in entrants.iter().zip(best.into_iter().flatten()).enumerate() {
            let Cost { cpu_seconds, wall_seconds, peak_mib } = cost;
            let ratios = format!("{:.2}x | {:.2}x", cpu_seconds / ours.cpu_seconds, wall_seconds / ours.wall_seconds);
            let (row, ratios) = if index == 0 { (row, "|") } else { ("", ratios.as_str()) };
            println!("| {row} | {tool} | {cpu_seconds:.2} | {wall_seconds:.2} | {peak_mib:.0} | {ratios} |");
        }
    }
}
