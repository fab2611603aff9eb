//! ChunkStore, with checksums checked at both ends, and broken calls resumed.

mod checksum;
mod kept;
mod reader;
mod upload;
mod writer;

use std::time::Duration;

use async_stream::try_stream;
use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};

pub use self::{checksum::crc32c, reader::Reader, writer::Writer};
use super::{Connection, retry::Retry};
pub use crate::proto::chunkstore::v1::{
    Damage, Object, Position, QueryWriteResponse, VerifyResponse, WriteOptions,
};
use crate::{
    base::{Fault, Reason, text},
    proto::chunkstore::v1::{
        AbortWriteRequest, DeleteRequest, GetRequest, ListRequest, PutRequest, QueryWriteRequest,
        StatRequest, VerifyRequest,
    },
};

/// A request about `$key` in the family of `$chunks`, with the given further fields.
macro_rules! request {
    ($chunks:expr, $key:expr, $name:ident { $($fields:tt)* }) => {{
        let (key, key_raw) = $crate::base::text::to_fields($key.as_ref());
        $name {
            key,
            key_raw,
            table: $chunks.table.clone(),
            family: $chunks.family.clone(),
            $($fields)*
        }
    }};
}
use request;

/// Makes a unary call, again while it fails for a passing reason.
macro_rules! call {
    ($chunks:expr, $method:ident, $request:expr) => {{
        let mut retry = Retry::new($chunks.patience);
        loop {
            match $chunks
                .connection
                .chunkstore()
                .$method($request.clone())
                .await
            {
                Ok(reply) => break Ok(reply.into_inner()),
                Err(status) => match retry.after(status.into()).await {
                    Ok(()) => {}
                    Err(fault) => break Err(fault),
                },
            }
        }
    }};
}
use call;

/// What a listing finds under a key.
pub type Entry = Result<Object, Damage>;

/// One family of objects. Cheap to clone.
#[derive(Clone)]
pub struct Chunks {
    connection: Connection,
    table: String,
    family: String,
    patience: Duration,
}

