//! A scratch folder in which to run the binary, and what a run gave.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command},
    time::{Duration, Instant, UNIX_EPOCH},
};

use serde_json::Value;
use tempfile::TempDir;
use testkit::{Bucket, Service, isolated};

pub const CARTAGE: &str = env!("CARGO_BIN_EXE_cartage");

pub struct World {
    dir: TempDir,
    /// The endpoint of any side that names none.
    pub endpoint: String,
}

impl World {
    pub fn new() -> Self {
        Self::at(&Service::Minio.endpoint())
    }

    pub fn at(endpoint: &str) -> Self {
        Self { dir: tempfile::tempdir().unwrap(), endpoint: endpoint.into() }
    }

    /// With a new bucket, which is at the default endpoint.
    pub fn with_bucket(service: Service) -> (Self, Bucket) {
        (Self::at(&service.endpoint()), Bucket::on(service))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        testkit::write_tree(self.dir.path(), [(name, content)]);
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn tree(&self, name: &str) -> BTreeMap<String, Vec<u8>> {
        testkit::read_tree(&self.path(name))
    }

    pub fn names(&self, folder: &str) -> Vec<String> {
        self.tree(folder).into_keys().collect()
    }

    pub fn set_time(&self, name: &str, millis: u64) {
        File::open(self.path(name)).unwrap().set_modified(UNIX_EPOCH + Duration::from_millis(millis)).unwrap();
    }

    pub fn forget_jobs(&self) {
        fs::remove_dir_all(self.path("state")).unwrap();
    }

    /// The words of `line` hold no spaces.
    pub fn tool(&self, program: &str, line: &str) -> Command {
        let mut command = isolated(program, self.dir.path());
        command
            .current_dir(self.dir.path())
            .env("XDG_STATE_HOME", self.path("state"))
            .env("AWS_ENDPOINT_URL", &self.endpoint);
        command.env("STORAGE_EMULATOR_HOST", Service::Gcs.endpoint());
        command.env("AZURE_STORAGE_CONNECTION_STRING", testkit::azure_connection_string(&Service::Azurite.endpoint()));
        command.args(line.split_whitespace());
        command
    }

    pub fn command(&self, line: &str) -> Command {
        let ssh = if line.contains("sftp://") && !line.contains("--ssh-config") {
            format!("--ssh-config {}", Service::ssh_config())
        } else {
            String::new()
        };
        self.tool(CARTAGE, &format!("--json {line} {ssh}"))
    }

    /// Runs a block of the manual.
    pub fn shell(&self, block: &str) -> Command {
        let folder = Path::new(CARTAGE).parent().unwrap().display();
        let script = if block.lines().count() == 1 { format!("exec {block}") } else { block.into() };
        let mut shell = self.tool("bash", "-euc");
        shell.arg(format!("PATH={folder}:$PATH; {script}"));
        shell
    }

    pub fn run(&self, line: &str) -> Run {
        Run::of(&mut self.command(line))
    }

    /// Without `--json`.
    pub fn run_plain(&self, line: &str) -> Run {
        Run::of(&mut self.tool(CARTAGE, line))
    }

    pub fn spawn(&self, command: &mut Command) -> Running {
        let logs = [(); 2].map(|()| tempfile::NamedTempFile::new_in(self.dir.path()).unwrap());
        Running {
            child: command.stdout(logs[0].reopen().unwrap()).stderr(logs[1].reopen().unwrap()).spawn().unwrap(),
            logs,
        }
    }

    pub fn start(&self, line: &str) -> Running {
        self.spawn(&mut self.command(line))
    }

    /// Whether `secret` was written to any job's folder.
    pub fn has_stored(&self, secret: &str) -> bool {
        self.tree("state").values().any(|file| file.windows(secret.len()).any(|window| window == secret.as_bytes()))
    }
}

/// Dropping it kills the process.
pub struct Running {
    pub child: Child,
    logs: [tempfile::NamedTempFile; 2],
}

impl Running {
    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn interrupt(self) -> Run {
        self.signal(rustix::process::Signal::INT);
        self.finish()
    }

