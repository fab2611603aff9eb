//! A key's result as it is stored: a tag, the round, a time to live if the tag says so, then the key
//! and the value, each after its length. A failure's value is its sentence.
//!
//! A structure's value is a row of items, each after its length: field and value in a hash, member
//! and score in a sorted set, and id, field and value in a stream.

use crate::proto::kvsweep::v1::FailureReason;

const MISSING: u8 = 16;
const FAILED: u8 = 32;
const HAS_TTL: u8 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    String,
    Hash,
    List,
    Set,
    Zset,
    Stream,
}

impl Kind {
    /// In the order of their stored numbers.
    pub const ALL: [Self; 6] = [
        Self::String,
        Self::Hash,
        Self::List,
        Self::Set,
        Self::Zset,
        Self::Stream,
    ];

    /// As TYPE says it.
    pub fn name(self) -> &'static str {
        ["string", "hash", "list", "set", "zset", "stream"][self as usize]
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|kind| kind.name().as_bytes() == name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Found(Kind),
    Missing,
    Failed(FailureReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub status: Status,
    pub round: u32,
    pub ttl_ms: Option<i64>,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

/// One element of a structure. What its kind does not have is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Element<'a> {
    pub id: &'a [u8],
    pub field: &'a [u8],
    pub value: &'a [u8],
    pub score: &'a [u8],
}

impl<'a> Record<'a> {
    /// Returns where the value begins. It can be extended in place, and then given to [`close`].
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) -> usize {
        let tag = match self.status {
            Status::Found(kind) => kind as u8,
            Status::Missing => MISSING,
            Status::Failed(reason) => FAILED + reason as u8,
        };
        out.push(tag | self.ttl_ms.map_or(0, |_| HAS_TTL));
        out.extend_from_slice(&self.round.to_le_bytes());
        if let Some(ttl) = self.ttl_ms {
            out.extend_from_slice(&ttl.to_le_bytes());
        }
        put_item(out, self.key);
        put_item(out, self.value);
        out.len() - self.value.len()
    }

    /// The records in a frame, whose checksum vouches for their layout.
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let [tag] = take(&mut bytes)?;
            let status = match tag & !HAS_TTL {
                MISSING => Status::Missing,
                failed @ FAILED.. => Status::Failed(i32::from(failed - FAILED).try_into().ok()?),
                kind => Status::Found(*Kind::ALL.get(usize::from(kind))?),
            };
            Some(Self {
                status,
                round: u32::from_le_bytes(take(&mut bytes)?),
                ttl_ms: if tag & HAS_TTL == 0 {
                    None
                } else {
                    Some(i64::from_le_bytes(take(&mut bytes)?))
                },
                key: take_item(&mut bytes)?,
                value: take_item(&mut bytes)?,
            })
        })
    }

    pub fn elements(&self, kind: Kind) -> impl Iterator<Item = Element<'a>> + use<'a> {
        let mut bytes = self.value;
        std::iter::from_fn(move || {
            let mut item_if = |present: bool| {
                if present {
                    take_item(&mut bytes)
                } else {
                    Some(&[][..])
                }
            };
            Some(Element {
                id: item_if(kind == Kind::Stream)?,
                field: item_if(matches!(kind, Kind::Hash | Kind::Stream))?,
                value: item_if(true)?,
                score: item_if(kind == Kind::Zset)?,
            })
        })
    }
}

/// Sets the length of the value or item that began at `start` and runs to the end of `out`.
#[inline]
pub fn close(out: &mut [u8], start: usize) {
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_le_bytes());
}

#[inline]
pub fn put_item(out: &mut Vec<u8>, item: &[u8]) {
    out.extend_from_slice(&(item.len() as u32).to_le_bytes());
    out.extend_from_slice(item);
}

#[inline]
pub fn take_item<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(take(bytes)?);
    bytes.split_off(..length as usize)
}

#[inline]
pub fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (head, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*head)
}
