use std::{fmt, path::PathBuf, str::FromStr};

use url::Url;

use crate::{Error, Result};

/// A place as the user typed it. Printing one never shows a secret.
#[derive(Clone, PartialEq, Eq)]
pub enum Location {
    Local(PathBuf),
    S3 { bucket: String, key: String },
    Web(Url),
    Stream,
}

impl FromStr for Location {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let scheme = text.split_once("://").filter(|(scheme, _)| scheme.bytes().all(|b| b.is_ascii_alphanumeric()));
        let Some((scheme, rest)) = scheme else {
            return match text {
                "" => Err(Error::usage("a location is empty").hint("check for an unset shell variable")),
                "-" => Ok(Self::Stream),
                _ => Ok(Self::Local(text.into())),
            };
        };
        match scheme.to_ascii_lowercase().as_str() {
            "s3" => {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                if bucket.is_empty() || !bucket.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b)) {
                    // The text is not repeated, since people put `key:secret@` here.
                    return Err(Error::usage("an s3:// location has no valid bucket name")
                        .hint("write s3://bucket/prefix, and give credentials through the environment or a profile"));
                }
                Ok(Self::S3 { bucket: bucket.into(), key: key.into() })
            }
            "http" | "https" => {
                Url::parse(text).map(Self::Web).map_err(|error| Error::usage(format!("not a valid URL: {error}")))
            }
            _ => Err(Error::usage(format!("{scheme}:// locations are not supported"))
                .hint("use a path, s3://, http://, https:// or -")),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::S3 { bucket, key } => write!(f, "s3://{bucket}/{key}"),
            Self::Web(url) => f.write_str(&redact_url(url)),
            Self::Stream => f.write_str("-"),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The URL without its user, password and query. Any parameter can be a secret, so none is kept.
pub fn redact_url(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_kept_exactly() {
        let location: Location = "S3://b//a/../x y?#".parse().unwrap();
        assert_eq!(location, Location::S3 { bucket: "b".into(), key: "/a/../x y?#".into() });
    }

    #[test]
    fn secrets_are_never_printed() {
        let location: Location = "https://me:hunter2@example.test:8443/a?sig=hunter2#hunter2".parse().unwrap();
        assert_eq!(format!("{location} {location:?}"), "https://example.test:8443/a https://example.test:8443/a");
        for text in ["s3://me:hunter2@b/k", "ftp://me:hunter2@h/", "http://me:hunter2@h:port/"] {
            assert!(!text.parse::<Location>().unwrap_err().to_string().contains("hunter2"));
        }
    }
}
