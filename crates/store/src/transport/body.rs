use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::StreamExt;
use hyper::body::{Frame, SizeHint};

use crate::{ByteStream, Error, stream_of};

/// A request's body, of known length.
pub struct Body {
    stream: Option<ByteStream>,
    remaining: u64,
    progress: Arc<Progress>,
}

/// Lets the watchdog tell a slow server from a slow supply of bytes.
#[derive(Default)]
pub(super) struct Progress {
    pub sent_bytes: AtomicU64,
    pub waited_for_supply: AtomicBool,
    pub waiting_for_supply: AtomicBool,
}

impl Body {
    pub fn empty() -> Self {
        Self { stream: None, remaining: 0, progress: Arc::default() }
    }

    pub fn chunks(chunks: &[Bytes]) -> Self {
        match chunks.iter().map(|chunk| chunk.len() as u64).sum() {
            0 => Self::empty(),
            length => Self::stream(stream_of(chunks.to_vec()), length),
        }
    }

    pub fn stream(stream: ByteStream, length: u64) -> Self {
        Self { stream: Some(stream), remaining: length, progress: Arc::default() }
    }

    pub fn length(&self) -> u64 {
        self.remaining
    }

    pub(super) fn progress(&self) -> Arc<Progress> {
        self.progress.clone()
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Some(stream) = &mut self.stream else { return Poll::Ready(None) };
        let next = stream.poll_next_unpin(cx);
        self.progress.waiting_for_supply.store(next.is_pending(), Relaxed);
        match &next {
            Poll::Pending => self.progress.waited_for_supply.store(true, Relaxed),
            Poll::Ready(Some(Ok(chunk))) => {
                self.remaining = self.remaining.saturating_sub(chunk.len() as u64);
                self.progress.sent_bytes.fetch_add(chunk.len() as u64, Relaxed);
            }
            Poll::Ready(_) => {}
        }
        next.map_ok(Frame::data)
    }

    fn is_end_stream(&self) -> bool {
        self.remaining == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.remaining)
    }
}
