//! A file on its way: `Ticket`, `Ready`, `Fetched`, `Durable`, `Confirmed`.
//!
//! Each stage holds the one ticket for its path. A ticket that is dropped, by an error or a panic,
//! returns to the board and starts again from the first stage. So no file is forgotten, and no
//! removal is ever repeated on old evidence.

use std::{
    fmt::Display,
    ops::{Deref, DerefMut},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::{Buf, BufMut};
use parking_lot::Mutex;

use super::settle::Sighting;
use crate::fetch::{
    delivery::{Content, Receipt},
    error::Error,
    name::RemotePath,
    stamp::Stamp,
};

/// A task is given up when its setbacks have cost this much.
pub const TRIES: u8 = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    File,
    /// A file that is known not to be the newest of its directory.
    OlderFile,
    /// A `--done-suffix` marker as listed. It is taken only if its file is gone.
    LoneMarker,
    /// A marker whose file has been fetched.
    DueMarker,
    Directory,
    /// A directory to list again, only to see whether its missing files are still listed.
    Recount,
}

#[derive(Debug, Default)]
pub struct Task {
    pub path: RemotePath,
    pub role: Role,
    pub sighting: Option<Sighting>,
    pub spent: u8,
    pub setback: Option<Setback>,
    /// This run has delivered it, so the same bytes need not be delivered again.
    pub receipt: Option<Receipt>,
    /// Its part of the bytes that are next in line.
    pub weight: Option<Share>,
    /// Held from its listing until the ledger has been told that the file is there.
    pub unseen: Option<Share>,
}

#[derive(Debug)]
pub struct Setback {
    pub why: String,
    pub cost: u8,
    /// Too many connections, which is not the task's fault while there can be fewer.
    pub crowded: bool,
}

impl Role {
    const ALL: [Self; 6] = [
        Self::File,
        Self::OlderFile,
        Self::LoneMarker,
        Self::DueMarker,
        Self::Directory,
        Self::Recount,
    ];

    pub fn is_marker(self) -> bool {
        matches!(self, Self::LoneMarker | Self::DueMarker)
    }

    pub fn is_listing(self) -> bool {
        matches!(self, Self::Directory | Self::Recount)
    }
}

impl Task {
    pub fn new(path: RemotePath, role: Role) -> Self {
        Self {
            path,
            role,
            ..Self::default()
        }
    }

    /// What a spool keeps of it.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u8(self.role as u8);
        out.put_u8(self.sighting.is_some().into());
        if let Some(sighting) = &self.sighting {
            sighting.encode(out);
        }
        out.put_slice(self.path.as_bytes());
    }

    pub fn decode(mut bytes: &[u8]) -> Self {
        let role = Role::ALL[usize::from(bytes.get_u8())];
        let sighting = (bytes.get_u8() == 1).then(|| Sighting::decode(&mut bytes));
        Self {
            sighting,
            ..Self::new(RemotePath::from_spool(bytes), role)
        }
    }
}

pub type Returns = Arc<Mutex<Vec<Task>>>;

pub struct Ticket {
    task: Task,
    returns: Option<Returns>,
}

impl Ticket {
    pub fn new(task: Task, returns: Returns) -> Self {
        Self {
            task,
            returns: Some(returns),
        }
    }

    pub fn redeem(mut self) -> Task {
        self.returns = None;
        std::mem::take(&mut self.task)
    }

    /// Counts an error against this task, which was waiting for the answer.
    pub fn blame<T>(&mut self, result: Result<T, Error>) -> Result<T, Error> {
        result.inspect_err(|error| {
            if matches!(error, Error::Stopped) {
                return;
            }
            let crowded = matches!(error, Error::Crowded(_));
            self.task.setback = Some(Setback {
                why: error.to_string(),
                cost: 1,
                crowded,
            });
        })
    }

    pub fn retry(self, why: impl Display) {
        self.set_back(why, 1);
    }

    /// After a plain "no", which is seldom worth asking more than twice.
    pub fn retry_once(self, why: impl Display) {
        self.set_back(why, TRIES / 2);
    }

    fn set_back(mut self, why: impl Display, cost: u8) {
        self.task.setback = Some(Setback {
            why: why.to_string(),
            cost,
            crowded: false,
        });
    }
}

impl Deref for Ticket {
    type Target = Task;

    fn deref(&self) -> &Task {
        &self.task
    }
}

impl DerefMut for Ticket {
    fn deref_mut(&mut self) -> &mut Task {
        &mut self.task
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let Some(returns) = self.returns.take() else {
            return;
        };
        if std::thread::panicking() {
            let why = "it met a bug in Haulyard; the log has the details".to_owned();
            self.task.setback = Some(Setback {
                why,
                cost: 1,
                crowded: false,
            });
        }
        returns.lock().push(std::mem::take(&mut self.task));
    }
}

/// It has settled with this stamp.
pub struct Ready {
    pub ticket: Ticket,
    pub stamp: Stamp,
}

pub struct Fetched {
    /// Dropped before the ticket, so that its staged copy is gone before another attempt makes one.
    pub content: Content,
    pub ticket: Ticket,
    /// Its part of the memory that waits for the disk.
    pub _held: Share,
    /// Its part of the bytes that have arrived but are not done.
    pub _arrived: Option<Share>,
}

pub struct Durable {
    pub ticket: Ticket,
    pub receipt: Receipt,
}

/// A part of a running total, which is taken off again when this is dropped.
#[derive(Debug)]
pub struct Share {
    total: Arc<AtomicU64>,
    amount: u64,
}

impl Share {
    pub fn new(total: &Arc<AtomicU64>, amount: u64) -> Self {
        total.fetch_add(amount, Relaxed);
        Self {
            total: total.clone(),
            amount,
        }
    }

    pub fn grow(&mut self, amount: u64) {
        self.total.fetch_add(amount, Relaxed);
        self.amount = self.amount.wrapping_add(amount);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.total.fetch_sub(self.amount, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticket_held_through_a_panic_comes_back_with_a_setback() {
        let returns = Returns::default();
        let ticket = Ticket::new(
            Task::new(RemotePath::from_spool(b"a"), Role::File),
            returns.clone(),
        );
        let worker = std::thread::spawn(move || panic!("while holding {}", ticket.path));
        assert!(worker.join().is_err());
        let task = returns.lock().pop().unwrap();
        assert_eq!(
            (task.path.as_bytes(), task.setback.unwrap().cost),
            (&b"a"[..], 1)
        );
    }

    #[test]
    fn every_role_survives_the_spool() {
        for role in Role::ALL {
            let mut bytes = Vec::new();
            Task::new(RemotePath::from_spool(b"a"), role).encode(&mut bytes);
            assert_eq!(Task::decode(&bytes).role, role);
        }
    }
}
