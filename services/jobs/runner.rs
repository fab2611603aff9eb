//! Runs one job: gives the work what it needs, saves its progress, and records how it ended.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::FutureExt;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{Attempt, Jobs, Outcome, Run, Snapshot, Work, directory::Claim};
use crate::{
    base::{Fault, Reason, Secret, blocking},
    proto::common::v1::{JobInfo, JobState},
    server::Metrics,
};

/// How often progress is saved, and another process's wish to cancel is noticed.
const TICK: Duration = Duration::from_millis(500);

/// A job that this process runs.
pub(super) struct Live<W: Work> {
    info: JobInfo,
    spec: W::Spec,
    progress: watch::Receiver<W::Progress>,
    cancelled: CancellationToken,
    /// Fires once the job's end is recorded and its lock is free.
    pub ended: CancellationToken,
}

impl<W: Work> Live<W> {
    pub fn snapshot(&self) -> Snapshot<W> {
        Snapshot {
            info: self.info.clone(),
            spec: self.spec.clone(),
            progress: self.progress.borrow().clone(),
        }
    }

    pub fn cancel(&self) {
        self.cancelled.cancel();
    }
}

#[derive(Default)]
pub(super) struct JobMetrics {
    running: Gauge,
    ended: Family<[(&'static str, &'static str); 1], Counter>,
}

impl JobMetrics {
    pub fn register(service: &str, metrics: &Metrics) -> Self {
        let this = Self::default();
        metrics.register(
            &format!("{service}_jobs_running"),
            "Jobs running now",
            this.running.clone(),
        );
        metrics.register(
            &format!("{service}_jobs_ended"),
            "Jobs ended, by state",
            this.ended.clone(),
        );
        this
    }
}

impl<W: Work> Jobs<W> {
    /// Starts a job that is recorded as running.
    pub(super) fn launch(
        &self,
        claim: Claim,
        mut job: Snapshot<W>,
        password: Option<Secret>,
        attempt: Attempt,
        slot: Option<OwnedSemaphorePermit>,
    ) {
        let id = claim.dir.id.clone();
        let (sender, progress) = watch::channel(job.progress.clone());
        let (cancelled, ended) = (CancellationToken::new(), CancellationToken::new());
        let run = Run {
            id: id.clone(),
            dir: claim.dir.path.clone(),
            spec: job.spec.clone(),
            password,
            attempt,
            stop: self.0.context.shutdown.child_token(),
            progress: sender,
        };
        let live = Live {
            info: job.info.clone(),
            spec: job.spec.clone(),
            progress: progress.clone(),
            cancelled: cancelled.clone(),
            ended: ended.clone(),
        };
        self.0.live.lock().insert(id.clone(), live);

        let span = tracing::info_span!(parent: None, "job", service = W::SERVICE, job = %id);
        let jobs = self.clone();
        let task = async move {
            let shared = &jobs.0;
            let claim = Arc::new(claim);
            tracing::info!(?attempt, description = job.info.description, "job started");
            shared.metrics.running.inc();
            let result = jobs.supervise(run, &claim, &cancelled).await;
            shared.metrics.running.dec();

            job.progress = progress.borrow().clone();
            let interrupted = shared.context.shutdown.is_cancelled();
            conclude(&mut job.info, result, cancelled.is_cancelled(), interrupted);
            let state = job.info.state().as_str_name();
            tracing::info!(state, detail = job.info.message, "job stopped");
            let recorded = blocking({
                let claim = claim.clone();
                move || record(&claim, &job)
            });
            match recorded.await {
                Ok(true) => drop(
                    shared
                        .metrics
                        .ended
                        .get_or_create(&[("state", state)])
                        .inc(),
                ),
                Ok(false) => {}
                Err(fault) => tracing::error!("the job's end was not recorded: {fault}"),
            }

            drop((claim, slot));
            shared.live.lock().remove(&id);
            ended.cancel();
        };
        self.0.context.tasks.spawn(task.instrument(span));
    }

    async fn supervise(
        &self,
        run: Run<W>,
        claim: &Arc<Claim>,
        cancelled: &CancellationToken,
    ) -> Result<Outcome, Fault> {
        let (stop, mut progress) = (run.stop.clone(), run.progress.subscribe());
        let finished = CancellationToken::new();
        let work = async {
            let _finished = finished.drop_guard_ref();
            let result = AssertUnwindSafe(self.0.work.run(run)).catch_unwind().await;
            let bug =
                "the job met a bug in Haulyard; the log has the details, and a retry carries on";
            result.unwrap_or_else(|_| Err(Fault::new(Reason::Internal, bug)))
        };
        let pass_on_cancel = finished.run_until_cancelled(async {
            cancelled.cancelled().await;
            stop.cancel();
        });
        let tick = async {
            while finished
                .run_until_cancelled(tokio::time::sleep(TICK))
                .await
                .is_some()
            {
                let changed = progress.has_changed().unwrap_or(false);
                let encoded = changed.then(|| progress.borrow_and_update().encode_to_vec());
                let claim = claim.clone();
                let cancel_requested = blocking(move || {
                    // Progress is only for show, and a full disk is the work's to report.
                    let _ = encoded.map(|encoded| claim.save_progress(&encoded));
                    claim.dir.cancel_requested()
                });
                if cancel_requested.await {
                    cancelled.cancel();
                }
            }
        };
        tokio::join!(work, pass_on_cancel, tick).0
    }
}

/// Saves where the job stopped, and says whether it has ended.
fn record<W: Work>(claim: &Claim, job: &Snapshot<W>) -> Result<bool, Fault> {
    if job.info.state() == JobState::Interrupted {
        let _ = claim.save_progress(&job.progress.encode_to_vec());
        return Ok(false);
    }
    claim.end(job).map(|()| true)
}

/// An error during a shutdown may well be caused by it, so that job is resumed rather than failed.
fn conclude(info: &mut JobInfo, result: Result<Outcome, Fault>, cancelled: bool, shutdown: bool) {
    match result {
        Ok(Outcome::Done) => close(info, JobState::Succeeded),
        Ok(Outcome::Incomplete(message)) => {
            close(info, JobState::Incomplete);
            info.message = message;
        }
        Ok(Outcome::Stopped) if cancelled => close(info, JobState::Cancelled),
        Err(fault) if cancelled || !shutdown => {
            close(info, JobState::Failed);
            info.set_reason(fault.reason);
            info.message = fault.message;
        }
        Ok(Outcome::Stopped) | Err(_) => info.set_state(JobState::Interrupted),
    }
}

pub(super) fn close(info: &mut JobInfo, state: JobState) {
    info.set_state(state);
    info.end_time = Some(SystemTime::now().into());
}

pub(super) fn reopen(info: &mut JobInfo) {
    info.set_state(JobState::Running);
    info.set_reason(Reason::Unspecified);
    info.message.clear();
    info.end_time = None;
}
