//! The sorted index of the log: each key's manifest, and where its inline data lies.
//!
//! Recent changes are held in memory, since the log can bring them back. A checkpoint hands them to
//! fjall as one sorted table, all or nothing, so fjall's own journal is never used.

use std::{
    collections::BTreeMap,
    ops::Bound,
    path::{Path, PathBuf},
};

use bytes::{Buf, BufMut, Bytes};
use fjall::{
    Database, Keyspace, KeyspaceCreateOptions, LsmError, PersistMode,
    config::{CompressionPolicy, PartitioningPolicy},
};
use parking_lot::RwLock;

use super::segment::Place;
use crate::{
    base::{Fault, Reason},
    chunkstore::backend::{ObjectKey, Page, Scope},
};

/// The first byte of an index key says what it holds.
const ROW: u8 = b'r';
const UNSETTLED: u8 = b'u';
const USAGE: u8 = b's';
const CHECKPOINT: u8 = b'c';

const CACHE: u64 = 24 << 20;

/// `None` hides what the tables hold.
type Changes = BTreeMap<Vec<u8>, Option<Bytes>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub manifest: Bytes,
    pub unsettled: bool,
    pub inline_at: Place,
    pub inline_len: u32,
}

impl Entry {
    fn encode(&self) -> Bytes {
        let mut value = Vec::with_capacity(13 + self.manifest.len());
        value.put_u8(self.unsettled.into());
        value.put_u32_le(self.inline_at.segment);
        value.put_u32_le(self.inline_at.offset);
        value.put_u32_le(self.inline_len);
        value.put_slice(&self.manifest);
        value.into()
    }

    fn decode(mut value: Bytes) -> Self {
        Self {
            unsettled: value.get_u8() != 0,
            inline_at: Place {
                segment: value.get_u32_le(),
                offset: value.get_u32_le(),
            },
            inline_len: value.get_u32_le(),
            manifest: value,
        }
    }
}

/// A segment's size, and how much of that holds inline data that is still wanted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub size: u32,
    pub live: u32,
}

struct Tables {
    keyspace: Keyspace,
    database: Database,
}

/// Any thread may read. Only the committer writes.
pub struct Index {
    path: PathBuf,
    recent: RwLock<Changes>,
    /// Absent only after an attempt to open them again has failed.
    tables: RwLock<Option<Tables>>,
}

fn tagged(tag: u8, key: &[u8]) -> Vec<u8> {
    [&[tag], key].concat()
}

impl Index {
    pub fn open(path: &Path) -> Result<Self, Fault> {
        let index = Self {
            path: path.to_owned(),
            recent: RwLock::default(),
            tables: RwLock::default(),
        };
        index.reopen()?;
        Ok(index)
    }

    fn reopen(&self) -> Result<(), Fault> {
        let open = || {
            let builder = Database::builder(&self.path).cache_size(CACHE);
            let database = builder
                .worker_threads(1)
                .max_cached_files(Some(128))
                .open()?;
            let keyspace = database.keyspace("index", || {
                // Partitioning keeps memory flat however many objects there are.
                KeyspaceCreateOptions::default()
                    .index_block_partitioning_policy(PartitioningPolicy::new([false, true]))
                    .filter_block_partitioning_policy(PartitioningPolicy::new([false, true]))
                    .data_block_compression_policy(CompressionPolicy::disabled())
            })?;
            Ok(Tables { keyspace, database })
        };
        let mut tables = self.tables.write();
        *tables = None;
        *tables = Some(open().map_err(|error| self.fault(error))?);
        Ok(())
    }

    fn fault(&self, error: fjall::Error) -> Fault {
        let path = self.path.display();
        match error {
            fjall::Error::Io(error) | fjall::Error::Storage(LsmError::Io(error)) => {
                Fault::io(format_args!("use the index {path}"), &error)
            }
            error => Fault::new(
                Reason::DataDamaged,
                format!("the index {path} is damaged ({error:?}); restore the store from a backup"),
            ),
        }
    }

    fn with_tables<T>(&self, work: impl FnOnce(&Tables) -> fjall::Result<T>) -> Result<T, Fault> {
        match &*self.tables.read() {
            Some(tables) => work(tables).map_err(|error| self.fault(error)),
            None => Err(Fault::new(
                Reason::NotReady,
                "the store's index is being opened again after a disk error; try again shortly",
            )),
        }
    }

    fn value(&self, key: &[u8]) -> Result<Option<Bytes>, Fault> {
        if let Some(change) = self.recent.read().get(key) {
            return Ok(change.clone());
        }
        self.with_tables(|tables| Ok(tables.keyspace.get(key)?.map(Bytes::from)))
    }

    pub fn get(&self, key: &ObjectKey) -> Result<Option<Entry>, Fault> {
        Ok(self.value(&tagged(ROW, key.joined()))?.map(Entry::decode))
    }

