//! Undoes a request's compression before tonic sees it, so that each message is judged by its real
//! size. A kilobyte of zstd can hold sixteen megabytes.

use std::io::{self, Read};

use bytes::{Buf, Bytes, BytesMut};
use futures::Stream;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tonic::{Status, body::Body};

use super::intake::PREFIX;
use crate::base::{Fault, Reason};

#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Gzip,
    Zstd,
}

impl Encoding {
    /// Takes the header away, if it names one of ours. tonic refuses any other.
    pub fn take_from(headers: &mut HeaderMap) -> Option<Self> {
        let encoding = match headers.get("grpc-encoding")?.as_bytes() {
            b"gzip" => Self::Gzip,
            b"zstd" => Self::Zstd,
            _ => return None,
        };
        headers.remove("grpc-encoding");
        Some(encoding)
    }

    /// The same messages, plain. One that is over `largest` is cut just past it.
    pub fn inflate(self, body: Body, largest: usize) -> Body {
        Body::new(StreamBody::new(self.messages(body, largest)))
    }

    fn messages(
        self,
        mut body: Body,
        largest: usize,
    ) -> impl Stream<Item = Result<Frame<Bytes>, Status>> {
        async_stream::try_stream! {
            let mut buffer = BytesMut::new();
            while let Some(frame) = body.frame().await {
                buffer.extend_from_slice(&frame?.into_data().unwrap_or_default());
                while let Some(message) = split_message(&mut buffer) {
                    let plain = self.plain(message, largest).map_err(|error| {
                        Fault::new(Reason::BadInput, format!("a message cannot be decompressed: {error}"))
                    });
                    yield Frame::data(plain?);
                }
            }
            // tonic reports a message that was cut short.
            yield Frame::data(buffer.freeze());
        }
    }

    fn plain(self, message: Bytes, largest: usize) -> io::Result<Bytes> {
        if message[0] == 0 {
            return Ok(message);
        }
        let packed = &message[PREFIX..];
        let decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(packed)?),
        };
        let mut plain = vec![0; PREFIX];
        let length = decoder.take(largest as u64 + 1).read_to_end(&mut plain)?;
        plain[1..PREFIX].copy_from_slice(&(length as u32).to_be_bytes());
        Ok(plain.into())
    }
}

fn split_message(buffer: &mut BytesMut) -> Option<Bytes> {
    let end = PREFIX + buffer.get(1..PREFIX)?.get_u32() as usize;
    (buffer.len() >= end).then(|| buffer.split_to(end).freeze())
}
