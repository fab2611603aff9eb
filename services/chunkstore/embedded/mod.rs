//! The back end that needs no other server: one directory, which one process holds at a time.
//!
//! Rows go to a synced log, with a sorted index over it. Each part is a file.

mod committer;
mod compact;
mod disk;
mod end;
mod index;
mod log;
mod parts;
pub(super) mod segment;

use std::{
    fs,
    io::ErrorKind,
    ops::Range,
    path::Path,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use bytes::Bytes;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::{
    committer::{Committer, Swap},
    disk::Volume,
    index::{Entry, Index},
    log::{Log, Segments},
    parts::Parts,
    segment::Record,
};
use super::{
    backend::{Answer, Backend, Loaded, ObjectKey, Page, Part, PartWriter, Row, Scope},
    error,
};
use crate::base::{
    Fault, IoContext, Reason, blocking, durable,
    format::Format,
    lock::{Lock, LockError},
};

const FORMAT: Format = Format {
    name: "ChunkStore directory",
    magic: *b"HYCHUNKS",
    version: 1,
};
const INLINE_LIMIT: usize = 1 << 20;
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

pub struct Embedded {
    /// Taken on drop, which tells the thread to finish.
    committer: Option<(mpsc::Sender<Swap>, JoinHandle<()>)>,
    failure: Arc<Mutex<Option<Fault>>>,
    index: Arc<Index>,
    segments: Arc<Segments>,
    parts: Parts,
    volume: Arc<Volume>,
    _lock: Lock,
}

impl Embedded {
    /// Opens the store in `directory`, or makes one there. Blocks.
    pub fn open(directory: &Path) -> Result<Self, Fault> {
        let lock = claim(directory)?;
        let [index, log, parts] = ["index", "log", "parts"].map(|name| directory.join(name));
        let creating = || format!("create a store in {}", directory.display());
        if !log.exists() && !parts.exists() {
            // Whatever index is here is from a start that did not get as far as the log.
            if index.exists() {
                fs::remove_dir_all(&index).doing(creating)?;
            }
            Index::open(&index)?;
            Log::create(&log)?;
        } else if !index.exists() {
            let message = format!(
                "{} is missing; restore the store from a backup",
                index.display()
            );
            return Err(Fault::new(Reason::DataDamaged, message));
        }
        durable::create_dir_all(&parts).doing(creating)?;

        let index = Arc::new(Index::open(&index)?);
        let segments = Arc::new(Segments::new(log));
        let volume = Arc::new(Volume::open(directory)?);
        let committer = Committer {
            log: Log::open(segments.clone(), index.clone())?,
            volume: volume.clone(),
            ballast: directory.join("ballast"),
            failure: Arc::default(),
            compactor: Default::default(),
        };
        let failure = committer.failure.clone();
        let (swaps, queue) = mpsc::channel();
        let thread = thread::Builder::new().name("chunkstore-log".into());
        let thread = thread.spawn(move || committer.run(queue));
        Ok(Self {
            committer: Some((swaps, thread.doing(|| "start a thread")?)),
            failure,
            index,
            segments,
            parts: Parts::new(parts, volume.clone()),
            volume,
            _lock: lock,
        })
    }

    async fn read_inline(&self, entry: &Entry) -> std::io::Result<Bytes> {
        let file = self.segments.file(entry.inline_at.segment)?;
        disk::read(
            &file,
            entry.inline_at.offset.into(),
            entry.inline_len as usize,
        )
        .await
    }
}

/// The file that makes a directory a store.
pub(super) const MARKER: &str = "FORMAT";

/// Locks `directory`, and checks that it is a store of this version, or makes an empty one so.
fn claim(directory: &Path) -> Result<Lock, Fault> {
    let shown = directory.display();
    let opening = || format!("open the store {shown}");
    let marker = directory.join(MARKER);
    if !directory.exists() {
        durable::create_dir_all(directory).doing(opening)?;
    }
    let is_foreign = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        name != "lock" && name != "lost+found" && !name.as_encoded_bytes().starts_with(b".")
    };
    // Looked for in this order, because another process may be making the store right now.
    let foreign = fs::read_dir(directory)
        .doing(opening)?
        .flatten()
        .find(is_foreign);
    if let Some(entry) = foreign.filter(|_| !marker.exists()) {
        return Err(Fault::bad_request(format!(
            "{shown} holds {:?} and is not a store; give --store a new or empty directory",
            entry.file_name()
        )));
    }
    let lock = match Lock::acquire(&directory.join("lock"), LOCK_PATIENCE) {
        Ok(lock) => lock,
        Err(LockError::Io(error)) => return Err(Fault::io(opening(), &error)),
        Err(LockError::Held(holder)) => {
            let message = format!(
                "the store {shown} is held by {holder}; if that is a server, reach it with --server"
            );
            return Err(Fault::new(Reason::InUse, message));
        }
    };
    match fs::read(&marker) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            durable::write(&marker, &FORMAT.header()).doing(opening)?;
        }
        header => drop(FORMAT.check(&header.doing(opening)?, marker.display())?),
    }
    Ok(lock)
}

