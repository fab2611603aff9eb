//! Downloads one file. It counts only if the data ended, the host confirmed it, the length is the
//! expected one, and the file's stamp afterwards is the one that it had before.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::{
    Shared,
    commit::{Item, LEAST_HELD},
    queues::SMALL,
    task::{Fetched, Ready, Share},
};
use crate::{
    base::{Fault, blocking},
    fetch::{
        delivery::{Block, Body, Content, EDGE, Partial, Staging},
        error::{Answer, Error, Refusal},
        ftp::{Data, Found, Glance, Session},
        name::RemotePath,
        stamp::Stamp,
    },
};

/// Each large download has two blocks, so with many connections they are smaller.
const BLOCKS: usize = 32 << 20;
const BLOCK_RANGE: (usize, usize) = (512 << 10, 4 << 20);

/// A finished transfer, and the look at the file that followed it.
pub struct Arrival {
    ready: Ready,
    result: Result<(Body, u128), Flaw>,
    arrived: Option<Share>,
    pub glance: Glance,
}

enum Flaw {
    Refused(Refusal),
    Broken(Refusal),
}

impl Arrival {
    /// Sends the file on to be committed, or back.
    pub async fn conclude(self, shared: &Shared, session: &mut Session) -> Result<(), Error> {
        let Ready { mut ticket, stamp } = self.ready;
        let found = session.resolve(&ticket.path, self.glance).await;
        let found = ticket.blame(found)?;
        let (body, digest) = match self.result {
            _ if found != Found::File(stamp) => {
                // Its staged copy must go before its name is free for another attempt.
                drop(self.result);
                if stamp.size > SMALL {
                    discard(shared, &ticket.path).await;
                }
                shared.with_board(|board| board.differs(ticket, found));
                return Ok(());
            }
            Ok(whole) => whole,
            Err(flaw) => {
                match flaw {
                    Flaw::Refused(why) => ticket.retry_once(why),
                    Flaw::Broken(why) => ticket.retry(why),
                }
                return Ok(());
            }
        };
        let in_memory = if matches!(body, Body::Memory(_)) {
            stamp.size
        } else {
            0
        };
        let content = Content {
            path: ticket.path.clone(),
            stamp,
            digest,
            body,
        };
        if let Some(receipt) = ticket.receipt.filter(|receipt| receipt.covers(&content)) {
            drop(content);
            shared.with_board(|board| board.delivered(ticket, receipt));
            return Ok(());
        }
        let held = Share::new(&shared.meters.held, in_memory.max(LEAST_HELD));
        // The committer stops listening only when the run is over.
        let _ = shared.commit.send(Item::File(Fetched {
            content,
            ticket,
            _held: held,
            _arrived: self.arrived,
        }));
        Ok(())
    }
}

/// Reads the answers to a file, and then a second glance, that have been asked for.
pub async fn small(
    shared: &Shared,
    session: &mut Session,
    mut ready: Ready,
) -> Result<Arrival, Error> {
    let size = ready.stamp.size as usize;
    let receive = async {
        let result = match session.opened().await? {
            Err(refusal) => Err(Flaw::Refused(refusal)),
            Ok(mut data) => {
                let mut bytes = vec![0; size];
                let mut length = fill(shared, &mut data, &mut bytes).await?;
                // One byte more shows a file that has grown, without following it to its end.
                if length == size {
                    length += fill(shared, &mut data, &mut [0]).await?;
                }
                let whole = judge(session.finish(data).await?, length as u64, ready.stamp);
                whole
                    .map(|()| (xxh3_128(&bytes), bytes))
                    .map(|(digest, bytes)| (Body::Memory(bytes.into()), digest))
            }
        };
        Ok((result, session.second_glance(ready.stamp).await?))
    };
    let received = receive.await;
    let (result, glance) = ready.ticket.blame(received)?;
    Ok(Arrival {
        ready,
        result,
        arrived: None,
        glance,
    })
}

