//! The one thread that changes the log. Swaps that arrive while it syncs share the next sync.

use std::{
    collections::HashSet,
    fs,
    path::PathBuf,
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{
    compact::{self, Compactor},
    disk::Volume,
    index::Entry,
    log::Log,
    segment::Record,
};
use crate::base::{Fault, Reason};

const LARGEST_GROUP: usize = 3 << 20;
/// How long the log must be quiet before chores are done, and how often they are after that.
const QUIET: Duration = Duration::from_millis(20);
const IDLE: Duration = Duration::from_secs(1);
const LONGEST_CLOSE: Duration = Duration::from_secs(3);
const BALLAST: usize = 256 << 10;

pub struct Swap {
    pub record: Record,
    /// The manifest that the key must have.
    pub expected: Option<Bytes>,
    pub reply: oneshot::Sender<Result<bool, Fault>>,
}

pub struct Committer {
    pub log: Log,
    pub volume: Arc<Volume>,
    /// A file that is given up when other programs fill the disk, so that deleting still works.
    pub ballast: PathBuf,
    /// Why the last write failed, unless it was only for want of space.
    pub failure: Arc<Mutex<Option<Fault>>>,
    pub compactor: Compactor,
}

impl Committer {
    /// Runs until every sender is gone.
    pub fn run(mut self, swaps: Receiver<Swap>) {
        let mut patience = QUIET;
        loop {
            let busy = self.compactor.is_busy();
            match swaps.recv_timeout(if busy { Duration::ZERO } else { patience }) {
                Ok(first) => {
                    self.commit([first].into_iter().chain(swaps.try_iter()));
                    patience = QUIET;
                }
                Err(RecvTimeoutError::Timeout) if busy => {}
                Err(RecvTimeoutError::Timeout) => {
                    report(self.do_chores());
                    patience = IDLE;
                }
                Err(RecvTimeoutError::Disconnected) => break,
            }
            report(self.tidy());
        }
        // A command that hosts the store is never quiet until now.
        report(self.do_chores());
        let start = Instant::now();
        while self.compactor.is_busy() && start.elapsed() < LONGEST_CLOSE {
            report(self.tidy());
        }
        report(self.cover());
    }

    fn commit(&mut self, swaps: impl Iterator<Item = Swap>) {
        let (mut records, mut old, mut winners, mut losers) = (vec![], vec![], vec![], vec![]);
        let (mut keys, mut bytes) = (HashSet::new(), 0);
        for swap in swaps {
            match self.log.index.get(&swap.record.key) {
                Ok(entry)
                    if entry.as_ref().map(|entry| &entry.manifest) == swap.expected.as_ref()
                        && keys.insert(swap.record.key.clone()) =>
                {
                    bytes += swap.record.stored_len();
                    records.push(swap.record);
                    old.push(entry);
                    winners.push(swap.reply);
                }
                outcome => losers.push((swap.reply, outcome.map(|_| false))),
            }
            if bytes >= LARGEST_GROUP {
                break;
            }
        }
        let outcome = match records.is_empty() {
            true => Ok(true),
            false => self.append(&records, &old).map(|()| true),
        };
        // Losers hear only now, when they can load what beat them.
        let winners = winners.into_iter().map(|reply| (reply, outcome.clone()));
        for (reply, outcome) in winners.chain(losers) {
            let _ = reply.send(outcome);
        }
    }

    fn append(&mut self, records: &[Record], old: &[Option<Entry>]) -> Result<(), Fault> {
        let is_full = |fault: &Fault| fault.reason == Reason::DiskFull;
        let mut outcome = self.log.append(records, old);
        if outcome.as_ref().is_err_and(is_full) && fs::remove_file(&self.ballast).is_ok() {
            outcome = self.log.append(records, old);
        }
        *self.failure.lock() = outcome.clone().err().filter(|fault| !is_full(fault));
        outcome
    }

    fn tidy(&mut self) -> Result<(), Fault> {
        if self.log.is_due_to_roll(self.volume.reserve()) {
            self.log.roll()?;
        }
        self.compactor.step(&mut self.log, &self.volume)
    }

    /// An empty group shows that the one before it was whole. It also retries a failing disk.
    fn cover(&mut self) -> Result<(), Fault> {
        if self.log.exposed || self.failure.lock().is_some() {
            self.append(&[], &[])?;
        }
        Ok(())
    }

    fn do_chores(&mut self) -> Result<(), Fault> {
        self.compactor.look_again();
        self.log.index.revive()?;
        let behind = self.log.checkpoint < self.log.end.segment;
        if behind || compact::should_end_segment(&self.log, &self.volume) {
            self.log.roll()?;
        }
        if !self.ballast.exists() && !self.volume.is_full() {
            let _ = fs::write(&self.ballast, vec![0; BALLAST]);
        }
        self.cover()
    }
}

fn report(outcome: Result<(), Fault>) {
    if let Err(fault) = outcome {
        tracing::warn!(%fault, "the store's upkeep failed, and will be tried again");
    }
}
