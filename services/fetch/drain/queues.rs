//! What waits for a worker, and who gets it. The long queues are spools; the rest are bounded.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    path::Path,
    time::{Duration, Instant},
};

use foldhash::fast::RandomState;

use super::task::{Durable, Ready, Returns, Role, Task, Ticket};
use crate::{
    base::{Fault, IoContext},
    fetch::{name::Key, spool::Spool},
};

/// Files between their first look and their end. This bounds memory, and paces the listing's spool.
const MOST_ACTIVE: usize = 4096;
/// A watch polls again while files settle only if it can remember which they are.
const MOST_REMEMBERED: usize = 100_000;
/// Files up to this size are received into memory, and written as a group.
pub const SMALL: u64 = 1 << 20;
/// How many looks or removals are worth another connection.
const WORTH_A_CONNECTION: u64 = 32;

pub type Keys = HashSet<Key, RandomState>;

pub enum Work {
    List(Ticket),
    Large(Ready),
    Round(Round),
}

/// Requests that go out together.
#[derive(Default)]
pub struct Round {
    pub unseen: Vec<Ticket>,
    pub download: Option<Ready>,
    pub durable: Vec<Durable>,
    /// Another download is likely to follow.
    pub more: bool,
}

/// What a worker can take on now.
#[derive(Clone, Copy)]
pub struct Appetite {
    pub batches: bool,
    /// It may spend a long time.
    pub free: bool,
    pub small_download: bool,
}

pub struct Queues {
    started: Instant,
    connections: usize,
    pub returns: Returns,
    /// No two tickets have one path, so no two workers can each think the other's file their own.
    active: Keys,
    listing: usize,
    directories: Spool,
    pub entries: Spool,
    settling: Spool,
    settling_keys: Option<Keys>,
    next_due: Option<Duration>,
    prefers_settled: bool,
    /// Markers that fell due while their own listed entry was being looked at.
    again: Keys,
    retries: BTreeMap<(Instant, Key), Ticket>,
    pub ready: VecDeque<Ready>,
    pub durable: VecDeque<Durable>,
}

