//! What happens to jobs unasked: a server resumes the interrupted ones, and old ones expire.

use std::time::Duration;

use tokio::time::sleep;

use super::{Attempt, Jobs, Work, directory::JobDir, expiry::expire};
use crate::{
    base::{Fault, chore::take_turn},
    proto::common::v1::JobState,
};

/// How soon a job is taken over from another server that has stopped, as in an overlapping restart.
const TAKEOVER_INTERVAL: Duration = Duration::from_secs(3);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(3600);

type Chore<W> = fn(&Jobs<W>) -> Result<(), Fault>;

impl<W: Work> Jobs<W> {
    /// Runs until the shutdown. `open` has just looked for interrupted jobs.
    pub(super) async fn keep_up(self) {
        let expiry = async {
            self.attend(Self::expire_if_due).await;
            self.repeat(EXPIRY_INTERVAL, Self::expire_if_due).await;
        };
        let takeover = self.repeat(TAKEOVER_INTERVAL, |jobs| {
            jobs.resume_interrupted(JobDir::has_progress)
        });
        tokio::join!(expiry, takeover);
    }

    /// Blocks. Expiry reads every record, which a command that runs each minute should not wait for.
    fn expire_if_due(&self) -> Result<(), Fault> {
        let (root, retention) = (&self.0.root, self.0.context.job_retention);
        match take_turn(
            &root.with_extension("expired"),
            EXPIRY_INTERVAL.min(retention),
        ) {
            true => expire::<W>(root),
            false => Ok(()),
        }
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
            // Under our own lock it shows as running, unless it was cancelled meanwhile.
            if ours_and(JobState::Interrupted)
                && !self.0.live.lock().contains_key(&dir.id)
                && !self.0.context.shutdown.is_cancelled()
                && let Ok(claim) = dir.claim()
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

    async fn repeat(&self, interval: Duration, chore: Chore<W>) {
        let pause = || self.0.context.shutdown.run_until_cancelled(sleep(interval));
        while pause().await.is_some() {
            self.attend(chore).await;
        }
    }

    async fn attend(&self, chore: Chore<W>) {
        if let Err(fault) = self.on_disk(chore).await {
            tracing::warn!(service = W::SERVICE, "cannot look after the jobs: {fault}");
        }
    }
}
