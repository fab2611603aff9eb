//! Streams a job's results from its files, while it runs or after.
//!
//! Only what a saved checkpoint covers is sent, so a crash never takes back a result. Failed keys come
//! last, and only from a job that has ended, since a retry replaces them.

pub(super) mod lines;
pub(super) mod messages;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::Stream;
use prost::Message;
use tokio::time::{Instant, timeout_at};

use self::lines::Text;
use super::{
    Service,
    store::{
        checkpoint::{Checkpoint, RESULTS, pile_path},
        frames::{Frames, START},
        record::Record,
    },
};
use crate::{
    base::{Fault, Reason, blocking},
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
const MESSAGE: usize = 1 << 20;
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

enum Page {
    Records(Vec<u8>),
    Text(Text),
}

impl Reader {
    fn open(dir: &Path, request: &ReadResultsRequest) -> Result<Self, Fault> {
        let format = ResultFormat::try_from(request.format)
            .map_err(|_| Fault::bad_request("the format is not one that this server knows"))?;
        let results = Frames::open(&dir.join(RESULTS)).map_err(|fault| match fault.reason {
            Reason::FileNotFound => Fault::new(
                Reason::JobState,
                format!(
                    "the results of job {} were delivered and discarded; sweep again",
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

    /// The next results that `saved` covers, if there are any.
    fn next_page(&mut self, saved: &Checkpoint, has_ended: bool) -> Result<Option<Page>, Fault> {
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
            return Ok(None);
        }

        let add = match self.format {
            ResultFormat::Unspecified => return Ok(Some(Page::Records(records))),
            ResultFormat::Jsonl => Text::add_json,
            ResultFormat::Tsv => Text::add_tsv,
        };
        let mut text = Text {
            output: Vec::with_capacity(records.len() + PAGE),
            ..Text::default()
        };
        of_round(&records, self.round).for_each(|record| add(&mut text, &record));
        Ok(Some(Page::Text(text)))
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

fn of_round(records: &[u8], round: u32) -> impl Iterator<Item = Record<'_>> {
    Record::all(records).filter(move |record| round == 0 || record.round == round)
}

impl Page {
    /// At least one message. The last carries `position`.
    fn responses(
        &mut self,
        round: u32,
        position: Position,
    ) -> Box<dyn Iterator<Item = Response> + Send + '_> {
        let mut fill: Box<dyn FnMut(&mut Response) -> bool + Send> = match self {
            Self::Records(records) => {
                let mut results = of_round(records, round)
                    .flat_map(messages::results)
                    .peekable();
                Box::new(move |response| {
                    let mut size = 0;
                    while let Some(result) = results.next_if(|_| size < MESSAGE / 2) {
                        size += result.encoded_len() + 4;
                        response.results.push(result);
                    }
                    results.peek().is_none()
                })
            }
            Self::Text(text) => {
                let Text {
                    output,
                    missing,
                    failed,
                } = std::mem::take(text);
                let mut texts = [output, missing, failed].map(Bytes::from);
                Box::new(move |response| {
                    let mut room = MESSAGE;
                    let [output, missing, failed] = texts.each_mut().map(|text| {
                        let piece = text.split_to(room.min(text.len()));
                        room -= piece.len();
                        piece
                    });
                    response.lines = Some(Lines {
                        output,
                        missing,
                        failed,
                    });
                    texts.iter().all(Bytes::is_empty)
                })
            }
        };
        let mut is_over = false;
        Box::new(std::iter::from_fn(move || {
            let mut response = (!is_over).then(Response::default)?;
            is_over = fill(&mut response);
            if is_over {
                response.position = position.to_string();
            }
            Some(response)
        }))
    }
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
                    let saved = Arc::clone(&saved);
                    let page;
                    (page, reader) = blocking(move || (reader.next_page(&saved, has_ended), reader)).await;
                    match page? {
                        None => is_behind = false,
                        Some(mut page) => {
                            for response in page.responses(reader.round, reader.position) {
                                yield response;
                            }
                        }
                    }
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
