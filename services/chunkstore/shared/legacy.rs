//! Reads the rows that Apache James and Hector wrote, as if they were objects of ours.
//!
//! Such a row has numbered cells of any length, each ending in a pad byte, up to the first number
//! that is missing. It has no length or checksum, so describing an object means reading all of it.
//! The generation is a hash of the contents, which makes it the same on every server.

use std::{ops::Range, sync::Arc};

use async_stream::try_stream;
use bytes::{Bytes, BytesMut};
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use xxhash_rust::xxh3::Xxh3;

use super::gather;
use crate::{
    base::{Fault, Reason},
    chunkstore::{
        backend::{Answer, Backend, Id, Loaded, ObjectKey, Page, Part, PartWriter, Row, Scope},
        cells::{Cutter, TRAILER},
        error,
        manifest::{Extent, Generation, Manifest},
    },
    proto::chunkstore::v1::Position,
};

const CHUNK_SIZE: u32 = 1 << 20;
/// A larger object is not held in memory, but read again.
const LARGEST_HELD: u64 = 4 << 20;
const BATCH_BYTES: usize = 2 << 20;
const MOST_CELLS: usize = 1024;
const LONGEST_PAGE: usize = 100;
const READS_AT_ONCE: usize = 8;

pub struct Cell {
    pub number: u64,
    pub value: Bytes,
    /// Microseconds since the Unix epoch.
    pub written: u64,
}

pub trait Layout: Send + Sync + 'static {
    const NAME: &str;
    /// The number of an object's first cell.
    const FIRST: u64;

    fn probe(&self) -> Answer<'_, ()>;

    /// Those of the cells that exist, in order.
    fn cells<'a>(&'a self, key: &'a ObjectKey, numbers: Range<u64>) -> Answer<'a, Vec<Cell>>;

    /// The row keys that start with the key of `prefix`. Fewer than `limit` means that no more follow.
    fn keys<'a>(
        &'a self,
        prefix: &'a ObjectKey,
        after: Option<&'a [u8]>,
        limit: usize,
    ) -> Answer<'a, Vec<Bytes>>;
}

pub struct Legacy<L>(Arc<L>);

impl<L: Layout> Legacy<L> {
    pub fn new(layout: L) -> Self {
        Self(Arc::new(layout))
    }

    /// An object's cells, without their pads.
    fn cells(&self, key: &ObjectKey) -> impl Stream<Item = Result<Cell, Fault>> + use<L> {
        let (layout, key) = (self.0.clone(), key.clone());
        try_stream! {
            let (mut next, mut count, mut longest) = (L::FIRST, 2, 1);
            loop {
                let end = next + count as u64;
                for mut cell in layout.cells(&key, next..end).await? {
                    if cell.number != next {
                        break;
                    }
                    next += 1;
                    longest = longest.max(cell.value.len());
                    cell.value.truncate(cell.value.len().saturating_sub(1));
                    yield cell;
                }
                if next < end {
                    break;
                }
                count = (BATCH_BYTES / longest).clamp(1, MOST_CELLS.min(count * 8));
            }
        }
    }

    fn read_only<T>() -> Result<T, Fault> {
        let message = format!(
            "layout={} is read-only; `haulyard chunk copy` moves its objects to a store that takes writes",
            L::NAME
        );
        Err(Fault::new(Reason::NotSupported, message))
    }
}

fn id(hash: &Xxh3) -> Id {
    let hash = hash.digest128();
    Id {
        high: (hash >> 64) as u64,
        low: hash as u64,
    }
}

impl<L: Layout> Backend for Legacy<L> {
    fn inline_limit(&self) -> usize {
        0
    }

    fn check_room(&self) -> Result<(), Fault> {
        Self::read_only()
    }

