//! An exclusive lock between processes, which the kernel frees when its holder dies.

use std::{
    fs::{File, TryLockError},
    io::{self, Read},
    os::unix::fs::FileExt,
    path::Path,
    time::{Duration, Instant},
};

/// Held until dropped.
#[derive(Debug)]
pub struct Lock {
    _file: File,
}

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    /// Says who holds it, as in "process 4711".
    #[error("it is held by {0}")]
    Held(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Lock {
    /// Locks the file at `path`, which is created if need be. Blocks for up to `patience`.
    pub fn acquire(path: &Path, patience: Duration) -> Result<Self, LockError> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)?;
        Self::acquire_file(file, patience)
    }

    /// Locks a file that is open for reading and writing. Blocks for up to `patience`.
    pub fn acquire_file(mut file: File, patience: Duration) -> Result<Self, LockError> {
        let start = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(TryLockError::WouldBlock) if start.elapsed() < patience => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                Err(TryLockError::WouldBlock) => {
                    let mut holder = String::new();
                    file.read_to_string(&mut holder)?;
                    return Err(LockError::Held(format!("process {}", holder.trim())));
                }
            }
        }
        // The id only helps a person, so a full disk must not keep the lock from being taken.
        let _ = file.write_all_at(format!("{:<10}\n", std::process::id()).as_bytes(), 0);
        Ok(Self { _file: file })
    }

    /// Whether some process holds the lock at `path`. Looking takes it for an instant, so those who
    /// acquire it need a little patience.
    pub fn is_held(path: &Path) -> io::Result<bool> {
        match File::open(path)?.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}
