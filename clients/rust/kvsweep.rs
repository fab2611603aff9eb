//! KvSweep: upload a file of keys, and read every result once, whatever happens to the connection.

use std::io::Read;

use bytes::Bytes;
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use xxhash_rust::xxh3::xxh3_64;

use super::{Connection, Fault, Reason, jobs::Job as _, retry::Retry};
use crate::{
    base::{IoContext, blocking, streams, text},
    proto::{
        common::v1::JobState,
        kvsweep::v1::{
            CreateJobRequest, DiscardResultsRequest, Element, Job, KeyResult, ReadResultsRequest,
            ReadResultsResponse, UploadKeysRequest,
        },
    },
};

const PIECE: u64 = 1 << 20;

/// Starts a job whose keys, or pattern, are in the request.
pub async fn create(connection: &Connection, request: CreateJobRequest) -> Result<Job, Fault> {
    let reply = connection.kvsweep().create_job(request).await?;
    Ok(reply.into_inner().job.unwrap_or_default())
}

/// Starts a job on a file with one key on each line. It may be compressed with gzip or zstd, and may be
/// UTF-16 if it has a byte order mark. No job is made unless the whole file is read.
pub async fn upload(
    connection: &Connection,
    create: CreateJobRequest,
    file: impl Read + Send + 'static,
) -> Result<Job, Fault> {
    let (sender, messages) = mpsc::channel(2);
    let read = blocking(move || {
        // If the call has ended, its reply says why.
        let send = |message| sender.blocking_send(message).is_ok();
        send(UploadKeysRequest {
            create: Some(create),
            ..Default::default()
        });
        let mut text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .build(streams::decompressed(file)?);
        let mut first = true;
        loop {
            let mut lines = Vec::with_capacity(PIECE as usize);
            let finish = text.by_ref().take(PIECE).read_to_end(&mut lines)? == 0;
            if std::mem::take(&mut first) && has_wide_line_ends(&lines) {
                return Err(std::io::Error::other(
                    "it looks like UTF-16 without a byte order mark, or UTF-32; save it as UTF-8",
                ));
            }
            if !send(UploadKeysRequest {
                lines: lines.into(),
                finish,
                ..Default::default()
            }) || finish
            {
                return Ok(());
            }
        }
    });
    let mut client = connection.kvsweep();
    let (_, reply) = tokio::try_join!(biased;
        async { read.await.doing(|| "read the keys") },
        async { Ok(client.upload_keys(ReceiverStream::new(messages)).await?) },
    )?;
    Ok(reply.into_inner().job.unwrap_or_default())
}

/// Whether every line feed has a NUL beside it, which would make every key a missing one.
fn has_wide_line_ends(text: &[u8]) -> bool {
    let mut ends = memchr::memchr_iter(b'\n', text).peekable();
    let beside_nul = |at: usize| text[..at].ends_with(&[0]) || text[at + 1..].starts_with(&[0]);
    ends.peek().is_some() && ends.all(beside_nul)
}

/// A job's results, each exactly once, through broken connections and restarts of its server. The stream
/// ends after the message whose job is no longer running.
pub fn read(
    connection: &Connection,
    mut request: ReadResultsRequest,
) -> BoxStream<'static, Result<ReadResultsResponse, Fault>> {
    let mut client = connection.kvsweep();
    Box::pin(async_stream::try_stream! {
        let mut retry = Retry::for_job();
        // The hash of each message since the last position. A new call sends those messages again.
        let mut passed_on = Vec::new();
        loop {
            let call = async { client.read_results(request.clone()).await.map(tonic::Response::into_inner) };
            let mut responses = match call.await {
                Ok(responses) => responses,
                Err(status) => {
                    retry.after(status.into()).await?;
                    continue;
                }
            };
            let mut repeats = passed_on.clone().into_iter();
            let fault = loop {
                let response = match responses.message().await {
                    Ok(Some(response)) => response,
                    Ok(None) => break Fault::new(Reason::ServerUnreachable, "the results ended before the job did"),
                    Err(status) => break status.into(),
                };
                retry.reset();
                let is_last = response.job.as_ref().is_some_and(|job| job.info().state() != JobState::Running);
                if !response.position.is_empty() {
                    repeats.next().map_or(Ok(()), |_| Err(changed()))?;
                    request.position.clone_from(&response.position);
                    passed_on.clear();
                } else if response.job.is_none() {
                    let hash = xxh3_64(&response.encode_to_vec());
                    match repeats.next() {
                        Some(earlier) if earlier == hash => continue,
                        Some(_) => Err(changed())?,
                        None => passed_on.push(hash),
                    }
                }
                yield response;
                if is_last {
                    return;
                }
            };
            retry.after(fault).await?;
        }
    })
}

fn changed() -> Fault {
    let message =
        "the job's results changed while the connection was down; read them from the start";
    Fault::new(Reason::JobState, message)
}

/// One whole result for each key, with the pieces of large values joined. It fails if the job stops early.
pub fn results(connection: &Connection, id: &str) -> BoxStream<'static, Result<KeyResult, Fault>> {
    let responses = read(
        connection,
        ReadResultsRequest {
            id: id.into(),
            ..Default::default()
        },
    );
    let mut pieces = Vec::new();
    let whole = responses.map(move |response| {
        let response = response?;
        let info = response.job.map(|job| job.info()).unwrap_or_default();
        match info.state() {
            JobState::Failed => return Err(Fault::new(info.reason(), info.message)),
            JobState::Cancelled | JobState::Interrupted => {
                return Err(Fault::new(
                    Reason::JobState,
                    format!("job {} stopped before its end; retry it", info.id),
                ));
            }
            _ => {}
        }
        let mut whole = Vec::new();
        for piece in response.results {
            match piece.continues {
                true => pieces.push(piece),
                false if pieces.is_empty() => whole.push(Ok(piece)),
                false => whole.push(Ok(join(std::mem::take(&mut pieces), piece))),
            }
        }
        Ok(stream::iter(whole))
    });
    whole.try_flatten().boxed()
}

/// Frees the disk space of a job that has succeeded.
pub async fn discard(connection: &Connection, id: &str) -> Result<(), Fault> {
    connection
        .kvsweep()
        .discard_results(DiscardResultsRequest { id: id.into() })
        .await?;
    Ok(())
}

/// A pair of fields `x` and `x_raw`, put together from pieces.
#[derive(Default)]
struct Joined(Vec<u8>);

impl Joined {
    fn add(&mut self, text: &str, bytes: &[u8]) {
        self.0.extend(text.bytes().chain(bytes.iter().copied()));
    }

    fn take(&mut self) -> (String, Bytes) {
        text::to_fields(&std::mem::take(&mut self.0))
    }
}

fn join(mut pieces: Vec<KeyResult>, last: KeyResult) -> KeyResult {
    let mut whole = KeyResult {
        elements: Vec::new(),
        ..last.clone()
    };
    pieces.push(last);
    let (mut string, mut field, mut value) =
        (Joined::default(), Joined::default(), Joined::default());
    for piece in pieces {
        string.add(&piece.value, &piece.value_raw);
        for element in piece.elements {
            field.add(&element.field, &element.field_raw);
            value.add(&element.value, &element.value_raw);
            if !element.continues {
                let ((field, field_raw), (value, value_raw)) = (field.take(), value.take());
                whole.elements.push(Element {
                    field,
                    field_raw,
                    value,
                    value_raw,
                    ..element
                });
            }
        }
    }
    (whole.value, whole.value_raw) = string.take();
    whole
}
