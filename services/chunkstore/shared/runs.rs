//! Moves a part's cells to and from a database in runs, several at once, in bounded memory.
//!
//! A run is the consecutive cells that one request carries. It never spans two of the rows that a
//! part is divided into, and once sent it is never written again with other contents.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use async_stream::try_stream;
use bytes::Bytes;
use futures::{Stream, StreamExt, stream::BoxStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    base::{Fault, joined},
    chunkstore::{
        backend::{Answer, Part, PartWriter},
        error,
    },
};

/// These two fix which row holds which cell, so they are part of the stored format.
const ROW_BYTES: u64 = 32 << 20;
const ROW_CELLS: u64 = 1 << 16;

const SENDING_BUDGET: usize = 48 << 20;
const SENT_AT_ONCE: usize = 8;
const READ_AHEAD: usize = 4;
/// This many writers, and as many readers, may hold more memory to go faster. None waits for a lane,
/// since its holder may be waiting for a slow caller.
const LANES: usize = 4;
const RUN_WITHOUT_LANE: u64 = 256 << 10;

pub fn row_cells(part: &Part) -> u64 {
    (ROW_BYTES / u64::from(part.cell_len)).clamp(1, ROW_CELLS)
}

/// The part's id, as 16 big-endian bytes.
pub fn part_name(part: &Part) -> Vec<u8> {
    [part.id.high.to_be_bytes(), part.id.low.to_be_bytes()].concat()
}

pub fn missing(part: &Part) -> Fault {
    error::damaged(&part.key, "some of its chunks are missing")
}

pub struct Run {
    /// The number of its first cell.
    pub first: u64,
    pub row: u64,
    pub bytes: Bytes,
    cell_len: usize,
}

impl Run {
    pub fn cells(&self) -> impl Iterator<Item = (u64, Bytes)> {
        let cells = self.bytes.chunks(self.cell_len);
        (self.first..).zip(cells.map(|cell| self.bytes.slice_ref(cell)))
    }
}

/// How much one request should carry. A run is at least one cell.
#[derive(Clone, Copy)]
pub struct Size {
    pub bytes: u64,
    pub cells: u64,
}

impl Size {
    /// The number of the cell after the run that starts at `first`.
    fn end(self, part: &Part, first: u64) -> u64 {
        let cells = self.bytes.div_ceil(part.cell_len.into()).min(self.cells);
        (first + cells).min((first + 1).next_multiple_of(row_cells(part)))
    }
}

#[derive(Clone)]
pub struct Runs {
    size: Size,
    sending: Arc<Semaphore>,
    writing_lanes: Arc<Semaphore>,
    reading_lanes: Arc<Semaphore>,
}

impl Runs {
    pub fn new(size: Size) -> Self {
        Self {
            size,
            sending: Arc::new(Semaphore::new(SENDING_BUDGET)),
            writing_lanes: Arc::new(Semaphore::new(LANES)),
            reading_lanes: Arc::new(Semaphore::new(LANES)),
        }
    }

