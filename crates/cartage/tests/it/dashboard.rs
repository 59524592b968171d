//! The dashboard and the report in a real browser. `CARTAGE_TEST_SCREENSHOTS=FOLDER` keeps a picture of each page.

use testkit::{
    Authority, Browser, MIB,
    http::{Request, Response, send},
};

use crate::{fleet::*, world::*};

pub const TOKEN: &str = "a-token-for-the-tests";
const HOSTILE: &str = "<img src=x onerror=alert(1)>";

pub struct Dashboard {
    pub url: String,
    pub server: Running,
}

impl Dashboard {
    pub fn start(world: &World, options: &str, variables: &[(&str, &str)]) -> Self {
        let mut command = world.command(&format!("serve --listen 127.0.0.1:0 {options}"));
        let server = world.spawn(command.envs(variables.iter().copied()));
        wait_until(|| server.has_said("listening"));
        Self { url: server.first_line()["url"].as_str().unwrap().into(), server }
    }

    pub fn with_token(world: &World, options: &str) -> Self {
        Self::start(world, options, &[("CARTAGE_TOKEN", TOKEN)])
    }

    pub fn send(&self, request: Request) -> Response {
        send(self.url.trim_end_matches('/'), &request)
    }

    pub fn get(&self, target: &str) -> Response {
        self.send(Request::new("GET", target).with("authorization", &format!("Bearer {TOKEN}")))
    }
}

/// In light and dark and at a phone's width, nothing may reach past the side, and every control must have a name.
fn inspect(browser: &mut Browser, page: &str) {
    let mut backgrounds = Vec::new();
    for (look, width, is_dark) in [("dark", 1200, true), ("phone", 375, false), ("light", 1200, false)] {
        browser.emulate(width, is_dark);
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), width, "{page} at {width}");
        backgrounds.push(browser.evaluate("getComputedStyle(document.body).backgroundColor"));
        if let Some(folder) = std::env::var_os("CARTAGE_TEST_SCREENSHOTS") {
            testkit::write_tree(folder.as_ref(), [(format!("{page}-{look}.png"), browser.screenshot())]);
        }
    }
    assert_ne!(backgrounds[0], backgrounds[2]);
    let nameless = "[...document.querySelectorAll('a, button, input:not([type=hidden])')].filter(it => !(it.labels?.[0] ?? it).textContent.trim()).length";
    assert_eq!(browser.evaluate(nameless), 0, "{page}");
    assert_eq!(browser.evaluate("document.querySelectorAll('main img').length"), 0, "{page}");
    assert_eq!(browser.incidents, [""; 0], "{page}");
}

fn use_key(browser: &mut Browser, label: &str) {
    browser.tab_to(label);
    browser.enter();
}

fn wait_for_badge(browser: &mut Browser, state: &str) {
    browser.wait_for(&format!("document.querySelector('h1 + .badge').innerText === '{state}'"));
}

#[test]
#[cfg(feature = "cluster")]
fn a_cluster_job_is_watched_live_and_steered_from_the_keyboard() {
    let world = World::new();
    let fleet = Fleet::new(&world, &["worker-1", "worker-2", "worker-3"], "--bwlimit 1M --batches 1");
    let files = write_files(&world, "footage", 720, MIB / 8);
    world.run("plan footage archive --job jobs/footage --wave-size 15MiB --deadline 1h").exits(0);
    let (dashboard, mut browser) = (Dashboard::start(&world, "jobs", &[]), Browser::start());
    fleet.run("copy --plan jobs/footage --detach").exits(0);

    browser.open(&dashboard.url);
    assert_eq!(browser.evaluate("location.search"), "");
    use_key(&mut browser, "footage");
    browser.evaluate("window.isSamePage = true");
    browser.tab_to("Bytes a second");
    browser.type_text("2");
    browser.wait_for_text("2 of 6 verified");
    for text in
        ["worker-1", "worker-2", "worker-3", "MiB/s", "to spare", "1 needed for the deadline", "Throughput", "copied"]
    {
        browser.wait_for_text(text);
    }
    assert_eq!(browser.evaluate("[window.isSamePage, document.activeElement.value].join()"), "true,2");
    inspect(&mut browser, "job");

    browser.type_text("00k");
    browser.enter();
    assert_eq!(status(&world, "jobs/footage")["bwlimit"], "200k");
    use_key(&mut browser, "Pause");
    wait_for_badge(&mut browser, "paused");
    use_key(&mut browser, "Resume");
    wait_for_badge(&mut browser, "running");
    use_key(&mut browser, "Stop");
    wait_for_badge(&mut browser, "stopped");
    browser.tab_to("Bytes a second");
    browser.type_text("fast");
    browser.enter();
    browser.wait_for_text("That did not work");
    world.run("throttle jobs/footage --bwlimit off").exits(0);
    use_key(&mut browser, "All jobs");
    use_key(&mut browser, "footage");
    use_key(&mut browser, "Resume");
    wait_for_badge(&mut browser, "finished");
    assert_eq!(world.tree("archive"), files);

    dashboard.server.interrupt().exits(0);
    browser.wait_for_text("The server does not answer");
}

