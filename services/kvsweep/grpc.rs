//! The gRPC face of KvSweep.

use futures::StreamExt;
use tonic::{Request, Response, Status};

use super::{Idle, Service};
use crate::{
    base::Secret,
    jobs::{JobId, Snapshot},
    proto::kvsweep::v1::{self as pb, kv_sweep_service_server::KvSweepService},
    server::Replies,
};

type Reply<T> = Result<Response<T>, Status>;

impl From<Snapshot<Idle>> for pb::Job {
    fn from(job: Snapshot<Idle>) -> Self {
        Self {
            info: Some(job.info),
            spec: Some(job.spec),
            progress: Some(job.progress),
        }
    }
}

#[tonic::async_trait]
impl KvSweepService for Service {
    async fn get_job(&self, request: Request<pb::GetJobRequest>) -> Reply<pb::GetJobResponse> {
        let job = self.jobs.get(&JobId::parse(&request.get_ref().id)?).await?;
        Ok(Response::new(pb::GetJobResponse {
            job: Some(job.into()),
        }))
    }

    async fn list_jobs(
        &self,
        request: Request<pb::ListJobsRequest>,
    ) -> Reply<pb::ListJobsResponse> {
        let request = request.into_inner();
        let page = self
            .jobs
            .list(request.page_size, request.page_token)
            .await?;
        Ok(Response::new(pb::ListJobsResponse {
            jobs: page.jobs.into_iter().map(Into::into).collect(),
            next_page_token: page.next_token,
        }))
    }

    type WatchJobStream = Replies<pb::WatchJobResponse>;

    async fn watch_job(
        &self,
        request: Request<pb::WatchJobRequest>,
    ) -> Reply<Self::WatchJobStream> {
        let updates = self.jobs.watch(JobId::parse(&request.get_ref().id)?);
        Ok(Response::new(
            updates
                .map(|job| {
                    Ok(pb::WatchJobResponse {
                        job: Some(job?.into()),
                    })
                })
                .boxed(),
        ))
    }

    async fn cancel_job(
        &self,
        request: Request<pb::CancelJobRequest>,
    ) -> Reply<pb::CancelJobResponse> {
        let job = self
            .jobs
            .cancel(&JobId::parse(&request.get_ref().id)?)
            .await?;
        Ok(Response::new(pb::CancelJobResponse {
            job: Some(job.into()),
        }))
    }

    async fn retry_job(
        &self,
        request: Request<pb::RetryJobRequest>,
    ) -> Reply<pb::RetryJobResponse> {
        let request = request.into_inner();
        let job = self
            .jobs
            .retry(&JobId::parse(&request.id)?, Secret::new(request.password))
            .await?;
        Ok(Response::new(pb::RetryJobResponse {
            job: Some(job.into()),
        }))
    }

    async fn delete_job(
        &self,
        request: Request<pb::DeleteJobRequest>,
    ) -> Reply<pb::DeleteJobResponse> {
        self.jobs
            .delete(&JobId::parse(&request.get_ref().id)?)
            .await?;
        Ok(Response::new(pb::DeleteJobResponse {}))
    }
}
