use std::{fmt, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use reqsign_aws_v4::{Profile, SharedConfig};
use url::Url;

use crate::{Error, Result, cloud::parse_endpoint, transport::address};

/// How to reach S3 for one side of a job. What is left out comes from AWS's usual variables and files.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub endpoint: Option<String>,
    pub profile: Option<String>,
    pub region: Option<String>,
    pub anonymous: bool,
    pub requester_pays: bool,
    pub addressing: Option<Addressing>,
    pub encryption: Encryption,
    /// The store's ETags look like MD5s but are not.
    pub opaque_etags: bool,
    /// Never list ranges of keys side by side.
    pub serial_listing: bool,
    /// An access key id and its secret, which take the place of the credential chain.
    pub keys: Option<reqsign_aws_v4::Credential>,
}

impl Config {
    pub fn with_keys(self, access_key_id: &str, secret_access_key: &str) -> Self {
        let (access_key_id, secret_access_key) = (access_key_id.into(), secret_access_key.into());
        Self {
            keys: Some(reqsign_aws_v4::Credential { access_key_id, secret_access_key, ..Default::default() }),
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Addressing {
    Path,
    VirtualHost,
}

#[derive(Clone, Debug, Default)]
pub enum Encryption {
    #[default]
    BucketDefault,
    StoreKey,
    /// With a key id, or the account's default key.
    Kms(Option<String>),
    Customer(CustomerKey),
}

#[derive(Clone)]
pub struct CustomerKey(pub(super) [u8; 32]);

impl CustomerKey {
    pub fn from_file(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|error| Error::usage(error.to_string()).at(path.display()))?;
        let key =
            bytes.as_slice().try_into().ok().or_else(|| STANDARD.decode(bytes.trim_ascii()).ok()?.try_into().ok());
        key.map(Self).ok_or_else(|| {
            Error::usage("not an encryption key").at(path.display()).hint("give 32 bytes, raw or in base64")
        })
    }
}

impl fmt::Debug for CustomerKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CustomerKey(..)")
    }
}

/// Where requests for one bucket go.
pub(super) struct Endpoint {
    /// `None` for AWS itself, whose host depends on the region.
    custom: Option<Url>,
    addressing: Addressing,
    pub bucket: String,
}

pub(super) struct Resolved {
    pub endpoint: Endpoint,
    pub region: String,
    pub profile: Profile,
}

impl Config {
    /// The endpoint unless it is AWS's own, the region and the profile, for the service whose endpoint `variable` sets.
    /// A flag wins over a profile named for this side, which wins over the environment.
    pub(crate) async fn locate(
        &self,
        variable: &str,
        environment: &reqsign_core::Context,
    ) -> Result<(Option<Url>, String, Profile)> {
        let shared = self.profile.iter().fold(SharedConfig::new(), SharedConfig::with_profile);
        let profile = shared.load(environment).await.map_err(|error| Error::usage(format!("AWS config: {error}")))?;
        let named = |key| self.profile.as_ref().and(profile.get(key)).map(String::from);
        let endpoint = (self.endpoint.clone())
            .or_else(|| named("endpoint_url"))
            .or_else(|| environment.env_var(variable))
            .or_else(|| profile.endpoint_url().map(String::from));
        let custom = endpoint.filter(|text| !text.is_empty()).map(|text| parse_endpoint(&text, "https")).transpose()?;
        let region = (self.region.clone())
            .or_else(|| named("region"))
            .or_else(|| profile.region().map(String::from))
            .filter(|region| !region.is_empty())
            .unwrap_or_else(|| "us-east-1".into());
        Ok((custom, region, profile))
    }

    pub(super) async fn resolve(&self, bucket: &str, environment: &reqsign_core::Context) -> Result<Resolved> {
        let (custom, region, profile) = self.locate("AWS_ENDPOINT_URL_S3", environment).await?;
        let mut endpoint = Endpoint { custom, addressing: Addressing::Path, bucket: bucket.into() };
        // A dot would not match AWS's wildcard certificate.
        let fits_host = bucket.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-');
        let usual = if endpoint.custom.is_none() && fits_host { Addressing::VirtualHost } else { Addressing::Path };
        endpoint.addressing = self.addressing.unwrap_or(usual);
        if endpoint.addressing == Addressing::VirtualHost && endpoint.host().and_then(address::literal).is_some() {
            return Err(Error::usage("virtual-host addressing needs an endpoint with a name, not an IP address"));
        }
        Ok(Resolved { endpoint, region, profile })
    }
}

impl Endpoint {
    fn host(&self) -> Option<&str> {
        self.custom.as_ref()?.host_str()
    }

    pub fn is_aws(&self) -> bool {
        self.host().is_none_or(|host| {
            host.trim_end_matches(".cn").ends_with(".amazonaws.com") && host.split('.').any(|l| l.starts_with("s3"))
        })
    }

    /// Names the service. Empty for AWS, where a bucket's name is enough.
    pub fn service(&self) -> String {
        let custom = self.custom.as_ref().filter(|_| !self.is_aws());
        custom.map_or_else(String::new, |url| crate::redact_url(url).trim_end_matches('/').into())
    }

    /// The bucket's URL, with no final slash.
    pub fn base(&self, region: &str) -> String {
        let (scheme, host, path) = match &self.custom {
            Some(url) => (url.scheme(), url.authority().to_owned(), url.path().trim_end_matches('/')),
            None => (
                "https",
                format!("s3.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" }),
                "",
            ),
        };
        match self.addressing {
            Addressing::Path => format!("{scheme}://{host}{path}/{}", self.bucket),
            Addressing::VirtualHost => format!("{scheme}://{}.{host}{path}", self.bucket),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn endpoint(bucket: &str, endpoint: Option<&str>) -> Endpoint {
        let config = Config { endpoint: endpoint.map(String::from), ..Config::default() };
        config.resolve(bucket, &reqsign_core::Context::new()).await.unwrap().endpoint
    }

    #[tokio::test]
    async fn buckets_are_addressed_as_each_service_wants() {
        assert_eq!(endpoint("b", None).await.base("eu-west-1"), "https://b.s3.eu-west-1.amazonaws.com");
        assert_eq!(endpoint("a.b", None).await.base("cn-north-1"), "https://s3.cn-north-1.amazonaws.com.cn/a.b");
        assert_eq!(endpoint("b", Some("store.test:9000/s3/")).await.base("x"), "https://store.test:9000/s3/b");
    }

    #[tokio::test]
    async fn only_s3_itself_is_trusted_without_a_probe() {
        assert!(endpoint("b", Some("https://s3.eu-west-1.amazonaws.com")).await.is_aws());
        assert!(!endpoint("b", Some("https://minio-1.elb.amazonaws.com")).await.is_aws());
    }
}
