//! What a job that leaves its source has fetched: a hash table in a file, so that ten million entries
//! take no memory. Everything here blocks.
//!
//! The first page is the header. Each later page is a bucket of 64 slots, chosen by the leading bits
//! of the path's hash. A full bucket reuses an expired slot, or else every bucket splits in two.
//! Losing an entry costs one download and no data, so entries are synced only when a run ends.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    os::unix::fs::FileExt,
    path::Path,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use bytes::{Buf, BufMut};
use cap_std::fs::{Dir, OpenOptions};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::place::OwnCopy;
use crate::{
    base::{Fault, IoContext, format::Format, roots},
    fetch::{name::RemotePath, stamp::Stamp},
};

const FORMAT: Format = Format {
    name: "ledger",
    magic: *b"HYFLEDGR",
    version: 1,
};
const PAGE: usize = 4096;
const SLOT: usize = 64;
/// Room for about two thousand million files.
const MOST_BITS: u32 = 26;
/// Seeing files is written down at most this fast, so that polling unchanged files writes little.
const BUCKETS_A_SECOND: u32 = 100;
/// How many seconds longer an entry lasts if it was missed by a pass with its own filters, and if
/// the last pass had others.
const GRACE: [u32; 2] = [60, 30 * 86_400];

pub struct Ledger {
    table: Mutex<Table>,
    /// Stands for this run's filters: a pass says nothing of the files that they leave out.
    scope: u16,
    /// When this run's last whole pass over the source began, or 0.
    last_pass: AtomicU32,
}

struct Table {
    dir: Dir,
    file: File,
    bits: u32,
    header: Header,
    writable: bool,
}

#[derive(Clone, Copy)]
struct Header {
    /// Keeps a host from choosing names that share a bucket.
    seed: u64,
    /// Entries of an earlier era do not count as fetched.
    era: u16,
    /// When the last whole pass over the source began, and its scope.
    last_pass: (u32, u16),
}

#[derive(Clone, Copy)]
struct Entry {
    key: u128,
    stamp: Stamp,
    own: Option<OwnCopy>,
    seen: u32,
    era: u16,
    scope: u16,
}

impl Ledger {
    pub(super) fn open(dir: Dir, shown: &Path, scope: u16) -> Result<Self, Fault> {
        if !dir.exists("ledger") {
            let header = Header {
                seed: rand::random(),
                era: 0,
                last_pass: (0, 0),
            };
            replace(&dir, header, |out| out.write_all(&[0; PAGE]))
                .doing(|| format!("make a ledger in {}", shown.display()))?;
        }
        Self::load(dir, shown, true).map(|ledger| Self { scope, ..ledger })
    }

    pub(super) fn peek(dir: Dir, shown: &Path) -> Result<Option<Self>, Fault> {
        dir.exists("ledger")
            .then(|| Self::load(dir, shown, false))
            .transpose()
    }

    fn load(dir: Dir, shown: &Path, writable: bool) -> Result<Self, Fault> {
        let shown = shown.join("ledger");
        let doing = || format!("read {}", shown.display());
        let file = dir
            .open_with("ledger", OpenOptions::new().read(true).write(writable))
            .doing(doing)?
            .into_std();
        let mut page = [0; PAGE];
        file.read_at(&mut page, 0).doing(doing)?;
        let mut fields = FORMAT.check(&page, shown.display())?;
        let header = Header {
            seed: fields.get_u64_le(),
            era: fields.get_u16_le(),
            last_pass: (fields.get_u32_le(), fields.get_u16_le()),
        };
        let buckets = (file.metadata().doing(doing)?.len() / PAGE as u64).saturating_sub(1);
        if !buckets.is_power_of_two() {
            return Err(FORMAT.damaged(shown.display()));
        }
        let table = Table {
            dir,
            file,
            bits: buckets.ilog2(),
            header,
            writable,
        };
        Ok(Self {
            table: Mutex::new(table),
            scope: 0,
            last_pass: 0.into(),
        })
    }

    /// Whether the file was fetched with this very stamp.
    pub fn is_unchanged(&self, path: &RemotePath, stamp: Stamp) -> Result<bool, Fault> {
        let table = self.table.lock();
        let Some((offset, entry)) = table.find(path).doing(|| "read the ledger")? else {
            return Ok(false);
        };
        if table.writable
            && (now().abs_diff(entry.seen) >= table.seen_every() || entry.scope != self.scope)
        {
            // At worst the entry expires, and its file is downloaded once more.
            let _ = table.file.write_all_at(
                &Entry {
                    seen: now(),
                    scope: self.scope,
                    ..entry
                }
                .encode(),
                offset,
            );
        }
        Ok(entry.stamp == stamp && entry.era == table.header.era)
    }

