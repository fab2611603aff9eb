//! Counts the memory that large messages hold, so that the server refuses work before it runs out.
//!
//! Nothing waits for memory: a call that waited would fill its connection's window, and stall the
//! very calls that were about to give memory back.

use std::sync::Arc;

use prometheus_client::metrics::gauge::Gauge;

use super::Metrics;
use crate::base::{Fault, Reason};

/// Messages up to this size are bounded well enough by the limit on calls.
pub(super) const UNCOUNTED: usize = 32 << 10;

pub(super) struct Budget {
    limit: i64,
    held: Gauge,
}

/// Memory that counts until this is dropped.
pub(super) struct Charge {
    budget: Arc<Budget>,
    bytes: i64,
}

impl Budget {
    pub fn new(limit: u64, metrics: &Metrics) -> Arc<Self> {
        let held = Gauge::default();
        metrics.register(
            "message_memory_bytes",
            "Memory held by large messages in transit",
            held.clone(),
        );
        Arc::new(Self {
            limit: i64::try_from(limit).unwrap_or(i64::MAX),
            held,
        })
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let bytes = bytes as i64;
        self.held.inc_by(bytes);
        Charge {
            budget: self.clone(),
            bytes,
        }
    }

    /// Refuses once the limit has been reached, so that one message always fits in an idle server.
    pub fn try_charge(self: &Arc<Self>, bytes: usize) -> Result<Charge, Fault> {
        if self.held.get() >= self.limit {
            let message = "the server's --max-message-memory is in use; call again shortly";
            return Err(Fault::new(Reason::Overloaded, message));
        }
        Ok(self.charge(bytes))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.held.dec_by(self.bytes);
    }
}
