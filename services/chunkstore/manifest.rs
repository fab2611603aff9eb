//! A key's manifest, and every change that can be made to it. There is no I/O here.
//!
//! A part is listed before it is written, and stays listed until it is freed, so none can leak.
//! Making a change a second time alters nothing, which is how a swap whose reply was lost is
//! recognised.

use std::{collections::BTreeMap, fmt};

use prost::Message;

use super::{cells::TRAILER, error, key::ObjectKey, options::Options};
use crate::{
    base::{Fault, Reason, text},
    proto::chunkstore::v1::{Object, Position},
};

/// One more upload of the same key pushes out the one that has been quiet the longest.
const MOST_PENDING: usize = 256;
const MOST_PARTS: usize = 10_000;

/// Names an attempt to write, the part that it fills, and the generation that it commits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Id {
    #[prost(fixed64, tag = 1)]
    pub high: u64,
    #[prost(fixed64, tag = 2)]
    pub low: u64,
}

impl Id {
    pub fn random() -> Self {
        let (high, low) = rand::random();
        Self { high, low }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.high, self.low)
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Manifest {
    #[prost(message, optional, tag = 1)]
    pub current: Option<Generation>,
    #[prost(message, repeated, tag = 2)]
    pub pending: Vec<Pending>,
    #[prost(message, repeated, tag = 3)]
    pub retired: Vec<Retired>,
}

/// Times here are microseconds since the Unix epoch.
#[derive(Clone, PartialEq, Message)]
pub struct Generation {
    #[prost(message, required, tag = 1)]
    pub id: Id,
    #[prost(message, required, tag = 2)]
    pub end: Position,
    #[prost(uint32, tag = 3)]
    pub chunk_size: u32,
    /// Empty if the data is inline.
    #[prost(message, repeated, tag = 4)]
    pub parts: Vec<Extent>,
    #[prost(uint64, tag = 5)]
    pub created: u64,
    #[prost(string, tag = 6)]
    pub upload_id: String,
    #[prost(string, tag = 7)]
    pub content_type: String,
    #[prost(btree_map = "string, string", tag = 8)]
    pub labels: BTreeMap<String, String>,
}

/// How much of a part's data counts. What its writer adds after that is never read.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Extent {
    #[prost(message, required, tag = 1)]
    pub part: Id,
    #[prost(uint64, tag = 2)]
    pub len: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Pending {
    /// The attempt that owns the upload. Its part holds what follows `earlier`.
    #[prost(message, required, tag = 1)]
    pub attempt: Id,
    #[prost(message, required, tag = 2)]
    pub durable: Position,
    #[prost(uint32, tag = 3)]
    pub chunk_size: u32,
    #[prost(message, repeated, tag = 4)]
    pub earlier: Vec<Extent>,
    #[prost(uint64, tag = 5)]
    pub touched: u64,
    #[prost(string, tag = 6)]
    pub upload_id: String,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Retired {
    #[prost(message, required, tag = 1)]
    pub part: Id,
    #[prost(uint32, tag = 2)]
    pub cell_len: u32,
    /// The cells at its start that are still in use.
    #[prost(uint64, tag = 3)]
    pub keep: u64,
    #[prost(uint64, tag = 4)]
    pub since: u64,
}

impl Generation {
    pub fn new(id: Id, end: Position, options: &Options, now: u64) -> Self {
        Self {
            id,
            end,
            chunk_size: options.chunk_size,
            parts: Vec::new(),
            created: now,
            upload_id: options.upload_id.clone(),
            content_type: options.content_type.clone(),
            labels: options.labels.clone(),
        }
    }

    /// Whether this is what an earlier call with the same upload id and data stored.
    pub fn repeats(&self, upload_id: &str, end: Position) -> bool {
        !upload_id.is_empty() && self.upload_id == upload_id && self.end == end
    }

    pub fn describe(self, key: &ObjectKey) -> Object {
        let (table, family, key) = key.split();
        let (key, key_raw) = text::to_fields(key);
        Object {
            key,
            key_raw,
            table: table.to_owned(),
            family: family.to_owned(),
            size: self.end.offset,
            crc32c: self.end.crc32c,
            generation: self.id.to_string(),
            chunk_size: self.chunk_size,
            chunks: self.end.offset.div_ceil(self.chunk_size.into()),
            create_time: Some(prost_types::Timestamp {
                seconds: (self.created / 1_000_000) as i64,
                nanos: (self.created % 1_000_000 * 1000) as i32,
            }),
            content_type: self.content_type,
            labels: self.labels.into_iter().collect(),
        }
    }
}

impl Pending {
    /// The owner's share of the data up to `offset`.
    fn extent_to(&self, offset: u64) -> Extent {
        Extent {
            part: self.attempt,
            len: offset - self.earlier.iter().map(|extent| extent.len).sum::<u64>(),
        }
    }
}

impl Manifest {
    pub fn is_unsettled(&self) -> bool {
        !self.pending.is_empty() || !self.retired.is_empty()
    }

    /// The current generation, if its data is in the row.
    pub fn inline_id(&self) -> Option<Id> {
        let current = self.current.as_ref()?;
        (current.parts.is_empty() && current.end.offset > 0).then_some(current.id)
    }

    pub fn upload(&self, upload_id: &str) -> Option<&Pending> {
        let named = |pending: &&Pending| pending.upload_id == upload_id;
        self.pending
            .iter()
            .find(named)
            .filter(|_| !upload_id.is_empty())
    }

    /// Makes an inline generation current, and returns the one that the caller is told of.
    pub fn put(
        &mut self,
        key: &ObjectKey,
        new: &Generation,
        options: &Options,
    ) -> Result<Generation, Fault> {
        if let Some(current) = &self.current
            && (current.id == new.id || current.repeats(&new.upload_id, new.end))
        {
            return Ok(current.clone());
        }
        options.precondition.check(key, self.current.as_ref())?;
        self.abort(&new.upload_id, new.created);
        self.replace(Some(new.clone()), new.created);
        Ok(new.clone())
    }

    /// Starts an upload, or takes over the one with the same id. Returns its chunk size.
    pub fn begin(
        &mut self,
        key: &ObjectKey,
        attempt: Id,
        from: Position,
        options: &Options,
        now: u64,
    ) -> Result<u32, Fault> {
        if let Ok(index) = self.owned_by(key, attempt) {
            return Ok(self.pending[index].chunk_size);
        }
        // It had begun, unknown to its caller, and was then ended. Its part is about to be freed.
        if self.is_retired(attempt) {
            return Err(error::superseded(key));
        }
        options.precondition.check(key, self.current.as_ref())?;
        if from.offset > 0 {
            return self.take_over(key, attempt, from, &options.upload_id, now);
        }
        self.abort(&options.upload_id, now);
        if self.pending.len() >= MOST_PENDING {
            let quietest = self.pending.iter().min_by_key(|pending| pending.touched);
            let quietest = quietest.map(|pending| pending.attempt);
            self.drop_uploads(now, |pending| Some(pending.attempt) == quietest);
        }
        self.pending.push(Pending {
            attempt,
            durable: Position::default(),
            chunk_size: options.chunk_size,
            earlier: Vec::new(),
            touched: now,
            upload_id: options.upload_id.clone(),
        });
        Ok(options.chunk_size)
    }

    /// The old owner's part is closed at the durable offset, so what it still writes is cut off.
    fn take_over(
        &mut self,
        key: &ObjectKey,
        attempt: Id,
        from: Position,
        upload_id: &str,
        now: u64,
    ) -> Result<u32, Fault> {
        let old = self.upload(upload_id);
        let old = old.ok_or_else(|| error::no_upload(key, upload_id))?;
        if old.durable != from {
            let message = format!(
                "the upload of {key} stands at offset {} with checksum {}, not at {} with {}; ask QueryWrite again",
                old.durable.offset, old.durable.crc32c, from.offset, from.crc32c
            );
            return Err(Fault::new(Reason::PreconditionFailed, message));
        }
        if old.earlier.len() >= MOST_PARTS {
            let message =
                format!("the upload of {key} was resumed {MOST_PARTS} times; start again");
            return Err(Fault::new(Reason::LimitExceeded, message));
        }
        let (closed, chunk_size) = (old.extent_to(from.offset), old.chunk_size);
        let index = self.owned_by(key, closed.part)?;
        self.retire(closed.part, chunk_size, closed.len, now);
        let pending = &mut self.pending[index];
        pending.earlier.extend((closed.len > 0).then_some(closed));
        pending.attempt = attempt;
        pending.touched = now;
        Ok(chunk_size)
    }

    pub fn checkpoint(
        &mut self,
        key: &ObjectKey,
        attempt: Id,
        durable: Position,
        now: u64,
    ) -> Result<(), Fault> {
        let index = self.owned_by(key, attempt)?;
        self.pending[index].durable = durable;
        self.pending[index].touched = now;
        Ok(())
    }

    /// Makes the upload that `new.id` owns current, and returns it with its parts filled in.
    pub fn commit(
        &mut self,
        key: &ObjectKey,
        new: &Generation,
        options: &Options,
    ) -> Result<Generation, Fault> {
        if let Some(current) = self.current.as_ref().filter(|current| current.id == new.id) {
            return Ok(current.clone());
        }
        let index = self.owned_by(key, new.id)?;
        options.precondition.check(key, self.current.as_ref())?;
        let pending = self.pending.remove(index);
        let last = pending.extent_to(new.end.offset);
        let mut new = Generation {
            chunk_size: pending.chunk_size,
            parts: pending.earlier,
            ..new.clone()
        };
        match last.len {
            0 => self.retire(last.part, new.chunk_size, 0, new.created),
            _ => new.parts.push(last),
        }
        self.replace(Some(new.clone()), new.created);
        Ok(new)
    }

    /// Retires the current generation in favour of `new`.
    pub fn replace(&mut self, new: Option<Generation>, now: u64) {
        if let Some(old) = std::mem::replace(&mut self.current, new) {
            for extent in old.parts {
                self.retire(extent.part, old.chunk_size, 0, now);
            }
        }
    }

    pub fn abort(&mut self, upload_id: &str, now: u64) {
        if !upload_id.is_empty() {
            self.drop_uploads(now, |pending| pending.upload_id == upload_id);
        }
    }

    /// Drops the upload that `attempt` owns. If it owns none, it may have written more since another
    /// server freed its part, so a part that is listed nowhere is retired again.
    pub fn abandon(&mut self, attempt: Id, chunk_size: u32, now: u64) {
        self.drop_uploads(now, |pending| pending.attempt == attempt);
        let committed = self.current.iter().flat_map(|current| &current.parts);
        let uploaded = self.pending.iter().flat_map(|pending| &pending.earlier);
        let is_used = committed.chain(uploaded).any(|used| used.part == attempt);
        if !is_used && !self.is_retired(attempt) {
            self.retire(attempt, chunk_size, 0, now);
        }
    }

    pub fn drop_uploads(&mut self, now: u64, mut chosen: impl FnMut(&Pending) -> bool) {
        let dropped: Vec<_> = self.pending.extract_if(.., |p| chosen(p)).collect();
        for pending in dropped {
            let earlier = pending.earlier.iter().map(|extent| extent.part);
            for part in earlier.chain([pending.attempt]) {
                self.retire(part, pending.chunk_size, 0, now);
            }
        }
    }

    fn retire(&mut self, part: Id, chunk_size: u32, keep_len: u64, now: u64) {
        self.retired.push(Retired {
            part,
            cell_len: chunk_size + TRAILER,
            keep: keep_len / u64::from(chunk_size),
            since: now,
        });
    }

    fn is_retired(&self, part: Id) -> bool {
        self.retired.iter().any(|retired| retired.part == part)
    }

    fn owned_by(&self, key: &ObjectKey, attempt: Id) -> Result<usize, Fault> {
        let index = self.pending.iter().position(|p| p.attempt == attempt);
        index.ok_or_else(|| error::superseded(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn upload_cannot_be_resumed_for_ever() {
        let key = ObjectKey::new("", "", b"k").unwrap();
        let options = Options::new(Default::default(), "up".into()).unwrap();
        let mut manifest = Manifest::default();
        let mut attempt_at = |offset| {
            let at = |offset| Position { offset, crc32c: 0 };
            let id = Id::random();
            manifest.retired.clear();
            manifest.begin(&key, id, at(offset), &options, 0)?;
            manifest.checkpoint(&key, id, at(offset + 1), 0)
        };
        assert_eq!(
            (0..=MOST_PARTS as u64).try_for_each(&mut attempt_at),
            Ok(())
        );
        let refusal = attempt_at(MOST_PARTS as u64 + 1).unwrap_err();
        assert_eq!(refusal.reason, Reason::LimitExceeded);
    }
}
