//! The gRPC methods that every service with jobs has.

/// Writes the job methods into a service's `impl`. Each service has its own messages, of the same names
/// and shapes, in the module `$pb`. It supplies `jobs`, `create` and `delete`, and a `Job` from a snapshot,
/// and imports `JobId` and `StreamExt`.
macro_rules! job_methods {
    ($pb:ident) => {
        type WatchJobStream = $crate::server::Replies<$pb::WatchJobResponse>;

        $crate::jobs::job_methods! { |service, request|
            create_job($pb::CreateJobRequest) -> $pb::CreateJobResponse {
                let job = service.create(request).await?;
                $pb::CreateJobResponse { job: Some(job.into()) }
            }

            get_job($pb::GetJobRequest) -> $pb::GetJobResponse {
                let job = service.jobs.get(&JobId::parse(&request.id)?).await?;
                $pb::GetJobResponse { job: Some(job.into()) }
            }

            list_jobs($pb::ListJobsRequest) -> $pb::ListJobsResponse {
                let page = service.jobs.list(request.page_size, request.page_token).await?;
                $pb::ListJobsResponse {
                    jobs: page.jobs.into_iter().map(Into::into).collect(),
                    next_page_token: page.next_token,
                }
            }

            watch_job($pb::WatchJobRequest) -> Self::WatchJobStream {
                let updates = service.jobs.watch(JobId::parse(&request.id)?);
                updates.map(|job| Ok($pb::WatchJobResponse { job: Some(job?.into()) })).boxed()
            }

            cancel_job($pb::CancelJobRequest) -> $pb::CancelJobResponse {
                let job = service.jobs.cancel(&JobId::parse(&request.id)?).await?;
                $pb::CancelJobResponse { job: Some(job.into()) }
            }

            retry_job($pb::RetryJobRequest) -> $pb::RetryJobResponse {
                let password = $crate::base::Secret::new(request.password);
                let job = service.jobs.retry(&JobId::parse(&request.id)?, password).await?;
                $pb::RetryJobResponse { job: Some(job.into()) }
            }

            delete_job($pb::DeleteJobRequest) -> $pb::DeleteJobResponse {
                service.delete(JobId::parse(&request.id)?).await?;
                $pb::DeleteJobResponse {}
            }
        }
    };

    // `async_trait` does not look inside a macro, so this is the signature that it would write.
    (|$service:ident, $request:ident| $($name:ident($in:ty) -> $out:ty $body:block)*) => {$(
        fn $name<'service: 'call, 'call>(
            &'service self,
            request: tonic::Request<$in>,
        ) -> futures::future::BoxFuture<'call, Result<tonic::Response<$out>, tonic::Status>>
        where
            Self: 'call,
        {
            let ($service, $request) = (self, request.into_inner());
            Box::pin(async move { Ok(tonic::Response::new($body)) })
        }
    )*};
}

pub(crate) use job_methods;
