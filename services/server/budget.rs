//! Counts the memory that large messages hold, so that the server refuses work before it runs out.
//!
//! Nothing waits for memory: a call that waited would fill its connection's window, and stall the
//! very calls that were about to give memory back.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering::Relaxed},
};

use prometheus_client::metrics::gauge::Gauge;

use super::Metrics;
use crate::base::{Fault, Reason};

/// Messages up to this size are bounded well enough by the limit on calls.
pub(super) const UNCOUNTED: usize = 32 << 10;

#[derive(Clone)]
pub(super) struct Budget {
    limit: i64,
    held: Gauge,
}

/// One call's largest message, counted until this is dropped: tonic keeps a buffer that it has grown.
pub(super) struct Charge {
    budget: Budget,
    bytes: AtomicI64,
}

impl Budget {
    pub fn new(limit: u64, metrics: &Metrics) -> Self {
        let held = Gauge::default();
        metrics.register(
            "message_memory_bytes",
            "Memory held for calls with large messages",
            held.clone(),
        );
        Self {
            limit: i64::try_from(limit).unwrap_or(i64::MAX),
            held,
        }
    }

    pub fn open_charge(&self) -> Arc<Charge> {
        Arc::new(Charge {
            budget: self.clone(),
            bytes: AtomicI64::new(0),
        })
    }
}

impl Charge {
    pub fn raise_to(&self, bytes: usize) {
        if bytes > UNCOUNTED {
            let before = self.bytes.fetch_max(bytes as i64, Relaxed);
            self.budget.held.inc_by((bytes as i64 - before).max(0));
        }
    }

    /// Refuses only if other calls have used the budget up, so any message fits in an idle server.
    pub fn try_raise_to(&self, bytes: usize) -> Result<(), Fault> {
        let own = self.bytes.load(Relaxed);
        if bytes > UNCOUNTED.max(own as usize) && self.budget.held.get() - own >= self.budget.limit
        {
            let message = "the server's --max-message-memory is in use; call again shortly";
            return Err(Fault::new(Reason::Overloaded, message));
        }
        self.raise_to(bytes);
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let bytes = *self.bytes.get_mut();
        if bytes > 0 {
            self.budget.held.dec_by(bytes);
        }
    }
}
