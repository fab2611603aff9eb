//! The task behind a `Writer`. It keeps what the server has not made durable, and after a broken
//! call sends that again, from a position whose checksum it has compared with its own.

use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;

use super::{Chunks, Object, Position, Retry, WriteOptions, Writer, kept::Kept, present, request};
use crate::{
    base::{Fault, Reason, backoff::Backoff},
    proto::chunkstore::v1::{
        Finish, Flush, PutRequest, WriteHeader, WriteRequest, write_request::Step,
    },
};

/// The server keeps buffers of a message's size for as long as the call is open. So only an upload
/// that is fast, of which there can be few at once, gets the large messages that speed it further.
const SMALL_MESSAGE: usize = 64 << 10;
pub const LARGE_MESSAGE: usize = 512 << 10;
/// Fast is this much in this time, which is more than buffers on the way can soak up.
const FAST: (usize, Duration) = (16 << 20, Duration::from_millis(100));
/// Twice the server's interval between checkpoints, so that there is seldom a wait for one.
const MOST_KEPT_BYTES: u64 = 64 << 20;
/// A call that lasted this long before it broke was working.
const SOUND_CALL: Duration = Duration::from_secs(10);

pub enum Order {
    Data(Bytes),
    Sync(oneshot::Sender<u64>),
    Finish,
}

/// The messages of one call.
struct Outbox {
    steps: mpsc::Sender<WriteRequest>,
    message_len: usize,
    sent: usize,
    since: Instant,
}

impl Outbox {
    fn new(steps: mpsc::Sender<WriteRequest>) -> Self {
        Self {
            steps,
            message_len: SMALL_MESSAGE,
            sent: 0,
            since: Instant::now(),
        }
    }

    /// Never returns if the call has ended, whose reply is then about to say why.
    async fn send(&self, step: Step) {
        if self
            .steps
            .send(WriteRequest { step: Some(step) })
            .await
            .is_err()
        {
            std::future::pending().await
        }
    }

    async fn send_data(&mut self, mut data: Bytes) {
        while !data.is_empty() {
            let piece = data.split_to(data.len().min(self.message_len));
            self.sent += piece.len();
            self.send(Step::Data(piece)).await;
            if self.sent >= FAST.0 {
                let is_fast = self.since.elapsed() < FAST.1;
                self.message_len = if is_fast {
                    LARGE_MESSAGE
                } else {
                    SMALL_MESSAGE
                };
                (self.sent, self.since) = (0, Instant::now());
            }
        }
    }
}

pub struct Upload {
    chunks: Chunks,
    key: Bytes,
    options: WriteOptions,
    id: String,
    /// The caller chose the id, and may come back to it.
    outlives_writer: bool,
    kept: Kept,
    /// An order that was taken and is not yet carried out, so a new call must take it up.
    outstanding: Option<Order>,
    writer_gone: bool,
}

impl Upload {
    pub fn new(
        chunks: &Chunks,
        key: &[u8],
        options: WriteOptions,
        id: String,
        resume: Option<Position>,
    ) -> Self {
        Self {
            chunks: chunks.clone(),
            key: Bytes::copy_from_slice(key),
            options,
            id,
            outlives_writer: resume.is_some(),
            kept: Kept::starting_at(resume.unwrap_or_default()),
            outstanding: None,
            writer_gone: false,
        }
    }

    pub async fn run(mut self, mut orders: mpsc::Receiver<Order>) -> Result<Object, Fault> {
        while self.kept.start.offset == 0 && self.kept.len() <= Writer::SMALL {
            match orders.recv().await {
                Some(Order::Data(data)) => self.kept.push(data),
                Some(Order::Finish) => return self.put().await,
                None => return Err(dropped()),
                sync => {
                    self.outstanding = sync;
                    break;
                }
            }
        }
        if self.outlives_writer && self.kept.start.offset == 0 {
            // The progress of an upload that this one replaces must not be taken for its own.
            self.chunks.abort_write(&self.key, &self.id).await?;
        }
        let outcome = self.stream(&mut orders).await;
        if let Err(fault) = &outcome {
            let may_return = self.outlives_writer && (self.writer_gone || fault.is_transient());
            // A superseded upload's id is another attempt's now.
            if !may_return && fault.reason != Reason::Superseded {
                let once = self.chunks.patience(Duration::ZERO);
                let _ =
                    tokio::time::timeout(SOUND_CALL, once.abort_write(&self.key, self.id)).await;
            }
        }
        outcome
    }

    async fn put(self) -> Result<Object, Fault> {
        let mut pieces: Vec<_> = self.kept.pieces.into_iter().map(|(data, _)| data).collect();
        let data = match pieces.len() {
            1 => pieces.remove(0),
            _ => pieces.concat().into(),
        };
        let (crc32c, options) = (Some(self.kept.end.crc32c), Some(self.options));
        let upload_id = self.id;
        let put = request!(
            self.chunks,
            self.key,
            PutRequest {
                data,
                crc32c,
                options,
                upload_id
            }
        );
        self.chunks.send_put(put).await
    }

