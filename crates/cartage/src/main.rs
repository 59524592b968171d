//! Parses arguments, wires the parts together and prints results.

mod commands;
mod job_folders;
mod options;
mod output;
mod progress;
mod runtimes;
mod session;
mod units;

use std::{num::NonZero, process::ExitCode};

use clap::{Parser, Subcommand};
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
    command: Command,
    /// Print JSON lines, each with a `type`; the last is the summary
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,
    /// Show no progress
    #[arg(long, short, global = true, help_heading = "Output")]
    quiet: bool,
    /// Threads that move and hash bytes [default: one a core for parts, half as many for the rest]
    #[arg(long, global = true, value_name = "N", help_heading = "Limits")]
    threads: Option<NonZero<u16>>,
}

const EXIT_STATUS: &str = "Exit status: 0 all done; 1 something failed, conflicts or differs; 2 wrong usage; \
                           3 stopped and resumable; 128 plus the signal after an interrupt, with progress saved.";

#[derive(Subcommand)]
enum Command {
    /// Copy files, objects, URLs or a stream, and prove that each arrived
    Copy(Box<commands::copy::Args>),
    /// Compare a source with a target, whichever tool made the copy
    Verify(Box<commands::verify::Args>),
    /// List the jobs in the default folder
    Jobs(commands::jobs::Args),
    /// Show how a job stands
    Status(Box<commands::status::Args>),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let output = Output::new(cli.json, cli.quiet);
    // The usual soft limit of 1,024 is too few for hundreds of connections and files.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum.or(Some(10_240)), ..files });
    let run = async {
        match cli.command {
            Command::Copy(args) => commands::copy::run(*args, &output).await,
            Command::Verify(args) => commands::verify::run(*args, &output).await,
            Command::Jobs(args) => commands::jobs::run(args, &output).await,
            Command::Status(args) => commands::status::run(*args, &output).await,
        }
    };
    let result = runtimes::run(cli.threads, run);
    let exit = result.unwrap_or_else(|error| {
        output.error(&error);
        Exit::of_error(&error)
    });
    output.finish(exit)
}
