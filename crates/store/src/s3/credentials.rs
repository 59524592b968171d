use bytes::Bytes;
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, Profile};

use super::Config;
use crate::{
    Context, Error, ErrorKind, Result,
    cloud::{Credentials, Identity, environment},
    transport::{Reach, Transport},
};

const IDENTITY_KEYS: [&str; 6] =
    ["aws_access_key_id", "role_arn", "credential_process", "sso_session", "sso_start_url", "web_identity_token_file"];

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

/// The transport to any of AWS's services, and the environment in which its credentials are found.
pub(crate) fn surroundings(context: &Context) -> (Transport, reqsign_core::Context) {
    let mut settings = context.transport.clone();
    settings.ca_files.extend(std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()).map(Into::into));
    (Transport::new(&settings, Reach::Anywhere), environment(&settings, honour_sts_endpoint))
}

pub(crate) fn chain(config: &Config, profile: &Profile) -> Result<Credentials<DefaultCredentialProvider>> {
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
    Ok(Credentials::new(config.keys.is_none().then(|| builder.build()), config.keys.clone()))
}

impl Identity for Credential {
    const CLOUD: &str = "AWS";

    fn secret(&self) -> [&str; 2] {
        [&self.access_key_id, self.session_token.as_deref().unwrap_or_default()]
    }

    fn missing() -> Error {
        Error::new(ErrorKind::Halt, "no AWS credentials were found").hint(
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, name a profile with --src-profile or --dst-profile, \
         or pass --src-anonymous for a public bucket",
        )
    }
}
