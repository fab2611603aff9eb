//! Reads the reply to each kind of command. A value goes straight into the results' buffer, and is
//! taken out again unless it turns out whole.

use redis::Value;

use super::verdict::Reply;
use crate::kvsweep::{
    source::link::{Broken, Head, Link},
    store::{
        queue::Step,
        record::{self, Kind, Record},
    },
};

const LONGEST_ID: usize = 64;

/// Reads the reply to `step`, or one item of the reply to an MGET. If it is a value of at most
/// `limit` bytes, `record` is written to `out` with it.
pub async fn read(
    link: &mut Link,
    step: Step,
    record: Record<'_>,
    limit: usize,
    out: &mut Vec<u8>,
) -> Result<Reply, Broken> {
    let before = out.len();
    let reply = match step {
        Step::Type => return read_type(link).await,
        Step::StreamLength => read_stream_length(link)
            .await
            .inspect(|_| _ = record.write(out)),
        Step::Many => read_value(link, Kind::String, record, limit, out).await,
        Step::Read(kind) => read_value(link, kind, record, limit, out).await,
    };
    if !matches!(reply, Ok(Reply::Value)) {
        out.truncate(before);
    }
    reply
}

pub async fn read_type(link: &mut Link) -> Result<Reply, Broken> {
    Ok(match link.head().await? {
        Head::Status(b"none") | Head::Nil => Reply::Nil,
        Head::Status(name) => {
            Kind::named(name).map_or_else(|| Reply::UnknownType(name.into()), Reply::Type)
        }
        Head::Error(error) => Reply::Error(error.into()),
        _ => return Err(Broken::Garbled),
    })
}

/// The milliseconds that a key has to live, or -1 for ever. Otherwise what was said instead.
pub async fn read_ttl(link: &mut Link) -> Result<Result<i64, Reply>, Broken> {
    Ok(match link.head().await? {
        Head::Integer(ttl @ -1..) => Ok(ttl),
        Head::Integer(_) | Head::Nil => Err(Reply::Torn),
        Head::Error(error) => Err(Reply::Error(error.into())),
        _ => return Err(Broken::Garbled),
    })
}

/// XRANGE says the same of an empty stream as of none. XINFO tells them apart.
async fn read_stream_length(link: &mut Link) -> Result<Reply, Broken> {
    Ok(match link.value().await? {
        Value::ServerError(error) if error.details() == Some("no such key") => Reply::Nil,
        Value::ServerError(error) => Reply::Error(
            format!("{} {}", error.code(), error.details().unwrap_or_default()).into_bytes(),
        ),
        Value::Array(facts) => {
            let no_entries = [Value::BulkString(b"length".into()), Value::Int(0)];
            if facts.chunks(2).any(|fact| fact == no_entries) {
                Reply::Value
            } else {
                Reply::Type(Kind::Stream)
            }
        }
        _ => Reply::Nil,
    })
}

async fn read_value(
    link: &mut Link,
    kind: Kind,
    record: Record<'_>,
    limit: usize,
    out: &mut Vec<u8>,
) -> Result<Reply, Broken> {
    let head = link.head().await?;
    let start = record.write(out);
    let mut value = Contents {
        out,
        room: Some(limit),
        torn: false,
    };
    match (head, kind) {
        (Head::Error(error), _) => return Ok(Reply::Error(error.into())),
        (Head::Nil | Head::Array(0), _) => return Ok(Reply::Nil),
        (Head::Bulk(length), Kind::String) => link.bulk(length, value.claim(length)).await?,
        (Head::Array(items), Kind::List | Kind::Set) => value.items(link, items).await?,
        (Head::Array(items), Kind::Hash | Kind::Zset) if items % 2 == 0 => {
            value.items(link, items).await?
        }
        (Head::Array(entries), Kind::Stream) => value.entries(link, entries).await?,
        _ => return Err(Broken::Garbled),
    }
    Ok(match value {
        Contents { room: None, .. } => Reply::TooLarge,
        Contents { torn: true, .. } => Reply::Torn,
        Contents { out, .. } => {
            record::close(out, start);
            Reply::Value
        }
    })
}

struct Contents<'a> {
    out: &'a mut Vec<u8>,
    /// `None` once the value is over its limit. The rest of it is then read and dropped.
    room: Option<usize>,
    /// Part of it was nil.
    torn: bool,
}

impl Contents<'_> {
    fn claim(&mut self, bytes: usize) -> Option<&mut Vec<u8>> {
        self.room = self.room?.checked_sub(bytes);
        self.room.map(|_| &mut *self.out)
    }

    fn put(&mut self, item: &[u8]) {
        if let Some(out) = self.claim(4 + item.len()) {
            record::put_item(out, item);
        }
    }

    async fn items(&mut self, link: &mut Link, count: usize) -> Result<(), Broken> {
        for _ in 0..count {
            if let Some(item) = link.ready_bulk() {
                self.put(item);
                continue;
            }
            match link.head().await? {
                Head::Bulk(length) => {
                    let mut out = self.claim(4 + length);
                    out.iter_mut()
                        .for_each(|out| out.extend((length as u32).to_le_bytes()));
                    link.bulk(length, out).await?;
                }
                Head::Nil => self.torn = true,
                _ => return Err(Broken::Garbled),
            }
        }
        Ok(())
    }

    /// Each entry of a stream is its id, then its fields and values.
    async fn entries(&mut self, link: &mut Link, count: usize) -> Result<(), Broken> {
        let mut id = Vec::new();
        for _ in 0..count {
            let Head::Array(2) = link.head().await? else {
                return Err(Broken::Garbled);
            };
            let Head::Bulk(length @ ..=LONGEST_ID) = link.head().await? else {
                return Err(Broken::Garbled);
            };
            id.clear();
            link.bulk(length, Some(&mut id)).await?;
            let items = match link.head().await? {
                Head::Array(items) if items % 2 == 0 => items,
                _ => return Err(Broken::Garbled),
            };
            for _ in 0..items / 2 {
                self.put(&id);
                self.items(link, 2).await?;
            }
        }
        Ok(())
    }
}
