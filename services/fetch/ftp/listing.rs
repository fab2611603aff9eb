//! Streams a directory's entries, and tells an empty directory from one that may not be read.

use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;

use super::{
    Entry, Session,
    control::Reply,
    dialect::Dialect,
    lines::{self, Splitter},
};
use crate::{
    base::Fault,
    fetch::{
        error::{Error, Refusal},
        name::{RemotePath, fits_in_a_command, split},
    },
};

/// Some servers read and sort a whole directory before they send its first name.
const FIRST_BYTE_PATIENCE: u32 = 10;
const LONGEST_LISTING: u64 = 64 << 30;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListCommand {
    form: Form,
    text: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    Names,
    Long,
    Facts,
}

/// Takes a listing as it arrives.
pub trait Sink: Send {
    fn entry(&mut self, entry: Entry<'_>);
    fn unreadable(&mut self, line: &[u8]);
    /// Called between runs of entries. It may wait, to slow the listing.
    fn flush(&mut self) -> impl Future<Output = Result<(), Error>> + Send;
}

#[derive(Debug)]
pub enum Listed {
    Whole,
    /// The server stopped at a limit of its own.
    Truncated(String),
    Refused(Refusal),
}

/// How one command went.
pub(super) struct Attempt {
    lines: u64,
    reply: Reply,
}

impl ListCommand {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let text = text.trim();
        let (verb, flags) = text.split_at(text.find(' ').unwrap_or(text.len()));
        let verb = verb.to_ascii_uppercase();
        let form = match verb.as_str() {
            "NLST" => Some(Form::Names),
            "LIST" => Some(Form::Long),
            "MLSD" => Some(Form::Facts),
            _ => None,
        };
        form.filter(|_| text.len() <= 256 && fits_in_a_command(text.as_bytes()))
            .map(|form| Self::new(form, &(verb + flags)))
            .ok_or_else(|| {
                Fault::bad_request(
                    "the list command must be NLST, LIST or MLSD, with any flags after it",
                )
            })
    }

    pub fn names_only(&self) -> bool {
        self.form == Form::Names
    }

    pub(super) fn one_file(path: &[u8]) -> Self {
        Self {
            form: Form::Long,
            text: [b"LIST ", path].concat(),
        }
    }

    fn new(form: Form, text: &str) -> Self {
        Self {
            form,
            text: text.into(),
        }
    }
}

impl Session {
    /// Gives `sink` the entries of `directory`, without `.` and `..`. With `typed`, directories are
    /// marked as such.
    pub async fn list(
        &mut self,
        directory: &RemotePath,
        chosen: Option<&ListCommand>,
        typed: bool,
        sink: &mut impl Sink,
    ) -> Result<Listed, Error> {
        let nested = !directory.as_bytes().is_empty();
        if !nested {
            self.host.polls.fetch_add(1, Relaxed);
            self.keep_up().await?;
        }
        if nested {
            let reply = self
                .control
                .call(&[b"CWD ./", directory.as_bytes()])
                .await?;
            if !reply.is_success() {
                return Ok(Listed::Refused(reply.refusal("enter it")));
            }
        }
        let here = [self.source_directory(), b"/", directory.as_bytes()].concat();
        let listed = self
            .list_here(chosen, typed, &mut Relative { here: &here, sink })
            .await?;
        if nested {
            self.return_to_source().await?;
        }
        Ok(listed)
    }

    /// Tries commands until one shows something. Servers answer 550 for an empty directory, and 226
    /// for a forbidden one, so when none does, the most exact of them has the last word.
    async fn list_here(
        &mut self,
        chosen: Option<&ListCommand>,
        typed: bool,
        sink: &mut impl Sink,
    ) -> Result<Listed, Error> {
        let mut verdict = None;
        for command in self.commands(chosen, typed) {
            let Attempt { lines, reply } = self.run_listing(&command, sink).await?;
            let refused = Listed::Refused(reply.refusal("list it"));
            let unknown = matches!(reply.code, 500..=504);
            if reply.mentions(&["failed to open", "unable to read"])
                || unknown && Some(&command) == chosen
            {
                return Ok(refused);
            }
            if lines > 0 {
                return match reply.is_success() {
                    true if reply.mentions(&["truncated"]) => {
                        Ok(Listed::Truncated(reply.to_string()))
                    }
                    true => Ok(Listed::Whole),
                    false => Err(Error::Lost(reply.refusal("finish the listing").0)),
                };
            }
            match reply.code {
                226 | 250 if command.form == Form::Facts => return Ok(Listed::Whole),
                226 | 250 => verdict = Some(Listed::Whole),
                426 => return Err(Error::Lost(reply.refusal("finish the listing").0)),
                _ if unknown => verdict = verdict.or(Some(refused)),
                _ if command.form == Form::Facts => return Ok(refused),
                _ => verdict = Some(refused),
            }
        }
        Ok(verdict.expect("there is always a command to try"))
    }