    pub(super) fn own_copy(&self, path: &RemotePath) -> Result<Option<OwnCopy>, Fault> {
        let found = self.table.lock().find(path).doing(|| "read the ledger")?;
        Ok(found.and_then(|(_, entry)| entry.own))
    }

    pub(super) fn record(
        &self,
        path: &RemotePath,
        stamp: Stamp,
        own: Option<OwnCopy>,
    ) -> io::Result<()> {
        let mut table = self.table.lock();
        let entry = Entry {
            key: table.key(path),
            stamp,
            own,
            seen: now(),
            era: table.header.era,
            scope: self.scope,
        };
        let (pass, scope) = self.last_pass(&table.header);
        loop {
            let (start, page) = table.bucket(entry.key)?;
            let free = |slot: &[u8]| {
                let life =
                    |entry: &Entry| table.seen_every() + GRACE[usize::from(entry.scope != scope)];
                Entry::decode(slot)
                    .is_none_or(|entry| entry.seen.saturating_add(life(&entry)) < pass)
            };
            let slot = slot_of(&page, entry.key).or_else(|| page.chunks(SLOT).position(free));
            match slot {
                Some(slot) => {
                    return table
                        .file
                        .write_all_at(&entry.encode(), start + (slot * SLOT) as u64);
                }
                None => table.split()?,
            }
        }
    }

    /// Makes every file count as not yet fetched.
    pub fn start_afresh(&self) -> Result<(), Fault> {
        self.amend(|header| header.era = header.era.wrapping_add(1))
    }

    /// A pass that began then has seen the whole source, so the files that it missed are gone. This
    /// alone does not block.
    pub fn passed(&self, began: jiff::Timestamp) {
        self.last_pass.store(began.as_second() as u32, Relaxed);
    }

    pub fn sync(&self) -> Result<(), Fault> {
        self.amend(|header| header.last_pass = self.last_pass(header))
    }

    fn last_pass(&self, header: &Header) -> (u32, u16) {
        match self.last_pass.load(Relaxed) {
            0 => header.last_pass,
            began => (began, self.scope),
        }
    }

    fn amend(&self, change: impl FnOnce(&mut Header)) -> Result<(), Fault> {
        let mut table = self.table.lock();
        change(&mut table.header);
        let written = table.file.write_all_at(&table.header.encode(), 0);
        written
            .and_then(|()| table.file.sync_data())
            .doing(|| "write the ledger")
    }
}

impl Table {
    /// In seconds.
    fn seen_every(&self) -> u32 {
        10 + (1 << self.bits) / BUCKETS_A_SECOND
    }

    fn key(&self, path: &RemotePath) -> u128 {
        xxh3_128_with_seed(path.as_bytes(), self.header.seed)
    }

    fn bucket(&self, key: u128) -> io::Result<(u64, [u8; PAGE])> {
        let start = (1 + leading(key, self.bits)) * PAGE as u64;
        let mut page = [0; PAGE];
        self.file
            .read_exact_at(&mut page, start)
            .map(|()| (start, page))
    }

    fn find(&self, path: &RemotePath) -> io::Result<Option<(u64, Entry)>> {
        let key = self.key(path);
        let (start, page) = self.bucket(key)?;
        let found = |slot| {
            Some((
                start + (slot * SLOT) as u64,
                Entry::decode(&page[slot * SLOT..][..SLOT])?,
            ))
        };
        Ok(slot_of(&page, key).and_then(found))
    }

    fn split(&mut self) -> io::Result<()> {
        if self.bits == MOST_BITS {
            return Err(io::Error::other("it holds as many files as it can"));
        }
        self.file = replace(&self.dir, self.header, |out| {
            let mut page = [0; PAGE];
            for bucket in 0..1_u64 << self.bits {
                self.file
                    .read_exact_at(&mut page, (1 + bucket) * PAGE as u64)?;
                let mut halves = [Vec::with_capacity(PAGE), Vec::with_capacity(PAGE)];
                for (slot, entry) in page
                    .chunks(SLOT)
                    .filter_map(|slot| Some((slot, Entry::decode(slot)?)))
                {
                    halves[(leading(entry.key, self.bits + 1) & 1) as usize]
                        .extend_from_slice(slot);
                }
                for mut half in halves {
                    half.resize(PAGE, 0);
                    out.write_all(&half)?;
                }
            }
            Ok(())
        })?;
        self.bits += 1;
        Ok(())
    }
}

