//! The gRPC face of Fetch.

use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status};

use super::{Service, job::Fetcher};
use crate::{
    base::Secret,
    jobs::{JobId, Snapshot},
    proto::fetch::v1::{self as pb, fetch_service_server::FetchService},
    server::Replies,
};

type Reply<T> = Result<Response<T>, Status>;

impl From<Snapshot<Fetcher>> for pb::Job {
    fn from(job: Snapshot<Fetcher>) -> Self {
        Self {
            info: Some(job.info),
            spec: Some(job.spec),
            progress: Some(job.progress),
        }
    }
}

#[tonic::async_trait]
impl FetchService for Service {
    type DownloadStream = Replies<pb::DownloadResponse>;

    async fn download(&self, request: Request<pb::DownloadRequest>) -> Reply<Self::DownloadStream> {
        let pb::DownloadRequest {
            url,
            destination,
            password,
            options,
            id,
            resume,
        } = request.into_inner();
        let job = self
            .create(pb::CreateJobRequest {
                url,
                destination,
                password,
                options,
                id,
                resume,
            })
            .await?;
        let updates = self.jobs.watch(JobId::parse(&job.info.id)?);
        Ok(Response::new(
            updates
                .map(|job| {
                    Ok(pb::DownloadResponse {
                        job: Some(job?.into()),
                    })
                })
                .boxed(),
        ))
    }

    async fn create_job(
        &self,
        request: Request<pb::CreateJobRequest>,
    ) -> Reply<pb::CreateJobResponse> {
        let job = self.create(request.into_inner()).await?;
        Ok(Response::new(pb::CreateJobResponse {
            job: Some(job.into()),
        }))
    }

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
        self.delete(JobId::parse(&request.get_ref().id)?).await?;
        Ok(Response::new(pb::DeleteJobResponse {}))
    }

    async fn list_files(
        &self,
        request: Request<pb::ListFilesRequest>,
    ) -> Reply<pb::ListFilesResponse> {
        Ok(Response::new(self.search(request.into_inner()).await?))
    }

    type WatchFilesStream = Replies<pb::WatchFilesResponse>;

    async fn watch_files(
        &self,
        request: Request<pb::WatchFilesRequest>,
    ) -> Reply<Self::WatchFilesStream> {
        let request = request.into_inner();
        Ok(Response::new(
            self.follow(JobId::parse(&request.job_id)?, request.cursor)
                .err_into()
                .boxed(),
        ))
    }
}