    /// `put` stores a run durably.
    pub fn writer(
        &self,
        part: Part,
        put: impl Fn(Run) -> Answer<'static, ()> + Send + 'static,
    ) -> Answer<'static, Box<dyn PartWriter>> {
        let writer: Box<dyn PartWriter> = Box::new(Writer {
            lane: self.writing_lanes.clone().try_acquire_owned().ok(),
            runs: self.clone(),
            part,
            put: Box::new(put),
            first: 0,
            open: Vec::new(),
            sent: VecDeque::new(),
        });
        Box::pin(async { Ok(writer) })
    }

    /// Runs `reads` ahead of the caller, and gives their results in order.
    pub fn read_ahead<R: Future<Output = Result<Vec<Bytes>, Fault>> + Send + 'static>(
        &self,
        reads: impl Stream<Item = Result<R, Fault>> + Send + 'static,
    ) -> BoxStream<'static, Result<Bytes, Fault>> {
        let lane = self.reading_lanes.clone().try_acquire_owned().ok();
        let depth = lane.as_ref().map_or(1, |_| READ_AHEAD);
        // As tasks, they finish within their time-outs however slow the caller is.
        let start = |read: Result<R, Fault>| async {
            joined(AbortOnDropHandle::new(tokio::spawn(read?)).await)?
        };
        let mut results = Box::pin(reads.map(start).buffered(depth));
        Box::pin(try_stream! {
            let _lane = lane;
            while let Some(pieces) = results.next().await {
                for piece in pieces? {
                    yield piece;
                }
            }
        })
    }

    /// Reads `bytes` of a part that is stored cell by cell. `get` is given a row and the numbers of
    /// cells in it, and returns those that exist, in order.
    pub fn read_cells(
        &self,
        part: Part,
        bytes: Range<u64>,
        get: impl Fn(u64, Range<u64>) -> Answer<'static, Vec<Bytes>> + Send + 'static,
    ) -> BoxStream<'static, Result<Bytes, Fault>> {
        let (size, cell_len) = (self.size, u64::from(part.cell_len));
        self.read_ahead(try_stream! {
            let (mut first, last) = (bytes.start / cell_len, bytes.end.div_ceil(cell_len));
            while first < last {
                let end = size.end(&part, first).min(last);
                let len = bytes.end.min(end * cell_len) - first * cell_len;
                let (getting, part) = (get(first / row_cells(&part), first..end), part.clone());
                yield async move {
                    let cells = getting.await?;
                    if cells.iter().map(|cell| cell.len() as u64).sum::<u64>() != len {
                        return Err(missing(&part));
                    }
                    // Each piece becomes a message, so small cells are joined.
                    Ok(if cell_len < 64 << 10 { vec![cells.concat().into()] } else { cells })
                };
                first = end;
            }
        })
    }
}

struct Writer {
    runs: Runs,
    part: Part,
    put: Box<dyn Fn(Run) -> Answer<'static, ()> + Send>,
    lane: Option<OwnedSemaphorePermit>,
    /// The number of the cell that `open` starts with.
    first: u64,
    open: Vec<u8>,
    sent: VecDeque<AbortOnDropHandle<Result<(), Fault>>>,
}

impl Writer {
    fn run_len(&self) -> usize {
        let mut size = self.runs.size;
        if self.lane.is_none() {
            size.bytes = size.bytes.min(RUN_WITHOUT_LANE);
        }
        (size.end(&self.part, self.first) - self.first) as usize * self.part.cell_len as usize
    }

    /// Sends the first `len` bytes of what is open.
    async fn send(&mut self, len: usize) -> Result<(), Fault> {
        if len == 0 {
            return Ok(());
        }
        self.wait_until_sending(SENT_AT_ONCE - 1).await?;
        let room = self
            .runs
            .sending
            .clone()
            .acquire_many_owned(len as u32)
            .await;
        let rest = self.open.split_off(len);
        let cell_len = self.part.cell_len as usize;
        let putting = (self.put)(Run {
            first: self.first,
            row: self.first / row_cells(&self.part),
            bytes: std::mem::replace(&mut self.open, rest).into(),
            cell_len,
        });
        self.first += (len / cell_len) as u64;
        self.sent
            .push_back(AbortOnDropHandle::new(tokio::spawn(async move {
                let _room = room;
                putting.await
            })));
        if self.lane.is_none() {
            self.lane = self.runs.writing_lanes.clone().try_acquire_owned().ok();
        }
        Ok(())
    }

    async fn wait_until_sending(&mut self, at_most: usize) -> Result<(), Fault> {
        while self.sent.len() > at_most
            && let Some(oldest) = self.sent.pop_front()
        {
            joined(oldest.await)??;
        }
        Ok(())
    }
}

impl PartWriter for Writer {
    fn write(&mut self, pieces: Vec<Bytes>) -> Answer<'_, ()> {
        Box::pin(async move {
            for mut piece in pieces {
                while !piece.is_empty() {
                    let room = self.run_len() - self.open.len();
                    self.open.reserve_exact(room);
                    let taken = piece.split_to(piece.len().min(room));
                    self.open.extend_from_slice(&taken);
                    if taken.len() == room {
                        self.send(self.open.len()).await?;
                    }
                }
            }
            Ok(())
        })
    }

    fn sync(&mut self) -> Answer<'_, ()> {
        Box::pin(async move {
            let partial = self.open.len() % self.part.cell_len as usize;
            self.send(self.open.len() - partial).await?;
            self.wait_until_sending(0).await
        })
    }

    fn finish(mut self: Box<Self>) -> Answer<'static, ()> {
        Box::pin(async move {
            self.send(self.open.len()).await?;
            self.wait_until_sending(0).await
        })
    }
}
