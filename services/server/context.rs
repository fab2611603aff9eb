//! What a service is given by the process that hosts it.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, sync::Arc, time::Duration};

use tokio::sync::Semaphore;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Health, Metrics, Shared};
use crate::base::{Fault, dial::Dialer, durable, roots::FileRoot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Serves others, within the limits that its operator set.
    Server,
    /// Serves one command, with the rights of its user.
    Command,
}

#[derive(Clone, Debug)]
pub struct Context {
    pub role: Role,
    /// Absolute. It may not exist yet.
    pub data_dir: PathBuf,
    pub files: FileRoot,
    pub dialer: Dialer,
    /// Asks tasks and endless streams to stop. Other calls go on until the drain's deadline.
    pub shutdown: CancellationToken,
    /// The process waits for these before it exits.
    pub tasks: TaskTracker,
    pub health: Health,
    pub metrics: Metrics,
    /// One permit for each job that may run.
    pub job_slots: Arc<Semaphore>,
    pub job_retention: Duration,
}

impl Context {
    /// For services hosted by a command, or by another program through the library.
    pub fn for_command(shared: &Shared) -> Result<Self, Fault> {
        Ok(Self {
            role: Role::Command,
            data_dir: shared.data_dir()?,
            files: FileRoot::Anywhere,
            dialer: Dialer::unrestricted(shared.ca_file.clone()),
            shutdown: CancellationToken::new(),
            tasks: TaskTracker::new(),
            health: Health::default(),
            metrics: Metrics::default(),
            job_slots: Arc::new(Semaphore::new(Semaphore::MAX_PERMITS)),
            job_retention: shared.job_retention,
        })
    }

    /// The same context, with a `health` that speaks for `service`.
    pub fn for_service(&self, service: &'static str) -> Self {
        Self {
            health: self.health.for_service(service),
            ..self.clone()
        }
    }

    /// A data directory that we make is its owner's alone. If it cannot be made, the service that
    /// needs it will say so.
    pub fn create_data_dir(&self) {
        if !self.data_dir.exists() && durable::create_dir_all(&self.data_dir).is_ok() {
            let _ = fs::set_permissions(&self.data_dir, fs::Permissions::from_mode(0o700));
        }
    }

    /// Stops the tasks, and waits for them.
    pub async fn stop(&self) {
        self.shutdown.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