    /// What it has written so far.
    pub fn has_said(&self, text: &str) -> bool {
        self.logs.iter().any(|log| fs::read_to_string(log).unwrap().contains(text))
    }

    pub fn first_line(&self) -> Value {
        serde_json::from_str(fs::read_to_string(&self.logs[0]).unwrap().lines().next().unwrap()).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.logs[1]).unwrap()
    }

    pub fn finish(mut self) -> Run {
        wait_until(|| self.child.try_wait().unwrap().is_some());
        Run::new(self.child.wait().unwrap().code(), fs::read(&self.logs[0]).unwrap(), &fs::read(&self.logs[1]).unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct Run {
    pub code: Option<i32>,
    pub data: Vec<u8>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self::new(output.status.code(), output.stdout, &output.stderr)
    }

    fn new(code: Option<i32>, data: Vec<u8>, stderr: &[u8]) -> Self {
        Self {
            code,
            stdout: String::from_utf8_lossy(&data).into(),
            stderr: String::from_utf8_lossy(stderr).into(),
            data,
        }
    }

    fn log(&self) -> String {
        format!("exit {:?}\n{:.3000}\n{:.3000}", self.code, self.stderr, self.stdout.lines().last().unwrap_or_default())
    }

    pub fn lines(&self, kind: &str) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|line| line["type"] == kind)
            .collect()
    }

    #[track_caller]
    pub fn summary(&self) -> Value {
        let last: Value = serde_json::from_str(self.stdout.lines().last().unwrap_or("null")).unwrap();
        assert_eq!(last["type"], "summary", "{}", self.log());
        let sum: u64 = last["outcomes"].as_object().unwrap().values().map(|count| count.as_u64().unwrap()).sum();
        assert_eq!(last["items"], sum);
        last
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.log());
        self
    }

    /// `outcomes` reads like `copied=2 failed=1`, in alphabetical order.
    #[track_caller]
    pub fn gives(self, code: i32, outcomes: &str) -> Self {
        let found: Vec<_> = self.summary()["outcomes"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, count)| format!("{name}={count}"))
            .collect();
        assert_eq!(found.join(" "), outcomes, "{}", self.log());
        self.exits(code)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "no {text:?} in {}", self.log());
        self
    }

    #[track_caller]
    pub fn hides(self, secret: &str) -> Self {
        assert!(!self.stdout.contains(secret) && !self.stderr.contains(secret), "{}", self.log());
        self
    }

    /// One field of the item with this key. Empty if it has none.
    #[track_caller]
    pub fn field(&self, key: &str, name: &str) -> String {
        let item = self
            .lines("item")
            .into_iter()
            .find(|item| item["key"] == key)
            .unwrap_or_else(|| panic!("no {key}: {}", self.log()));
        item[name].as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn proofs(&self, key: &str) -> String {
        format!("{} {}", self.field(key, "source_proof"), self.field(key, "target_proof"))
    }
}

/// How rclone spells a bucket with no configuration file.
pub fn rclone_remote(bucket: &Bucket) -> String {
    format!(":s3,provider=Other,env_auth=true,list_version=2,endpoint='{}':{}", bucket.endpoint, bucket.name)
}

pub fn sha256_hex(data: impl AsRef<[u8]>) -> String {
    hex::encode(<sha2::Sha256 as sha2::Digest>::digest(data))
}

/// A campaign's seeds: those of `CARTAGE_TEST_SEEDS=FIRST..END`, or the first few.
pub fn seeds(usual_count: u64) -> std::ops::Range<u64> {
    std::env::var("CARTAGE_TEST_SEEDS").map_or(0..usual_count, |seeds| {
        let (first, end) = seeds.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    })
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// The blocks of shell in a page's section "Runbook".
pub fn runbook_blocks(page: &str) -> Vec<String> {
    let page = fs::read_to_string(repository().join(page)).unwrap();
    let runbook = page.split("\n## ").find(|section| section.starts_with("Runbook")).unwrap();
    runbook.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap().into()).collect()
}
