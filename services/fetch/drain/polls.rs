//! The part of the board that decides when to list: each poll of a watch, a directory again after a
//! broken or truncated listing, and once more to see whether a missing file has really gone.

use std::{sync::atomic::Ordering::Relaxed, time::Instant};

use jiff::Timestamp;

use super::{
    board::Board,
    queues::Keys,
    task::{Role, Setback, TRIES, Task, Ticket},
};
use crate::fetch::{delivery::Pass, error::Refusal, name::RemotePath, stamp::Stamp};

const MOST_MISSING: usize = 100_000;

#[derive(Default)]
pub struct Poll {
    began: Timestamp,
    listed: Option<Instant>,
    /// The listing of the source directory itself was whole.
    pub saw_the_source: bool,
    /// Some listing failed, so what it did not show may still be there.
    pub spoiled: bool,
    /// Files that an earlier poll is still dealing with.
    pub carried_over: Keys,
}

impl Board {
    /// Takes back returned tickets and starts the listings that are due. Says whether the run is over.
    pub fn advance(&mut self) -> bool {
        let returned = std::mem::take(&mut *self.queues.returns.lock());
        returned.into_iter().for_each(|task| self.take_back(task));
        if self.queues.is_listing() || self.closing {
            return false;
        }
        if self.poll.listed.is_none() {
            self.poll.listed = Some(Instant::now());
            if !self.poll.spoiled {
                self.tally.polled();
            }
        }
        // Files may still be settling or downloading: a busy watch is never without some.
        let looked_at_all =
            self.queues.entries.is_empty() && self.tally.meters.unseen.load(Relaxed) == 0;
        if looked_at_all && self.relist.is_empty() && self.poll.saw_the_source {
            self.pass = Some(Pass {
                began: self.poll.began,
                whole: !self.poll.spoiled,
            });
        }
        if self.plan.options.watch {
            let productive =
                !self.relist.is_empty() && self.tally.files_done() > self.done_at_listing;
            let due = productive
                || self
                    .poll
                    .listed
                    .is_some_and(|listed| listed.elapsed() >= self.plan.poll);
            if due
                && looked_at_all
                && let Some(carried_over) = self.queues.carried_over()
            {
                self.begin_poll(carried_over);
            }
            return false;
        }
        if self.queues.backlog() == 0 && self.relist.is_empty() {
            self.settle_presumed();
        }
        if self.queues.backlog() > 0 {
            return false;
        }
        let over = self.relist.is_empty();
        let productive = self.plan.removes()
            && !self.plan.options.dry_run
            && self.tally.files_done() > self.done_at_listing;
        self.begin_listings();
        for (_, mut task) in std::mem::take(&mut self.relist) {
            task.spent = if productive { 0 } else { task.spent };
            self.retry(task);
        }
        over
    }

    pub fn begin_poll(&mut self, carried_over: Keys) {
        self.failures.begin_poll(!self.poll.spoiled);
        self.tally.begin_poll();
        self.poll = Poll {
            began: Timestamp::now(),
            saw_the_source: !self.root.1.is_listing(),
            carried_over,
            ..Poll::default()
        };
        self.relist.clear();
        self.newest.clear();
        self.begin_listings();
        self.queues
            .push(&Task::new(self.root.0.clone(), self.root.1));
    }

    fn begin_listings(&mut self) {
        self.suspects = std::mem::take(&mut self.missing);
        self.done_at_listing = self.tally.files_done();
    }

    /// The server cut a listing short. Removing what it did show makes room for the rest.
    pub fn truncated(&mut self, ticket: Ticket, said: &str) {
        let why = format!(
            "the FTP server cuts its listing short (\"{said}\"), and removing files does not bring the rest into view; raise its limit, which is LimitRecursion in Pure-FTPd"
        );
        if !self.plan.removes() || self.plan.options.dry_run {
            return self.fail(ticket, why);
        }
        if self.plan.options.watch {
            self.relist.insert(ticket.path.clone(), Task::default());
            return self.fail(ticket, format!("the FTP server cut its listing short (\"{said}\"); it is listed again as files are removed"));
        }
        let mut task = self.end(ticket);
        (task.role, task.spent) = (Role::Directory, TRIES);
        task.setback = Some(Setback {
            why,
            cost: 0,
            crowded: false,
        });
        self.relist.insert(task.path.clone(), task);
    }