/// Makes a new table the ledger, in one step.
fn replace(
    dir: &Dir,
    header: Header,
    buckets: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<File> {
    let write = || {
        let file = dir.open_with(
            "ledger.new",
            OpenOptions::new()
                .read(true)
                .write(true)
                .create(true)
                .truncate(true),
        )?;
        let mut out = BufWriter::with_capacity(PAGE, file.into_std());
        out.write_all(&header.encode())?;
        buckets(&mut out)?;
        let file = out.into_inner()?;
        file.sync_all()?;
        dir.rename("ledger.new", dir, "ledger").map(|()| file)
    };
    let file = write().inspect_err(|_| drop(dir.remove_file("ledger.new")))?;
    // If the old table comes back, it only lacks the latest entries.
    let _ = roots::sync_dir(dir, Path::new("."));
    Ok(file)
}

fn leading(key: u128, bits: u32) -> u64 {
    key.unbounded_shr(128 - bits) as u64
}

fn slot_of(page: &[u8; PAGE], key: u128) -> Option<usize> {
    page.chunks(SLOT)
        .position(|slot| slot[..16] == key.to_le_bytes())
}

fn now() -> u32 {
    jiff::Timestamp::now().as_second() as u32
}

impl Header {
    fn encode(&self) -> [u8; PAGE] {
        let mut page = [0; PAGE];
        let mut out = &mut page[..];
        out.put_slice(&FORMAT.header());
        out.put_u64_le(self.seed);
        out.put_u16_le(self.era);
        out.put_u32_le(self.last_pass.0);
        out.put_u16_le(self.last_pass.1);
        page
    }
}

impl Entry {
    fn encode(&self) -> [u8; SLOT] {
        let mut slot = [0; SLOT];
        let mut out = &mut slot[..];
        out.put_u128_le(self.key);
        self.stamp.encode(&mut out);
        out.put_u128_le(self.own.map_or(0, |own| own.mark));
        out.put_u32_le(self.own.map_or(0, |own| own.number));
        out.put_u32_le(self.seen);
        out.put_u16_le(self.era);
        out.put_u16_le(self.scope);
        let checksum = crc_fast::crc32_iscsi(&slot[..SLOT - 4]);
        slot[SLOT - 4..].copy_from_slice(&checksum.to_le_bytes());
        slot
    }

    /// `None` for a slot that is empty or damaged.
    fn decode(mut slot: &[u8]) -> Option<Self> {
        let (fields, checksum) = slot.split_last_chunk()?;
        if crc_fast::crc32_iscsi(fields) != u32::from_le_bytes(*checksum) {
            return None;
        }
        let (key, stamp, mark) = (
            slot.get_u128_le(),
            Stamp::decode(&mut slot),
            slot.get_u128_le(),
        );
        let own = Some(OwnCopy {
            number: slot.get_u32_le(),
            mark,
        })
        .filter(|_| mark != 0);
        Some(Self {
            key,
            stamp,
            own,
            seen: slot.get_u32_le(),
            era: slot.get_u16_le(),
            scope: slot.get_u16_le(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(path: &Path) -> Ledger {
        Ledger::open(
            Dir::open_ambient_dir(path, cap_std::ambient_authority()).unwrap(),
            path,
            1,
        )
        .unwrap()
    }

    fn file(number: u64) -> (RemotePath, Stamp) {
        (
            RemotePath::from_spool(number.to_string().as_bytes()),
            Stamp {
                size: number,
                modified: None,
            },
        )
    }

    #[test]
    fn entries_survive_growth_and_reopening_but_not_a_fresh_start() {
        let dir = tempfile::tempdir().unwrap();
        let own = Some(OwnCopy { number: 3, mark: 9 });
        let ledger = open(dir.path());
        (0..3000)
            .map(file)
            .for_each(|(path, stamp)| ledger.record(&path, stamp, own).unwrap());
        let ledger = open(dir.path());
        for (number, (path, stamp)) in (0..3100).map(file).enumerate() {
            assert_eq!(ledger.is_unchanged(&path, stamp), Ok(number < 3000));
            assert_eq!(
                ledger.is_unchanged(
                    &path,
                    Stamp {
                        size: 9999,
                        ..stamp
                    }
                ),
                Ok(false)
            );
        }
        ledger.start_afresh().unwrap();
        let (path, stamp) = file(7);
        assert_eq!(
            (ledger.is_unchanged(&path, stamp), ledger.own_copy(&path)),
            (Ok(false), Ok(own))
        );
    }

    #[test]
    fn entries_make_way_once_a_pass_with_their_filters_has_missed_them() {
        let dir = tempfile::tempdir().unwrap();
        let ledger = open(dir.path());
        ledger.passed(jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1));
        ledger.sync().unwrap();
        for (scope, grows) in [(1, false), (2, true)] {
            let ledger = Ledger {
                scope,
                ..open(dir.path())
            };
            (0..300)
                .map(file)
                .for_each(|(path, stamp)| ledger.record(&path, stamp, None).unwrap());
            assert_eq!(
                dir.path().join("ledger").metadata().unwrap().len() > 2 * PAGE as u64,
                grows
            );
        }
    }
}
