//! A large file on its way in, which a later attempt or run can resume. Everything here blocks.
//!
//! One page past the file's end holds its checkpoint: the stamp, and how much has been synced. Being
//! in the same file, it cannot outlive the bytes that it vouches for.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::{Buf, BufMut};
use cap_std::fs::OpenOptions;
use rustix::{
    fs::{FallocateFlags, OFlags},
    io::Errno,
};
use xxhash_rust::xxh3::Xxh3;

use super::{
    Body, Staging,
    staging::{PARTIAL_PREFIX, set_time},
};
use crate::{
    base::{Fault, Reason, format::Format},
    fetch::{name::RemotePath, stamp::Stamp},
};

const FORMAT: Format = Format {
    name: "partial download",
    magic: *b"HYFPARTL",
    version: 1,
};

/// How much is compared at each end of what we have, before it is trusted.
pub const EDGE: usize = 64 << 10;
const PAGE: usize = 4096;
const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);

/// A buffer that direct I/O accepts.
pub struct Block {
    bytes: Vec<u8>,
    start: usize,
    pub filled: usize,
}

impl Block {
    /// `capacity` is rounded up to whole pages.
    pub fn new(capacity: usize) -> Self {
        let capacity = capacity.next_multiple_of(PAGE);
        let mut bytes = vec![0; capacity + PAGE];
        let start = bytes.as_ptr().align_offset(PAGE);
        bytes.truncate(start + capacity);
        Self {
            bytes,
            start,
            filled: 0,
        }
    }

    pub fn spare(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start + self.filled..]
    }

    /// Drops the part of a page at its end, so that more can be written after it.
    pub fn trim(&mut self) {
        self.filled -= self.filled % PAGE;
    }

    fn pages(&self) -> &[u8] {
        &self.bytes[self.start..][..self.filled.next_multiple_of(PAGE)]
    }
}

pub struct Partial {
    staging: Arc<Staging>,
    name: String,
    file: File,
    stamp: Stamp,
    written: u64,
    last_checkpoint: Instant,
}

impl Partial {
    /// What an earlier attempt synced of the file with this stamp, if that is worth resuming.
    pub fn find(
        staging: &Arc<Staging>,
        path: &RemotePath,
        stamp: Stamp,
    ) -> Result<Option<Self>, Fault> {
        let mut page = [0; PAGE];
        let mut read = || {
            let partial = Self::open(
                staging,
                path,
                stamp,
                OpenOptions::new().read(true).write(true),
            )?;
            let last_page = partial.file.metadata()?.len().saturating_sub(PAGE as u64);
            partial.file.read_exact_at(&mut page, last_page)?;
            io::Result::Ok((partial, last_page))
        };
        let Ok((mut partial, last_page)) = read() else {
            return Ok(None);
        };
        let shown = staging.shown().join("staging").join(&partial.name);
        let mut record = match FORMAT.check(&page, shown.display()) {
            Ok(record) => record,
            Err(fault) if fault.reason == Reason::FormatTooNew => return Err(fault),
            Err(_) => return Ok(None),
        };
        let (found, synced) = (Stamp::decode(&mut record), record.get_u64_le());
        partial.written = synced;
        let resumable = last_page == partial.checkpoint_at()
            && found == stamp
            && (2 * EDGE as u64..=stamp.size).contains(&synced);
        Ok(resumable.then_some(partial))
    }

    /// Starts afresh. All the space is taken now, so that many large files cannot each fill a part of
    /// the disk and wait for one another.
    pub fn create(staging: &Arc<Staging>, path: &RemotePath, stamp: Stamp) -> Result<Self, Fault> {
        Self::remove(staging, path);
        let create = || {
            let partial = Self::open(
                staging,
                path,
                stamp,
                OpenOptions::new().write(true).create_new(true),
            )?;
            let length = partial.checkpoint_at() + PAGE as u64;
            match rustix::fs::fallocate(&partial.file, FallocateFlags::empty(), 0, length) {
                Ok(()) | Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(partial),
                Err(error) => Err(error.into()),
            }
        };
        // A failed fallocate fills the disk for an instant, so it is not tried without hope.
        let space = rustix::fs::fstatvfs(staging.dir())
            .ok()
            .filter(|disk| disk.f_blocks > 0);
        let created = match space {
            // Waiting would hold up every other file for ever.
            Some(disk) if disk.f_blocks.saturating_mul(disk.f_frsize) < stamp.size => {
                Err(io::Error::other(format!(
                    "its {} bytes are more than the whole disk holds",
                    stamp.size
                )))
            }
            Some(disk) if disk.f_bfree.saturating_mul(disk.f_frsize) < stamp.size => {
                Err(Errno::NOSPC.into())
            }
            _ => create(),
        };
        created.map_err(|error: io::Error| {
            Self::remove(staging, path);
            staging.fault(&error)
        })
    }

