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
    /// The S3 endpoint of the source
    #[arg(long, value_name = "URL")]
    src_endpoint: Option<String>,
    /// The S3 endpoint of the target
    #[arg(long, value_name = "URL")]
    dst_endpoint: Option<String>,
    /// The AWS profile for the source
    #[arg(long, value_name = "NAME")]
    src_profile: Option<String>,
    /// The AWS profile for the target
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
    #[arg(long, value_name = "FILE")]
    src_sse_c_key_file: Option<PathBuf>,
    /// The customer key for the target
    #[arg(long, value_name = "FILE", conflicts_with = "sse")]
    dst_sse_c_key_file: Option<PathBuf>,
    /// Follow symbolic links in a local source
    #[arg(long, short = 'L')]
    pub follow_links: bool,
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
        Ok(Access { context: context.clone(), s3, follow_links: self.follow_links })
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
        Ok(Access { context: context.clone(), s3, follow_links: false })
    }
}

/// How to reach a job's folder that is in a bucket.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Job")]
pub struct JobStoreArgs {
    /// The S3 endpoint of the job's folder [default: the target's]
    #[arg(long, value_name = "URL")]
    job_endpoint: Option<String>,
    /// The AWS profile for the job's folder [default: the target's]
    #[arg(long, value_name = "NAME")]
    job_profile: Option<String>,
}

impl JobStoreArgs {
    pub fn override_with(&mut self, now: &Self) {
        override_each([&mut self.job_endpoint, &mut self.job_profile], [&now.job_endpoint, &now.job_profile]);
    }

    pub fn access(&self, context: Context, target: &s3::Config) -> Access {
        let mut s3 = match (&self.job_endpoint, &self.job_profile) {
            (None, None) => target.clone(),
            (endpoint, profile) => {
                s3::Config { endpoint: endpoint.clone(), profile: profile.clone(), ..Default::default() }
            }
        };
        // `status` must be able to read the job without the key to its data.
        if let Encryption::Customer(_) = s3.encryption {
            s3.encryption = Encryption::BucketDefault;
        }
        Access { context, s3, follow_links: false }
    }
}
