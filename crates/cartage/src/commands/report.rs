use std::{io::IsTerminal, path::PathBuf};

use dashboard::Evidence;
use objects::COLUMNS;
use serde_json::json;
use store::{Error, Result};

use crate::{
    job_folders::JobArgs,
    monitoring::Jobs,
    output::{Exit, Output},
};

const EVIDENCE: Evidence = Evidence {
    columns: COLUMNS,
    proofs: &[("source_proof", "Source to cartage"), ("target_proof", "cartage to target")],
    unproven: &["unverified", "skipped", "waiting", "gone"],
    glossary: &[
        ("copied", "This job wrote it, and proved both links."),
        ("present", "It was in the target already, and was shown to be the same as the source."),
        ("released", "It was copied with proof, and its source was then deleted."),
        ("same", "The source and the target were shown to hold the same bytes."),
        ("unverified", "It was copied, but the source offered nothing to check it against."),
        ("skipped", "It was left out, for the reason in its receipt."),
        ("deleted", "It was only in the target, and was deleted there."),
        ("unchanged", "The file stayed as it was while it was read."),
        ("md5", "The bytes matched the MD5 that the store holds."),
        ("crc32c", "The bytes matched the CRC32C that the store holds."),
        ("declared-", "The bytes matched a checksum that was given for them."),
        ("checked-", "The target checked our checksum before it committed."),
        ("server-copy-", "The store copied it, and the copy has the source's checksum."),
        ("read-back", "The copy was read back and compared."),
        ("synced", "The file was synced to its disk, and then renamed."),
    ],
};

const TABLE_EVIDENCE: Evidence = Evidence {
    columns: super::table::COLUMNS,
    proofs: &[],
    unproven: &["copied", "applied", "repaired", "changing", "skipped"],
    glossary: &[
        ("copied", "The target committed the row. It was not read back: a diff does that."),
        ("applied", "A change to the source was committed in the target."),
        ("repaired", "The row differed, and was written again."),
        ("present", "The target had the row already, with the same values."),
        ("same", "Both sides were read, and had the same values."),
        ("changing", "Both sides kept changing while the row was compared."),
        ("skipped", "The mapping's filter left it out."),
        ("deleted", "The source does not have the row, and it was deleted in the target."),
    ],
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
    /// Write it here [default: standard output, or cartage-report.html on a terminal and with --json]
    #[arg(long, short, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,
}

pub async fn run(args: Args, output: &Output) -> Result<Exit> {
    let (status, name, scratch) = (args.job.open().await?.status, args.job.job.to_string(), tempfile::tempdir()?);
    let evidence = if crate::vocabulary::is_of_tables(&status.spec) { &TABLE_EVIDENCE } else { &EVIDENCE };
    let (page, totals) = dashboard::report(&name, &status, &Jobs::default(), evidence, scratch.path()).await?;
    let usual = (output.json || std::io::stdout().is_terminal()).then(|| "cartage-report.html".into());
    let Some(path) = args.output.or(usual) else {
        output.result(page);
        return Ok(Exit::Done);
    };
    std::fs::write(&path, page).map_err(|error| Error::from(error).at(path.display()))?;
    output.summary(
        &format!("wrote {}", path.display()),
        &totals,
        json!({ "job": name, "file": path.display().to_string() }),
    );
    Ok(Exit::Done)
}
