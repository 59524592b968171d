//! Headers and tokens for web sources, and the rule that they go only to the origin that they were given for.

use std::{path::PathBuf, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue, header::AUTHORIZATION};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use url::{Origin, Url};

use crate::{Error, Result};

/// Where a bearer token comes from. A file is read again when a server refuses the token.
#[derive(Clone, Debug)]
pub enum Token {
    Variable(String),
    File(PathBuf),
}

impl Token {
    fn load(&self) -> Result<HeaderValue> {
        let (token, place) = match self {
            Self::Variable(name) => {
                (std::env::var(name).map_err(|_| "it is not set".into()), "the token's variable".into())
            }
            Self::File(path) => (std::fs::read_to_string(path).map_err(|e| e.to_string()), path.display().to_string()),
        };
        let token: String = token.map_err(|cause: String| Error::usage(cause).at(&place))?;
        let token = token.trim_start_matches('\u{feff}').trim();
        let header = secret(&format!("Bearer {}", token.strip_prefix("Bearer ").unwrap_or(token)));
        header.filter(|_| !token.is_empty()).ok_or_else(|| Error::usage("it must hold one token on one line").at(place))
    }
}

fn secret(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

#[derive(Clone, Default)]
pub struct Access {
    origins: Vec<Origin>,
    headers: HeaderMap,
    token: Option<(Token, Arc<Mutex<HeaderValue>>)>,
}

impl Access {
    /// Adds lines of `Name: value`. `place` says where they came from; errors never quote them.
    pub fn add_headers(&mut self, lines: &str, place: &str) -> Result<()> {
        for (index, line) in lines.trim_start_matches('\u{feff}').lines().map(str::trim).enumerate() {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let header = line
                .split_once(':')
                .and_then(|(name, value)| Some((HeaderName::try_from(name.trim()).ok()?, secret(value.trim())?)));
            let invalid =
                || Error::usage("not a header").at(format!("{place}, line {}", index + 1)).hint("write `Name: value`");
            let (name, value) = header.ok_or_else(invalid)?;
            self.headers.append(name, value);
        }
        Ok(())
    }

    pub fn set_token(&mut self, token: Token) -> Result<()> {
        let header = token.load()?;
        self.token = Some((token, Arc::new(Mutex::new(header))));
        Ok(())
    }

    pub fn allow(&mut self, url: &Url) {
        self.origins.push(url.origin());
    }

    /// Whether there is something to send, and nowhere to send it yet.
    pub fn needs_origin(&self) -> bool {
        self.origins.is_empty() && (self.has_token() || !self.headers.is_empty())
    }

    pub(super) fn has_token(&self) -> bool {
        self.token.is_some()
    }

    /// What to send to `url`, which `start` led to.
    pub(super) fn headers(&self, start: &Url, url: &Url) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if self.origins.contains(&url.origin()) {
            headers = self.headers.clone();
            self.token.iter().for_each(|(_, header)| drop(headers.insert(AUTHORIZATION, header.lock().clone())));
        }
        if start.origin() == url.origin() && (!start.username().is_empty() || start.password().is_some()) {
            let pair = format!("{}:{}", start.username(), start.password().unwrap_or_default());
            let basic = secret(&format!("Basic {}", STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>())));
            basic.into_iter().for_each(|value| drop(headers.insert(AUTHORIZATION, value)));
        }
        headers
    }

    /// Loads the token again, and says whether `url` would now get something other than `refused`.
    pub(super) fn refresh(&self, start: &Url, url: &Url, refused: &HeaderMap) -> bool {
        if let Some((token, header)) = &self.token
            && let Ok(fresh) = token.load()
        {
            *header.lock() = fresh;
        }
        self.headers(start, url) != *refused
    }
}
