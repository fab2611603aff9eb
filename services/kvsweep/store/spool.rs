//! Puts the keys that come with a request on disk, as the job's first pile.

use std::path::Path;

use xxhash_rust::xxh3::Xxh3;

use super::{
    checkpoint::{RESULTS, pile_path},
    frames::Appender,
    queue::{self, State},
};
use crate::base::{Fault, IoContext, Reason};

pub const LONGEST_KEY: usize = 64 << 10;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// Hashing is much faster in long stretches than key by key.
const HASH_STRETCH: usize = 128 << 10;

pub struct Spool {
    pile: Appender,
    hash: Xxh3,
    unhashed: usize,
    keys: u64,
    most_keys: u64,
    /// The start of a line whose end has not come yet.
    unfinished: Vec<u8>,
}

impl Spool {
    pub fn create(dir: &Path, most_keys: u64) -> Result<Self, Fault> {
        // Readers can then hold the file open from the job's first instant.
        Appender::open(dir.join(RESULTS), 0)?;
        Ok(Self {
            pile: Appender::open(pile_path(dir, 0), 0)?,
            hash: Xxh3::new(),
            unhashed: 0,
            keys: 0,
            most_keys,
            unfinished: Vec::new(),
        })
    }

    #[inline]
    pub fn add_key(&mut self, key: &[u8]) -> Result<(), Fault> {
        if key.len() > LONGEST_KEY {
            return Err(self.too_long());
        }
        self.keys += 1;
        if self.keys > self.most_keys {
            return Err(too_many(self.most_keys));
        }
        let buffer = self.pile.buffer();
        let before = buffer.len();
        queue::write(buffer, key, State::default());
        self.unhashed += buffer.len() - before;
        if self.unhashed >= HASH_STRETCH {
            self.flush()?;
        }
        Ok(())
    }

    /// Takes the next piece of a file with a key on each line.
    pub fn add_lines(&mut self, text: &[u8]) -> Result<(), Fault> {
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', text) {
            if self.unfinished.is_empty() {
                self.add_line(&text[start..end])?;
            } else {
                let mut line = std::mem::take(&mut self.unfinished);
                line.extend_from_slice(&text[start..end]);
                self.add_line(&line)?;
            }
            start = end + 1;
        }
        self.unfinished.extend_from_slice(&text[start..]);
        if self.unfinished.len() > LONGEST_KEY + BYTE_ORDER_MARK.len() {
            return Err(self.too_long());
        }
        Ok(())
    }

    /// Syncs the pile, and returns the number of keys and their hash.
    pub fn finish(mut self) -> Result<(u64, String), Fault> {
        self.add_lines(b"\n")?;
        self.flush()?;
        if let Some(file) = self.pile.take_unsynced() {
            file.sync_data().doing(|| "save the keys")?;
        }
        Ok((self.keys, format!("{:032x}", self.hash.digest128())))
    }

    #[inline]
    fn add_line(&mut self, line: &[u8]) -> Result<(), Fault> {
        // Files that were joined have a mark at the start of each part.
        let key = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        if key.iter().all(|byte| matches!(byte, b' ' | b'\t')) {
            return Ok(());
        }
        self.add_key(key)
    }

    fn flush(&mut self) -> Result<(), Fault> {
        let buffer = self.pile.buffer();
        self.hash
            .update(&buffer[buffer.len() - std::mem::take(&mut self.unhashed)..]);
        self.pile.flush().map(drop)
    }

    fn too_long(&self) -> Fault {
        let message = format!(
            "key number {} is longer than the limit of 64 KiB; give one key on each line",
            self.keys + 1
        );
        Fault::new(Reason::LimitExceeded, message)
    }
}

pub fn too_many(most_keys: u64) -> Fault {
    let message = format!(
        "there are more than {most_keys} keys; sweep them in parts, or raise --max-sweep-keys"
    );
    Fault::new(Reason::LimitExceeded, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spool(text: &[u8], piece: usize) -> Result<(u64, String), Fault> {
        let dir = tempfile::tempdir().unwrap();
        let mut spool = Spool::create(dir.path(), 3)?;
        text.chunks(piece)
            .try_for_each(|piece| spool.add_lines(piece))?;
        spool.finish()
    }

    #[test]
    fn list_is_the_same_however_it_is_saved_or_cut() {
        let clean = spool(b"a\n b c \nd\n", 99).unwrap();
        assert_eq!(clean.0, 3);
        for piece in 1..6 {
            let untidy = b"\xef\xbb\xbfa\r\n\r\n \t\n b c \r\xef\xbb\xbfd";
            assert_eq!(spool(untidy, piece).unwrap(), clean);
        }
        assert_ne!(spool(b"a\nb c\nd\n", 99).unwrap(), clean);
    }

    #[test]
    fn limits_are_exact() {
        assert!(spool(&[b'k'; LONGEST_KEY], 999).is_ok());
        for text in [&[b'k'; LONGEST_KEY + 1][..], b"a\nb\nc\nd"] {
            assert_eq!(spool(text, 999).unwrap_err().reason, Reason::LimitExceeded);
        }
    }
}
