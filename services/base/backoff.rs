//! The one retry schedule: doubling waits, with jitter so that many workers do not return together.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Waits that start near `first` and double up to `longest`, each lengthened by up to as much again.
#[derive(Debug)]
pub struct Backoff {
    schedule: ExponentialBuilder,
    waits: backon::ExponentialBackoff,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let schedule = ExponentialBuilder::new()
            .with_min_delay(first)
            .with_max_delay(longest)
            .without_max_times()
            .with_jitter();
        Self {
            schedule,
            waits: schedule.build(),
        }
    }

    pub fn next_wait(&mut self) -> Duration {
        self.waits.next().expect("the schedule has no end")
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_wait()).await;
    }

    /// Starts again from the shortest wait, after a success.
    pub fn reset(&mut self) {
        self.waits = self.schedule.build();
    }
}
