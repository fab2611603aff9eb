//! The state of a run, which its workers share under one lock: what becomes of each task.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt::Display,
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use tokio::sync::mpsc::UnboundedSender;

use super::{
    commit::{self, Item},
    failures::Failures,
    polls::Poll,
    queues::{Appetite, Keys, Queues, Work},
    settle::{Rule, Verdict},
    tally::Tally,
    task::{Durable, Ready, Role, Share, TRIES, Task, Ticket},
};
use crate::{
    base::{Fault, text::printable},
    fetch::{
        delivery::{Pass, Receipt},
        ftp::Found,
        name::{self, RemotePath},
        plan::Plan,
        stamp::Stamp,
    },
    proto::fetch::v1::{FileOutcome, FileRecord, Skipped},
};

const FIRST_RETRY: Duration = Duration::from_millis(100);

pub struct Board {
    pub plan: Arc<Plan>,
    /// What each poll starts from.
    pub root: (RemotePath, Role),
    pub queues: Queues,
    pub failures: Failures,
    pub tally: Tally,
    commit: UnboundedSender<Item>,
    /// Only removals are still handed out.
    pub closing: bool,
    /// The supervisor could start another worker, so it wants to hear of new work.
    pub hungry: bool,
    /// Workers that are running.
    pub working: usize,
    /// There cannot be fewer connections.
    pub alone: bool,
    pub fatal: Option<Fault>,
    pub poll: Poll,
    /// The latest poll that has ended, if any has.
    pub pass: Option<Pass>,
    /// Listed files that the host then did not have. Most were renamed or taken by someone else.
    pub missing: Keys,
    /// Those that were missing before this listing began. If it still has them, they cannot be reached.
    pub suspects: Keys,
    /// Directories to list again once everything else is done.
    pub relist: BTreeMap<RemotePath, Task>,
    /// `files_done` when the last listings were started.
    pub done_at_listing: u64,
    /// For each directory, the newest time so far and the files that have it.
    pub newest: HashMap<RemotePath, (Option<Timestamp>, BTreeSet<RemotePath>)>,
    /// Delivered files that the host then did not show, with their sizes. They count as removed only
    /// once a listing leaves them out.
    pub presumed_gone: HashMap<RemotePath, (Role, u64)>,
}

impl Board {
    pub fn new(
        plan: Arc<Plan>,
        only_file: Option<RemotePath>,
        spool_dir: &Path,
        tally: Tally,
        commit: UnboundedSender<Item>,
    ) -> Self {
        let watch = plan.options.watch;
        let mut board = Self {
            root: only_file.map_or((RemotePath::default(), Role::Directory), |file| {
                (file, Role::OlderFile)
            }),
            queues: Queues::new(spool_dir, plan.connections, watch),
            failures: Failures::new(watch.then_some(plan.poll)),
            plan,
            tally,
            commit,
            closing: false,
            hungry: false,
            working: 0,
            alone: false,
            fatal: None,
            poll: Poll::default(),
            pass: None,
            missing: Keys::default(),
            suspects: Keys::default(),
            relist: BTreeMap::new(),
            done_at_listing: 0,
            newest: HashMap::new(),
            presumed_gone: HashMap::new(),
        };
        board.begin_poll(Keys::default());
        board
    }

    pub fn demand(&self) -> usize {
        self.queues.demand(self.closing, self.has_room())
    }

    pub fn take(&mut self, appetite: Appetite) -> Option<Work> {
        let (has_room, failures, carried_over) =
            (self.has_room(), &mut self.failures, &self.poll.carried_over);
        let unseen = &self.tally.meters.unseen;
        let admit = |task: &mut Task| {
            task.unseen = Some(Share::new(unseen, 1));
            let key = task.path.key();
            failures.admit(key, task)
                && (task.role == Role::DueMarker || !carried_over.contains(&key))
        };
        let taken = self.queues.take(appetite, self.closing, has_room, admit);
        taken.map_err(|fault| self.fatal = Some(fault)).ok()?
    }

    fn has_room(&self) -> bool {
        self.tally.meters.held.load(Relaxed) < commit::MOST_HELD
    }

    pub fn take_back(&mut self, mut task: Task) {
        self.queues.release(&task);
        task.weight = None;
        if let Some(setback) = &task.setback {
            self.tally
                .trouble(format!("{}: {}", shown(task.path.as_bytes()), setback.why));
            task.spent += if setback.crowded && !self.alone {
                0
            } else {
                setback.cost
            };
        }
        // What a broken listing did deliver is used up first, so that no name is queued twice.
        if task.role.is_listing() && !self.plan.options.watch {
            self.poll.spoiled = true;
            self.relist.insert(task.path.clone(), task);
        } else {
            self.retry(task);
        }
    }

    pub fn retry(&mut self, mut task: Task) {
        match task.setback.take() {
            Some(setback) if task.spent >= TRIES => {
                self.poll.spoiled |= task.role.is_listing();
                self.report(task.path.as_bytes(), setback.why, task.receipt);
            }
            Some(_) => {
                let wait = FIRST_RETRY * (1 << task.spent.min(4));
                self.queues.push_retry(task, wait);
            }
            None => self.queues.push_retry(task, Duration::ZERO),
        }
    }

