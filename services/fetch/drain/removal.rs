//! Takes files off the host: `Durable`, `Rechecked`, `Confirmed`, `Removing`.
//!
//! Nothing else does, and this needs a [`Confirmed`]: a receipt for a durable copy, and an answer
//! just read from the host that the file still has that copy's stamp. If the reply to a removal is
//! lost, the ticket starts over, so whatever then has the name is downloaded before it is touched.

use std::time::{Duration, Instant};

use super::{Shared, archive::Vacancy, task::Durable};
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
    to: Option<Vacancy>,
    at: Instant,
}

/// Its removal has been asked for.
pub struct Removing(Durable, Option<Vacancy>);

/// Removals that need further questions, once the session is free for them.
#[derive(Default)]
pub struct LooseEnds {
    refused: Vec<(Durable, Refusal)>,
    /// Each with the provisional path that it has in the archive.
    archived: Vec<(Durable, Vec<u8>)>,
}

impl Durable {
    pub fn ask_for_recheck(&self, shared: &Shared, session: &mut Session) {
        if let Some(archive) = &shared.archive {
            session.ask_for_glance_at(&archive.place(&self.ticket.path));
        }
        session.ask_for_second_glance(&self.ticket.path);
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
        let glance = session.second_glance(self.receipt.stamp()).await;
        let glance = self.ticket.blame(glance)?;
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
        let path = file.ticket.path.clone();
        let to = (shared.archive.as_ref().zip(place))
            .map(|(archive, place)| archive.vacancy(&path, place));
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
            session.ask_to_remove(&file.ticket.path, to.as_ref().map(|to| &to.path[..]));
            removing.push(Removing(file, to));
        } else {
            shared.with_board(|board| board.queues.durable.push_back(file));
        }
    }
    removing
}

impl LooseEnds {
    pub async fn read_answers(
        &mut self,
        shared: &Shared,
        session: &mut Session,
        removing: Vec<Removing>,
    ) -> Result<(), Error> {
        for Removing(mut file, to) in removing {
            match (file.ticket.blame(session.removed(to.is_some()).await)?, to) {
                (Ok(()), Some(to)) if to.provisional => self.archived.push((file, to.path)),
                (Ok(()), _) => done(shared, file),
                (Err(refusal), _) => self.refused.push((file, refusal)),
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.refused.is_empty() && self.archived.is_empty()
    }

    pub async fn tie_up(self, shared: &Shared, session: &mut Session) -> Result<(), Error> {
        if let Some(archive) = &shared.archive {
            let files = self.archived.iter();
            let files: Vec<_> = files
                .map(|(file, at)| (&file.ticket.path, &at[..]))
                .collect();
            let named = archive.name_plainly(session, &files).await;
            self.archived
                .into_iter()
                .for_each(|(file, _)| done(shared, file));
            named?;
            if !self.refused.is_empty() {
                archive.forget_ways();
            }
        }
        // It has failed, unless someone else has removed it.
        for (mut file, refusal) in self.refused {
            let found = session.look(&file.ticket.path).await;
            let found = file.ticket.blame(found)?;
            shared.with_board(|board| match found {
                Found::Nothing => board.missing(file.ticket),
                _ => board.fail(file.ticket, format!("it was fetched, but {refusal}")),
            });
        }
        Ok(())
    }
}

fn done(shared: &Shared, file: Durable) {
    shared.with_board(|board| board.done(file.ticket, file.receipt.stamp().size));
}
