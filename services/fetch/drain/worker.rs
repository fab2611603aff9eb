//! Keeps one connection busy. Each round carries at most one download, and with it the looks,
//! rechecks and removals that other files are due, so that those cost no round trip of their own.

use std::sync::Arc;

use super::{
    Shared, admit, lister,
    queues::{Appetite, Round, Work},
    removal::{self, Confirmed, LooseEnds, Rechecked},
    task::Durable,
    transfer,
};
use crate::fetch::{error::Error, ftp::Session};

/// Works until there is nothing to do, and hands the session back unless it has failed.
pub async fn run(shared: Arc<Shared>, mut session: Session, first: Work) -> Result<Session, Error> {
    let (mut work, mut confirmed) = (first, Vec::new());
    loop {
        // A removal must reach the directory in which its file was rechecked.
        if confirmed.is_empty() {
            session.keep_up().await?;
        }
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

/// Removes `confirmed`, plays `round`, and returns what it has confirmed for the next.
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
        for Durable { ticket, .. } in &mut durable {
            let made = archive.make_way(session, &ticket.path).await;
            ticket.blame(made)?;
        }
    }
    if let Some(ready) = &mut download {
        ready.ticket.blame(session.prepare().await)?;
    }

    let removing = removal::ask(shared, session, confirmed);
    unseen
        .iter()
        .for_each(|ticket| session.ask_for_glance(&ticket.path));
    if let Some(ready) = &download {
        session.ask_for_file(&ready.ticket.path);
        session.ask_for_second_glance(&ready.ticket.path);
    }
    if more {
        session.ask_to_prepare();
    }
    // These come last, so that little time lies between their answers and the removals.
    durable
        .iter()
        .for_each(|file| file.ask_for_recheck(shared, session));

    let mut loose_ends = LooseEnds::default();
    loose_ends.read_answers(shared, session, removing).await?;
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
    for file in durable {
        rechecked.push(file.rechecked(shared, session).await?);
    }

    // Every answer is in, so the session is free for further questions. Where there are some, the
    // removals would go stale behind them, and so go at once.
    let questions = unresolved.is_some()
        || !loose_ends.is_empty()
        || !shared.plan.options.done_suffix.is_empty()
        || glanced.iter().any(|(_, glance)| !glance.is_enough());
    let (mut rechecked, mut confirmed) = (rechecked.into_iter().peekable(), Vec::new());
    while let Some(file) = rechecked.next() {
        confirmed.extend(file.confirm(shared, session).await?);
        if rechecked
            .peek()
            .map_or(questions, Rechecked::needs_more_questions)
        {
            let removing = removal::ask(shared, session, std::mem::take(&mut confirmed));
            loose_ends.read_answers(shared, session, removing).await?;
        }
    }
    if let Some(arrival) = unresolved {
        arrival.conclude(shared, session).await?;
    }
    if !loose_ends.is_empty() {
        Box::pin(loose_ends.tie_up(shared, session)).await?;
    }
    admit::examine(shared, session, glanced).await?;
    Ok(confirmed)
}
