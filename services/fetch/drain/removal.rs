//! Takes files off the host. Nothing else does, and this needs a [`Confirmed`]: a receipt for a durable
//! copy, and an answer just read from the host that the file still has that copy's stamp.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Shared, task::Durable};
use crate::{
    base::{Fault, Reason},
    fetch::{
        error::{Error, Refusal},
        ftp::{Found, Glance, Session, Source},
        name::{self, RemotePath},
        plan::Plan,
    },
};

/// A recheck older than this is made again.
const FRESH: Duration = Duration::from_millis(500);

pub struct Confirmed {
    file: Durable,
    at: Instant,
}

impl Confirmed {
    /// Completes a recheck. A file that has changed goes back to settle.
    pub async fn new(
        shared: &Shared,
        session: &mut Session,
        mut file: Durable,
        glance: Glance,
    ) -> Result<Option<Self>, Error> {
        let found = session.resolve(&file.ticket.path, glance).await;
        let found = file.ticket.blame(found)?;
        if found != Found::File(file.receipt.stamp()) {
            shared.with_board(|board| board.differs(file.ticket, found));
            return Ok(None);
        }
        let at = if glance.is_enough() {
            glance.at
        } else {
            Instant::now()
        };
        Ok(Some(Self { file, at }))
    }

    /// Returns the file if its deletion was queued, for [`read_deletions`].
    pub fn ask_to_delete(self, shared: &Shared, session: &mut Session) -> Option<Durable> {
        let file = self.while_fresh(shared)?;
        session.ask_to_delete(&file.ticket.path);
        Some(file)
    }

    fn while_fresh(self, shared: &Shared) -> Option<Durable> {
        if self.at.elapsed() < FRESH && !shared.room.is_paused() {
            return Some(self.file);
        }
        shared.with_board(|board| board.queues.durable.push_back(self.file));
        None
    }
}

/// Returns those that the host would not delete. If an answer is lost, its ticket starts over, and
/// whatever then has the name is downloaded and compared before it is touched.
pub async fn read_deletions(
    shared: &Shared,
    session: &mut Session,
    files: Vec<Durable>,
) -> Result<Vec<(Durable, Refusal)>, Error> {
    let mut refused = Vec::new();
    for mut file in files {
        match file.ticket.blame(session.deleted().await)? {
            Ok(()) => done(shared, file),
            Err(refusal) => refused.push((file, refusal)),
        }
    }
    Ok(refused)
}

pub async fn refused(
    shared: &Shared,
    session: &mut Session,
    mut file: Durable,
    refusal: Refusal,
) -> Result<(), Error> {
    let found = session.look(&file.ticket.path).await;
    match file.ticket.blame(found)? {
        Found::Nothing => done(shared, file),
        _ => shared
            .with_board(|board| board.fail(file.ticket, format!("it was fetched, but {refusal}"))),
    }
    Ok(())
}

fn done(shared: &Shared, file: Durable) {
    shared.with_board(|board| board.done(file.ticket, file.receipt.stamp().size));
}

/// The remote directory of `--archive`.
pub struct Archive {
    /// Absolute, and ends with a slash.
    directory: Vec<u8>,
    /// Its path in the source, if it is there.
    inside: Option<Vec<u8>>,
    last_made: Mutex<RemotePath>,
}

impl Archive {
    /// Finds the directory, and makes it unless this is a dry run.
    pub async fn open(
        plan: &Plan,
        session: &mut Session,
        source: &Source,
    ) -> Result<Option<Self>, Error> {
        let given = plan.options.archive.as_bytes();
        if given.is_empty() {
            return Ok(None);
        }
        let mut located = session.locate(given).await?;
        if located.is_err() {
            if plan.options.dry_run {
                return Ok(None);
            }
            session.make_directories(given).await?;
            located = session.locate(given).await?;
        }
        let cannot_make = |refusal| {
            Fault::new(
                Reason::RemoteError,
                format!("cannot make the archive directory: {refusal}"),
            )
        };
        let (directory, source) = (
            with_slash(&located.map_err(cannot_make)?),
            with_slash(&source.directory),
        );
        if directory == source || plan.options.recursive && source.starts_with(&directory) {
            return Err(Fault::bad_request(
                "files archived there would be fetched again; choose another directory",
            )
            .into());
        }
        let inside = directory
            .strip_prefix(&source[..])
            .map(|inside| inside[..inside.len() - 1].to_vec());
        Ok(Some(Self {
            directory,
            inside,
            last_made: Mutex::default(),
        }))
    }

    pub fn is_at(&self, path: &RemotePath) -> bool {
        self.inside.as_deref() == Some(path.as_bytes())
    }

    pub async fn remove(
        &self,
        shared: &Shared,
        session: &mut Session,
        mut file: Durable,
    ) -> Result<(), Error> {
        let path = file.ticket.path.clone();
        let ready = async {
            let target = self.unused_name(session, &path).await?;
            session.ask_for_glance(&path);
            Ok((target, session.glance().await?))
        };
        let (target, glance) = file.ticket.blame(ready.await)?;
        let confirmed = Confirmed::new(shared, session, file, glance).await?;
        let Some(mut file) = confirmed.and_then(|file| file.while_fresh(shared)) else {
            return Ok(());
        };
        match file.ticket.blame(session.rename(&path, &target).await)? {
            Ok(()) => done(shared, file),
            Err(refusal) => {
                // Someone may have cleared the archive of its subdirectories.
                *self.last_made.lock() = RemotePath::default();
                refused(shared, session, file, refusal).await?;
            }
        }
        Ok(())
    }

    async fn unused_name(
        &self,
        session: &mut Session,
        path: &RemotePath,
    ) -> Result<Vec<u8>, Error> {
        let target = [&self.directory, path.as_bytes()].concat();
        let parent = path.parent();
        if parent != RemotePath::default() && parent != *self.last_made.lock() {
            session.make_directories(name::split(&target).0).await?;
            *self.last_made.lock() = parent;
        }
        // FTP cannot rename "unless taken", so the second choice is one that no one else would make.
        Ok(match session.has_file(&target).await? {
            true => name::tagged(&target, crate::jobs::JobId::generate()),
            false => target,
        })
    }
}

fn with_slash(directory: &[u8]) -> Vec<u8> {
    [directory.strip_suffix(b"/").unwrap_or(directory), b"/"].concat()
}
