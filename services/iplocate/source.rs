//! Where a table's bytes come from. Nothing else in the service touches its files.

mod remote;

use std::{
    fmt, fs,
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use self::remote::RemoteFile;
use super::{Config, error::bad_table};
use crate::base::{Fault, IoContext, blocking, streams};

/// The most that a table may hold, once decompressed.
pub const MOST_BYTES: u64 = 4 << 30;

/// The place that `--ip-table` names.
#[derive(Clone, Debug)]
pub enum Source {
    Local(PathBuf),
    Remote(RemoteFile),
}

/// Differs whenever a source's contents may have changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The inode, or a hash of an object's entity tag.
    identity: u64,
    length: u64,
    changed: (i64, i64),
}

impl Source {
    pub fn new(path: &Path, config: &Config) -> Self {
        let remote = RemoteFile::named(path, config);
        remote.map_or_else(|| Self::Local(path.to_owned()), Self::Remote)
    }

    /// Whether a look at its stamp costs a call to another machine.
    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Remote(_))
    }

    /// `None` for a file that is missing or out of reach, and for a pipe.
    pub async fn stamp(&self) -> Option<Stamp> {
        let path = match self {
            Self::Local(path) => streams::named(Some(path))?.to_owned(),
            Self::Remote(file) => return file.stamp().await.ok(),
        };
        let file = blocking(|| fs::metadata(path)).await.ok()?;
        file.is_file().then(|| Stamp {
            identity: file.ino(),
            length: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }

    /// The whole of one state of the source, decompressed.
    pub async fn fetch(&self) -> Result<Vec<u8>, Fault> {
        let before = match self {
            Self::Local(_) => self.stamp().await,
            Self::Remote(file) => Some(file.stamp().await?),
        };
        let (source, length) = (self.clone(), before.map_or(0, |stamp| stamp.length));
        if length >= MOST_BYTES {
            return Err(self.too_large());
        }
        let length = length as usize;
        let bytes = match self.clone() {
            Self::Local(path) => {
                blocking(move || source.read(streams::open(Some(&path))?, length)).await
            }
            Self::Remote(file) => {
                let stored = io::Cursor::new(file.download(length).await?);
                blocking(move || source.read(stored, length)).await
            }
        };
        if self.stamp().await != before {
            return Err(bad_table(self, "it changed while it was being read"));
        }
        bytes
    }

    fn read(&self, stored: impl Read + Send + 'static, expected: usize) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::with_capacity(expected);
        streams::decompressed(stored)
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
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote(file) => file.fmt(f),
        }
    }
}
