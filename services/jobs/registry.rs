//! The calls on one service's jobs: create, get, list, cancel, retry and delete.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::{
    Attempt, Draft, JobId, Snapshot, Work,
    directory::{Claim, JobDir},
    runner::{self, JobMetrics, Live},
};
use crate::{
    base::{Fault, IoContext, Reason, Secret, blocking, durable},
    proto::common::v1::{JobInfo, JobState},
    server::{Context, Role},
};

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;
/// Keeps a page of large jobs within what any client accepts.
const PAGE_BYTES: usize = 1 << 20;

/// Far more than the time in a generated id can lie before its job's time of creation.
const ID_LEAD: Duration = Duration::from_secs(60);

pub struct NewJob<W: Work> {
    /// The caller's choice, which makes creating idempotent.
    pub id: Option<JobId>,
    pub spec: W::Spec,
    pub password: Option<Secret>,
    /// Without an id: carry on with an unfinished job that has an equal spec, if there is one.
    pub resume: bool,
    /// The job's input, if it has any.
    pub draft: Option<Draft>,
}

pub struct Page<W: Work> {
    pub jobs: Vec<Snapshot<W>>,
    /// Empty on the last page.
    pub next_token: String,
}

pub struct Jobs<W: Work>(pub(super) Arc<Shared<W>>);

pub(super) struct Shared<W: Work> {
    pub work: W,
    pub context: Context,
    pub metrics: JobMetrics,
    /// The jobs that this process runs.
    pub live: Mutex<HashMap<JobId, Live<W>>>,
    pub root: PathBuf,
    /// Held while starting a job, so that two equal requests make one.
    pub starting: Mutex<()>,
}

impl<W: Work> Clone for Jobs<W> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<W: Work> Jobs<W> {
    /// Opens `jobs/SERVICE` in the data directory. A server resumes its interrupted jobs.
    pub async fn open(work: W, context: &Context) -> Result<Self, Fault> {
        let jobs = Self(Arc::new(Shared {
            work,
            context: context.clone(),
            metrics: JobMetrics::register(W::SERVICE, &context.metrics),
            live: Mutex::default(),
            root: context.data_dir.join("jobs").join(W::SERVICE),
            starting: Mutex::default(),
        }));
        jobs.on_disk(|jobs| {
            let root = &jobs.0.root;
            durable::create_dir_all(root).doing(|| format!("create {}", root.display()))?;
            jobs.resume_interrupted(|_| true)
        })
        .await?;
        context.tasks.spawn(jobs.clone().keep_up());
        Ok(jobs)
    }

    pub fn work(&self) -> &W {
        &self.0.work
    }

    /// A job's directory, where its work keeps its files. It may not exist.
    pub fn dir(&self, id: &JobId) -> PathBuf {
        self.job_dir(id).path
    }

    /// The jobs that this process runs now.
    pub fn running(&self) -> Vec<Snapshot<W>> {
        self.0.live.lock().values().map(Live::snapshot).collect()
    }

    pub async fn draft(&self) -> Result<Draft, Fault> {
        self.on_disk(|jobs| Draft::create(&jobs.0.root)).await
    }

    /// Starts a job, or returns the one that `new` names or may resume.
    pub async fn create(&self, new: NewJob<W>) -> Result<Snapshot<W>, Fault> {
        self.on_disk(|jobs| {
            let _starting = jobs.0.starting.lock();
            let existing = match &new.id {
                Some(id) => jobs.same_job(id, &new.spec)?,
                None if new.resume => jobs.resume_equal(&new)?,
                None => None,
            };
            existing.map_or_else(|| jobs.start_new(new), Ok)
        })
        .await
    }

    pub async fn get(&self, id: &JobId) -> Result<Snapshot<W>, Fault> {
        if let Some(job) = self.live_snapshot(id) {
            return Ok(job);
        }
        let dir = self.job_dir(id);
        blocking(move || dir.observe()).await
    }

