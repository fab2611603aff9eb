//! Reads one generation of an object, across broken connections.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use async_stream::try_stream;
use bytes::Bytes;
use futures::{StreamExt, future::poll_fn, stream::BoxStream};
use tokio::io::{AsyncRead, ReadBuf};
use tonic::Streaming;

use super::{
    Chunks, Object, Position, Retry, altered_in_transit, call, crc32c, cut_short, request,
};
use crate::{
    base::{Fault, Reason},
    proto::chunkstore::v1::{GetRequest, ReadRequest, ReadResponse, read_response::Step},
};

/// The most that one Get returns.
const LARGEST_GET: u64 = 4_000_000;

/// The end comes only after every byte has arrived and matched the server's checksum. As
/// `AsyncRead`, its errors hold a [`Fault`].
pub struct Reader {
    object: Object,
    pieces: BoxStream<'static, Result<Bytes, Fault>>,
    unread: Bytes,
    /// Repeated from then on, so that a failure never looks like the end.
    failure: Option<Fault>,
}

impl Reader {
    pub(super) async fn open(
        chunks: Chunks,
        key: &[u8],
        offset: u64,
        length: Option<u64>,
    ) -> Result<Self, Fault> {
        let if_generation = String::new();
        let mut request = request!(
            chunks,
            key,
            ReadRequest {
                offset,
                length,
                if_generation
            }
        );
        let mut retry = Retry::new(chunks.patience);
        let (object, mut replies) = start(&chunks, &request, &mut retry).await?;
        request.if_generation.clone_from(&object.generation);
        let is_whole = offset == 0 && length.is_none_or(|length| length >= object.size);
        let whole = is_whole.then(|| Position::end_of(&object));

        let pieces = try_stream! {
            // A whole object is checked as one. A range is checked call by call.
            let mut received = Position::default();
            loop {
                match next_step(&mut replies).await {
                    Ok(Step::Data(data)) => {
                        received.advance(&data);
                        let len = data.len() as u64;
                        request.offset += len;
                        request.length = request.length.map(|left| left.saturating_sub(len));
                        retry.reset();
                        yield data;
                    }
                    Ok(Step::End(sent)) if received == whole.unwrap_or(sent) => break,
                    Ok(_) => Err(altered_in_transit())?,
                    Err(fault) => {
                        retry.after(fault).await?;
                        if whole.is_none() && received.offset > 0 {
                            confirm(&chunks, &request, received).await.map_err(gone)?;
                            received = Position::default();
                            retry.reset();
                        }
                        (_, replies) = start(&chunks, &request, &mut retry).await.map_err(gone)?;
                    }
                }
            }
        };
        Ok(Self {
            object,
            pieces: Box::pin(pieces),
            unread: Bytes::new(),
            failure: None,
        })
    }

    /// The whole object, even if only a range is being read.
    pub fn object(&self) -> &Object {
        &self.object
    }

    /// The next bytes, without copying them.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        poll_fn(|context| self.poll_fill(context)).await?;
        Ok(Some(std::mem::take(&mut self.unread)).filter(|piece| !piece.is_empty()))
    }

    /// Leaves `unread` empty only at the end.
    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        while self.unread.is_empty() && self.failure.is_none() {
            match ready!(self.pieces.poll_next_unpin(context)) {
                Some(Ok(piece)) => self.unread = piece,
                Some(Err(fault)) => self.failure = Some(fault),
                None => break,
            }
        }
        Poll::Ready(self.failure.clone().map_or(Ok(()), Err))
    }
}

impl AsyncRead for Reader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_fill(context)).map_err(io::Error::other)?;
        let len = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(len));
        Poll::Ready(Ok(()))
    }
}

async fn start(
    chunks: &Chunks,
    request: &ReadRequest,
    retry: &mut Retry,
) -> Result<(Object, Streaming<ReadResponse>), Fault> {
    loop {
        let opening = async {
            let mut client = chunks.connection.chunkstore();
            let mut replies = client.read(request.clone()).await?.into_inner();
            match next_step(&mut replies).await? {
                Step::Object(object) => Ok((object, replies)),
                _ => Err(altered_in_transit()),
            }
        };
        match opening.await {
            Err(fault) => retry.after(fault).await?,
            opened => return opened,
        }
    }
}

/// A broken call sends no checksum. So the bytes that it brought, which end where `rest` starts, are
/// fetched again in pieces that have one.
async fn confirm(chunks: &Chunks, rest: &ReadRequest, received: Position) -> Result<(), Fault> {
    let mut again = Position::default();
    while again.offset < received.offset {
        let left = received.offset - again.offset;
        let request = GetRequest {
            key: rest.key.clone(),
            key_raw: rest.key_raw.clone(),
            table: rest.table.clone(),
            family: rest.family.clone(),
            offset: rest.offset - left,
            length: Some(left.min(LARGEST_GET)),
            if_generation: rest.if_generation.clone(),
        };
        let reply = call!(chunks, get, request)?;
        if reply.data.is_empty() || crc32c(&reply.data) != reply.crc32c {
            return Err(altered_in_transit());
        }
        again.advance(&reply.data);
    }
    match again == received {
        true => Ok(()),
        false => Err(altered_in_transit()),
    }
}

async fn next_step(replies: &mut Streaming<ReadResponse>) -> Result<Step, Fault> {
    let reply = replies.message().await?;
    reply.and_then(|reply| reply.step).ok_or_else(cut_short)
}

fn gone(fault: Fault) -> Fault {
    match fault.reason {
        Reason::ObjectNotFound | Reason::PreconditionFailed => Fault::new(
            Reason::Superseded,
            "the object was replaced or deleted while the connection was down; read it again",
        ),
        _ => fault,
    }
}
