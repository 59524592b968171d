use std::{path::PathBuf, sync::Arc, time::Duration};

use job::pace::{Bandwidth, Direction, Limits, Pacer, parse_rate};
use store::{Context, MIB, Retry, transport::Settings};

use crate::{
    output::Output,
    units::{parse_duration, parse_size},
};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitArgs {
    /// Bytes a second, as rclone writes it: 10M, 10M:1M (up:down) or "08:00,512k 19:00,off"
    #[arg(long, value_name = "RATE")]
    bwlimit: Option<Bandwidth>,
    /// Requests a second, or for tables rows
    #[arg(long, value_name = "N", value_parser = parse_rate)]
    max_rate: Option<f64>,
    /// Stop, resumably, before this run would read more than this
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_bytes: Option<u64>,
    /// The most transfers at once; below it, the level adapts to the store
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: u16,
    /// Memory for bytes in transit; more lets more parts move at once
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = parse_memory)]
    pub memory: u64,
    /// How often to try a request again
    #[arg(long, value_name = "N", default_value_t = Retry::default().retries)]
    retries: u32,
    /// Time to make a connection
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = parse_duration)]
    connect_timeout: Duration,
    /// Break off a transfer that is silent, or below --min-speed, for this long
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_duration)]
    stall_timeout: Duration,
    /// The least bytes a second of one transfer [default: 1KiB, or none with --segment]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub min_speed: Option<u64>,
    /// How long to wait for a drive that is not there, once all else is done
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_duration)]
    pub drive_wait: Duration,
    /// Also trust the certificate authorities in this PEM file
    #[arg(long, value_name = "FILE", help_heading = "Stores", value_parser = crate::options::file())]
    ca_file: Vec<PathBuf>,
}

fn parse_memory(text: &str) -> Result<u64, String> {
    parse_size(text)
        .and_then(|size| if (16 * MIB..1 << 44).contains(&size) { Ok(size) } else { Err("give at least 16MiB".into()) })
}

impl LimitArgs {
    /// A limit on the command line is the user's latest word, and so outranks an earlier `cartage throttle`.
    pub fn withdraw_throttles(&self, control: &mut job::Control) {
        control.bwlimit.take_if(|_| self.bwlimit.is_some());
        control.max_rate.take_if(|_| self.max_rate.is_some());
    }

    pub fn trusting_also(mut self, other: &Self) -> Self {
        self.ca_file.extend_from_slice(&other.ca_file);
        self
    }

    /// `outer` is a worker's own cap.
    pub fn pacer(&self, direction: Direction, outer: Option<Arc<Pacer>>, output: &Output) -> Arc<Pacer> {
        let bandwidth = self.bwlimit.clone().unwrap_or_default();
        let limits = Limits {
            max_concurrency: self.concurrency.into(),
            bandwidth,
            direction,
            requests_per_second: self.max_rate,
            budget_bytes: self.max_bytes,
            outer,
        };
        let output = output.clone();
        Pacer::new(limits, move |message| output.log(&format!("warning: {message}")))
    }

    /// For the job's own folder, which no limit of the user's should hold up.
    pub fn unpaced_context(&self) -> Context {
        let mut context = Context::default();
        context.retry = Retry { retries: self.retries };
        context.transport = Settings {
            connect_timeout: self.connect_timeout,
            stall_timeout: self.stall_timeout,
            min_bytes_per_second: self.min_speed.unwrap_or(context.transport.min_bytes_per_second),
            ca_files: self.ca_file.clone(),
        };
        context
    }

    pub fn context(&self, pacer: &Arc<Pacer>) -> Context {
        let mut context = self.unpaced_context();
        context.observer = pacer.clone();
        context
    }
}
