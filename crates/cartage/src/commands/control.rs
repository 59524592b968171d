//! Steering a job from another terminal or machine.

use job::{Control, pace::Bandwidth};
use objects::plan::Plan;
use serde_json::json;
use store::{Error, Result};

use crate::{
    fleet::Role,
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
    /// Requests a second, or for tables rows, or `off`
    #[arg(long, value_name = "N", value_parser = job::pace::parse_max_rate)]
    max_rate: Option<f64>,
}

async fn steer(
    args: &JobArgs,
    job: &Found,
    done: &str,
    output: &Output,
    change: impl Fn(&mut Control),
) -> Result<Exit> {
    show(args, job, done, &Control::update(&*job.status.folder, change).await?, output)
}

fn show(args: &JobArgs, job: &Found, done: &str, control: &Control, output: &Output) -> Result<Exit> {
    let (name, runner) = (args.job.to_string(), &job.status.runner);
    match output.json {
        true => output.result(json!({
            "type": "summary", "job": name, "items": 0, "outcomes": {}, "runner": runner,
            "paused": control.paused, "stop": control.stop, "bwlimit": control.bwlimit, "max_rate": control.max_rate,
        })),
        false => output.result(format_args!(
            "{name}: {done}{}",
            if job.status.standing().is_active() { "" } else { " (it is not running)" }
        )),
    }
    Ok(Exit::Done)
}

pub async fn pause(args: JobArgs, output: &Output) -> Result<Exit> {
    steer(&args, &args.open().await?, "paused", output, |control| control.paused = true).await
}

pub async fn stop(args: JobArgs, output: &Output) -> Result<Exit> {
    let job = args.open().await?;
    let done = if job.status.standing().is_active() { "stopping" } else { "nothing to stop" };
    show(&args, &job, done, &job.status.stop().await?, output)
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
    let (status, is_active) = (&job.status, job.status.standing().is_active());
    let waves = Plan::read(&*status.folder).await?.map_or(0, |plan| plan.waves.len());
    let has_waves_left = status.pass() > 0 && Plan::waves_done(&*status.folder).await?.len() < waves;
    let is_planned = status.pass() == 0 && waves > 0;
    if is_active || is_planned || status.is_finished() && !has_waves_left {
        let done = if is_active { "resumed" } else { "nothing to resume" };
        return steer(&args, &job, done, output, |control| control.paused = false).await;
    }
    run_again(job, output).await
}

pub async fn retry(args: JobArgs, output: &Output) -> Result<Exit> {
    let job = args.open().await?;
    match job.status.holder() {
        Some(runner) => {
            Err(Error::failed(format!("the job is being run by {runner}")).hint("wait for it to end, or stop it"))
        }
        None if job.status.pass() > 0 => run_again(job, output).await,
        None => steer(&args, &job, "nothing to retry", output, |_| {}).await,
    }
}

async fn run_again(Found { location, status }: Found, output: &Output) -> Result<Exit> {
    let command = replay::command_for(status.command.as_ref(), location, Role::User)?;
    Control::update(&*status.folder, |control| control.paused = false).await?;
    Box::pin(command.run(output)).await
}
