//! Runs a job: reaches Redis, scans if it must, then asks in rounds until no key is open.
//!
//! A round is one or more passes, and a pass sends one command for each of its keys. A reply that calls
//! for another command (a type, a redirect) leads to the next pass; a nil or an error to the next round.

mod pass;
mod reply;
mod request;
mod scan;
mod settle;
mod verdict;

use std::{
    num::NonZeroU64,
    time::{Duration, Instant},
};

use redis::cmd;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    metrics::Metrics, settings::Settings, source::Source, store::ledger::Ledger, window::Window,
};
use crate::{
    base::{Fault, backoff::Backoff, pace::Pace},
    jobs::{Attempt, Outcome},
    proto::kvsweep::v1::{Phase, Progress},
};

const FIRST_WAIT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// A new job that cannot reach Redis more likely has a wrong URL than bad luck, so it gives up soon.
const FIRST_PATIENCE: Duration = Duration::from_millis(500);
const FIRST_TRIES: u32 = 2;
const BORROWED_CONTROLS: usize = 64;

pub struct Sweep {
    ledger: Ledger,
    source: Source,
    settings: Settings,
    window: Window,
    pace: Option<Pace>,
    stop: CancellationToken,
    progress: watch::Sender<Progress>,
    metrics: Metrics,
    /// When the round's `elapsed` was last brought up to date.
    clock: Instant,
}

impl Sweep {
    pub fn new(
        ledger: Ledger,
        source: Source,
        settings: Settings,
        stop: CancellationToken,
        progress: watch::Sender<Progress>,
        metrics: Metrics,
    ) -> Self {
        progress.send_replace(ledger.state.progress.clone());
        Self {
            window: Window::new(settings.rate),
            pace: NonZeroU64::new(settings.rate).map(Pace::new),
            clock: Instant::now(),
            ledger,
            source,
            settings,
            stop,
            progress,
            metrics,
        }
    }

    /// If it is stopped or fails, the work since the last checkpoint is dropped, as after a crash.
    pub async fn run(mut self, attempt: Attempt) -> Result<Outcome, Fault> {
        let stop = self.stop.clone();
        let result = stop.run_until_cancelled(self.work(attempt)).await;
        let saved = self.ledger.wait_until_saved().await;
        match result {
            Some(Err(_)) | None if stop.is_cancelled() => saved.map(|()| Outcome::Stopped),
            result => result.unwrap_or(Ok(Outcome::Stopped)),
        }
    }

    async fn work(&mut self, attempt: Attempt) -> Result<Outcome, Fault> {
        let has_ended = self.ledger.state.progress.phase() == Phase::Ended;
        if !has_ended || attempt == Attempt::Retried {
            self.reach(attempt).await?;
        }
        match self.ledger.state.progress.phase() {
            Phase::Ended if attempt == Attempt::Retried => self.ledger.reopen_failed()?,
            Phase::Unspecified | Phase::Scanning if self.settings.pattern.is_some() => {
                self.scan().await?
            }
            Phase::Unspecified => self.ledger.state.progress.set_phase(Phase::Reading),
            _ => {}
        }
        self.rounds().await?;

        let sentence = self.ledger.end().await?;
        self.report();
        let Progress { failed, keys, .. } = self.ledger.state.progress;
        Ok(match sentence {
            None => Outcome::Done,
            Some(sentence) => Outcome::Incomplete(format!(
                "{failed} of {keys} keys failed; the first: {sentence}"
            )),
        })
    }

    async fn reach(&mut self, attempt: Attempt) -> Result<(), Fault> {
        let (began, mut backoff) = (Instant::now(), Backoff::new(FIRST_WAIT, LONGEST_WAIT));
        let mut tries = 1;
        while let Err(fault) = self.source.refresh().await {
            let patient = match attempt {
                Attempt::Resumed => tries < self.settings.max_rounds,
                _ => tries < FIRST_TRIES || began.elapsed() < FIRST_PATIENCE,
            };
            if !fault.is_transient() || !patient {
                return Err(fault);
            }
            if attempt == Attempt::Resumed && tries == FIRST_TRIES {
                tracing::warn!("waiting for Redis: {fault}");
            }
            self.note(&fault.message);
            self.report();
            backoff.wait().await;
            self.source.wake_nodes();
            tries += 1;
        }
        self.ledger
            .state
            .controls
            .iter()
            .for_each(|key| self.source.offer_control(key));
        Ok(())
    }

