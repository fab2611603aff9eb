//! Holds many workers to one shared rate.

use std::{num::NonZeroU64, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// Idle time earns at most this much credit, which absorbs the timer's coarseness.
const BURST: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub struct Pace {
    per_second: NonZeroU64,
    /// When everything admitted so far will have been paid for.
    paid_until: Mutex<Instant>,
}

impl Pace {
    pub fn new(per_second: NonZeroU64) -> Self {
        Self {
            per_second,
            paid_until: Mutex::new(Instant::now()),
        }
    }

    /// Waits until `units` more (bytes, keys) fit within the rate.
    pub async fn admit(&self, units: u64) {
        let cost = Duration::from_secs_f64(units as f64 / self.per_second.get() as f64);
        let due = {
            let mut paid_until = self.paid_until.lock();
            *paid_until = (*paid_until).max(Instant::now() - BURST) + cost;
            *paid_until
        };
        if due > Instant::now() {
            tokio::time::sleep_until(due).await;
        }
    }
}
