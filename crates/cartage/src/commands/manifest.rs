use futures_util::TryStreamExt;
use objects::{COLUMNS, manifest_line};
use serde_json::json;
use store::{Result, checksum::Algorithm};

use crate::{
    job_folders::JobArgs,
    options::parse_hash,
    output::{Exit, Output},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
    /// md5 or sha256, as the copy's --hash recorded it
    #[arg(long, value_name = "NAME", value_parser = parse_hash)]
    hash: Algorithm,
}

pub async fn run(args: Args, output: &Output) -> Result<Exit> {
    let scratch = tempfile::tempdir()?;
    let status = args.job.open().await?.status;
    if crate::vocabulary::is_of_tables(&status.spec) {
        return Err(store::Error::usage("a job about tables has no hashes").hint("use `cartage table diff`"));
    }
    let receipts = status.latest_receipts(COLUMNS, scratch.path()).await?;
    let (mut all, mut listed, mut failed) = (receipts.all(), 0u64, 0u64);
    while let Some(receipt) = all.try_next().await? {
        match manifest_line(receipt, args.hash) {
            Some(Ok(line)) => {
                listed += 1;
                output.result(if output.json { json!({ "type": "manifest", "line": line }).to_string() } else { line });
            }
            Some(Err(error)) => {
                failed += 1;
                output.log(&format!("error: {error}"));
            }
            None => {}
        }
    }
    if output.json {
        output.result(json!({ "type": "summary", "job": args.job.job.to_string(), "items": listed + failed, "outcomes": { "listed": listed, "failed": failed } }));
    }
    Ok(if failed > 0 { Exit::Problems } else { Exit::Done })
}
