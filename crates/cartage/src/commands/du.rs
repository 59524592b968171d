use std::collections::BTreeMap;

use futures_util::TryStreamExt;
use job::{
    Amount,
    units::{show_bytes, show_count},
};
use serde_json::json;
use store::{Obstacle, Result};

use super::subject::{Subject, Tally};
use crate::output::{Exit, Output, printable, show_amount};

const MAX_GROUPS: usize = 1_000_000;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Grouping {
    Folder,
    Class,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    subject: Subject,
    /// Also give a line to each folder of the top level, or to each storage class
    #[arg(long, value_name = "WHAT", help_heading = "Output")]
    by: Option<Grouping>,
}

pub async fn run(args: Args, output: &Output) -> Result<Exit> {
    let (opened, mut tally, mut groups) =
        (args.subject.open(output).await?, Tally::new(output), BTreeMap::<String, Amount>::new());
    let mut entries = opened.entries(false);
    while let Some(entry) = entries.try_next().await? {
        if entry.key.is_empty() || matches!(entry.obstacle, Some(Obstacle::NotData(_))) || !tally.add_listed(&entry) {
            continue;
        }
        let name = match args.by {
            None => continue,
            Some(Grouping::Folder) => entry.key.find('/').map_or(".", |slash| &entry.key[..=slash]),
            Some(Grouping::Class) => Some(&*entry.class).filter(|class| !class.is_empty()).unwrap_or("STANDARD"),
        };
        let name = if groups.len() < MAX_GROUPS || groups.contains_key(name) { name } else { "(others)" };
        *groups.entry(name.into()).or_default() += Amount { items: 1, bytes: entry.size.unwrap_or_default() };
    }
    for (name, Amount { items, bytes }) in groups {
        match output.json {
            true => output.result(json!({ "type": "group", "name": name, "items": items, "bytes": bytes })),
            false => output.result(format_args!(
                "{:>10}  {:>14}  {}",
                show_bytes(bytes),
                show_count(items),
                printable(&name)
            )),
        }
    }
    if !output.json {
        output.result(format_args!("{} ({} bytes)", show_amount(tally.good), tally.good.bytes));
    }
    Ok(tally.finish("listed", None))
}
