//! The remote directory of `--archive`, and names in it.
//!
//! A rename replaces what it finds, and a host may answer alike for a missing file and for one that it
//! will not show. So a name counts as free only in a directory that has been seen to show its files.
//! Until then a file goes in under a name of its own, and is itself the test.

use parking_lot::Mutex;

use super::queues::Keys;
use crate::{
    base::{Fault, Reason},
    fetch::{
        error::Error,
        ftp::{Glance, Session, Source},
        name::{self, RemotePath},
        plan::Plan,
    },
};

const MOST_REMEMBERED: usize = 10_000;

pub struct Archive {
    /// Absolute, and ends with a slash.
    directory: Vec<u8>,
    /// Its path in the source, if it is there.
    inside: Option<Vec<u8>>,
    made: Directories,
    /// Those in which a glance has shown a file.
    transparent: Directories,
}

/// An absolute path in the archive that holds no file.
pub struct Vacancy {
    pub path: Vec<u8>,
    /// It stands in for the file's plain name, which may turn out to be free.
    pub provisional: bool,
}

/// The directories of some files. It forgets them all when it is full.
#[derive(Default)]
struct Directories(Mutex<Keys>);

impl Directories {
    fn holds(&self, file: &RemotePath) -> bool {
        self.0.lock().contains(&file.parent().key())
    }

    fn add(&self, file: &RemotePath) {
        let mut keys = self.0.lock();
        if keys.len() == MOST_REMEMBERED {
            keys.clear();
        }
        keys.insert(file.parent().key());
    }
}

impl Archive {
    /// Finds the directory, and makes it unless this is a dry run.
    pub async fn open(
        plan: &Plan,
        session: &mut Session,
        source: &Source,
    ) -> Result<Option<Self>, Error> {
        let given = &plan.spelled_for_host(plan.options.archive.as_bytes());
        if given.is_empty() {
            return Ok(None);
        }
        let mut located = session.locate(given).await?;
        if located.is_err() {
            if plan.options.dry_run {
                return Ok(None);
            }
            session.make_directories(given).await?;
            located = session.locate(given).await?;
        }
        let cannot_make = |refusal| {
            Fault::new(
                Reason::RemoteError,
                format!("cannot make the archive directory: {refusal}"),
            )
        };
        let (directory, source) = (
            with_slash(&located.map_err(cannot_make)?),
            with_slash(&source.directory),
        );
        if directory == source || plan.options.recursive && source.starts_with(&directory) {
            return Err(Fault::bad_request(
                "files archived there would be fetched again; choose another directory",
            )
            .into());
        }
        let inside = directory
            .strip_prefix(&source[..])
            .map(|inside| inside[..inside.len() - 1].to_vec());
        Ok(Some(Self {
            directory,
            inside,
            made: Directories::default(),
            transparent: Directories::default(),
        }))
    }

    pub fn is_at(&self, path: &RemotePath) -> bool {
        self.inside.as_deref() == Some(path.as_bytes())
    }

    /// Where `path` goes, unless that name is taken.
    pub fn place(&self, path: &RemotePath) -> Vec<u8> {
        [&self.directory, path.as_bytes()].concat()
    }

    /// Where `path` may go, given a glance at its place.
    pub fn vacancy(&self, path: &RemotePath, place: Glance) -> Vacancy {
        let (plain, taken) = (self.place(path), place.shows_a_file());
        if taken {
            self.transparent.add(path);
        } else if place.rules_out_a_file() || self.transparent.holds(path) {
            return Vacancy {
                path: plain,
                provisional: false,
            };
        }
        // FTP cannot rename "unless taken", so this is a name that no one else would make. It
        // has only such characters as strict hosts allow.
        let now = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S");
        let tag = format!("-{now}-{:08x}", rand::random::<u32>());
        Vacancy {
            path: name::tagged(&plain, tag),
            provisional: !taken,
        }
    }

    /// Takes files that are at provisional paths. Each gets its plain name if the host shows the file
    /// but, asked in the same way, nothing under that name.
    pub async fn name_plainly(
        &self,
        session: &mut Session,
        files: &[(&RemotePath, &[u8])],
    ) -> Result<(), Error> {
        for (path, at) in files {
            session.ask_for_glance_at(at);
            session.ask_for_glance_at(&self.place(path));
        }
        let (mut free, mut unshown) = (Vec::new(), Vec::new());
        for &(path, at) in files {
            let (ours, place) = (session.glance().await?, session.glance().await?);
            if ours.shows_a_file() {
                self.transparent.add(path);
            }
            match (ours.shows_a_file(), place.shows_a_file()) {
                (true, false) => free.push((path, at)),
                (false, false) => unshown.push((path, at)),
                (_, true) => {}
            }
        }
        self.rename(session, &free).await?;
        for (path, at) in unshown {
            if session.has(at).await? && !session.has(&self.place(path)).await? {
                self.rename(session, &[(path, at)]).await?;
            }
        }
        Ok(())
    }

    async fn rename(
        &self,
        session: &mut Session,
        files: &[(&RemotePath, &[u8])],
    ) -> Result<(), Error> {
        for (path, at) in files {
            session.ask_to_rename(at, &self.place(path));
        }
        for _ in files {
            // If it is refused, the file is archived all the same.
            let _ = session.removed(true).await?;
        }
        Ok(())
    }

    /// Makes the subdirectory that `path` needs.
    pub async fn make_way(&self, session: &mut Session, path: &RemotePath) -> Result<(), Error> {
        let parent = path.parent();
        if parent != RemotePath::default() && !self.made.holds(path) {
            session.make_directories(&self.place(&parent)).await?;
            self.made.add(path);
        }
        Ok(())
    }

    /// After a refusal, since someone may have cleared the archive of its subdirectories.
    pub fn forget_ways(&self) {
        self.made.0.lock().clear();
    }
}

fn with_slash(directory: &[u8]) -> Vec<u8> {
    [directory.strip_suffix(b"/").unwrap_or(directory), b"/"].concat()
}
