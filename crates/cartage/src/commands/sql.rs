use store::{Location, Result};

use crate::{
    options::{JobStoreArgs, LocationParser},
    output::{Exit, Output},
};

#[derive(clap::Args)]
#[command(after_help = "Any Parquet or CSV is a table too: select * from 's3://bucket/file.parquet'")]
pub struct Args {
    query: String,
    /// The job whose `plan` and `receipts` are tables
    #[arg(long, value_name = "JOB", value_parser = LocationParser)]
    job: Option<Location>,
    /// Write CSV with no apostrophe before text that a spreadsheet would run as a formula
    #[arg(long)]
    raw: bool,
    /// The endpoint of the files that the query names
    #[arg(long, value_name = "URL")]
    src_endpoint: Option<String>,
    /// The profile for those files
    #[arg(long, value_name = "NAME")]
    src_profile: Option<String>,
    /// Read those files without credentials
    #[arg(long, conflicts_with = "src_profile")]
    src_anonymous: bool,
    #[command(flatten)]
    job_store: JobStoreArgs,
}

#[cfg(not(feature = "sql"))]
pub async fn run(_: Args, _: &Output) -> Result<Exit> {
    Err(store::Error::usage("this cartage was built without SQL")
        .hint("build it with the feature `sql`, which is on by default"))
}

#[cfg(feature = "sql")]
pub async fn run(args: Args, output: &Output) -> Result<Exit> {
    use std::io::{IsTerminal, Write};

    use objects::{Access, plan::Plan};
    use sql::{Catalog, Format};

    let s3 = store::s3::Config {
        endpoint: args.src_endpoint,
        profile: args.src_profile,
        anonymous: args.src_anonymous,
        ..Default::default()
    };
    let (access, mut catalog, scratch) = (Access { s3, ..Access::default() }, Catalog::default(), tempfile::tempdir()?);
    for root in sql::buckets_in(&args.query) {
        catalog.buckets.push(access.open(&root).await?);
    }
    if let Some(location) = &args.job {
        let job = crate::job_folders::Found::open(location, &args.job_store, None).await?;
        for root in sql::buckets_in(&location.to_string()) {
            catalog.buckets.push(args.job_store.access(Default::default(), &Default::default()).open(&root).await?);
        }
        let receipts = job.status.latest_receipts(crate::vocabulary::columns(&job.status.spec), scratch.path()).await?;
        let plan = Plan::read(&*job.status.folder).await?;
        let planned = plan
            .iter()
            .flat_map(Plan::files)
            .map(|name| format!("{}{name}", job.status.folder.address().root))
            .collect();
        for (name, mut files, empty) in
            [("receipts", receipts.locations(), receipts.empty_file()?), ("plan", planned, Plan::empty_file()?)]
        {
            if files.is_empty() {
                files.push(scratch.path().join(format!("no-{name}.parquet")).to_string_lossy().into());
                std::fs::write(&files[0], empty)?;
            }
            catalog.tables.push((name.into(), files));
        }
    }
    let format = match (output.json, args.raw) {
        (true, _) => Format::Json,
        (_, true) => Format::RawCsv,
        _ if std::io::stdout().is_terminal() => Format::Table,
        _ => Format::Csv,
    };
    let mut stdout = std::io::BufWriter::new(std::io::stdout());
    let rows = sql::run(&args.query, catalog, format, &mut stdout).await?;
    stdout.flush()?;
    if output.json {
        output.result(serde_json::json!({ "type": "summary", "items": rows, "outcomes": { "rows": rows } }));
    }
    Ok(Exit::Done)
}
