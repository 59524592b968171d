//! Starts every test server once, runs a command with their addresses in its environment, and stops them.

use std::process::{Command, ExitCode};

use cartage_testkit::{Service, azure_connection_string};

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    let mut command = Command::new(arguments.next().expect("usage: with-servers COMMAND [ARGUMENT]..."));
    let starting = [
        Service::Minio,
        Service::Seaweed,
        Service::Moto,
        Service::SecureMinio,
        Service::Sshd,
        Service::Azurite,
        Service::Gcs,
        Service::Postgres,
        Service::Mysql,
        Service::Dynalite,
    ]
    .map(|service| service.start(&std::env::temp_dir()));
    let servers = starting.map(|server| server.wait_until_ready());
    command.args(arguments).envs(servers.iter().map(|server| (server.service.variable(), &server.endpoint)));
    command.env("CARTAGE_TEST_SSH_CONFIG", servers[4].ssh_config());
    command.env("AZURE_STORAGE_CONNECTION_STRING", azure_connection_string(&servers[5].endpoint));
    command.env("CARTAGE_TEST_POSTGRES_CA", servers[7].ca_file()).env("CARTAGE_TEST_MYSQL_CA", servers[8].ca_file());
    command.env("NO_GCE_CHECK", "true").env("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential");
    let status =
        command.env("CARTAGE_TEST_CA", servers[3].ca_file()).env("AWS_EC2_METADATA_DISABLED", "true").status().unwrap();
    ExitCode::from(status.code().unwrap_or(1) as u8)
}
