//! One HTTP/1.1 client for every back end: pooled connections, TLS, proxies and time limits.

pub mod address;
mod body;
mod connect;
mod watchdog;

use std::{error::Error as _, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{HeaderMap, HeaderValue, Request, StatusCode, header};
use hyper_util::{
    client::{legacy::Client, proxy::matcher::Matcher},
    rt::{TokioExecutor, TokioTimer},
};

pub use body::Body;
use connect::Connector;
pub use connect::{handshake_error, trusted_certificates, trusted_roots};
use watchdog::Watchdog;

use crate::{ByteStream, Error, Result};

const READ_BUFFER_BYTES: usize = 256 << 10;
/// Shorter than the 20 seconds after which S3 closes an idle connection.
const IDLE_CONNECTION_LIFE: Duration = Duration::from_secs(15);
const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("cartage/", env!("CARGO_PKG_VERSION")));

#[derive(Clone, Debug)]
pub struct Settings {
    pub connect_timeout: Duration,
    /// A transfer fails if it moves nothing, or less than `min_bytes_per_second` on average, for this long.
    pub stall_timeout: Duration,
    pub min_bytes_per_second: u64,
    /// PEM files of certificates to trust beside the system's.
    pub ca_files: Vec<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            connect_timeout: Duration::from_secs(15),
            stall_timeout: Duration::from_secs(60),
            min_bytes_per_second: 1024,
            ca_files: Vec::new(),
        }
    }
}

/// Which addresses a transport may connect to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Endpoints that the user configured.
    Anywhere,
    /// URLs from lists and redirects, which must not lead to a cloud's metadata service.
    NoLinkLocal,
}

/// How long a server may take over a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    Usual,
    /// It is joining parts or copying, and may send nothing or only spaces for minutes.
    ServerWork,
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: ByteStream,
}

impl Reply {
    /// Reads a body that should be short, and refuses one that is not.
    pub async fn bytes(&mut self, limit_bytes: usize) -> Result<Bytes> {
        let mut all = Vec::new();
        while let Some(chunk) = self.body.try_next().await? {
            if all.len() + chunk.len() > limit_bytes {
                return Err(Error::failed(format!("the server's reply is longer than {limit_bytes} bytes")));
            }
            all.extend_from_slice(&chunk);
        }
        Ok(all.into())
    }
}

pub fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

#[derive(Clone, Debug)]
pub struct Transport {
    client: Client<Connector, Body>,
    proxies: Arc<Matcher>,
    settings: Settings,
}

impl Transport {
    pub fn new(settings: &Settings, reach: Reach) -> Self {
        let proxies = Arc::new(Matcher::from_env());
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_CONNECTION_LIFE)
            .http1_max_buf_size(READ_BUFFER_BYTES)
            .http1_max_headers(400)
            .build(Connector::new(settings, reach, proxies.clone()));
        Self { client, proxies, settings: settings.clone() }
    }

    /// Makes one attempt. Any status is a reply; only the lack of one is an error.
    pub async fn send(&self, mut request: Request<Body>, patience: Patience) -> Result<Reply> {
        if request.uri().scheme() == Some(&http::uri::Scheme::HTTP)
            && let Some(auth) = connect::proxy_for(&self.proxies, request.uri()).and_then(|p| p.basic_auth().cloned())
        {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, auth);
        }
        request.headers_mut().entry(header::USER_AGENT).or_insert(USER_AGENT);
        let authority = request.uri().authority().cloned();
        let watchdog = Watchdog::new(&self.settings, patience);
        let progress = request.body().progress();
        let response = watchdog.guard_request(self.client.request(request), &progress).await;
        let response = response.and_then(|response| response.map_err(|error| describe(&error)));
        let (head, body) =
            response.map_err(|error| error.at(authority.as_ref().map_or("", |a| a.as_str())))?.into_parts();
        Ok(Reply { status: head.status, headers: head.headers, body: watchdog.guard_body(body) })
    }
}

/// The innermost cause says the most: "connection refused" rather than "client error".
fn describe(error: &hyper_util::client::legacy::Error) -> Error {
    let mut cause: &(dyn std::error::Error + 'static) = error;
    for inner in std::iter::successors(error.source(), |inner| (*inner).source()) {
        if let Some(ours) = inner.downcast_ref::<Error>() {
            return ours.clone();
        }
        cause = inner;
    }
    if error.is_connect() {
        Error::transient(format!("cannot connect: {cause}")).hint("check the address and the network")
    } else {
        Error::transient(format!("the connection broke: {cause}"))
    }
}
