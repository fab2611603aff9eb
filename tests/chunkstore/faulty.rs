//! A back end over another, which counts its parts and can behave like a distant, shared database.

use std::{
    collections::HashSet,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, stream::BoxStream};
use haulyard::{
    base::{Fault, Reason},
    chunkstore::backend::*,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// What can happen to a swap on its way.
#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    /// It is applied, and reported as an error.
    ReplyLost,
    /// It is applied, sent again by a library, and then refused.
    Repeated,
    /// Like `Repeated`, but the refusal waits for [`Faulty::release`].
    RepeatedLate,
    /// It never arrives.
    RequestLost,
}

pub struct Faulty {
    inner: Arc<dyn Backend>,
    /// Rows are small, only whole cells are stored, reads hold nothing open, and replies get lost.
    distant: bool,
    pub next_swap: Mutex<Option<Mishap>>,
    pub release: Notify,
    pub parts: Mutex<HashSet<Id>>,
    swaps: AtomicU64,
}

pub fn unreachable() -> Fault {
    Fault::new(Reason::RemoteUnreachable, "injected")
}

impl Faulty {
    pub fn new(inner: Arc<dyn Backend>, distant: bool) -> Self {
        Self {
            inner,
            distant,
            next_swap: Mutex::default(),
            release: Notify::new(),
            parts: Mutex::default(),
            swaps: AtomicU64::new(0),
        }
    }

    fn mishap(&self) -> Option<Mishap> {
        let regular = match self.swaps.fetch_add(1, SeqCst) % 7 {
            2 => Some(Mishap::ReplyLost),
            5 => Some(Mishap::Repeated),
            _ => None,
        };
        self.next_swap
            .lock()
            .take()
            .or(regular.filter(|_| self.distant))
    }
}

impl Backend for Faulty {
    fn inline_limit(&self) -> usize {
        if self.distant {
            100
        } else {
            self.inner.inline_limit()
        }
    }

    fn check_room(&self) -> Result<(), Fault> {
        self.inner.check_room()
    }

    fn probe(&self) -> Answer<'_, ()> {
        self.inner.probe()
    }

    fn load<'a>(&'a self, key: &'a ObjectKey, with_inline: bool) -> Answer<'a, Option<Loaded>> {
        self.inner.load(key, with_inline)
    }

    fn swap<'a>(
        &'a self,
        key: &'a ObjectKey,
        expected: Option<Bytes>,
        row: Option<Row>,
    ) -> Answer<'a, bool> {
        Box::pin(async move {
            let mishap = self.mishap();
            if let Some(Mishap::RequestLost) = mishap {
                return Err(unreachable());
            }
            match (self.inner.swap(key, expected, row).await?, mishap) {
                (true, Some(Mishap::ReplyLost)) => Err(unreachable()),
                (true, Some(Mishap::Repeated)) => Ok(false),
                (true, Some(Mishap::RepeatedLate)) => {
                    self.release.notified().await;
                    Ok(false)
                }
                (applied, _) => Ok(applied),
            }
        })
    }

    fn scan(&self, scope: Scope, after: Option<ObjectKey>, limit: usize) -> Answer<'_, Page> {
        match scope {
            Scope::Unsettled if self.distant => {
                self.inner.scan(Scope::Prefix(Bytes::new()), after, limit)
            }
            _ => self.inner.scan(scope, after, limit),
        }
    }

    fn create(&self, part: Part) -> Answer<'_, Box<dyn PartWriter>> {
        Box::pin(async move {
            assert!(self.parts.lock().insert(part.id), "an id was used twice");
            let cell_len = part.cell_len as usize;
            let inner = self.inner.create(part).await?;
            Ok(match self.distant {
                true => Box::new(WholeCells {
                    inner,
                    cell_len,
                    open: BytesMut::new(),
                }),
                false => inner,
            })
        })
    }

    fn read(&self, part: Part, bytes: Range<u64>) -> BoxStream<'static, Result<Bytes, Fault>> {
        if !self.distant {
            return self.inner.read(part, bytes);
        }
        let inner = self.inner.clone();
        let step = u64::from(part.cell_len) * (4096 / u64::from(part.cell_len)).max(1);
        let starts = futures::stream::iter(bytes.clone().step_by(step as usize));
        let batch = move |start: u64| inner.read(part.clone(), start..bytes.end.min(start + step));
        starts.flat_map(batch).boxed()
    }

    fn discard(&self, part: Part, keep: u64) -> Answer<'_, ()> {
        Box::pin(async move {
            let id = part.id;
            self.inner.discard(part, keep).await?;
            if keep == 0 {
                self.parts.lock().remove(&id);
            }
            Ok(())
        })
    }
}

struct WholeCells {
    inner: Box<dyn PartWriter>,
    cell_len: usize,
    open: BytesMut,
}

impl PartWriter for WholeCells {
    fn write(&mut self, pieces: Vec<Bytes>) -> Answer<'_, ()> {
        self.open.extend(pieces);
        let whole = self.open.len() / self.cell_len * self.cell_len;
        self.inner.write(vec![self.open.split_to(whole).freeze()])
    }

    fn sync(&mut self) -> Answer<'_, ()> {
        self.inner.sync()
    }

    fn finish(self: Box<Self>) -> Answer<'static, ()> {
        let Self {
            mut inner, open, ..
        } = *self;
        Box::pin(async move {
            inner.write(vec![open.freeze()]).await?;
            inner.finish().await
        })
    }
}
