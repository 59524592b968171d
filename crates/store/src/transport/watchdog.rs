//! The stall and minimum-speed limits. Only time spent waiting for the other side counts against them.

use std::{pin::pin, sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::{FutureExt, StreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::time::{Instant, timeout};

use super::{Patience, Settings, body::Progress};
use crate::{ByteStream, Error, Result};

const SERVER_WORK_FACTOR: u32 = 10;

#[derive(Clone, Copy)]
pub(super) struct Watchdog {
    window: Duration,
    quota_bytes: u64,
}

impl Watchdog {
    pub fn new(settings: &Settings, patience: Patience) -> Self {
        let window = settings.stall_timeout;
        match patience {
            Patience::Usual => {
                let quota = settings.min_bytes_per_second as f64 * window.as_secs_f64();
                Self { window, quota_bytes: (quota as u64).max(1) }
            }
            Patience::ServerWork => Self { window: window.saturating_mul(SERVER_WORK_FACTOR), quota_bytes: 1 },
        }
    }

    pub async fn guard_request<T>(self, request: impl Future<Output = T>, progress: &Progress) -> Result<T> {
        let mut request = pin!(request);
        loop {
            if let Ok(response) = timeout(self.window, &mut request).await {
                return Ok(response);
            }
            let sent_bytes = progress.sent_bytes.swap(0, Relaxed);
            let our_fault = progress.waited_for_supply.swap(false, Relaxed) | progress.waiting_for_supply.load(Relaxed);
            if sent_bytes < self.quota_bytes && !our_fault {
                return Err(self.verdict(0));
            }
        }
    }

    pub fn guard_body(self, body: Incoming) -> ByteStream {
        if body.is_end_stream() {
            return stream::empty().boxed();
        }
        stream::try_unfold((body, Duration::ZERO, 0), move |(mut body, mut waited, mut received)| async move {
            loop {
                let frame = match body.frame().now_or_never() {
                    Some(frame) => frame,
                    None => {
                        let start = Instant::now();
                        let frame = timeout(self.window.saturating_sub(waited), body.frame()).await;
                        waited += start.elapsed();
                        frame.map_err(|_| self.verdict(received))?
                    }
                };
                let Some(frame) = frame else { return Ok(None) };
                let frame = frame.map_err(|_| Error::transient("the connection broke before the end of the body"))?;
                let Ok(chunk) = frame.into_data() else { continue };
                received += chunk.len() as u64;
                if received >= self.quota_bytes {
                    (waited, received) = (Duration::ZERO, 0);
                }
                return Ok(Some((chunk, (body, waited, received))));
            }
        })
        .boxed()
    }

    fn verdict(self, moved_bytes: u64) -> Error {
        let seconds = self.window.as_secs_f64();
        if moved_bytes == 0 {
            Error::transient(format!("the server stalled for {seconds} s")).hint("see --stall-timeout")
        } else {
            Error::transient(format!("the server sent less than the minimum speed for {seconds} s"))
                .hint("see --min-speed")
        }
    }
}
