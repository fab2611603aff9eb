//! Gathers fetched files into groups, so that one sync serves many. A file leaves here only once it,
//! its name and its record in the journal are on disk.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use tokio::{sync::mpsc::UnboundedReceiver, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    Shared,
    task::{Fetched, Ticket},
};
use crate::{
    base::{Fault, blocking, text},
    fetch::{
        delivery::{Delivered, Destination, Room},
        journal::Writer,
        stamp::Stamp,
    },
    proto::fetch::v1::{FileOutcome, FileRecord},
};

/// Downloads stop while this many bytes wait in memory.
pub const MOST_HELD: u64 = 32 << 20;
const LARGEST_GROUP: usize = 2048;
/// What even the smallest file counts for, since its records take memory too.
pub const LEAST_HELD: u64 = MOST_HELD / LARGEST_GROUP as u64;
/// A group waits for more until this long after the last, unless no more are on their way.
const GATHER: Duration = Duration::from_millis(100);
const GATHER_STEP: Duration = Duration::from_millis(5);

pub enum Item {
    File(Fetched),
    Note(FileRecord),
}

/// A group that is in the destination, and still has to be written down.
struct Books {
    journal: Writer,
    destination: Option<Arc<Destination>>,
    records: Vec<FileRecord>,
    files: Vec<(Fetched, Delivered)>,
}

/// Runs until `finish` fires and all that was sent by then is committed. `halt` cuts uploads short.
pub async fn run(
    shared: &Shared,
    mut inbox: UnboundedReceiver<Item>,
    journal: Writer,
    finish: &CancellationToken,
    halt: &CancellationToken,
) -> Result<(), Fault> {
    let destination = shared.destination.clone();
    let mut books = Books {
        journal,
        destination,
        records: Vec::new(),
        files: Vec::new(),
    };
    let (mut items, mut deadline) = (Vec::new(), Instant::now());
    loop {
        tokio::select! {
            biased;
            _ = inbox.recv_many(&mut items, LARGEST_GROUP) => {}
            () = finish.cancelled() => return Ok(()),
        }
        gather(shared, &mut inbox, &mut items, deadline).await;
        let mut files = Vec::new();
        for item in items.drain(..) {
            match item {
                Item::File(file) => files.push(file),
                Item::Note(record) => books.records.push(record),
            }
        }
        let mut waiter = shared.room.waiter();
        loop {
            let blocked = deliver(shared, &mut files, &mut books, halt).await;
            (books, ()) = shared.room.persist(books, Books::write).await?;
            shared.with_board(|board| {
                for (file, delivered) in books.files.drain(..) {
                    board.tally.stored(
                        file.content.stamp.size,
                        delivered.placed.renamed && !delivered.placed.found,
                    );
                    board.delivered(file.ticket, delivered.receipt);
                }
            });
            shared.wake.notify_one();
            let Some(fault) = blocked else { break };
            waiter.wait(fault).await?;
        }
        deadline = Instant::now() + GATHER;
    }
}

async fn gather(
    shared: &Shared,
    inbox: &mut UnboundedReceiver<Item>,
    items: &mut Vec<Item>,
    deadline: Instant,
) {
    let expects_more = || {
        shared.with_board(|board| !board.closing && board.queues.backlog() > 0 && board.working > 0)
    };
    while Instant::now() < deadline
        && items.len() + inbox.len() < LARGEST_GROUP
        && shared.meters.held.load(Relaxed) < MOST_HELD / 2
        && expects_more()
    {
        tokio::time::sleep(GATHER_STEP).await;
    }
    items.extend(std::iter::from_fn(|| inbox.try_recv().ok()).take(LARGEST_GROUP));
}

/// Leaves in `files` those that the destination cannot take for now, and says why.
async fn deliver(
    shared: &Shared,
    files: &mut Vec<Fetched>,
    books: &mut Books,
    halt: &CancellationToken,
) -> Option<Fault> {
    let destination = shared.destination.clone().filter(|_| !files.is_empty())?;
    let (group, halt) = (std::mem::take(files), halt.clone());
    let (results, group) = blocking(move || {
        let contents: Vec<_> = group.iter().map(|file| &file.content).collect();
        (destination.deliver(&contents, &halt), group)
    })
    .await;
    let mut blocked = None;
    for (file, result) in group.into_iter().zip(results) {
        match result {
            Ok(delivered) => {
                books.records.push(delivery_record(
                    &file.ticket,
                    file.content.stamp,
                    file.content.digest,
                    &delivered,
                ));
                books.files.push((file, delivered));
            }
            Err(fault) if Room::may_pass(&fault) => {
                blocked = Some(fault);
                files.push(file);
            }
            Err(fault) => {
                drop(file.content);
                file.ticket.retry_once(fault);
            }
        }
    }
    blocked
}

impl Books {
    /// The journal comes first: a file that the ledger knows is not fetched again, so it would never
    /// get its record.
    fn write(&mut self) -> Result<(), Fault> {
        self.journal.append(&self.records)?;
        self.records.clear();
        let files = self
            .files
            .iter()
            .map(|(file, delivered)| (&file.content.path, delivered));
        self.destination
            .as_ref()
            .map_or(Ok(()), |destination| destination.remember(files))
    }
}

pub fn record(path: &[u8], outcome: FileOutcome, stamp: Option<Stamp>) -> FileRecord {
    let (name, name_raw) = text::to_fields(path);
    FileRecord {
        name,
        name_raw,
        outcome: outcome.into(),
        size: stamp.map_or(0, |stamp| stamp.size),
        modify_time: stamp.and_then(|stamp| stamp.system_time()).map(Into::into),
        time: Some(SystemTime::now().into()),
        ..FileRecord::default()
    }
}

fn delivery_record(
    ticket: &Ticket,
    stamp: Stamp,
    digest: u128,
    delivered: &Delivered,
) -> FileRecord {
    let outcome = if delivered.placed.found {
        FileOutcome::AlreadyThere
    } else {
        FileOutcome::Delivered
    };
    let (stored_as, stored_as_raw) = text::to_fields(&delivered.placed.name);
    FileRecord {
        stored_as,
        stored_as_raw,
        xxh128: format!("{digest:032x}"),
        ..record(ticket.path.as_bytes(), outcome, Some(stamp))
    }
}
