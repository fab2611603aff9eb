//! What a job that leaves its source has fetched: a hash table in a file, so that ten million entries
//! take no memory. Everything here blocks.
//!
//! Losing an entry costs one download and no data, so entries are synced only when a run ends.

mod table;

use std::{
    io,
    os::unix::fs::FileExt,
    path::Path,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use bytes::Buf;
use cap_std::fs::{Dir, OpenOptions};
use parking_lot::Mutex;

use self::table::{Entry, FORMAT, Header, PAGE, SLOT, Table, replace, slot_of};
use super::place::OwnCopy;
use crate::{
    base::{Fault, IoContext},
    fetch::{name::RemotePath, stamp::Stamp},
};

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

fn now() -> u32 {
    jiff::Timestamp::now().as_second() as u32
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
