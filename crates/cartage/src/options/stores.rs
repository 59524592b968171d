use std::path::PathBuf;

use clap::ValueEnum;
use objects::Access;
use store::{
    Context, Result,
    s3::{self, CustomerKey, Encryption},
};

#[derive(Clone, Copy, ValueEnum)]
enum Addressing {
    Path,
    VirtualHost,
}

#[derive(Clone, Copy, ValueEnum)]
enum Sse {
    #[value(name = "AES256", alias = "s3")]
    StoreKey,
    #[value(name = "aws:kms", alias = "kms")]
    Kms,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Stores")]
pub struct StoreArgs {
    /// The endpoint of the source
    #[arg(long, value_name = "URL")]
    src_endpoint: Option<String>,
    /// The endpoint of the target
    #[arg(long, value_name = "URL")]
    dst_endpoint: Option<String>,
    /// The profile for the source
    #[arg(long, value_name = "NAME")]
    src_profile: Option<String>,
    /// The profile for the target
    #[arg(long, value_name = "NAME")]
    dst_profile: Option<String>,
    /// The region of the source, if the store does not say
    #[arg(long, value_name = "NAME")]
    src_region: Option<String>,
    /// The region of the target, if the store does not say
    #[arg(long, value_name = "NAME")]
    dst_region: Option<String>,
    /// Read the source without credentials
    #[arg(long, conflicts_with = "src_profile")]
    src_anonymous: bool,
    /// Reach the target without credentials
    #[arg(long, conflicts_with = "dst_profile")]
    dst_anonymous: bool,
    /// Where the source's bucket goes in a URL [default: virtual-host on AWS, else path]
    #[arg(long, value_name = "STYLE")]
    src_addressing: Option<Addressing>,
    /// Where the target's bucket goes in a URL
    #[arg(long, value_name = "STYLE")]
    dst_addressing: Option<Addressing>,
    /// The source's ETags look like MD5s but are not
    #[arg(long)]
    src_opaque_etags: bool,
    /// The target's ETags look like MD5s but are not
    #[arg(long)]
    dst_opaque_etags: bool,
    /// List the source in one run, for a store that does not list in byte order
    #[arg(long)]
    serial_listing: bool,
    /// Agree to pay for requests to a requester-pays bucket
    #[arg(long)]
    requester_pays: bool,
    /// Have the target encrypt with its own key, or with KMS
    #[arg(long, value_name = "KIND", ignore_case = true)]
    sse: Option<Sse>,
    /// Have the target encrypt with this KMS key
    #[arg(long, value_name = "ID", conflicts_with = "dst_sse_c_key_file")]
    sse_kms_key_id: Option<String>,
    /// The customer key that the source is encrypted with: 32 bytes, raw or base64
    #[arg(long, value_name = "FILE", value_parser = crate::options::file())]
    src_sse_c_key_file: Option<PathBuf>,
    /// The customer key for the target
    #[arg(long, value_name = "FILE", conflicts_with = "sse", value_parser = crate::options::file())]
    dst_sse_c_key_file: Option<PathBuf>,
    /// Whether local sources are on spinning disks, to be read one file at a time [default: as the system says]
    #[arg(long, value_name = "yes|no", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    spinning: Option<bool>,
    /// Follow symbolic links in a local source
    #[arg(long, short = 'L')]
    pub follow_links: bool,
    #[command(flatten)]
    ssh: SshArgs,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Stores")]
struct SshArgs {
    /// The private key for sftp:// [default: as ssh chooses]
    #[arg(long, value_name = "FILE", value_parser = crate::options::file())]
    ssh_key: Option<PathBuf>,
    /// The host keys to trust for sftp:// [default: ssh's own]
    #[arg(long, value_name = "FILE", value_parser = crate::options::file())]
    known_hosts: Option<PathBuf>,
    /// A file to use in place of ~/.ssh/config
    #[arg(long, value_name = "FILE", value_parser = crate::options::file())]
    ssh_config: Option<PathBuf>,
}

impl SshArgs {
    fn config(&self) -> store::sftp::Config {
        store::sftp::Config {
            key: self.ssh_key.clone(),
            known_hosts: self.known_hosts.clone(),
            file: self.ssh_config.clone(),
        }
    }
}

/// For a command that has only one side. Each option also answers to its `--src-` and `--dst-` names.
#[derive(clap::Args)]
#[command(next_help_heading = "Stores")]
pub struct PlaceArgs {
    /// The store's endpoint
    #[arg(long, value_name = "URL", aliases = ["src-endpoint", "dst-endpoint"])]
    endpoint: Option<String>,
    /// The profile to use
    #[arg(long, value_name = "NAME", aliases = ["src-profile", "dst-profile"])]
    profile: Option<String>,
    /// The region, if the store does not say
    #[arg(long, value_name = "NAME", aliases = ["src-region", "dst-region"])]
    region: Option<String>,
    /// Use no credentials
    #[arg(long, conflicts_with = "profile", aliases = ["src-anonymous", "dst-anonymous"])]
    anonymous: bool,
    /// Where the bucket goes in a URL [default: virtual-host on AWS, else path]
    #[arg(long, value_name = "STYLE", aliases = ["src-addressing", "dst-addressing"])]
    addressing: Option<Addressing>,
    /// The store's ETags look like MD5s but are not
    #[arg(long, aliases = ["src-opaque-etags", "dst-opaque-etags"])]
    opaque_etags: bool,
    /// Agree to pay for requests to a requester-pays bucket
    #[arg(long)]
    requester_pays: bool,
    /// The customer key that the objects are encrypted with: 32 bytes, raw or base64
    #[arg(long, value_name = "FILE", aliases = ["src-sse-c-key-file", "dst-sse-c-key-file"], value_parser = crate::options::file())]
    sse_c_key_file: Option<PathBuf>,
    #[command(flatten)]
    ssh: SshArgs,
}

impl PlaceArgs {
    pub fn access(&self, context: &Context) -> Result<Access> {
        let s3 = s3::Config {
            endpoint: self.endpoint.clone(),
            profile: self.profile.clone(),
            region: self.region.clone(),
            anonymous: self.anonymous,
            requester_pays: self.requester_pays,
            addressing: self.addressing.map(Into::into),
            encryption: customer_key(&self.sse_c_key_file)?.unwrap_or_default(),
            opaque_etags: self.opaque_etags,
            ..s3::Config::default()
        };
        Ok(Access { context: context.clone(), s3, ssh: self.ssh.config(), ..Access::default() })
    }
}

/// `usual`, with the endpoint and the profile that were given for place number `index`.
pub fn nth_access(usual: &Access, index: usize, endpoints: &[String], profiles: &[String]) -> Access {
    let (mut access, nth) =
        (usual.clone(), |given: &[String]| given.get(index).filter(|text| !text.is_empty()).cloned());
    if let Some(profile) = nth(profiles) {
        (access.s3.profile, access.s3.endpoint) = (Some(profile), None);
    }
    access.s3.endpoint = nth(endpoints).or(access.s3.endpoint);
    access
}

impl From<Addressing> for s3::Addressing {
    fn from(addressing: Addressing) -> Self {
        match addressing {
            Addressing::Path => Self::Path,
            Addressing::VirtualHost => Self::VirtualHost,
        }
    }
}

fn customer_key(file: &Option<PathBuf>) -> Result<Option<Encryption>> {
    file.as_deref().map(|path| CustomerKey::from_file(path).map(Encryption::Customer)).transpose()
}

fn override_each<const N: usize>(settings: [&mut Option<String>; N], given: [&Option<String>; N]) {
    settings
        .into_iter()
        .zip(given)
        .filter(|(_, given)| given.is_some())
        .for_each(|(setting, given)| setting.clone_from(given));
}

impl StoreArgs {
    /// Takes the endpoints and profiles that `now` names.
    pub fn override_with(&mut self, now: &Self) {
        override_each(
            [&mut self.src_endpoint, &mut self.dst_endpoint, &mut self.src_profile, &mut self.dst_profile],
            [&now.src_endpoint, &now.dst_endpoint, &now.src_profile, &now.dst_profile],
        );
    }

