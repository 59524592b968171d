//! The URL of a SQL database, completed from the variables and files that its own clients read.

use std::{collections::BTreeMap, fmt, net::IpAddr, os::unix::fs::PermissionsExt, path::PathBuf, str::FromStr};

use percent_encoding::percent_decode_str;
use store::{Error, Result};
use url::Url;

use crate::Engine;

const PARAMETERS: [(&str, &[&str], &str); 8] = [
    ("host", &["socket"], "PGHOST"),
    ("port", &[], "PGPORT"),
    ("user", &[], "PGUSER"),
    ("password", &[], "PGPASSWORD"),
    ("sslmode", &["ssl-mode"], "PGSSLMODE"),
    ("sslrootcert", &["ssl-ca"], "PGSSLROOTCERT"),
    ("sslcert", &["ssl-cert"], "PGSSLCERT"),
    ("sslkey", &["ssl-key"], "PGSSLKEY"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tls {
    Off,
    /// If the server offers it, unverified.
    Preferred,
    Unverified,
    /// The certificate's authority is checked, but not its name.
    Authority,
    Verified,
}

/// Printing one never shows its password.
#[derive(Clone)]
pub struct DatabaseUrl {
    pub engine: Engine,
    url: Url,
}

pub(crate) struct Login {
    /// A name, an address, or the path of a socket or of its folder.
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    pub database: String,
    pub tls: Tls,
    pub authority: Option<PathBuf>,
    /// The files of a certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl DatabaseUrl {
    pub fn engine_of(text: &str) -> Option<Engine> {
        match text.split_once("://")?.0.to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" => Some(Engine::Postgres),
            "mysql" => Some(Engine::Mysql),
            _ => None,
        }
    }

    /// What the URL itself says.
    fn settings(&self) -> Result<BTreeMap<&'static str, String>> {
        let (url, decode) = (&self.url, |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned());
        let mut settings = BTreeMap::from([
            ("host", decode(url.host_str().unwrap_or_default().trim_matches(['[', ']']))),
            ("port", url.port().map(|port| port.to_string()).unwrap_or_default()),
            ("user", decode(url.username())),
            ("password", decode(url.password().unwrap_or_default())),
            ("database", decode(url.path().trim_start_matches('/'))),
        ]);
        for (name, value) in url.query_pairs() {
            let known = PARAMETERS.iter().find(|(usual, others, _)| name == *usual || others.contains(&&*name));
            let (name, ..) = known.ok_or_else(|| {
                Error::usage(format!("the URL's parameter `{name:.30}` is not known"))
                    .hint(format!("choose from {}", PARAMETERS.map(|(name, ..)| name).join(", ")))
            })?;
            settings.insert(name, value.into());
        }
        settings.retain(|_, value| !value.is_empty());
        Ok(settings)
    }

    pub fn has_password(&self) -> bool {
        self.settings().is_ok_and(|settings| settings.contains_key("password"))
    }

    pub(crate) fn login(&self) -> Result<Login> {
        let (mut settings, is_postgres) = (self.settings()?, self.engine == Engine::Postgres);
        let usual: Vec<_> = match is_postgres {
            true => {
                let names =
                    PARAMETERS.iter().map(|(name, _, usual)| (*name, *usual)).chain([("database", "PGDATABASE")]);
                names.filter_map(|(name, usual)| Some((name, variable(usual)?))).collect()
            }
            false => mysql_options().into_iter().chain(variable("MYSQL_PWD").map(|word| ("password", word))).collect(),
        };
        usual.into_iter().for_each(|(name, value)| _ = settings.entry(name).or_insert(value));
        let mut take = |name| settings.remove(name);
        let host = take("host").unwrap_or_else(|| "localhost".into());
        let port = take("port").map_or(Ok(if is_postgres { 5432 } else { 3306 }), |port| port.parse());
        let user = take("user").or_else(|| variable("USER")).ok_or_else(|| Error::usage("the URL names no user"))?;
        let database = take("database").or_else(|| is_postgres.then(|| user.clone()));
        let mut login = Login {
            port: port.map_err(|_| Error::usage("the port is not a number"))?,
            database: database.ok_or_else(|| Error::usage("the URL names no database").hint("add /NAME"))?,
            password: take("password"),
            authority: take("sslrootcert").filter(|path| path != "system").map(Into::into),
            identity: take("sslcert").zip(take("sslkey")).map(|(certificate, key)| (certificate.into(), key.into())),
            tls: Tls::Off,
            host,
            user,
        };
        login.tls = login.tls_mode(take("sslmode"))?;
        login.password = login.password.take().or_else(|| is_postgres.then(|| password_from_file(&login))?);
        Ok(login)
    }
}

