//! What ChunkStore needs from a database: a row for each key that can be compared and swapped, and
//! parts that are written once.
//!
//! A back end sees opaque bytes. Cutting, checksums, resuming and collection happen above it.

use std::ops::Range;

use bytes::Bytes;
use futures::{future::BoxFuture, stream::BoxStream};

pub use super::{key::ObjectKey, manifest::Id};
use crate::base::Fault;

pub type Answer<'a, T> = BoxFuture<'a, Result<T, Fault>>;

pub trait Backend: Send + Sync + 'static {
    /// The most data that a row can hold beside its manifest.
    fn inline_limit(&self) -> usize;

    /// Refuses new data when space is short. Swaps go on working, since deleting needs them.
    fn check_room(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// Fails while the database cannot be used.
    fn probe(&self) -> Answer<'_, ()>;

    /// Reads a row, as of one instant that follows every swap that has returned. Without
    /// `with_inline` its inline data may be left out.
    fn load<'a>(&'a self, key: &'a ObjectKey, with_inline: bool) -> Answer<'a, Option<Loaded>>;

    /// Replaces or removes a row, durably and all at once, if it is still at version `expected`.
    /// `None` expects no row. After `false` or an error, the swap may yet have been applied.
    fn swap<'a>(
        &'a self,
        key: &'a ObjectKey,
        expected: Option<Bytes>,
        row: Option<Row>,
    ) -> Answer<'a, bool>;

    /// Reads up to `limit` manifests in key order, from those that follow `after`.
    fn scan(&self, scope: Scope, after: Option<ObjectKey>, limit: usize) -> Answer<'_, Page>;

    /// Starts a part. No id is used twice.
    fn create(&self, part: Part) -> Answer<'_, Box<dyn PartWriter>>;

    /// Streams a part's bytes, in pieces that hold whole cells. `bytes` starts and ends between
    /// cells. What is missing gives `DataDamaged`.
    fn read(&self, part: Part, bytes: Range<u64>) -> BoxStream<'static, Result<Bytes, Fault>>;

    /// Frees all of a part but its first `keep` cells: none, or as many as some `sync` covered. A
    /// part that is not there is no error.
    fn discard(&self, part: Part, keep: u64) -> Answer<'_, ()>;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    /// Never empty.
    pub manifest: Bytes,
    /// All the data of a small object.
    pub inline: Bytes,
    /// Whether the manifest has anything that may need collecting.
    pub unsettled: bool,
}

#[derive(Clone, Debug)]
pub struct Loaded {
    pub manifest: Bytes,
    pub inline: Bytes,
    /// Whatever the back end compares in a swap: an entity tag, or the manifest itself.
    pub version: Bytes,
}

#[derive(Clone, Debug)]
pub enum Scope {
    /// Empty for the whole store, or from [`ObjectKey::prefix`].
    Prefix(Bytes),
    /// At least the rows that are [`Row::unsettled`].
    Unsettled,
}

#[derive(Debug, Default)]
pub struct Page {
    /// There may be few, or none, on a page that is not the last.
    pub manifests: Vec<(ObjectKey, Bytes)>,
    /// The `after` of the next page, if there may be one.
    pub next: Option<ObjectKey>,
}

/// The cells that one attempt at an upload wrote, numbered from 0.
#[derive(Clone, Debug)]
pub struct Part {
    pub key: ObjectKey,
    pub id: Id,
    /// The length of every cell but the last, which may be shorter.
    pub cell_len: u32,
}

/// Not used again after an error.
pub trait PartWriter: Send {
    /// Appends bytes, which may end anywhere in a cell.
    fn write(&mut self, pieces: Vec<Bytes>) -> Answer<'_, ()>;

    /// Makes the full cells so far durable.
    fn sync(&mut self) -> Answer<'_, ()>;

    /// Makes everything durable.
    fn finish(self: Box<Self>) -> Answer<'static, ()>;
}
