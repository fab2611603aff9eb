//! Takes files off the host: `Durable`, `Rechecked`, `Confirmed`, `Removing`.
//!
//! Nothing else does, and this needs a [`Confirmed`]: a receipt for a durable copy, and an answer
//! just read from the host that the file still has that copy's stamp. If the reply to a removal is
//! lost, the ticket starts over, so whatever then has the name is downloaded before it is touched.

use std::time::{Duration, Instant};

use super::{Shared, task::Durable};
use crate::fetch::{
    error::{Error, Refusal},
    ftp::{Found, Glance, Session},
};

/// A recheck older than this is made again.
const FRESH: Duration = Duration::from_millis(500);

pub struct Rechecked {
    file: Durable,
    /// At its place in the archive.
    place: Option<Glance>,
    glance: Glance,
}

pub struct Confirmed {
    file: Durable,
    /// An unused name in the archive.
    to: Option<Vec<u8>>,
    at: Instant,
}

/// Its removal has been asked for.
pub struct Removing(Durable);

pub struct Refused(Durable, Refusal);

impl Durable {
    pub fn ask_for_recheck(&self, shared: &Shared, session: &mut Session) {
        if let Some(archive) = &shared.archive {
            session.ask_if_file(&archive.place(&self.ticket.path));
        }
        session.ask_for_glance(&self.ticket.path);
    }

    pub async fn rechecked(
        mut self,
        shared: &Shared,
        session: &mut Session,
    ) -> Result<Rechecked, Error> {
        let place = match shared.archive {
            Some(_) => Some(self.ticket.blame(session.glance().await)?),
            None => None,
        };
        let glance = self.ticket.blame(session.glance().await)?;
        Ok(Rechecked {
            file: self,
            place,
            glance,
        })
    }
}

impl Rechecked {
    pub fn needs_more_questions(&self) -> bool {
        !self.glance.is_enough()
    }

    /// A file that has changed goes back to settle.
    pub async fn confirm(
        self,
        shared: &Shared,
        session: &mut Session,
    ) -> Result<Option<Confirmed>, Error> {
        let Self {
            mut file,
            place,
            glance,
        } = self;
        let (path, mut to) = (file.ticket.path.clone(), None);
        if let (Some(archive), Some(place)) = (&shared.archive, place) {
            let first = archive.place(&path);
            let taken = file.ticket.blame(session.is_file(&first, place).await)?;
            to = Some(if taken {
                archive.second_place(&path)
            } else {
                first
            });
        }
        let found = file.ticket.blame(session.resolve(&path, glance).await)?;
        if found != Found::File(file.receipt.stamp()) {
            shared.with_board(|board| board.differs(file.ticket, found));
            return Ok(None);
        }
        let at = if glance.is_enough() {
            glance.at
        } else {
            Instant::now()
        };
        Ok(Some(Confirmed { file, to, at }))
    }
}

/// Queues the removals that are still fresh, and sends the others back for another recheck.
pub fn ask(shared: &Shared, session: &mut Session, confirmed: Vec<Confirmed>) -> Vec<Removing> {
    let mut removing = Vec::with_capacity(confirmed.len());
    for Confirmed { file, to, at } in confirmed {
        if at.elapsed() < FRESH && !shared.room.is_paused() {
            session.ask_to_remove(&file.ticket.path, to.as_deref());
            removing.push(Removing(file));
        } else {
            shared.with_board(|board| board.queues.durable.push_back(file));
        }
    }
    removing
}

pub async fn read_answers(
    shared: &Shared,
    session: &mut Session,
    removing: Vec<Removing>,
) -> Result<Vec<Refused>, Error> {
    let mut refused = Vec::new();
    for Removing(mut file) in removing {
        match file
            .ticket
            .blame(session.removed(shared.archive.is_some()).await)?
        {
            Ok(()) => done(shared, file),
            Err(refusal) => refused.push(Refused(file, refusal)),
        }
    }
    Ok(refused)
}

impl Refused {
    /// It has failed, unless someone else has removed it.
    pub async fn explain(self, shared: &Shared, session: &mut Session) -> Result<(), Error> {
        let Self(mut file, refusal) = self;
        shared
            .archive
            .iter()
            .for_each(|archive| archive.forget_ways());
        let found = session.look(&file.ticket.path).await;
        match file.ticket.blame(found)? {
            Found::Nothing => shared.with_board(|board| board.missing(file.ticket)),
            _ => shared.with_board(|board| {
                board.fail(file.ticket, format!("it was fetched, but {refusal}"))
            }),
        }
        Ok(())
    }
}

fn done(shared: &Shared, file: Durable) {
    shared.with_board(|board| board.done(file.ticket, file.receipt.stamp().size));
}