impl Login {
    fn tls_mode(&self, mode: Option<String>) -> Result<Tls> {
        let is_here = self.host == "localhost" || self.host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        Ok(match mode.map(|mode| mode.to_ascii_lowercase().replace('_', "-")).as_deref() {
            _ if self.host.starts_with('/') => Tls::Off,
            None if is_here && self.authority.is_none() => Tls::Off,
            None | Some("verify-full" | "verify-identity") => Tls::Verified,
            Some("disable" | "disabled") => Tls::Off,
            Some("allow" | "prefer" | "preferred") => Tls::Preferred,
            Some("require" | "required") if self.authority.is_none() => Tls::Unverified,
            Some("require" | "required" | "verify-ca") => Tls::Authority,
            Some(_) => {
                return Err(Error::usage("the URL's sslmode is not known")
                    .hint("choose from disable, prefer, require, verify-ca, verify-full"));
            }
        })
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// As libpq does, it passes over a file that others can read.
fn password_from_file(login: &Login) -> Option<String> {
    let path = variable("PGPASSFILE").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".pgpass")))?;
    std::fs::metadata(&path).ok().filter(|file| file.permissions().mode() & 0o077 == 0)?;
    let host = if login.host.starts_with('/') { "localhost" } else { &login.host };
    let wanted = [host, &login.port.to_string(), &login.database, &login.user];
    std::fs::read_to_string(path).ok()?.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let (mut fields, mut characters) = (vec![String::new()], line.chars());
        while let Some(character) = characters.next() {
            match character {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.extend(characters.next()),
                _ => fields.last_mut()?.push(character),
            }
        }
        wanted
            .iter()
            .zip(&fields)
            .all(|(wanted, field)| field == "*" || field == wanted)
            .then(|| fields.get(4).cloned())?
    })
}

/// The group `[client]` of `~/.my.cnf`.
fn mysql_options() -> Vec<(&'static str, String)> {
    let text = std::env::home_dir().and_then(|home| std::fs::read_to_string(home.join(".my.cnf")).ok());
    let (mut is_client, mut options) = (false, Vec::new());
    for line in text.iter().flat_map(|text| text.lines()).map(str::trim) {
        is_client = if line.starts_with('[') { line.eq_ignore_ascii_case("[client]") } else { is_client };
        let Some((name, value)) = line.split_once('=').filter(|_| is_client) else { continue };
        let (name, value) = (name.trim().replace('_', "-"), value.trim());
        let quoted = ['"', '\''].into_iter().find_map(|quote| Some(value.strip_prefix(quote)?.rsplit_once(quote)?.0));
        let value = quoted.unwrap_or_else(|| value.split('#').next().unwrap_or_default().trim());
        let known = PARAMETERS.iter().find(|(usual, others, _)| name == *usual || others.contains(&&*name));
        // The last word stands.
        options.splice(..0, known.map(|(name, ..)| (*name, value.to_owned())));
    }
    options
}

/// Errors do not repeat the text, which may hold a password.
impl FromStr for DatabaseUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = || {
            Error::usage("the database's URL is not valid").hint(
                "write it like postgres://user@host:5432/database, with any / ? # or @ in a password percent-encoded",
            )
        };
        let url = Url::parse(text).ok().filter(|url| url.fragment().is_none() && !url.path().contains('@'));
        let url = url.filter(|url| url.query_pairs().all(|(name, _)| !name.contains('@')));
        let url = Self { engine: Self::engine_of(text).ok_or_else(invalid)?, url: url.ok_or_else(invalid)? };
        url.settings().map(|_| url)
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut url = self.url.clone();
        let _ = url.set_password(None);
        url.query_pairs_mut().clear().extend_pairs(self.url.query_pairs().filter(|(name, _)| name != "password"));
        f.write_str(url.as_str().trim_end_matches('?'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_never_printed() {
        for text in ["postgres://me:hunter2@h/d", "mysql://me@h/d?password=hunter2", "postgres://me:1/hunter2@h/d"] {
            let shown = text.parse::<DatabaseUrl>().map_or_else(|error| error.to_string(), |url| url.to_string());
            assert!(!shown.contains("hunter2"), "{shown}");
        }
    }

    #[test]
    fn another_machine_is_verified_unless_the_url_says_otherwise() {
        let tls = |text: &str| text.parse::<DatabaseUrl>().unwrap().login().unwrap().tls;
        assert_eq!(tls("mysql://me@db.example.test/d"), Tls::Verified);
        assert_eq!(tls("mysql://me@db.example.test/d?ssl-mode=REQUIRED"), Tls::Unverified);
        assert_eq!(tls("mysql://me@127.0.0.1/d"), Tls::Off);
    }
}
