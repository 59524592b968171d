//! PostgreSQL and MySQL: how they start, and a database in one, reached through its own client.

use std::{
    io::Write,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Stdio},
};

use crate::{Authority, Service, isolated};

fn write_certificates(folder: &Path) {
    let Authority { root_pem, certificate_pem, key_pem } = Authority::generate();
    crate::write_tree(folder, [("ca.pem", root_pem), ("server.pem", certificate_pem), ("key.pem", key_pem)]);
    std::fs::set_permissions(folder.join("key.pem"), std::fs::Permissions::from_mode(0o600)).unwrap();
}

/// It refuses to run as root, which in a user namespace nobody is. Every user but `root` needs a password.
/// Both servers keep a time zone far from UTC.
pub(crate) fn postgres(folder: &Path, port: u16) -> Command {
    write_certificates(folder);
    crate::write_tree(
        folder,
        [("hba", "host all,replication root 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n")],
    );
    let settings = "listen_addresses=127.0.0.1 unix_socket_directories= wal_level=logical max_replication_slots=40 max_wal_senders=40 \
                    max_connections=200 timezone=Asia/Shanghai ssl=on ssl_cert_file=../server.pem ssl_key_file=../key.pem hba_file=hba";
    let script = "initdb --no-sync -U root -E UTF8 --locale-provider=icu --icu-locale=en-US --locale=C data && exec postgres -D data \"$@\"";
    let mut command = isolated("unshare", folder);
    command.args(["--user", "sh", "-c", script, "sh", "-p", &port.to_string()]);
    command.args(settings.split_whitespace().map(|setting| format!("--{setting}")));
    command
}

pub(crate) fn mysql(folder: &Path, port: u16) -> Command {
    write_certificates(folder);
    let start = "mysqld --no-defaults --user=root --datadir=$PWD/data";
    let script = format!(
        "{start} --initialize-insecure && exec {start} --bind-address=127.0.0.1 --port={port} --socket=$PWD/socket --mysqlx=OFF \
         --gtid-mode=ON --enforce-gtid-consistency=ON --default-time-zone=+08:00 --max-connections=300 --loose-default-authentication-plugin=mysql_native_password \
         --ssl-ca=$PWD/ca.pem --ssl-cert=$PWD/server.pem --ssl-key=$PWD/key.pem"
    );
    let mut command = isolated("sh", folder);
    command.args(["-c", &script]);
    command
}

#[derive(Clone)]
pub struct Database {
    /// The URL of its server.
    pub server: String,
    pub name: String,
}

impl std::fmt::Display for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.server, self.name)
    }
}

impl Database {
    pub fn on(service: Service) -> Self {
        Self::at(&service.endpoint())
    }

    /// A new one.
    pub fn at(server: &str) -> Self {
        let database = Self { server: server.into(), name: format!("d{:012x}", fastrand::u64(..1 << 48)) };
        database.admin().run(&format!("create database {}", database.name));
        database
    }

    /// One that every server has.
    pub fn admin(&self) -> Self {
        Self { name: if self.is_postgres() { "postgres" } else { "mysql" }.into(), ..self.clone() }
    }

    pub(crate) fn is_ready(server: &str) -> bool {
        Self { server: server.into(), name: String::new() }.admin().try_run("select 1").is_ok()
    }

    pub fn is_postgres(&self) -> bool {
        self.server.starts_with("postgres")
    }

    pub fn port(&self) -> &str {
        self.server.rsplit(':').next().unwrap()
    }

    /// One of its own programs, aimed at its server. The caller adds the database's name.
    pub fn program(&self, name: &str) -> Command {
        let mut command = isolated(name, Path::new("/nonexistent"));
        match self.is_postgres() {
            true => command.args(["-h", "127.0.0.1", "-U", "root", "-p", self.port()]).envs([
                ("PGTZ", "UTC"),
                ("PGSSLMODE", "disable"),
                ("PGCLIENTENCODING", "UTF8"),
            ]),
            false => command.args([
                "--no-defaults",
                "-h127.0.0.1",
                "-uroot",
                "--default-character-set=utf8mb4",
                "-P",
                self.port(),
            ]),
        };
        command
    }

    /// It reads statements, and prints rows with tabs between their cells.
    pub fn client(&self) -> Command {
        let mut command = self.program(if self.is_postgres() { "psql" } else { "mysql" });
        match self.is_postgres() {
            true => command.args(["-XqAt", "-F\t", "-Pnull=NULL", "-vON_ERROR_STOP=1"]),
            false => command.args(["-NB", "--unbuffered"]),
        };
        command.arg(&self.name).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn try_run(&self, statements: &str) -> Result<String, String> {
        let mut client = self.client().spawn().unwrap();
        // If it has ended already, it says why.
        let _ = client.stdin.take().unwrap().write_all(statements.as_bytes());
        let output = client.wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches('\n').to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    #[track_caller]
    pub fn run(&self, statements: &str) -> String {
        match self.try_run(statements) {
            Ok(rows) => rows,
            Err(error) => panic!("{statements:.300}: {error}"),
        }
    }

    /// A new one that has run these statements.
    #[track_caller]
    pub fn with(service: Service, statements: &str) -> Self {
        let database = Self::on(service);
        database.run(statements);
        database
    }

    /// The lines of a dump by its own client, sorted, without comments and without what cartage keeps for itself.
    pub fn dump(&self, with_schema: bool) -> Vec<String> {
        let mut command = self.program(if self.is_postgres() { "pg_dump" } else { "mysqldump" });
        match self.is_postgres() {
            true => command
                .args(["--inserts", "--no-publications", "--exclude-table=_cartage_*"])
                .args((!with_schema).then_some("--data-only")),
            false => {
                command.args([
                    "--compact",
                    "--skip-extended-insert",
                    "--hex-blob",
                    "--skip-triggers",
                    "--skip-lock-tables",
                    "--set-gtid-purged=OFF",
                ]);
                command.args(
                    self.run("show tables like '\\_cartage\\_%'")
                        .lines()
                        .map(|table| format!("--ignore-table={}.{table}", self.name)),
                );
                command.args((!with_schema).then_some("--no-create-info"))
            }
        };
        let output = command.arg(&self.name).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8_lossy(&output.stdout).into_owned();
        let is_content = |line: &&str| !line.is_empty() && !line.starts_with("--") && !line.starts_with('\\');
        let mut lines: Vec<_> =
            text.lines().filter(is_content).map(|line| line.trim_end_matches(',').to_owned()).collect();
        lines.sort();
        lines
    }

    /// Ends cartage's connections to it, or in MySQL those of `user`. Returns how many there were.
    pub fn cut_connections(&self, user: &str) -> usize {
        let name = &self.name;
        if self.is_postgres() {
            let query = format!(
                "select pg_terminate_backend(pid) from pg_stat_activity where datname = '{name}' and application_name = 'cartage'"
            );
            return self.run(&query).lines().count();
        }
        let ids = self.run(&format!("select id from performance_schema.processlist where db = '{name}' and user = '{user}' and id <> connection_id()"));
        ids.lines().filter(|id| self.try_run(&format!("kill {id}")).is_ok()).count()
    }
}
