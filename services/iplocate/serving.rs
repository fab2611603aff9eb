//! The table that is serving, and its replacement when its files change.
//!
//! A table is swapped in whole and with its indexes built, or not at all.

use std::{sync::Arc, time::Duration};

use arc_swap::{ArcSwap, ArcSwapOption};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::{Config, Table, error::bad_table, metrics::Metrics, source::Stamp};
use crate::{
    base::{Fault, Reason, blocking},
    proto::iplocate::v1::Source as Report,
};

/// A file that has changed more recently than this may be half written.
const STILL: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(250);
const REMOTE_POLL: Duration = Duration::from_secs(1);
/// How long a reload that was asked for waits for its files to be still.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Serving {
    table: ArcSwap<Table>,
    refusal: ArcSwapOption<Fault>,
    /// Held throughout a reload, so that reloads happen one at a time.
    files: Mutex<Files>,
    metrics: Metrics,
}

/// The settings in force, and what has been seen of their files.
struct Files {
    config: Config,
    /// As they were at the last attempt to load them, whether or not it succeeded.
    tried: Vec<Option<Stamp>>,
    seen: Vec<Option<Stamp>>,
    seen_since: Instant,
}

impl Files {
    /// Looks at the files again, and says whether they have changed since they were last tried.
    async fn changed(&mut self) -> bool {
        let stamps = stamps(&self.config).await;
        if stamps != self.seen {
            (self.seen, self.seen_since) = (stamps, Instant::now());
        }
        self.seen != self.tried
    }

    fn still(&self) -> bool {
        self.seen_since.elapsed() >= STILL
    }
}

async fn stamps(config: &Config) -> Vec<Option<Stamp>> {
    let mut stamps = Vec::new();
    for source in config.sources() {
        stamps.push(source.stamp().await);
    }
    stamps
}

impl Serving {
    pub async fn start(config: &Config, metrics: Metrics) -> Result<Self, Fault> {
        let stamps = stamps(config).await;
        let table = Table::load(config).await?;
        announce(&table, &metrics);
        Ok(Self {
            table: ArcSwap::from_pointee(table),
            refusal: ArcSwapOption::empty(),
            files: Mutex::new(Files {
                config: config.clone(),
                tried: stamps.clone(),
                seen: stamps,
                seen_since: Instant::now(),
            }),
            metrics,
        })
    }

    pub fn table(&self) -> Arc<Table> {
        self.table.load_full()
    }

    /// The table, ready for IPv4 and if asked for IPv6. Building each index only when it is first
    /// wanted keeps a command that looks up one address quick.
    pub async fn indexed(&self, ipv6: bool) -> Arc<Table> {
        indexed(self.table(), ipv6).await
    }

    /// Why the latest reload was refused, if it was.
    pub fn refusal(&self) -> Option<Arc<Fault>> {
        self.refusal.load_full()
    }

    /// Reloads whenever the files have changed and then been still. Never returns.
    pub async fn watch(&self) {
        loop {
            let remote = self
                .files
                .lock()
                .await
                .config
                .sources()
                .any(|s| s.is_remote());
            sleep(if remote { REMOTE_POLL } else { POLL }).await;
            let mut files = self.files.lock().await;
            if files.changed().await && files.still() {
                let outcome = self.replace(&mut files, false).await;
                self.record(&outcome);
            }
        }
    }

    /// Reloads once the files are still, under new settings if some are given.
    pub async fn reload(&self, config: Option<&Config>, force: bool) -> Result<Arc<Table>, Fault> {
        let deadline = Instant::now() + PATIENCE;
        let mut files = self.files.lock().await;
        if let Some(config) = config {
            files.config = config.clone();
        }
        let outcome = loop {
            if !files.changed().await || files.still() {
                break self.replace(&mut files, force).await;
            }
            if Instant::now() > deadline {
                let message =
                    "the IP table's file keeps changing; it will be loaded once it is still";
                break Err(Fault::new(Reason::BadTable, message));
            }
            sleep(POLL).await;
        };
        self.record(&outcome);
        outcome.map_err(|fault| Fault::new(Reason::BadTable, still_serving(&fault)))
    }

    async fn replace(&self, files: &mut Files, force: bool) -> Result<Arc<Table>, Fault> {
        let load = async {
            let table = Table::load(&files.config).await?;
            if stamps(&files.config).await != files.seen {
                let message = "the IP table's file changed while it was being read";
                return Err(Fault::new(Reason::BadTable, message));
            }
            if !force {
                refuse_shrunken(&self.table().sources, &table.sources)?;
            }
            Ok(indexed(Arc::new(table), true).await)
        };
        let outcome = load.await;
        // Only now, so that a reload whose caller went away is made again by `watch`.
        files.tried = files.seen.clone();
        outcome.inspect(|table| self.table.store(table.clone()))
    }

    fn record(&self, outcome: &Result<Arc<Table>, Fault>) {
        match outcome {
            Ok(table) => {
                self.metrics.reloads_done.inc();
                announce(table, &self.metrics);
            }
            Err(fault) => {
                self.metrics.reloads_refused.inc();
                tracing::error!("{}", still_serving(fault));
            }
        }
        let refusal = outcome.as_ref().err().cloned();
        self.refusal.store(refusal.map(Arc::new));
    }
}

async fn indexed(table: Arc<Table>, ipv6: bool) -> Arc<Table> {
    if !table.is_indexed(ipv6) {
        let table = table.clone();
        blocking(move || table.index(ipv6)).await;
    }
    table
}

fn still_serving(fault: &Fault) -> String {
    format!("{fault}; the old table is still serving")
}

/// A text file that was cut at a line's end is still well formed. Only its length gives it away.
fn refuse_shrunken(old: &[Report], new: &[Report]) -> Result<(), Fault> {
    let rows = |source: &Report| u64::from(source.ipv4_rows) + u64::from(source.ipv6_rows);
    for new in new {
        let before = old.iter().find(|old| old.name == new.name).map_or(0, rows);
        if rows(new) * 10 < before * 9 {
            let cause = format!(
                "it has {} rows where it had {before}, a loss of over a tenth \
                 (`haulyard ip reload --force` accepts that)",
                rows(new)
            );
            return Err(bad_table(&new.name, cause));
        }
    }
    Ok(())
}

fn announce(table: &Table, metrics: &Metrics) {
    metrics.serving(table);
    let ([ipv4_rows, ipv6_rows], version) = (table.rows(), table.version());
    let data = table.description();
    tracing::info!(data, ipv4_rows, ipv6_rows, version, "IP table loaded");
    for source in &table.sources {
        let name = &source.name;
        if let Some(first) = source.overlaps.first() {
            let [a, b] =
                [&first.narrower, &first.wider].map(|row| row.as_ref().map_or(0, |r| r.line));
            tracing::warn!(
                "{name}: line {a} overlaps line {b}, and the narrower wins; \
                 `haulyard ip check` lists the overlaps ({} in all)",
                source.overlap_count
            );
        }
        for note in &source.notes {
            tracing::warn!("{name}: {note}");
        }
    }
}
