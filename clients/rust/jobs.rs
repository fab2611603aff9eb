//! The job calls, which Fetch and KvSweep both have.

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

use super::{Connection, Fault, Reason, Secret, retry::Retry};
use crate::proto::{
    common::v1::{JobInfo, JobState},
    fetch, kvsweep,
};

/// A service's `Job` message, and the calls on such jobs: `fetch::v1::Job::get(&connection, id)`.
pub trait Job: prost::Name + Clone + Default + Send + 'static {
    /// As on the command line.
    const SERVICE: &'static str;

    fn info(&self) -> JobInfo;

    fn get(connection: &Connection, id: &str) -> impl Future<Output = Result<Self, Fault>> + Send;

    /// Returns once the job has stopped.
    fn cancel(
        connection: &Connection,
        id: &str,
    ) -> impl Future<Output = Result<Self, Fault>> + Send;

    fn retry(
        connection: &Connection,
        id: &str,
        password: Option<&Secret>,
    ) -> impl Future<Output = Result<Self, Fault>> + Send;

    fn delete(connection: &Connection, id: &str) -> impl Future<Output = Result<(), Fault>> + Send;

    /// One page, and the token of the next. [`list`] turns the pages.
    fn page(
        connection: &Connection,
        token: String,
    ) -> impl Future<Output = Result<(Vec<Self>, String), Fault>> + Send;

    /// One call's worth of watching. [`watch`] calls again when that breaks.
    fn attach(
        connection: &Connection,
        id: &str,
    ) -> impl Future<Output = Result<BoxStream<'static, Result<Self, Fault>>, Fault>> + Send;
}

/// Each service has its own messages, of the same names and shapes.
macro_rules! job_calls {
    ($service:ident) => {
        impl Job for $service::v1::Job {
            const SERVICE: &'static str = stringify!($service);

            fn info(&self) -> JobInfo {
                self.info.clone().unwrap_or_default()
            }

            async fn get(connection: &Connection, id: &str) -> Result<Self, Fault> {
                let request = $service::v1::GetJobRequest { id: id.into() };
                let reply = connection.$service().get_job(request).await?;
                Ok(reply.into_inner().job.unwrap_or_default())
            }

            async fn cancel(connection: &Connection, id: &str) -> Result<Self, Fault> {
                let request = $service::v1::CancelJobRequest { id: id.into() };
                let reply = connection.$service().cancel_job(request).await?;
                Ok(reply.into_inner().job.unwrap_or_default())
            }

            async fn retry(
                connection: &Connection,
                id: &str,
                password: Option<&Secret>,
            ) -> Result<Self, Fault> {
                let password = password.map_or("", Secret::expose).into();
                let request = $service::v1::RetryJobRequest {
                    id: id.into(),
                    password,
                };
                let reply = connection.$service().retry_job(request).await?;
                Ok(reply.into_inner().job.unwrap_or_default())
            }

            async fn delete(connection: &Connection, id: &str) -> Result<(), Fault> {
                let request = $service::v1::DeleteJobRequest { id: id.into() };
                connection.$service().delete_job(request).await?;
                Ok(())
            }

            async fn page(
                connection: &Connection,
                page_token: String,
            ) -> Result<(Vec<Self>, String), Fault> {
                let request = $service::v1::ListJobsRequest {
                    page_size: 1000,
                    page_token,
                };
                let page = connection.$service().list_jobs(request).await?.into_inner();
                Ok((page.jobs, page.next_page_token))
            }

            async fn attach(
                connection: &Connection,
                id: &str,
            ) -> Result<BoxStream<'static, Result<Self, Fault>>, Fault> {
                let request = $service::v1::WatchJobRequest { id: id.into() };
                let replies = connection.$service().watch_job(request).await?.into_inner();
                Ok(replies
                    .map(|reply| Ok(reply?.job.unwrap_or_default()))
                    .boxed())
            }
        }
    };
}

job_calls!(fetch);
job_calls!(kvsweep);

/// Every job of one service.
pub fn list<J: Job>(connection: &Connection) -> BoxStream<'_, Result<J, Fault>> {
    let pages = stream::try_unfold(Some(String::new()), move |token| async move {
        let Some(token) = token else {
            return Ok::<_, Fault>(None);
        };
        let (jobs, next) = J::page(connection, token).await?;
        Ok(Some((
            stream::iter(jobs).map(Ok),
            Some(next).filter(|next| !next.is_empty()),
        )))
    });
    pages.try_flatten().boxed()
}

/// Follows a job until it stops running, through a restart of its server.
pub fn watch<J: Job>(connection: &Connection, id: &str) -> BoxStream<'static, Result<J, Fault>> {
    let (connection, id) = (connection.clone(), id.to_owned());
    Box::pin(async_stream::try_stream! {
        let mut retry = Retry::for_job();
        loop {
            let mut updates = stream::once(J::attach(&connection, &id)).try_flatten().boxed();
            let fault = loop {
                match updates.next().await {
                    Some(Ok(job)) => {
                        retry.reset();
                        let running = job.info().state() == JobState::Running;
                        yield job;
                        if !running {
                            return;
                        }
                    }
                    Some(Err(fault)) => break fault,
                    None => break Fault::new(Reason::ServerUnreachable, "the watch ended before the job did"),
                }
            };
            retry.after(fault).await?;
        }
    })
}
