//! The ledger's file.
//!
//! The first page is the header. Each later page is a bucket of 64 slots, chosen by the leading bits
//! of the path's hash. A full bucket reuses an expired slot, or else every bucket splits in two.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    os::unix::fs::FileExt,
    path::Path,
};

use bytes::{Buf, BufMut};
use cap_std::fs::{Dir, OpenOptions};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::{
    base::{format::Format, roots},
    fetch::{delivery::place::OwnCopy, name::RemotePath, stamp::Stamp},
};

pub const FORMAT: Format = Format {
    name: "ledger",
    magic: *b"HYFLEDGR",
    version: 1,
};
pub const PAGE: usize = 4096;
pub const SLOT: usize = 64;
/// Room for about two thousand million files.
const MOST_BITS: u32 = 26;
/// Seeing files is written down at most this fast, so that polling unchanged files writes little.
const BUCKETS_A_SECOND: u32 = 100;

pub struct Table {
    pub dir: Dir,
    pub file: File,
    pub bits: u32,
    pub header: Header,
    pub writable: bool,
}

#[derive(Clone, Copy)]
pub struct Header {
    /// Keeps a host from choosing names that share a bucket.
    pub seed: u64,
    /// Entries of an earlier era do not count as fetched.
    pub era: u16,
    pub last_pass: LastPass,
}

#[derive(Clone, Copy, Default)]
pub struct LastPass {
    /// It missed the entries whose `seen` is less.
    pub began: u32,
    pub scope: u16,
    pub whole: bool,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub key: u128,
    pub stamp: Stamp,
    pub own: Option<OwnCopy>,
    pub seen: u32,
    pub era: u16,
    pub scope: u16,
}

impl Table {
    /// In seconds.
    pub fn seen_every(&self) -> u32 {
        2 + (1 << self.bits) / BUCKETS_A_SECOND
    }

    pub fn key(&self, path: &RemotePath) -> u128 {
        xxh3_128_with_seed(path.as_bytes(), self.header.seed)
    }

    pub fn bucket(&self, key: u128) -> io::Result<(u64, [u8; PAGE])> {
        let start = (1 + leading(key, self.bits)) * PAGE as u64;
        let mut page = [0; PAGE];
        self.file
            .read_exact_at(&mut page, start)
            .map(|()| (start, page))
    }

    pub fn find(&self, path: &RemotePath) -> io::Result<Option<(u64, Entry)>> {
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

    pub fn split(&mut self) -> io::Result<()> {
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
pub fn replace(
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

pub fn slot_of(page: &[u8; PAGE], key: u128) -> Option<usize> {
    page.chunks(SLOT)
        .position(|slot| slot[..16] == key.to_le_bytes())
}

impl Header {
    pub fn encode(&self) -> [u8; PAGE] {
        let mut page = [0; PAGE];
        let mut out = &mut page[..];
        out.put_slice(&FORMAT.header());
        out.put_u64_le(self.seed);
        out.put_u16_le(self.era);
        out.put_u32_le(self.last_pass.began);
        out.put_u16_le(self.last_pass.scope);
        out.put_u8(self.last_pass.whole.into());
        page
    }
}

impl Entry {
    pub fn encode(&self) -> [u8; SLOT] {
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
    pub fn decode(mut slot: &[u8]) -> Option<Self> {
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
