//! The remote directory of `--archive`, and names in it.

use parking_lot::Mutex;

use super::queues::Keys;
use crate::{
    base::{Fault, Reason},
    fetch::{
        error::Error,
        ftp::{Session, Source},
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
    made: Mutex<Keys>,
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
            made: Mutex::default(),
        }))
    }

    pub fn is_at(&self, path: &RemotePath) -> bool {
        self.inside.as_deref() == Some(path.as_bytes())
    }

    /// Where `path` goes, unless that name is taken.
    pub fn place(&self, path: &RemotePath) -> Vec<u8> {
        [&self.directory, path.as_bytes()].concat()
    }

    /// FTP cannot rename "unless taken", so the second choice is one that no one else would make.
    pub fn second_place(&self, path: &RemotePath) -> Vec<u8> {
        let now = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S");
        name::tagged(
            &self.place(path),
            format_args!("{now}-{:08x}", rand::random::<u32>()),
        )
    }

    /// Makes the subdirectory that `path` needs.
    pub async fn make_way(&self, session: &mut Session, path: &RemotePath) -> Result<(), Error> {
        let parent = path.parent();
        if parent != RemotePath::default() && !self.made.lock().contains(&parent.key()) {
            session.make_directories(&self.place(&parent)).await?;
            let mut made = self.made.lock();
            if made.len() == MOST_REMEMBERED {
                made.clear();
            }
            made.insert(parent.key());
        }
        Ok(())
    }

    /// After a refusal, since someone may have cleared the archive of its subdirectories.
    pub fn forget_ways(&self) {
        self.made.lock().clear();
    }
}

fn with_slash(directory: &[u8]) -> Vec<u8> {
    [directory.strip_suffix(b"/").unwrap_or(directory), b"/"].concat()
}
