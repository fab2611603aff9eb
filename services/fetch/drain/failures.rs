//! What has been given up, so that it is reported once, and so that a watch tries it again later.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::task::Task;
use crate::{
    fetch::{delivery::Receipt, name::Key},
    proto::fetch::v1::FileRecord,
};

/// Past this, failures are still counted and journalled, but a watch retries them at every poll.
const MOST_REMEMBERED: usize = 100_000;
const MOST_SHOWN: usize = 20;
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub struct Failures {
    /// The wait before a first retry, or `None` if this run makes none.
    first_wait: Option<Duration>,
    known: HashMap<Key, Failure>,
    unremembered: u64,
    shown: Vec<(Key, FileRecord)>,
}

struct Failure {
    retry_at: Instant,
    wait: Duration,
    listed: bool,
    receipt: Option<Receipt>,
}

impl Failures {
    pub fn new(first_wait: Option<Duration>) -> Self {
        Self {
            first_wait,
            known: HashMap::new(),
            unremembered: 0,
            shown: Vec::new(),
        }
    }

    pub fn count(&self) -> u64 {
        self.known.len() as u64 + self.unremembered
    }

    pub fn shown(&self) -> Vec<FileRecord> {
        self.shown
            .iter()
            .map(|(_, record)| record.clone())
            .collect()
    }

    /// Notes a failure, and says whether it is news.
    pub fn add(&mut self, key: Key, record: &FileRecord, receipt: Option<Receipt>) -> bool {
        let earlier = self.known.remove(&key);
        if self.known.len() >= MOST_REMEMBERED {
            self.unremembered += 1;
            return true;
        }
        let first = self.first_wait.unwrap_or_default();
        let wait = earlier
            .as_ref()
            .map_or(first, |earlier| (earlier.wait * 2).min(LONGEST_WAIT));
        self.known.insert(
            key,
            Failure {
                retry_at: Instant::now() + wait,
                wait,
                listed: true,
                receipt,
            },
        );
        self.shown.retain(|(shown, _)| *shown != key);
        if self.shown.len() < MOST_SHOWN {
            self.shown.push((key, record.clone()));
        }
        earlier.is_none()
    }

    pub fn contains(&self, key: Key) -> bool {
        self.known.contains_key(&key)
    }

    pub fn clear(&mut self, key: Key) {
        if !self.known.is_empty() && self.known.remove(&key).is_some() {
            self.shown.retain(|(shown, _)| *shown != key);
        }
    }

    /// Whether a listed task may be tried now. It gets back what its last try achieved.
    pub fn admit(&mut self, key: Key, task: &mut Task) -> bool {
        let Some(failure) = self.known.get_mut(&key) else {
            return true;
        };
        failure.listed = true;
        task.receipt = failure.receipt;
        self.first_wait.is_some() && failure.retry_at <= Instant::now()
    }

    /// If the last poll was whole, forgets what it did not list.
    pub fn begin_poll(&mut self, last_was_whole: bool) {
        self.known
            .retain(|_, failure| std::mem::take(&mut failure.listed) || !last_was_whole);
        self.shown.retain(|(key, _)| self.known.contains_key(key));
        self.unremembered = 0;
    }
}
