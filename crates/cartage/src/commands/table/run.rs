//! `copy` and `diff`.

use std::time::Duration;

use endpoint::DatabaseUrl;
use job::{Job, Spec, Standing, Status, pace::Direction};
use serde_json::json;
use store::Result;
use tables::{CopyOptions, Mend, Purpose, Route, TableJob};

use super::{
    args::{CopyArgs, DiffArgs, TableArgs},
    places::Address,
    results,
};
use crate::{
    fleet::Role,
    output::{Exit, Output, printable},
    progress, replay,
    running::Running,
    session::{self, Session},
};

impl CopyArgs {
    pub async fn open(&self) -> Result<(Route, Purpose, Spec)> {
        let (tables, is_reverse) = (&self.tables, self.tables.reversed > 0);
        let route = tables.route(true).await?;
        let exports = match self.from_export.clone().filter(|_| !is_reverse) {
            Some(location) => Address::Files(location).open(&tables.accesses()?.0, false).await?,
            None => Vec::new(),
        };
        let flags = [
            ("--follow".into(), self.follow),
            ("--ignore-deletes".into(), self.ignore_deletes && !is_reverse),
            (
                format!("--format={}", self.format.ending()),
                route.target.dump().is_some_and(|dump| dump.file_format().is_none()),
            ),
            // A follower goes over a table again when its rules change.
            (format!("--mapping={}", route.mapping.digest()), tables.mapping.is_some() && !self.follow),
        ];
        let spec = tables.spec(
            "copy",
            &route,
            flags.into_iter().chain(exports.iter().map(|export| (format!("--from-export={}", export.name()), true))),
        );
        let options = CopyOptions {
            overwrite: self.overwrite,
            follow: self.follow,
            ignore_deletes: self.ignore_deletes && !is_reverse,
            is_reverse,
            exports,
            format: self.format,
            is_spread: tables.session.run.cluster.is_some(),
        };
        Ok((route, Purpose::Copy(options), spec))
    }
}

pub async fn copy(args: CopyArgs, output: &Output) -> Result<Exit> {
    run(&args.tables, args.open().await?, args.dry_run, output).await
}

pub async fn diff(DiffArgs { repair, delete, tables }: DiffArgs, output: &Output) -> Result<Exit> {
    let route = tables.route(false).await?;
    let flags = [
        ("--repair".into(), repair),
        ("--delete".into(), delete),
        (format!("--mapping={}", route.mapping.digest()), tables.mapping.is_some()),
    ];
    let mend = if delete {
        Mend::RowsAndExtras
    } else if repair {
        Mend::Rows
    } else {
        Mend::Nothing
    };
    let spec = tables.spec("diff", &route, flags);
    run(&tables, (route, Purpose::Diff(mend), spec), false, output).await
}

async fn run(
    args: &TableArgs,
    (tables, purpose, spec): (Route, Purpose, Spec),
    is_dry: bool,
    output: &Output,
) -> Result<Exit> {
    let (session, is_diff) =
        (Session::new(&args.session, Direction::Both, output)?, matches!(purpose, Purpose::Diff(_)));
    let open = async || {
        let route = session.locate(spec.clone()).await?;
        let work =
            TableJob::new(tables.clone(), purpose.clone(), args.tuning()?, route.folder.clone(), session.pacer.clone());
        Result::<_>::Ok((route, work))
    };
    let ((mut route, mut work), mut command) = (open().await?, replay::this_command([]).map(without_passwords));
    if matches!(args.session.run.role, Role::User)
        && !is_dry
        && let Some(status) = outdated(&route, &work).await?
    {
        output.note("The files have changed since the job failed, so it starts over.");
        let job = Job::open(route.folder.clone(), status.spec).await?;
        work.abandon(false).await?;
        job.remove().await?;
        ((route, work), command) = (open().await?, command.or(status.command));
    }
    route.command = command;
    if is_dry {
        return dry_run(&work, output).await;
    }
    if let Role::Work(order) = &args.session.run.role {
        return order.fill(&session, &route, work);
    }
    let has_password = |address: &Address| matches!(address, Address::Sql(url) if url.has_password());
    if args.endpoints.iter().any(has_password) && (work.is_following() || args.session.run.cluster.is_some()) {
        output.note("warning: a password in a URL is not stored, so workers, `resume` and `table cutover` need it in a variable or a password file");
    }
    if let Some(exit) = session.submit(&route, false, args.folders()).await? {
        return Ok(exit);
    }
    let mut running = Running::open(&session, &route, false).await?;
    let announce = async {
        while !super::is_begun(&*route.folder).await {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        output
            .note(&format!("following until `cartage table cutover {0}`, or `cartage table abandon {0}`", route.name));
        std::future::pending().await
    };
    let is_announced = work.is_following() && !output.quiet;
    let (options, progress) = (running.options.clone(), running.options.progress.clone());
    let run = progress::show_while(output, || progress.read(), running.job.run(work, options));
    let conclusion = match tokio::select! { report = run => report, never = announce, if is_announced => never } {
        Ok(report) => results::conclude(&running.job, &route.name, report, is_diff, output).await,
        Err(error) => Err(error),
    };
    running.finish(conclusion).await
}

/// The job, if it failed on files that have been mended since. To resume it would only read the old versions again.
async fn outdated(route: &session::Route, work: &TableJob) -> Result<Option<Status>> {
    let has_failed = |status: &Status| {
        status.spec == route.spec && status.standing() == Standing::Stopped && status.control.error.is_some()
    };
    match Status::read(route.folder.clone()).await?.filter(has_failed) {
        Some(status) if work.is_outdated().await? => Ok(Some(status)),
        _ => Ok(None),
    }
}

fn without_passwords(mut command: job::Command) -> job::Command {
    for argument in &mut command.arguments {
        let start = if argument.starts_with("--") { argument.find('=').map_or(0, |at| at + 1) } else { 0 };
        if let Ok(url) = argument[start..].parse::<DatabaseUrl>() {
            argument.replace_range(start.., &url.to_string());
        }
    }
    command
}

async fn dry_run(work: &TableJob, output: &Output) -> Result<Exit> {
    let plan = work.survey().await?;
    for (source, target, statements) in plan.outline() {
        match output.json {
            true => {
                output.result(json!({ "type": "table", "table": source, "target": target, "statements": statements }))
            }
            false => {
                output.result(printable(&format!("would copy {source} to {target}")));
                statements
                    .iter()
                    .for_each(|statement| output.result(printable(&format!("  {}", statement.trim_end()))));
            }
        }
    }
    results::print_remarks(&plan.remarks, output);
    output.summary("dry run, nothing changed", &Default::default(), json!({ "state": "finished", "dry_run": true }));
    Ok(Exit::Done)
}
