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
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Send the `Name: value` lines that this environment variable holds
    #[arg(long, value_name = "VARIABLE")]
    header_env: Vec<String>,
    /// Send the `Name: value` lines in this file
    #[arg(long, value_name = "FILE")]
    header_file: Vec<PathBuf>,
    /// A server that may have the token and headers [default: the only one]
    #[arg(long, value_name = "URL", value_parser = LocationParser)]
    auth_origin: Vec<Location>,
    /// The longest that one download may take
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = parse_duration)]
    max_time: Duration,
    /// The largest download
    #[arg(long, value_name = "SIZE", default_value = "1TiB", value_parser = parse_size)]
    max_size: u64,
    /// The most connections to one host
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    host_connections: u16,
}

impl WebArgs {
    pub fn naming(&self) -> Naming {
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

    pub fn limits(&self) -> Limits {
        Limits {
            total_time: self.max_time,
            max_size_bytes: self.max_size,
            connections_per_host: self.host_connections.into(),
        }
    }

    pub fn access(&self) -> Result<Access> {
        let mut access = Access::default();
        if let Some(token) = self.token_env.clone().map(Token::Variable).or(self.token_file.clone().map(Token::File)) {
            access.set_token(token)?;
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
