//! Streams a job's results from its files, while it runs or after.
//!
//! Only what a saved checkpoint covers is sent, so a crash never takes back a result. Failed keys come
//! last, and only from a job that has ended, since a retry replaces them.

pub(super) mod lines;
pub(super) mod messages;
mod out;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::Stream;
use prost::Message;
use tokio::{
    sync::mpsc,
    task::spawn_blocking,
    time::{Instant, timeout_at},
};

use self::{lines::Text, out::Out};
use super::{
    Service,
    store::{
        checkpoint::{Checkpoint, RESULTS, pile_path},
        frames::{Frames, START},
        record::Record,
    },
};
use crate::{
    base::{Fault, Reason, blocking, joined},
    jobs::JobId,
    proto::{
        common::v1::JobState,
        kvsweep::v1::{
            Lines, Phase, ReadResultsRequest, ReadResultsResponse as Response, ResultFormat,
        },
    },
};

/// How many bytes of records are read at a time.
const PAGE: usize = 500 << 10;
/// A message of results ends with the one that brings it to this size.
const MESSAGE: usize = 512 << 10;
/// So many messages hold any page without a large value, whose thread then never waits for the caller.
const WAITING: usize = 8;
const NEWS_INTERVAL: Duration = Duration::from_millis(200);

/// How far a reader is.
#[derive(Clone, Copy)]
struct Position {
    results: u64,
    /// The number of the pile of failed keys, and the offset in it.
    failed: Option<(u64, u64)>,
}

impl Position {
    fn parse(text: &str) -> Result<Self, Fault> {
        let numbers: Result<Vec<u64>, _> = text.split('-').map(str::parse).collect();
        match numbers.as_deref() {
            _ if text.is_empty() => Ok(Self {
                results: START,
                failed: None,
            }),
            Ok(&[results @ START..=u64::MAX]) => Ok(Self {
                results,
                failed: None,
            }),
            Ok(&[results @ START..=u64::MAX, pile, offset @ START..=u64::MAX]) => Ok(Self {
                results,
                failed: Some((pile, offset)),
            }),
            _ => Err(bad_position()),
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.results)?;
        self.failed
            .map_or(Ok(()), |(pile, offset)| write!(f, "-{pile}-{offset}"))
    }
}

struct Reader {
    dir: PathBuf,
    results: Frames,
    position: Position,
    round: u32,
    format: ResultFormat,
}

impl Reader {
    fn open(dir: &Path, request: &ReadResultsRequest) -> Result<Self, Fault> {
        let format = ResultFormat::try_from(request.format)
            .map_err(|_| Fault::bad_request("the format is not one that this server knows"))?;
        let results = Frames::open(&dir.join(RESULTS)).map_err(|fault| match fault.reason {
            Reason::FileNotFound => Fault::new(
                Reason::JobState,
                format!(
                    "the results of job {} were delivered and discarded; sweep again, with --keep if they should stay",
                    request.id
                ),
            ),
            _ => fault,
        })?;
        Ok(Self {
            dir: dir.into(),
            results,
            position: Position::parse(&request.position)?,
            round: request.round,
            format,
        })
    }

    /// Sends the next results that `saved` covers, and says whether there were any. Only the last
    /// message has a position. Those before it are the same whenever this page is read again.
    fn send_page(
        &mut self,
        saved: &Checkpoint,
        has_ended: bool,
        mut send: impl FnMut(Response),
    ) -> Result<bool, Fault> {
        let Position { results, failed } = self.position;
        if failed.is_some_and(|(pile, _)| pile != saved.failed.number) {
            let message = "the job was retried after that position, so its failed keys have changed; read from the start";
            return Err(Fault::new(Reason::JobState, message));
        }
        let failed_offset = failed.map_or(START, |(_, offset)| offset);
        if results > saved.results.max(START) || failed_offset > saved.failed.length.max(START) {
            return Err(bad_position());
        }
        let mut records = Vec::new();
        if results < saved.results {
            self.position.results = read_page(&self.results, results, saved.results, &mut records)?;
        } else if has_ended && failed_offset < saved.failed.length {
            let pile = Frames::open(&pile_path(&self.dir, saved.failed.number))?;
            let offset = read_page(&pile, failed_offset, saved.failed.length, &mut records)?;
            self.position.failed = Some((saved.failed.number, offset));
        } else {
            return Ok(false);
        }

        let records =
            Record::all(&records).filter(|record| self.round == 0 || record.round == self.round);
        let last = match self.format {
            ResultFormat::Unspecified => as_messages(records, &mut send),
            ResultFormat::Jsonl => {
                as_text(records, |text, record| text.add_json(record), &mut send)
            }
            ResultFormat::Tsv => as_text(records, |text, record| text.add_tsv(record), &mut send),
        };
        send(Response {
            position: self.position.to_string(),
            ..last
        });
        Ok(true)
    }
}