pub async fn large(shared: &Shared, session: &mut Session, mut ready: Ready) -> Result<(), Error> {
    let mut download = Download {
        shared,
        staging: staging(shared),
        path: ready.ticket.path.clone(),
        stamp: ready.stamp,
        arrived: Share::new(&shared.meters.arrived, 0),
        advanced: false,
    };
    let received = download.run(session).await;
    // A download that gets further each time is worth any number of tries.
    if download.advanced {
        ready.ticket.spent = 0;
    }
    let result = ready.ticket.blame(received)?;
    session.ask_for_glance(&download.path);
    let glance = ready.ticket.blame(session.glance().await)?;

    Arrival {
        ready,
        result,
        arrived: Some(download.arrived),
        glance,
    }
    .conclude(shared, session)
    .await
}

struct Download<'a> {
    shared: &'a Shared,
    staging: &'a Arc<Staging>,
    path: RemotePath,
    stamp: Stamp,
    arrived: Share,
    advanced: bool,
}

impl Download<'_> {
    async fn run(&mut self, session: &mut Session) -> Result<Result<(Body, u128), Flaw>, Error> {
        let resumed = self.resume(session).await?;
        let was_resumed = resumed.is_some();
        let (partial, mut hasher, mut data) = match resumed {
            Some(resumed) => resumed,
            None => {
                let what = (self.staging.clone(), self.path.clone(), self.stamp);
                let created = self.shared.room.persist(what, |(staging, path, stamp)| {
                    Partial::create(staging, path, *stamp)
                });
                let partial = match created.await {
                    Ok((_, partial)) => partial,
                    Err(fault) => return Ok(Err(Flaw::Refused(Refusal(fault.message)))),
                };
                match self.open(session, 0).await? {
                    Ok(data) => (partial, Xxh3::new(), data),
                    Err(refusal) => {
                        discard(self.shared, &self.path).await;
                        return Ok(Err(Flaw::Refused(refusal)));
                    }
                }
            }
        };
        let start = partial.written();
        self.arrived.grow(start);
        let (mut partial, streamed) = self.stream(&mut data, partial, &mut hasher).await?;
        self.advanced = was_resumed && partial.written() > start;
        let whole = match streamed {
            Ok(length) => session
                .finish(data)
                .await
                .map(|sent| judge(sent, length, self.stamp)),
            Err(error) => Err(error),
        };
        if let Ok(Ok(())) = whole {
            return Ok(Ok((
                blocking(move || partial.finish()).await?,
                hasher.digest128(),
            )));
        }
        blocking(move || partial.checkpoint()).await?;
        whole.map(|flawed| Err(flawed.expect_err("the whole case has returned")))
    }

    /// Picks up a partial download, if the host's first and last bytes of it are still ours.
    async fn resume(&self, session: &mut Session) -> Result<Option<(Partial, Xxh3, Data)>, Error> {
        let (staging, path, stamp, stop) = (
            self.staging.clone(),
            self.path.clone(),
            self.stamp,
            self.shared.stop.clone(),
        );
        let found = blocking(move || {
            let Some(partial) = Partial::find(&staging, &path, stamp)? else {
                return Ok(None);
            };
            Ok::<_, Fault>(Some((
                partial.edges()?,
                partial.hash(|| stop.is_cancelled())?,
                partial,
            )))
        });
        let Some(([first, last], hasher, partial)) = found.await? else {
            return Ok(None);
        };
        for (offset, ours) in [(0, first), (partial.written() - EDGE as u64, last)] {
            let Ok(mut data) = self.open(session, offset).await? else {
                break;
            };
            let mut theirs = vec![0; EDGE];
            if fill(self.shared, &mut data, &mut theirs).await? < EDGE {
                return Err(Error::Lost("the data connection ended early".into()));
            }
            if theirs == ours && offset > 0 {
                return Ok(Some((partial, hasher, data)));
            }
            // The host is right to complain that we did not read on.
            let _ = session.finish(data).await?;
            if theirs != ours {
                break;
            }
        }
        Ok(None)
    }

    async fn open(&self, session: &mut Session, offset: u64) -> Result<Answer<Data>, Error> {
        session.prepare().await?;
        if offset > 0 && !session.seek(offset).await? {
            return Ok(Err(Refusal("the FTP server cannot resume".into())));
        }
        session.ask_for_file(&self.path);
        session.opened().await
    }

    /// Receives into one block while the other is written. The inner result is the network's: the
    /// length that the file turned out to have, as far as it was read.
    async fn stream(
        &mut self,
        data: &mut Data,
        mut partial: Partial,
        hasher: &mut Xxh3,
    ) -> Result<(Partial, Result<u64, Error>), Fault> {
        let (shared, size) = (self.shared, self.stamp.size);
        let mut length = partial.written();
        let capacity = (BLOCKS / shared.plan.connections)
            .clamp(BLOCK_RANGE.0, BLOCK_RANGE.1)
            .min((size - length) as usize + 1);
        let (mut filling, mut full) = (Block::new(capacity), Block::new(capacity));
        partial.write_directly();
        let append = |(partial, block): &mut (Partial, Block)| partial.append(block);
        loop {
            let receive = shared
                .stop
                .run_until_cancelled(self.receive(data, &mut filling, hasher));
            let (written, received) =
                tokio::join!(shared.room.persist((partial, full), append), receive);
            ((partial, full), ()) = written?;
            length += filling.filled as u64;
            let ended = match received.unwrap_or(Err(Error::Stopped)) {
                Ok(false) if length <= size => {
                    std::mem::swap(&mut filling, &mut full);
                    filling.filled = 0;
                    continue;
                }
                ended => ended.map(|_| length),
            };
            match length.cmp(&size) {
                std::cmp::Ordering::Less => filling.trim(),
                std::cmp::Ordering::Equal => {}
                std::cmp::Ordering::Greater => filling.filled = 0,
            }
            let ((partial, _), ()) = shared.room.persist((partial, filling), append).await?;
            return Ok((partial, ended));
        }
    }

    /// Reads until the block is full, and says whether the data has ended.
    async fn receive(
        &mut self,
        data: &mut Data,
        block: &mut Block,
        hasher: &mut Xxh3,
    ) -> Result<bool, Error> {
        while !block.spare().is_empty() {
            let length = read(self.shared, data, block.spare()).await?;
            if length == 0 {
                return Ok(true);
            }
            hasher.update(&block.spare()[..length]);
            block.filled += length;
            self.arrived.grow(length as u64);
        }
        Ok(false)
    }
}

