//! A job on disk. Everything here blocks.
//!
//! | File | Holds |
//! |---|---|
//! | `record` | The job as of its last start or end. Synced. |
//! | `progress` | Its progress while it runs, for other processes. Not synced, so it may be lost. |
//! | `password` | What a server needs to resume it, until it ends. |
//! | `lock` | Held by whoever runs it, and needed to change any of the above. |
//! | `cancel` | Made by anyone who wants it stopped. |

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use prost::Message;
use tempfile::TempDir;

use super::{JobId, Snapshot, Work};
use crate::{
    base::{
        Fault, IoContext, Reason, Secret, durable,
        format::Format,
        lock::{Lock, LockError},
    },
    proto::common::v1::{JobInfo, JobState},
};

const FORMAT: Format = Format {
    name: "job record",
    magic: *b"HYJOBREC",
    version: 1,
};

/// Outlasts another process's glance at the lock.
const PATIENCE: Duration = Duration::from_millis(100);

/// Follows the header. The job's service gives `spec` and `progress` their types.
#[derive(Message)]
struct Record {
    #[prost(message, required, tag = "1")]
    info: JobInfo,
    #[prost(bytes, tag = "2")]
    spec: Vec<u8>,
    #[prost(bytes, tag = "3")]
    progress: Vec<u8>,
}

#[derive(Clone, Debug)]
pub(super) struct JobDir {
    pub id: JobId,
    pub path: PathBuf,
}

impl JobDir {
    pub fn new(root: &Path, id: &JobId) -> Self {
        Self {
            id: id.clone(),
            path: root.join(id.as_str()),
        }
    }

    /// Every job under `root`, in the order of their ids.
    pub fn all(root: &Path) -> Result<Vec<Self>, Fault> {
        let list = || {
            let mut jobs = Vec::new();
            for entry in fs::read_dir(root)? {
                if let Ok(id) = JobId::parse(&entry?.file_name().to_string_lossy()) {
                    jobs.push(Self::new(root, &id));
                }
            }
            jobs.sort_by(|a, b| a.id.cmp(&b.id));
            Ok(jobs)
        };
        list().doing(|| format!("list {}", root.display()))
    }

    /// The job as anyone sees it: one that is recorded as running, with no runner, is interrupted.
    pub fn observe<W: Work>(&self) -> Result<Snapshot<W>, Fault> {
        let job = self.read::<W>()?;
        if job.info.state() != JobState::Running || self.is_locked()? {
            return Ok(job);
        }
        // Its runner may have finished between the two looks.
        let mut job = self.read::<W>()?;
        if job.info.state() == JobState::Running && !self.is_locked()? {
            job.info.set_state(JobState::Interrupted);
        }
        Ok(job)
    }

    /// The job as it is recorded.
    pub fn read<W: Work>(&self) -> Result<Snapshot<W>, Fault> {
        let path = self.path.join("record");
        let bytes = fs::read(&path).map_err(|error| self.fault("read", &error))?;
        let mut job = decode::<W>(&bytes, &path)?;
        if job.info.state() == JobState::Running
            && let Ok(saved) = fs::read(self.path.join("progress"))
            && let Ok(progress) = W::Progress::decode(&saved[..])
        {
            job.progress = progress;
        }
        Ok(job)
    }

    pub fn claim(&self) -> Result<Claim, Fault> {
        match Lock::acquire(&self.path.join("lock"), PATIENCE) {
            Ok(lock) => Ok(Claim {
                dir: self.clone(),
                _lock: lock,
            }),
            Err(LockError::Io(error)) => Err(self.fault("lock", &error)),
            Err(LockError::Held(holder)) => {
                let message = format!(
                    "job {} is running in {holder}; cancel it or wait for it",
                    self.id
                );
                Err(Fault::new(Reason::JobState, message))
            }
        }
    }

    pub fn request_cancel(&self) -> Result<(), Fault> {
        fs::write(self.path.join("cancel"), "").map_err(|error| self.fault("cancel", &error))
    }

    pub fn cancel_requested(&self) -> bool {
        self.path.join("cancel").exists()
    }

    /// A quick look, which spares reading the records of jobs that have ended.
    pub fn has_progress(&self) -> bool {
        self.path.join("progress").exists()
    }

    /// How long ago it last started, advanced or ended.
    pub fn idle_for(&self) -> Option<Duration> {
        fs::metadata(&self.path)
            .ok()?
            .modified()
            .ok()?
            .elapsed()
            .ok()
    }

    fn is_locked(&self) -> Result<bool, Fault> {
        Lock::is_held(&self.path.join("lock")).map_err(|error| self.fault("inspect", &error))
    }

