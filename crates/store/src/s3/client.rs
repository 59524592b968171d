//! Signs and sends requests for one bucket, and deals with regions, clocks and expiring credentials.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{HeaderMap, HeaderValue, request::Parts};
use parking_lot::RwLock;
use reqsign_aws_v4::{Credential, RequestSigner};
use reqsign_core::{SignRequest, time::Timestamp};

use super::{Config, config::Endpoint, credentials, faults::Fault};
use crate::{
    Context, Error, Result,
    cloud::{self, Call, Credentials, Exchange, MAX_REPLY_BYTES, unsignable},
    transport::{Body, Reply, Transport, header_text},
};

/// S3 allows 15 minutes, and some other stores 5.
const TOLERATED_SKEW_SECONDS: i64 = 240;

pub(super) struct Client {
    pub config: Config,
    pub context: Context,
    pub endpoint: Endpoint,
    transport: Transport,
    environment: reqsign_core::Context,
    credentials: Option<Credentials<reqsign_aws_v4::DefaultCredentialProvider>>,
    /// The region, and the bucket's URL there.
    place: RwLock<Arc<(String, String)>>,
    skew_seconds: AtomicI64,
}

impl Client {
    pub async fn new(bucket: &str, config: &Config, context: &Context) -> Result<Self> {
        let (transport, environment) = credentials::surroundings(context);
        let resolved = config.resolve(bucket, &environment).await?;
        let base = resolved.endpoint.base(&resolved.region);
        Ok(Self {
            config: config.clone(),
            context: context.clone(),
            endpoint: resolved.endpoint,
            transport,
            environment,
            credentials: (!config.anonymous).then(|| credentials::chain(config, &resolved.profile)).transpose()?,
            place: RwLock::new(Arc::new((resolved.region, base))),
            skew_seconds: AtomicI64::new(0),
        })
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

    /// A URL that makes the call for whoever has it.
    pub async fn presign(&self, call: &Call<'_>, life: Duration) -> Result<String> {
        let credential =
            self.credentials.as_ref().ok_or_else(cloud::nothing_to_sign_with)?.get(&self.environment).await?;
        let (place, skew_seconds) = (self.place.read().clone(), self.skew_seconds.load(Relaxed));
        let mut head = call.head(&place.1, &Body::empty())?;
        self.sign(&mut head, &place.0, skew_seconds, Some(&credential), Some(life)).await?;
        Ok(head.uri.to_string())
    }

    async fn sign(
        &self,
        head: &mut Parts,
        region: &str,
        skew_seconds: i64,
        credential: Option<&Credential>,
        life: Option<Duration>,
    ) -> Result<()> {
        let mut signer = RequestSigner::new("s3", region);
        if skew_seconds != 0 {
            let time = Timestamp::from_second(Timestamp::now().as_second() + skew_seconds);
            signer = signer.with_time(time.map_err(unsignable)?);
        }
        signer.sign_request(&self.environment, head, credential, life).await.map_err(unsignable)
    }
}

impl Exchange for Client {
    fn context(&self) -> &Context {
        &self.context
    }

    async fn attempt(&self, call: &Call<'_>, body: Body) -> Result<Reply> {
        self.context.pace_request().await;
        let credential = match &self.credentials {
            Some(credentials) => Some(credentials.get(&self.environment).await?),
            None => None,
        };
        let place = self.place.read().clone();
        let skew_seconds = self.skew_seconds.load(Relaxed);
        let mut head = call.head(&place.1, &body)?;
        if self.config.requester_pays {
            head.headers.insert("x-amz-request-payer", HeaderValue::from_static("requester"));
        }
        self.sign(&mut head, &place.0, skew_seconds, credential.as_deref(), None).await?;
        let mut reply = self.transport.send(call.request(head, body), call.patience).await?;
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
        Err(fault.into_error())
    }

    /// S3 answers 200 before it starts on long work.
    fn hidden_fault(&self, reply: &Reply, body: &[u8]) -> Option<Error> {
        body.trim_ascii_end().ends_with(b"</Error>").then(|| Fault::read(reply.status, body).into_error())
    }
}