    pub fn end(&mut self, ticket: Ticket) -> Task {
        let task = ticket.redeem();
        self.queues.release(&task);
        // A recount fetches nothing, so it does not make up for a listing that failed.
        if task.role != Role::Recount {
            self.failures.clear(task.path.key());
        }
        task
    }

    /// Ends a task that needs nothing more and counts as nothing.
    pub fn dismiss(&mut self, ticket: Ticket) {
        self.end(ticket);
    }

    pub fn skip(&mut self, ticket: Ticket, count: impl FnOnce(&mut Skipped)) {
        self.end(ticket);
        count(&mut self.tally.skipped);
    }

    pub fn unchanged(&mut self, ticket: Ticket) {
        let task = self.end(ticket);
        self.tally.skipped.unchanged += 1;
        self.follow_with_marker(&task);
    }

    pub fn done(&mut self, ticket: Ticket, size: u64) {
        let task = self.end(ticket);
        self.count_done(task, size);
    }

    pub fn count_done(&mut self, task: Task, size: u64) {
        self.presumed_gone.remove(&task.path);
        self.follow_with_marker(&task);
        self.tally.done(task.path, size);
    }

    pub fn planned(&mut self, ticket: Ticket, stamp: Stamp) {
        self.note(commit::record(
            ticket.path.as_bytes(),
            FileOutcome::Planned,
            Some(stamp),
        ));
        self.done(ticket, stamp.size);
    }

    pub fn delivered(&mut self, mut ticket: Ticket, receipt: Receipt) {
        if !self.plan.removes() {
            return self.done(ticket, receipt.stamp().size);
        }
        ticket.receipt = Some(receipt);
        self.queues.durable.push_back(Durable { ticket, receipt });
    }

    pub fn fail(&mut self, ticket: Ticket, why: impl Display) {
        let task = ticket.redeem();
        self.queues.release(&task);
        self.poll.spoiled |= task.role.is_listing();
        self.report(task.path.as_bytes(), why, task.receipt);
    }

    /// Records that `path` is left on the host.
    pub fn report(&mut self, path: &[u8], why: impl Display, receipt: Option<Receipt>) {
        let kept = &path[..path.len().min(name::LONGEST_PATH)];
        let kept = if kept.is_empty() { b"." } else { kept };
        let record = FileRecord {
            message: why.to_string(),
            ..commit::record(kept, FileOutcome::Failed, None)
        };
        if self.failures.add(name::key(path), &record, receipt) {
            self.tally.failed(format!("{}: {why}", shown(kept)));
            self.note(record);
        }
    }

    /// The file has this stamp now, which may not be the one that it had.
    pub fn sighted(&mut self, mut ticket: Ticket, stamp: Stamp) {
        // A marker is written after its file, which has settled already.
        let settle = if ticket.role == Role::DueMarker {
            Duration::ZERO
        } else {
            self.plan.settle
        };
        let rule = Rule {
            settle,
            waits_for_ever: self.plan.options.watch,
        };
        match rule.judge(ticket.sighting, stamp, self.queues.now(), SystemTime::now()) {
            Verdict::Ready(sighting) => {
                ticket.sighting = Some(sighting);
                ticket.weight = Some(Share::new(&self.tally.meters.in_line, stamp.size));
                self.queues.ready.push_back(Ready { ticket, stamp });
            }
            Verdict::Wait(sighting) => {
                let mut task = ticket.redeem();
                task.sighting = Some(sighting);
                self.queues.release(&task);
                // Only memory can keep a receipt, and there are few of these.
                if task.receipt.is_some_and(|receipt| receipt.stamp() == stamp) {
                    let wait = sighting.due.saturating_sub(self.queues.now());
                    self.queues.push_retry(task, wait);
                } else {
                    self.queues.push_settling(&task);
                }
            }
            Verdict::Restless => self.fail(
                ticket,
                "it kept changing, so it may still be being written; run again later",
            ),
        }
    }

    /// The host's answer about a file that we had already seen was not the same file.
    pub fn differs(&mut self, ticket: Ticket, found: Found) {
        match found {
            Found::File(stamp) => self.sighted(ticket, stamp),
            Found::Nothing => self.missing(ticket),
            Found::Directory => self.skip(ticket, |skipped| skipped.directories += 1),
            Found::Other => self.not_a_file(ticket),
        }
    }

    fn follow_with_marker(&mut self, task: &Task) {
        let suffix = self.plan.options.done_suffix.as_bytes();
        if !suffix.is_empty() && !task.role.is_marker() {
            let marker = task
                .path
                .parent()
                .join(&[task.path.name(), suffix].concat());
            marker
                .into_iter()
                .for_each(|marker| self.queues.push(&Task::new(marker, Role::DueMarker)));
        }
    }

    fn note(&self, record: FileRecord) {
        // The committer stops listening only when the run is over.
        let _ = self.commit.send(Item::Note(record));
    }
}

fn shown(path: &[u8]) -> String {
    printable(if path.is_empty() { b"." } else { path })
}
