//! Reading objects. No byte leaves here before the checksum that covers it has been checked.

use std::{ops::Range, sync::Arc};

use async_stream::try_stream;
use bytes::{Buf, Bytes};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};

use super::{
    backend::Part,
    cells::{self, TRAILER},
    collect::Pin,
    error,
    key::ObjectKey,
    manifest::{Generation, Id, Manifest},
    options::Precondition,
    store::Store,
};
use crate::{
    base::{Fault, Reason},
    proto::chunkstore::v1::{Object, Position},
};

/// What to read of an object.
#[derive(Clone, Debug, Default)]
pub struct Span {
    pub offset: u64,
    pub length: Option<u64>,
    pub precondition: Precondition,
}

pub struct Reading {
    pub object: Object,
    /// How many bytes `data` brings, unless it fails.
    pub len: u64,
    pub data: BoxStream<'static, Result<Bytes, Fault>>,
}

impl Store {
    pub async fn read(self: &Arc<Self>, key: &ObjectKey, span: &Span) -> Result<Reading, Fault> {
        let mut pinned: Option<(Id, Pin)> = None;
        let (current, inline) = loop {
            let row = self.backend.load(key, true).await?;
            let row = row.ok_or_else(|| error::not_found(key))?;
            let current = Manifest::from_stored(key, &row.manifest)?.current;
            let current = current.ok_or_else(|| error::not_found(key))?;
            // A pin protects only a generation that is seen to be current after it was taken.
            if current.parts.is_empty() || pinned.as_ref().is_some_and(|(id, _)| *id == current.id)
            {
                break (current, row.inline);
            }
            let parts = current.parts.iter().map(|extent| extent.part);
            pinned = Some((current.id, self.ledger.pin(key, parts)));
        };
        span.precondition.check(key, Some(&current))?;

        let size = current.end.offset;
        if span.offset > size {
            let problem = format!("has {size} bytes, so none at offset {}", span.offset);
            return Err(error::about(Reason::LimitExceeded, key, problem));
        }
        let len = span.length.unwrap_or(u64::MAX).min(size - span.offset);
        let range = span.offset..span.offset + len;
        let data = match pinned {
            Some((_, pin)) if !current.parts.is_empty() => {
                self.clone()
                    .stream(key.clone(), current.clone(), range, pin)
            }
            _ if Position::after(&inline) == current.end => {
                self.metrics.read_bytes.inc_by(len);
                let wanted = inline.slice(range.start as usize..range.end as usize);
                stream::iter([Ok(wanted)]).boxed()
            }
            _ => {
                self.metrics.damaged_reads.inc();
                return Err(error::damaged(key, "its data fails its checksum"));
            }
        };
        let object = current.describe(key);
        Ok(Reading { object, len, data })
    }

    fn stream(
        self: Arc<Self>,
        key: ObjectKey,
        generation: Generation,
        range: Range<u64>,
        pin: Pin,
    ) -> BoxStream<'static, Result<Bytes, Fault>> {
        let chunk_size = generation.chunk_size;
        let chunk = u64::from(chunk_size);
        Box::pin(try_stream! {
            let _pin = pin;
            let (mut at, mut part_start) = (range.start, 0);
            for extent in &generation.parts {
                let part_end = part_start + extent.len;
                let end = range.end.min(part_end);
                if at < end {
                    let part = Part {
                        key: key.clone(),
                        id: extent.part,
                        cell_len: chunk_size + TRAILER,
                    };
                    let mut number = (at - part_start) / chunk;
                    let last = (end - part_start).next_multiple_of(chunk).min(extent.len);
                    let stored = |len| cells::stored_len(len, chunk_size);
                    let bytes = stored(number * chunk)..stored(last);
                    let mut batches = self.backend.read(part.clone(), bytes);
                    while at < end {
                        let batch_start = part_start + number * chunk;
                        let opened = match batches.next().await {
                            Some(Ok(batch)) => open(&part, &mut number, part_start / chunk, batch),
                            Some(Err(fault)) => Err(fault),
                            None => Err(error::damaged(&key, "its last chunks are missing")),
                        };
                        let mut data = match opened {
                            Ok(data) => data,
                            Err(fault) => Err(self.explain(&key, generation.id, fault).await)?,
                        };
                        data.truncate((end - batch_start) as usize);
                        data.advance((at - batch_start) as usize);
                        at += data.len() as u64;
                        self.metrics.read_bytes.inc_by(data.len() as u64);
                        yield data;
                    }
                }
                part_start = part_end;
            }
        })
    }

    /// Data that has gone is no damage if another server replaced the object and collected it.
    async fn explain(&self, key: &ObjectKey, generation: Id, fault: Fault) -> Fault {
        if fault.reason != Reason::DataDamaged {
            return fault;
        }
        if self.retention.retire_after.is_some()
            && let Ok(manifest) = self.manifest(key).await
            && manifest.current.map(|current| current.id) != Some(generation)
        {
            let problem = "was replaced or deleted, and collected during this read; read it again";
            return error::about(Reason::Superseded, key, problem);
        }
        self.metrics.damaged_reads.inc();
        fault
    }
}

/// The data in a batch of cells that starts with cell `number`, which moves past them. `first` is
/// the object's number for the part's first chunk.
fn open(part: &Part, number: &mut u64, first: u64, batch: Bytes) -> Result<Bytes, Fault> {
    let mut joined = Vec::new();
    for cell in batch.chunks(part.cell_len as usize) {
        let chunk = cells::open(part.id, *number, cell).ok_or_else(|| {
            let how = format_args!("chunk {} fails its checksum", first + *number);
            error::damaged(&part.key, how)
        })?;
        *number += 1;
        if cell.len() == batch.len() {
            return Ok(batch.slice_ref(chunk));
        }
        joined.reserve(batch.len() - joined.len());
        joined.extend_from_slice(chunk);
    }
    Ok(joined.into())
}
