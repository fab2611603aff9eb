//! The gRPC face of Fetch.

use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status};

use super::{Service, job::Fetcher};
use crate::{
    jobs::{JobId, Snapshot, job_methods},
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
    job_methods!(pb);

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