fn read_page(
    file: &Frames,
    mut offset: u64,
    end: u64,
    records: &mut Vec<u8>,
) -> Result<u64, Fault> {
    records.reserve(PAGE + PAGE / 2);
    while offset < end && records.len() < PAGE {
        offset = file.read(offset, end, records)?;
    }
    Ok(offset)
}

/// Sends all but the last message, which it returns.
fn as_messages<'a>(
    records: impl Iterator<Item = Record<'a>>,
    send: &mut impl FnMut(Response),
) -> Response {
    let (mut response, mut size) = (Response::default(), 0);
    for result in records.flat_map(messages::results) {
        if size >= MESSAGE {
            send(std::mem::take(&mut response));
            size = 0;
        }
        size += result.encoded_len() + 4;
        response.results.push(result);
    }
    response
}

/// Like [`as_messages`]. Missing and failed keys have no value, so a page's worth fits in the last message.
fn as_text<'a>(
    records: impl Iterator<Item = Record<'a>>,
    add: impl Fn(&mut Text, &Record),
    send: &mut impl FnMut(Response),
) -> Response {
    let response = |lines| Response {
        lines: Some(lines),
        ..Response::default()
    };
    let mut overflow = |output| {
        send(response(Lines {
            output,
            ..Lines::default()
        }))
    };
    let mut text = Text {
        output: Out::overflowing_to(&mut overflow),
        ..Text::default()
    };
    records.for_each(|record| add(&mut text, &record));
    response(Lines {
        output: text.output.rest(),
        missing: text.missing.rest(),
        failed: text.failed.rest(),
    })
}

impl Service {
    pub(super) async fn results(
        &self,
        request: ReadResultsRequest,
    ) -> Result<impl Stream<Item = Result<Response, Fault>> + Send + use<>, Fault> {
        let (service, id) = (self.clone(), JobId::parse(&request.id)?);
        self.jobs.get(&id).await?;
        let dir = self.jobs.dir(&id);
        let mut reader = blocking(move || Reader::open(&dir, &request)).await?;
        Ok(async_stream::try_stream! {
            let mut news_due = Instant::now();
            loop {
                // In this order, the checkpoint of a job that has stopped is its last.
                let job = service.jobs.get(&id).await?;
                let (saved, updates) = service.jobs.work().checkpoint(&id, &reader.dir).await?;
                let state = job.info.state();
                if matches!(state, JobState::Running | JobState::Interrupted) && service.shutdown.is_cancelled() {
                    Err(Fault::shutting_down())?;
                }
                let has_ended = state != JobState::Running && saved.progress.phase() == Phase::Ended;

                if state == JobState::Running && Instant::now() >= news_due {
                    news_due = Instant::now() + NEWS_INTERVAL;
                    yield Response { job: Some(job.clone().into()), ..Response::default() };
                }

                // A job that has stopped is looked at once, so that a retry cannot mix two endings.
                let mut is_behind = true;
                while is_behind && (state != JobState::Running || Instant::now() < news_due) {
                    let (saved, (sender, mut responses)) = (Arc::clone(&saved), mpsc::channel(WAITING));
                    // If the caller leaves, this runs to the end of its page with nobody listening.
                    let sending = spawn_blocking(move || {
                        let send = |response| drop(sender.blocking_send(response));
                        (reader.send_page(&saved, has_ended, send), reader)
                    });
                    while let Some(response) = responses.recv().await {
                        yield response;
                    }
                    let sent;
                    (sent, reader) = joined(sending.await)?;
                    is_behind = sent?;
                }
                if state != JobState::Running {
                    yield Response { job: Some(job.into()), position: reader.position.to_string(), ..Response::default() };
                    break;
                }
                match updates {
                    _ if is_behind => {}
                    Some(mut updates) => drop(timeout_at(news_due, updates.changed()).await),
                    // It runs in another process, or is about to begin or to be recorded as ended.
                    None if saved.progress.phase() == Phase::Ended => drop(timeout_at(news_due, service.jobs.wait(&id)).await),
                    None => tokio::time::sleep(NEWS_INTERVAL / 10).await,
                }
            }
        })
    }
}

fn bad_position() -> Fault {
    Fault::bad_request(
        "the position is not one that this job gave; leave it out to read from the start",
    )
}
