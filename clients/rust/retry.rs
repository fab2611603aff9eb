//! When to call a server again.

use std::time::{Duration, Instant};

use crate::base::{Fault, backoff::Backoff};

/// How long whoever follows a job tries to reach its server again.
const JOB_PATIENCE: Duration = Duration::from_secs(300);

pub(super) struct Retry {
    patience: Duration,
    warns: bool,
    failing: Option<(Instant, Backoff)>,
}

impl Retry {
    pub fn new(patience: Duration) -> Self {
        Self {
            patience,
            warns: false,
            failing: None,
        }
    }

    /// For a stream that follows a job through a restart. That wait is long, so it is announced.
    pub fn for_job() -> Self {
        Self {
            warns: true,
            ..Self::new(JOB_PATIENCE)
        }
    }

    /// Waits for the next try, or gives `fault` back if there is to be none.
    pub async fn after(&mut self, fault: Fault) -> Result<(), Fault> {
        let is_first = self.failing.is_none();
        let (since, backoff) = self.failing.get_or_insert_with(|| {
            let backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));
            (Instant::now(), backoff)
        });
        if !fault.is_transient() || since.elapsed() >= self.patience {
            return Err(fault);
        }
        match self.warns && is_first {
            true => tracing::warn!("waiting for the server: {fault}"),
            false => tracing::debug!(%fault, "calling again"),
        }
        backoff.wait().await;
        Ok(())
    }

    /// Starts afresh, after progress.
    pub fn reset(&mut self) {
        self.failing = None;
    }
}
