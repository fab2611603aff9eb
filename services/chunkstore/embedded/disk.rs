//! How the embedded store touches the disk.
//!
//! Writes bypass the page cache where the file system allows it, which makes a synced write several
//! times faster. They are whole aligned blocks either way, so the files are the same.

use std::{
    fs::File,
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use rustix::fs::fstatvfs;

use crate::base::{Fault, IoContext, Reason, blocking};

pub const BLOCK: usize = 4096;
const LARGEST_RESERVE: u64 = 256 << 20;

/// Bytes that start on a block boundary in memory.
pub struct Blocks {
    /// Never grown, since that would move it.
    memory: Vec<u8>,
    start: usize,
    capacity: usize,
}

impl Blocks {
    pub fn with_capacity(capacity: usize) -> Self {
        let capacity = capacity.next_multiple_of(BLOCK);
        let mut memory = Vec::<u8>::with_capacity(capacity + BLOCK);
        let address = memory.as_ptr().addr();
        let start = address.next_multiple_of(BLOCK) - address;
        memory.resize(start, 0);
        Self {
            memory,
            start,
            capacity,
        }
    }

    pub fn filled(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..]
    }

    pub fn len(&self) -> usize {
        self.memory.len() - self.start
    }

    pub fn room(&self) -> usize {
        self.capacity - self.len()
    }

    pub fn push(&mut self, bytes: &[u8]) {
        assert!(bytes.len() <= self.room());
        self.memory.extend_from_slice(bytes);
    }

    pub fn clear(&mut self) {
        self.memory.truncate(self.start);
    }

    /// Writes the bytes, and zeros up to the end of their last block. Returns how many in all.
    pub fn write_to(&mut self, file: &File, offset: u64) -> io::Result<usize> {
        let (len, padded) = (self.len(), self.len().next_multiple_of(BLOCK));
        self.memory.resize(self.start + padded, 0);
        let mut written = file.write_all_at(self.filled(), offset);
        // Some file systems take the flag, and then refuse blocks of this size.
        if matches!(&written, Err(error) if error.kind() == ErrorKind::InvalidInput) {
            set_direct(file, false);
            written = file.write_all_at(self.filled(), offset);
        }
        self.memory.truncate(self.start + len);
        written.map(|()| padded)
    }
}

/// Opens a file, new or not, for [`Blocks::write_to`].
pub fn open_for_blocks(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    let file = options
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    set_direct(&file, true);
    Ok(file)
}

/// A file system that has no direct writes refuses, and goes on with ordinary ones.
#[cfg(target_os = "linux")]
fn set_direct(file: &File, direct: bool) {
    use rustix::fs::{OFlags, fcntl_setfl};
    let _ = fcntl_setfl(
        file,
        if direct {
            OFlags::DIRECT
        } else {
            OFlags::empty()
        },
    );
}

#[cfg(not(target_os = "linux"))]
fn set_direct(_: &File, _: bool) {}

/// Reads exactly `len` bytes. Those in the page cache are read on this thread, because handing over
/// to another costs more than a small read does.
pub async fn read(file: &Arc<File>, offset: u64, len: usize) -> io::Result<Bytes> {
    tokio::task::coop::consume_budget().await;
    let mut bytes = vec![0; len];
    let cached = read_cached(file, &mut bytes, offset);
    if cached == len {
        return Ok(bytes.into());
    }
    let file = file.clone();
    blocking(move || {
        file.read_exact_at(&mut bytes[cached..], offset + cached as u64)?;
        Ok(bytes.into())
    })
    .await
}

#[cfg(target_os = "linux")]
fn read_cached(file: &File, bytes: &mut [u8], offset: u64) -> usize {
    use rustix::io::{ReadWriteFlags, preadv2};
    let mut buffers = [io::IoSliceMut::new(bytes)];
    preadv2(file, &mut buffers, offset, ReadWriteFlags::NOWAIT).unwrap_or(0)
}

#[cfg(not(target_os = "linux"))]
fn read_cached(_: &File, _: &mut [u8], _: u64) -> usize {
    0
}

/// Whether a failed read means that stored data is gone.
pub fn is_loss(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof)
        || error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error())
}

/// The file system that holds the store. Its last sixteenth, up to 256 MiB, is kept from new data,
/// because deleting and compacting need room too.
pub struct Volume {
    directory: File,
    path: PathBuf,
    reserve: Option<u64>,
}

impl Volume {
    pub fn open(path: &Path) -> Result<Self, Fault> {
        let open = || {
            let directory = File::open(path)?;
            let stats = fstatvfs(&directory)?;
            let size = stats.f_blocks.saturating_mul(stats.f_frsize);
            Ok(Self {
                directory,
                path: path.to_owned(),
                // Some file systems have no fixed size, and report none.
                reserve: (size > 0).then_some(LARGEST_RESERVE.min(size / 16)),
            })
        };
        open().doing(|| format!("open {}", path.display()))
    }

    pub fn reserve(&self) -> u64 {
        self.reserve.unwrap_or(LARGEST_RESERVE)
    }

    /// If the system cannot say, the next write will.
    pub fn free(&self) -> u64 {
        let stats = self.reserve.and_then(|_| fstatvfs(&self.directory).ok());
        stats.map_or(u64::MAX, |stats| {
            stats.f_bavail.saturating_mul(stats.f_frsize)
        })
    }

    pub fn is_full(&self) -> bool {
        self.free() < self.reserve()
    }

    pub fn check_room(&self) -> Result<(), Fault> {
        if !self.is_full() {
            return Ok(());
        }
        let message = format!(
            "the disk that holds {} is full; delete objects or other files",
            self.path.display()
        );
        Err(Fault::new(Reason::DiskFull, message))
    }
}
