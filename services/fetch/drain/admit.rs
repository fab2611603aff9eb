//! Decides, once a file's size and time are known, whether it is wanted and whether it is ready.

use std::time::SystemTime;

use super::{
    Shared,
    task::{Role, Ticket},
};
use crate::{
    base::{Fault, blocking},
    fetch::{
        error::Error,
        ftp::{Found, Glance, Session},
        stamp::Stamp,
    },
};

pub async fn examine(
    shared: &Shared,
    session: &mut Session,
    glanced: Vec<(Ticket, Glance)>,
) -> Result<(), Error> {
    let mut files = Vec::with_capacity(glanced.len());
    for (mut ticket, glance) in glanced {
        let still_listed =
            glance.rules_out_a_file() && shared.board.lock().is_suspect(&ticket.path);
        let found = match still_listed {
            true => session.look_closely(&ticket.path).await,
            false => session.resolve(&ticket.path, glance).await,
        };
        match ticket.blame(found)? {
            Found::File(_) if ticket.path.is_reserved() => {
                shared.with_board(|board| {
                    board.fail(
                        ticket,
                        "its name is that of Haulyard's own folder; rename it",
                    )
                });
            }
            Found::File(stamp) if shared.plan.options.skip_newest && ticket.role == Role::File => {
                let older = shared.with_board(|board| board.unless_newest(ticket, stamp));
                files.extend(older.map(|ticket| (ticket, stamp)));
            }
            Found::File(stamp) => files.push((ticket, stamp)),
            found => shared.with_board(|board| board.differs(ticket, found)),
        }
    }
    let unchanged = look_up(shared, &files).await;
    for ((mut ticket, stamp), unchanged) in files.into_iter().zip(unchanged) {
        ticket.unseen.take_if(|_| unchanged.is_ok());
        let is_turn = is_its_turn(shared, session, &ticket, stamp, unchanged == Ok(true)).await;
        let is_turn = ticket.blame(is_turn)?;
        shared.with_board(|board| match unchanged {
            Err(fault) => ticket.retry_once(fault),
            _ if !is_turn && ticket.role.is_marker() => board.dismiss(ticket),
            Ok(true) => board.unchanged(ticket),
            _ if !is_turn => board.skip(ticket, |skipped| skipped.too_new += 1),
            _ if shared.plan.options.dry_run => board.planned(ticket, stamp),
            _ => board.sighted(ticket, stamp),
        });
    }
    Ok(())
}

async fn look_up(shared: &Shared, files: &[(Ticket, Stamp)]) -> Vec<Result<bool, Fault>> {
    let Some(ledger) = shared.ledger.clone().filter(|_| !files.is_empty()) else {
        return vec![Ok(false); files.len()];
    };
    let files: Vec<_> = files
        .iter()
        .map(|(ticket, stamp)| (ticket.path.clone(), *stamp, ticket.unseen.is_some()))
        .collect();
    blocking(move || {
        files
            .iter()
            .map(|(path, stamp, first_look)| ledger.is_unchanged(path, *stamp, *first_look))
            .collect()
    })
    .await
}

/// Applies `--min-age` and `--done-suffix`.
async fn is_its_turn(
    shared: &Shared,
    session: &mut Session,
    ticket: &Ticket,
    stamp: Stamp,
    unchanged: bool,
) -> Result<bool, Error> {
    let (plan, path) = (&shared.plan, ticket.path.as_bytes());
    let suffix = plan.options.done_suffix.as_bytes();
    Ok(match ticket.role {
        Role::DueMarker => true,
        Role::LoneMarker => {
            !session
                .has(&[b"./", &path[..path.len() - suffix.len()]].concat())
                .await?
        }
        _ if unchanged => true,
        _ if !plan.min_age.is_zero() && !stamp.is_older_than(plan.min_age, SystemTime::now()) => {
            false
        }
        _ => {
            suffix.is_empty()
                || session
                    .readily_shows(&[b"./", path, suffix].concat())
                    .await?
        }
    })
}
