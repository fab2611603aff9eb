//! ChunkStore's own counters.

use prometheus_client::metrics::counter::Counter;

use crate::server::Context;

#[derive(Default)]
pub struct Metrics {
    pub written: Counter,
    pub written_bytes: Counter,
    pub read_bytes: Counter,
    pub deleted: Counter,
    pub collected: Counter,
    pub damaged_reads: Counter,
}

impl Metrics {
    pub fn register(&self, context: &Context) {
        let add = |name, help, counter: &Counter| {
            context.metrics.register(name, help, counter.clone());
        };
        add(
            "chunkstore_objects_written",
            "Objects committed",
            &self.written,
        );
        add(
            "chunkstore_written_bytes",
            "Object data taken in",
            &self.written_bytes,
        );
        add(
            "chunkstore_read_bytes",
            "Object data read back",
            &self.read_bytes,
        );
        add(
            "chunkstore_objects_deleted",
            "Objects deleted",
            &self.deleted,
        );
        add(
            "chunkstore_parts_collected",
            "Retired parts freed",
            &self.collected,
        );
        add(
            "chunkstore_damaged_reads",
            "Reads that met damage",
            &self.damaged_reads,
        );
    }
}
