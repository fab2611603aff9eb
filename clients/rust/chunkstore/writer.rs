//! The caller's end of an upload.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use futures::{FutureExt, future::poll_fn};
use tokio::{
    io::AsyncWrite,
    sync::{mpsc, oneshot},
    task::JoinHandle,
};
use tokio_util::sync::PollSender;

use super::{
    Object,
    upload::{LARGE_MESSAGE, Order, Upload},
};
use crate::base::{Fault, joined};

/// Nothing is visible until [`Writer::finish`], or `AsyncWrite`'s `shutdown`, succeeds.
///
/// Up to about 64 MiB that the server has not yet made durable is kept, to be sent again if the
/// connection breaks. `AsyncWrite`'s `flush` only sends what is buffered; [`Writer::sync`] waits
/// for the disk. As `AsyncWrite`, its errors hold a [`Fault`].
pub struct Writer {
    orders: PollSender<Order>,
    buffer: BytesMut,
    upload: JoinHandle<Result<Object, Fault>>,
    outcome: Option<Result<Object, Fault>>,
}

impl Writer {
    /// An object of up to this many bytes is sent as one Put.
    pub const SMALL: u64 = 1 << 20;

    pub(super) fn start(upload: Upload) -> Self {
        let (orders, queue) = mpsc::channel(4);
        Self {
            orders: PollSender::new(orders),
            buffer: BytesMut::new(),
            upload: tokio::spawn(upload.run(queue)),
            outcome: None,
        }
    }

    /// Writes `data` without copying it.
    pub async fn send(&mut self, mut data: Bytes) -> Result<(), Fault> {
        while !data.is_empty() {
            poll_fn(|context| self.poll_ready(context)).await?;
            self.order(Order::Data(data.split_to(data.len().min(LARGE_MESSAGE))));
        }
        Ok(())
    }

    /// Makes the full chunks so far durable, and returns the offset of their end.
    pub async fn sync(&mut self) -> Result<u64, Fault> {
        let (reply, durable) = oneshot::channel();
        poll_fn(|context| self.poll_ready(context)).await?;
        self.order(Order::Sync(reply));
        match durable.await {
            Ok(offset) => Ok(offset),
            Err(_) => Err(poll_fn(|context| self.poll_failure(context)).await),
        }
    }

    /// Commits. On success the object is on disk, with the size and checksum of what was written.
    pub async fn finish(mut self) -> Result<Object, Fault> {
        poll_fn(|context| self.poll_finish(context)).await
    }

    /// Does what dropping does, and waits until the server has heard.
    pub async fn stop(mut self) {
        self.orders.abort_send();
        self.orders.close();
        let _ = poll_fn(|context| self.poll_outcome(context)).await;
    }

    /// Sends what is buffered, and then makes room for one more order.
    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        loop {
            if ready!(self.orders.poll_reserve(context)).is_err() {
                return self.poll_failure(context).map(Err);
            }
            if self.buffer.is_empty() {
                return Poll::Ready(Ok(()));
            }
            let data = self.buffer.split().freeze();
            self.order(Order::Data(data));
        }
    }

    /// If the upload has ended meanwhile, the next call finds out why.
    fn order(&mut self, order: Order) {
        let _ = self.orders.send_item(order);
    }

    fn poll_finish(&mut self, context: &mut Context<'_>) -> Poll<Result<Object, Fault>> {
        if !self.orders.is_closed() {
            ready!(self.poll_ready(context))?;
            self.order(Order::Finish);
            self.orders.close();
        }
        self.poll_outcome(context)
    }

    fn poll_failure(&mut self, context: &mut Context<'_>) -> Poll<Fault> {
        let finished = || Fault::bad_request("the object is committed, and takes no more data");
        let outcome = ready!(self.poll_outcome(context));
        Poll::Ready(outcome.err().unwrap_or_else(finished))
    }

    fn poll_outcome(&mut self, context: &mut Context<'_>) -> Poll<Result<Object, Fault>> {
        if let Some(outcome) = &self.outcome {
            return Poll::Ready(outcome.clone());
        }
        let outcome = joined(ready!(self.upload.poll_unpin(context))).flatten();
        Poll::Ready(self.outcome.insert(outcome).clone())
    }
}

impl AsyncWrite for Writer {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.buffer.len() >= LARGE_MESSAGE || self.orders.is_closed() {
            ready!(self.poll_ready(context)).map_err(io::Error::other)?;
        }
        let len = bytes.len().min(LARGE_MESSAGE - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..len]);
        Poll::Ready(Ok(len))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.buffer.is_empty() {
            return Poll::Ready(Ok(()));
        }
        self.poll_ready(context).map_err(io::Error::other)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let finished = ready!(self.poll_finish(context));
        Poll::Ready(finished.map(drop).map_err(io::Error::other))
    }
}
