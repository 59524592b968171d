use bytes::Bytes;
use futures_util::TryStreamExt;
use md5::Md5;
use serde::{Deserialize, Serialize};
use sha1::Sha1;
use sha2::{
    Digest, Sha256,
    digest::common::hazmat::{SerializableState, SerializedState},
};

use super::{Algorithm, Checksum, Checksums, md5_lanes::Lane};
use crate::{ByteStream, Result};

/// Below this, waiting for other streams to share vector lanes with costs more than it saves.
const SHARED_MD5_FROM_BYTES: u64 = 2 << 10;

/// Computes several checksums in one pass. The libraries beneath pick their CPU features at run time.
pub struct Hasher {
    states: Vec<State>,
    lane: Option<Lane>,
}

/// A hasher's progress, from which another process can go on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedHasher(Vec<(Algorithm, Vec<u8>)>);

impl Hasher {
    /// `size` is only a hint.
    pub fn new(algorithms: impl IntoIterator<Item = Algorithm>, size: u64) -> Self {
        let mut hasher = Self::resumable(algorithms);
        let md5 = hasher.states.iter().position(|state| matches!(state, State::Md5(_)));
        if let Some(index) = md5.filter(|_| size >= SHARED_MD5_FROM_BYTES) {
            hasher.states.remove(index);
            hasher.lane = Some(Lane::join());
        }
        hasher
    }

    /// A hasher that can be saved. Its MD5 is slower, as it shares no vector lanes.
    pub fn resumable(algorithms: impl IntoIterator<Item = Algorithm>) -> Self {
        let wanted = algorithms.into_iter().fold(0u8, |set, algorithm| set | 1 << algorithm as u8);
        let algorithms = Algorithm::ALL.into_iter().filter(|&algorithm| wanted & 1 << algorithm as u8 != 0);
        Self { states: algorithms.map(State::new).collect(), lane: None }
    }

    pub async fn update(&mut self, chunk: &Bytes) {
        self.states.iter_mut().for_each(|state| state.update(chunk));
        if let Some(lane) = &self.lane {
            lane.push(chunk.clone()).await;
        }
    }

    pub async fn finish(self) -> Checksums {
        let mut checksums: Checksums = self.states.into_iter().map(State::finish).collect();
        if let Some(lane) = self.lane {
            checksums.extend([Checksum::of_digest(Algorithm::Md5, &lane.finish().await)]);
        }
        checksums
    }

    pub async fn consume(mut self, mut body: ByteStream) -> Result<Checksums> {
        while let Some(chunk) = body.try_next().await? {
            self.update(&chunk).await;
        }
        Ok(self.finish().await)
    }

    pub async fn digest(algorithms: impl IntoIterator<Item = Algorithm>, chunks: &[Bytes]) -> Checksums {
        let mut hasher = Self::new(algorithms, chunks.iter().map(|chunk| chunk.len() as u64).sum());
        for chunk in chunks {
            hasher.update(chunk).await;
        }
        hasher.finish().await
    }

    /// `None` unless the hasher was made by [`Self::resumable`], or needs no MD5.
    pub fn save(&self) -> Option<SavedHasher> {
        self.lane.is_none().then(|| SavedHasher(self.states.iter().map(State::save).collect()))
    }

    pub fn restore(saved: &SavedHasher) -> Option<Self> {
        let states = saved.0.iter().map(|(algorithm, bytes)| State::restore(*algorithm, bytes));
        Some(Self { states: states.collect::<Option<_>>()?, lane: None })
    }
}

pub(super) enum State {
    Crc(Algorithm, Box<crc_fast::Digest>),
    Md5(Md5),
    Sha1(Sha1),
    Sha256(Sha256),
}

impl State {
    pub(super) fn new(algorithm: Algorithm) -> Self {
        match (algorithm, algorithm.crc()) {
            (_, Some(crc)) => Self::Crc(algorithm, Box::new(crc_fast::Digest::new(crc))),
            (Algorithm::Md5, _) => Self::Md5(Md5::new()),
            (Algorithm::Sha1, _) => Self::Sha1(Sha1::new()),
            _ => Self::Sha256(Sha256::new()),
        }
    }

    pub(super) fn update(&mut self, data: &[u8]) {
        match self {
            Self::Crc(_, state) => crc_fast::Digest::update(state, data),
            Self::Md5(state) => state.update(data),
            Self::Sha1(state) => state.update(data),
            Self::Sha256(state) => state.update(data),
        }
    }

    pub(super) fn finish(self) -> Checksum {
        match self {
            Self::Crc(algorithm, state) => Checksum::of_crc(algorithm, crc_fast::Digest::finalize(&state)),
            Self::Md5(state) => Checksum::of_digest(Algorithm::Md5, &state.finalize()),
            Self::Sha1(state) => Checksum::of_digest(Algorithm::Sha1, &state.finalize()),
            Self::Sha256(state) => Checksum::of_digest(Algorithm::Sha256, &state.finalize()),
        }
    }

    fn save(&self) -> (Algorithm, Vec<u8>) {
        match self {
            Self::Crc(algorithm, state) => (*algorithm, state.get_state().to_le_bytes().into()),
            Self::Md5(state) => (Algorithm::Md5, state.serialize().to_vec()),
            Self::Sha1(state) => (Algorithm::Sha1, state.serialize().to_vec()),
            Self::Sha256(state) => (Algorithm::Sha256, state.serialize().to_vec()),
        }
    }

    fn restore(algorithm: Algorithm, bytes: &[u8]) -> Option<Self> {
        fn revive<H: SerializableState>(bytes: &[u8]) -> Option<H> {
            H::deserialize(&SerializedState::<H>::try_from(bytes).ok()?).ok()
        }
        Some(match (algorithm, algorithm.crc()) {
            (_, Some(crc)) => {
                let state = u64::from_le_bytes(bytes.try_into().ok()?);
                Self::Crc(algorithm, Box::new(crc_fast::Digest::new_with_init_state(crc, state)))
            }
            (Algorithm::Md5, _) => Self::Md5(revive(bytes)?),
            (Algorithm::Sha1, _) => Self::Sha1(revive(bytes)?),
            _ => Self::Sha256(revive(bytes)?),
        })
    }
}
