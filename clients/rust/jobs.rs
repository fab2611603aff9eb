//! The job calls, which Fetch and KvSweep both have.

use std::time::Duration;

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use tokio::time::Instant;

use super::{Connection, Fault, Reason, Secret};
use crate::{
    base::backoff::Backoff,
    proto::{
        common::v1::{JobInfo, JobState},
        fetch, kvsweep,
    },
};

/// How long a watch tries to reach its server again.
pub const REATTACH_FOR: Duration = Duration::from_secs(300);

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
        let mut reattach = Reattach::default();
        loop {
            let mut updates = stream::once(J::attach(&connection, &id)).try_flatten().boxed();
            let fault = loop {
                match updates.next().await {
                    Some(Ok(job)) => {
                        reattach.succeeded();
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
            reattach.after(fault).await?;
        }
    })
}

/// The patience of a stream that carries on after its server comes back.
pub struct Reattach {
    backoff: Backoff,
    lost_at: Option<Instant>,
}

impl Default for Reattach {
    fn default() -> Self {
        Self {
            backoff: Backoff::new(Duration::from_millis(50), Duration::from_secs(1)),
            lost_at: None,
        }
    }
}

impl Reattach {
    /// The server has answered.
    pub fn succeeded(&mut self) {
        if self.lost_at.take().is_some() {
            self.backoff.reset();
        }
    }

    /// Waits before another try, or gives the fault back if there should be none.
    pub async fn after(&mut self, fault: Fault) -> Result<(), Fault> {
        if !fault.is_transient() || self.lost_at.is_some_and(|at| at.elapsed() > REATTACH_FOR) {
            return Err(fault);
        }
        self.lost_at.get_or_insert_with(|| {
            tracing::warn!("waiting for the server: {fault}");
            Instant::now()
        });
        self.backoff.wait().await;
        Ok(())
    }
}
