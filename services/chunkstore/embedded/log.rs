//! The log that every swap is appended to, with its small object's data. One sync covers both.
//!
//! A record reaches the index, and so readers, only after it has been synced.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    disk::{self, BLOCK, Blocks},
    end::EndNote,
    index::{Entry, Index, Usage},
    segment::{self, Place, Record, Scanner},
};
use crate::{
    base::{Fault, IoContext, Reason, durable},
    chunkstore::backend::ObjectKey,
};

/// These bound what a start has to replay, and what the index holds in memory.
const SEGMENT_BYTES: u64 = 64 << 20;
const SEGMENT_RECORDS: usize = 32_000;
const MOST_INDEXED_BYTES: usize = 8 << 20;
const MOST_OPEN_FILES: usize = 256;

/// The log's files, as readers see them.
pub struct Segments {
    pub directory: PathBuf,
    open: Mutex<HashMap<u32, Arc<File>>>,
}

impl Segments {
    pub fn new(directory: PathBuf) -> Self {
        let open = Mutex::default();
        Self { directory, open }
    }

    pub fn path(&self, segment: u32) -> PathBuf {
        segment::path(&self.directory, segment)
    }

    pub fn file(&self, segment: u32) -> io::Result<Arc<File>> {
        let mut open = self.open.lock();
        if let Some(file) = open.get(&segment) {
            return Ok(file.clone());
        }
        if open.len() >= MOST_OPEN_FILES {
            open.extract_if(|_, _| true).next();
        }
        let file = Arc::new(File::open(self.path(segment))?);
        open.insert(segment, file.clone());
        Ok(file)
    }

    fn remove(&self, segment: u32) -> io::Result<()> {
        let removed = fs::remove_file(self.path(segment));
        let closing = self.open.lock().remove(&segment);
        drop(closing);
        match removed {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => durable::sync_dir(&self.directory),
        }
    }

    fn create(&self, segment: u32) -> Result<File, Fault> {
        let create = || {
            let file = disk::open_for_blocks(&self.path(segment))?;
            file.sync_all()?;
            durable::sync_dir(&self.directory)?;
            Ok(file)
        };
        create().doing(|| format!("open {}", self.path(segment).display()))
    }
}

pub struct Log {
    pub segments: Arc<Segments>,
    pub index: Arc<Index>,
    pub usage: BTreeMap<u32, Usage>,
    /// Segments whose usage the index has yet to hear of.
    changed: BTreeSet<u32>,
    /// The first segment that a start would replay. It and those after it must be kept.
    pub checkpoint: u32,
    pub end: Place,
    noted: EndNote,
    file: File,
    /// A failed write may have left bytes after `end`.
    ragged: bool,
    /// No group follows the last records, so damage to them would pass for a torn write.
    pub exposed: bool,
    records: usize,
    indexed_bytes: usize,
    blocks: Blocks,
}

impl Log {
    /// Makes the log of a new store. Its directory appears last, and whole.
    pub fn create(directory: &Path) -> Result<(), Fault> {
        let staged = Segments::new(directory.with_extension("new"));
        let creating = || format!("create {}", directory.display());
        durable::create_dir_all(&staged.directory).doing(creating)?;
        staged.create(0)?;
        fs::rename(&staged.directory, directory).doing(creating)?;
        durable::sync_dir(&directory.join("..")).doing(creating)
    }

    /// Replays into the index what its last checkpoint does not cover.
    pub fn open(segments: Arc<Segments>, index: Arc<Index>) -> Result<Self, Fault> {
        let (checkpoint, usage) = index.last_checkpoint()?;
        if !segments.path(checkpoint).exists() {
            let path = segments.path(checkpoint);
            let message = format!(
                "{} is missing; restore the store from a backup",
                path.display()
            );
            return Err(Fault::new(Reason::DataDamaged, message));
        }
        let is_begun = |segment: &u32| {
            segments
                .path(*segment)
                .metadata()
                .is_ok_and(|m| m.len() > 0)
        };
        let later = (checkpoint + 1..).take_while(is_begun);
        let last = later.last().unwrap_or(checkpoint);
        let mut log = Self {
            // This also syncs what a killed process wrote, before any of it is served.
            file: segments.create(last)?,
            segments,
            index,
            usage,
            changed: BTreeSet::new(),
            checkpoint,
            end: Place::default(),
            noted: EndNote::NONE,
            ragged: false,
            exposed: false,
            records: 0,
            indexed_bytes: 0,
            blocks: Blocks::with_capacity(BLOCK),
        };
        for segment in checkpoint..=last {
            log.replay(segment, segment == last)?;
        }
        log.noted = EndNote::check(&log.segments.directory, log.end)?;
        Ok(log)
    }

