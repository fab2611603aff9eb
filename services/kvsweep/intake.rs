//! Takes in a request and its keys, and makes a job of them.

use super::{
    settings,
    source::address::{parse_url, with_netrc},
    store::spool::{LONGEST_KEY, Spool},
    work::Sweeps,
};
use crate::{
    base::{Fault, Secret, blocking, text},
    jobs::{Draft, JobId, Jobs, NewJob, Snapshot},
    proto::kvsweep::v1::{CreateJobRequest, Spec, UploadKeysRequest},
};

/// A job in the making. Dropping it leaves nothing behind.
pub struct Intake {
    job: NewJob<Sweeps>,
    spool: Spool,
    draft: Draft,
}

impl Intake {
    pub async fn begin(jobs: &Jobs<Sweeps>, request: CreateJobRequest) -> Result<Self, Fault> {
        let remote = parse_url(&request.url)?.or_password(Secret::new(request.password));
        // The job reads netrc for itself, so that the server's own password is never stored with it.
        let checked = remote.clone();
        blocking(|| with_netrc(checked)).await?;
        let pattern = text::from_fields("pattern", request.pattern, request.pattern_raw)?;
        if pattern.len() > LONGEST_KEY {
            return Err(Fault::bad_request(
                "the pattern is longer than the limit of 64 KiB",
            ));
        }
        let (pattern, pattern_raw) = text::to_fields(&pattern);
        let options = Some(settings::complete(request.options)?);
        let job = NewJob {
            id: JobId::parse_optional(&request.id)?,
            spec: Spec {
                url: remote.url.into(),
                pattern,
                pattern_raw,
                options,
                ..Spec::default()
            },
            password: remote.password,
            resume: request.resume,
            draft: None,
        };
        let (draft, most_keys) = (jobs.draft().await?, jobs.work().most_keys);
        let intake = blocking(move || {
            Spool::create(draft.dir(), most_keys).map(|spool| Self { job, spool, draft })
        })
        .await?;
        intake
            .add(UploadKeysRequest {
                keys: request.keys,
                keys_raw: request.keys_raw,
                ..UploadKeysRequest::default()
            })
            .await
    }

    pub async fn add(mut self, more: UploadKeysRequest) -> Result<Self, Fault> {
        if more.keys.is_empty() && more.keys_raw.is_empty() && more.lines.is_empty() {
            return Ok(self);
        }
        if !self.job.spec.pattern.is_empty() || !self.job.spec.pattern_raw.is_empty() {
            return Err(Fault::bad_request(
                "both keys and a pattern are given; give one",
            ));
        }
        blocking(move || {
            more.keys
                .iter()
                .try_for_each(|key| self.spool.add_key(key.as_bytes()))?;
            more.keys_raw
                .iter()
                .try_for_each(|key| self.spool.add_key(key))?;
            self.spool.add_lines(&more.lines)?;
            Ok(self)
        })
        .await
    }

    pub async fn finish(self, jobs: &Jobs<Sweeps>) -> Result<Snapshot<Sweeps>, Fault> {
        let Self {
            mut job,
            spool,
            draft,
        } = self;
        (job.spec.key_count, job.spec.key_hash) = blocking(|| spool.finish()).await?;
        jobs.create(NewJob {
            draft: Some(draft),
            ..job
        })
        .await
    }
}
