use std::time::Duration;

use store::{Error, ErrorKind, Result};
use tokio::sync::watch;

/// Time for the reads that fitted to be written and recorded.
const WIND_DOWN: Duration = Duration::from_secs(1);

/// A cap on the bytes that one run may read. Reads are booked before they are asked for, so it is never passed.
pub(super) struct Budget {
    limit_bytes: u64,
    /// The bytes booked, and how many of those reads are still going on.
    booked: watch::Sender<(u64, usize)>,
}

/// Hold it until the read has ended.
pub struct Booking(watch::Sender<(u64, usize)>);

impl Budget {
    pub fn new(limit_bytes: u64) -> Self {
        Self { limit_bytes, booked: watch::Sender::new((0, 0)) }
    }

    pub async fn book(&self, bytes: u64) -> Result<Booking> {
        let fits = self.booked.send_if_modified(|(booked, reads)| {
            let fits = booked.saturating_add(bytes) <= self.limit_bytes;
            (*booked, *reads) = if fits { (*booked + bytes, *reads + 1) } else { (*booked, *reads) };
            fits
        });
        if fits {
            return Ok(Booking(self.booked.clone()));
        }
        // To stop at once would waste the reads that were already paid for.
        drop(self.booked.subscribe().wait_for(|(_, reads)| *reads == 0).await);
        tokio::time::sleep(WIND_DOWN).await;
        let cause = format!("the next read, of {bytes} bytes, would pass the budget of {} bytes", self.limit_bytes);
        let error = Error::new(ErrorKind::Halt, cause);
        Err(if bytes > self.limit_bytes { error.hint("raise --max-bytes to at least that read") } else { error })
    }
}

impl Drop for Booking {
    fn drop(&mut self) {
        self.0.send_modify(|(_, reads)| *reads -= 1);
    }
}
