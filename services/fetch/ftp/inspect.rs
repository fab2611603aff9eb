//! Finding a file's size and time, by the best evidence that the server gives.
//!
//! SIZE and MDTM are tried first. A refusal is the same 550 for a directory, a missing file and a
//! forbidden command, so after one the slower questions follow.
//!
//! MLST gives both facts in one command, but may describe a link instead of its target, or call a
//! pipe a file. So where SIZE and MDTM work, it only ever confirms what they said before.

use std::{sync::atomic::Ordering::Relaxed, time::Instant};

use jiff::Timestamp;

use super::{Entry, Kind, Session, Sink, control::Reply, lines, listing::ListCommand};
use crate::fetch::{
    error::Error,
    name::{RemotePath, split},
    stamp::Stamp,
};

/// What the quick questions about a file found, and when.
#[derive(Clone, Copy, Debug)]
pub struct Glance {
    said: Said,
    pub at: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Said {
    /// Its size and time, as far as they were given.
    Facts(Option<u64>, Option<Timestamp>),
    /// The server looked, and found no ordinary file.
    NoFile,
    /// MLST did not give the stamp that was expected.
    Unconfirmed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    File(Stamp),
    Directory,
    /// Such as a device, or a link that leads nowhere.
    Other,
    Nothing,
}

type Facts = (Kind, Option<u64>, Option<Timestamp>);

impl Glance {
    fn now(said: Said) -> Self {
        Self {
            said,
            at: Instant::now(),
        }
    }

    /// Whether [`Session::resolve`] has nothing more to ask.
    pub fn is_enough(&self) -> bool {
        matches!(self.said, Said::Facts(Some(_), Some(_)))
    }

    /// If not, there may be a file all the same.
    pub fn shows_a_file(&self) -> bool {
        matches!(self.said, Said::Facts(Some(_), _) | Said::Facts(_, Some(_)))
    }

    pub fn rules_out_a_file(&self) -> bool {
        self.said == Said::NoFile
    }
}

impl Session {
    pub fn ask_for_glance(&mut self, path: &RemotePath) {
        self.ask_about(b"./", path.as_bytes());
    }

    /// The same, for a path that is absolute or starts with `./`.
    pub fn ask_for_glance_at(&mut self, path: &[u8]) {
        self.ask_about(b"", path);
    }

    pub async fn glance(&mut self) -> Result<Glance, Error> {
        let (size, time) = (self.fact("SIZE").await?, self.fact("MDTM").await?);
        let no_file = self.control.dialect.says_no_file();
        if no_file.is_some_and(|words| size.value() == words) {
            return Ok(Glance::now(Said::NoFile));
        }
        let [size, time] = [&size, &time].map(|reply| (reply.code == 213).then(|| reply.value()));
        let glance = Glance::now(Said::Facts(
            size.and_then(lines::number),
            time.and_then(lines::universal_time),
        ));
        if glance.shows_a_file() && !self.host.answers_glances.load(Relaxed) {
            self.host.answers_glances.store(true, Relaxed);
        }
        Ok(glance)
    }

    /// For a file whose stamp is known. Answered by [`Session::second_glance`].
    pub fn ask_for_second_glance(&mut self, path: &RemotePath) {
        match self.confirms_by_mlst {
            true => self.control.ask(&[b"MLST ./", path.as_bytes()]),
            false => self.ask_for_glance(path),
        }
    }

    pub async fn second_glance(&mut self, expected: Stamp) -> Result<Glance, Error> {
        if !self.confirms_by_mlst {
            return self.glance().await;
        }
        let Stamp { size, modified } = expected;
        let same = self.mlst_facts().await? == Some((Kind::File, Some(size), modified));
        Ok(Glance::now(match same && modified.is_some() {
            true => Said::Facts(Some(size), modified),
            false => Said::Unconfirmed,
        }))
    }

    /// Completes a glance. Unless it is enough, nothing else may be awaiting its answer.
    pub async fn resolve(&mut self, path: &RemotePath, mut glance: Glance) -> Result<Found, Error> {
        if glance.said == Said::Unconfirmed {
            self.ask_for_glance(path);
            glance = self.glance().await?;
            // Where MLST is forbidden, or the files are links, each would cost a round trip more.
            self.confirms_by_mlst &= !glance.is_enough();
        }
        match glance.said {
            Said::Facts(Some(size), modified @ Some(_)) => {
                Ok(Found::File(Stamp { size, modified }))
            }
            _ => Box::pin(self.investigate(&[b"./", path.as_bytes()].concat(), glance)).await,
        }
    }