#[test]
fn hostile_names_stay_text_in_pages_downloads_and_the_report() {
    let world = World::new();
    let names: Vec<_> = [HOSTILE, "=cmd|calc", "comma, \"quote\""]
        .map(String::from)
        .into_iter()
        .chain((0..150).map(|n| format!("plain-{n:03}")))
        .collect();
    for name in &names {
        world.write(&format!("src/{name}"), "new");
        world.write(&format!("dst/{name}"), "old");
    }
    world.write("src/fine", "fine");
    let job = format!("jobs/{HOSTILE}&\"");
    let on_job = |line: &str| Run::of(world.command(line).arg(&job));
    on_job("copy src dst --job").gives(1, "conflict=153 copied=1");
    world.run("verify src/fine dst/fine --job jobs/check").exits(0);
    let (dashboard, mut browser) = (Dashboard::with_token(&world, "jobs"), Browser::start());

    browser.open(&dashboard.url);
    assert!(browser.text().contains("Sign in") && !browser.text().contains("onerror"));
    inspect(&mut browser, "sign-in");
    browser.tab_to("Token");
    browser.type_text(TOKEN);
    browser.enter();
    inspect(&mut browser, "jobs");
    use_key(&mut browser, HOSTILE);
    inspect(&mut browser, "job-with-problems");
    use_key(&mut browser, "the target differs");
    use_key(&mut browser, "Next");
    assert_eq!(browser.evaluate("document.querySelectorAll('tbody tr').length"), 53);
    use_key(&mut browser, "Show all");
    browser.tab_to("Part of a key");
    browser.type_text("ONERROR=alert(1)>");
    browser.enter();
    assert_eq!(browser.evaluate("[...document.querySelectorAll('td.name')].map(it => it.innerText).join()"), HOSTILE);
    inspect(&mut browser, "problems");

    use_key(&mut browser, "Show all");
    let mut download = |kind: &str| {
        browser.evaluate(&format!("fetch(document.querySelector('a[href*=\"{kind}\"]').href).then(it => it.text())"))
    };
    let (csv, lines) = (download(".csv"), download(".jsonl"));
    assert!(csv.as_str().unwrap().contains("\n'=cmd|calc,conflict,") && csv.as_str().unwrap().lines().count() == 154);
    let key = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["key"].as_str().unwrap().to_owned();
    assert_eq!(lines.as_str().unwrap().lines().map(key).collect::<Vec<_>>(), names);

    on_job("report --output report.html").gives(0, "conflict=153 copied=1");
    browser.open(&format!("file://{}", world.path("report.html").display()));
    let digest = world
        .tree(&job)
        .into_iter()
        .find(|(name, _)| name.ends_with(".parquet"))
        .map(|(_, file)| sha256_hex(file))
        .unwrap();
    for text in [HOSTILE, "With a problem: 153", "copied\tunchanged\tsynced\t1", &digest] {
        browser.wait_for_text(text);
    }
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').length + document.scripts.length"), 0);
    inspect(&mut browser, "report");

    std::fs::remove_dir_all(world.path("dst")).unwrap();
    browser.open(&dashboard.url);
    use_key(&mut browser, HOSTILE);
    use_key(&mut browser, "Retry");
    browser.wait_for_text("Run again");
    assert_eq!(world.tree("dst"), world.tree("src"));
}

#[test]
fn nothing_is_shown_or_changed_without_the_token_or_for_another_site() {
    let world = World::new();
    world.write("src/private-name", "a");
    world.run("copy src dst --job jobs/private-job").exits(0);
    let dashboard = Dashboard::with_token(&world, "jobs --allow-host ops.test");
    let steer = || Request {
        body: "job=private-job&action=throttle&bwlimit=1M".into(),
        ..Request::new("POST", "/steer").with("content-type", "application/x-www-form-urlencoded")
    };
    let targets = [
        "/",
        "/job?job=private-job",
        "/problems?job=private-job",
        "/problems.csv?job=private-job",
        "/metrics",
        "/?token=wrong",
    ];
    for request in targets
        .map(|target| Request::new("GET", target))
        .into_iter()
        .chain([steer(), steer().with("authorization", "Bearer wrong")])
    {
        let response = dashboard.send(request);
        assert!(response.status == 401 && !response.text().contains("private-"), "{}", response.text());
    }
    assert_eq!(dashboard.send(Request::new("GET", "/healthz")).status, 200);

    let signed_in = dashboard.send(Request::new("GET", &format!("/?token={TOKEN}")));
    let cookie = signed_in.header("set-cookie").unwrap().split(';').next().unwrap().to_owned();
    let status_of = |request: Request| dashboard.send(request.with("cookie", &cookie)).status;
    assert_eq!(
        ["rebound.test", "ops.test:1", "localhost:1"]
            .map(|host| status_of(Request::new("GET", "/").with("host", host))),
        [403, 200, 200]
    );
    assert_eq!(
        [steer(), steer().with("origin", "http://other.test"), steer().with("origin", "null")].map(status_of),
        [403; 3]
    );
    assert!(status(&world, "jobs/private-job")["bwlimit"].is_null());
    assert_eq!(status_of(steer().with("origin", dashboard.url.trim_end_matches('/'))), 303);
    assert_eq!(status(&world, "jobs/private-job")["bwlimit"], "1M");
    assert_eq!(dashboard.get("/job?job=../jobs/private-job").status, 404);
    dashboard.server.interrupt().exits(0).hides(TOKEN);
}

#[test]
fn it_serves_https_with_a_certificate() {
    let (world, authority) = (World::new(), Authority::generate());
    testkit::write_tree(
        &world.path(""),
        [("ca.pem", authority.root_pem), ("me.pem", authority.certificate_pem), ("me.key", authority.key_pem)],
    );
    let dashboard = Dashboard::with_token(&world, "--tls-cert me.pem --tls-key me.key");
    assert!(dashboard.url.starts_with("https://"));
    world.run(&format!("copy {}healthz health --ca-file ca.pem", dashboard.url)).exits(0);
    assert_eq!(world.read("health"), b"ok\n");
}
