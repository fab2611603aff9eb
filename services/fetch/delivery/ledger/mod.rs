//! What a job that leaves its source has fetched: a hash table in a file, so that ten million entries
//! take no memory. Everything here blocks.
//!
//! Losing an entry costs one download and no data, so entries are synced only when a run ends.

mod table;

use std::{io, os::unix::fs::FileExt, path::Path, time::Duration};

use bytes::Buf;
use cap_std::fs::{Dir, OpenOptions};
use parking_lot::Mutex;

use self::table::{Entry, FORMAT, Header, LastPass, PAGE, SLOT, Table, replace, slot_of};
use super::place::OwnCopy;
use crate::{
    base::{Fault, IoContext},
    fetch::{name::RemotePath, stamp::Stamp},
};

/// Each split is a rewrite and two syncs, which a few thousand files should not need.
const FIRST_BUCKETS: usize = 64;
/// How many seconds longer an entry lasts if it was missed by a whole pass with its own filters,
/// and if the last pass was any other.
const GRACE: [u32; 2] = [60, 30 * 86_400];

pub struct Ledger {
    table: Mutex<Table>,
    /// Stands for this run's filters: a pass says nothing of the files that they leave out.
    scope: u16,
    /// This run's latest.
    pass: Mutex<Option<Pass>>,
    clock: Clock,
}

/// A look at every file that the source listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pass {
    pub began: jiff::Timestamp,
    /// Otherwise some subdirectory could not be listed. Its files may have gone, so their copies are
    /// kept; and they may not have, so their entries are too.
    pub whole: bool,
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
                last_pass: LastPass::default(),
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
            last_pass: LastPass {
                began: fields.get_u32_le(),
                scope: fields.get_u16_le(),
                whole: fields.get_u8() != 0,
            },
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
            clock: Clock::Run(now().max(header.last_pass.began.saturating_add(1))),
            pass: Mutex::default(),
        })
    }

    /// Whether the file was fetched with this very stamp. Between the `first_look` after its listing
    /// and any other, passes leave a file alone, and so say nothing of it.
    pub fn is_unchanged(
        &self,
        path: &RemotePath,
        stamp: Stamp,
        first_look: bool,
    ) -> Result<bool, Fault> {
        let table = self.table.lock();
        let Some((offset, entry)) = table.find(path).doing(|| "read the ledger")? else {
            return Ok(false);
        };
        let pass = self.last_pass(&table);
        let missed = entry.seen < pass.began;
        // Its file was gone for a while, so this is another one, and our copy of the first is the only one.
        // A pass with other filters may just have left it out, but the ledger cannot tell.
        let orphaned = first_look && missed && entry.stamp != stamp;
        let seen = self.seen(&table);
        let every = if matches!(self.clock, Clock::Run(_)) {
            1
        } else {
            table.seen_every()
        };
        if table.writable
            && (missed || seen.abs_diff(entry.seen) >= every || entry.scope != self.scope)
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
        let pass = self.last_pass(&table);
        loop {
            let (start, page) = table.bucket(entry.key)?;
            let free = |slot: &[u8]| {
                let life =
                    |entry: &Entry| GRACE[usize::from(entry.scope != pass.scope || !pass.whole)];
                Entry::decode(slot)
                    .is_none_or(|entry| entry.seen.saturating_add(life(&entry)) < pass.began)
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
        let mut table = self.table.lock();
        table.header.era = table.header.era.wrapping_add(1);
        drop(table);
        self.sync()
    }

    /// The files that `pass` missed are gone. This alone does not block.
    pub fn passed(&self, pass: Pass) {
        *self.pass.lock() = Some(pass);
    }

    /// Writes the last pass down, so that it outlives a kill. Only [`Ledger::sync`] waits for the disk.
    pub fn save(&self) -> Result<(), Fault> {
        let mut table = self.table.lock();
        table.header.last_pass = self.last_pass(&table);
        let written = table.file.write_all_at(&table.header.encode(), 0);
        written.doing(|| "write the ledger")
    }

    pub fn sync(&self) -> Result<(), Fault> {
        self.save()?;
        let synced = self.table.lock().file.sync_data();
        synced.doing(|| "write the ledger")
    }

    fn last_pass(&self, table: &Table) -> LastPass {
        let Some(Pass { began, whole }) = *self.pass.lock() else {
            return table.header.last_pass;
        };
        LastPass {
            began: match self.clock {
                Clock::Run(run) => run,
                // It must not take back what an earlier run has found.
                Clock::Watch(lag) => (began.as_second() as u32)
                    .saturating_sub(lag + table.seen_every())
                    .max(table.header.last_pass.began),
            },
            scope: self.scope,
            whole,
        }
    }

    fn seen(&self, table: &Table) -> u32 {
        match self.clock {
            Clock::Run(run) => run,
            Clock::Watch(_) => now().max(table.header.last_pass.began),
        }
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
            assert_eq!(ledger.is_unchanged(&path, stamp, true), Ok(number < 9000));
            assert_eq!(
                ledger.is_unchanged(
                    &path,
                    Stamp {
                        size: 9999,
                        ..stamp
                    },
                    true
                ),
                Ok(false)
            );
        }
        ledger.start_afresh().unwrap();
        let (path, stamp) = file(7);
        assert_eq!(
            (
                ledger.is_unchanged(&path, stamp, true),
                ledger.own_copy(&path)
            ),
            (Ok(false), Ok(own))
        );
    }

    fn pass_in_an_hour(whole: bool) -> Pass {
        let began = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1);
        Pass { began, whole }
    }

    #[test]
    fn copy_is_disowned_only_if_a_pass_missed_its_file_before_it_was_listed_again() {
        let (own, (path, stamp)) = (Some(OwnCopy { number: 0, mark: 9 }), file(1));
        for (first_look, expected) in [(true, None), (false, own)] {
            let dir = tempfile::tempdir().unwrap();
            let ledger = open(dir.path());
            ledger.record(&path, stamp, own).unwrap();
            ledger.passed(pass_in_an_hour(false));
            assert_eq!(ledger.is_unchanged(&path, file(2).1, first_look), Ok(false));
            assert_eq!(ledger.own_copy(&path), Ok(expected));
        }
    }

    #[test]
    fn watch_does_not_take_back_a_later_pass() {
        let (dir, (path, stamp)) = (tempfile::tempdir().unwrap(), file(1));
        let ledger = open(dir.path());
        ledger
            .record(&path, stamp, Some(OwnCopy { number: 0, mark: 9 }))
            .unwrap();
        ledger.passed(pass_in_an_hour(true));
        ledger.save().unwrap();
        let ledger = open(dir.path());
        ledger.passed(Pass {
            began: jiff::Timestamp::UNIX_EPOCH,
            whole: true,
        });
        assert_eq!(ledger.is_unchanged(&path, file(2).1, true), Ok(false));
        assert_eq!(ledger.own_copy(&path), Ok(None));
    }

    #[test]
    fn entries_make_way_once_a_whole_pass_with_their_filters_has_missed_them() {
        for (scope, whole, grows) in [(1, true, false), (2, true, true), (1, false, true)] {
            let dir = tempfile::tempdir().unwrap();
            let ledger = open(dir.path());
            ledger.passed(pass_in_an_hour(whole));
            ledger.save().unwrap();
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
