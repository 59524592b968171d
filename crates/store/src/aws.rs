//! AWS's services that take and give JSON, such as DynamoDB.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use http::Method;
use reqsign_aws_v4::{DefaultCredentialProvider, RequestSigner};
use reqsign_core::SignRequest;
use serde_json::Value;

use crate::{
    Context, Error, ErrorKind, Result,
    checksum::{Algorithm, Checksum},
    cloud::{self, Call, Credentials, Exchange, MAX_REPLY_BYTES, unsignable},
    s3::{Config, credentials},
    transport::{Body, Reply, Transport, header_text},
};

#[derive(Clone, Copy)]
pub struct Api {
    /// Starts its host's name, and ends with the name that it is signed under.
    pub host: &'static str,
    /// Starts the name of each operation.
    pub target: &'static str,
    /// Sets its endpoint.
    pub variable: &'static str,
}

pub struct Service {
    api: Api,
    url: String,
    region: String,
    context: Context,
    transport: Transport,
    environment: reqsign_core::Context,
    credentials: Credentials<DefaultCredentialProvider>,
    throttles: AtomicU64,
}

impl Service {
    pub async fn open(api: Api, config: &Config, context: &Context) -> Result<Self> {
        let (transport, environment) = credentials::surroundings(context);
        let (custom, region, profile) = config.locate(api.variable, &environment).await?;
        let usual = || {
            format!("https://{}.{region}.amazonaws.com{}", api.host, if region.starts_with("cn-") { ".cn" } else { "" })
        };
        let url = custom.map_or_else(usual, |url| crate::redact_url(&url).trim_end_matches('/').into());
        let credentials = credentials::chain(config, &profile)?;
        Ok(Self {
            api,
            url,
            region,
            context: context.clone(),
            transport,
            environment,
            credentials,
            throttles: 0.into(),
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Counts a refusal that came inside a success.
    pub fn note_throttle(&self) {
        self.throttles.fetch_add(1, Relaxed);
    }

    pub fn throttles(&self) -> u64 {
        self.throttles.load(Relaxed)
    }

    /// Retries what is worth it. A request that is not valid gives `Unsupported`, and a condition that fails `Changed`.
    pub async fn call(&self, operation: &str, request: &Value) -> Result<Value> {
        let body = Bytes::from(request.to_string());
        let call = Call::to(Method::POST, "/".into())
            .header("content-type", "application/x-amz-json-1.0")?
            .header("x-amz-target", format!("{}.{operation}", self.api.target))?
            .header("x-amz-content-sha256", Checksum::of(Algorithm::Sha256, &body).hex())?;
        let parse = |headers: &_, reply: &[u8]| {
            let claimed = header_text(headers, "x-amz-crc32").and_then(|text| text.parse::<u32>().ok());
            let is_whole = claimed.is_none_or(|sum| Checksum::of(Algorithm::Crc32, reply).bytes() == sum.to_be_bytes());
            let damaged = || Error::new(ErrorKind::Corrupt, "the reply was damaged on its way");
            serde_json::from_slice(reply).ok().filter(|_| is_whole).ok_or_else(damaged)
        };
        self.fetch(&call.body(vec![body]), parse).await
    }
}

impl Exchange for Service {
    fn context(&self) -> &Context {
        &self.context
    }

    async fn attempt(&self, call: &Call<'_>, body: Body) -> Result<Reply> {
        let (credential, mut head) = (self.credentials.get(&self.environment).await?, call.head(&self.url, &body)?);
        let signer = RequestSigner::new(self.api.host.rsplit('.').next().unwrap_or_default(), &self.region);
        signer.sign_request(&self.environment, &mut head, Some(&credential), None).await.map_err(unsignable)?;
        let mut reply = self.transport.send(call.request(head, body), call.patience).await?;
        if reply.status.is_success() {
            return Ok(reply);
        }
        let fault: Value = serde_json::from_slice(&reply.bytes(MAX_REPLY_BYTES).await?).unwrap_or_default();
        let code = fault["__type"].as_str().and_then(|name| name.rsplit('#').next()).unwrap_or_default();
        let kind = match code.trim_end_matches("Exception") {
            "ProvisionedThroughputExceeded" | "Throttling" | "RequestLimitExceeded" | "LimitExceeded" => {
                self.note_throttle();
                ErrorKind::Throttled
            }
            "ExpiredToken" if self.credentials.replace(&self.environment, &credential).await => ErrorKind::Transient,
            "ResourceNotFound" | "TrimmedDataAccess" => ErrorKind::NotFound,
            "ConditionalCheckFailed" | "ResourceInUse" | "ExpiredIterator" => ErrorKind::Changed,
            "Validation" | "ItemCollectionSizeLimitExceeded" => ErrorKind::Unsupported,
            "AccessDenied" | "UnrecognizedClient" | "InvalidSignature" | "ExpiredToken" => ErrorKind::Denied,
            "TransactionConflict" => ErrorKind::Transient,
            _ if reply.status.is_server_error() => ErrorKind::Transient,
            _ => ErrorKind::Failed,
        };
        let message = fault["message"].as_str().or(fault["Message"].as_str()).unwrap_or_default();
        Err(cloud::refusal((kind, ""), reply.status, code, message))
    }
}
