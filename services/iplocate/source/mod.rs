//! Where a table's bytes come from. Nothing else in the service touches its files.

mod remote;

use std::{
    fmt, fs,
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;

use self::remote::RemoteFile;
use super::{Config, error::bad_table};
use crate::base::{Fault, IoContext, blocking, streams};

/// The most that a table may hold, once decompressed.
const MOST_BYTES: u64 = 4 << 30;
/// Past this much, what is packed is measured before any more of it is held.
const UNMEASURED: u64 = 128 << 20;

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
        let bytes = match self.clone() {
            Self::Local(path) => {
                let open = move || streams::open(Some(&path));
                // A pipe has no stamp, and cannot be read twice.
                blocking(move || source.read(open()?, before.and_then(|_| open().ok()), length))
                    .await
            }
            Self::Remote(file) => {
                let stored = io::Cursor::new(Bytes::from(file.download(length as usize).await?));
                blocking(move || source.read(stored.clone(), Some(stored), length)).await
            }
        };
        if self.stamp().await != before {
            return Err(bad_table(self, "it changed while it was being read"));
        }
        bytes
    }

    fn read<R: Read + Send + 'static>(
        &self,
        stored: R,
        again: Option<R>,
        expected: u64,
    ) -> Result<Vec<u8>, Fault> {
        let read = || {
            let again = again.map(streams::decompressed).transpose()?;
            read_whole(streams::decompressed(stored)?, again, expected)
        };
        let bytes = read().doing(|| format!("read {self}"))?;
        bytes.ok_or_else(|| self.too_large())
    }

    fn too_large(&self) -> Fault {
        bad_table(self, "it is larger than the limit of 4 GiB")
    }
}

/// All of `input`, or `None` if that is past the limit. `again` gives the same bytes, and spares the
/// memory that a small file which unpacks to gigabytes would take before it is refused.
pub fn read_whole<R: Read>(
    input: R,
    again: Option<R>,
    expected: u64,
) -> io::Result<Option<Vec<u8>>> {
    let (mut input, mut bytes) = (input.take(MOST_BYTES), Vec::new());
    bytes.try_reserve_exact(expected as usize)?;
    let mut start = input.by_ref().take(UNMEASURED.max(expected + 1));
    start.read_to_end(&mut bytes)?;
    if let Some(again) = again.filter(|_| start.limit() == 0)
        && io::copy(&mut again.take(MOST_BYTES), &mut io::sink())? == MOST_BYTES
    {
        return Ok(None);
    }
    input.read_to_end(&mut bytes)?;
    Ok((input.limit() > 0).then_some(bytes))
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote(file) => file.fmt(f),
        }
    }
}
