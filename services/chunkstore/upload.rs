//! Writing objects. Data is durable before the swap that makes it visible, and only an explicit
//! finish leads to that swap.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};

use super::{
    backend::{Part, PartWriter},
    cells::{Cutter, TRAILER},
    key::ObjectKey,
    manifest::{Generation, Id, Manifest},
    options::Options,
    store::{Store, now},
};
use crate::{
    base::{Fault, Reason},
    proto::chunkstore::v1::{Finish, Object, Position},
};

pub const MOST_AT_ONCE: usize = 1000;
pub const GATHERING_BUDGET: usize = 16 << 20;
const CHECKPOINT_BYTES: u64 = 32 << 20;
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);

pub enum Step {
    Data(Bytes),
    Flush,
    Finish(Finish),
}

impl Store {
    /// Stores an object that is all here, in one swap if it fits in a row.
    pub async fn put(
        &self,
        key: &ObjectKey,
        options: &Options,
        data: Bytes,
        promised: Finish,
    ) -> Result<Object, Fault> {
        let end = Position::after(&data);
        check(key, promised, end)?;
        if data.len() > self.backend.inline_limit() {
            let current = self.manifest(key).await?.current;
            if let Some(stored) = current.filter(|old| old.repeats(&options.upload_id, end)) {
                return Ok(stored.describe(key));
            }
            let steps = stream::iter([Step::Data(data), Step::Finish(promised)].map(Ok));
            // Boxed, to keep the common case's future small.
            let stored = Box::pin(self.write_parts(key, options, Position::default(), steps)).await;
            // A Put is repeated whole, so what it wrote is of no use, unless a repeat has it now.
            if matches!(&stored, Err(fault) if fault.reason != Reason::Superseded) {
                let _ = Box::pin(self.abort(key, &options.upload_id)).await;
            }
            return stored;
        }
        self.backend.check_room()?;
        let new = Generation::new(Id::random(), end, options, now());
        let put = |manifest: &mut Manifest| manifest.put(key, &new, options);
        let stored = self.change(key, data, put).await?;
        self.metrics.written_bytes.inc_by(end.offset);
        self.metrics.written.inc();
        Ok(stored.describe(key))
    }

    /// Stores a stream that starts at `from`. Dropping the future is safe, but only running it to
    /// its end saves a broken upload's last chunks, or frees them at once.
    pub async fn write(
        &self,
        key: &ObjectKey,
        options: &Options,
        from: Position,
        steps: impl Stream<Item = Result<Step, Fault>>,
    ) -> Result<Object, Fault> {
        let _slot = self.upload_slots.try_acquire().map_err(|_| {
            let message = format!("{MOST_AT_ONCE} uploads are under way; try again shortly");
            Fault::new(Reason::Overloaded, message)
        })?;
        if !options.upload_id.is_empty() {
            return self.write_parts(key, options, from, steps).await;
        }
        if from.offset > 0 {
            return Err(Fault::bad_request("resuming needs the upload's id"));
        }

        // With nothing to resume, a short stream is worth no more than a Put.
        let mut steps = pin!(steps);
        let (mut gathered, mut held) = (Vec::new(), self.gathering.try_acquire_many(0).ok());
        let overflow = loop {
            match steps.next().await.unwrap_or_else(|| Err(unfinished(key)))? {
                Step::Finish(promised) => {
                    return self.put(key, options, gathered.into(), promised).await;
                }
                Step::Data(data)
                    if gathered.len() + data.len() <= self.backend.inline_limit()
                        && let Some(held) = &mut held
                        && let Ok(more) = self.gathering.try_acquire_many(data.len() as u32) =>
                {
                    held.merge(more);
                    gathered.extend_from_slice(&data);
                }
                step => break step,
            }
        };
        let first = stream::iter([Step::Data(gathered.into()), overflow].map(Ok));
        let steps = first.chain(steps).inspect(move |_| drop(held.take()));
        self.write_parts(key, options, from, steps).await
    }

