use std::{path::PathBuf, sync::Arc};

use job::pace::{Bandwidth, Limits, Pacer};
use serde_json::json;
use store::{Context, Result};
use tokio_util::sync::CancellationToken;

use crate::{
    fleet::{AddressParser, Hand, temporal},
    options::file,
    output::{Exit, Output},
    running::watch_signals,
};

#[derive(clap::Args)]
#[command(after_help = "Secrets come from the environment: TEMPORAL_API_KEY, TEMPORAL_TLS_SERVER_CA_CERT_PATH, \
                        TEMPORAL_TLS_CLIENT_CERT_PATH, TEMPORAL_TLS_CLIENT_KEY_PATH and TEMPORAL_TLS_SERVER_NAME.")]
pub struct Args {
    /// temporal://HOST:PORT/NAMESPACE, or temporals:// for TLS
    #[arg(long, value_name = "URL", value_parser = AddressParser)]
    cluster: String,
    /// What receipts and the dashboard call this worker [default: HOST:PID]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Also trust the certificate authorities in this PEM file, for the folders of jobs
    #[arg(long, value_name = "FILE", value_parser = file())]
    ca_file: Vec<PathBuf>,
    /// The most batches and listings at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..), help_heading = "Limits")]
    batches: u16,
    /// Bytes a second for this worker, over all its jobs, as rclone writes it
    #[arg(long, value_name = "RATE", help_heading = "Limits")]
    bwlimit: Option<Bandwidth>,
}

pub async fn run(args: Args, output: &Output) -> Result<Exit> {
    args.name.into_iter().for_each(job::name_this_worker);
    let draining = CancellationToken::new();
    watch_signals(draining.clone())?;
    let mut context = Context::default();
    context.transport.ca_files = args.ca_file;
    let cap = args.bwlimit.map(|bandwidth| Pacer::new(Limits { bandwidth, ..Limits::default() }, |_| {}));
    let hand = Arc::new(Hand { context, cap, output: output.clone() });
    if let Some(cluster) = draining.run_until_cancelled(temporal::connect(&args.cluster)).await.transpose()? {
        output.note(&format!("{} is working for {}", job::worker_name(), args.cluster));
        cluster.work(hand.clone(), hand, args.batches.into(), &draining).await?;
    }
    match output.json {
        true => output.result(json!({ "type": "summary", "worker": job::worker_name(), "items": 0, "outcomes": {} })),
        false => output.note("drained"),
    }
    Ok(Exit::Done)
}