    /// The host has nothing under this name, or will not show it. Only a listing can tell which.
    pub fn missing(&mut self, ticket: Ticket) {
        let (key, watch, named) = (
            ticket.path.key(),
            self.plan.options.watch,
            ticket.path == self.root.0,
        );
        let delivered = ticket.receipt.map(|receipt| receipt.stamp().size);
        let counted = self.suspects.contains(&key);
        match delivered {
            // If it is still there, the next poll reports it.
            Some(size) if watch => return self.done(ticket, size),
            None if !counted && (ticket.role.is_marker() || named && watch) => {
                return self.dismiss(ticket);
            }
            _ => {}
        }
        if counted || self.failures.contains(key) || named && delivered.is_none() {
            self.tally.skipped.vanished =
                self.tally.skipped.vanished.saturating_sub(counted.into());
            return self.fail(ticket, "the FTP server lists it but does not find it; it may be forbidden, or have a name that the server garbles");
        }
        self.suspect(&ticket.path);
        match delivered {
            Some(size) if self.presumed_gone.len() < MOST_MISSING => {
                let task = self.end(ticket);
                self.presumed_gone.insert(task.path, (task.role, size));
            }
            Some(size) => self.done(ticket, size),
            None => self.skip(ticket, |skipped| skipped.vanished += 1),
        }
    }

    /// Some hosts show such a thing only to a close look, which a name gets once it has been missing.
    pub fn not_a_file(&mut self, ticket: Ticket) {
        let (counted, watch) = (self.is_suspect(&ticket.path), self.plan.options.watch);
        if counted && watch {
            self.suspect(&ticket.path);
        }
        self.presumed_gone.remove(&ticket.path);
        self.skip(ticket, |skipped| {
            skipped.vanished = skipped.vanished.saturating_sub((counted && !watch).into());
            skipped.not_files += 1;
        });
    }

    /// Has the next listing of its directory show whether `path` has really gone.
    fn suspect(&mut self, path: &RemotePath) {
        if self.missing.len() < MOST_MISSING {
            self.missing.insert(path.key());
        }
        if !self.plan.options.watch {
            let directory = path.parent();
            self.relist
                .entry(directory.clone())
                .or_insert_with(|| Task::new(directory, Role::Recount));
        }
    }

    /// The missing files have gone only if their directory has. If its parent still lists it, it is
    /// listed in earnest, and fails if it is refused again.
    pub fn recount_refused(&mut self, ticket: Ticket, refusal: Refusal) {
        if ticket.path == RemotePath::default() {
            return self.fail(ticket, refusal);
        }
        self.suspect(&ticket.path);
        self.dismiss(ticket);
    }

    /// Counts as done the delivered files that whole listings have since left out.
    fn settle_presumed(&mut self) {
        for (path, (role, size)) in std::mem::take(&mut self.presumed_gone) {
            let above = |path: &RemotePath| (*path != RemotePath::default()).then(|| path.parent());
            if !std::iter::successors(Some(path.clone()), above)
                .any(|path| self.failures.contains(path.key()))
            {
                self.count_done(Task::new(path, role), size);
            }
        }
    }

    pub fn is_suspect(&self, path: &RemotePath) -> bool {
        self.suspects.contains(&path.key())
    }

    /// Holds a file back if none in its directory is known to be newer, and lets go those that it is
    /// newer than. Times are coarse, so any of the files that share the newest may be the live one.
    pub fn unless_newest(&mut self, mut ticket: Ticket, stamp: Stamp) -> Option<Ticket> {
        let (newest, held) = self.newest.entry(ticket.path.parent()).or_default();
        if stamp.modified < *newest && !held.contains(&ticket.path) {
            ticket.role = Role::OlderFile;
            return Some(ticket);
        }
        let too_new = &mut self.tally.skipped.too_new;
        if stamp.modified > *newest {
            *newest = stamp.modified;
            *too_new = too_new.saturating_sub(held.len() as u64);
            for older in std::mem::take(held)
                .into_iter()
                .filter(|path| *path != ticket.path)
            {
                self.queues.push(&Task::new(older, Role::OlderFile));
            }
        }
        *too_new += u64::from(held.insert(ticket.path.clone()));
        self.dismiss(ticket);
        None
    }
}
