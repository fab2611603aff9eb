//! Fetch moves files from an FTP host to a directory or to ChunkStore, and loses none.
//!
//! `ftp` speaks the protocol, `delivery` makes files durable, and `drain` decides what happens when.
//! The rest turns requests into runs of those three.

mod config;
mod delivery;
mod drain;
mod error;
mod feeds;
mod filter;
mod ftp;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzz;
mod grpc;
mod job;
mod journal;
mod metrics;
mod name;
mod plan;
mod records;
mod spool;
mod stamp;
mod store_note;

use std::{sync::Arc, time::Duration};

pub use self::{
    config::{Config, Feed, Flags},
    ftp::SCHEMES,
    plan::CHUNKS_SCHEME,
};
use self::{
    delivery::Destination, feeds::Feeds, job::Fetcher, journal::Journals, metrics::Counters,
    plan::Plan,
};
use crate::{
    base::{Fault, Secret, blocking, remote::Remote},
    client::Connection,
    jobs::{JobId, Jobs, NewJob, Snapshot},
    proto::fetch::v1::{CreateJobRequest, Options, Spec},
    server::{Context, Role},
};

const EXPIRE_EVERY: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Service {
    /// Shared so that the metrics can hold it weakly: they outlive it, and it holds them.
    jobs: Arc<Jobs<Fetcher>>,
}

impl Service {
    /// `chunks` leads to the ChunkStore that `chunks://` destinations are in.
    pub async fn start(
        config: &Config,
        context: &Context,
        chunks: Connection,
    ) -> Result<Self, Fault> {
        let fetcher = Fetcher {
            context: context.clone(),
            chunks,
            chunk_store: config.chunk_store.clone(),
            journals: Journals::new(&context.data_dir, config.journal_retention),
            counters: Counters::register(&context.metrics),
            feeds: Feeds::new(&config.feeds)?,
        };
        let service = Self {
            jobs: Arc::new(Jobs::open(fetcher, context).await?),
        };
        metrics::register_gauges(&context.metrics, Arc::downgrade(&service.jobs));
        if context.role == Role::Server {
            feeds::align(&service.jobs, &[]).await?;
        }
        context
            .tasks
            .spawn(service.clone().expire_journals(config.journal_retention));
        Ok(service)
    }

    /// Brings the feeds in line with `config`. If any of them is wrong, all stay as they are.
    pub async fn reload(&self, config: &Config) {
        let aligned = async {
            feeds::align(&self.jobs, &self.jobs.work().feeds.replace(&config.feeds)?).await
        };
        if let Err(fault) = aligned.await {
            tracing::error!("cannot bring the feeds in line with the settings: {fault}");
        }
    }

    async fn create(&self, request: CreateJobRequest) -> Result<Snapshot<Fetcher>, Fault> {
        let id = JobId::parse_optional(&request.id)?;
        if id.as_ref().is_some_and(|id| feeds::name_of(id).is_some()) {
            return Err(Fault::bad_request(
                "ids that start with feed- belong to the feeds of the settings file; choose another",
            ));
        }
        let options = request.options.unwrap_or_default();
        let (spec, password) = specify(
            &request.url,
            request.destination,
            options,
            Secret::new(request.password),
        )?;
        let fetcher = self.jobs.work();
        Destination::check(&Plan::new(&spec)?, &fetcher.context, &fetcher.chunks).await?;
        self.jobs
            .create(NewJob {
                id,
                spec,
                password,
                resume: request.resume,
                draft: None,
            })
            .await
    }

    async fn delete(&self, id: JobId) -> Result<(), Fault> {
        self.jobs.delete(&id).await?;
        let journals = self.jobs.work().journals.clone();
        blocking(move || journals.delete(&id)).await
    }

    async fn expire_journals(self, retention: Duration) {
        let shutdown = &self.jobs.work().context.shutdown;
        let every = retention.clamp(Duration::from_secs(1), EXPIRE_EVERY);
        loop {
            let jobs = self.jobs.clone();
            let expired = blocking(move || {
                let journals = &jobs.work().journals;
                match journals.are_due_to_expire(every) {
                    true => journals.expire(|id| jobs.dir(id).exists()),
                    false => Ok(()),
                }
            });
            if let Err(fault) = expired.await {
                tracing::warn!("cannot remove old journals: {fault}");
            }
            if shutdown
                .run_until_cancelled(tokio::time::sleep(every))
                .await
                .is_none()
            {
                return;
            }
        }
    }
}

/// Parts a request into what may be stored and shown, and its password.
fn specify(
    url: &str,
    destination: String,
    options: Options,
    password: Option<Secret>,
) -> Result<(Spec, Option<Secret>), Fault> {
    let remote = Remote::parse(url, SCHEMES)?.or_password(password);
    let spec = Spec {
        url: remote.url.into(),
        destination,
        options: Some(options),
    };
    Ok((spec, remote.password))
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
