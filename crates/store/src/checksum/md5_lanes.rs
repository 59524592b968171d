//! MD5 of many streams side by side.
//!
//! One MD5 is a serial chain, but vector instructions run sixteen chains for the price of one. Each stream queues
//! its chunks in a lane. A stream whose lane is full hashes for every lane that has data, so no thread or timer
//! is needed, and a stream that is alone just runs at scalar speed.

use std::{
    collections::VecDeque,
    sync::{Arc, LazyLock},
};

use bytes::{Buf, Bytes};
use md5_many::{Md5Many, Md5State};
use parking_lot::{Mutex, MutexGuard};

const QUEUE_BYTES: usize = 512 << 10;
const LANES_AT_ONCE: usize = 32;
const VECTOR_FROM_LANES: usize = 3;
const BLOCK_BYTES: usize = 64;

static LANES: Mutex<Vec<Arc<Mutex<Queue>>>> = Mutex::new(Vec::new());
static ENGINE: LazyLock<Md5Many> = LazyLock::new(Md5Many::new);

struct Queue {
    state: Md5State,
    chunks: VecDeque<Bytes>,
    queued_bytes: usize,
}

impl Queue {
    /// Hashes the ragged ends of chunks alone, since the vector path wants whole blocks.
    /// Returns how many bytes of whole blocks are then at the front.
    fn align(&mut self) -> usize {
        while let Some(front) = self.chunks.front() {
            let partial_bytes = self.state.bytes_hashed() as usize % BLOCK_BYTES;
            if partial_bytes == 0 && front.len() >= BLOCK_BYTES {
                return front.len() - front.len() % BLOCK_BYTES;
            }
            let ragged = front.len().min(BLOCK_BYTES - partial_bytes);
            self.state.update(&front[..ragged]);
            self.consume(ragged);
        }
        0
    }

    fn consume(&mut self, bytes: usize) {
        self.queued_bytes -= bytes;
        self.chunks[0].advance(bytes);
        if self.chunks[0].is_empty() {
            self.chunks.pop_front();
        }
    }
}

pub(super) struct Lane(Arc<Mutex<Queue>>);

impl Lane {
    pub(super) fn join() -> Self {
        let queue = Queue { state: Md5State::new(), chunks: VecDeque::new(), queued_bytes: 0 };
        let queue = Arc::new(Mutex::new(queue));
        LANES.lock().push(queue.clone());
        Self(queue)
    }

    pub(super) async fn push(&self, chunk: Bytes) {
        {
            let mut queue = self.0.lock();
            queue.queued_bytes += chunk.len();
            queue.chunks.push_back(chunk);
        }
        self.drain_above(QUEUE_BYTES).await;
    }

    pub(super) async fn finish(self) -> [u8; 16] {
        self.drain_above(0).await;
        self.0.lock().state.finalize()
    }

    async fn drain_above(&self, limit: usize) {
        if self.0.lock().queued_bytes <= limit {
            return;
        }
        // Lets the other streams fill their lanes first. One of them may do our share meanwhile.
        tokio::task::yield_now().await;
        let lanes = LANES.lock().clone();
        let own = self.0.lock();
        if own.queued_bytes > limit {
            let others = lanes.iter().filter_map(|lane| lane.try_lock()).filter(|queue| queue.queued_bytes > 0);
            hash_together(std::iter::once(own).chain(others).take(LANES_AT_ONCE).collect(), limit / 2);
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        LANES.lock().retain(|lane| !Arc::ptr_eq(lane, &self.0));
    }
}

/// Advances all queues in step until the first holds no more than `goal` bytes.
fn hash_together(mut queues: Vec<MutexGuard<'_, Queue>>, goal: usize) {
    while queues[0].align() > 0 && queues[0].queued_bytes > goal {
        let mut step = usize::MAX;
        queues.retain_mut(|queue| {
            let ready = queue.align();
            step = if ready > 0 { step.min(ready) } else { step };
            ready > 0
        });
        // The library is quick only on full vectors, so spare lanes repeat the others' work.
        let width =
            if queues.len() < VECTOR_FROM_LANES { queues.len() } else { queues.len().next_multiple_of(ENGINE.lanes()) };
        let lanes = queues.iter().cycle().take(width).map(|queue| (queue.state, &queue.chunks[0][..step]));
        let (mut states, inputs): (Vec<_>, Vec<_>) = lanes.unzip();
        if width < VECTOR_FROM_LANES {
            states.iter_mut().zip(inputs).for_each(|(state, input)| state.update(input));
        } else {
            ENGINE.update_many(&mut states, &inputs);
        }
        for (queue, state) in queues.iter_mut().zip(states) {
            queue.state = state;
            queue.consume(step);
        }
    }
}