    async fn rounds(&mut self) -> Result<(), Fault> {
        let mut backoff = Backoff::new(FIRST_WAIT, LONGEST_WAIT);
        self.clock = Instant::now();
        loop {
            self.pass().await?;
            self.report();
            if self.ledger.state.follow_up.keys > 0 {
                self.ledger.begin_pass(self.source.is_cluster())?;
                continue;
            }
            if self.ledger.state.deferred.keys == 0 {
                return Ok(());
            }

            let round = self.ledger.round;
            if round.number > self.ledger.state.earlier_rounds {
                tracing::debug!(
                    round.number,
                    round.found,
                    round.missing,
                    round.open,
                    round.errors,
                    "round ended"
                );
                if round.errors == 0 || round.found > 0 {
                    backoff.reset();
                }
                if round.errors > 0 {
                    self.save().await?;
                    backoff.wait().await;
                } else if round.controls == 0 && round.number > self.ledger.state.earlier_rounds + 1
                {
                    // Without controls, only time tells a blank moment from absence. A server that
                    // answers INFO says when it is loading or unsynced; a proxy cannot, so it gets longer.
                    let is_proxy = |&id: &usize| {
                        self.source.nodes[id]
                            .session
                            .as_ref()
                            .is_none_or(|session| session.check.is_none())
                    };
                    let blind = self.source.serving().iter().any(is_proxy);
                    tokio::time::sleep(if blind { LONGEST_WAIT / 2 } else { FIRST_WAIT }).await;
                }
                self.prepare_round().await;
            }
            self.ledger.begin_round(self.source.is_cluster())?;
            self.clock = Instant::now();
        }
    }

    /// Whatever fails here fails again for the keys that it concerns, and is dealt with there.
    async fn prepare_round(&mut self) {
        self.source.wake_nodes();
        if let Err(fault) = self.source.refresh().await {
            self.note(&fault.message);
        }
        // A node on which nothing was found can still be tested, with any keys that it has.
        for id in self.source.serving().to_vec() {
            let node = &self.source.nodes[id];
            let can_scan = node
                .session
                .as_ref()
                .is_some_and(|session| session.check.is_some());
            if can_scan
                && node.controls.needs_fresh_keys()
                && let Ok(reply) = self
                    .source
                    .query(id, cmd("SCAN").arg(0).arg("COUNT").arg(BORROWED_CONTROLS))
                    .await
                && let Some((_, keys)) = scan::page(reply)
            {
                keys.iter().for_each(|key| self.source.offer_control(key));
            }
        }
    }

    /// Called wherever the job's state is whole.
    async fn save_if_due(&mut self) -> Result<(), Fault> {
        if self.ledger.is_save_due() {
            self.save().await?;
            // Keys whose node is down pass without any waiting, and a stop must still be noticed.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn save(&mut self) -> Result<(), Fault> {
        self.report();
        self.ledger.state.controls = self.source.controls();
        self.ledger.save().await
    }

    fn note(&mut self, trouble: &str) {
        let last = &mut self.ledger.state.progress.last_error;
        if last != trouble {
            trouble.clone_into(last);
        }
    }

    /// Shows the statistics to watchers, and to the metrics.
    fn report(&mut self) {
        let since = std::mem::replace(&mut self.clock, Instant::now()).elapsed();
        let is_reading = self.ledger.state.progress.phase() == Phase::Reading;
        let (round, mut time_left) = (&mut self.ledger.round, None);
        let unsettled = round
            .keys
            .saturating_sub(round.found + round.missing + round.failed + round.open);
        let elapsed = round
            .elapsed
            .and_then(|elapsed| Duration::try_from(elapsed).ok())
            .unwrap_or_default();
        let shown = self.progress.borrow().rounds.last().copied();
        // Waiting between rounds is part of neither.
        if is_reading && (unsettled > 0 || shown != Some(*round)) {
            let elapsed = elapsed + since;
            round.elapsed = elapsed.try_into().ok();
            round.keys_per_second = (round.asked as f64 / elapsed.as_secs_f64()) as u64;
            time_left =
                Duration::try_from_secs_f64(unsettled as f64 / round.keys_per_second as f64).ok();
        }
        let progress = self.ledger.update_progress();
        progress.time_left = time_left.and_then(|time| time.try_into().ok());
        let before = self.progress.send_replace(progress.clone());
        self.metrics.advance(&before, progress);
    }
}
