//! What happens to jobs unasked: a server resumes the interrupted ones, and old ones expire.

use std::time::Duration;

use super::{Attempt, Jobs, Work, directory::JobDir, expiry::expire};
use crate::{base::Fault, proto::common::v1::JobState};

/// How soon a job is taken over from another server that has stopped, as in an overlapping restart.
const TAKEOVER_INTERVAL: Duration = Duration::from_secs(3);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(3600);

impl<W: Work> Jobs<W> {
    /// Runs until the shutdown, and expires jobs at least once.
    pub(super) async fn keep_up(self) {
        tokio::join!(
            self.repeat(EXPIRY_INTERVAL, |jobs| expire::<W>(&jobs.0.root)),
            self.repeat(TAKEOVER_INTERVAL, |jobs| jobs
                .resume_interrupted(JobDir::has_progress)),
        );
    }

    /// Blocks. Only a server resumes jobs, and only those that a server made.
    pub(super) fn resume_interrupted(
        &self,
        worth_a_look: fn(&JobDir) -> bool,
    ) -> Result<(), Fault> {
        if !self.is_server() {
            return Ok(());
        }
        for dir in JobDir::all(&self.0.root)?.into_iter().filter(worth_a_look) {
            let _starting = self.0.starting.lock();
            let ours_and = |state| {
                dir.observe::<W>()
                    .is_ok_and(|job| job.info.on_server && job.info.state() == state)
            };
            if ours_and(JobState::Interrupted)
                && !self.0.live.lock().contains_key(&dir.id)
                && !self.0.context.shutdown.is_cancelled()
                && let Ok(claim) = dir.claim()
                // Under our own lock it shows as running, unless it was cancelled meanwhile.
                && ours_and(JobState::Running)
            {
                let password = claim.password();
                // A job that was accepted once resumes even if --max-jobs has since been lowered.
                self.launch(
                    claim,
                    dir.read()?,
                    password,
                    Attempt::Resumed,
                    self.slot().ok(),
                );
            }
        }
        Ok(())
    }

    async fn repeat(&self, interval: Duration, chore: fn(&Self) -> Result<(), Fault>) {
        loop {
            if let Err(fault) = self.on_disk(chore).await {
                tracing::warn!(service = W::SERVICE, "cannot look after the jobs: {fault}");
            }
            let pause = tokio::time::sleep(interval);
            if self
                .0
                .context
                .shutdown
                .run_until_cancelled(pause)
                .await
                .is_none()
            {
                return;
            }
        }
    }
}
