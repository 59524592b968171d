//! Posts an event when an alert begins, and when a job ends.

use std::{collections::HashMap, sync::Arc, time::Duration};

use http::{Request, header};
use job::{Standing, units::show_count};
use serde_json::{Value, json};
use store::{
    Error, Result, Retry,
    transport::{Body, Patience, Reach, Settings, Transport},
};
use url::Url;

use crate::{Board, summary::Summary};

const VARIABLE: &str = "CARTAGE_WEBHOOK_URL";
const LOOK_INTERVAL: Duration = Duration::from_secs(2);

pub struct Webhook {
    /// Such a URL is a secret.
    url: Url,
    transport: Transport,
}

impl Webhook {
    pub fn from_environment(settings: &Settings) -> Result<Option<Self>> {
        let Some(text) = std::env::var(VARIABLE).ok().filter(|text| !text.trim().is_empty()) else { return Ok(None) };
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
        };
        let url = Url::parse(text.trim()).ok().filter(is_plain);
        let url = url.ok_or_else(|| {
            Error::usage(format!("{VARIABLE} must be an http or https URL, with no user or password"))
        })?;
        Ok(Some(Self { url, transport: Transport::new(settings, Reach::NoLinkLocal) }))
    }

    /// An event that could not be delivered is sent again at the next look, if it still holds.
    pub async fn watch(self, board: Arc<Board>, warn: impl Fn(&Error)) -> std::convert::Infallible {
        let (started, mut memories) = (jiff::Timestamp::now().as_second(), HashMap::<String, Memory>::new());
        loop {
            let look = async {
                let jobs = board.all().await?;
                memories.retain(|name, _| jobs.iter().any(|(known, _)| known == name));
                for job in jobs.iter().filter_map(|(_, job)| job.as_ref().ok()) {
                    let memory = memories.entry(job.name.clone()).or_insert_with(|| Memory::new(job, started));
                    for (event, message) in memory.news(job) {
                        self.post(&describe(job, event, &message))
                            .await
                            .map_err(|error| error.at("cannot call the webhook"))?;
                        memory.told(job, event);
                    }
                }
                Result::<()>::Ok(())
            };
            look.await.err().iter().for_each(&warn);
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }

    async fn post(&self, event: &Value) -> Result<()> {
        let attempt = || async {
            let request = Request::post(self.url.as_str()).header(header::CONTENT_TYPE, "application/json");
            let request = request
                .body(Body::chunks(&[event.to_string().into()]))
                .map_err(|_| Error::failed("its URL is not valid"))?;
            let status = self.transport.send(request, Patience::Usual).await?.status;
            if status.is_success() { Ok(()) } else { Err(Error::transient(format!("it answered {status}"))) }
        };
        Retry { retries: 3 }.run(attempt).await
    }
}

/// What has been seen and said of one job.
struct Memory {
    /// Since when each alert has held, and whether it has been told.
    alerts: HashMap<&'static str, (i64, bool)>,
    /// The pass and the time of the last ending that needs no telling.
    ending: Option<(u32, Option<i64>)>,
}

impl Memory {
    /// A job that had ended before we began to watch is old news.
    fn new(job: &Summary, started: i64) -> Self {
        let is_old = !job.standing.is_active() && job.updated < Some(started);
        let alerts = job.alerts().into_iter().filter(|_| is_old).map(|alert| (alert.name, (job.now, true))).collect();
        Self { alerts, ending: is_old.then_some((job.pass, job.updated)) }
    }

    fn news(&mut self, job: &Summary) -> Vec<(&'static str, String)> {
        let alerts = job.alerts();
        self.alerts.retain(|name, _| alerts.iter().any(|alert| alert.name == *name));
        let mut news = Vec::new();
        for alert in alerts {
            let (since, is_told) = *self.alerts.entry(alert.name).or_insert((job.now, false));
            news.extend((!is_told && job.now - since >= alert.hold_seconds).then_some((alert.name, alert.message)));
        }
        if matches!(job.standing, Standing::Finished | Standing::Stopped)
            && self.ending != Some((job.pass, job.updated))
        {
            let (state, done, problems) =
                (job.standing.name(), show_count(job.reading.done.items), show_count(job.problems()));
            news.push((state, format!("It has {state}. Items done: {done}. With problems: {problems}.")));
        }
        news
    }

    fn told(&mut self, job: &Summary, event: &str) {
        match self.alerts.get_mut(event) {
            Some((_, is_told)) => *is_told = true,
            None => self.ending = Some((job.pass, job.updated)),
        }
    }
}

/// `text` is for chat services, which would take `<` for the start of a mention or a link.
fn describe(job: &Summary, event: &str, message: &str) -> Value {
    let text =
        format!("cartage, {}: {message}", job.name).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let outcomes: Value = job.totals.outcomes.iter().map(|(outcome, amount)| (outcome.clone(), amount.items)).collect();
    json!({
        "format": 1, "event": event, "job": job.name, "state": job.standing.name(), "message": message,
        "text": text,
        "time": jiff::Timestamp::from_second(job.now).unwrap_or_default().to_string(),
        "items": job.reading.done.items, "bytes": job.reading.done.bytes, "problems": job.problems(), "outcomes": outcomes,
    })
}

#[cfg(test)]
mod tests {
    use job::{Reading, Spec};

    use super::*;

    fn running_at(now: i64) -> Summary {
        Summary {
            name: "job".into(),
            spec: Spec { kind: "copy".into(), sources: Vec::new(), target: String::new(), selection: Vec::new() },
            standing: Standing::Running,
            control: Default::default(),
            holder: None,
            pass: 1,
            totals: Default::default(),
            covers_waves: false,
            problem_outcomes: Vec::new(),
            mismatches: 0,
            lag: None,
            reading: Reading::default(),
            waves: [].into(),
            timeline: Default::default(),
            workers: Vec::new(),
            now,
            updated: Some(now),
            advanced: now,
            finish: None,
        }
    }

    /// The times at which something is told, with a look each minute for a quarter of an hour.
    fn told(change: impl Fn(&mut Summary)) -> Vec<(i64, &'static str)> {
        let (mut memory, mut told) = (Memory::new(&running_at(0), 0), Vec::new());
        for now in (0..=900).step_by(60) {
            let mut job = running_at(now);
            change(&mut job);
            for (event, _) in memory.news(&job) {
                memory.told(&job, event);
                told.push((now, event));
            }
        }
        told
    }

    #[test]
    fn each_alert_is_told_once_and_only_when_it_has_lasted() {
        assert_eq!(told(|_| {}), []);
        assert_eq!(told(|job| job.advanced = 0), [(660, "stalled")]);
        assert_eq!(told(|job| job.standing = Standing::Waiting), [(120, "missing-workers")]);
        assert_eq!(
            told(|job| job.standing = if job.now % 180 == 0 { Standing::Running } else { Standing::Waiting }),
            []
        );
        assert_eq!(
            told(|job| (job.control.deadline, job.finish) = (Some(5000), Some(6000))),
            [(300, "deadline-at-risk")]
        );
        assert_eq!(told(|job| (job.control.deadline, job.finish) = (Some(5000), Some(4000))), []);
    }

    #[test]
    fn a_job_that_is_three_times_too_slow_needs_three_times_the_workers() {
        let mut job = running_at(100);
        (job.control.deadline, job.finish) = (Some(1100), Some(3100));
        assert_eq!(job.workers_needed(), Some(3));
    }
}
