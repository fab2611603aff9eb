//! What a service supplies to have jobs, and what each run of a job is given.

use std::{path::PathBuf, time::Duration};

use prost::Message;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::JobId;
use crate::{
    base::{Fault, Secret},
    proto::common::v1::JobInfo,
};

pub trait Work: Send + Sync + Sized + 'static {
    /// The folder under `jobs/`, and the start of its metrics' names.
    const SERVICE: &'static str;
    /// How long after its creation a job may be taken up by a request with the same spec.
    const RESUME_WITHIN: Duration;

    /// What to do. It is stored and shown, so it holds no password. Equal specs mean the same work.
    type Spec: Message + Default + Clone + PartialEq;
    type Progress: Message + Default + Clone + PartialEq;

    /// One line for `job ls`.
    fn describe(spec: &Self::Spec) -> String;

    /// Does the work, carrying on from whatever earlier runs left. It may be killed at any instant,
    /// and none of its tasks may outlive it.
    fn run(&self, run: Run<Self>) -> impl Future<Output = Result<Outcome, Fault>> + Send;
}

pub struct Run<W: Work> {
    pub id: JobId,
    /// The job's own directory. `record`, `progress`, `password`, `lock` and `cancel` are taken.
    pub dir: PathBuf,
    pub spec: W::Spec,
    pub password: Option<Secret>,
    pub attempt: Attempt,
    /// Asks the work to checkpoint and return [`Outcome::Stopped`], within a few seconds.
    pub stop: CancellationToken,
    /// Starts as last saved, which after a crash may be a second stale or empty. Sending never waits.
    pub progress: watch::Sender<W::Progress>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    First,
    /// It was interrupted or cancelled.
    Resumed,
    /// Someone asked for what failed to be tried again.
    Retried,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Everything is done and on disk.
    Done,
    /// It ran to its end, but some items failed, as the sentence says.
    Incomplete(String),
    Stopped,
}

/// A job at one instant.
pub struct Snapshot<W: Work> {
    pub info: JobInfo,
    pub spec: W::Spec,
    pub progress: W::Progress,
}

impl<W: Work> Clone for Snapshot<W> {
    fn clone(&self) -> Self {
        Self {
            info: self.info.clone(),
            spec: self.spec.clone(),
            progress: self.progress.clone(),
        }
    }
}
