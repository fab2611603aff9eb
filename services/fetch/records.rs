//! Callers' two ways into the journal: search it, or follow it.

use std::time::Duration;

use futures::Stream;
use prost::Message;
use tokio::time::Instant;

use super::{Service, filter::Globs, journal::Journals};
use crate::{
    base::{Fault, blocking},
    jobs::JobId,
    proto::{
        common::v1::JobState,
        fetch::v1::{FileRecord, ListFilesRequest, ListFilesResponse, WatchFilesResponse},
    },
    server::HEARTBEAT,
};

const DEFAULT_PAGE: usize = 1000;
const LARGEST_PAGE: usize = 10_000;
const PAGE_BYTES: usize = 2 << 20;
/// A search that finds little still answers soon, with a token to go on from.
const MOST_EXAMINED: usize = 500_000;
const POLL: Duration = Duration::from_millis(100);

impl Service {
    pub(super) async fn search(
        &self,
        request: ListFilesRequest,
    ) -> Result<ListFilesResponse, Fault> {
        let journals = self.jobs.work().journals.clone();
        let mut jobs = blocking({
            let journals = journals.clone();
            move || journals.jobs()
        })
        .await?;
        if let Some(id) = JobId::parse_optional(&request.job_id)? {
            jobs.retain(|job| *job == id);
            if jobs.is_empty() {
                self.jobs.get(&id).await?;
            }
        }
        blocking(move || page(&journals, &jobs, &request)).await
    }

    pub(super) fn follow(
        &self,
        id: JobId,
        mut cursor: u64,
    ) -> impl Stream<Item = Result<WatchFilesResponse, Fault>> + use<> {
        let jobs = self.jobs.clone();
        async_stream::try_stream! {
            let mut sent: Option<Instant> = None;
            loop {
                // The state comes first, so that the last read follows the last write.
                let running = jobs.get(&id).await?.info.state() == JobState::Running;
                if jobs.work().context.shutdown.is_cancelled() {
                    Err(Fault::shutting_down())?;
                }
                let (journals, job) = (jobs.work().journals.clone(), id.clone());
                let files = blocking(move || journals.read(&job, cursor)).await?;
                let quiet = files.is_empty();
                cursor = files.last().map_or(cursor, |last| last.cursor);
                if !quiet || !running || sent.is_none_or(|at| at.elapsed() + POLL >= HEARTBEAT) {
                    sent = Some(Instant::now());
                    yield WatchFilesResponse { files, done: quiet && !running };
                }
                match (quiet, running) {
                    (true, false) => break,
                    (true, true) => tokio::time::sleep(POLL).await,
                    (false, _) => {}
                }
            }
        }
    }
}

/// A token is a job's id and a cursor in its journal.
fn page(
    journals: &Journals,
    jobs: &[JobId],
    request: &ListFilesRequest,
) -> Result<ListFilesResponse, Fault> {
    let (first, start) = match request.page_token.as_str() {
        "" => ("", 0),
        token => (token
            .split_once(':')
            .and_then(|(job, cursor)| Some((job, cursor.parse().ok()?))))
        .ok_or_else(|| Fault::bad_request("the page token is not one that ListFiles gave"))?,
    };
    let size = match request.page_size as usize {
        0 => DEFAULT_PAGE,
        size => size.min(LARGEST_PAGE),
    };
    let globs = Globs::new(Some(&request.name).filter(|name| !name.is_empty()))?;
    let wanted = |file: &FileRecord| {
        let names = [
            file.name.as_bytes(),
            &file.name_raw,
            file.stored_as.as_bytes(),
            &file.stored_as_raw,
        ];
        (request.outcome == 0 || request.outcome == file.outcome)
            && (globs.is_empty()
                || names
                    .iter()
                    .any(|name| !name.is_empty() && globs.matches(name)))
    };
    let (mut page, mut bytes, mut examined) = (ListFilesResponse::default(), 0, 0);
    for job in jobs.iter().filter(|job| job.as_str() >= first) {
        let mut cursor = if job.as_str() == first { start } else { 0 };
        while let files = journals.read(job, cursor)?
            && !files.is_empty()
        {
            for file in files {
                if page.files.len() == size || bytes > PAGE_BYTES || examined == MOST_EXAMINED {
                    page.next_page_token = format!("{job}:{cursor}");
                    return Ok(page);
                }
                (cursor, examined) = (file.cursor, examined + 1);
                if wanted(&file) {
                    bytes += file.encoded_len();
                    page.files.push(file);
                }
            }
        }
    }
    Ok(page)
}
