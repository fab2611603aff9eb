//! Follows a job. Watchers take snapshots at their own pace, so a slow one never slows the job.

use std::time::Duration;

use futures::{Stream, TryStreamExt};
use tokio::time::Instant;

use super::{JobId, Jobs, Snapshot, Work};
use crate::{base::Fault, proto::common::v1::JobState, server::HEARTBEAT};

const POLL: Duration = Duration::from_millis(200);

impl<W: Work> Jobs<W> {
    /// The job as it stands, then as it changes and at every heartbeat. In the last item it is not
    /// running. A shutdown ends the stream with an error instead.
    pub fn watch(
        &self,
        id: JobId,
    ) -> impl Stream<Item = Result<Snapshot<W>, Fault>> + Send + use<W> {
        let jobs = self.clone();
        async_stream::try_stream! {
            let mut sent: Option<(W::Progress, Instant)> = None;
            loop {
                let job = jobs.get(&id).await?;
                let state = job.info.state();
                let unfinished = matches!(state, JobState::Running | JobState::Interrupted);
                if unfinished && jobs.0.context.shutdown.is_cancelled() {
                    Err(Fault::shutting_down())?;
                }
                if state != JobState::Running {
                    yield job;
                    break;
                }
                if sent.as_ref().is_none_or(|(progress, at)| *progress != job.progress || at.elapsed() + POLL >= HEARTBEAT) {
                    sent = Some((job.progress.clone(), Instant::now()));
                    yield job;
                }
                jobs.pause(&id).await;
            }
        }
    }

    /// The job once it is not running.
    pub async fn wait(&self, id: &JobId) -> Result<Snapshot<W>, Fault> {
        let last = self
            .watch(id.clone())
            .try_fold(None, |_, job| async { Ok(Some(job)) });
        Ok(last
            .await?
            .expect("a watch ends with a snapshot or an error"))
    }

    /// Waits for the next look, which comes early if the job ends here.
    async fn pause(&self, id: &JobId) {
        let ended = self.0.live.lock().get(id).map(|live| live.ended.clone());
        // It may have ended since the last look, which a short pause finds out soon enough.
        let pause = tokio::time::sleep(if ended.is_some() { POLL } else { POLL / 4 });
        ended.unwrap_or_default().run_until_cancelled(pause).await;
    }
}
