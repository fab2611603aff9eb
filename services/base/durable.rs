//! File operations that survive a power cut. A name is durable only once its directory is synced.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

use tempfile::NamedTempFile;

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
        Err(error) if !dir.is_dir() => Err(error),
        _ => sync_dir(parent(dir)),
    }
}

/// Replaces `path` with `contents`, all or nothing. Only its owner can read the file.
pub fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut file = stage(path, 0o600)?;
    file.write_all(contents)?;
    publish(file, path)
}

/// A hidden file beside `path`, removed when dropped unless it is given to [`publish`].
pub fn stage(path: &Path, mode: u32) -> io::Result<NamedTempFile> {
    // Opened here because tempfile would add the hidden name to the error that users see.
    tempfile::Builder::new()
        .prefix(".haulyard-")
        .make_in(parent(path), |hidden| {
            File::options()
                .read(true)
                .write(true)
                .create_new(true)
                .mode(mode)
                .open(hidden)
        })
}

/// Syncs a staged file and gives it its name. A file that it replaces hands on its permissions.
pub fn publish(file: NamedTempFile, path: &Path) -> io::Result<()> {
    if let Ok(replaced) = fs::metadata(path) {
        let mode = replaced.permissions().mode() & 0o777;
        file.as_file()
            .set_permissions(Permissions::from_mode(mode))?;
    }
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_dir(parent(path))
}

fn parent(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}
