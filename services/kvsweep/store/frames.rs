//! Append-only files of checksummed frames, each of which holds whole entries.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::base::{
    Fault, IoContext,
    format::Format,
    frame::{HEAD_LEN, Head},
};

const FORMAT: Format = Format {
    name: "sweep file",
    magic: *b"HYSWEEPF",
    version: 1,
};

/// Where the first frame begins.
pub const START: u64 = Format::HEADER_LEN as u64;
/// A frame ends with the entry that brings it to this size.
const FRAME: usize = 128 << 10;

pub struct Appender {
    file: Arc<File>,
    path: PathBuf,
    length: u64,
    /// Room for a frame's head, then the entries that are not written yet.
    frame: Vec<u8>,
    unsynced: bool,
}

impl Appender {
    /// Opens a file whose first `length` bytes are to be kept. With 0 it is new.
    pub fn open(path: PathBuf, length: u64) -> Result<Self, Fault> {
        let is_new = length <= START;
        if !is_new {
            Frames::open(&path)?.expect_length(length)?;
        }
        let length = length.max(START);
        let open = || {
            let file = File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .open(&path)?;
            if is_new {
                file.write_all_at(&FORMAT.header(), 0)?;
            }
            file.set_len(length)?;
            Ok(Arc::new(file))
        };
        let file = open().doing(|| format!("write {}", path.display()))?;
        Ok(Self {
            file,
            path,
            length,
            frame: vec![0; HEAD_LEN],
            unsynced: is_new,
        })
    }

    /// Append one entry to this, then call [`Appender::end_entry`].
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.frame
    }

    #[inline]
    pub fn end_entry(&mut self) -> Result<(), Fault> {
        if self.frame.len() >= FRAME {
            self.flush()?;
        }
        Ok(())
    }

    /// Writes what is buffered, and returns the file's length.
    pub fn flush(&mut self) -> Result<u64, Fault> {
        let (head, body) = self.frame.split_at_mut(HEAD_LEN);
        if !body.is_empty() {
            head.copy_from_slice(&Head::of(body).0);
            let written = self.file.write_all_at(&self.frame, self.length);
            written.doing(|| format!("write {}", self.path.display()))?;
            self.length += self.frame.len() as u64;
            self.unsynced = true;
            self.frame.truncate(HEAD_LEN);
            self.frame.shrink_to(4 * FRAME);
        }
        Ok(self.length)
    }

    /// The file, if it was written since the last call. The caller must sync it.
    pub fn take_unsynced(&mut self) -> Option<Arc<File>> {
        std::mem::take(&mut self.unsynced).then(|| self.file.clone())
    }
}

pub struct Frames {
    file: File,
    path: PathBuf,
}

impl Frames {
    pub fn open(path: &Path) -> Result<Self, Fault> {
        let file = File::open(path).doing(|| format!("open {}", path.display()))?;
        let frames = Self {
            file,
            path: path.to_owned(),
        };
        let mut header = [0; Format::HEADER_LEN];
        frames.read_at(&mut header, 0)?;
        FORMAT.check(&header, path.display())?;
        Ok(frames)
    }

    /// Appends the entries of the frame at `offset` to `entries`, and returns where the next frame begins.
    /// The frame must lie before `end`.
    pub fn read(&self, offset: u64, end: u64, entries: &mut Vec<u8>) -> Result<u64, Fault> {
        let mut head = Head([0; HEAD_LEN]);
        self.read_at(&mut head.0, offset)?;
        let next = offset + (HEAD_LEN + head.body_len()) as u64;
        if next > end {
            return Err(self.damaged());
        }
        let start = entries.len();
        entries.resize(start + head.body_len(), 0);
        self.read_at(&mut entries[start..], offset + HEAD_LEN as u64)?;
        if !head.vouches_for(&entries[start..]) {
            return Err(self.damaged());
        }
        Ok(next)
    }

    /// Gives the entries of each frame before `end` to `take`.
    pub fn for_each(
        &self,
        end: u64,
        mut take: impl FnMut(&[u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (mut offset, mut entries) = (START, Vec::new());
        while offset < end {
            entries.clear();
            offset = self.read(offset, end, &mut entries)?;
            take(&entries)?;
        }
        Ok(())
    }

    fn expect_length(&self, length: u64) -> Result<(), Fault> {
        self.read_at(&mut [0], length - 1)
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result<(), Fault> {
        match self.file.read_exact_at(bytes, offset) {
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Err(self.damaged()),
            other => other.doing(|| format!("read {}", self.path.display())),
        }
    }

    fn damaged(&self) -> Fault {
        FORMAT.damaged(self.path.display())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Reason;

    fn append(path: &Path, keep: u64, entry: &[u8]) -> u64 {
        let mut file = Appender::open(path.to_owned(), keep).unwrap();
        file.buffer().extend(entry);
        file.flush().unwrap()
    }

    fn read(path: &Path, end: u64) -> Result<Vec<u8>, Fault> {
        let mut all = Vec::new();
        Frames::open(path)?.for_each(end, |entries| {
            all.extend(entries);
            Ok(())
        })?;
        Ok(all)
    }

    #[test]
    fn reopening_drops_what_lies_past_the_kept_length() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        let kept = append(&path, 0, b"kept ");
        append(&path, kept, b"lost in a crash");
        let end = append(&path, kept, b"redone");
        assert_eq!(read(&path, end).unwrap(), b"kept redone");
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        let end = append(&path, 0, b"some entries");
        let whole = std::fs::read(&path).unwrap();
        for at in START as usize..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 4;
            for bytes in [&flipped[..], &whole[..at]] {
                std::fs::write(&path, bytes).unwrap();
                assert_eq!(read(&path, end).unwrap_err().reason, Reason::DataDamaged);
            }
            assert!(Appender::open(path.clone(), end).is_err());
        }
    }
}