    fn replay(&mut self, segment: u32, is_last: bool) -> Result<(), Fault> {
        let path = self.segments.path(segment);
        let reading = || format!("read {}", path.display());
        let mut scanner = Scanner::open(&self.segments.directory, segment).doing(reading)?;
        self.advance(scanner.next);
        while let Some(group) = scanner.next_group().doing(reading)? {
            // What a newer release began or added to must not pass for torn, and be cut off.
            if (group.offset == 0 || group.torn)
                && let Err(fault) = segment::FORMAT.check(&group.doubtful_header, path.display())
                && fault.reason == Reason::FormatTooNew
            {
                return Err(fault);
            }
            if group.torn && is_last {
                self.ragged = true;
                break;
            }
            if group.incomplete {
                let message = format!(
                    "{} is damaged after byte {offset}; restore the store from a backup, or cut the file to {offset} bytes and lose the writes from there on",
                    path.display(),
                    offset = group.offset
                );
                return Err(Fault::new(Reason::DataDamaged, message));
            }
            self.exposed = !group.records.is_empty();
            for (record, inline_at) in group.records {
                let old = self.index.get(&record.key)?;
                self.apply(record, old, inline_at);
            }
            self.advance(scanner.next);
        }
        Ok(())
    }

    /// Writes and syncs a group, then shows it to readers. `old` is each record's entry until now.
    pub fn append(&mut self, records: &[Record], old: &[Option<Entry>]) -> Result<(), Fault> {
        let places = segment::encode(records, self.end, &mut self.blocks);
        let mut write = || {
            self.trim()?;
            self.ragged = true;
            let len = self.blocks.write_to(&self.file, self.end.offset.into())?;
            self.file.sync_data()?;
            self.ragged = false;
            Ok(len)
        };
        let written: io::Result<usize> = write();
        let len = written.doing(|| {
            // A write that was refused should not come back after a restart.
            let _ = self.trim();
            format!("write {}", self.segments.path(self.end.segment).display())
        })?;
        for ((Record { key, row }, old), inline_at) in records.iter().zip(old).zip(places) {
            let (key, row) = (key.clone(), row.clone());
            self.apply(Record { key, row }, old.clone(), inline_at);
        }
        self.exposed = !records.is_empty();
        let offset = self.end.offset + len as u32;
        self.advance(Place { offset, ..self.end });
        if !records.is_empty() {
            self.noted.set(self.end);
        }
        Ok(())
    }

    fn trim(&mut self) -> io::Result<()> {
        if self.ragged {
            self.file.set_len(self.end.offset.into())?;
            self.file.sync_all()?;
            self.ragged = false;
        }
        Ok(())
    }

    fn advance(&mut self, end: Place) {
        self.end = end;
        self.usage_of(end.segment).size = end.offset;
    }

    fn usage_of(&mut self, segment: u32) -> &mut Usage {
        self.changed.insert(segment);
        self.usage.entry(segment).or_default()
    }

    fn apply(&mut self, Record { key, row }: Record, old: Option<Entry>, inline_at: Place) {
        self.records += 1;
        self.indexed_bytes += key.joined().len() + row.manifest.len();
        let new = (!row.manifest.is_empty()).then(|| Entry {
            inline_len: row.inline.len() as u32,
            inline_at,
            manifest: row.manifest,
            unsettled: row.unsettled,
        });
        if let Some((segment, len)) = weight(&key, old.as_ref()) {
            let usage = self.usage_of(segment);
            usage.live = usage.live.saturating_sub(len);
        }
        if let Some((segment, len)) = weight(&key, new.as_ref()) {
            self.usage_of(segment).live += len;
        }
        self.index.set(&key, old.as_ref(), new.as_ref());
    }

    /// On a small disk segments are smaller, so that the reserve has room to compact one.
    pub fn is_due_to_roll(&self, reserve: u64) -> bool {
        u64::from(self.end.offset) >= SEGMENT_BYTES.min(reserve / 3).max(BLOCK as u64)
            || self.records >= SEGMENT_RECORDS
            || self.indexed_bytes >= MOST_INDEXED_BYTES
    }

    /// Starts a new segment unless this one is empty, and checkpoints the index up to it. If only
    /// the checkpoint fails, a start replays more.
    pub fn roll(&mut self) -> Result<(), Fault> {
        if self.end.offset > 0 {
            let path = self.segments.path(self.end.segment);
            self.trim().doing(|| format!("write {}", path.display()))?;
            let segment = self.end.segment + 1;
            self.file = self.segments.create(segment)?;
            self.advance(Place { segment, offset: 0 });
            (self.records, self.indexed_bytes, self.exposed) = (0, 0, false);
        }
        for segment in std::mem::take(&mut self.changed) {
            let usage = self.usage.get(&segment).copied();
            self.index.set_usage(segment, usage);
        }
        self.index.checkpoint(self.end.segment)?;
        self.checkpoint = self.end.segment;
        Ok(())
    }

    /// Deletes a segment that the index covers, and that holds nothing live.
    pub fn remove(&mut self, segment: u32) -> Result<(), Fault> {
        let removing = || format!("remove {}", self.segments.path(segment).display());
        self.segments.remove(segment).doing(removing)?;
        self.usage.remove(&segment);
        self.changed.insert(segment);
        Ok(())
    }
}

/// The segment that an entry keeps alive, and by how many bytes. The index has a copy of the
/// manifest, so an entry without inline data needs no segment.
fn weight(key: &ObjectKey, entry: Option<&Entry>) -> Option<(u32, u32)> {
    let entry = entry.filter(|entry| entry.inline_len > 0)?;
    let len = segment::record_len(key, &entry.manifest, entry.inline_len as usize);
    Some((entry.inline_at.segment, len as u32))
}
