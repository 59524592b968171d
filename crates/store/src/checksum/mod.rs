//! Checksums, what stores claim about them, and how they are computed.

mod hasher;
mod md5_lanes;

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};
use crc_fast::CrcAlgorithm;
use serde::{Deserialize, Serialize};

pub use hasher::{Hasher, SavedHasher};

use crate::Part;

/// In order of cost, cheapest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Algorithm {
    Crc32c,
    Crc64Nvme,
    Crc32,
    Md5,
    Sha1,
    Sha256,
}

impl Algorithm {
    pub const ALL: [Self; 6] = [Self::Crc32c, Self::Crc64Nvme, Self::Crc32, Self::Md5, Self::Sha1, Self::Sha256];

    pub fn name(self) -> &'static str {
        match self {
            Self::Crc32c => "crc32c",
            Self::Crc64Nvme => "crc64nvme",
            Self::Crc32 => "crc32",
            Self::Md5 => "md5",
            Self::Sha1 => "sha1",
            Self::Sha256 => "sha256",
        }
    }

    pub fn size_bytes(self) -> usize {
        match self {
            Self::Crc32c | Self::Crc32 => 4,
            Self::Crc64Nvme => 8,
            Self::Md5 => 16,
            Self::Sha1 => 20,
            Self::Sha256 => 32,
        }
    }

    /// Whether the checksum of a whole follows from those of its parts, so that parts can come in any order.
    pub fn combines(self) -> bool {
        self.crc().is_some()
    }

    fn crc(self) -> Option<CrcAlgorithm> {
        match self {
            Self::Crc32c => Some(CrcAlgorithm::Crc32Iscsi),
            Self::Crc64Nvme => Some(CrcAlgorithm::Crc64Nvme),
            Self::Crc32 => Some(CrcAlgorithm::Crc32IsoHdlc),
            Self::Md5 | Self::Sha1 | Self::Sha256 => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum {
    pub algorithm: Algorithm,
    padded: [u8; 32],
}

impl Checksum {
    pub fn new(algorithm: Algorithm, bytes: &[u8]) -> Option<Self> {
        (bytes.len() == algorithm.size_bytes()).then(|| Self::of_digest(algorithm, bytes))
    }

    fn of_digest(algorithm: Algorithm, bytes: &[u8]) -> Self {
        let mut padded = [0; 32];
        padded[..bytes.len()].copy_from_slice(bytes);
        Self { algorithm, padded }
    }

    fn of_crc(algorithm: Algorithm, value: u64) -> Self {
        Self::of_digest(algorithm, &value.to_be_bytes()[8 - algorithm.size_bytes()..])
    }

    pub fn of(algorithm: Algorithm, data: &[u8]) -> Self {
        let mut state = hasher::State::new(algorithm);
        state.update(data);
        state.finish()
    }

    pub fn from_hex(algorithm: Algorithm, text: &str) -> Option<Self> {
        let mut padded = [0; 32];
        hex::decode_to_slice(text, &mut padded[..algorithm.size_bytes()]).ok()?;
        Some(Self { algorithm, padded })
    }

    /// Reads hex or base64, which cannot be confused: padded base64 of these sizes is never valid hex.
    pub fn parse(algorithm: Algorithm, text: &str) -> Option<Self> {
        Self::from_hex(algorithm, text).or_else(|| Self::new(algorithm, &STANDARD.decode(text).ok()?))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.padded[..self.algorithm.size_bytes()]
    }

    pub fn hex(&self) -> String {
        hex::encode(self.bytes())
    }

    pub fn base64(&self) -> String {
        STANDARD.encode(self.bytes())
    }

    fn as_crc(&self) -> u64 {
        self.bytes().iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
    }
}

impl fmt::Debug for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.algorithm.name(), self.hex())
    }
}

/// The checksums of one run of bytes, at most one for each algorithm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checksums(Vec<Checksum>);

impl Checksums {
    pub fn get(&self, algorithm: Algorithm) -> Option<Checksum> {
        self.iter().find(|checksum| checksum.algorithm == algorithm)
    }