    pub async fn look(&mut self, path: &RemotePath) -> Result<Found, Error> {
        self.ask_for_glance(path);
        let glance = self.glance().await?;
        self.resolve(path, glance).await
    }

    /// For a name that is listed, yet was found to be nothing. It may be a link that leads nowhere.
    pub async fn look_closely(&mut self, path: &RemotePath) -> Result<Found, Error> {
        let refused = Glance::now(Said::Facts(None, None));
        self.resolve(path, refused).await
    }

    /// Whether the server shows anything at `path`, which is absolute or starts with `./`, by any means.
    pub async fn has(&mut self, path: &[u8]) -> Result<bool, Error> {
        self.ask_for_glance_at(path);
        let glance = self.glance().await?;
        Ok(glance.shows_a_file()
            || Box::pin(self.investigate(path, glance)).await? != Found::Nothing)
    }

    /// [`Session::has`] in one round trip where that has worked before, but it may miss a file.
    pub async fn readily_shows(&mut self, path: &[u8]) -> Result<bool, Error> {
        if !self.host.answers_glances.load(Relaxed) {
            return self.has(path).await;
        }
        self.ask_for_glance_at(path);
        Ok(self.glance().await?.shows_a_file())
    }

    fn ask_about(&mut self, prefix: &[u8], path: &[u8]) {
        self.control.ask(&[b"SIZE ", prefix, path]);
        self.control.ask(&[b"MDTM ", prefix, path]);
    }

    async fn fact(&mut self, command: &str) -> Result<Reply, Error> {
        let reply = self.control.reply().await?;
        match reply.code {
            202 | 213 | 400.. => Ok(reply),
            _ => Err(reply.unexpected(command)),
        }
    }

    async fn mlst_facts(&mut self) -> Result<Option<Facts>, Error> {
        let reply = self.control.reply().await?;
        let line = reply.body.split(|&byte| byte == b'\n').nth(1);
        Ok(line
            .and_then(|line| lines::facts(line.trim_ascii_start()))
            .filter(|entry| reply.is_success() && entry.size.is_some())
            .map(|entry| (entry.kind, entry.size, entry.modified)))
    }

    async fn investigate(&mut self, path: &[u8], glance: Glance) -> Result<Found, Error> {
        // This comes first because listing a directory would show what is in it.
        if self.control.call(&[b"CWD ", path]).await?.is_success() {
            self.return_to_source().await?;
            return Ok(Found::Directory);
        }
        // To list one name, vsftpd reads its whole directory: two seconds for a million files.
        let Said::Facts(size, modified) = glance.said else {
            return Ok(Found::Nothing);
        };
        let mut wanted = Wanted {
            name: split(path).1,
            found: None,
        };
        if self.host.offers_mlsd.load(Relaxed) {
            self.control.ask(&[b"MLST ", path]);
            wanted.found = self.mlst_facts().await?;
        }
        // What has no size by SIZE and none by MLST may be a pipe, and reading that would empty it.
        let by_mlst = wanted.found;
        if by_mlst.is_none_or(|(_, listed, _)| size.is_none() && listed == Some(0)) {
            self.run_listing(&ListCommand::one_file(path), &mut wanted)
                .await?;
        }
        let found = match wanted.found {
            Some((Kind::File, ..)) => by_mlst.or(wanted.found),
            other => other,
        };
        Ok(match (found, size) {
            (Some((Kind::Directory, ..)), _) => Found::Directory,
            (Some((Kind::File, Some(listed), time)), _) => Found::File(Stamp {
                size: size.unwrap_or(listed),
                modified: modified.or(time),
            }),
            (_, Some(size)) => Found::File(Stamp { size, modified }),
            (Some(_), None) => Found::Other,
            (None, None) => Found::Nothing,
        })
    }
}

/// Picks one name from a listing, since servers take `*` and `?` in it for wildcards.
struct Wanted<'a> {
    name: &'a [u8],
    found: Option<Facts>,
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
