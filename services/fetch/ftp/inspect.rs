//! Finding a file's size and time, by the best evidence that the server gives.
//!
//! SIZE and MDTM are tried first. A refusal is the same 550 for a directory, a missing file and a
//! forbidden command, so after one the slower questions follow.

use std::{sync::atomic::Ordering::Relaxed, time::Instant};

use jiff::Timestamp;

use super::{Entry, Kind, Session, Sink, lines, listing::ListCommand};
use crate::fetch::{
    error::Error,
    name::{RemotePath, split},
    stamp::Stamp,
};

/// What SIZE and MDTM said, and when.
#[derive(Clone, Copy, Debug)]
pub struct Glance {
    size: Option<u64>,
    modified: Option<Timestamp>,
    pub at: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    File(Stamp),
    Directory,
    /// Such as a device, or a link that leads nowhere.
    Other,
    Nothing,
}

impl Glance {
    /// Whether [`Session::resolve`] has nothing more to ask.
    pub fn is_enough(&self) -> bool {
        self.size.is_some() && self.modified.is_some()
    }

    fn is_blank(&self) -> bool {
        self.size.is_none() && self.modified.is_none()
    }
}

impl Session {
    pub fn ask_for_glance(&mut self, path: &RemotePath) {
        self.ask_about(b"./", path.as_bytes());
    }

    pub async fn glance(&mut self) -> Result<Glance, Error> {
        let size = self.fact("SIZE").await?;
        let modified = self.fact("MDTM").await?;
        let glance = Glance {
            size: size.and_then(|text| lines::number(&text)),
            modified: modified.and_then(|text| lines::universal_time(&text)),
            at: Instant::now(),
        };
        if !glance.is_blank() && !self.host.answers_glances.load(Relaxed) {
            self.host.answers_glances.store(true, Relaxed);
        }
        Ok(glance)
    }

    /// Completes a glance. Nothing else may be awaiting its answer.
    pub async fn resolve(&mut self, path: &RemotePath, glance: Glance) -> Result<Found, Error> {
        match glance {
            Glance {
                size: Some(size),
                modified: modified @ Some(_),
                ..
            } => Ok(Found::File(Stamp { size, modified })),
            _ => Box::pin(self.investigate(&[b"./", path.as_bytes()].concat(), glance)).await,
        }
    }

    pub async fn look(&mut self, path: &RemotePath) -> Result<Found, Error> {
        self.ask_for_glance(path);
        let glance = self.glance().await?;
        self.resolve(path, glance).await
    }

    /// Whether there is a file at `path`, which is absolute or starts with `./`.
    pub async fn has_file(&mut self, path: &[u8]) -> Result<bool, Error> {
        self.ask_if_file(path);
        let glance = self.glance().await?;
        self.is_file(path, glance).await
    }

    /// [`Session::has_file`] in steps: this, [`Session::glance`], then [`Session::is_file`].
    pub fn ask_if_file(&mut self, path: &[u8]) {
        self.ask_about(b"", path);
    }

    pub async fn is_file(&mut self, path: &[u8], glance: Glance) -> Result<bool, Error> {
        match self.host.answers_glances.load(Relaxed) {
            true => Ok(!glance.is_blank()),
            false => Ok(Box::pin(self.investigate(path, glance)).await? != Found::Nothing),
        }
    }

    fn ask_about(&mut self, prefix: &[u8], path: &[u8]) {
        self.control.ask(&[b"SIZE ", prefix, path]);
        self.control.ask(&[b"MDTM ", prefix, path]);
    }

    async fn fact(&mut self, command: &str) -> Result<Option<Vec<u8>>, Error> {
        let reply = self.control.reply().await?;
        match reply.code {
            213 => Ok(Some(reply.value().to_vec())),
            202 | 400.. => Ok(None),
            _ => Err(reply.unexpected(command)),
        }
    }

    async fn investigate(&mut self, path: &[u8], glance: Glance) -> Result<Found, Error> {
        // This comes first because listing a directory would show what is in it.
        if self.control.call(&[b"CWD ", path]).await?.is_success() {
            self.return_to_source().await?;
            return Ok(Found::Directory);
        }
        let mut wanted = Wanted {
            name: split(path).1,
            found: None,
        };
        if self.host.offers_mlsd.load(Relaxed) {
            let reply = self.control.call(&[b"MLST ", path]).await?;
            let line = reply
                .body
                .split(|&byte| byte == b'\n')
                .nth(1)
                .unwrap_or_default();
            wanted.found = lines::facts(line.trim_ascii_start())
                .filter(|entry| reply.is_success() && entry.size.is_some())
                .map(|entry| (entry.kind, entry.size, entry.modified));
        }
        if wanted.found.is_none() {
            self.run_listing(&ListCommand::one_file(path), &mut wanted)
                .await?;
        }
        Ok(match (wanted.found, glance.size) {
            (Some((Kind::Directory, ..)), _) => Found::Directory,
            (Some((Kind::File, listed @ Some(_), modified)), size) => Found::File(Stamp {
                size: size.or(listed).unwrap_or_default(),
                modified: glance.modified.or(modified),
            }),
            (_, Some(size)) => Found::File(Stamp {
                size,
                modified: None,
            }),
            (Some(_), None) => Found::Other,
            (None, None) => Found::Nothing,
        })
    }
}

/// Picks one name from a listing, since servers take `*` and `?` in it for wildcards.
struct Wanted<'a> {
    name: &'a [u8],
    found: Option<(Kind, Option<u64>, Option<Timestamp>)>,
}

impl Sink for Wanted<'_> {
    fn entry(&mut self, entry: Entry<'_>) {
        if split(entry.name).1 == self.name {
            self.found = Some((entry.kind, entry.size, entry.modified));
        }
    }

    fn unreadable(&mut self, _line: &[u8]) {}

    async fn flush(&mut self) -> Result<(), Error> {
        Ok(())
    }
}
