//! Where a table's bytes come from. Nothing else in the service touches its files.

use std::{
    fmt, fs,
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{Config, error::bad_table};
use crate::base::{Fault, IoContext, blocking, streams};

/// The most that a table may hold, once decompressed.
pub const MOST_BYTES: u64 = 4 << 30;

/// The place that `--ip-table` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source(PathBuf);

/// Differs whenever a source's contents may have changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    inode: u64,
    length: u64,
    changed: (i64, i64),
}

impl Source {
    pub fn new(path: &Path, _config: &Config) -> Self {
        Self(path.to_owned())
    }

    /// Whether a look at its stamp costs a call to another machine.
    pub fn is_remote(&self) -> bool {
        false
    }

    /// `None` for a file that is missing, and for a pipe.
    pub async fn stamp(&self) -> Option<Stamp> {
        let path = streams::named(Some(&self.0))?.to_owned();
        let file = blocking(|| fs::metadata(path)).await.ok()?;
        file.is_file().then(|| Stamp {
            inode: file.ino(),
            length: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }

    /// The whole of one state of the source, decompressed.
    pub async fn fetch(&self) -> Result<Vec<u8>, Fault> {
        let before = self.stamp().await;
        let (source, length) = (self.clone(), before.map_or(0, |stamp| stamp.length));
        if length >= MOST_BYTES {
            return Err(self.too_large());
        }
        let bytes = blocking(move || source.read(length as usize)).await;
        if self.stamp().await != before {
            return Err(bad_table(self, "it changed while it was being read"));
        }
        bytes
    }

    fn read(&self, expected: usize) -> Result<Vec<u8>, Fault> {
        let file = streams::open(Some(&self.0))?;
        let mut bytes = Vec::with_capacity(expected);
        streams::decompressed(file)
            .and_then(|input| input.take(MOST_BYTES).read_to_end(&mut bytes))
            .doing(|| format!("read {self}"))?;
        if bytes.len() as u64 == MOST_BYTES {
            return Err(self.too_large());
        }
        Ok(bytes)
    }

    fn too_large(&self) -> Fault {
        bad_table(self, "it is larger than the limit of 4 GiB")
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.display().fmt(f)
    }
}
