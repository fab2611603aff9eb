//! One pipelined connection. Replies are read only when they are wanted, and in order.
//!
//! The redis crate packs and parses the commands that steer a sweep. Keys and values take a shorter way,
//! from the socket's buffer straight into the results, so that a value costs no allocation, an oversized
//! one is never held, and a time-out measures silence rather than size.
//!
//! After any [`Broken`] the link must be dropped: a late reply would be taken for the next key's.

use std::{
    fmt,
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use redis::{Cmd, Value};
use tokio::io::{AsyncRead, AsyncWrite};

const READ_SIZE: usize = 64 << 10;
const LONGEST_LINE: usize = 64 << 10;
/// For a reply that is parsed whole, such as a page of a scan.
const LARGEST_VALUE: usize = 1 << 30;

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

#[derive(Debug)]
pub enum Broken {
    Closed,
    Silent(Duration),
    Garbled,
    Io(io::Error),
}

impl fmt::Display for Broken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed => f.write_str("closed the connection"),
            Self::Silent(time) => write!(
                f,
                "did not answer within {}",
                humantime::format_duration(*time)
            ),
            Self::Garbled => f.write_str("answered outside the Redis protocol"),
            Self::Io(error) => write!(f, "broke the connection: {error}"),
        }
    }
}

/// The first line of a RESP2 reply.
#[derive(Debug, PartialEq, Eq)]
pub enum Head<'a> {
    Status(&'a [u8]),
    Error(&'a [u8]),
    Integer(i64),
    Nil,
    /// So many bytes follow.
    Bulk(usize),
    /// So many replies follow.
    Array(usize),
}

pub struct Link {
    stream: Box<dyn Stream>,
    patience: Duration,
    outbox: Vec<u8>,
    sent: usize,
    inbox: Vec<u8>,
    consumed: usize,
    /// Bytes that have been dropped from the front of `inbox`.
    dropped: usize,
    /// The shortest seen.
    pub round_trip: Duration,
}

impl Link {
    pub fn new(stream: Box<dyn Stream>, patience: Duration) -> Self {
        Self {
            stream,
            patience,
            outbox: Vec::new(),
            sent: 0,
            inbox: Vec::new(),
            consumed: 0,
            dropped: 0,
            round_trip: Duration::MAX,
        }
    }

    /// Queues a command's start. That many calls of [`Link::put_argument`] must follow.
    #[inline]
    pub fn put_count(&mut self, arguments: usize) {
        self.put_line(b'*', arguments);
    }

    #[inline]
    pub fn put_argument(&mut self, argument: &[u8]) {
        self.put_line(b'$', argument.len());
        self.outbox.extend_from_slice(argument);
        self.outbox.extend_from_slice(b"\r\n");
    }

    pub fn put(&mut self, command: &Cmd) {
        command.write_packed_command(&mut self.outbox);
    }

    /// Sends what the socket takes without waiting. The rest goes, and errors show, while replies are read.
    pub async fn send(&mut self) {
        let _ = poll_fn(|context| Poll::Ready(self.poll_send(context))).await;
    }

    /// Asks and waits. Nothing else may be in flight.
    pub async fn query(&mut self, command: &Cmd) -> Result<Value, Broken> {
        let asked = Instant::now();
        self.put(command);
        let value = self.value().await?;
        self.round_trip = self.round_trip.min(asked.elapsed());
        Ok(value)
    }

    /// The next reply, whole. An error reply is a [`Value::ServerError`].
    pub async fn value(&mut self) -> Result<Value, Broken> {
        let (mut length, mut parts) = (0, 1usize);
        while parts > 0 {
            let line = self.line_after(length).await?;
            let start = self.consumed + length;
            length += line + 2;
            parts -= 1;
            match parse_head(&self.inbox[start..start + line])? {
                Head::Bulk(bytes) => length += bytes + 2,
                Head::Array(more) => parts += more,
                _ => {}
            }
            if length > LARGEST_VALUE {
                return Err(Broken::Garbled);
            }
            while self.unread().len() < length {
                self.fill().await?;
            }
        }
        let value = redis::parse_redis_value(&self.unread()[..length]);
        self.consumed += length;
        value.map_err(|_| Broken::Garbled)
    }

    #[inline]
    pub async fn head(&mut self) -> Result<Head<'_>, Broken> {
        let line = match line_length(self.unread()) {
            Some(line) => line,
            None => self.line_after(0).await?,
        };
        let start = self.consumed;
        self.consumed += line + 2;
        parse_head(&self.inbox[start..start + line])
    }

    /// The next reply, if it is a string that has arrived whole.
    #[inline]
    pub fn ready_bulk(&mut self) -> Option<&[u8]> {
        let unread = &self.inbox[self.consumed..];
        let line = line_length(unread)?;
        let Ok(Head::Bulk(length)) = parse_head(&unread[..line]) else {
            return None;
        };
        let value = unread
            .get(line + 2..line + length + 4)?
            .strip_suffix(b"\r\n")?;
        self.consumed += line + length + 4;
        Some(value)
    }

    /// Reads the bytes that a [`Head::Bulk`] announced into `out`, or drops them.
    pub async fn bulk(
        &mut self,
        mut length: usize,
        mut out: Option<&mut Vec<u8>>,
    ) -> Result<(), Broken> {
        if let Some(out) = &mut out {
            out.reserve(length);
        }
        loop {
            let piece = &self.inbox[self.consumed..];
            let piece = &piece[..length.min(piece.len())];
            if let Some(out) = &mut out {
                out.extend_from_slice(piece);
            }
            self.consumed += piece.len();
            length -= piece.len();
            if length == 0 && self.unread().len() >= 2 {
                break;
            }
            self.fill().await?;
        }
        if !self.unread().starts_with(b"\r\n") {
            return Err(Broken::Garbled);
        }
        self.consumed += 2;
        Ok(())
    }

    /// How many bytes of commands wait to be sent.
    pub fn queued(&self) -> usize {
        self.outbox.len() - self.sent
    }

    /// How many bytes of replies have been taken.
    pub fn received(&self) -> usize {
        self.dropped + self.consumed
    }

    #[inline]
    fn unread(&self) -> &[u8] {
        &self.inbox[self.consumed..]
    }

    #[inline]
    fn put_line(&mut self, tag: u8, number: usize) {
        self.outbox.push(tag);
        // A loop beats a copy for the one or two digits that are usual.
        itoa::Buffer::new()
            .format(number)
            .bytes()
            .for_each(|digit| self.outbox.push(digit));
        self.outbox.extend_from_slice(b"\r\n");
    }

    /// Waits for the line that begins `skip` unread bytes on, and returns its length.
    async fn line_after(&mut self, skip: usize) -> Result<usize, Broken> {
        loop {
            let unread = &self.unread()[skip..];
            match line_length(unread) {
                Some(line) => return Ok(line),
                None if unread.len() > LONGEST_LINE => return Err(Broken::Garbled),
                None => self.fill().await?,
            }
        }
    }

    async fn fill(&mut self) -> Result<(), Broken> {
        self.inbox.drain(..self.consumed);
        self.dropped += std::mem::take(&mut self.consumed);
        self.inbox.reserve(READ_SIZE);
        let patience = self.patience;
        let read = poll_fn(|context| {
            // If the peer has gone, what it last said is worth more than the failure to write.
            let _ = self.poll_send(context);
            tokio_util::io::poll_read_buf(Pin::new(&mut self.stream), context, &mut self.inbox)
        });
        match tokio::time::timeout(patience, read).await {
            Err(_) => Err(Broken::Silent(patience)),
            Ok(Ok(0)) => Err(Broken::Closed),
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => Err(Broken::Io(error)),
        }
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent < self.outbox.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.outbox[self.sent..]))
            {
                Ok(0) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.sent += written?,
            }
        }
        self.outbox.clear();
        self.sent = 0;
        Pin::new(&mut self.stream).poll_flush(context)
    }
}

