//! Thrift's unframed binary protocol, on asynchronous streams.
//!
//! A reply has no length in front, so it is decoded as it arrives, which the `thrift` crate could do
//! only by blocking a thread.

use std::io::{self, ErrorKind};

use bytes::{BufMut, Bytes};
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt};

const BOOL: u8 = 2;
const BYTE: u8 = 3;
const DOUBLE: u8 = 4;
const I16: u8 = 6;
const I32: u8 = 8;
const I64: u8 = 10;
const BINARY: u8 = 11;
const STRUCT: u8 = 12;
const MAP: u8 = 13;
const SET: u8 = 14;
const LIST: u8 = 15;

const CALL: u32 = 0x8001_0001;
const REPLY: u32 = 0x8001_0002;
const EXCEPTION: u32 = 0x8001_0003;

/// The most memory that one reply may take.
const BUDGET: usize = 256 << 20;
const DEEPEST: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Bool(bool),
    I32(i32),
    I64(i64),
    Binary(Bytes),
    Struct(Vec<(i16, Value)>),
    /// Every list that we send holds structs.
    List(Vec<Value>),
}

pub fn binary(bytes: impl AsRef<[u8]>) -> Value {
    Value::Binary(Bytes::copy_from_slice(bytes.as_ref()))
}

pub fn fields(fields: impl IntoIterator<Item = (i16, Value)>) -> Value {
    Value::Struct(fields.into_iter().collect())
}

pub fn list(items: impl IntoIterator<Item = Value>) -> Value {
    Value::List(items.into_iter().collect())
}

impl Value {
    pub fn field(&self, id: i16) -> Option<&Value> {
        let Self::Struct(fields) = self else {
            return None;
        };
        fields
            .iter()
            .find_map(|(given, value)| (*given == id).then_some(value))
    }

    pub fn bytes(&self, id: i16) -> Option<Bytes> {
        match self.field(id)? {
            Self::Binary(bytes) => Some(bytes.clone()),
            _ => None,
        }
    }

    pub fn items(&self, id: i16) -> Option<&[Value]> {
        match self.field(id)? {
            Self::List(items) => Some(items),
            _ => None,
        }
    }

    fn kind(&self) -> u8 {
        match self {
            Self::Bool(_) => BOOL,
            Self::I32(_) => I32,
            Self::I64(_) => I64,
            Self::Binary(_) => BINARY,
            Self::Struct(_) => STRUCT,
            Self::List(_) => LIST,
        }
    }

    fn write(&self, message: &mut Message) {
        match self {
            Self::Bool(value) => message.open.put_u8((*value).into()),
            Self::I32(value) => message.open.put_i32(*value),
            Self::I64(value) => message.open.put_i64(*value),
            Self::Binary(bytes) => {
                message.open.put_u32(bytes.len() as u32);
                message.append(bytes);
            }
            Self::Struct(fields) => {
                for (id, value) in fields {
                    message.open.put_u8(value.kind());
                    message.open.put_i16(*id);
                    value.write(message);
                }
                message.open.put_u8(0);
            }
            Self::List(items) => {
                message.open.put_u8(STRUCT);
                message.open.put_u32(items.len() as u32);
                items.iter().for_each(|item| item.write(message));
            }
        }
    }
}

/// Encoded pieces, among which large values are not copied.
#[derive(Default)]
struct Message {
    closed: Vec<Bytes>,
    open: Vec<u8>,
}

impl Message {
    fn append(&mut self, bytes: &Bytes) {
        if bytes.len() < 64 << 10 {
            return self.open.extend_from_slice(bytes);
        }
        self.closed
            .extend([std::mem::take(&mut self.open).into(), bytes.clone()]);
    }
}

/// The bytes of a call. A connection carries one at a time, so they need no sequence number.
pub fn call(method: &str, arguments: &Value) -> Vec<Bytes> {
    let mut message = Message::default();
    message.open.put_u32(CALL);
    binary(method).write(&mut message);
    message.open.put_u32(0);
    arguments.write(&mut message);
    message.closed.push(message.open.into());
    message.closed
}

