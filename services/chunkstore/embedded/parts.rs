//! Large objects: a file for each part, holding a format header and then the cells.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use async_stream::try_stream;
use bytes::{Buf, Bytes};
use futures::stream::BoxStream;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinHandle,
};

use super::disk::{self, Blocks, Volume};
use crate::{
    base::{Fault, IoContext, blocking, durable, format::Format, joined},
    chunkstore::{
        backend::{Answer, Part, PartWriter},
        error,
    },
};

const FORMAT: Format = Format {
    name: "ChunkStore part",
    magic: *b"HYCHPART",
    version: 1,
};
const HEADER: u64 = Format::HEADER_LEN as u64;

/// Uploads share the large buffers. One that gets none goes on with small ones, and never waits.
const LARGE_BUFFER: usize = 1 << 20;
const LARGE_BUFFERS: usize = 24;
const SMALL_BUFFER: usize = 64 << 10;
const READ_BATCH: u64 = 256 << 10;

#[derive(Clone)]
pub struct Parts {
    directory: Arc<Path>,
    volume: Arc<Volume>,
    large_buffers: Arc<Semaphore>,
}

impl Parts {
    pub fn new(directory: PathBuf, volume: Arc<Volume>) -> Self {
        Self {
            directory: directory.into(),
            volume,
            large_buffers: Arc::new(Semaphore::new(LARGE_BUFFERS)),
        }
    }

    /// The part's subdirectory, and its file in there.
    fn locate(&self, part: &Part) -> (PathBuf, PathBuf) {
        let name = part.id.to_string();
        let folder = self.directory.join(&name[..2]);
        let file = folder.join(name);
        (folder, file)
    }

    pub fn create(&self, part: &Part) -> Result<Box<dyn PartWriter>, Fault> {
        let (folder, path) = self.locate(part);
        let create = || {
            fs::create_dir_all(&folder)?;
            let file = disk::open_for_blocks(&path)?;
            durable::sync_dir(&folder)?;
            durable::sync_dir(&self.directory)?;
            Ok(file)
        };
        let file = create().doing(|| format!("create {}", path.display()))?;
        let mut filling = Buffer::new(None);
        filling.blocks.push(&FORMAT.header());
        Ok(Box::new(Appender {
            target: Arc::new(Target {
                file,
                path,
                volume: self.volume.clone(),
            }),
            large_buffers: self.large_buffers.clone(),
            filling,
            offset: 0,
            writing: None,
        }))
    }

    pub fn read(&self, part: Part, bytes: Range<u64>) -> BoxStream<'static, Result<Bytes, Fault>> {
        let (_, path) = self.locate(&part);
        let cell_len = u64::from(part.cell_len);
        let batch = (READ_BATCH / cell_len).max(1) * cell_len;
        Box::pin(try_stream! {
            let failed = |error: io::Error| match disk::is_loss(&error) {
                true => error::damaged(&part.key, format_args!("{}: {error}", path.display())),
                false => Fault::io(format_args!("read {}", path.display()), &error),
            };
            let file = tokio::fs::File::open(&path).await.map_err(failed)?;
            let file = Arc::new(file.into_std().await);
            let header = disk::read(&file, 0, Format::HEADER_LEN).await.map_err(failed)?;
            // The store's own version was checked when it was opened, so a newer one here counts as damage.
            let checked = FORMAT.check(&header, path.display());
            checked.map_err(|fault| error::damaged(&part.key, fault.message))?;
            for start in bytes.clone().step_by(batch as usize) {
                let len = batch.min(bytes.end - start) as usize;
                yield disk::read(&file, HEADER + start, len).await.map_err(failed)?;
            }
        })
    }

    pub fn discard(&self, part: &Part, keep: u64) -> Result<(), Fault> {
        let (folder, path) = self.locate(part);
        let discard = || {
            if keep == 0 {
                fs::remove_file(&path)?;
                return durable::sync_dir(&folder);
            }
            let file = File::options().write(true).open(&path)?;
            let len = HEADER + keep * u64::from(part.cell_len);
            file.set_len(len.min(file.metadata()?.len()))
        };
        match discard() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome.doing(|| format!("free {}", path.display())),
        }
    }
}

struct Buffer {
    blocks: Blocks,
    large: Option<OwnedSemaphorePermit>,
}

impl Buffer {
    fn new(large: Option<OwnedSemaphorePermit>) -> Self {
        let size = large.as_ref().map_or(SMALL_BUFFER, |_| LARGE_BUFFER);
        Self {
            blocks: Blocks::with_capacity(size),
            large,
        }
    }
}

struct Target {
    file: File,
    path: PathBuf,
    volume: Arc<Volume>,
}

impl Target {
    fn write(&self, blocks: &mut Blocks, offset: u64) -> Result<(), Fault> {
        self.volume.check_room()?;
        let written = blocks.write_to(&self.file, offset).map(drop);
        written.doing(|| format!("write {}", self.path.display()))
    }
}

/// Fills one buffer while the one before it is being written.
struct Appender {
    target: Arc<Target>,
    large_buffers: Arc<Semaphore>,
    filling: Buffer,
    /// Where `filling` belongs in the file.
    offset: u64,
    writing: Option<JoinHandle<Result<Buffer, Fault>>>,
}

impl Appender {
    /// Waits for the write under way, and returns its buffer.
    async fn settle(&mut self) -> Result<Option<Buffer>, Fault> {
        let Some(writing) = self.writing.take() else {
            return Ok(None);
        };
        joined(writing.await)?.map(Some)
    }

    async fn hand_over(&mut self) -> Result<(), Fault> {
        let mut next = match self.settle().await? {
            Some(spare) if spare.large.is_some() => spare,
            _ => Buffer::new(self.large_buffers.clone().try_acquire_owned().ok()),
        };
        next.blocks.clear();
        let mut full = std::mem::replace(&mut self.filling, next);
        let (target, offset) = (self.target.clone(), self.offset);
        self.offset += full.blocks.len() as u64;
        self.writing = Some(tokio::task::spawn_blocking(move || {
            target.write(&mut full.blocks, offset).map(|()| full)
        }));
        Ok(())
    }
}

impl PartWriter for Appender {
    fn write(&mut self, pieces: Vec<Bytes>) -> Answer<'_, ()> {
        Box::pin(async move {
            for mut piece in pieces {
                while !piece.is_empty() {
                    let len = piece.len().min(self.filling.blocks.room());
                    self.filling.blocks.push(&piece[..len]);
                    piece.advance(len);
                    if self.filling.blocks.room() == 0 {
                        self.hand_over().await?;
                    }
                }
            }
            Ok(())
        })
    }

    /// The last block is written again, with the same start, once there is more of it. The large
    /// buffers are given back, so that a slow upload does not sit on them.
    fn sync(&mut self) -> Answer<'_, ()> {
        Box::pin(async move {
            self.settle().await?;
            let mut partial = std::mem::replace(&mut self.filling, Buffer::new(None));
            let whole = partial.blocks.len() / disk::BLOCK * disk::BLOCK;
            self.filling.blocks.push(&partial.blocks.filled()[whole..]);
            let (target, offset) = (self.target.clone(), self.offset);
            self.offset += whole as u64;
            blocking(move || {
                target.write(&mut partial.blocks, offset)?;
                drop(partial);
                let synced = target.file.sync_data();
                synced.doing(|| format!("sync {}", target.path.display()))
            })
            .await
        })
    }

    fn finish(mut self: Box<Self>) -> Answer<'static, ()> {
        Box::pin(async move { self.sync().await })
    }
}