    pub fn set(&self, key: &ObjectKey, old: Option<&Entry>, new: Option<&Entry>) {
        let unsettled = |entry: Option<&Entry>| entry.is_some_and(|entry| entry.unsettled);
        let (row, value) = (tagged(ROW, key.joined()), new.map(Entry::encode));
        let mut recent = self.recent.write();
        recent.insert(row, value);
        if unsettled(old) != unsettled(new) {
            let mark = unsettled(new).then(Bytes::new);
            recent.insert(tagged(UNSETTLED, key.joined()), mark);
        }
    }

    pub fn scan(
        &self,
        scope: Scope,
        after: Option<ObjectKey>,
        limit: usize,
    ) -> Result<Page, Fault> {
        let prefix = match &scope {
            Scope::Prefix(prefix) => tagged(ROW, prefix),
            Scope::Unsettled => vec![UNSETTLED],
        };
        let after = after.map(|key| tagged(prefix[0], key.joined()));
        let (found, last) = self.range(&prefix, after, limit)?;
        let untagged = |key: Vec<u8>| ObjectKey::from_joined(Bytes::from(key).slice(1..));
        let mut manifests = Vec::new();
        for (key, value) in found {
            let key = untagged(key);
            let entry = match scope {
                Scope::Prefix(_) => value.map(Entry::decode),
                Scope::Unsettled => self.get(&key)?,
            };
            manifests.extend(entry.map(|entry| (key, entry.manifest)));
        }
        let next = last.map(untagged);
        Ok(Page { manifests, next })
    }

    /// The first `limit` keys with `prefix` that follow `after`, and the last if there may be more.
    fn range(
        &self,
        prefix: &[u8],
        after: Option<Vec<u8>>,
        limit: usize,
    ) -> Result<(Changes, Option<Vec<u8>>), Fault> {
        let start = after.map_or(Bound::Included(prefix.to_vec()), Bound::Excluded);
        let bounds = (
            start,
            fjall::util::prefix_to_range(prefix)
                .1
                .map(|end| end.to_vec()),
        );
        // Memory comes first: what a checkpoint moves out of it meanwhile is then in the tables.
        let recent = self.recent.read();
        let changes = recent.range(bounds.clone()).take(limit);
        let mut found: Changes = changes.map(|(k, v)| (k.clone(), v.clone())).collect();
        drop(recent);
        self.with_tables(|tables| {
            for item in tables.keyspace.range(bounds).take(limit) {
                let (key, value) = item.into_inner()?;
                found.entry(key.to_vec()).or_insert(Some(value.into()));
            }
            Ok(())
        })?;
        while found.len() > limit {
            found.pop_last();
        }
        let last = found.keys().next_back().filter(|_| found.len() == limit);
        let last = last.cloned();
        Ok((found, last))
    }

    /// The first segment that the tables do not cover, and the usage of those before it.
    pub fn last_checkpoint(&self) -> Result<(u32, BTreeMap<u32, Usage>), Fault> {
        let first = self.value(&[CHECKPOINT])?;
        let (found, _) = self.range(&[USAGE], None, usize::MAX)?;
        let usage = found.into_iter().filter_map(|(key, value)| {
            let mut value = value?;
            let (size, live) = (value.get_u32_le(), value.get_u32_le());
            Some(((&key[1..]).get_u32(), Usage { size, live }))
        });
        Ok((first.map_or(0, |mut v| v.get_u32_le()), usage.collect()))
    }

    /// Notes a segment's usage, or that it is gone, for the next checkpoint.
    pub fn set_usage(&self, segment: u32, usage: Option<Usage>) {
        let value = usage.map(|usage| [usage.size, usage.live].map(u32::to_le_bytes).concat());
        let key = tagged(USAGE, &segment.to_be_bytes());
        self.recent.write().insert(key, value.map(Bytes::from));
    }

    /// Makes the tables cover every segment before `first`, which must still be empty.
    pub fn checkpoint(&self, first: u32) -> Result<(), Fault> {
        // One failed compaction, as on a full disk, stops fjall's worker for good.
        if !self.is_working() {
            self.reopen()?;
        }
        let first = Bytes::copy_from_slice(&first.to_le_bytes());
        self.recent.write().insert(vec![CHECKPOINT], Some(first));
        self.with_tables(|tables| {
            let mut ingestion = tables.keyspace.start_ingestion()?;
            for (key, value) in self.recent.read().iter() {
                match value {
                    Some(value) => ingestion.write(&key[..], value.clone())?,
                    None => ingestion.write_tombstone(&key[..])?,
                }
            }
            ingestion.finish()
        })?;
        let covered = std::mem::take(&mut *self.recent.write());
        drop(covered);
        Ok(())
    }

    fn is_working(&self) -> bool {
        let persist = |tables: &Tables| tables.database.persist(PersistMode::Buffer);
        self.with_tables(persist).is_ok()
    }

    /// Opens the tables again if the last attempt to do so failed.
    pub fn revive(&self) -> Result<(), Fault> {
        let closed = self.tables.read().is_none();
        if closed { self.reopen() } else { Ok(()) }
    }
}