    pub fn source(&self, context: &Context) -> Result<Access> {
        let s3 = s3::Config {
            endpoint: self.src_endpoint.clone(),
            profile: self.src_profile.clone(),
            region: self.src_region.clone(),
            anonymous: self.src_anonymous,
            requester_pays: self.requester_pays,
            addressing: self.src_addressing.map(Into::into),
            encryption: customer_key(&self.src_sse_c_key_file)?.unwrap_or_default(),
            opaque_etags: self.src_opaque_etags,
            serial_listing: self.serial_listing,
            keys: None,
        };
        Ok(Access {
            context: context.clone(),
            s3,
            ssh: self.ssh.config(),
            follow_links: self.follow_links,
            is_spinning: self.spinning,
        })
    }

    pub fn target(&self, context: &Context) -> Result<Access> {
        let encryption = match (self.sse, &self.sse_kms_key_id) {
            (Some(Sse::StoreKey), Some(_)) => {
                return Err(store::Error::usage("--sse-kms-key-id goes with --sse aws:kms"));
            }
            (Some(Sse::StoreKey), None) => Encryption::StoreKey,
            (None, None) => customer_key(&self.dst_sse_c_key_file)?.unwrap_or_default(),
            (_, key_id) => Encryption::Kms(key_id.clone()),
        };
        let s3 = s3::Config {
            endpoint: self.dst_endpoint.clone(),
            profile: self.dst_profile.clone(),
            region: self.dst_region.clone(),
            anonymous: self.dst_anonymous,
            requester_pays: self.requester_pays,
            addressing: self.dst_addressing.map(Into::into),
            encryption,
            opaque_etags: self.dst_opaque_etags,
            serial_listing: self.serial_listing,
            keys: None,
        };
        Ok(Access { context: context.clone(), s3, ssh: self.ssh.config(), ..Access::default() })
    }
}

/// How to reach a job's folder that is in a bucket.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Job")]
pub struct JobStoreArgs {
    /// The endpoint of the job's folder [default: the target's]
    #[arg(long, value_name = "URL")]
    job_endpoint: Option<String>,
    /// The profile for the job's folder [default: the target's]
    #[arg(long, value_name = "NAME")]
    job_profile: Option<String>,
}

impl JobStoreArgs {
    pub fn arguments(&self) -> Vec<String> {
        let options = [("endpoint", &self.job_endpoint), ("profile", &self.job_profile)];
        options.into_iter().filter_map(|(name, value)| Some(format!("--job-{name}={}", value.as_ref()?))).collect()
    }

    pub fn override_with(&mut self, now: &Self) {
        override_each([&mut self.job_endpoint, &mut self.job_profile], [&now.job_endpoint, &now.job_profile]);
    }

    pub fn access(&self, context: Context, target: &Access) -> Access {
        let mut s3 = match (&self.job_endpoint, &self.job_profile) {
            (None, None) => target.s3.clone(),
            (endpoint, profile) => {
                s3::Config { endpoint: endpoint.clone(), profile: profile.clone(), ..Default::default() }
            }
        };
        // `status` must be able to read the job without the key to its data.
        if let Encryption::Customer(_) = s3.encryption {
            s3.encryption = Encryption::BucketDefault;
        }
        Access { context, s3, ssh: target.ssh.clone(), ..Access::default() }
    }
}
