use std::{path::PathBuf, time::Duration};

use objects::Naming;
use store::{
    Error, Location, Result,
    web::{Access, Limits, Token},
};

use super::LocationParser;
use crate::units::{parse_duration, parse_size};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum NameBy {
    Name,
    Path,
    HostPath,
}

#[derive(clap::Args)]
#[command(next_help_heading = "URLs")]
pub struct WebArgs {
    /// What a URL is stored as, if the list gives no key
    #[arg(long, value_name = "PART", default_value = "name")]
    name_by: NameBy,
    /// Send the bearer token that this environment variable holds
    #[arg(long, value_name = "VARIABLE", conflicts_with = "token_file")]
    token_env: Option<String>,
    /// Send the bearer token in this file, which is read again if the token is refused
    #[arg(long, value_name = "FILE", value_parser = crate::options::file())]
    token_file: Option<PathBuf>,
    /// Send the bearer token that this shell command prints, which is run again if the token is refused
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["token_env", "token_file"])]
    token_command: Option<String>,
    /// Send the `Name: value` lines that this environment variable holds
    #[arg(long, value_name = "VARIABLE")]
    header_env: Vec<String>,
    /// Send the `Name: value` lines in this file
    #[arg(long, value_name = "FILE", value_parser = crate::options::file())]
    header_file: Vec<PathBuf>,
    /// A server that may have the token and headers [default: the only one]
    #[arg(long, value_name = "URL", value_parser = LocationParser)]
    auth_origin: Vec<Location>,
    /// The longest that one download may take [default: 24h, or none with --segment]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_time: Option<Duration>,
    /// The largest download [default: 1TiB, or none with --segment]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// The most connections to one host [default: 8, or no limit with --segment]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    host_connections: Option<u16>,
}

/// How URLs are fetched, with any token already loaded.
#[derive(Clone)]
pub struct Fetching {
    pub naming: Naming,
    pub access: Access,
    pub limits: Limits,
}

impl WebArgs {
    fn naming(&self) -> Naming {
        match self.name_by {
            NameBy::Name => Naming::Name,
            NameBy::Path => Naming::Path,
            NameBy::HostPath => Naming::HostAndPath,
        }
    }

    pub fn selection(&self) -> Option<String> {
        let value = clap::ValueEnum::to_possible_value(&self.name_by).filter(|_| self.name_by != NameBy::Name)?;
        Some(format!("--name-by={}", value.get_name()))
    }

    pub fn auth_origins(&self) -> &[Location] {
        &self.auth_origin
    }

    /// `are_endless` lifts the limits that only a download which ends can keep.
    pub async fn fetching(&self, are_endless: bool) -> Result<Fetching> {
        let endless = Limits {
            total_time: Duration::from_secs(u32::MAX.into()),
            max_size_bytes: u64::MAX,
            connections_per_host: u16::MAX.into(),
        };
        let usual = if are_endless { endless } else { Limits::default() };
        let limits = Limits {
            total_time: self.max_time.unwrap_or(usual.total_time),
            max_size_bytes: self.max_size.unwrap_or(usual.max_size_bytes),
            connections_per_host: self.host_connections.map_or(usual.connections_per_host, Into::into),
        };
        Ok(Fetching { naming: self.naming(), access: self.access().await?, limits })
    }

    async fn access(&self) -> Result<Access> {
        let mut access = Access::default();
        let tokens = [
            self.token_env.clone().map(Token::Variable),
            self.token_file.clone().map(Token::File),
            self.token_command.clone().map(Token::Command),
        ];
        if let Some(token) = tokens.into_iter().flatten().next() {
            access.set_token(token).await?;
        }
        for name in &self.header_env {
            let lines =
                std::env::var(name).map_err(|_| Error::usage("the variable that --header-env names is not set"))?;
            access.add_headers(&lines, name)?;
        }
        for path in &self.header_file {
            let lines =
                std::fs::read_to_string(path).map_err(|error| Error::usage(error.to_string()).at(path.display()))?;
            access.add_headers(&lines, &path.display().to_string())?;
        }
        for origin in &self.auth_origin {
            let Location::Web(url) = origin else {
                return Err(Error::usage("--auth-origin takes a URL, such as https://example.org"));
            };
            access.allow(url);
        }
        Ok(access)
    }
}
