//! Lists one directory onto the board as its lines arrive, so that work starts before the last.

use std::{borrow::Cow, time::Duration};

use super::{
    Shared,
    task::{Role, Task, Ticket},
};
use crate::fetch::{
    error::Error,
    filter::Choice,
    ftp::{Entry, Kind, Listed, Session, Sink},
    name::RemotePath,
};
use crate::proto::fetch::v1::Skipped;

const DEEPEST: usize = 64;

struct Lister<'a> {
    shared: &'a Shared,
    directory: RemotePath,
    recounts: bool,
    tasks: Vec<Task>,
    refused: Vec<(Vec<u8>, &'static str)>,
    skipped: Skipped,
}

pub async fn list(shared: &Shared, session: &mut Session, mut ticket: Ticket) -> Result<(), Error> {
    let (plan, directory) = (&shared.plan, ticket.path.clone());
    let mut lister = Lister {
        shared,
        directory: directory.clone(),
        recounts: ticket.role == Role::Recount,
        tasks: Vec::new(),
        refused: Vec::new(),
        skipped: Skipped::default(),
    };
    let listing = session.list(
        &directory,
        plan.list_command.as_ref(),
        plan.options.recursive,
        &mut lister,
    );
    let listed = shared
        .stop
        .run_until_cancelled(listing)
        .await
        .ok_or(Error::Stopped)?;
    let listed = ticket.blame(listed)?;
    shared.with_board(|board| match listed {
        Listed::Refused(refusal) if lister.recounts => board.recount_refused(ticket, refusal),
        Listed::Refused(refusal) => ticket.retry_once(refusal),
        Listed::Truncated(said) => board.truncated(ticket, &said),
        // These are counted only now, since a listing that is not whole is made again.
        Listed::Whole => {
            board.poll.saw_the_source |= !lister.recounts && directory == board.root.0;
            board.skip(ticket, |skipped| {
                skipped.excluded += lister.skipped.excluded;
                skipped.uploading += lister.skipped.uploading;
                skipped.directories += lister.skipped.directories;
            });
        }
    });
    shared.wake.notify_one();
    Ok(())
}

impl Lister<'_> {
    fn directory(&mut self, path: RemotePath) {
        let plan = &self.shared.plan;
        if !plan.filter.enters(&path.local(plan.encoding)) {
            self.skipped.excluded += 1;
        } else if !plan.options.recursive || path.is_reserved() {
            self.skipped.directories += 1;
        } else if path.depth() > DEEPEST {
            self.refused.push((
                path.as_bytes().into(),
                "it is more than 64 directories deep",
            ));
        } else {
            self.tasks.push(Task::new(path, Role::Directory));
        }
    }

    fn file(&mut self, path: RemotePath) {
        let plan = &self.shared.plan;
        let suffix = plan.options.done_suffix.as_bytes();
        // A marker goes where its file goes, whatever the filters and shards say of its own name.
        let marked = path
            .name()
            .strip_suffix(suffix)
            .filter(|_| !suffix.is_empty());
        let (judged, role) = match marked.and_then(|name| self.directory.join(name).ok()) {
            Some(file) => (Cow::Owned(file), Role::LoneMarker),
            None => (Cow::Borrowed(&path), Role::File),
        };
        match plan
            .filter
            .choose(judged.as_bytes(), &judged.local(plan.encoding))
        {
            Choice::Excluded => self.skipped.excluded += 1,
            Choice::Uploading => self.skipped.uploading += 1,
            Choice::Take => self.tasks.push(Task::new(path, role)),
        }
    }
}

impl Sink for Lister<'_> {
    fn entry(&mut self, entry: Entry<'_>) {
        let is_archive = |path: &RemotePath| {
            self.shared
                .archive
                .as_ref()
                .is_some_and(|archive| archive.is_at(path))
        };
        match self.directory.join(entry.name) {
            Ok(path) if is_archive(&path) || self.shared.own_output.as_ref() == Some(&path) => {}
            Ok(path) if entry.kind == Kind::Directory => self.directory(path),
            Ok(path) => self.file(path),
            Err(why) => {
                let path = self.directory.join_unchecked(entry.name);
                match self.shared.plan.filter.choose(&path, &path) {
                    Choice::Excluded => self.skipped.excluded += 1,
                    _ => self.refused.push((path, why)),
                }
            }
        }
    }

    fn unreadable(&mut self, line: &[u8]) {
        let why = "this line of the listing cannot be read; a name may hold a line break, or another --list-command may suit";
        self.refused
            .push((self.directory.join_unchecked(line), why));
    }

    async fn flush(&mut self) -> Result<(), Error> {
        if self.recounts {
            self.skipped = Skipped::default();
            self.refused.clear();
        }
        self.shared.with_board(|board| {
            for task in self.tasks.drain(..) {
                if !self.recounts || board.is_suspect(&task.path) {
                    board.queues.push(&task);
                }
            }
            self.refused
                .drain(..)
                .for_each(|(path, why)| board.report(&path, why, None));
        });
        while self
            .shared
            .with_board(|board| board.queues.entries.is_backed_up())
        {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        // A fast listing would otherwise keep its thread from the workers that it has just woken.
        tokio::task::yield_now().await;
        Ok(())
    }
}
