//! KvSweep.

use crate::{base::Fault, server::Context};

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Config {}

mod grpc;

#[derive(Clone)]
pub struct Service {
    jobs: crate::jobs::Jobs<Idle>,
}

impl Service {
    pub async fn start(_config: &Config, context: &Context) -> Result<Self, Fault> {
        Ok(Self {
            jobs: crate::jobs::Jobs::open(Idle, context).await?,
        })
    }
}

struct Idle;

impl crate::jobs::Work for Idle {
    const SERVICE: &'static str = "kvsweep";
    const RESUME_WITHIN: std::time::Duration = std::time::Duration::MAX;
    type Spec = crate::proto::kvsweep::v1::Spec;
    type Progress = crate::proto::kvsweep::v1::Progress;

    fn describe(spec: &Self::Spec) -> String {
        spec.url.clone()
    }

    async fn run(&self, run: crate::jobs::Run<Self>) -> Result<crate::jobs::Outcome, Fault> {
        run.stop.cancelled().await;
        Ok(crate::jobs::Outcome::Stopped)
    }
}
