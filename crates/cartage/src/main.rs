//! Parses arguments, wires the parts together and prints results.

mod background;
mod commands;
#[cfg_attr(not(feature = "cluster"), allow(dead_code))]
mod fleet;
mod job_folders;
mod monitoring;
mod options;
mod output;
mod progress;
mod replay;
mod running;
mod runtimes;
mod session;
mod units;
mod vocabulary;

use std::{num::NonZero, process::ExitCode};

use clap::Parser;
use commands::{
    cat, control, copy, du, jobs, ls, manifest, pack, plan, probe, release, report, rm, serve, share, sql, status,
    sync, table, verify, worker,
};
use job_folders::JobArgs;
use output::{Exit, Output};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Reuses freed buffers without going back to the kernel, which glibc does for every large one.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Moves data at any scale, and proves that it arrived.
#[derive(Parser)]
#[command(version, max_term_width = 110, after_help = EXIT_STATUS)]
struct Cli {
    #[command(subcommand)]
    command: Subcommand,
    /// Print JSON lines, each with a `type`; the last is the summary
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,
    /// Show no progress
    #[arg(long, short, global = true, help_heading = "Output")]
    quiet: bool,
    /// Threads that move and hash bytes [default: one a core for writing large files, half as many for the rest]
    #[arg(long, global = true, value_name = "N", help_heading = "Limits")]
    threads: Option<NonZero<u16>>,
}

const EXIT_STATUS: &str = "Exit status: 0 all done; 1 something failed, conflicts or differs; 2 wrong usage; \
                           3 stopped and resumable; 128 plus the signal after an interrupt, with progress saved.";

#[derive(clap::Subcommand)]
enum Subcommand {
    /// Copy files, objects, URLs or a stream, and prove that each arrived
    #[command(override_usage = "cartage copy [OPTIONS] SRC... DST
       cartage copy [OPTIONS] --from-list FILE DST
       cartage copy [OPTIONS] --from-command COMMAND DST
       cartage copy [OPTIONS] --plan JOB [--wave WAVES]")]
    Copy(Box<copy::Args>),
    /// Compare a source with a target, whichever tool made the copy
    Verify(Box<verify::Args>),
    /// Make a target match its source
    Sync(Box<sync::Args>),
    /// List what a folder or prefix holds
    Ls(Box<ls::Args>),
    /// Count what a folder or prefix holds, and its size
    Du(Box<du::Args>),
    /// Print objects, or a range of their bytes
    Cat(Box<cat::Args>),
    /// Delete an object, or with --recursive all beneath a prefix
    Rm(Box<rm::Args>),
    /// Make URLs from which anyone can download for a while
    Share(Box<share::Args>),
    /// Pack small items into large tar volumes, compressed and encrypted if you wish
    Pack(Box<pack::PackArgs>),
    /// Copy the members out of a pack
    Unpack(Box<pack::UnpackArgs>),
    /// Rank stores by how near they are, and find out what each really checks
    Probe(Box<probe::Args>),
    /// Take a source's inventory, price its migration and cut it into waves, without copying
    Plan(Box<plan::Args>),
    /// Delete the sources that a job has proven
    Release(Box<release::Args>),
    /// Copy, and then release
    Move(Box<release::MoveArgs>),
    /// Copy, follow, compare and cut over the tables of databases and files
    Table(Box<table::Args>),
    /// List the jobs in the default folder
    Jobs(jobs::Args),
    /// Show how a job stands
    Status(status::Args),
    /// Hold a job where it is
    Pause(JobArgs),
    /// Let a paused job go on, or run a stopped one from where it was
    Resume(JobArgs),
    /// End a job's present run, with its progress saved
    Stop(JobArgs),
    /// Change a job's limits, also while it runs
    Throttle(control::ThrottleArgs),
    /// Run a job's command again, for the items that failed
    Retry(JobArgs),
    /// Follow a job that a cluster runs, and end as it does
    Attach(JobArgs),
    /// Work on the jobs of a Temporal cluster
    Worker(worker::Args),
    /// Show and steer jobs in a browser, and serve their metrics
    Serve(serve::Args),
    /// Write a one-file HTML report of a job, for an auditor
    Report(report::Args),
    /// Query plans, receipts, and any Parquet or CSV
    Sql(sql::Args),
    /// Print a job's hashes for `md5sum -c` or `sha256sum -c`
    Manifest(manifest::Args),
}

impl Subcommand {
    async fn run(self, output: &Output) -> store::Result<Exit> {
        match self {
            Self::Copy(args) => copy::run(*args, None, output).await,
            Self::Verify(args) => verify::run(*args, output).await,
            Self::Sync(args) => sync::run(*args, output).await,
            Self::Ls(args) => ls::run(*args, output).await,
            Self::Du(args) => du::run(*args, output).await,
            Self::Cat(args) => cat::run(*args, output).await,
            Self::Rm(args) => rm::run(*args, output).await,
            Self::Share(args) => share::run(*args, output).await,
            Self::Pack(args) => pack::pack(*args, output).await,
            Self::Unpack(args) => pack::unpack(*args, output).await,
            Self::Probe(args) => probe::run(*args, output).await,
            Self::Plan(args) => plan::run(*args, output).await,
            Self::Release(args) => release::run(*args, output).await,
            Self::Move(args) => release::run_move(*args, output).await,
            Self::Table(args) => table::run(*args, output).await,
            Self::Jobs(args) => jobs::run(args, output).await,
            Self::Status(args) => status::run(args, output).await,
            Self::Pause(args) => control::pause(args, output).await,
            Self::Resume(args) => control::resume(args, output).await,
            Self::Stop(args) => control::stop(args, output).await,
            Self::Throttle(args) => control::throttle(args, output).await,
            Self::Retry(args) => control::retry(args, output).await,
            Self::Attach(args) => fleet::attach(args, output).await,
            Self::Worker(args) => worker::run(args, output).await,
            Self::Serve(args) => serve::run(args, output).await,
            Self::Report(args) => report::run(args, output).await,
            Self::Sql(args) => sql::run(args, output).await,
            Self::Manifest(args) => manifest::run(args, output).await,
        }
    }
}

fn main() -> ExitCode {
    if let Some(password) = store::sftp::askpass_answer() {
        let output = Output::new(false, true);
        output.result(password);
        return output.finish(Exit::Done);
    }
    let cli = Cli::parse();
    let output = Output::new(cli.json, cli.quiet);
    // The usual soft limit of 1,024 is too few for hundreds of connections and files.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum.or(Some(10_240)), ..files });
    let result = runtimes::run(cli.threads, Box::pin(cli.command.run(&output)));
    output.finish(output.exit_of(result))
}
