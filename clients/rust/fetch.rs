//! Starts Fetch jobs and reads their journals. [`super::jobs`] watches, cancels and retries them.

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

use super::{Connection, Fault, Reason, retry::Retry};
use crate::proto::fetch::v1::{
    CreateJobRequest, FileRecord, Job, ListFilesRequest, WatchFilesRequest,
};

/// Starts a job, which carries on without its caller.
pub async fn start(connection: &Connection, request: CreateJobRequest) -> Result<Job, Fault> {
    let reply = connection.fetch().create_job(request).await?;
    Ok(reply.into_inner().job.unwrap_or_default())
}

/// Every record that matches, page after page.
pub fn search(
    connection: &Connection,
    mut request: ListFilesRequest,
) -> BoxStream<'static, Result<FileRecord, Fault>> {
    let mut client = connection.fetch();
    Box::pin(async_stream::try_stream! {
        loop {
            let page = client.list_files(request.clone()).await?.into_inner();
            for file in page.files {
                yield file;
            }
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
        }
    })
}

/// A job's records after `cursor`, each once, until the job stops running. It carries on through a
/// restart of the server.
pub fn follow(
    connection: &Connection,
    job_id: &str,
    mut cursor: u64,
) -> BoxStream<'static, Result<FileRecord, Fault>> {
    let (mut client, job_id) = (connection.fetch(), job_id.to_owned());
    Box::pin(async_stream::try_stream! {
        let mut retry = Retry::for_job();
        loop {
            let call = client.watch_files(WatchFilesRequest { job_id: job_id.clone(), cursor }).await;
            let mut replies = stream::iter([call]).map_ok(|reply| reply.into_inner()).try_flatten();
            let fault = loop {
                let reply = match replies.next().await {
                    Some(Ok(reply)) => reply,
                    Some(Err(status)) => break status.into(),
                    None => break Fault::new(Reason::ServerUnreachable, "the journal's stream ended before the job did"),
                };
                retry.reset();
                for file in reply.files {
                    cursor = file.cursor;
                    yield file;
                }
                if reply.done {
                    return;
                }
            };
            retry.after(fault).await?;
        }
    })
}
