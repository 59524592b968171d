//! Drives a real, headless Chromium through its debugging protocol, over a pipe.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdin, ChildStdout, Stdio},
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::isolated;

const OPTIONS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                       --disable-component-update --disable-sync --hide-scrollbars --remote-debugging-pipe --user-data-dir=profile";

/// One tab. Dropping it ends the browser.
pub struct Browser {
    child: Child,
    commands: ChildStdin,
    replies: BufReader<ChildStdout>,
    session: Value,
    calls: u64,
    /// Every dialog, uncaught error and breach of a page's security policy so far.
    pub incidents: Vec<String>,
    _folder: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = isolated("sh", folder.path());
        // The protocol runs on descriptors 3 and 4. No name resolves, so the browser can reach nothing but loopback.
        command
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .args(OPTIONS.split_whitespace());
        command.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut child =
            command.current_dir(folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (commands, replies) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        let mut browser =
            Self { child, commands, replies, session: Value::Null, calls: 0, incidents: Vec::new(), _folder: folder };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
        browser.session =
            browser.call("Target.attachToTarget", json!({ "targetId": target, "flatten": true }))["sessionId"].take();
        for domain in ["Page", "Runtime", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Emulation.setFocusEmulationEnabled", json!({ "enabled": true }));
        browser.emulate(1200, false);
        browser
    }

    fn send(&mut self, method: &str, params: Value) -> u64 {
        self.calls += 1;
        let mut call = json!({ "id": self.calls, "method": method, "params": params });
        if !self.session.is_null() {
            call["sessionId"] = self.session.clone();
        }
        self.commands
            .write_all(format!("{call}\0").as_bytes())
            .expect("this test needs chromium: run it through scripts/test");
        self.calls
    }

    /// Null if the call failed, as it does while a page is being left.
    fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        loop {
            let mut message = Vec::new();
            self.replies.read_until(0, &mut message).unwrap();
            let mut message: Value =
                serde_json::from_slice(message.strip_suffix(&[0]).expect("chromium has ended")).unwrap();
            match message["method"].as_str() {
                None if message["id"] == id => return message["result"].take(),
                Some("Page.javascriptDialogOpening") => {
                    self.incidents.push(message.to_string());
                    self.send("Page.handleJavaScriptDialog", json!({ "accept": false }));
                }
                Some("Runtime.exceptionThrown") => self.incidents.push(message.to_string()),
                Some("Log.entryAdded") if message["params"]["entry"]["source"] == "security" => {
                    self.incidents.push(message.to_string())
                }
                _ => {}
            }
        }
    }

    pub fn emulate(&mut self, width: u32, is_dark: bool) {
        let metrics = json!({ "width": width, "height": 700, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", metrics);
        let scheme = json!({ "name": "prefers-color-scheme", "value": if is_dark { "dark" } else { "light" } });
        self.call("Emulation.setEmulatedMedia", json!({ "features": [scheme] }));
    }

    pub fn open(&mut self, url: &str) {
        self.evaluate("window.isOld = true");
        self.call("Page.navigate", json!({ "url": url }));
        self.wait_for_new_page();
    }

    fn wait_for_new_page(&mut self) {
        self.wait_for("!window.isOld && document.readyState === 'complete'");
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let call = json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        self.call("Runtime.evaluate", call)["result"]["value"].take()
    }

    pub fn text(&mut self) -> String {
        self.evaluate("document.body.innerText").as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn wait_for(&mut self, condition: &str) {
        let deadline = Instant::now() + Duration::from_secs(90);
        while self.evaluate(condition) != true {
            assert!(Instant::now() < deadline, "never true: {condition}\n{}", self.text());
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    pub fn wait_for_text(&mut self, text: &str) {
        self.wait_for(&format!("document.body.innerText.includes({})", json!(text)));
    }

    fn press(&mut self, key: &str, code: u8, text: &str) {
        for kind in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                json!({ "type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text }),
            );
        }
    }

    /// Presses Tab until the focus is on the link, button or field whose text or label starts so.
    #[track_caller]
    pub fn tab_to(&mut self, label: &str) {
        for _ in 0..100 {
            let focused = self.evaluate(
                "(it => it === document.body ? '' : (it.labels?.[0] ?? it).innerText)(document.activeElement)",
            );
            if focused.as_str().is_some_and(|text| text.starts_with(label)) {
                return;
            }
            self.press("Tab", 9, "");
        }
        panic!("the keyboard never reached {label}:\n{}", self.text());
    }

    pub fn type_text(&mut self, text: &str) {
        self.call("Input.insertText", json!({ "text": text }));
    }

    /// Presses Enter, and waits for the page that it leads to.
    pub fn enter(&mut self) {
        self.evaluate("window.isOld = true");
        self.press("Enter", 13, "\r");
        self.wait_for_new_page();
    }

    /// The whole page, as a PNG.
    pub fn screenshot(&mut self) -> Vec<u8> {
        let size = self.call("Page.getLayoutMetrics", json!({}))["cssContentSize"].take();
        let clip = json!({ "x": 0, "y": 0, "width": size["width"], "height": size["height"], "scale": 1 });
        let shot = self.call("Page.captureScreenshot", json!({ "clip": clip, "captureBeyondViewport": true }));
        STANDARD.decode(shot["data"].as_str().unwrap()).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