    /// Lists jobs in the order of their ids. One that cannot be read shows as failed, saying why.
    pub async fn list(&self, page_size: u32, page_token: String) -> Result<Page<W>, Fault> {
        let size = match page_size as usize {
            0 => DEFAULT_PAGE,
            size => size.min(LARGEST_PAGE),
        };
        self.on_disk(move |jobs| {
            let mut page = Page {
                jobs: Vec::new(),
                next_token: String::new(),
            };
            let mut bytes = 0;
            for dir in JobDir::all(&jobs.0.root)? {
                if dir.id.as_str() < page_token.as_str() {
                    continue;
                }
                if page.jobs.len() == size || bytes > PAGE_BYTES {
                    page.next_token = dir.id.to_string();
                    break;
                }
                let job = match jobs.observe(&dir) {
                    Ok(job) => job,
                    Err(fault) if fault.reason == Reason::JobNotFound => continue,
                    Err(fault) => unreadable(&dir.id, fault),
                };
                bytes += prost::Message::encoded_len(&job.spec)
                    + prost::Message::encoded_len(&job.progress);
                page.jobs.push(job);
            }
            Ok(page)
        })
        .await
    }

    /// Stops a job, whichever process runs it, and waits until it has stopped.
    pub async fn cancel(&self, id: &JobId) -> Result<Snapshot<W>, Fault> {
        let dir = self.job_dir(id);
        let live = self.0.live.lock().get(id).map(Live::cancel).is_some();
        if !live && self.get(id).await?.info.state() == JobState::Running {
            let dir = dir.clone();
            blocking(move || dir.request_cancel()).await?;
        }
        let job = self.wait(id).await?;
        if job.info.state() != JobState::Interrupted {
            return Ok(job);
        }
        blocking(move || {
            let claim = dir.claim()?;
            let mut job = dir.read::<W>()?;
            if job.info.state() == JobState::Running {
                runner::close(&mut job.info, JobState::Cancelled);
                claim.end(&job)?;
            }
            Ok(job)
        })
        .await
    }

    /// Runs what a job left undone. One that runs, or has succeeded, is returned as it is.
    pub async fn retry(&self, id: &JobId, password: Option<Secret>) -> Result<Snapshot<W>, Fault> {
        let dir = self.job_dir(id);
        self.on_disk(move |jobs| {
            let _starting = jobs.0.starting.lock();
            let job = jobs.observe(&dir)?;
            if matches!(job.info.state(), JobState::Running | JobState::Succeeded) {
                return Ok(joined(job));
            }
            // Its paths and hosts were judged by the rules of whoever made it.
            if job.info.on_server != jobs.is_server() {
                let (maker, remedy) = match job.info.on_server {
                    true => ("a server", "with"),
                    false => ("a command", "without"),
                };
                let message = format!(
                    "job {} was made by {maker}; retry it {remedy} --server",
                    dir.id
                );
                return Err(Fault::new(Reason::JobState, message));
            }
            jobs.restart(dir.claim()?, password, Attempt::Retried, Some(jobs.slot()?))
        })
        .await
    }

    /// Removes a job that is not running, with its files.
    pub async fn delete(&self, id: &JobId) -> Result<(), Fault> {
        let dir = self.job_dir(id);
        blocking(move || {
            let claim = dir.claim()?;
            match dir.read::<W>() {
                Err(fault) if fault.reason == Reason::FormatTooNew => Err(fault),
                _ => claim.delete(),
            }
        })
        .await
    }