fn staging(shared: &Shared) -> &Arc<Staging> {
    &shared
        .destination
        .as_ref()
        .expect("a dry run downloads nothing")
        .staging
}

async fn discard(shared: &Shared, path: &RemotePath) {
    let (staging, path) = (staging(shared).clone(), path.clone());
    blocking(move || Partial::remove(&staging, &path)).await;
}

fn judge(sent: Answer<()>, length: u64, stamp: Stamp) -> Result<(), Flaw> {
    let size = stamp.size;
    let why = match sent {
        _ if length > size => Refusal(format!(
            "the FTP server sent more than the {size} bytes that it says it has"
        )),
        Err(refusal) => refusal,
        Ok(()) if length < size => Refusal(format!("only {length} of its {size} bytes arrived")),
        Ok(()) => return Ok(()),
    };
    Err(Flaw::Broken(why))
}

/// Reads until `buffer` is full or the data ends.
async fn fill(shared: &Shared, data: &mut Data, buffer: &mut [u8]) -> Result<usize, Error> {
    let mut filled = 0;
    while filled < buffer.len() {
        match read(shared, data, &mut buffer[filled..]).await? {
            0 => break,
            length => filled += length,
        }
    }
    Ok(filled)
}

async fn read(shared: &Shared, data: &mut Data, buffer: &mut [u8]) -> Result<usize, Error> {
    // Under a cap, reads are small enough that no connection waits long for its turn.
    let most = shared
        .plan
        .bandwidth
        .map_or(u64::MAX, |rate| (rate.get() / 64).max(256));
    let most = most.min(buffer.len() as u64) as usize;
    let length = data.read(&mut buffer[..most]).await?;
    shared.meters.received.fetch_add(length as u64, Relaxed);
    if let Some(pace) = &shared.pace {
        pace.admit(length as u64).await;
    }
    Ok(length)
}
