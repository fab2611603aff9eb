//! What all of a process's sweeps have done.

use prometheus_client::metrics::{counter::Counter, family::Family};

use crate::{
    proto::kvsweep::v1::{Progress, Round},
    server,
};

#[derive(Clone, Default)]
pub struct Metrics {
    keys: Family<[(&'static str, &'static str); 1], Counter>,
    rounds: Counter,
    errors: Counter,
    controls: Counter,
    false_nils: Counter,
}

impl Metrics {
    pub fn register(registry: &server::Metrics) -> Self {
        let this = Self::default();
        registry.register("kvsweep_keys", "Keys settled, by status", this.keys.clone());
        registry.register("kvsweep_rounds", "Rounds begun", this.rounds.clone());
        registry.register(
            "kvsweep_errors",
            "Asks that met an error, a time-out or a source that could not be believed",
            this.errors.clone(),
        );
        registry.register(
            "kvsweep_controls",
            "Asks for keys known to exist",
            this.controls.clone(),
        );
        registry.register(
            "kvsweep_false_nils",
            "Controls answered with nil",
            this.false_nils.clone(),
        );
        this
    }

    /// Counts what a job did between two reports, each of which comes before a round ends.
    pub fn advance(&self, before: &Progress, after: &Progress) {
        let Some(now) = after.rounds.last() else {
            return;
        };
        let then = before
            .rounds
            .last()
            .filter(|round| round.number == now.number)
            .copied()
            .unwrap_or_else(|| {
                self.rounds.inc();
                Round::default()
            });
        let gained = |count: fn(&Round) -> u64| count(now).saturating_sub(count(&then));
        let keys = |status| self.keys.get_or_create_owned(&[("status", status)]);
        keys("found").inc_by(gained(|round| round.found));
        keys("missing").inc_by(gained(|round| round.missing));
        keys("failed").inc_by(gained(|round| round.failed));
        self.errors.inc_by(gained(|round| round.errors));
        self.controls.inc_by(gained(|round| round.controls));
        self.false_nils.inc_by(gained(|round| round.false_nils));
    }
}
