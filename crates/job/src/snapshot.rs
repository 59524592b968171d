//! The snapshot, which spares the journal's replay, and fences off a runner that has been replaced.
//!
//! Each write of it is conditional on the last, and whoever takes a job over writes it first. So the one who was replaced
//! can no longer compact, and so can delete nothing of its successor's.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use store::{Condition, Error, ErrorKind, Result, Store, proven};

use crate::{
    frame,
    journal::{read_segment, read_versioned},
    now_micros,
    state::State,
};

const SNAPSHOT: &str = "receipts/snapshot";
/// No runner is replaced sooner than this after its last write.
const SURE_FOR: Duration = Duration::from_secs(2);

/// The snapshot, brought up to date from the journal's tail, and its version.
pub(crate) async fn load(folder: &dyn Store) -> Result<(State, Condition)> {
    let (state, version) = read_versioned(folder, SNAPSHOT, |file| frame::decode(&file)).await?;
    let mut state = state.unwrap_or_default();
    read_tail(folder, &mut state, 8).await.map(|()| (state, version))
}

/// The same for a state that was loaded earlier.
pub(crate) async fn refresh(folder: &dyn Store, loaded: &mut (State, Condition)) -> Result<()> {
    if version(folder).await? == loaded.1 {
        return read_tail(folder, &mut loaded.0, 2).await;
    }
    load(folder).await.map(|fresh| *loaded = fresh)
}

async fn read_tail(folder: &dyn Store, state: &mut State, ahead: usize) -> Result<()> {
    let segments = stream::iter(state.uncompacted.end..).map(|number| read_segment(folder, number));
    let mut tail = segments.buffered(if state.finished { 1 } else { ahead });
    while let Some(segment) = store::found(tail.try_next().await)?.flatten() {
        state.apply(&segment);
    }
    Ok(())
}

async fn version(folder: &dyn Store) -> Result<Condition> {
    Ok(folder.stat(SNAPSHOT).await?.map_or(Condition::Absent, |info| Condition::Version(info.entry.version)))
}

/// A runner's hold on the journal.
pub(crate) struct Tenure {
    pub folder: Arc<dyn Store>,
    version: Mutex<Condition>,
    confirmed_micros: Mutex<i64>,
    is_lost: AtomicBool,
}

impl Tenure {
    /// `is_seized` says that the last runner never let go, and so may still be there.
    pub async fn begin(folder: Arc<dyn Store>, is_seized: bool) -> Result<(Arc<Self>, State)> {
        let (mut state, version) = load(&*folder).await?;
        let (version, confirmed_micros) = (Mutex::new(version), Mutex::new(now_micros()));
        let tenure = Self { folder, version, confirmed_micros, is_lost: AtomicBool::new(false) };
        if is_seized {
            state.seizures += 1;
            tenure.save(frame::encode(&state)?).await?;
        }
        Ok((Arc::new(tenure), state))
    }

    pub async fn save(&self, snapshot: Bytes) -> Result<()> {
        let condition = self.version.lock().clone();
        let landed = self.write(SNAPSHOT, snapshot, &condition).await?;
        *self.version.lock() = Condition::Version(landed);
        Ok(())
    }

    /// The condition is the fence: of two runners that think they own the job, only one can go on.
    pub async fn append(&self, key: &str, segment: Bytes) -> Result<()> {
        self.write(key, segment, &Condition::Absent).await?;
        // After a long freeze the name may be free only because a successor has used it and compacted it away.
        let now = now_micros();
        let last = std::mem::replace(&mut *self.confirmed_micros.lock(), now);
        if now.abs_diff(last) > SURE_FOR.as_micros() as u64 && !self.holds().await? { Err(self.lose()) } else { Ok(()) }
    }

    pub async fn holds(&self) -> Result<bool> {
        let found = version(&*self.folder).await?;
        Ok(!self.is_lost.load(Relaxed) && found == *self.version.lock())
    }

    async fn write(&self, key: &str, file: Bytes, condition: &Condition) -> Result<String> {
        match proven::put_bytes(&*self.folder, key, file, condition).await {
            Err(error) if error.is(ErrorKind::Changed) => Err(self.lose()),
            landed => Ok(landed?.version),
        }
    }

    fn lose(&self) -> Error {
        self.is_lost.store(true, Relaxed);
        Error::failed("another process has taken the job over")
    }
}
