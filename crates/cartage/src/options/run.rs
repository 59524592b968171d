use std::{net::SocketAddr, time::Duration};

use store::Time;

use crate::{
    fleet::{AddressParser, Role},
    units::{parse_deadline, parse_duration},
};

/// Where a job runs, and how it is watched.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Job")]
pub struct RunArgs {
    /// Run it on the workers of this Temporal cluster: temporal://HOST:PORT/NAMESPACE, or temporals:// for TLS
    #[arg(long, value_name = "URL", value_parser = AddressParser, conflicts_with = "max_bytes")]
    pub cluster: Option<String>,
    /// Exit once the cluster has the job; `cartage attach` follows it
    #[arg(long, requires = "cluster")]
    pub detach: bool,
    /// How long a worker may be silent before its work goes to another
    #[arg(long, value_name = "TIME", default_value = "30s", requires = "cluster", value_parser = parse_patience)]
    pub worker_timeout: Duration,
    /// When the job must be over: a date, or a time from now
    #[arg(long, value_name = "DATE", value_parser = parse_deadline)]
    pub deadline: Option<Time>,
    /// Serve the job's Prometheus metrics at this address
    #[arg(long, value_name = "ADDR", value_parser = web::parse_address)]
    pub metrics_addr: Option<SocketAddr>,
    #[arg(skip)]
    pub role: Role,
}

fn parse_patience(text: &str) -> Result<Duration, String> {
    parse_duration(text)
        .and_then(|time| if (3..=3600).contains(&time.as_secs()) { Ok(time) } else { Err("give from 3s to 1h".into()) })
}