impl Chunks {
    /// The default family of the default table.
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            table: String::new(),
            family: String::new(),
            patience: Duration::from_secs(60),
        }
    }

    pub fn family(mut self, table: impl Into<String>, family: impl Into<String>) -> Self {
        (self.table, self.family) = (table.into(), family.into());
        self
    }

    /// How long to keep trying a server that cannot be reached. The default is a minute.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// Stores an object in one message, which is limited to 16 MiB.
    pub async fn put(
        &self,
        key: impl AsRef<[u8]>,
        data: Bytes,
        options: WriteOptions,
    ) -> Result<Object, Fault> {
        let crc32c = Some(crc32c(&data));
        let (options, upload_id) = (Some(options), fresh_id());
        let request = request!(
            self,
            key,
            PutRequest {
                data,
                crc32c,
                options,
                upload_id
            }
        );
        self.send_put(request).await
    }

    async fn send_put(&self, request: PutRequest) -> Result<Object, Fault> {
        present(call!(self, put, request)?.object)
    }

    /// Reads a whole object, of any size, into memory.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<(Object, Bytes), Fault> {
        let (offset, length, if_generation) = (0, None, String::new());
        let request = request!(
            self,
            key,
            GetRequest {
                offset,
                length,
                if_generation
            }
        );
        match call!(self, get, request) {
            Ok(reply) if crc32c(&reply.data) != reply.crc32c => Err(altered_in_transit()),
            Ok(reply) => Ok((present(reply.object)?, reply.data)),
            Err(fault) if fault.reason == Reason::LimitExceeded => {
                let mut reader = self.read(key, 0, None).await?;
                let mut data = Vec::new();
                while let Some(piece) = reader.next().await? {
                    data.extend_from_slice(&piece);
                }
                Ok((reader.object().clone(), data.into()))
            }
            Err(fault) => Err(fault),
        }
    }

    /// Streams up to `length` bytes from `offset`.
    pub async fn read(
        &self,
        key: impl AsRef<[u8]>,
        offset: u64,
        length: Option<u64>,
    ) -> Result<Reader, Fault> {
        Reader::open(self.clone(), key.as_ref(), offset, length).await
    }

    /// Streams an object in. Dropped before [`Writer::finish`], the upload is aborted.
    pub fn writer(&self, key: impl AsRef<[u8]>, options: WriteOptions) -> Writer {
        let upload = upload::Upload::new(self, key.as_ref(), options, fresh_id(), None);
        Writer::start(upload)
    }

    /// Like [`Chunks::writer`], but an upload that is dropped or cannot reach the server is kept, for
    /// a later process to carry on. The data written must start at `from`: the default position, or
    /// one from [`Chunks::query_write`] whose checksum the caller has compared with its own data.
    pub fn resumable_writer(
        &self,
        key: impl AsRef<[u8]>,
        options: WriteOptions,
        upload_id: impl Into<String>,
        from: Position,
    ) -> Writer {
        let upload = upload::Upload::new(self, key.as_ref(), options, upload_id.into(), Some(from));
        Writer::start(upload)
    }

    /// How far an upload has got, if the server knows it.
    pub async fn query_write(
        &self,
        key: impl AsRef<[u8]>,
        upload_id: impl Into<String>,
    ) -> Result<Option<QueryWriteResponse>, Fault> {
        let request = request!(
            self,
            key,
            QueryWriteRequest {
                upload_id: upload_id.into()
            }
        );
        unless(Reason::UploadNotFound, call!(self, query_write, request))
    }

    pub async fn abort_write(
        &self,
        key: impl AsRef<[u8]>,
        upload_id: impl Into<String>,
    ) -> Result<(), Fault> {
        let request = request!(
            self,
            key,
            AbortWriteRequest {
                upload_id: upload_id.into()
            }
        );
        call!(self, abort_write, request).map(drop)
    }

    pub async fn stat(&self, key: impl AsRef<[u8]>) -> Result<Option<Object>, Fault> {
        let request = request!(self, key, StatRequest {});
        let reply = unless(Reason::ObjectNotFound, call!(self, stat, request))?;
        reply.map(|reply| present(reply.object)).transpose()
    }

    /// Every object whose key starts with `prefix`, in key order.
    pub fn list(&self, prefix: impl AsRef<[u8]>) -> BoxStream<'static, Result<Object, Fault>> {
        let sound = |entry: Result<Entry, Fault>| {
            entry?.map_err(|damage| Fault::new(Reason::DataDamaged, damage.message))
        };
        self.list_past_damage(prefix).map(sound).boxed()
    }

    /// Like [`Chunks::list`], but a key whose description cannot be read is reported, after the other
    /// keys of its page, and the listing goes on.
    pub fn list_past_damage(
        &self,
        prefix: impl AsRef<[u8]>,
    ) -> BoxStream<'static, Result<Entry, Fault>> {
        let chunks = self.clone();
        let (prefix, prefix_raw) = text::to_fields(prefix.as_ref());
        let mut request = ListRequest {
            prefix,
            prefix_raw,
            table: self.table.clone(),
            family: self.family.clone(),
            report_damage: true,
            ..Default::default()
        };
        Box::pin(try_stream! {
            loop {
                let page = call!(chunks, list, request)?;
                for object in page.objects {
                    yield Ok(object);
                }
                for damage in page.damaged {
                    yield Err(damage);
                }
                request.page_token = page.next_page_token;
                if request.page_token.is_empty() {
                    break;
                }
            }
        })
    }

    /// Returns whether there was an object to delete.
    pub async fn delete(
        &self,
        key: impl AsRef<[u8]>,
        if_generation: Option<&str>,
    ) -> Result<bool, Fault> {
        let if_generation = if_generation.unwrap_or_default().to_owned();
        let request = request!(self, key, DeleteRequest { if_generation });
        Ok(unless(Reason::ObjectNotFound, call!(self, delete, request))?.is_some())
    }

    /// Has the server read all its objects, in every table. The last report is `done`.
    pub fn verify(&self) -> BoxStream<'static, Result<VerifyResponse, Fault>> {
        let mut client = self.connection.chunkstore();
        Box::pin(try_stream! {
            let mut reports = client.verify(VerifyRequest {}).await?.into_inner();
            let mut done = false;
            while !done {
                let report = reports.next().await.ok_or_else(cut_short)??;
                done = report.done;
                yield report;
            }
        })
    }
}

impl Object {
    /// The key, from whichever field holds it.
    pub fn key(&self) -> &[u8] {
        either(&self.key, &self.key_raw)
    }
}

impl Damage {
    /// The key, from whichever field holds it.
    pub fn key(&self) -> &[u8] {
        either(&self.key, &self.key_raw)
    }
}

fn either<'a>(text: &'a str, raw: &'a [u8]) -> &'a [u8] {
    match text.is_empty() {
        true => raw,
        false => text.as_bytes(),
    }
}

fn fresh_id() -> String {
    format!("{:016x}", rand::random::<u64>())
}

fn unless<T>(reason: Reason, outcome: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match outcome {
        Err(fault) if fault.reason == reason => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn present(object: Option<Object>) -> Result<Object, Fault> {
    object.ok_or_else(|| Fault::new(Reason::Internal, "the server's reply describes no object"))
}

fn altered_in_transit() -> Fault {
    let message = "the data that arrived fails the server's checksum; read it again";
    Fault::new(Reason::DataDamaged, message)
}

fn cut_short() -> Fault {
    let message = "the server's reply stopped before its last message";
    Fault::new(Reason::ServerUnreachable, message)
}
