use std::time::Duration;

use crate::{ErrorKind, Result};

/// How often to try again, with exponential back-off and jitter.
#[derive(Clone, Copy, Debug)]
pub struct Retry {
    pub retries: u32,
}

const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// A store that throttles is healthy and will let us in, so it gets this many times the patience.
const THROTTLE_PATIENCE: u32 = 4;

impl Default for Retry {
    fn default() -> Self {
        Self { retries: 9 }
    }
}

impl Retry {
    /// Calls `attempt` until it succeeds, fails for good or runs out of retries.
    pub async fn run<T, F: Future<Output = Result<T>>>(self, mut attempt: impl FnMut() -> F) -> Result<T> {
        let mut backoff = self.backoff();
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => backoff.wait(error).await?,
            }
        }
    }

    /// The same policy for a loop that keeps state between its attempts.
    pub fn backoff(self) -> Backoff {
        Backoff { budget: self.retries.saturating_mul(THROTTLE_PATIENCE), attempts: 0 }
    }
}

#[derive(Debug)]
pub struct Backoff {
    budget: u32,
    attempts: u32,
}

impl Backoff {
    /// Sleeps before the next attempt, or hands `error` back if there should be none.
    pub async fn wait(&mut self, error: crate::Error) -> Result<()> {
        let cost = if error.is(ErrorKind::Throttled) { 1 } else { THROTTLE_PATIENCE };
        if !error.is_retryable() || self.budget < cost {
            return Err(error.after_retries(self.attempts > 0));
        }
        self.budget -= cost;
        // Damage says nothing about load, so waiting longer would not help.
        let doublings = if error.is(ErrorKind::Corrupt) { 0 } else { self.attempts.min(16) };
        let ceiling = (FIRST_DELAY * (1 << doublings)).min(LONGEST_DELAY);
        self.attempts += 1;
        tokio::time::sleep(ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        Ok(())
    }
}
