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
    time::Duration,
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

/// Each split is a rewrite and two syncs, which a few thousand files should not need.
const FIRST_BUCKETS: usize = 64;
/// How many seconds longer an entry lasts if it was missed by a pass with its own filters, and if
/// the last pass had others.
const GRACE: [u32; 2] = [60, 30 * 86_400];

pub struct Ledger {
    table: Mutex<Table>,
    /// Stands for this run's filters: a pass says nothing of the files that they leave out.
    scope: u16,
    /// When this run's last whole pass over the source began, or 0.
    last_pass: AtomicU32,
    clock: Clock,
}

/// What an entry's `seen` is set to.
#[derive(Clone, Copy)]
enum Clock {
    /// One value for a whole one-off run, later than the last pass's however soon it follows.
    Run(u32),
    /// The time. A poll leaves files that are settling alone, for up to this many seconds.
    Watch(u32),
}

impl Ledger {
    pub(super) fn open(
        dir: Dir,
        shown: &Path,
        scope: u16,
        watch_settle: Option<Duration>,
    ) -> Result<Self, Fault> {
        if !dir.exists("ledger") {
            let header = Header {
                seed: rand::random(),
                era: 0,
                last_pass: (0, 0),
            };
            replace(&dir, header, |out| {
                out.write_all(&vec![0; FIRST_BUCKETS * PAGE])
            })
            .doing(|| format!("make a ledger in {}", shown.display()))?;
        }
        let ledger = Self::load(dir, shown, true)?;
        let clock = watch_settle.map_or(ledger.clock, |settle| {
            Clock::Watch(settle.as_secs() as u32 + 1)
        });
        Ok(Self {
            scope,
            clock,
            ..ledger
        })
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
            clock: Clock::Run(now().max(header.last_pass.0.saturating_add(1))),
            last_pass: 0.into(),
        })
    }

    /// Whether the file was fetched with this very stamp.
    pub fn is_unchanged(&self, path: &RemotePath, stamp: Stamp) -> Result<bool, Fault> {
        let table = self.table.lock();
        let Some((offset, entry)) = table.find(path).doing(|| "read the ledger")? else {
            return Ok(false);
        };
        let (pass, scope) = self.last_pass(&table);
        // Its file was gone for a while, so this is another one, and our copy of the first is the only one.
        let orphaned = entry.stamp != stamp && entry.scope == scope && entry.seen < pass;
        let seen = self.seen(&table);
        let every = if matches!(self.clock, Clock::Run(_)) {
            1
        } else {
            table.seen_every()
        };
        if table.writable
            && (entry.seen < pass
                || seen.abs_diff(entry.seen) >= every
                || entry.scope != self.scope)
        {
            let own = entry.own.filter(|_| !orphaned);
            let written = table.file.write_all_at(
                &Entry {
                    seen,
                    own,
                    scope: self.scope,
                    ..entry
                }
                .encode(),
                offset,
            );
            // Otherwise the entry at worst expires, and its file is downloaded once more.
            if orphaned {
                written.doing(|| "write the ledger")?;
            }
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
            seen: self.seen(&table),
            era: table.header.era,
            scope: self.scope,
        };
        let (pass, scope) = self.last_pass(&table);
        loop {
            let (start, page) = table.bucket(entry.key)?;
            let free = |slot: &[u8]| {
                let life = |entry: &Entry| GRACE[usize::from(entry.scope != scope)];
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
        let last_pass = self.last_pass(&self.table.lock());
        self.amend(|header| header.last_pass = last_pass)
    }

    /// The last whole pass, and its scope. It missed the entries whose `seen` is less.
    fn last_pass(&self, table: &Table) -> (u32, u16) {
        match (self.last_pass.load(Relaxed), self.clock) {
            (0, _) => table.header.last_pass,
            (_, Clock::Run(run)) => (run, self.scope),
            (began, Clock::Watch(lag)) => {
                (began.saturating_sub(lag + table.seen_every()), self.scope)
            }
        }
    }

    fn seen(&self, table: &Table) -> u32 {
        match self.clock {
            Clock::Run(run) => run,
            Clock::Watch(_) => now().max(table.header.last_pass.0),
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
            Some(Duration::ZERO),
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
        (0..9000)
            .map(file)
            .for_each(|(path, stamp)| ledger.record(&path, stamp, own).unwrap());
        let ledger = open(dir.path());
        for (number, (path, stamp)) in (0..9100).map(file).enumerate() {
            assert_eq!(ledger.is_unchanged(&path, stamp), Ok(number < 9000));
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
                clock: Clock::Run(now()),
                ..open(dir.path())
            };
            (0..4200)
                .map(file)
                .for_each(|(path, stamp)| ledger.record(&path, stamp, None).unwrap());
            assert_eq!(
                dir.path().join("ledger").metadata().unwrap().len()
                    > ((1 + FIRST_BUCKETS) * PAGE) as u64,
                grows
            );
        }
    }
}