    async fn write_parts(
        &self,
        key: &ObjectKey,
        options: &Options,
        from: Position,
        steps: impl Stream<Item = Result<Step, Fault>>,
    ) -> Result<Object, Fault> {
        self.backend.check_room()?;
        let (id, began) = (Id::random(), now());
        let _pin = self.ledger.pin(key, [id]);
        let begin = |manifest: &mut Manifest| manifest.begin(key, id, from, options, began);
        let chunk_size = self.change(key, Bytes::new(), begin).await?;
        let attempt = Attempt {
            store: self,
            key,
            options,
            id,
            chunk_size,
        };
        let from = Some(from).filter(|from| from.offset > 0);
        let outcome = attempt.run(from.unwrap_or_default(), steps).await;
        if let Err(fault) = &outcome
            && !can_resume(options, fault)
        {
            let abandon = |manifest: &mut Manifest| {
                manifest.abandon(id, chunk_size, now());
                Ok(())
            };
            if let Err(fault) = self.change(key, Bytes::new(), abandon).await {
                tracing::warn!(%key, %fault, "a failed upload is left for the collector");
            }
        }
        outcome
    }
}

fn can_resume(options: &Options, fault: &Fault) -> bool {
    use Reason::{ChecksumMismatch, PreconditionFailed, Superseded};
    let hopeless = matches!(
        fault.reason,
        ChecksumMismatch | PreconditionFailed | Superseded
    );
    !options.upload_id.is_empty() && !hopeless
}

/// One call's turn at an upload that the manifest lists.
struct Attempt<'a> {
    store: &'a Store,
    key: &'a ObjectKey,
    options: &'a Options,
    id: Id,
    chunk_size: u32,
}

impl Attempt<'_> {
    async fn run(
        &self,
        from: Position,
        steps: impl Stream<Item = Result<Step, Fault>>,
    ) -> Result<Object, Fault> {
        let Self { store, key, .. } = *self;
        let part = Part {
            key: key.clone(),
            id: self.id,
            cell_len: self.chunk_size + TRAILER,
        };
        let mut part = store.backend.create(part).await?;
        let mut cutter = Cutter::new(self.id, self.chunk_size, from);
        let resumable = !self.options.upload_id.is_empty();
        let (mut saved, mut saved_at) = (from.offset, Instant::now());
        let mut steps = pin!(steps);

        let promised = loop {
            match steps.next().await.unwrap_or_else(|| Err(unfinished(key))) {
                Ok(Step::Data(mut data)) => {
                    store.metrics.written_bytes.inc_by(data.len() as u64);
                    while !data.is_empty() {
                        part.write(cutter.cut(&mut data)).await?;
                    }
                    let far = resumable && cutter.closed.offset - saved >= CHECKPOINT_BYTES;
                    if !far && saved_at.elapsed() < CHECKPOINT_INTERVAL {
                        continue;
                    }
                }
                Ok(Step::Flush) => {}
                Ok(Step::Finish(promised)) => break promised,
                Err(fault) => {
                    if resumable && cutter.closed.offset > saved {
                        self.checkpoint(&mut *part, cutter.closed).await?;
                    }
                    return Err(fault);
                }
            }
            self.checkpoint(&mut *part, cutter.closed).await?;
            (saved, saved_at) = (cutter.closed.offset, Instant::now());
        };

        check(key, promised, cutter.end)?;
        part.write(Vec::from_iter(cutter.close())).await?;
        part.finish().await?;
        let new = Generation::new(self.id, cutter.end, self.options, now());
        let commit = |manifest: &mut Manifest| manifest.commit(key, &new, self.options);
        let stored = store.change(key, Bytes::new(), commit).await?;
        store.metrics.written.inc();
        Ok(stored.describe(key))
    }

    async fn checkpoint(&self, part: &mut dyn PartWriter, closed: Position) -> Result<(), Fault> {
        part.sync().await?;
        let now = now();
        let record = |manifest: &mut Manifest| manifest.checkpoint(self.key, self.id, closed, now);
        self.store.change(self.key, Bytes::new(), record).await
    }
}

fn check(key: &ObjectKey, promised: Finish, got: Position) -> Result<(), Fault> {
    let difference = match promised {
        Finish {
            size: Some(size), ..
        } if size != got.offset => format!("is {} bytes long, not {size}", got.offset),
        Finish {
            crc32c: Some(crc), ..
        } if crc != got.crc32c => format!("has CRC-32C {}, not {crc}", got.crc32c),
        _ => return Ok(()),
    };
    let message = format!("the data for {key} {difference}, so it was not stored");
    Err(Fault::new(Reason::ChecksumMismatch, message))
}

fn unfinished(key: &ObjectKey) -> Fault {
    let message = format!("the upload of {key} ended without `finish`, so it was not committed");
    Fault::new(Reason::UnfinishedStream, message)
}
