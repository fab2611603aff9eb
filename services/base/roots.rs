//! Where callers may have files written. On a server, no path leads out of one directory.

use std::{
    io,
    path::{Component, Path, PathBuf},
};

use cap_std::{ambient_authority, fs::Dir};

use super::{Fault, IoContext, Reason, durable};

#[derive(Clone, Debug)]
pub enum FileRoot {
    /// A command that hosts its own service may use any path that its user names.
    Anywhere,
    /// An absolute path. Callers' paths are taken from here, and must stay beneath it.
    Under(PathBuf),
}

impl FileRoot {
    /// Opens the directory that a caller named. Nothing opened through the result can leave it.
    pub fn open_dir(&self, path: &Path) -> Result<Dir, Fault> {
        self.reach(path, false)
    }

    /// Like [`FileRoot::open_dir`], but first creates the directory and its parents, durably.
    pub fn create_dir(&self, path: &Path) -> Result<Dir, Fault> {
        self.reach(path, true)
    }

    fn reach(&self, path: &Path, create: bool) -> Result<Dir, Fault> {
        let doing = || format!("open the directory {}", path.display());
        let Self::Under(root) = self else {
            if create {
                durable::create_dir_all(path).doing(doing)?;
            }
            return Dir::open_ambient_dir(path, ambient_authority()).doing(doing);
        };

        let outside = || {
            let message = format!(
                "{} leads outside the server's --files directory; give a path relative to it",
                path.display()
            );
            Fault::new(Reason::PathNotAllowed, message)
        };
        let relative = Path::new(".").join(path.strip_prefix(root).unwrap_or(path));
        let plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !relative.components().all(plain) {
            return Err(outside());
        }
        let open = || {
            durable::create_dir_all(root)?;
            let root = Dir::open_ambient_dir(root, ambient_authority())?;
            if create {
                create_dirs(&root, &relative)?;
            }
            root.open_dir(&relative)
        };
        open().map_err(|error| match (error.kind(), error.raw_os_error()) {
            // How cap-std, rather than the system, refuses a symbolic link that leads out.
            (io::ErrorKind::PermissionDenied, None) => outside(),
            _ => Fault::io(doing(), &error),
        })
    }
}

/// Creates `path` and its missing parents beneath `root`, durably.
pub fn create_dirs(root: &Dir, path: &Path) -> io::Result<()> {
    let mut reached = PathBuf::from(".");
    for part in path.components() {
        let parent = reached.clone();
        reached.push(part);
        match root.open_dir(&reached) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                root.create_dir_all(&reached)?;
                sync_dir(root, &parent)?;
            }
            other => drop(other?),
        }
    }
    Ok(())
}

/// Syncs the directory at `path` beneath `root`; `.` is `root` itself.
pub fn sync_dir(root: &Dir, path: &Path) -> io::Result<()> {
    // A `Dir` may be an O_PATH handle, which cannot be synced.
    root.open(path)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_leads_out_of_the_root() {
        let dir = tempfile::tempdir().unwrap();
        let (inside, outside) = (dir.path().join("files"), dir.path().join("outside"));
        std::fs::create_dir(&outside).unwrap();
        let root = FileRoot::Under(inside.clone());
        root.create_dir(Path::new("a/b")).unwrap();
        root.create_dir(&inside.join("c")).unwrap();
        assert!(inside.join("a/b").is_dir() && inside.join("c").is_dir());

        std::os::unix::fs::symlink(&outside, inside.join("absolute")).unwrap();
        std::os::unix::fs::symlink("../outside", inside.join("relative")).unwrap();
        let absolute = outside.join("x");
        for path in [
            "../outside/x",
            "a/../../outside/x",
            "absolute/x",
            "relative/x",
            absolute.to_str().unwrap(),
        ] {
            let fault = root.create_dir(Path::new(path)).unwrap_err();
            assert_eq!(fault.reason, Reason::PathNotAllowed, "{path}");
        }
        assert_eq!(std::fs::read_dir(outside).unwrap().count(), 0);
    }
}
