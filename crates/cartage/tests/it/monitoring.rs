//! Metrics and the webhook.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU8, Ordering::SeqCst},
    },
    time::Duration,
};

use serde_json::Value;
use testkit::{
    MIB,
    http::{Request, Response, Server, send},
};

use crate::{dashboard::*, fleet::*, world::*};

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    words.filter(|word| word.starts_with("cartage_job_") || word.starts_with("cartage_worker_")).collect()
}

#[test]
fn a_running_job_serves_every_metric_that_the_rules_the_panels_and_the_manual_name() {
    let world = World::new();
    write_files(&world, "src", 400, MIB / 16);
    world.run("plan src dst --job job --wave-objects 200 --deadline 1h").exits(0);
    let running = world.start("copy --plan job --bwlimit 512k --metrics-addr 127.0.0.1:0");
    wait_until(|| running.has_said("/metrics"));
    let url =
        running.stderr().split_whitespace().find_map(|word| word.strip_suffix("/metrics").map(String::from)).unwrap();
    let mut page = String::new();
    wait_until(|| {
        page = send(&url, &Request::new("GET", "/metrics")).text();
        page.contains("\ncartage_job_workers_needed{") && page.contains("\ncartage_job_items{")
    });
    for line in [
        r#"cartage_job_state{name="job",state="running"} 1"#,
        r#"cartage_job_found_items{name="job"} 400"#,
        r#"cartage_job_waves{name="job"} 2"#,
    ] {
        assert!(page.contains(line), "no {line} in {page}");
    }
    let samples = page.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n");
    let read = |file| std::fs::read_to_string(repository().join(file)).unwrap();
    for file in ["deploy/monitoring/alerts.yml", "deploy/monitoring/grafana-dashboard.json"] {
        assert!(metric_names(&read(file)).is_subset(&metric_names(&samples)), "{file}");
    }
    // Some have a value only for a job that follows a database.
    assert_eq!(metric_names(&read("docs/monitoring.md")), metric_names(&page));
}

#[test]
fn the_webhook_hears_once_of_each_ending_and_alert_and_its_url_stays_secret() {
    let world = World::new();
    let (received, outage) = (Arc::new(Mutex::new(Vec::<Value>::new())), AtomicU8::new(0));
    let inbox = received.clone();
    let hook = Server::start(move |request| {
        let is_down = outage.fetch_add(1, SeqCst) < 4;
        inbox.lock().unwrap().extend((!is_down).then(|| serde_json::from_slice(&request.body).unwrap()));
        Response::new(if is_down { 503 } else { 200 }, "")
    });
    write_files(&world, "src", 120, 10);
    world.run("copy src dst --job jobs/old").exits(0);
    std::thread::sleep(Duration::from_secs(1));
    let dashboard = Dashboard::start(
        &world,
        "jobs",
        &[("CARTAGE_TOKEN", TOKEN), ("CARTAGE_WEBHOOK_URL", &format!("{}/hook-secret", hook.url))],
    );

    world.write("dst/0/0", "other text");
    Run::of(world.command("verify src dst --job").arg("jobs/\"odd\" <name>")).gives(1, "different=1 same=119");
    let site = Server::start(|request| Response::new(if request.path().ends_with("00") { 404 } else { 200 }, "x"));
    world.write("urls", (0..=200).map(|n| format!("{}/{n:03}\n", site.url)).collect::<String>());
    world.run("copy --from-list urls fetched --job jobs/failing").gives(1, "failed=3 unverified=198");
    wait_until(|| received.lock().unwrap().len() >= 4);
    std::thread::sleep(Duration::from_secs(3));
    let events = received.lock().unwrap().clone();
    let mut heard: Vec<_> = events
        .iter()
        .map(|event| format!("{} {}", event["job"].as_str().unwrap(), event["event"].as_str().unwrap()))
        .collect();
    heard.sort();
    assert_eq!(
        heard,
        ["\"odd\" <name> checksum-mismatch", "\"odd\" <name> finished", "failing failure-rate", "failing finished"]
    );
    assert!(events.iter().all(|event| !event["text"].as_str().unwrap().contains('<')));

    assert!(dashboard.get("/metrics").text().contains(r#"cartage_job_checksum_mismatches{name="\"odd\" <name>"} 1"#));
    dashboard.server.interrupt().exits(0).says("cannot call the webhook").hides("hook-secret");
}
