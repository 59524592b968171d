use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::RwLock;
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, Profile};
use reqsign_core::{ProvideCredential, SigningCredential, time::Timestamp};
use tokio::time::Instant;

use super::Config;
use crate::{
    Error, ErrorKind, Result,
    transport::{Body, Patience, Reach, Settings, Transport},
};

/// Off a cloud machine nothing answers at the metadata address, and the user should hear so quickly.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// However many requests find the credentials stale at once, the provider is asked once.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
const IDENTITY_KEYS: [&str; 6] =
    ["aws_access_key_id", "role_arn", "credential_process", "sso_session", "sso_start_url", "web_identity_token_file"];

/// What `reqsign` needs to read files, run commands and call token services.
pub(super) fn environment(settings: &Settings) -> reqsign_core::Context {
    let settings = Settings { connect_timeout: settings.connect_timeout.min(CONNECT_TIMEOUT), ..settings.clone() };
    reqsign_core::Context::new()
        .with_env(reqsign_core::OsEnv)
        .with_file_read(reqsign_file_read_tokio::TokioFileRead)
        .with_command_execute(reqsign_command_execute_tokio::TokioCommandExecute)
        .with_sleep(reqsign_sleep_tokio::TokioSleep)
        .with_crypto(reqsign_crypto_rustcrypto::RustCryptoProvider::new())
        .with_http_send(TokenTransport(Transport::new(&settings, Reach::Anywhere)))
}

#[derive(Debug)]
struct TokenTransport(Transport);

impl reqsign_core::HttpSend for TokenTransport {
    async fn http_send(&self, mut request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        let exchange = async {
            honour_sts_endpoint(&mut request)?;
            let mut reply = self.0.send(request.map(|body| Body::chunks(&[body])), Patience::Usual).await?;
            let mut response = http::Response::new(reply.bytes(1 << 20).await?);
            (*response.status_mut(), *response.headers_mut()) = (reply.status, reply.headers);
            Ok(response)
        };
        exchange.await.map_err(|error: Error| reqsign_core::Error::unexpected(error.to_string()).set_retryable(true))
    }
}

/// For a profile with `role_arn`, `reqsign` goes to AWS's own STS whatever endpoint is set. The signed Host is kept.
fn honour_sts_endpoint(request: &mut http::Request<Bytes>) -> Result<()> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let is_aws_sts =
        request.uri().host().is_some_and(|host| host.starts_with("sts.") && host.contains(".amazonaws.com"));
    let is_ignored =
        variable("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let endpoint = variable("AWS_ENDPOINT_URL_STS").or_else(|| variable("AWS_ENDPOINT_URL"));
    if let Some(endpoint) = endpoint.filter(|_| is_aws_sts && !is_ignored) {
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        let uri = format!("{}{target}", endpoint.trim_end_matches('/')).parse();
        *request.uri_mut() = uri.map_err(|_| Error::usage("the STS endpoint is not a valid URL"))?;
    }
    Ok(())
}

/// The credential chain, with a cache that can be told when the store has refused its content.
pub(super) struct Credentials {
    /// `None` for fixed keys.
    provider: Option<DefaultCredentialProvider>,
    current: RwLock<Option<Arc<Credential>>>,
    last_load: tokio::sync::Mutex<Option<(Instant, Result<Arc<Credential>>)>>,
}

impl Credentials {
    pub fn new(config: &Config, profile: &Profile) -> Result<Self> {
        let mut builder = DefaultCredentialProvider::builder();
        if let Some(name) = &config.profile {
            if !IDENTITY_KEYS.iter().any(|key| profile.get(key).is_some()) {
                return Err(Error::usage(format!("the AWS profile `{name}` is missing or names no credentials"))
                    .hint("check ~/.aws/config and ~/.aws/credentials"));
            }
            builder = builder.with_profile(name);
            // The ambient identity belongs to the other side, and must never stand in for a named one.
            if profile.get("credential_source").is_none() && profile.get("source_profile").is_none() {
                builder = builder.no_ecs().no_imds();
            }
            if profile.get("credential_source") != Some("Environment") {
                builder = builder.no_env();
            }
            if profile.get("role_arn").is_none() {
                builder = builder.no_web_identity();
            }
        }
        Ok(Self {
            provider: config.keys.is_none().then(|| builder.build()),
            current: RwLock::new(config.keys.clone().map(Arc::new)),
            last_load: Default::default(),
        })
    }

    pub async fn get(&self, environment: &reqsign_core::Context) -> Result<Arc<Credential>> {
        let current = self.current.read().clone();
        match current {
            Some(credential) if credential.expires_in.is_none() || credential.is_valid() => Ok(credential),
            // They expire soon, but serve until then if new ones cannot be had.
            Some(credential) => self
                .reload(environment, None)
                .await
                .or_else(|error| if credential.is_valid_at(Timestamp::now()) { Ok(credential) } else { Err(error) }),
            None => self.reload(environment, None).await,
        }
    }

    /// Asks the chain again after the store refused `refused`, and says whether it gave something new.
    pub async fn replace(&self, environment: &reqsign_core::Context, refused: &Arc<Credential>) -> bool {
        self.reload(environment, Some(refused)).await.is_ok_and(|fresh| {
            fresh.access_key_id != refused.access_key_id || fresh.session_token != refused.session_token
        })
    }

    async fn reload(
        &self,
        environment: &reqsign_core::Context,
        refused: Option<&Arc<Credential>>,
    ) -> Result<Arc<Credential>> {
        let Some(provider) = &self.provider else { return Err(missing()) };
        let mut last_load = self.last_load.lock().await;
        if let Some((at, result)) = &*last_load
            && at.elapsed() < RELOAD_INTERVAL
            && !refused.zip(result.as_ref().ok()).is_some_and(|(refused, loaded)| Arc::ptr_eq(refused, loaded))
        {
            return result.clone();
        }
        let result = match provider.provide_credential(environment).await {
            Ok(credential) => credential.map(Arc::new).ok_or_else(missing),
            Err(error) => {
                let kind = if error.is_retryable() { ErrorKind::Transient } else { ErrorKind::Halt };
                Err(Error::new(kind, format!("cannot get AWS credentials: {error}")).hint("sign in again"))
            }
        };
        if let Ok(credential) = &result {
            *self.current.write() = Some(credential.clone());
        }
        *last_load = Some((Instant::now(), result.clone()));
        result
    }
}

fn missing() -> Error {
    Error::new(ErrorKind::Halt, "no AWS credentials were found").hint(
        "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, name a profile with --src-profile or --dst-profile, \
         or pass --src-anonymous for a public bucket",
    )
}
