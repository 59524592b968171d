//! Starts the real stores on loopback, with dummy credentials and everything that calls home switched off.

use std::{
    ffi::OsStr,
    fs::{self, File},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
    time::{Duration, Instant},
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{
    Bucket, Database, database,
    http::{Response, Server},
};

pub const ACCESS_KEY: &str = "testkey";
pub const SECRET_KEY: &str = "testsecret";
pub const SECURE_ACCESS_KEY: &str = "otherkey";
pub const SECURE_SECRET_KEY: &str = "othersecret";

pub const AZURE_ACCOUNT: &str = "testaccount";
pub const AZURE_KEY: &str = "dGVzdHNlY3JldC1mb3ItYXp1cml0ZQ==";

pub fn azure_connection_string(endpoint: &str) -> String {
    format!("AccountName={AZURE_ACCOUNT};AccountKey={AZURE_KEY};BlobEndpoint={endpoint}/{AZURE_ACCOUNT}")
}

/// A command that inherits no credentials, proxies or configuration, and never asks a metadata service.
pub fn isolated(program: impl AsRef<OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home).stdin(Stdio::null());
    command.env("AWS_EC2_METADATA_DISABLED", "true").env("AWS_REGION", "us-east-1");
    command.env("AWS_ACCESS_KEY_ID", ACCESS_KEY).env("AWS_SECRET_ACCESS_KEY", SECRET_KEY);
    command.env("NO_GCE_CHECK", "true").env("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential");
    // Should a tool ever aim beyond loopback, it meets this proxy, which refuses.
    static FENCE: LazyLock<Server> = LazyLock::new(|| Server::start(|_| Response::new(403, "tests stay on loopback")));
    command.env("HTTP_PROXY", &FENCE.url).env("HTTPS_PROXY", &FENCE.url).env("NO_PROXY", "127.0.0.1");
    command
}

/// A private certificate authority, and a certificate that it issued for the loopback address.
pub struct Authority {
    pub root_pem: String,
    pub certificate_pem: String,
    pub key_pem: String,
}

impl Authority {
    pub fn generate() -> Self {
        let mut root = CertificateParams::default();
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        root.distinguished_name.push(DnType::CommonName, "cartage test authority");
        let root = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &root).unwrap();
        Self { root_pem: root.pem(), certificate_pem: certificate.pem(), key_pem: key.serialize_pem() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Minio,
    Seaweed,
    Moto,
    /// MinIO with TLS, a key service and an identity of its own.
    SecureMinio,
    /// The emulator of Google Cloud Storage.
    Gcs,
    Azurite,
    Sshd,
    Postgres,
    Mysql,
    /// The stand-in for DynamoDB whose numbers are right. Moto is the one with streams.
    Dynalite,
}

impl Service {
    pub const PLAIN: [Self; 3] = [Self::Minio, Self::Seaweed, Self::Moto];

    pub fn variable(self) -> String {
        format!("CARTAGE_TEST_{self:?}").to_uppercase()
    }

    /// Of the server that `scripts/test` started.
    pub fn endpoint(self) -> String {
        std::env::var(self.variable()).expect("this test needs the servers: run it through scripts/test")
    }

    /// The authority that signed [`Self::SecureMinio`]'s certificate.
    pub fn ca_file() -> String {
        std::env::var("CARTAGE_TEST_CA").expect("this test needs the servers: run it through scripts/test")
    }

    /// An ssh configuration with the key and the host key of [`Self::Sshd`].
    pub fn ssh_config() -> String {
        std::env::var("CARTAGE_TEST_SSH_CONFIG").expect("this test needs the servers: run it through scripts/test")
    }

