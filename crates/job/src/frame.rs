//! The binary files of a job: a tag, the format's version, the content, and a CRC32C of them all.

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};
use store::{
    Error, ErrorKind, Result,
    checksum::{Algorithm, Checksum},
};

use crate::FORMAT;

const TAG: &[u8] = b"cartage\0";

/// Appends one frame to `out`.
pub(crate) fn append(value: &impl Serialize, mut out: Vec<u8>) -> Result<Vec<u8>> {
    let start = out.len();
    out.extend_from_slice(TAG);
    out.extend_from_slice(&FORMAT.to_le_bytes());
    let mut out = postcard::to_extend(value, out).map_err(|error| Error::failed(format!("internal fault: {error}")))?;
    let checksum = Checksum::of(Algorithm::Crc32c, &out[start..]);
    out.extend_from_slice(checksum.bytes());
    Ok(out)
}

/// Turns a task or a checkpoint into versioned bytes.
pub fn encode(value: &impl Serialize) -> Result<Bytes> {
    append(value, Vec::new()).map(Bytes::from)
}

pub fn decode<T: DeserializeOwned>(frame: &[u8]) -> Result<T> {
    let damaged = || {
        Error::new(ErrorKind::Corrupt, "the job's record is damaged")
            .hint("move its folder away; a new job will find by checksums what was already done")
    };
    let (checked, checksum) = frame.split_last_chunk::<4>().ok_or_else(damaged)?;
    let (version, content) = checked.strip_prefix(TAG).and_then(<[u8]>::split_first_chunk).ok_or_else(damaged)?;
    if Checksum::of(Algorithm::Crc32c, checked).bytes() != checksum {
        return Err(damaged());
    }
    check_version(u32::from_le_bytes(*version))?;
    postcard::from_bytes(content).map_err(|_| damaged())
}

pub fn check_version(version: u32) -> Result<()> {
    if version == FORMAT {
        return Ok(());
    }
    Err(Error::failed(format!("the job is in format {version}, and this cartage reads format {FORMAT}"))
        .hint("upgrade cartage"))
}

/// For the files that people may read. Each has a field `format`.
pub fn encode_json(value: &impl Serialize) -> Result<Bytes> {
    serde_json::to_vec_pretty(value).map(Bytes::from).map_err(|error| Error::failed(format!("internal fault: {error}")))
}

pub fn decode_json<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        format: u32,
    }
    let invalid = |error| Error::failed(format!("it cannot be read: {error}"));
    check_version(serde_json::from_slice::<Versioned>(text).map_err(invalid)?.format)?;
    serde_json::from_slice(text).map_err(invalid)
}