    async fn stream(&mut self, orders: &mut mpsc::Receiver<Order>) -> Result<Object, Fault> {
        let mut retry = Retry::new(self.chunks.patience);
        loop {
            let (from, began) = (self.kept.start, Instant::now());
            let fault = match self.call(orders).await {
                Err(fault) if !self.writer_gone => fault,
                outcome => return outcome,
            };
            if self.kept.start != from || began.elapsed() >= SOUND_CALL {
                retry.reset();
            }
            // The broken call's last checkpoint can land between a query and the next call.
            let may_have_moved = fault.reason == Reason::PreconditionFailed && from.offset > 0;
            if !may_have_moved {
                retry.after(fault.clone()).await?;
            }
            let before = self.kept.start;
            let state = self.chunks.query_write(&self.key, &self.id).await?;
            let state = state.unwrap_or_default();
            let finishing = matches!(self.outstanding, Some(Order::Finish));
            let found = match (state.object, state.durable) {
                (Some(object), end) if finishing && end == Some(self.kept.end) => {
                    return Ok(object);
                }
                (None, Some(durable)) => self.kept.release(durable),
                _ => false,
            };
            if self.kept.start != before {
                retry.reset();
            } else if may_have_moved {
                return Err(fault);
            } else if !found && before.offset > 0 {
                return Err(lost());
            }
        }
    }

    /// One Write call.
    async fn call(&mut self, orders: &mut mpsc::Receiver<Order>) -> Result<Object, Fault> {
        let (steps, requests) = mpsc::channel(2);
        let mut client = self.chunks.connection.chunkstore();
        let mut reply = std::pin::pin!(client.write(ReceiverStream::new(requests)));
        let reply = tokio::select! {
            biased;
            reply = &mut reply => reply,
            fed = self.feed(orders, steps) => {
                fed?;
                reply.await
            }
        };
        present(reply?.into_inner().object)
    }

    /// Sends the call's messages. May be dropped at any await.
    async fn feed(
        &mut self,
        orders: &mut mpsc::Receiver<Order>,
        steps: mpsc::Sender<WriteRequest>,
    ) -> Result<(), Fault> {
        let mut out = Outbox::new(steps);
        let (options, resume) = (Some(self.options.clone()), Some(self.kept.start));
        let upload_id = self.id.clone();
        let header = request!(
            self.chunks,
            self.key,
            WriteHeader {
                options,
                upload_id,
                resume
            }
        );
        out.send(Step::Header(header)).await;
        for index in 0..self.kept.pieces.len() {
            out.send_data(self.kept.pieces[index].0.clone()).await;
        }
        loop {
            match self.outstanding {
                Some(Order::Finish) => {
                    let (size, crc32c) = (Some(self.kept.end.offset), Some(self.kept.end.crc32c));
                    out.send(Step::Finish(Finish { size, crc32c })).await;
                    return Ok(());
                }
                Some(_) => {
                    out.send(Step::Flush(Flush {})).await;
                    self.await_durable(&out.steps, |kept, chunk_size| kept < chunk_size)
                        .await?;
                    if let Some(Order::Sync(reply)) = self.outstanding.take() {
                        let _ = reply.send(self.kept.start.offset);
                    }
                }
                None if self.kept.len() >= MOST_KEPT_BYTES => {
                    self.await_durable(&out.steps, |kept, _| kept < MOST_KEPT_BYTES)
                        .await?;
                }
                None => match orders.recv().await {
                    Some(Order::Data(data)) => {
                        self.kept.push(data.clone());
                        out.send_data(data).await;
                    }
                    None => {
                        self.writer_gone = true;
                        return Ok(());
                    }
                    order => self.outstanding = order,
                },
            }
        }
    }

    /// Asks the server how far it is, until `enough` holds of the bytes kept and the chunk size.
    async fn await_durable(
        &mut self,
        steps: &mpsc::Sender<WriteRequest>,
        enough: fn(u64, u64) -> bool,
    ) -> Result<(), Fault> {
        let once = self.chunks.clone().patience(Duration::ZERO);
        let mut backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(100));
        loop {
            // If uploads take all of a connection's streams, only giving this one up lets a query in.
            let query = timeout(SOUND_CALL, once.query_write(&self.key, &self.id)).await;
            let state = query.map_err(|_| {
                Fault::new(
                    Reason::Overloaded,
                    "the server does not say how far the upload is",
                )
            })??;
            match state.filter(|state| state.object.is_none()) {
                Some(state) if state.durable.is_some_and(|at| self.kept.release(at)) => {
                    if enough(self.kept.len(), state.chunk_size.into()) {
                        return Ok(());
                    }
                }
                // Either the server has not come to the header yet, or the upload is no longer this
                // call's. In that case a flush makes the call fail.
                _ => {
                    let step = Some(Step::Flush(Flush {}));
                    let _ = steps.try_send(WriteRequest { step });
                }
            }
            backoff.wait().await;
        }
    }
}

fn dropped() -> Fault {
    Fault::new(Reason::UnfinishedStream, "the upload was stopped")
}

fn lost() -> Fault {
    let message = "the upload was taken over or aborted, or it expired; start it again";
    Fault::new(Reason::Superseded, message)
}