    /// Keeps its data beneath `scratch`.
    pub fn start(self, scratch: &Path) -> Running {
        let folder = tempfile::tempdir_in(scratch).unwrap();
        let (data, ports) = (folder.path().join("data"), free_ports());
        fs::create_dir(&data).unwrap();
        let mut command = match self {
            Self::Minio | Self::SecureMinio => self.minio(folder.path(), ports[0]),
            Self::Seaweed => seaweed(folder.path(), ports),
            Self::Gcs => {
                let mut command = isolated("gcp-storage-emulator", folder.path());
                command.args(["start", "-H", "127.0.0.1", "--in-memory", "--quiet", "--port", &ports[0].to_string()]);
                command
            }
            Self::Azurite => {
                let mut command = isolated("azurite-blob", folder.path());
                command.env("AZURITE_ACCOUNTS", format!("{AZURE_ACCOUNT}:{AZURE_KEY}"));
                command.args(["--inMemoryPersistence", "--disableTelemetry", "--silent", "--blobHost", "127.0.0.1"]);
                command.args(["--blobPort", &ports[0].to_string()]);
                command
            }
            Self::Sshd => sshd(folder.path(), ports[0]),
            Self::Postgres => database::postgres(folder.path(), ports[0]),
            Self::Mysql => database::mysql(folder.path(), ports[0]),
            Self::Dynalite => {
                let mut command = isolated("dynalite", folder.path());
                command.args(["--host", "127.0.0.1", "--createTableMs", "0", "--port", &ports[0].to_string()]);
                command
            }
            Self::Moto => {
                let mut command = isolated("moto_server", folder.path());
                command.env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false").args([
                    "-H",
                    "127.0.0.1",
                    "-p",
                    &ports[0].to_string(),
                ]);
                command
            }
        };
        let log = File::create(folder.path().join("log")).unwrap();
        let child = command.current_dir(folder.path()).stdout(log.try_clone().unwrap()).stderr(log).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {self:?}: {error}"));
        let endpoint = match self {
            Self::SecureMinio => format!("https://127.0.0.1:{}", ports[0]),
            Self::Sshd => format!("sftp://nobody@127.0.0.1:{}", ports[0]),
            Self::Postgres => format!("postgres://root@127.0.0.1:{}", ports[0]),
            Self::Mysql => format!("mysql://root@127.0.0.1:{}", ports[0]),
            _ => format!("http://127.0.0.1:{}", ports[0]),
        };
        Running { service: self, endpoint, port: ports[0], child, folder }
    }

    fn minio(self, folder: &Path, port: u16) -> Command {
        let mut command = isolated("minio", folder);
        command.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_CALLHOME_ENABLE", "off")]);
        command.envs([("MINIO_ROOT_USER", ACCESS_KEY), ("MINIO_ROOT_PASSWORD", SECRET_KEY)]);
        command.args(["server", "data", "--quiet", "--certs-dir", "certs", "--address", &format!("127.0.0.1:{port}")]);
        if self == Self::SecureMinio {
            let authority = Authority::generate();
            let files = [
                ("ca.pem", authority.root_pem),
                ("certs/public.crt", authority.certificate_pem),
                ("certs/private.key", authority.key_pem),
            ];
            crate::write_tree(folder, files);
            command.envs([("MINIO_ROOT_USER", SECURE_ACCESS_KEY), ("MINIO_ROOT_PASSWORD", SECURE_SECRET_KEY)]);
            command.env("MINIO_KMS_SECRET_KEY", format!("test-key:{}=", "A".repeat(43)));
        }
        command
    }
}

/// In a user namespace it runs as nobody, and so needs no account of its own even when root starts it.
fn sshd(folder: &Path, port: u16) -> Command {
    for key in ["host", "key"] {
        assert!(
            isolated("ssh-keygen", folder)
                .current_dir(folder)
                .args(["-q", "-N", "", "-t", "ed25519", "-f", key])
                .status()
                .unwrap()
                .success()
        );
    }
    let (at, host_key) = (folder.display(), fs::read_to_string(folder.join("host.pub")).unwrap());
    let server = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {at}/host\nAuthorizedKeysFile {at}/key.pub\nStrictModes no\nPidFile none\n\
         PasswordAuthentication no\nPerSourcePenalties no\nMaxStartups 200\nLogLevel ERROR\nSubsystem sftp internal-sftp\n"
    );
    let client = format!(
        "IdentityFile {at}/key\nIdentityAgent none\nUserKnownHostsFile {at}/known_hosts\nGlobalKnownHostsFile /dev/null\n"
    );
    crate::write_tree(
        folder,
        [("sshd_config", server), ("ssh_config", client), ("known_hosts", format!("[127.0.0.1]:{port} {host_key}"))],
    );
    let program = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .map(|bin| bin.join("sshd"))
        .find(|path| path.exists());
    let mut command = isolated("unshare", folder);
    command.arg("--user").arg(program.expect("sshd is not installed")).args(["-D", "-e", "-f", "sshd_config"]);
    command
}

