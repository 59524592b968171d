//! Steering a job from another terminal or machine.

use job::{Control, pace::Bandwidth};
use objects::plan::Plan;
use serde_json::json;
use store::{Error, Result};

use crate::{
    Subcommand,
    job_folders::{Found, JobArgs},
    output::{Exit, Output},
    replay,
};

#[derive(clap::Args)]
pub struct ThrottleArgs {
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    limits: Throttles,
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Throttles {
    /// Bytes a second, as rclone writes it, or `off`
    #[arg(long, value_name = "RATE", value_parser = |text: &str| text.parse::<Bandwidth>().map(|_| text.to_owned()))]
    bwlimit: Option<String>,
    /// Requests a second, or `off`
    #[arg(long, value_name = "N", value_parser = |text: &str| if matches!(text, "off" | "0") { Ok(0.0) } else { crate::options::parse_rate(text) })]
    max_rate: Option<f64>,
}

async fn steer(
    args: &JobArgs,
    job: &Found,
    done: &str,
    output: &Output,
    change: impl Fn(&mut Control),
) -> Result<Exit> {
    let control = Control::update(&*job.folder, change).await?;
    let (name, runner) = (args.job.to_string(), &job.status.runner);
    match output.json {
        true => output.result(json!({
            "type": "summary", "job": name, "items": 0, "outcomes": {}, "runner": runner,
            "paused": control.paused, "stop": control.stop, "bwlimit": control.bwlimit, "max_rate": control.max_rate,
        })),
        false => {
            output.result(format_args!("{name}: {done}{}", if runner.is_none() { " (it is not running)" } else { "" }))
        }
    }
    Ok(Exit::Done)
}

pub async fn pause(args: JobArgs, output: &Output) -> Result<Exit> {
    steer(&args, &args.open().await?, "paused", output, |control| control.paused = true).await
}

pub async fn stop(args: JobArgs, output: &Output) -> Result<Exit> {
    let job = args.open().await?;
    steer(&args, &job, if job.status.runner.is_some() { "stopping" } else { "nothing to stop" }, output, |control| {
        (control.stop, control.paused) = (job.status.runner.is_some(), false)
    })
    .await
}

pub async fn throttle(ThrottleArgs { job, limits }: ThrottleArgs, output: &Output) -> Result<Exit> {
    let change = |control: &mut Control| {
        control.bwlimit = limits.bwlimit.clone().or(control.bwlimit.take());
        control.max_rate = limits.max_rate.or(control.max_rate);
    };
    steer(&job, &job.open().await?, "throttled", output, change).await
}

/// A job that has stopped goes on in this process.
pub async fn resume(args: JobArgs, output: &Output) -> Result<Exit> {
    let job = args.open().await?;
    let waves = Plan::read(&*job.folder).await?.map_or(0, |plan| plan.waves.len());
    let has_waves_left = job.status.pass > 0 && Plan::waves_done(&*job.folder).await?.len() < waves;
    let is_planned = job.status.pass == 0 && waves > 0;
    if job.status.runner.is_some() || is_planned || job.status.finished && !has_waves_left {
        let done = if job.status.runner.is_some() { "resumed" } else { "nothing to resume" };
        return steer(&args, &job, done, output, |control| control.paused = false).await;
    }
    run_again(job, output).await
}

pub async fn retry(args: JobArgs, output: &Output) -> Result<Exit> {
    let job = args.open().await?;
    match &job.status.runner {
        Some(runner) => {
            Err(Error::failed(format!("the job is being run by {runner}")).hint("wait for it to end, or stop it"))
        }
        None if job.status.pass > 0 => run_again(job, output).await,
        None => steer(&args, &job, "nothing to retry", output, |_| {}).await,
    }
}

async fn run_again(job: Found, output: &Output) -> Result<Exit> {
    let command: Subcommand = replay::last_command(&job.status, job.location)?;
    Control::update(&*job.folder, |control| control.paused = false).await?;
    Box::pin(command.run(output)).await
}
