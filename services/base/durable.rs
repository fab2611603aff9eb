//! File operations that survive a power cut. A name is durable only once its directory is synced.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use tempfile::TempPath;

/// A large file starts on its way to the disk in pieces of this size, so that little is left to sync.
const WRITE_BACK: u64 = 8 << 20;

pub fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

/// Creates `dir` and its missing parents.
pub fn create_dir_all(dir: &Path) -> io::Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    create_dir_all(parent(dir))?;
    match fs::create_dir(dir) {
        Err(_) if dir.is_file() => Err(io::Error::new(
            io::ErrorKind::NotADirectory,
            format!("{} is a file, not a directory", dir.display()),
        )),
        Err(error) if !dir.is_dir() => Err(error),
        _ => sync_dir(parent(dir)),
    }
}

/// Replaces `path` with `contents`, all or nothing. Only its owner can read a new file.
pub fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut file = Staged::create(path, 0o600)?;
    file.write_all(contents)?;
    file.publish()
}

/// The next contents of a file. Dropped without [`Staged::publish`], it leaves nothing behind.
pub struct Staged {
    file: File,
    target: PathBuf,
    /// Only where the system has no nameless files, which vanish even after kill -9.
    hidden: Option<TempPath>,
    written: u64,
}

impl Staged {
    /// A file that it replaces hands on its permissions; otherwise they are `mode`, less the umask.
    pub fn create(target: &Path, mode: u32) -> io::Result<Self> {
        let mut options = File::options();
        options.write(true).mode(mode);
        let (file, hidden) = match system::open_nameless(options.clone(), parent(target)) {
            Some(file) => (file, None),
            None => {
                let (file, name) = beside(target, |name| options.create_new(true).open(name))?;
                (file, Some(name))
            }
        };
        if let Ok(replaced) = fs::metadata(target) {
            file.set_permissions(Permissions::from_mode(
                replaced.permissions().mode() & 0o777,
            ))?;
        }
        Ok(Self {
            file,
            target: target.to_owned(),
            hidden,
            written: 0,
        })
    }

    /// Syncs the file, and gives it its name.
    pub fn publish(self) -> io::Result<()> {
        self.file.sync_all()?;
        let hidden = match self.hidden {
            Some(hidden) => hidden,
            None => beside(&self.target, |name| system::link(&self.file, name))?.1,
        };
        hidden.persist(&self.target)?;
        sync_dir(parent(&self.target))
    }
}

impl Write for Staged {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.file.write(bytes)?;
        let before = self.written / WRITE_BACK;
        self.written += length as u64;
        for piece in before..self.written / WRITE_BACK {
            system::start_write_back(&self.file, piece * WRITE_BACK, WRITE_BACK);
        }
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Makes something under an unused hidden name beside `target`.
fn beside<T>(target: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    let made = tempfile::Builder::new()
        .prefix(".haulyard-")
        .make_in(parent(target), make)?;
    Ok(made.into_parts())
}

fn parent(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

mod system {
    use std::{
        fs::{File, OpenOptions},
        io,
        num::NonZeroU64,
        os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
        path::Path,
    };

    use rustix::fs::{Advice, AtFlags, CWD, OFlags, fadvise, linkat};

    const DESCRIPTORS: &str = "/proc/self/fd";

    pub fn open_nameless(mut options: OpenOptions, dir: &Path) -> Option<File> {
        let file = options
            .custom_flags(OFlags::TMPFILE.bits() as i32)
            .open(dir)
            .ok();
        file.filter(|_| Path::new(DESCRIPTORS).exists())
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        let nameless = format!("{DESCRIPTORS}/{}", file.as_raw_fd());
        Ok(linkat(CWD, nameless, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    /// Only a hint: the sync that follows reports any error.
    pub fn start_write_back(file: &File, offset: u64, length: u64) {
        let _ = fadvise(file, offset, NonZeroU64::new(length), Advice::DontNeed);
    }
}
