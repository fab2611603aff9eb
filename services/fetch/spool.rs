//! A queue of any length in constant memory. What does not fit goes to a file that has no name.
//!
//! The file is read and written in order and a block at a time, through the page cache, which is
//! quick enough to do on an async thread.

use std::{fs::File, io, os::unix::fs::FileExt, path::PathBuf};

const BLOCK: usize = 256 << 10;

#[derive(Debug)]
pub struct Spool {
    dir: PathBuf,
    /// Records come from `head[start..]`, then from the file's `read..written`, then from `tail`.
    head: Vec<u8>,
    start: usize,
    file: Option<File>,
    read: u64,
    written: u64,
    tail: Vec<u8>,
    spill_at: usize,
    len: u64,
}

impl Spool {
    pub fn new(dir: PathBuf) -> Self {
        Self {
            dir,
            head: Vec::new(),
            start: 0,
            file: None,
            read: 0,
            written: 0,
            tail: Vec::new(),
            spill_at: BLOCK,
            len: 0,
        }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds the record that `write` appends, of under 64 KiB. If the disk will not take it, it waits
    /// in memory; see [`Spool::is_backed_up`].
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let at = self.tail.len();
        self.tail.extend([0; 2]);
        write(&mut self.tail);
        let length = u16::try_from(self.tail.len() - at - 2).expect("paths are short");
        self.tail[at..at + 2].copy_from_slice(&length.to_le_bytes());
        self.len += 1;
        if self.tail.len() >= self.spill_at && self.spill().is_err() {
            self.spill_at = self.tail.len() + BLOCK;
        }
    }

    /// Whether so much waits for the disk that nothing more should be pushed for now.
    pub fn is_backed_up(&mut self) -> bool {
        self.tail.len() > 32 * BLOCK && self.spill().is_err()
    }

    pub fn front(&mut self) -> io::Result<Option<&[u8]>> {
        if self.len == 0 {
            return Ok(None);
        }
        while self.front_end().is_none() {
            self.refill()?;
        }
        Ok(self.front_end().map(|end| &self.head[self.start + 2..end]))
    }

    pub fn pop(&mut self) -> io::Result<Option<&[u8]>> {
        let Some(length) = self.front()?.map(<[u8]>::len) else {
            return Ok(None);
        };
        self.start += 2 + length;
        self.len -= 1;
        Ok(Some(&self.head[self.start - length..self.start]))
    }

    fn front_end(&self) -> Option<usize> {
        let length = u16::from_le_bytes(*self.head[self.start..].first_chunk()?);
        Some(self.start + 2 + usize::from(length)).filter(|&end| end <= self.head.len())
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.dir)?),
        };
        file.write_all_at(&self.tail, self.written)?;
        self.written += self.tail.len() as u64;
        self.tail.clear();
        self.spill_at = BLOCK;
        Ok(())
    }

    fn refill(&mut self) -> io::Result<()> {
        self.head.drain(..self.start);
        self.start = 0;
        let Some(file) = &self.file else {
            self.head.append(&mut self.tail);
            return Ok(());
        };
        let mut block = vec![0; (self.written - self.read).min(BLOCK as u64) as usize];
        file.read_exact_at(&mut block, self.read)?;
        self.read += block.len() as u64;
        self.head.append(&mut block);
        if self.read == self.written {
            (self.file, self.read, self.written) = (None, 0, 0);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, ..crate::fetch::seeded() })]
        #[test]
        fn spool_is_a_queue_whether_or_not_the_disk_works(
            bursts in prop::collection::vec((0..400usize, 0..3000usize, 0..400usize), 1..12),
            disk_works: bool,
        ) {
            let dir = tempfile::tempdir().unwrap();
            let mut spool = Spool::new(dir.path().join(if disk_works { "" } else { "missing" }));
            let mut model = VecDeque::new();
            for (pushes, length, pops) in bursts {
                for serial in 0..pushes {
                    let record = vec![serial as u8; length + serial % 3];
                    spool.push(|out| out.extend_from_slice(&record));
                    model.push_back(record);
                }
                prop_assert!(!disk_works || spool.tail.len() < BLOCK);
                for _ in 0..pops {
                    prop_assert_eq!(spool.pop().unwrap().map(<[u8]>::to_vec), model.pop_front());
                }
                prop_assert_eq!(spool.len(), model.len() as u64);
            }
        }
    }
}
