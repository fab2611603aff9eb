//! ChunkStore's gRPC methods: each converts its request and calls the store.

use async_stream::try_stream;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::{
    Service,
    key::ObjectKey,
    options::{Options, Precondition},
    read::{Reading, Span},
    store::{LARGEST_PAGE, Listing},
    upload::Step,
};
use crate::{
    base::{Fault, Reason, joined, text},
    client::chunkstore::crc32c,
    proto::chunkstore::v1::{chunk_store_service_server::ChunkStoreService, *},
    server::Replies,
};

/// With the object's description, this stays within the 4 MiB that clients accept.
const LARGEST_GET: u64 = 4_000_000;
const READ_MESSAGE: usize = 256 << 10;

type Reply<T> = Result<Response<T>, Status>;

/// The address in any request, all of which name its fields alike.
macro_rules! key {
    ($request:ident) => {{
        let key = text::from_fields("key", $request.key, $request.key_raw)?;
        ObjectKey::new(&$request.table, &$request.family, &key)?
    }};
}

#[tonic::async_trait]
impl ChunkStoreService for Service {
    async fn put(&self, request: Request<PutRequest>) -> Reply<PutResponse> {
        let request = request.into_inner();
        let key = key!(request);
        let options = Options::new(request.options.unwrap_or_default(), request.upload_id)?;
        let promised = Finish {
            size: None,
            crc32c: request.crc32c,
        };
        let object = Some(
            self.store
                .put(&key, &options, request.data, promised)
                .await?,
        );
        Ok(Response::new(PutResponse { object }))
    }

    async fn get(&self, request: Request<GetRequest>) -> Reply<GetResponse> {
        let request = request.into_inner();
        let key = key!(request);
        let span = span(request.offset, request.length, request.if_generation);
        let Reading { object, len, data } = self.store.read(&key, &span).await?;
        if len > LARGEST_GET {
            let message = format!(
                "Get returns up to {LARGEST_GET} bytes, and this is {len} of {key}; use Read"
            );
            return Err(Fault::new(Reason::LimitExceeded, message).into());
        }
        let mut pieces: Vec<Bytes> = data.try_collect().await?;
        let data = match pieces.len() {
            1 => pieces.remove(0),
            _ => pieces.concat().into(),
        };
        Ok(Response::new(GetResponse {
            crc32c: match len == object.size {
                true => object.crc32c,
                false => crc32c(&data),
            },
            object: Some(object),
            data,
        }))
    }

    async fn write(&self, request: Request<Streaming<WriteRequest>>) -> Reply<WriteResponse> {
        let mut messages = request.into_inner();
        let first = messages.message().await?.and_then(|message| message.step);
        let Some(write_request::Step::Header(header)) = first else {
            return Err(Fault::bad_request("a Write must open with `header`").into());
        };
        let key = key!(header);
        let options = Options::new(header.options.unwrap_or_default(), header.upload_id)?;
        let from = header.resume.unwrap_or_default();

        // The call is dropped when its connection breaks or its deadline passes. The upload must
        // then still save or free what it has, so it runs as a task, whose input ends at that point.
        let dropped = CancellationToken::new();
        let _ends_the_input = dropped.clone().drop_guard();
        // An upload that can be resumed does not hold up a drain.
        let interrupted = match options.upload_id.is_empty() {
            true => CancellationToken::new(),
            false => self.context.shutdown.clone(),
        };
        let steps = until_shutdown(messages.map(step), interrupted);
        let steps = steps.take_until(dropped.cancelled_owned());
        let store = self.store.clone();
        let upload = async move { store.write(&key, &options, from, steps).await };
        let object = Some(joined(self.context.tasks.spawn(upload).await)??);
        Ok(Response::new(WriteResponse { object }))
    }

    async fn query_write(&self, request: Request<QueryWriteRequest>) -> Reply<QueryWriteResponse> {
        let request = request.into_inner();
        let key = key!(request);
        Ok(Response::new(
            self.store.query(&key, &request.upload_id).await?,
        ))
    }

    async fn abort_write(&self, request: Request<AbortWriteRequest>) -> Reply<AbortWriteResponse> {
        let request = request.into_inner();
        let key = key!(request);
        self.store.abort(&key, &request.upload_id).await?;
        Ok(Response::new(AbortWriteResponse {}))
    }

    type ReadStream = Replies<ReadResponse>;