    pub fn remove(staging: &Staging, path: &RemotePath) {
        // If it is there and stays, creating its successor fails and says why.
        let _ = staging.dir().remove_file(name(path));
    }

    fn open(
        staging: &Arc<Staging>,
        path: &RemotePath,
        stamp: Stamp,
        options: &OpenOptions,
    ) -> io::Result<Self> {
        let name = name(path);
        Ok(Self {
            file: staging.dir().open_with(&name, options)?.into_std(),
            staging: staging.clone(),
            name,
            stamp,
            written: 0,
            last_checkpoint: Instant::now(),
        })
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// The first and the last [`EDGE`] bytes so far.
    pub fn edges(&self) -> Result<[Vec<u8>; 2], Fault> {
        let read = |offset| {
            let mut edge = vec![0; EDGE];
            self.file
                .read_exact_at(&mut edge, offset)
                .map_err(|error| self.staging.fault(&error))?;
            Ok::<_, Fault>(edge)
        };
        Ok([read(0)?, read(self.written - EDGE as u64)?])
    }

    /// Hashes what is there so far, unless `interrupted` comes to say otherwise.
    pub fn hash(&self, interrupted: impl Fn() -> bool) -> Result<Xxh3, Fault> {
        let (mut hasher, mut buffer) = (Xxh3::new(), vec![0; 1 << 20]);
        for offset in (0..self.written).step_by(buffer.len()) {
            if interrupted() {
                return Err(Fault::shutting_down());
            }
            let piece = &mut buffer[..(self.written - offset).min(1 << 20) as usize];
            self.file
                .read_exact_at(piece, offset)
                .map_err(|error| self.staging.fault(&error))?;
            hasher.update(piece);
        }
        Ok(hasher)
    }

    /// Bypasses the page cache from here on, where the file system can. Nothing is read after this.
    pub fn write_directly(&self) {
        let _ = rustix::fs::fcntl_setfl(&self.file, OFlags::DIRECT);
    }

    /// Only the file's last block may end inside a page.
    pub fn append(&mut self, block: &Block) -> Result<(), Fault> {
        self.write_at(block, self.written)
            .map_err(|error| self.staging.fault(&error))?;
        self.written += block.filled as u64;
        match self.last_checkpoint.elapsed() >= CHECKPOINT_EVERY {
            true => self.checkpoint(),
            false => Ok(()),
        }
    }

    pub fn checkpoint(&mut self) -> Result<(), Fault> {
        let mut page = Block::new(PAGE);
        let mut record = page.spare();
        record.put_slice(&FORMAT.header());
        self.stamp.encode(&mut record);
        record.put_u64_le(self.written - self.written % PAGE as u64);
        page.filled = PAGE;
        if let Err(error) = self.file.sync_data() {
            // The error is reported once, and a later sync would vouch for the pages that were lost.
            let _ = self.staging.dir().remove_file(&self.name);
            return Err(Fault::new(
                Reason::SystemError,
                self.staging.fault(&error).message,
            ));
        }
        self.last_checkpoint = Instant::now();
        // Without it, a resume only starts further back.
        let _ = self.write_at(&page, self.checkpoint_at());
        Ok(())
    }

    /// Cuts the checkpoint off and syncs.
    pub fn finish(self) -> Result<Body, Fault> {
        assert_eq!(self.written, self.stamp.size);
        let staged = self.staging.claim(self.name);
        let finish = || {
            self.file.set_len(self.stamp.size)?;
            set_time(&self.file, self.stamp);
            self.file.sync_all()
        };
        finish().map_err(|error| self.staging.fault(&error))?;
        Ok(Body::File(Arc::new(staged)))
    }

    fn write_at(&self, block: &Block, offset: u64) -> io::Result<()> {
        match self.file.write_all_at(block.pages(), offset) {
            // The device wants a coarser alignment.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                rustix::fs::fcntl_setfl(&self.file, OFlags::empty())?;
                self.file.write_all_at(block.pages(), offset)
            }
            other => other,
        }
    }

    fn checkpoint_at(&self) -> u64 {
        self.stamp.size.next_multiple_of(PAGE as u64)
    }
}

fn name(path: &RemotePath) -> String {
    format!("{PARTIAL_PREFIX}{:032x}", path.key())
}