/// The method's result struct, or the server's complaint about the call itself.
pub async fn reply<R: AsyncRead + Unpin + Send>(
    input: &mut R,
) -> io::Result<Result<Value, String>> {
    let kind = input.read_u32().await?;
    if kind != REPLY && kind != EXCEPTION {
        return Err(malformed());
    }
    let mut budget = BUDGET;
    read(input, BINARY, 0, &mut budget).await?;
    input.read_u32().await?;
    let body = read(input, STRUCT, 0, &mut budget).await?;
    Ok(match kind {
        REPLY => Ok(body),
        _ => Err(String::from_utf8_lossy(&body.bytes(1).unwrap_or_default()).into_owned()),
    })
}

fn malformed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "its reply is not Thrift")
}

fn spend(budget: &mut usize, bytes: usize) -> io::Result<()> {
    let too_long = || io::Error::new(ErrorKind::InvalidData, "its reply is too long");
    *budget = budget.checked_sub(bytes).ok_or_else(too_long)?;
    Ok(())
}

/// Kinds that no field of ours has are read into the nearest kind that one does.
fn read<'a, R: AsyncRead + Unpin + Send>(
    input: &'a mut R,
    kind: u8,
    depth: usize,
    budget: &'a mut usize,
) -> BoxFuture<'a, io::Result<Value>> {
    Box::pin(async move {
        spend(budget, size_of::<(i16, Value)>())?;
        Ok(match kind {
            _ if depth > DEEPEST => return Err(malformed()),
            BOOL => Value::Bool(input.read_u8().await? != 0),
            BYTE => Value::I32(input.read_i8().await?.into()),
            I16 => Value::I32(input.read_i16().await?.into()),
            I32 => Value::I32(input.read_i32().await?),
            I64 | DOUBLE => Value::I64(input.read_i64().await?),
            BINARY => {
                let len = input.read_u32().await? as usize;
                spend(budget, len)?;
                let mut bytes = Vec::with_capacity(len).limit(len);
                while bytes.has_remaining_mut() {
                    if input.read_buf(&mut bytes).await? == 0 {
                        return Err(ErrorKind::UnexpectedEof.into());
                    }
                }
                Value::Binary(bytes.into_inner().into())
            }
            STRUCT => {
                let mut fields = Vec::new();
                while let kind @ 1.. = input.read_u8().await? {
                    let id = input.read_i16().await?;
                    fields.push((id, read(input, kind, depth + 1, budget).await?));
                }
                Value::Struct(fields)
            }
            LIST | SET | MAP => {
                let mut kinds = vec![0; if kind == MAP { 2 } else { 1 }];
                input.read_exact(&mut kinds).await?;
                let mut items = Vec::new();
                for index in 0..input.read_u32().await? as usize * kinds.len() {
                    items.push(read(input, kinds[index % kinds.len()], depth + 1, budget).await?);
                }
                Value::List(items)
            }
            _ => return Err(malformed()),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn message_reads_back_and_no_shorter_piece_of_it_does() {
        let inner = fields([
            (1, binary("ab")),
            (4, Value::I64(-1)),
            (5, Value::Bool(true)),
        ]);
        let value = fields([(0, list([inner.clone(), inner])), (2, Value::I32(7))]);
        let mut bytes = call("get", &value).concat();
        assert_eq!(bytes[..15], *b"\x80\x01\0\x01\0\0\0\x03get\0\0\0\0");
        bytes[3] = 2;
        assert_eq!(reply(&mut &bytes[..]).await.unwrap(), Ok(value));
        for len in 0..bytes.len() {
            assert!(reply(&mut &bytes[..len]).await.is_err());
        }
    }

    #[tokio::test]
    async fn other_protocols_endless_nesting_and_huge_lengths_are_refused() {
        let nested = [
            &b"\x80\x01\0\x02\0\0\0\0\0\0\0\0"[..],
            &b"\x0c\0\x01".repeat(9999),
        ]
        .concat();
        let huge = b"\x80\x01\0\x02\x10\0\0\0";
        for bytes in [&b"HTTP/1.1 400 Bad Request"[..], &nested, huge] {
            let error = reply(&mut &bytes[..]).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidData);
        }
    }
}
