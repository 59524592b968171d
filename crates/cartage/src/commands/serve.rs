use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use dashboard::{Board, Registry, Webhook};
use futures_util::future::OptionFuture;
use objects::Access;
use serde_json::json;
use store::{Context, Error, Location, Result};
use tokio_util::sync::CancellationToken;
use web::{Guard, Server, Token};

use crate::{
    job_folders,
    monitoring::{Jobs, Shelf},
    options::{JobStoreArgs, LocationParser},
    output::{Exit, Output},
    running::watch_signals,
};

#[derive(clap::Args)]
#[command(
    after_help = "CARTAGE_TOKEN sets the token, which is otherwise new each time. CARTAGE_WEBHOOK_URL hears of alerts and of jobs that end."
)]
pub struct Args {
    /// A job, or a folder or prefix that holds jobs [default: those of `cartage jobs`]
    #[arg(value_name = "LOCATION", value_parser = LocationParser)]
    locations: Vec<Location>,
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8470", value_parser = web::parse_address)]
    listen: SocketAddr,
    /// A name by which browsers reach it, beside addresses and localhost
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// Serve HTTPS with the certificates in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Their private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Also trust the certificate authorities in this PEM file, for the folders of jobs and the webhook
    #[arg(long, value_name = "FILE")]
    ca_file: Vec<PathBuf>,
    #[command(flatten)]
    job_store: JobStoreArgs,
}

pub async fn run(args: Args, output: &Output) -> Result<Exit> {
    let mut context = Context::default();
    context.transport.ca_files.clone_from(&args.ca_file);
    let (webhook, given) = (Webhook::from_environment(&context.transport)?, Token::from_environment()?);
    let jobs = Arc::new(open_shelves(&args, context).await?);
    // A mistyped bucket should show now.
    jobs.folders().await?;
    let server = Server::bind(args.listen, args.tls_cert.as_deref().zip(args.tls_key.as_deref())).await?;
    if !server.has_tls() && !server.address.ip().is_loopback() {
        output.note("warning: the token crosses the network in the clear; pass --tls-cert and --tls-key, or put a proxy with TLS in front");
    }
    // A token of the user's own is theirs to keep, and is never printed.
    let (is_own, token) = (given.is_some(), given.map_or_else(Token::generate, Ok)?);
    let url = if is_own { format!("{}/", server.url()) } else { format!("{}/?token={}", server.url(), token.reveal()) };
    output.result(if output.json { json!({ "type": "listening", "url": url }).to_string() } else { url });
    output.flush();
    let (board, shutdown) = (Board::new(jobs), CancellationToken::new());
    watch_signals(shutdown.clone())?;
    let routes = Guard::new(&server, Some(token), Some(args.allow_host)).protect(dashboard::routes(board.clone()));
    let watching = webhook.map(|webhook| webhook.watch(board, |error| output.log(&format!("warning: {error}"))));
    tokio::select! {
        () = server.run(routes, shutdown) => {}
        Some(never) = OptionFuture::from(watching) => match never {},
    }
    if output.json {
        output.result(json!({ "type": "summary", "items": 0, "outcomes": {} }));
    }
    Ok(Exit::Done)
}

async fn open_shelves(args: &Args, context: Context) -> Result<Jobs> {
    let (access, mut shelves) = (args.job_store.access(context, &Access::default()), Vec::new());
    let usual =
        args.locations.is_empty().then(|| job_folders::create_home().and_then(|()| job_folders::home())).transpose()?;
    for given in args.locations.iter().cloned().chain(usual.map(Location::Local)) {
        let location = job_folders::absolute(job_folders::find(&given))?;
        if let Location::Local(path) = &location {
            std::fs::read_dir(path)
                .map_err(|error| Error::from(error).at(&given).hint("name a job, or a folder that holds jobs"))?;
        }
        shelves.push(Shelf { location: location.to_string(), store: access.open(&location).await? });
    }
    Ok(Jobs { shelves, reach: args.job_store.arguments() })
}