    fn probe(&self) -> Answer<'_, ()> {
        self.0.probe()
    }

    fn load<'a>(&'a self, key: &'a ObjectKey, with_inline: bool) -> Answer<'a, Option<Loaded>> {
        Box::pin(async move {
            let mut cells = self.cells(key).boxed();
            let (mut end, mut hash, mut created) = (Position::default(), Xxh3::new(), None);
            let mut inline = Vec::new();
            while let Some(cell) = cells.try_next().await? {
                end.advance(&cell.value);
                hash.update(&cell.value);
                created = created.max(Some(cell.written));
                if with_inline && end.offset <= LARGEST_HELD {
                    inline.extend_from_slice(&cell.value);
                }
            }
            let Some(created) = created else {
                return Ok(None);
            };
            let (part, len) = (id(&hash), end.offset);
            let current = Generation {
                id: part,
                end,
                created,
                chunk_size: CHUNK_SIZE,
                parts: Vec::from_iter((len > LARGEST_HELD).then_some(Extent { part, len })),
                ..Generation::default()
            };
            let manifest = Manifest {
                current: Some(current),
                ..Manifest::default()
            };
            Ok(Some(Loaded {
                manifest: manifest.to_stored(),
                inline: inline.into(),
                version: Bytes::new(),
            }))
        })
    }

    fn swap<'a>(&'a self, _: &'a ObjectKey, _: Option<Bytes>, _: Option<Row>) -> Answer<'a, bool> {
        Box::pin(async { Self::read_only() })
    }

    fn scan(&self, scope: Scope, after: Option<ObjectKey>, limit: usize) -> Answer<'_, Page> {
        Box::pin(async move {
            let prefix = match scope {
                Scope::Unsettled => return Ok(Page::default()),
                Scope::Prefix(prefix) if prefix.is_empty() => {
                    let message = format!("layout={} has no checksums to verify", L::NAME);
                    return Err(Fault::new(Reason::NotSupported, message));
                }
                Scope::Prefix(prefix) => ObjectKey::from_joined(prefix),
            };
            let (table, family, _) = prefix.split();
            let (after, limit) = (
                after.as_ref().map(|key| key.split().2),
                limit.min(LONGEST_PAGE),
            );
            let keys = self.0.keys(&prefix, after, limit).await?;
            let keys = keys.iter().map(|key| ObjectKey::new(table, family, key));
            let keys = keys.collect::<Result<Vec<_>, _>>()?;
            let next = keys.get(limit - 1).cloned();
            let load = |key: ObjectKey| async move {
                let row = self.load(&key, false).await?;
                Ok::<_, Fault>(row.map(|row| (key, row.manifest)))
            };
            let manifests = gather(keys.into_iter().map(load).collect(), READS_AT_ONCE).await?;
            Ok(Page { manifests, next })
        })
    }

    fn create(&self, _: Part) -> Answer<'_, Box<dyn PartWriter>> {
        Box::pin(async { Self::read_only() })
    }

    /// Only the hash of the whole row shows that it has not changed, so the last cell that was asked
    /// for waits until all of the row has been read.
    fn read(&self, part: Part, bytes: Range<u64>) -> BoxStream<'static, Result<Bytes, Fault>> {
        let mut cells = self.cells(&part.key).boxed();
        Box::pin(try_stream! {
            let mut cutter = Cutter::new(part.id, CHUNK_SIZE, Position::default());
            let cell_len = (CHUNK_SIZE + TRAILER) as usize;
            let (mut hash, mut open, mut at, mut last) = (Xxh3::new(), BytesMut::new(), 0, None);
            let mut ended = false;
            while !ended {
                match cells.try_next().await? {
                    Some(Cell { mut value, .. }) => {
                        hash.update(&value);
                        while !value.is_empty() {
                            cutter.cut(&mut value).iter().for_each(|piece| open.extend_from_slice(piece));
                        }
                    }
                    None => {
                        open.extend_from_slice(&cutter.close().unwrap_or_default());
                        ended = true;
                    }
                }
                while open.len() >= cell_len || (ended && !open.is_empty()) {
                    let cell = open.split_to(open.len().min(cell_len)).freeze();
                    if bytes.contains(&at) && let Some(earlier) = last.replace(cell) {
                        yield earlier;
                    }
                    at += cell_len as u64;
                }
            }
            let changed = || error::about(Reason::Superseded, &part.key, "changed during this read; read it again");
            yield last.filter(|_| id(&hash) == part.id).ok_or_else(changed)?;
        })
    }

    fn discard(&self, _: Part, _: u64) -> Answer<'_, ()> {
        Box::pin(async { Self::read_only() })
    }
}
