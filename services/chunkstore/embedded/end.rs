//! The file that notes how far the log's acknowledged writes reach. Without it, a log that has been cut
//! short would look like one whose last writes never happened.
//!
//! It is written after the log is synced, and is not synced itself. So it may lag, but never leads.

use std::{
    fs::File,
    io::Read,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use bytes::{Buf, BufMut};

use super::segment::{self, Place};
use crate::{
    base::{Fault, IoContext, Reason, format::Format},
    client::chunkstore::crc32c,
};

const FORMAT: Format = Format {
    name: "ChunkStore log's end",
    magic: *b"HYCHLEND",
    version: 1,
};

/// Has no file if the disk had no room for one.
pub struct EndNote(Option<File>);

fn path(directory: &Path) -> PathBuf {
    directory.join("END")
}

fn encode(end: Place) -> Vec<u8> {
    let mut note = FORMAT.header().to_vec();
    note.put_u32_le(end.segment);
    note.put_u32_le(end.offset);
    note.put_u32_le(crc32c(&note));
    note
}

fn decode(note: &[u8]) -> Option<Place> {
    let mut fields = note.get(Format::HEADER_LEN..)?;
    let (segment, offset) = (fields.try_get_u32_le().ok()?, fields.try_get_u32_le().ok()?);
    Some(Place { segment, offset }).filter(|end| note.starts_with(&encode(*end)))
}

impl EndNote {
    pub const NONE: Self = Self(None);

    /// Refuses the log in `directory` if it once went further than `end`. A note that is missing or
    /// damaged says nothing.
    pub fn check(directory: &Path, end: Place) -> Result<Self, Fault> {
        let (path, mut note) = (path(directory), Vec::new());
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        let read = |mut file: File| file.read_to_end(&mut note).map(|_| file);
        let opened = options.open(&path).and_then(read);
        let file = match opened.doing(|| format!("open {}", path.display())) {
            Err(fault) if fault.reason == Reason::DiskFull => return Ok(Self::NONE),
            file => file?,
        };
        if let Err(fault) = FORMAT.check(&note, path.display())
            && fault.reason == Reason::FormatTooNew
        {
            return Err(fault);
        }
        match decode(&note) {
            Some(noted) if noted > end => {
                let message = format!(
                    "{} has lost acknowledged writes, which went up to byte {}; restore the store from a backup, or delete {} to go on without them",
                    segment::path(directory, noted.segment).display(),
                    noted.offset,
                    path.display()
                );
                Err(Fault::new(Reason::DataDamaged, message))
            }
            _ => Ok(Self(Some(file))),
        }
    }

    /// If this fails, the note lags.
    pub fn set(&self, end: Place) {
        if let Some(file) = &self.0 {
            let _ = file.write_all_at(&encode(end), 0);
        }
    }
}