#[inline]
fn line_length(bytes: &[u8]) -> Option<usize> {
    bytes.array_windows().position(|pair| pair == b"\r\n")
}

#[inline]
fn parse_head(line: &[u8]) -> Result<Head<'_>, Broken> {
    let size = |digits: &[u8]| {
        let valid = (1..=10).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
        valid.then(|| {
            digits
                .iter()
                .fold(0, |size, digit| size * 10 + usize::from(digit - b'0'))
        })
    };
    let head = match line {
        b"$-1" | b"*-1" => Some(Head::Nil),
        [b'$', digits @ ..] => size(digits).map(Head::Bulk),
        [b'*', digits @ ..] => size(digits).map(Head::Array),
        [b'+', text @ ..] => Some(Head::Status(text)),
        [b'-', text @ ..] => Some(Head::Error(text)),
        [b':', digits @ ..] => str::from_utf8(digits)
            .ok()
            .and_then(|text| text.parse().ok())
            .map(Head::Integer),
        _ => None,
    };
    head.ok_or(Broken::Garbled)
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    /// A link that gets `bytes` in pieces of `piece`, and is then closed.
    fn link(bytes: &'static [u8], piece: usize) -> Link {
        let (ours, mut theirs) = tokio::io::duplex(piece);
        tokio::spawn(async move { theirs.write_all(bytes).await });
        Link::new(Box::new(ours), Duration::from_secs(30))
    }

    #[tokio::test]
    async fn replies_are_the_same_wherever_the_stream_is_cut() {
        for piece in 1..20 {
            let mut link = link(
                b"*2\r\n$4\r\n\r\n\r\n\r\n$-1\r\n*2\r\n:-2\r\n*1\r\n$0\r\n\r\n-ERR no\r\n$5\r\nabc",
                piece,
            );
            assert_eq!(link.head().await.unwrap(), Head::Array(2));
            assert_eq!(link.head().await.unwrap(), Head::Bulk(4));
            let mut value = Vec::new();
            link.bulk(4, Some(&mut value)).await.unwrap();
            assert_eq!(value, b"\r\n\r\n");
            assert_eq!(link.head().await.unwrap(), Head::Nil);
            let nested = vec![
                Value::Int(-2),
                Value::Array(vec![Value::BulkString(Vec::new())]),
            ];
            assert_eq!(link.value().await.unwrap(), Value::Array(nested));
            assert_eq!(link.head().await.unwrap(), Head::Error(b"ERR no"));
            assert!(link.ready_bulk().is_none());
            assert!(matches!(link.value().await, Err(Broken::Closed)));
        }
    }

    #[tokio::test]
    async fn anything_but_the_protocol_breaks_the_link() {
        for bytes in [
            &b"HTTP/1.1 400\r\n"[..],
            b"$-2\r\n",
            b"$1\r\nabc\r\n",
            b"*99999999999999999999\r\n",
            b"\r\n",
        ] {
            assert!(
                matches!(link(bytes, 64).value().await, Err(Broken::Garbled)),
                "{bytes:?}"
            );
        }
    }
}
