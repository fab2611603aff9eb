//! The folder where files wait without their names, and the lock that makes it one job's.
//!
//! Everything here blocks.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use cap_std::fs::{Dir, OpenOptions};

use crate::{
    base::{
        Fault, IoContext, Reason,
        lock::{Lock, LockError},
        roots,
    },
    fetch::stamp::Stamp,
};

/// Outlasts the exit of a process that was just killed.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
/// A partial download that nothing has touched for this long is given up.
const PARTIAL_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
pub(super) const PARTIAL_PREFIX: &str = "partial-";
/// ext4, XFS, Btrfs, F2FS, tmpfs and overlayfs. On FUSE and network mounts `syncfs` may do nothing.
const SYNC_AS_A_WHOLE: [u32; 6] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0xf2f5_2010,
    0x0102_1994,
    0x794c_7630,
];

pub struct Staging {
    own: Dir,
    dir: Dir,
    /// The same directory, opened so that it can be synced. `syncfs` reports errors since then.
    handle: File,
    shown: PathBuf,
    serial: AtomicU64,
    pub(super) syncs_as_a_whole: bool,
    _lock: Lock,
}

/// A file in staging, which is removed when this is dropped.
pub struct Staged {
    staging: Arc<Staging>,
    name: String,
    left: AtomicBool,
}

impl Staging {
    /// Opens `folder` in `root`, which users know as `base`.
    pub(super) fn open(root: &Dir, folder: &Path, base: &Path) -> Result<Self, Fault> {
        let shown = base.join(folder);
        let open = || {
            roots::create_dirs(root, &folder.join("staging"))?;
            let own = root.open_dir(folder)?;
            let lock = own.open_with(
                "lock",
                OpenOptions::new().read(true).write(true).create(true),
            )?;
            let lock = Lock::acquire_file(lock.into_std(), LOCK_PATIENCE)?;
            let handle = own.open("staging")?.into_std();
            let kind = rustix::fs::fstatfs(&handle)
                .map_err(io::Error::from)?
                .f_type;
            let staging = Self {
                dir: own.open_dir("staging")?,
                own,
                handle,
                shown: shown.clone(),
                serial: AtomicU64::new(rand::random()),
                syncs_as_a_whole: SYNC_AS_A_WHOLE.contains(&(kind as u32)),
                _lock: lock,
            };
            staging.sweep(true, PARTIAL_LIFE)?;
            Ok(staging)
        };
        open().map_err(|error| match error {
            LockError::Io(error) => Fault::io(format!("prepare {}", shown.display()), &error),
            LockError::Held(holder) => {
                let message = format!(
                    "{holder} is already fetching this source into this destination; stop it, or give each a --shard"
                );
                Fault::new(Reason::InUse, message)
            }
        })
    }

    /// Removes the partial downloads that have been given up, which after a complete run is `all`.
    pub fn expire_partials(&self, all: bool) -> io::Result<()> {
        self.sweep(false, if all { Duration::ZERO } else { PARTIAL_LIFE })
    }

    fn sweep(&self, unnamed_too: bool, partial_life: Duration) -> io::Result<()> {
        for entry in self.dir.entries()? {
            let entry = entry?;
            let stale = match entry
                .file_name()
                .to_string_lossy()
                .starts_with(PARTIAL_PREFIX)
            {
                // A finished download carries the remote time, so the age is that of the last change.
                true => entry.metadata().is_ok_and(|found| {
                    let changed = cap_std::fs::MetadataExt::ctime(&found);
                    jiff::Timestamp::now().as_second() - changed >= partial_life.as_secs() as i64
                }),
                false => unnamed_too,
            };
            if stale {
                entry.remove_file()?;
            }
        }
        Ok(())
    }

    /// Fails if someone has removed the folder, and with it the lock.
    pub fn check(&self) -> Result<(), Fault> {
        match rustix::fs::fstat(&self.handle) {
            Ok(stat) if stat.st_nlink == 0 => {
                let message = format!("{} was removed while it was in use", self.shown.display());
                Err(Fault::new(Reason::FileNotFound, message))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn dir(&self) -> &Dir {
        &self.dir
    }

    pub(super) fn own_dir(&self) -> Result<Dir, Fault> {
        self.own
            .try_clone()
            .doing(|| format!("open {}", self.shown.display()))
    }

    pub(super) fn shown(&self) -> &Path {
        &self.shown
    }

    pub(super) fn write(
        self: &Arc<Self>,
        bytes: &[u8],
        stamp: Stamp,
        sync: bool,
    ) -> Result<Staged, Fault> {
        let staged = self.claim(format!("{:016x}", self.serial.fetch_add(1, Relaxed)));
        let write = || {
            let mut file = self
                .dir
                .open_with(
                    &staged.name,
                    OpenOptions::new().write(true).create_new(true),
                )?
                .into_std();
            file.write_all(bytes)?;
            set_time(&file, stamp);
            if sync { file.sync_all() } else { Ok(()) }
        };
        write().map_err(|error| self.fault(&error)).map(|()| staged)
    }

    pub(super) fn claim(self: &Arc<Self>, name: String) -> Staged {
        Staged {
            staging: self.clone(),
            name,
            left: false.into(),
        }
    }

    pub(super) fn sync_file_system(&self) -> Result<(), Fault> {
        rustix::fs::syncfs(&self.handle).map_err(|error| self.fault(&error.into()))
    }

    /// So that no name in staging comes back after a power cut, leading to a published file.
    pub(super) fn sync_names(&self) -> Result<(), Fault> {
        self.handle.sync_all().map_err(|error| self.fault(&error))
    }

    pub(super) fn fault(&self, error: &io::Error) -> Fault {
        Fault::io(format!("write in {}", self.shown.display()), error)
    }
}

impl Staged {
    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn open(&self) -> io::Result<File> {
        Ok(self.staging.dir.open(&self.name)?.into_std())
    }

    pub(super) fn has_left(&self) {
        self.left.store(true, Relaxed);
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if !*self.left.get_mut() {
            // What stays is swept by a later run.
            let _ = self.staging.dir.remove_file(&self.name);
        }
    }
}

/// Some network mounts refuse, which is no reason to leave the file behind.
pub(super) fn set_time(file: &File, stamp: Stamp) {
    if let Some(time) = stamp.system_time() {
        let _ = file.set_modified(time);
    }
}