    pub fn iter(&self) -> impl Iterator<Item = Checksum> + '_ {
        self.0.iter().copied()
    }

    /// The checksums of a whole, for each algorithm that combines and that every part has.
    pub fn combined(parts: &[Part]) -> Self {
        let combine = |algorithm: Algorithm| {
            let crc = algorithm.crc()?;
            let (first, rest) = parts.split_first()?;
            let value = rest.iter().try_fold(first.checksums.get(algorithm)?.as_crc(), |whole, part| {
                Some(crc_fast::checksum_combine(crc, whole, part.checksums.get(algorithm)?.as_crc(), part.span.size()))
            })?;
            Some(Checksum::of_crc(algorithm, value))
        };
        Algorithm::ALL.into_iter().filter_map(combine).collect()
    }

    /// Whether the two share an algorithm, and agree in every one that they share.
    pub fn agree_with(&self, other: &Self) -> bool {
        let mut shared = self.iter().filter_map(|ours| Some(other.get(ours.algorithm)? == ours)).peekable();
        shared.peek().is_some() && shared.all(|equal| equal)
    }
}

impl Extend<Checksum> for Checksums {
    fn extend<I: IntoIterator<Item = Checksum>>(&mut self, checksums: I) {
        for checksum in checksums {
            if self.get(checksum.algorithm).is_none() {
                self.0.push(checksum);
            }
        }
    }
}

impl FromIterator<Checksum> for Checksums {
    fn from_iter<I: IntoIterator<Item = Checksum>>(checksums: I) -> Self {
        let mut all = Self::default();
        all.extend(checksums);
        all
    }
}

/// Who stands behind a claim, which decides what a match or a mismatch shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Basis {
    /// The store worked it out from the bytes that it holds.
    Computed,
    /// An ETag that may or may not be an MD5. A match proves that it is; a mismatch proves nothing.
    Guessed,
    /// The uploader supplied it, and the store may never have checked. It can prove a read, but not replace one.
    Recorded,
    /// The user gave it, so it must hold whatever else does.
    Declared,
}

/// A checksum that someone says an item has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub checksum: Checksum,
    /// If set, this is the checksum of the checksums of that many parts.
    pub parts: Option<u32>,
    pub basis: Basis,
}

impl Claim {
    pub fn whole(checksum: Checksum, basis: Basis) -> Self {
        Self { checksum, parts: None, basis }
    }

    /// Reads `VALUE` or `VALUE-PARTS`, as S3 writes ETags and checksums.
    pub fn parse(algorithm: Algorithm, text: &str, basis: Basis) -> Option<Self> {
        let (value, parts) = match text.split_once('-') {
            Some((value, parts)) => (value, Some(parts.parse().ok().filter(|&parts| parts > 0)?)),
            None => (text, None),
        };
        Some(Self { checksum: Checksum::parse(algorithm, value)?, parts, basis })
    }

    pub fn algorithm(&self) -> Algorithm {
        self.checksum.algorithm
    }

    /// Whether checking it takes all the bytes in order.
    pub fn is_sequential(&self) -> bool {
        self.parts.is_none() && !self.algorithm().combines()
    }

    pub fn equals(&self, other: &Self) -> bool {
        self.checksum == other.checksum && self.parts == other.parts
    }

    /// Whether bytes with these checksums bear the claim out. `None` if they cannot tell.
    pub fn holds(&self, whole: &Checksums, parts: &[Part]) -> Option<bool> {
        let algorithm = self.algorithm();
        let actual = match self.parts {
            None => whole.get(algorithm)?,
            Some(1) if parts.len() != 1 => Checksum::of(algorithm, whole.get(algorithm)?.bytes()),
            Some(count) if count as usize == parts.len() => composite(algorithm, parts)?,
            Some(_) => return None,
        };
        Some(actual == self.checksum)
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.checksum)?;
        self.parts.map_or(Ok(()), |parts| write!(f, "-{parts}"))
    }
}

/// The checksum of the parts' checksums, which is how a multipart ETag is made.
pub fn composite(algorithm: Algorithm, parts: &[Part]) -> Option<Checksum> {
    let mut state = hasher::State::new(algorithm);
    for part in parts {
        state.update(part.checksums.get(algorithm)?.bytes());
    }
    Some(state.finish())
}