    fn commands(&self, chosen: Option<&ListCommand>, typed: bool) -> Vec<ListCommand> {
        let dialect = self.control.dialect;
        let variants = |form, verb: &str| {
            let all = ListCommand::new(form, &format!("{verb} -a"));
            match dialect {
                Dialect::Unknown => vec![all, ListCommand::new(form, verb)],
                _ if form == Form::Names && dialect.shows_hidden_names() => {
                    vec![ListCommand::new(form, verb)]
                }
                _ => vec![all],
            }
        };
        let mut commands = match chosen {
            Some(command) => vec![command.clone()],
            None if typed => Vec::new(),
            None => variants(Form::Names, "NLST"),
        };
        // An argument such as `*.csv` narrows the listing, which a second opinion would widen again.
        let narrowed = chosen.is_some_and(|command| {
            command
                .text
                .split(|&byte| byte == b' ')
                .skip(1)
                .any(|word| !word.starts_with(b"-"))
        });
        if narrowed {
            return commands;
        }
        if self.host.offers_mlsd.load(Relaxed) && dialect.mlsd_shows_links() {
            commands.push(ListCommand::new(Form::Facts, "MLSD"));
        }
        commands.extend(variants(Form::Long, "LIST"));
        // ProFTPD takes flags for a name if a file has that name, unless a path follows them.
        if dialect == Dialect::ProFtpd {
            let flagged = commands
                .iter_mut()
                .filter(|command| command.form != Form::Facts && command.text.contains(&b' '));
            flagged.for_each(|command| command.text.extend(b" ."));
        }
        commands.dedup();
        commands
    }

    pub(super) async fn run_listing(
        &mut self,
        command: &ListCommand,
        sink: &mut impl Sink,
    ) -> Result<Attempt, Error> {
        let patience = self.control.patience;
        self.prepare().await?;
        self.ask_transfer(&[&command.text]);
        self.control.patience = patience * FIRST_BYTE_PATIENCE;
        let opened = self.open_data().await;
        self.control.patience = patience;
        let mut data = match opened? {
            Ok(data) => data,
            Err(reply) => return Ok(Attempt { lines: 0, reply }),
        };

        // A server that takes `-a` for a name shows that name alone, or complains of it.
        let doubted = self.control.dialect == Dialect::Unknown && command.text.ends_with(b" -a");
        let mut reader = Reader {
            form: command.form,
            doubted,
            misread: false,
            lines: 0,
            now: Timestamp::now(),
        };
        let (mut splitter, mut buffer, mut bytes) = (Splitter::default(), vec![0; 64 << 10], 0);
        while let length @ 1.. = data.read(&mut buffer).await? {
            data.patience = patience;
            bytes += length as u64;
            if !splitter.feed(&buffer[..length], |line| reader.read(line, sink))
                || bytes > LONGEST_LISTING
            {
                return Err(Error::Garbled(
                    "the listing has a line over 16 KiB, or is over 64 GiB".into(),
                ));
            }
            sink.flush().await?;
        }
        let reply = self.close_data(data).await?;
        // After a failure, what is left may be half a line.
        if reply.is_success() {
            splitter.feed(&[], |line| reader.read(line, sink));
            sink.flush().await?;
        }
        Ok(Attempt {
            lines: reader.lines,
            reply,
        })
    }
}

struct Reader {
    form: Form,
    doubted: bool,
    misread: bool,
    lines: u64,
    now: Timestamp,
}

impl Reader {
    fn read(&mut self, line: &[u8], sink: &mut impl Sink) {
        let entry = match self.form {
            _ if line.is_empty() || self.misread => return,
            Form::Names => Some(lines::bare(line)),
            Form::Facts => lines::facts(line),
            Form::Long => lines::long(line, self.now),
        };
        self.misread = self.doubted
            && self.lines == 0
            && entry.map_or(line, |entry| entry.name).starts_with(b"-a");
        match entry {
            _ if self.misread => return,
            Some(entry) => sink.entry(entry),
            None if line.starts_with(b"total ") => {}
            None => sink.unreadable(line),
        }
        self.lines += 1;
    }
}

/// Takes the listed directory's own path off names that come with it.
struct Relative<'a, S> {
    here: &'a [u8],
    sink: &'a mut S,
}

impl<S: Sink> Sink for Relative<'_, S> {
    fn entry(&mut self, mut entry: Entry<'_>) {
        entry.name = strip_directory(entry.name, self.here);
        if !matches!(entry.name, b"." | b"..") {
            self.sink.entry(entry);
        }
    }

    fn unreadable(&mut self, line: &[u8]) {
        self.sink.unreadable(line);
    }

    async fn flush(&mut self) -> Result<(), Error> {
        self.sink.flush().await
    }
}

/// A path that leads anywhere but to `here` is left whole, for the caller to refuse.
pub(super) fn strip_directory<'a>(path: &'a [u8], here: &[u8]) -> &'a [u8] {
    fn names(path: &[u8]) -> Vec<&[u8]> {
        path.split(|&byte| byte == b'/')
            .filter(|name| !matches!(*name, b"" | b"."))
            .collect()
    }
    let (directory, name) = split(path);
    let leads_here = name.len() == path.len()
        || match path[0] {
            b'/' => names(here) == names(directory),
            _ => names(here).ends_with(&names(directory)),
        };
    if leads_here { name } else { path }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_listed_directory_is_stripped() {
        for (path, expected) in [
            ("x", "x"),
            ("./x", "x"),
            ("in/x", "x"),
            ("/srv/in/x", "x"),
            ("/in/x", "/in/x"),
            ("/x", "/x"),
            ("../x", "../x"),
            ("sub/x", "sub/x"),
        ] {
            assert_eq!(
                super::strip_directory(path.as_bytes(), b"/srv/in/"),
                expected.as_bytes()
            );
        }
    }
}
