//! Signs and sends requests for one bucket, and deals with regions, clocks and expiring credentials.

use std::{
    borrow::Cow,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, header};
use parking_lot::RwLock;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqsign_aws_v4::{Credential, RequestSigner};
use reqsign_core::{SignRequest, time::Timestamp};

use super::{
    Config,
    config::Endpoint,
    credentials::{self, Credentials},
    faults::Fault,
};
use crate::{
    Context, Error, ErrorKind, Result,
    transport::{Body, Patience, Reach, Reply, Transport, header_text},
};

pub(super) const QUERY_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
pub(super) const PATH_ESCAPES: &AsciiSet = &QUERY_ESCAPES.remove(b'/');
const MAX_REPLY_BYTES: usize = 16 << 20;
/// S3 allows 15 minutes, and some other stores 5.
const TOLERATED_SKEW_SECONDS: i64 = 240;

/// A request that can be sent any number of times.
pub(super) struct Call<'a> {
    method: Method,
    /// The path and query beneath the bucket.
    target: String,
    pub headers: HeaderMap,
    body: Cow<'a, [Bytes]>,
    patience: Patience,
    expects_rejection: bool,
}

impl<'a> Call<'a> {
    pub fn new(method: Method, full_key: &str) -> Self {
        let mut target = String::with_capacity(full_key.len() + 8);
        target.push('/');
        target.extend(utf8_percent_encode(full_key, PATH_ESCAPES));
        let (headers, body) = (HeaderMap::with_capacity(12), Cow::Borrowed(&[][..]));
        Self { method, target, headers, body, patience: Patience::Usual, expects_rejection: false }
    }

    pub fn query(mut self, name: &str, value: &str) -> Self {
        self.target.push(if self.target.contains('?') { '&' } else { '?' });
        self.target.extend([name, "="].into_iter().chain(utf8_percent_encode(value, QUERY_ESCAPES)));
        self
    }

    pub fn header(mut self, name: &'static str, value: impl AsRef<[u8]>) -> Result<Self> {
        self.set(HeaderName::from_static(name), value.as_ref())?;
        Ok(self)
    }

    pub fn set(&mut self, name: HeaderName, value: &[u8]) -> Result<()> {
        let value =
            HeaderValue::from_bytes(value).map_err(|_| Error::failed(format!("{name} has an illegal value")))?;
        self.headers.append(name, value);
        Ok(())
    }

    pub fn body(self, body: impl Into<Cow<'a, [Bytes]>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn server_work(self) -> Self {
        Self { patience: Patience::ServerWork, ..self }
    }

    /// A checksum error is the answer that a probe hopes for, and no reason to try again.
    pub fn expecting_rejection(self, expects_rejection: bool) -> Self {
        Self { expects_rejection, ..self }
    }
}

pub(super) struct Client {
    pub config: Config,
    pub context: Context,
    pub endpoint: Endpoint,
    transport: Transport,
    environment: reqsign_core::Context,
    credentials: Option<Credentials>,
    /// The region, and the bucket's URL there.
    place: RwLock<Arc<(String, String)>>,
    skew_seconds: AtomicI64,
}