fn seaweed(folder: &Path, ports: [u16; 8]) -> Command {
    let mut command = isolated("weed", folder);
    command.args([
        "server",
        "-dir=data",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.peers=none",
    ]);
    command.args([
        "-filer",
        "-s3",
        "-s3.port.iceberg=0",
        "-volume.max=2000",
        "-master.volumeSizeLimitMB=1024",
        "-volume.preStopSeconds=0",
    ]);
    for (part, ports) in ["s3", "master", "volume", "filer"].iter().zip(ports.chunks(2)) {
        command.args([format!("-{part}.port={}", ports[0]), format!("-{part}.port.grpc={}", ports[1])]);
    }
    command
}

/// From below the range that the kernel gives to outgoing connections, so that none is taken before its server binds.
pub(crate) fn free_ports() -> [u16; 8] {
    let bound = std::iter::repeat_with(|| TcpListener::bind(("127.0.0.1", fastrand::u16(20_000..32_000)))).flatten();
    let listeners: Vec<_> = bound.take(8).collect();
    std::array::from_fn(|index| listeners[index].local_addr().unwrap().port())
}

/// Dropping it ends the server and removes its data.
pub struct Running {
    pub service: Service,
    pub endpoint: String,
    port: u16,
    child: Child,
    folder: TempDir,
}

impl Running {
    pub fn ca_file(&self) -> PathBuf {
        self.folder.path().join("ca.pem")
    }

    /// The CPU time that it and its children have used.
    pub fn cpu_seconds(&self) -> f64 {
        const TICKS_PER_SECOND: f64 = 100.0;
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.child.id())).unwrap();
        let ticks = |process: &str| {
            let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
            stat.rsplit(')')
                .next()
                .unwrap()
                .split_whitespace()
                .skip(11)
                .take(4)
                .map(|ticks| ticks.parse::<f64>().unwrap())
                .sum::<f64>()
        };
        (ticks(&self.child.id().to_string()) + children.split_whitespace().map(ticks).sum::<f64>()) / TICKS_PER_SECOND
    }

    pub fn ssh_config(&self) -> PathBuf {
        self.folder.path().join("ssh_config")
    }

    pub fn wait_until_ready(mut self) -> Self {
        let deadline = Instant::now() + Duration::from_secs(120);
        while TcpStream::connect(("127.0.0.1", self.port)).is_err()
            || Service::PLAIN.contains(&self.service) && !Bucket::accepts_writes(&self.endpoint)
            || matches!(self.service, Service::Postgres | Service::Mysql) && !Database::is_ready(&self.endpoint)
        {
            let log = || fs::read_to_string(self.folder.path().join("log")).unwrap();
            assert!(
                Instant::now() < deadline && self.child.try_wait().unwrap().is_none(),
                "{:?} did not start:\n{}",
                self.service,
                log()
            );
            std::thread::sleep(Duration::from_millis(200));
        }
        self
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Only this way does PostgreSQL take its children and its shared memory along.
        let signal = if self.service == Service::Postgres { Signal::QUIT } else { Signal::KILL };
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = (kill_process(Pid::from_child(&self.child), signal), self.child.wait());
        }
    }
}

/// The most memory that a process has had. It is named by its id, or as `self`.
pub fn peak_kib(process: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}
