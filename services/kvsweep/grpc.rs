//! The gRPC face of KvSweep.

use futures::StreamExt;
use tonic::{Request, Response, Status, Streaming};

use super::{Intake, Service};
use crate::{
    base::{Fault, Reason},
    jobs::{JobId, job_methods},
    proto::kvsweep::v1::{self as pb, kv_sweep_service_server::KvSweepService},
    server::Replies,
};

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl KvSweepService for Service {
    job_methods!(pb);

    type SweepStream = Replies<pb::SweepResponse>;

    async fn sweep(&self, request: Request<pb::SweepRequest>) -> Reply<Self::SweepStream> {
        let pb::SweepRequest {
            url,
            keys,
            keys_raw,
            pattern,
            pattern_raw,
            password,
            options,
            id,
            resume,
            format,
        } = request.into_inner();
        let create = pb::CreateJobRequest {
            url,
            keys,
            keys_raw,
            pattern,
            pattern_raw,
            password,
            options,
            id,
            resume,
        };
        let id = self.create(create).await?.info.id;
        let results = self
            .results(pb::ReadResultsRequest {
                id,
                format,
                ..Default::default()
            })
            .await?;
        let convert = |response: Result<pb::ReadResultsResponse, Fault>| {
            let pb::ReadResultsResponse {
                results,
                lines,
                position,
                job,
            } = response?;
            // A caller who made the job here learns of its failure as that of the call.
            match job
                .as_ref()
                .and_then(|job| job.info.as_ref())
                .filter(|info| info.reason() != Reason::Unspecified)
            {
                Some(info) => Err(Fault::new(info.reason(), &info.message).into()),
                None => Ok(pb::SweepResponse {
                    results,
                    lines,
                    position,
                    job,
                }),
            }
        };
        Ok(Response::new(results.map(convert).boxed()))
    }

    async fn upload_keys(
        &self,
        request: Request<Streaming<pb::UploadKeysRequest>>,
    ) -> Reply<pb::UploadKeysResponse> {
        let (mut messages, mut intake) = (request.into_inner(), None);
        while let Some(mut message) = messages.message().await? {
            let begun = match (intake, message.create.take()) {
                (None, Some(create)) => Intake::begin(&self.jobs, create).await?,
                (Some(intake), None) => intake,
                _ => {
                    return Err(Fault::bad_request(
                        "set `create` in the first message, and in no other",
                    )
                    .into());
                }
            };
            if message.finish {
                let job = begun.add(message).await?.finish(&self.jobs).await?;
                return Ok(Response::new(pb::UploadKeysResponse {
                    job: Some(job.into()),
                }));
            }
            intake = Some(begun.add(message).await?);
        }
        Err(Fault::new(
            Reason::UnfinishedStream,
            "the keys ended without `finish`, so no job was made",
        )
        .into())
    }

    type ReadResultsStream = Replies<pb::ReadResultsResponse>;

    async fn read_results(
        &self,
        request: Request<pb::ReadResultsRequest>,
    ) -> Reply<Self::ReadResultsStream> {
        let results = self.results(request.into_inner()).await?;
        Ok(Response::new(results.map(|response| Ok(response?)).boxed()))
    }

    async fn discard_results(
        &self,
        request: Request<pb::DiscardResultsRequest>,
    ) -> Reply<pb::DiscardResultsResponse> {
        self.discard(&JobId::parse(&request.get_ref().id)?).await?;
        Ok(Response::new(pb::DiscardResultsResponse {}))
    }
}
