//! Keeps one connection busy. Each round carries at most one download, and with it the looks,
//! rechecks and removals that other files are due, so that those cost no round trip of their own.

use std::sync::Arc;

use super::{
    Shared, admit, lister,
    queues::{Appetite, Round, Work},
    removal::{self, Confirmed},
    transfer,
};
use crate::fetch::{error::Error, ftp::Session};

/// Works until there is nothing to do, and hands the session back unless it has failed.
pub async fn run(shared: Arc<Shared>, mut session: Session, first: Work) -> Result<Session, Error> {
    let (mut work, mut confirmed) = (first, Vec::new());
    loop {
        match work {
            Work::List(ticket) => Box::pin(lister::list(&shared, &mut session, ticket)).await?,
            Work::Large(ready) => Box::pin(transfer::large(&shared, &mut session, ready)).await?,
            Work::Round(round) => confirmed = play(&shared, &mut session, round, confirmed).await?,
        }
        // A confirmed removal goes first in the very next round.
        let free = confirmed.is_empty();
        let appetite = Appetite {
            batches: session.batches(),
            free,
            small_download: free || session.is_prepared(),
        };
        work = match shared.take(appetite) {
            Some(work) => work,
            None if free => return Ok(session),
            None => Work::Round(Round::default()),
        };
    }
}

/// Deletes `confirmed`, plays `round`, and returns what it has confirmed for the next.
async fn play(
    shared: &Shared,
    session: &mut Session,
    round: Round,
    confirmed: Vec<Confirmed>,
) -> Result<Vec<Confirmed>, Error> {
    let Round {
        unseen,
        mut download,
        mut durable,
        more,
    } = round;
    if let Some(archive) = &shared.archive {
        for file in durable.drain(..) {
            Box::pin(archive.remove(shared, session, file)).await?;
        }
    }
    if let Some(ready) = &mut download {
        ready.ticket.blame(session.prepare().await)?;
    }

    let deleting: Vec<_> = confirmed
        .into_iter()
        .filter_map(|file| file.ask_to_delete(shared, session))
        .collect();
    unseen
        .iter()
        .for_each(|ticket| session.ask_for_glance(&ticket.path));
    if let Some(ready) = &download {
        session.ask_for_file(&ready.ticket.path);
        session.ask_for_glance(&ready.ticket.path);
    }
    if more {
        session.ask_to_prepare();
    }
    // These come last, so that little time lies between their answers and the removals.
    durable
        .iter()
        .for_each(|file| session.ask_for_glance(&file.ticket.path));

    let refused = removal::read_deletions(shared, session, deleting).await?;
    let mut glanced = Vec::with_capacity(unseen.len());
    for mut ticket in unseen {
        let glance = ticket.blame(session.glance().await)?;
        glanced.push((ticket, glance));
    }
    let mut unresolved = None;
    if let Some(ready) = download {
        let arrival = transfer::small(shared, session, ready).await?;
        match arrival.glance.is_enough() {
            true => arrival.conclude(shared, session).await?,
            false => unresolved = Some(arrival),
        }
    }
    if more {
        session.prepared().await?;
    }
    let mut rechecked = Vec::with_capacity(durable.len());
    for mut file in durable {
        let glance = file.ticket.blame(session.glance().await)?;
        rechecked.push((file, glance));
    }

    // Every answer is in, so the session is free for further questions.
    if let Some(arrival) = unresolved {
        arrival.conclude(shared, session).await?;
    }
    for (file, refusal) in refused {
        removal::refused(shared, session, file, refusal).await?;
    }
    admit::examine(shared, session, glanced).await?;
    let mut confirmed = Vec::with_capacity(rechecked.len());
    for (file, glance) in rechecked {
        confirmed.extend(Confirmed::new(shared, session, file, glance).await?);
    }
    Ok(confirmed)
}