    fn same_job(&self, id: &JobId, spec: &W::Spec) -> Result<Option<Snapshot<W>>, Fault> {
        match self.observe(&self.job_dir(id)) {
            Ok(job) if job.spec == *spec => Ok(Some(joined(job))),
            Ok(_) => {
                let message = format!(
                    "job {id} exists with other arguments; choose another id, or delete it"
                );
                Err(Fault::new(Reason::JobIdTaken, message))
            }
            Err(fault) if fault.reason == Reason::JobNotFound => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    /// The newest job with this spec that is young enough to resume.
    fn newest_equal(&self, spec: &W::Spec) -> Result<Option<(Snapshot<W>, JobDir)>, Fault> {
        let mut since = SystemTime::now()
            .checked_sub(W::RESUME_WITHIN)
            .unwrap_or(SystemTime::UNIX_EPOCH);
        let mut newest = None;
        for dir in JobDir::all(&self.0.root)?.into_iter().rev() {
            // Most ids show that their job is too old, which spares reading it.
            if dir
                .id
                .generated_in()
                .is_none_or(|made| made + ID_LEAD >= since)
                && let Ok(job) = self.observe(&dir)
                && job.spec == *spec
                && job.info.on_server == self.is_server()
                && created(&job.info) >= since
            {
                since = created(&job.info);
                newest = Some((job, dir));
            }
        }
        Ok(newest)
    }

    /// Only the newest job with this spec counts: once a later run has finished, an earlier one is stale.
    fn resume_equal(&self, new: &NewJob<W>) -> Result<Option<Snapshot<W>>, Fault> {
        let Some((job, dir)) = self.newest_equal(&new.spec)? else {
            return Ok(None);
        };
        match job.info.state() {
            JobState::Running => Ok(self.live_snapshot(&dir.id).map(joined)),
            JobState::Interrupted | JobState::Cancelled => {
                let slot = Some(self.slot()?);
                self.restart(dir.claim()?, new.password.clone(), Attempt::Resumed, slot)
                    .map(Some)
            }
            _ => Ok(None),
        }
    }

    fn start_new(&self, new: NewJob<W>) -> Result<Snapshot<W>, Fault> {
        let slot = self.slot()?;
        let dir = self.job_dir(&new.id.unwrap_or_else(JobId::generate));
        let job = Snapshot {
            info: JobInfo {
                id: dir.id.to_string(),
                state: JobState::Running.into(),
                description: W::describe(&new.spec),
                create_time: Some(SystemTime::now().into()),
                on_server: self.is_server(),
                retention: self.0.context.job_retention.try_into().ok(),
                ..JobInfo::default()
            },
            spec: new.spec,
            progress: W::Progress::default(),
        };
        let draft = new.draft.map_or_else(|| Draft::create(&self.0.root), Ok)?;
        let claim = draft.publish(dir, &job, new.password.as_ref())?;
        self.launch(claim, job.clone(), new.password, Attempt::First, Some(slot));
        Ok(job)
    }

    fn restart(
        &self,
        claim: Claim,
        password: Option<Secret>,
        attempt: Attempt,
        slot: Option<OwnedSemaphorePermit>,
    ) -> Result<Snapshot<W>, Fault> {
        let mut job = claim.dir.read::<W>()?;
        runner::reopen(&mut job.info);
        let password = password.or_else(|| claim.password());
        claim.begin(&job, password.as_ref())?;
        self.launch(claim, job.clone(), password, attempt, slot);
        Ok(job)
    }

    pub(super) fn slot(&self) -> Result<OwnedSemaphorePermit, Fault> {
        if self.0.context.shutdown.is_cancelled() {
            return Err(Fault::shutting_down());
        }
        let message =
            "the server runs as many jobs as --max-jobs allows; wait for one to end, or cancel one";
        let slot = self.0.context.job_slots.clone().try_acquire_owned();
        slot.map_err(|_| Fault::new(Reason::TooManyJobs, message))
    }

    fn observe(&self, dir: &JobDir) -> Result<Snapshot<W>, Fault> {
        self.live_snapshot(&dir.id)
            .map_or_else(|| dir.observe(), Ok)
    }

    fn live_snapshot(&self, id: &JobId) -> Option<Snapshot<W>> {
        self.0.live.lock().get(id).map(Live::snapshot)
    }

    fn job_dir(&self, id: &JobId) -> JobDir {
        JobDir::new(&self.0.root, id)
    }

    pub(super) fn is_server(&self) -> bool {
        self.0.context.role == Role::Server
    }

    /// Runs to its end even if the caller goes away, so that no job is recorded but not started.
    pub(super) async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let jobs = self.clone();
        blocking(move || work(&jobs)).await
    }
}

/// The reply to a call that found the job, and started nothing.
fn joined<W: Work>(mut job: Snapshot<W>) -> Snapshot<W> {
    job.info.joined = job.info.state() == JobState::Running;
    job
}

fn created(info: &JobInfo) -> SystemTime {
    info.create_time
        .and_then(|time| time.try_into().ok())
        .unwrap_or(SystemTime::UNIX_EPOCH)
}

fn unreadable<W: Work>(id: &JobId, fault: Fault) -> Snapshot<W> {
    Snapshot {
        info: JobInfo {
            id: id.to_string(),
            state: JobState::Failed.into(),
            message: fault.message,
            reason: fault.reason.into(),
            ..JobInfo::default()
        },
        spec: W::Spec::default(),
        progress: W::Progress::default(),
    }
}