impl Client {
    pub async fn new(bucket: &str, config: &Config, context: &Context) -> Result<Self> {
        let mut settings = context.transport.clone();
        settings.ca_files.extend(std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()).map(Into::into));
        let environment = credentials::environment(&settings);
        let resolved = config.resolve(bucket, &environment).await?;
        let base = resolved.endpoint.base(&resolved.region);
        Ok(Self {
            config: config.clone(),
            context: context.clone(),
            endpoint: resolved.endpoint,
            transport: Transport::new(&settings, Reach::Anywhere),
            environment,
            credentials: (!config.anonymous).then(|| Credentials::new(config, &resolved.profile)).transpose()?,
            place: RwLock::new(Arc::new((resolved.region, base))),
            skew_seconds: AtomicI64::new(0),
        })
    }

    /// Retries until a successful reply begins.
    pub async fn open(&self, call: &Call<'_>) -> Result<Reply> {
        self.context.retry.run(|| self.attempt(call, Body::chunks(&call.body))).await
    }

    /// Retries until a whole successful reply has been read and understood.
    pub async fn fetch<T>(&self, call: &Call<'_>, parse: impl Fn(&HeaderMap, &[u8]) -> Result<T>) -> Result<T> {
        self.context.retry.run(|| self.fetch_once(call, Body::chunks(&call.body), &parse)).await
    }

    pub async fn fetch_once<T>(
        &self,
        call: &Call<'_>,
        body: Body,
        parse: impl Fn(&HeaderMap, &[u8]) -> Result<T>,
    ) -> Result<T> {
        let mut reply = self.attempt(call, body).await?;
        let body = reply.bytes(MAX_REPLY_BYTES).await?;
        // S3 answers 200 before it starts on long work, so a failure can only show in the body.
        if body.trim_ascii_end().ends_with(b"</Error>") {
            return Err(self.judge(call, Fault::read(reply.status, &body)));
        }
        parse(&reply.headers, &body)
    }

    async fn attempt(&self, call: &Call<'_>, body: Body) -> Result<Reply> {
        self.context.pace_request().await;
        let credential = match &self.credentials {
            Some(credentials) => Some(credentials.get(&self.environment).await?),
            None => None,
        };
        let place = self.place.read().clone();
        let skew_seconds = self.skew_seconds.load(Relaxed);
        let request = self.sign(call, body, &place, skew_seconds, credential.as_deref()).await?;
        let mut reply = self.transport.send(request, call.patience).await?;
        if reply.status.is_success() {
            return Ok(reply);
        }
        let fault = Fault::read(reply.status, &reply.bytes(MAX_REPLY_BYTES).await.unwrap_or_default());
        if matches!(fault.status.as_u16(), 301 | 307 | 400 | 403) {
            self.adopt_region(&reply.headers, &fault, &place.0)?;
            self.adopt_clock(&reply.headers, skew_seconds)?;
            // A reply to HEAD cannot say that the token is the trouble.
            if let Some((credentials, refused)) = self.credentials.as_ref().zip(credential)
                && (fault.is_expiry()
                    || refused.session_token.is_some() && matches!(&*fault.code, "" | "InvalidAccessKeyId"))
                && credentials.replace(&self.environment, &refused).await
            {
                return Err(Error::transient("the credentials expired"));
            }
        }
        Err(self.judge(call, fault))
    }

    fn judge(&self, call: &Call<'_>, fault: Fault) -> Error {
        let error = fault.into_error();
        match error.kind() {
            ErrorKind::Throttled => self.context.observer.throttled(),
            ErrorKind::Corrupt if call.expects_rejection => return error.after_retries(false),
            _ => {}
        }
        error
    }

    fn adopt_region(&self, headers: &HeaderMap, fault: &Fault, used: &str) -> Result<()> {
        let region = header_text(headers, "x-amz-bucket-region").unwrap_or(&fault.region);
        let plausible = !region.is_empty() && region.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
        if !plausible || region == used {
            return Ok(());
        }
        *self.place.write() = Arc::new((region.into(), self.endpoint.base(region)));
        Err(Error::transient(format!("the bucket is in region {region}")))
    }

    fn adopt_clock(&self, headers: &HeaderMap, used_seconds: i64) -> Result<()> {
        let Some(theirs) = header_text(headers, "date").and_then(crate::content::http_time) else { return Ok(()) };
        let skew_seconds = theirs.seconds - Timestamp::now().as_second();
        if (skew_seconds - used_seconds).abs() < TOLERATED_SKEW_SECONDS {
            return Ok(());
        }
        self.skew_seconds.store(skew_seconds, Relaxed);
        Err(Error::transient(format!("this machine's clock is {skew_seconds} s behind the store's")))
    }

    async fn sign(
        &self,
        call: &Call<'_>,
        body: Body,
        (region, base): &(String, String),
        skew_seconds: i64,
        credential: Option<&Credential>,
    ) -> Result<Request<Body>> {
        let unsignable = |error: &dyn std::fmt::Display| Error::failed(format!("cannot make the request: {error}"));
        let (mut head, ()) = Request::new(()).into_parts();
        head.method = call.method.clone();
        head.uri = [base.as_str(), &call.target].concat().try_into().map_err(|error| unsignable(&error))?;
        // Content headers may hold raw UTF-8, which cannot be signed and need not be.
        let signable = |value: &HeaderValue| value.as_bytes().is_ascii();
        head.headers.reserve(call.headers.len() + 8);
        for (name, value) in call.headers.iter().filter(|(_, value)| signable(value)) {
            head.headers.append(name, value.clone());
        }
        if self.config.requester_pays {
            head.headers.insert("x-amz-request-payer", HeaderValue::from_static("requester"));
        }
        let mut signer = RequestSigner::new("s3", region);
        if skew_seconds != 0 {
            let time = Timestamp::from_second(Timestamp::now().as_second() + skew_seconds);
            signer = signer.with_time(time.map_err(|error| unsignable(&error))?);
        }
        signer
            .sign_request(&self.environment, &mut head, credential, None)
            .await
            .map_err(|error| unsignable(&error))?;
        for (name, value) in call.headers.iter().filter(|(_, value)| !signable(value)) {
            head.headers.append(name, value.clone());
        }
        if call.method == Method::PUT || call.method == Method::POST {
            head.headers.insert(header::CONTENT_LENGTH, body.length().into());
        }
        Ok(Request::from_parts(head, body))
    }
}
