//! Counts what a run does, and shows it as `Progress`.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use crate::{
    fetch::{metrics::Counters, name::RemotePath},
    proto::fetch::v1::{Progress, Skipped},
};

const RATE_WINDOW: Duration = Duration::from_secs(5);

/// Totals that change without the board's lock.
#[derive(Clone, Default)]
pub struct Meters {
    /// Every byte received.
    pub received: Arc<AtomicU64>,
    /// What has arrived of large files that are not done.
    pub arrived: Arc<AtomicU64>,
    /// The sizes of files that are ready or further.
    pub in_line: Arc<AtomicU64>,
    /// Files taken from a listing that the ledger has yet to be told of.
    pub unseen: Arc<AtomicU64>,
    /// Memory that waits for the disk.
    pub held: Arc<AtomicU64>,
}

pub struct Tally {
    pub meters: Meters,
    /// In this poll.
    pub skipped: Skipped,
    skipped_before: Skipped,
    /// The fields that only grow, or that keep their last value.
    totals: Progress,
    last_file: Option<RemotePath>,
    counters: Counters,
    /// When, files done, bytes received.
    samples: VecDeque<(Instant, u64, u64)>,
}

impl Tally {
    pub fn new(totals: Progress, counters: Counters) -> Self {
        Self {
            meters: Meters::default(),
            skipped: Skipped::default(),
            skipped_before: Skipped::default(),
            totals,
            last_file: None,
            counters,
            samples: VecDeque::new(),
        }
    }

    pub fn files_done(&self) -> u64 {
        self.totals.files_done
    }

    pub fn begin_poll(&mut self) {
        self.skipped_before = std::mem::take(&mut self.skipped);
    }

    pub fn polled(&mut self) {
        self.totals.last_poll_time = Some(SystemTime::now().into());
    }

    pub fn done(&mut self, path: RemotePath, size: u64) {
        self.totals.files_done += 1;
        self.totals.bytes_done = self.totals.bytes_done.saturating_add(size);
        self.last_file = Some(path);
    }

    pub fn stored(&mut self, size: u64, renamed: bool) {
        self.totals.files_renamed += u64::from(renamed);
        self.counters.files.inc();
        self.counters.bytes.inc_by(size);
    }

    pub fn failed(&mut self, message: String) {
        self.counters.failures.inc();
        tracing::info!("left {message}");
        self.trouble(message);
    }

    pub fn trouble(&mut self, message: String) {
        tracing::debug!("{message}");
        note_error(&mut self.totals, message);
    }

    /// Fills in all but the phase, the connections and the failures.
    pub fn progress(&mut self, backlog: u64, failed: u64) -> Progress {
        if let Some(path) = self.last_file.take() {
            self.totals.last_file = path.to_string();
            self.totals.last_file_time = Some(SystemTime::now().into());
        }
        let (now, before) = (&self.skipped, &self.skipped_before);
        // A poll under way has counted only a part, so it shows only where it has found more.
        let skipped = Skipped {
            unchanged: now.unchanged.max(before.unchanged),
            excluded: now.excluded.max(before.excluded),
            uploading: now.uploading.max(before.uploading),
            too_new: now.too_new.max(before.too_new),
            directories: now.directories.max(before.directories),
            vanished: now.vanished.max(before.vanished),
            not_files: now.not_files.max(before.not_files),
        };
        let Skipped {
            unchanged,
            excluded,
            uploading,
            too_new,
            directories,
            vanished,
            not_files,
        } = skipped;
        let files_skipped =
            unchanged + excluded + uploading + too_new + directories + vanished + not_files;

        let (file_rate, byte_rate) = self.rates();
        let (in_line, arrived) = (
            self.meters.in_line.load(Relaxed),
            self.meters.arrived.load(Relaxed),
        );
        let estimates = [
            backlog as f64 / file_rate,
            in_line.saturating_sub(arrived) as f64 / byte_rate,
        ];
        let seconds = estimates
            .into_iter()
            .filter(|seconds| *seconds < 1e9)
            .reduce(f64::max);
        Progress {
            files_listed: self.totals.files_done + files_skipped + failed + backlog,
            files_skipped,
            files_failed: failed,
            backlog,
            bytes_listed: self.totals.bytes_done.saturating_add(in_line),
            bytes_partial: arrived,
            files_per_second: file_rate.round() as u64,
            bytes_per_second: byte_rate.round() as u64,
            time_left: seconds
                .filter(|_| backlog > 0)
                .map(|seconds| prost_types::Duration {
                    seconds: seconds.ceil() as i64,
                    nanos: 0,
                }),
            skipped: Some(skipped),
            ..self.totals.clone()
        }
    }

    fn rates(&mut self) -> (f64, f64) {
        let (now, files, bytes) = (
            Instant::now(),
            self.totals.files_done,
            self.meters.received.load(Relaxed),
        );
        self.samples.push_back((now, files, bytes));
        while now - self.samples[0].0 > RATE_WINDOW {
            self.samples.pop_front();
        }
        let (then, files_then, bytes_then) = self.samples[0];
        let seconds = (now - then).as_secs_f64().max(0.1);
        (
            (files - files_then) as f64 / seconds,
            (bytes - bytes_then) as f64 / seconds,
        )
    }
}

pub fn note_error(progress: &mut Progress, message: String) {
    progress.last_error = message;
    progress.last_error_time = Some(SystemTime::now().into());
}
