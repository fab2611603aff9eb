//! KvSweep reads keys from a Redis that may not answer, or may answer nil falsely, and gives each one
//! exactly one result: found, confirmed missing, or failed.
//!
//! `intake` puts a job's keys on disk, `sweep` asks a `source` for them in rounds and keeps its place in
//! the `store`, and `output` streams the results. `absence`, `controls` and `window` decide, without I/O.

mod absence;
mod config;
mod controls;
mod grpc;
mod intake;
mod metrics;
mod output;
mod settings;
mod source;
mod store;
mod sweep;
mod window;
mod work;

use std::{fs, io};

use tokio_util::sync::CancellationToken;

pub use self::{
    config::Config,
    source::address::{SCHEMES, parse_url, with_netrc},
};
use self::{intake::Intake, metrics::Metrics, store::checkpoint::RESULTS, work::Sweeps};
use crate::{
    base::{Fault, IoContext, Reason, blocking},
    jobs::{JobId, Jobs, Snapshot},
    proto::{
        common::v1::JobState,
        kvsweep::v1::{CreateJobRequest, Job},
    },
    server::Context,
};

#[derive(Clone)]
pub struct Service {
    jobs: Jobs<Sweeps>,
    shutdown: CancellationToken,
}

impl Service {
    pub async fn start(config: &Config, context: &Context) -> Result<Self, Fault> {
        let work = Sweeps::new(
            context.dialer.clone(),
            Metrics::register(&context.metrics),
            config.max_sweep_keys,
        );
        Ok(Self {
            jobs: Jobs::open(work, context).await?,
            shutdown: context.shutdown.clone(),
        })
    }

    async fn create(&self, request: CreateJobRequest) -> Result<Snapshot<Sweeps>, Fault> {
        Intake::begin(&self.jobs, request)
            .await?
            .finish(&self.jobs)
            .await
    }

    async fn delete(&self, id: JobId) -> Result<(), Fault> {
        self.jobs.delete(&id).await
    }

    /// A job that has succeeded never runs again, so nothing else writes its files.
    async fn discard(&self, id: &JobId) -> Result<(), Fault> {
        if self.jobs.get(id).await?.info.state() != JobState::Succeeded {
            let message = format!(
                "job {id} has not succeeded, so a retry needs its results; delete the job instead"
            );
            return Err(Fault::new(Reason::JobState, message));
        }
        let path = self.jobs.dir(id).join(RESULTS);
        blocking(move || match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other.doing(|| format!("remove {}", path.display())),
        })
        .await
    }
}

impl From<Snapshot<Sweeps>> for Job {
    fn from(job: Snapshot<Sweeps>) -> Self {
        Self {
            info: Some(job.info),
            spec: Some(job.spec),
            progress: Some(job.progress),
        }
    }
}