    fn fault(&self, verb: &str, error: &io::Error) -> Fault {
        if error.kind() == io::ErrorKind::NotFound {
            let message = format!("there is no job {}; `haulyard job ls` lists them", self.id);
            return Fault::new(Reason::JobNotFound, message);
        }
        Fault::io(format!("{verb} the job in {}", self.path.display()), error)
    }
}

/// The sole right to change a job.
#[derive(Debug)]
pub(super) struct Claim {
    pub dir: JobDir,
    _lock: Lock,
}

impl Claim {
    /// Records the job as running. Only a server's job keeps its password: a command brings its own.
    pub fn begin<W: Work>(
        &self,
        job: &Snapshot<W>,
        password: Option<&Secret>,
    ) -> Result<(), Fault> {
        let begin = || {
            self.remove("cancel")?;
            self.save_progress(&job.progress.encode_to_vec())?;
            if let Some(password) = password.filter(|_| job.info.on_server) {
                durable::write(
                    &self.dir.path.join("password"),
                    password.expose().as_bytes(),
                )?;
            }
            durable::write(&self.dir.path.join("record"), &encode(job))
        };
        begin().map_err(|error| self.dir.fault("record", &error))
    }

    pub fn end<W: Work>(&self, job: &Snapshot<W>) -> Result<(), Fault> {
        let end = || {
            durable::write(&self.dir.path.join("record"), &encode(job))?;
            ["password", "progress", "cancel"]
                .iter()
                .try_for_each(|name| self.remove(name))
        };
        end().map_err(|error| self.dir.fault("record", &error))
    }

    pub fn save_progress(&self, encoded: &[u8]) -> io::Result<()> {
        let staged = self.dir.path.join("progress.new");
        fs::write(&staged, encoded)?;
        fs::rename(staged, self.dir.path.join("progress"))
    }

    pub fn password(&self) -> Option<Secret> {
        Secret::new(fs::read_to_string(self.dir.path.join("password")).ok()?)
    }

    /// Takes the job's name away at once, so that a crash cannot leave half a job.
    pub fn delete(self) -> Result<(), Fault> {
        let hidden = self
            .dir
            .path
            .with_file_name(format!(".deleted-{}", JobId::generate()));
        fs::rename(&self.dir.path, &hidden)
            .and_then(|()| fs::remove_dir_all(hidden))
            .map_err(|error| self.dir.fault("delete", &error))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.dir.path.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }
}

/// A job's directory before the job exists, for the input that comes with the request. Dropping it
/// removes it.
#[derive(Debug)]
pub struct Draft {
    temporary: TempDir,
    claim: Claim,
}

impl Draft {
    pub(super) fn create(root: &Path) -> Result<Self, Fault> {
        let temporary = tempfile::Builder::new()
            .prefix(".draft-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(root)
            .doing(|| format!("make a job in {}", root.display()))?;
        let dir = JobDir {
            id: JobId::generate(),
            path: temporary.path().to_owned(),
        };
        Ok(Self {
            claim: dir.claim()?,
            temporary,
        })
    }

    /// Files put here, and synced, become the job's.
    pub fn dir(&self) -> &Path {
        self.temporary.path()
    }

    /// Makes it the running job at `target`, in one step.
    pub(super) fn publish<W: Work>(
        self,
        target: JobDir,
        job: &Snapshot<W>,
        password: Option<&Secret>,
    ) -> Result<Claim, Fault> {
        let Self {
            temporary,
            mut claim,
        } = self;
        claim.begin(job, password)?;
        fs::rename(temporary.path(), &target.path)
            .and_then(|()| durable::sync_dir(&target.path.join("..")))
            .map_err(|error| target.fault("make", &error))?;
        let _ = temporary.keep();
        claim.dir = target;
        Ok(claim)
    }
}

fn encode<W: Work>(job: &Snapshot<W>) -> Vec<u8> {
    FORMAT.seal(&Record {
        info: job.info.clone(),
        spec: job.spec.encode_to_vec(),
        progress: job.progress.encode_to_vec(),
    })
}

fn decode<W: Work>(bytes: &[u8], path: &Path) -> Result<Snapshot<W>, Fault> {
    let record: Record = FORMAT.unseal(bytes, path.display())?;
    let decode = || {
        Some(Snapshot {
            info: record.info,
            spec: W::Spec::decode(&record.spec[..]).ok()?,
            progress: W::Progress::decode(&record.progress[..]).ok()?,
        })
    };
    decode().ok_or_else(|| FORMAT.damaged(path.display()))
}