    async fn read(&self, request: Request<ReadRequest>) -> Reply<Self::ReadStream> {
        use read_response::Step;
        let request = request.into_inner();
        let key = key!(request);
        let span = span(request.offset, request.length, request.if_generation);
        let Reading {
            object,
            len,
            mut data,
        } = self.store.read(&key, &span).await?;
        let steps = try_stream! {
            // The checksum of a whole object is known already.
            let known = (len == object.size).then(|| Position::end_of(&object));
            let mut sent = Position::default();
            yield Step::Object(object);
            while let Some(mut piece) = data.try_next().await? {
                if known.is_none() {
                    sent.advance(&piece);
                }
                while !piece.is_empty() {
                    yield Step::Data(piece.split_to(piece.len().min(READ_MESSAGE)));
                }
            }
            yield Step::End(known.unwrap_or(sent));
        };
        let replies = steps.map_ok(|step| ReadResponse { step: Some(step) });
        Ok(Response::new(replies.boxed()))
    }

    async fn stat(&self, request: Request<StatRequest>) -> Reply<StatResponse> {
        let request = request.into_inner();
        let key = key!(request);
        let object = Some(self.store.stat(&key).await?);
        Ok(Response::new(StatResponse { object }))
    }

    async fn list(&self, request: Request<ListRequest>) -> Reply<ListResponse> {
        let request = request.into_inner();
        let start = text::from_fields("prefix", request.prefix, request.prefix_raw)?;
        let prefix = ObjectKey::prefix(&request.table, &request.family, &start)?;
        let after = match BASE64_URL_SAFE_NO_PAD.decode(&request.page_token) {
            Ok(last) if last.is_empty() => None,
            Ok(last) if last.starts_with(&start) => {
                Some(ObjectKey::new(&request.table, &request.family, &last)?)
            }
            _ => Err(Fault::bad_request(
                "the page token is not from this listing",
            ))?,
        };
        let limit = match request.page_size as usize {
            0 => LARGEST_PAGE,
            size => size.min(LARGEST_PAGE),
        };
        let Listing {
            objects,
            damaged,
            next,
        } = self.store.list(prefix, after, limit).await?;
        if let Some(damage) = damaged.first().filter(|_| !request.report_damage) {
            return Err(Fault::new(Reason::DataDamaged, &damage.message).into());
        }
        let token = next.map(|last| BASE64_URL_SAFE_NO_PAD.encode(last.split().2));
        Ok(Response::new(ListResponse {
            objects,
            damaged,
            next_page_token: token.unwrap_or_default(),
        }))
    }

    async fn delete(&self, request: Request<DeleteRequest>) -> Reply<DeleteResponse> {
        let request = request.into_inner();
        let key = key!(request);
        let precondition = Precondition::generation(request.if_generation);
        self.store.delete(&key, precondition).await?;
        Ok(Response::new(DeleteResponse {}))
    }

    type VerifyStream = Replies<VerifyResponse>;

    async fn verify(&self, _: Request<VerifyRequest>) -> Reply<Self::VerifyStream> {
        let reports = until_shutdown(self.store.clone().verify(), self.context.shutdown.clone());
        Ok(Response::new(reports.err_into().boxed()))
    }
}

fn span(offset: u64, length: Option<u64>, if_generation: String) -> Span {
    Span {
        offset,
        length,
        precondition: Precondition::generation(if_generation),
    }
}

fn step(message: Result<WriteRequest, Status>) -> Result<Step, Fault> {
    let message = message.map_err(|status| match Fault::from(status) {
        fault if fault.reason == Reason::ServerUnreachable => Fault::new(
            Reason::UnfinishedStream,
            "the connection broke during the upload, so it was not committed",
        ),
        fault => fault,
    })?;
    match message.step {
        Some(write_request::Step::Data(data)) => Ok(Step::Data(data)),
        Some(write_request::Step::Flush(_)) => Ok(Step::Flush),
        Some(write_request::Step::Finish(promised)) => Ok(Step::Finish(promised)),
        Some(write_request::Step::Header(_)) | None => Err(Fault::bad_request(
            "after its header, each message of a Write must be `data`, `flush` or `finish`",
        )),
    }
}

/// `items`, cut short with an error by `shutdown`.
fn until_shutdown<T>(
    items: impl Stream<Item = Result<T, Fault>>,
    shutdown: CancellationToken,
) -> impl Stream<Item = Result<T, Fault>> {
    try_stream! {
        let mut items = Box::pin(items).take_until(Box::pin(shutdown.cancelled()));
        while let Some(item) = items.try_next().await? {
            yield item;
        }
        if items.take_result().is_some() {
            Err(Fault::shutting_down())?;
        }
    }
}