fn stopped() -> Fault {
    let message = "the store's writer has stopped; restart the server";
    Fault::new(Reason::Internal, message)
}

impl Drop for Embedded {
    fn drop(&mut self) {
        if let Some((swaps, thread)) = self.committer.take() {
            drop(swaps);
            let _ = thread.join();
        }
    }
}

impl Backend for Embedded {
    fn inline_limit(&self) -> usize {
        INLINE_LIMIT
    }

    fn check_room(&self) -> Result<(), Fault> {
        self.volume.check_room()
    }

    fn probe(&self) -> Answer<'_, ()> {
        let failure = match &self.committer {
            Some((_, thread)) if !thread.is_finished() => self.failure.lock().clone(),
            _ => Some(stopped()),
        };
        Box::pin(async { failure.map_or(Ok(()), Err) })
    }

    fn load<'a>(&'a self, key: &'a ObjectKey, with_inline: bool) -> Answer<'a, Option<Loaded>> {
        Box::pin(async move {
            while let Some(entry) = self.index.get(key)? {
                let inline = match with_inline && entry.inline_len > 0 {
                    true => self.read_inline(&entry).await,
                    false => Ok(Bytes::new()),
                };
                let error = match inline {
                    Ok(inline) => {
                        return Ok(Some(Loaded {
                            version: entry.manifest.clone(),
                            manifest: entry.manifest,
                            inline,
                        }));
                    }
                    // Compaction has moved the data since the lookup.
                    Err(_) if self.index.get(key)?.as_ref() != Some(&entry) => continue,
                    Err(error) => error,
                };
                let path = self.segments.path(entry.inline_at.segment);
                return Err(match disk::is_loss(&error) {
                    true => error::damaged(key, format_args!("{}: {error}", path.display())),
                    false => Fault::io(format_args!("read {}", path.display()), &error),
                });
            }
            Ok(None)
        })
    }

    fn swap<'a>(
        &'a self,
        key: &'a ObjectKey,
        expected: Option<Bytes>,
        row: Option<Row>,
    ) -> Answer<'a, bool> {
        Box::pin(async move {
            let (key, row) = (key.clone(), row.unwrap_or_default());
            let (reply, outcome) = oneshot::channel();
            let (swaps, _) = self.committer.as_ref().ok_or_else(stopped)?;
            let swap = Swap {
                record: Record { key, row },
                expected,
                reply,
            };
            swaps.send(swap).map_err(|_| stopped())?;
            outcome.await.map_err(|_| stopped())?
        })
    }

    fn scan(&self, scope: Scope, after: Option<ObjectKey>, limit: usize) -> Answer<'_, Page> {
        let index = self.index.clone();
        Box::pin(blocking(move || index.scan(scope, after, limit)))
    }

    fn create(&self, part: Part) -> Answer<'_, Box<dyn PartWriter>> {
        let parts = self.parts.clone();
        Box::pin(blocking(move || parts.create(&part)))
    }

    fn read(&self, part: Part, bytes: Range<u64>) -> BoxStream<'static, Result<Bytes, Fault>> {
        self.parts.read(part, bytes)
    }

    fn discard(&self, part: Part, keep: u64) -> Answer<'_, ()> {
        let parts = self.parts.clone();
        Box::pin(blocking(move || parts.discard(&part, keep)))
    }
}
