//! What IpLocate exports about its own work.

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

use super::Table;
use crate::{
    client::iplocate::{INVALID, NOT_FOUND},
    server::Context,
};

type Label = [(&'static str, &'static str); 1];

#[derive(Clone)]
pub struct Metrics {
    found: Counter,
    not_found: Counter,
    invalid: Counter,
    pub reloads_done: Counter,
    pub reloads_refused: Counter,
    rows: Family<Label, Gauge>,
    load_time: Gauge,
}

impl Metrics {
    pub fn register(context: &Context) -> Self {
        let (lookups, reloads) = <(Family<Label, Counter>, Family<Label, Counter>)>::default();
        let status = |status| lookups.get_or_create_owned(&[("status", status)]);
        let result = |result| reloads.get_or_create_owned(&[("result", result)]);
        let metrics = Self {
            found: status("found"),
            not_found: status("not_found"),
            invalid: status("invalid"),
            reloads_done: result("done"),
            reloads_refused: result("refused"),
            rows: Family::default(),
            load_time: Gauge::default(),
        };
        let (registry, rows, time) = (&context.metrics, &metrics.rows, &metrics.load_time);
        registry.register("iplocate_lookups", "Addresses looked up", lookups);
        registry.register("iplocate_reloads", "Reloads of the table", reloads);
        registry.register("iplocate_table_rows", "Rows in the table", rows.clone());
        let help = "When the table was loaded";
        registry.register("iplocate_table_load_time_seconds", help, time.clone());
        metrics
    }

    /// Counts the answers to one request.
    pub fn answered(&self, ids: &[u32]) {
        let count = |wanted| ids.iter().map(|id| u32::from(*id == wanted)).sum::<u32>();
        let [not_found, invalid] = [NOT_FOUND, INVALID].map(count).map(u64::from);
        self.found.inc_by(ids.len() as u64 - not_found - invalid);
        self.not_found.inc_by(not_found);
        self.invalid.inc_by(invalid);
    }

    pub fn serving(&self, table: &Table) {
        for (family, rows) in ["ipv4", "ipv6"].into_iter().zip(table.rows()) {
            let gauge = self.rows.get_or_create(&[("family", family)]);
            gauge.set(rows.into());
        }
        let loaded = prost_types::Timestamp::from(table.loaded);
        self.load_time.set(loaded.seconds);
    }
}
