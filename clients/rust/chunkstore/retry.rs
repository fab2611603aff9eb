//! When to call again.

use std::time::{Duration, Instant};

use crate::base::{Fault, backoff::Backoff};

pub struct Retry {
    patience: Duration,
    failing: Option<(Instant, Backoff)>,
}

impl Retry {
    pub fn new(patience: Duration) -> Self {
        Self {
            patience,
            failing: None,
        }
    }

    /// Waits for the next try, or gives `fault` back if there is to be none.
    pub async fn after(&mut self, fault: Fault) -> Result<(), Fault> {
        let (since, backoff) = self.failing.get_or_insert_with(|| {
            let backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
            (Instant::now(), backoff)
        });
        if !fault.is_transient() || since.elapsed() >= self.patience {
            return Err(fault);
        }
        tracing::debug!(%fault, "calling ChunkStore again");
        backoff.wait().await;
        Ok(())
    }

    /// Starts afresh, after progress.
    pub fn reset(&mut self) {
        self.failing = None;
    }
}
