//! A local directory as a destination: write to staging, sync as a group, rename, sync the names.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    ffi::OsStr,
    fs::File,
    io::{self, ErrorKind, Read},
    os::unix::ffi::OsStrExt,
    path::Path,
    rc::Rc,
    sync::Arc,
};

use cap_std::fs::Dir;
use rustix::{
    fs::{AtFlags, FileType, Mode, OFlags, RenameFlags, Stat},
    io::Errno,
};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::{
    Body, Content, Staging,
    place::{Mark, Store},
    staging::Staged,
};
use crate::{
    base::{Fault, IoContext, roots, text::printable},
    fetch::name::split,
};

/// From this many files on, one `syncfs` beats a sync of each, though it waits for others' writes.
const MANY: usize = 16;

/// One group's work on the directory.
pub struct Directory<'a> {
    root: &'a Dir,
    staging: &'a Arc<Staging>,
    /// The source stays, so the copies are ours to replace.
    mirrors: bool,
    last_parent: RefCell<Option<(Vec<u8>, Rc<Dir>)>>,
    parents: RefCell<BTreeSet<Vec<u8>>>,
}

impl<'a> Directory<'a> {
    pub fn new(root: &'a Dir, staging: &'a Arc<Staging>, mirrors: bool) -> Self {
        Self {
            root,
            staging,
            mirrors,
            last_parent: RefCell::default(),
            parents: RefCell::default(),
        }
    }

    /// Calls `work` with the directory that holds `name`, made if need be, and the last part of `name`.
    fn at<T>(
        &self,
        name: &[u8],
        work: impl FnOnce(&Dir, &[u8]) -> io::Result<T>,
    ) -> Result<T, Fault> {
        let (parent, last) = split(name);
        let reach = || {
            if let Some((path, dir)) = &*self.last_parent.borrow()
                && path == parent
            {
                return io::Result::Ok(dir.clone());
            }
            roots::create_dirs(self.root, relative(parent))?;
            let dir = Rc::new(self.root.open_dir(relative(parent))?);
            self.last_parent
                .replace(Some((parent.to_vec(), dir.clone())));
            self.parents.borrow_mut().insert(parent.to_vec());
            Ok(dir)
        };
        reach()
            .and_then(|dir| work(&dir, last))
            .doing(|| format!("store {}", printable(name)))
    }
}

impl Store for Directory<'_> {
    type Prepared = Arc<Staged>;

    fn prepare(&self, files: &[&Content]) -> Vec<Result<Arc<Staged>, Fault>> {
        let small = files
            .iter()
            .filter(|file| matches!(file.body, Body::Memory(_)))
            .count();
        let together = small >= MANY && self.staging.syncs_as_a_whole;
        let stage = |file: &&Content| match &file.body {
            Body::File(staged) => Ok(staged.clone()),
            Body::Memory(bytes) => self
                .staging
                .write(bytes, file.stamp, !together)
                .map(Arc::new),
        };
        let staged: Vec<_> = files.iter().map(stage).collect();
        let synced = if together {
            self.staging.sync_file_system()
        } else {
            Ok(())
        };
        staged
            .into_iter()
            .map(|staged| synced.clone().and(staged))
            .collect()
    }

    async fn put(
        &self,
        _: &Content,
        staged: &Arc<Staged>,
        name: &[u8],
        over: Option<Mark>,
    ) -> Result<Option<Mark>, Fault> {
        self.at(name, |dir, name| {
            let (from, source) = (self.staging.dir(), staged.name());
            let moved = match over {
                Some(own) if stat(dir, name)?.as_ref().map(mark) != Some(own) => Err(Errno::EXIST),
                Some(_) => rustix::fs::renameat(from, source, dir, name),
                None => {
                    match rustix::fs::renameat_with(from, source, dir, name, RenameFlags::NOREPLACE)
                    {
                        // NFS has no such rename, but a link fails on a used name just the same.
                        Err(Errno::INVAL | Errno::NOSYS) => {
                            rustix::fs::linkat(from, source, dir, name, AtFlags::empty())
                                .and_then(|()| rustix::fs::unlinkat(from, source, AtFlags::empty()))
                        }
                        other => other,
                    }
                }
            };
            if moved == Err(Errno::EXIST) {
                return Ok(None);
            }
            moved?;
            staged.has_left();
            let stored = if self.mirrors { stat(dir, name)? } else { None };
            Ok(Some(stored.as_ref().map_or(0, mark)))
        })
    }

    async fn is_taken(&self, name: &[u8]) -> Result<bool, Fault> {
        self.at(name, |dir, name| Ok(stat(dir, name)?.is_some()))
    }

    async fn adopt(&self, file: &Content, name: &[u8]) -> Result<bool, Fault> {
        self.at(name, |dir, name| {
            let alike = |found: Stat| {
                FileType::from_raw_mode(found.st_mode).is_file()
                    && found.st_size as u64 == file.stamp.size
            };
            if !stat(dir, name)?.is_some_and(alike) {
                return Ok(false);
            }
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let mut found = match rustix::fs::openat(dir, name, flags, Mode::empty()) {
                Err(Errno::NOENT | Errno::ACCESS) => return Ok(false),
                other => File::from(other?),
            };
            if digest(&mut found, file.stamp.size)? != file.digest {
                return Ok(false);
            }
            // Setting the time that it has changes only its ctime. Another user's file cannot be
            // claimed that way, so then the new copy is kept beside it.
            if found.set_modified(found.metadata()?.modified()?).is_err() {
                return Ok(false);
            }
            found.sync_all().map(|()| true)
        })
    }

    fn seal(&self) -> Result<(), Fault> {
        let parents = self.parents.take();
        if parents.len() >= MANY && self.staging.syncs_as_a_whole {
            return self.staging.sync_file_system();
        }
        // A killed run may have made a directory without syncing the one that holds it.
        let with_ancestors = parents
            .iter()
            .flat_map(|parent| relative(parent).ancestors());
        let all: BTreeSet<_> = with_ancestors
            .map(|path| relative(path.as_os_str().as_bytes()))
            .collect();
        all.into_iter()
            .try_for_each(|path| roots::sync_dir(self.root, path))
            .doing(|| "sync the destination")?;
        self.staging.sync_names()
    }
}

fn relative(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(if path.is_empty() { b"." } else { path }))
}

fn stat(dir: &Dir, name: &[u8]) -> io::Result<Option<Stat>> {
    match rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        other => Ok(Some(other?)),
    }
}

/// Any write, rename, link or claim changes a file's ctime, and no one can set it back.
fn mark(stat: &Stat) -> Mark {
    xxh3_128(
        format!(
            "{} {} {} {}",
            stat.st_ino, stat.st_size, stat.st_ctime, stat.st_ctime_nsec
        )
        .as_bytes(),
    )
}

fn digest(file: &mut File, size: u64) -> io::Result<u128> {
    let (mut hasher, mut buffer) = (Xxh3::new(), vec![0; size.min(1 << 20) as usize + 1]);
    loop {
        match file.read(&mut buffer) {
            Ok(0) => return Ok(hasher.digest128()),
            Ok(length) => hasher.update(&buffer[..length]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