impl Queues {
    pub fn new(spool_dir: &Path, connections: usize, watch: bool) -> Self {
        Self {
            started: Instant::now(),
            connections,
            returns: Returns::default(),
            active: Keys::default(),
            listing: 0,
            directories: Spool::new(spool_dir.into()),
            entries: Spool::new(spool_dir.into()),
            settling: Spool::new(spool_dir.into()),
            settling_keys: watch.then(Keys::default),
            next_due: None,
            prefers_settled: false,
            again: Keys::default(),
            retries: BTreeMap::new(),
            ready: VecDeque::new(),
            durable: VecDeque::new(),
        }
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn push(&mut self, task: &Task) {
        let spool = if task.role.is_listing() {
            &mut self.directories
        } else {
            &mut self.entries
        };
        spool.push(|out| task.encode(out));
    }

    pub fn push_settling(&mut self, task: &Task) {
        self.settling.push(|out| task.encode(out));
        self.next_due = self.next_due.or(task.sighting.map(|sighting| sighting.due));
        if let Some(keys) = self
            .settling_keys
            .as_mut()
            .filter(|keys| keys.len() < MOST_REMEMBERED)
        {
            keys.insert(task.path.key());
        }
    }

    pub fn push_retry(&mut self, task: Task, wait: Duration) {
        let key = task.path.key();
        if let Some(ticket) = self.issue(task) {
            self.retries.insert((Instant::now() + wait, key), ticket);
        }
    }

    /// Frees the path of a task whose ticket has been redeemed or returned.
    pub fn release(&mut self, task: &Task) {
        let key = task.path.key();
        self.active.remove(&key);
        self.listing -= usize::from(task.role.is_listing());
        if self.again.remove(&key) {
            self.push(&Task::new(task.path.clone(), Role::DueMarker));
        }
    }

    pub fn is_listing(&self) -> bool {
        self.listing > 0 || !self.directories.is_empty()
    }

    pub fn backlog(&self) -> u64 {
        self.entries.len() + self.settling.len() + (self.active.len() - self.listing) as u64
    }

    pub fn is_only_settling(&self) -> bool {
        self.backlog() == self.settling.len()
    }

    /// The files that are still being dealt with, unless they are too many to tell.
    pub fn carried_over(&self) -> Option<Keys> {
        let settling = self.settling_keys.as_ref()?;
        let known = self.settling.len() < MOST_REMEMBERED as u64;
        known.then(|| self.active.union(settling).copied().collect())
    }

    /// How many more workers could be busy.
    pub fn demand(&self, closing: bool, has_room: bool) -> usize {
        let removals = (self.durable.len() as u64).div_ceil(WORTH_A_CONNECTION);
        if closing {
            return removals as usize;
        }
        let mut looks = u64::from(self.has_retry());
        if self.may_look() {
            looks += self.entries.len()
                + if self.has_settled() {
                    self.settling.len()
                } else {
                    0
                };
        }
        let listings = self
            .directories
            .len()
            .min(self.listers().saturating_sub(self.listing) as u64);
        let downloads = if has_room { self.ready.len() } else { 0 };
        downloads + (removals + looks.div_ceil(WORTH_A_CONNECTION) + listings) as usize
    }

    /// `admit` sees each task as it leaves the listing's spool, and may turn it down.
    pub fn take(
        &mut self,
        appetite: Appetite,
        closing: bool,
        has_room: bool,
        mut admit: impl FnMut(&mut Task) -> bool,
    ) -> Result<Option<Work>, Fault> {
        let mut round = Round::default();
        if !closing {
            if appetite.free
                && let Some(ticket) = self.next_listing()?
            {
                return Ok(Some(Work::List(ticket)));
            }
            match self
                .ready
                .front()
                .filter(|_| has_room)
                .map(|ready| ready.stamp.size > SMALL)
            {
                Some(true) if appetite.free && self.durable.is_empty() => {
                    return Ok(self.ready.pop_front().map(Work::Large));
                }
                Some(false) if appetite.small_download => round.download = self.ready.pop_front(),
                _ => {}
            }
        }
        let (looks, removals) = match (appetite.batches, &round.download) {
            (false, _) => (1, 1),
            (true, Some(_)) => (8, 8),
            (true, None) => (64, WORTH_A_CONNECTION as usize),
        };
        round
            .durable
            .extend(self.durable.drain(..removals.min(self.durable.len())));
        let hungry = self.may_look();
        while !closing && round.unseen.len() < looks {
            match self.next_unseen(hungry, &mut admit)? {
                Some(ticket) => round.unseen.push(ticket),
                None => break,
            }
        }
        round.more = round.download.is_some()
            && !(self.ready.is_empty() && self.entries.is_empty() && round.unseen.is_empty());
        let idle = round.download.is_none() && round.unseen.is_empty() && round.durable.is_empty();
        Ok((!idle).then_some(Work::Round(round)))
    }

    fn listers(&self) -> usize {
        if self.entries.is_empty() {
            self.connections
        } else {
            1
        }
    }

    fn may_look(&self) -> bool {
        self.active.len() < MOST_ACTIVE && self.ready.len() < 2 * self.connections + 8
    }

    fn has_settled(&self) -> bool {
        self.next_due.is_some_and(|due| due <= self.now())
    }

    fn has_retry(&self) -> bool {
        self.retries
            .first_key_value()
            .is_some_and(|((due, _), _)| *due <= Instant::now())
    }

    fn next_retry(&mut self, listing: bool) -> Option<Ticket> {
        let due = self.has_retry();
        let first = self
            .retries
            .first_entry()
            .filter(|first| due && first.get().role.is_listing() == listing)?;
        Some(first.remove())
    }

    fn next_listing(&mut self) -> Result<Option<Ticket>, Fault> {
        let mut ticket = self.next_retry(true);
        while ticket.is_none() && self.listing < self.listers() {
            let Some(task) = pop(&mut self.directories)? else {
                break;
            };
            ticket = self.issue(task);
        }
        Ok(ticket)
    }

    /// New and settled files take turns, so that waiting overlaps fetching and a run pays for one wait.
    fn next_unseen(
        &mut self,
        hungry: bool,
        admit: &mut impl FnMut(&mut Task) -> bool,
    ) -> Result<Option<Ticket>, Fault> {
        let mut ticket = self.next_retry(false);
        while ticket.is_none() && hungry {
            self.prefers_settled ^= true;
            let task = if self.has_settled() && (self.prefers_settled || self.entries.is_empty()) {
                self.pop_settled()?
            } else if let Some(mut task) = pop(&mut self.entries)? {
                admit(&mut task).then_some(task)
            } else {
                break;
            };
            ticket = task.and_then(|task| self.issue(task));
        }
        Ok(ticket)
    }

    fn pop_settled(&mut self) -> Result<Option<Task>, Fault> {
        let task = pop(&mut self.settling)?;
        let next = self
            .settling
            .front()
            .doing(|| "read the listing's spool")?
            .map(Task::decode);
        self.next_due = next.and_then(|next| Some(next.sighting?.due));
        if let (Some(keys), Some(task)) = (&mut self.settling_keys, &task) {
            keys.remove(&task.path.key());
        }
        Ok(task)
    }

    fn issue(&mut self, task: Task) -> Option<Ticket> {
        let key = task.path.key();
        if !self.active.insert(key) {
            self.again
                .extend((task.role == Role::DueMarker).then_some(key));
            return None;
        }
        self.listing += usize::from(task.role.is_listing());
        Some(Ticket::new(task, self.returns.clone()))
    }
}

fn pop(spool: &mut Spool) -> Result<Option<Task>, Fault> {
    Ok(spool
        .pop()
        .doing(|| "read the listing's spool")?
        .map(Task::decode))
}
