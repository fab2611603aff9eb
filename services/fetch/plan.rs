//! A job's spec, checked and with its defaults filled in.

use std::{num::NonZeroU64, path::PathBuf, time::Duration};

use encoding_rs::Encoding;
use percent_encoding::percent_decode_str;

use super::{
    filter::Filter,
    ftp::{self, ListCommand},
    name::{LONGEST_PATH, fits_in_a_command},
};
use crate::{
    base::{Fault, Reason, remote::Remote},
    proto::fetch::v1::{Options, Spec},
};

pub const CHUNKS_SCHEME: &str = "chunks://";
const MOST_CONNECTIONS: u32 = 256;
const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Debug)]
pub struct Plan {
    /// Without its password.
    pub remote: Remote,
    pub target: Target,
    /// Tells the store of a `chunks://` target from any other.
    pub chunk_store: String,
    pub options: Options,
    pub filter: Filter,
    pub list_command: Option<ListCommand>,
    pub encoding: Option<&'static Encoding>,
    pub connections: usize,
    pub bandwidth: Option<NonZeroU64>,
    pub settle: Duration,
    pub poll: Duration,
    pub min_age: Duration,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Directory(PathBuf),
    Chunks {
        table: String,
        family: String,
        /// Empty, or ends with a slash.
        prefix: Vec<u8>,
    },
}

impl Plan {
    pub fn new(spec: &Spec) -> Result<Self, Fault> {
        let options = spec.options.clone().unwrap_or_default();
        let remote = Remote::parse(&spec.url, ftp::SCHEMES)?;
        check_url(&remote)?;
        let list_command = Some(&options.list_command).filter(|text| !text.is_empty());
        let settle = if options.watch { 60 } else { 10 };
        let plan = Self {
            remote,
            target: Target::parse(&spec.destination)?,
            chunk_store: String::new(),
            filter: Filter::new(&options)?,
            list_command: list_command
                .map(|text| ListCommand::parse(text))
                .transpose()?,
            encoding: encoding(&options.encoding)?,
            connections: match options.connections {
                0 => 16,
                count => count as usize,
            },
            bandwidth: NonZeroU64::new(options.bandwidth),
            settle: duration("settle", options.settle, settle)?,
            poll: duration("poll", options.poll, 10)?,
            min_age: duration("min-age", options.min_age, 0)?,
            timeout: duration("timeout", options.timeout, 30)?,
            options,
        };
        plan.contradiction()
            .map_or(Ok(plan), |why| Err(Fault::bad_request(why)))
    }

    fn contradiction(&self) -> Option<&'static str> {
        let options = &self.options;
        let sendable =
            |text: &str| text.len() <= LONGEST_PATH && fits_in_a_command(text.as_bytes());
        let names_only = self
            .list_command
            .as_ref()
            .is_some_and(ListCommand::names_only);
        [
            (options.delete && self.archives(), "give delete or archive, not both"),
            (options.dry_run && options.watch, "a dry run cannot watch; give one of the two"),
            (options.connections > MOST_CONNECTIONS, "connections must be at most 256"),
            (self.poll.is_zero(), "poll must be more than zero"),
            (self.timeout.is_zero(), "timeout must be more than zero"),
            (!sendable(&options.archive), "archive must be one line of at most 2,048 bytes"),
            (
                !sendable(&options.done_suffix) || options.done_suffix.contains('/'),
                "done-suffix must be the end of a file's name, such as .done",
            ),
            (
                options.recursive && names_only,
                "NLST does not tell directories from files; to be recursive, list with MLSD or LIST",
            ),
        ]
        .into_iter()
        .find_map(|(broken, why)| broken.then_some(why))
    }

    /// A path that the user typed, in the host's encoding if it has one and can spell it.
    pub fn spelled_for_host(&self, path: &[u8]) -> Vec<u8> {
        let encoded = self
            .encoding
            .zip(str::from_utf8(path).ok())
            .map(|(encoding, text)| encoding.encode(text));
        match encoded {
            Some((bytes, _, false)) => bytes.into_owned(),
            _ => path.to_vec(),
        }
    }

    pub fn archives(&self) -> bool {
        !self.options.archive.is_empty()
    }

    pub fn removes(&self) -> bool {
        self.options.delete || self.archives()
    }
}

impl Target {
    fn parse(text: &str) -> Result<Self, Fault> {
        if text.is_empty() || text.len() > 4096 || text.contains('\0') {
            return Err(Fault::bad_request(
                "give a destination: a directory's path of at most 4,096 bytes, or chunks://TABLE/FAMILY/PREFIX",
            ));
        }
        let Some(rest) = text.strip_prefix(CHUNKS_SCHEME) else {
            // It is not quoted: with the arguments swapped, it would hold a password.
            return match text.contains("://") {
                true => Err(Fault::new(
                    Reason::BadUrl,
                    "the destination must be a directory, or chunks://TABLE/FAMILY/PREFIX",
                )),
                false => Ok(Self::Directory(text.into())),
            };
        };
        let mut parts = rest.splitn(3, '/');
        let mut next = || parts.next().unwrap_or_default();
        let (table, family) = (next().to_owned(), next().to_owned());
        if table.is_empty() || family.is_empty() {
            return Err(Fault::new(
                Reason::BadUrl,
                "the destination needs a table and a family, as in chunks://default/default/PREFIX",
            ));
        }
        let mut prefix: Vec<u8> = percent_decode_str(next()).collect();
        if prefix.last().is_some_and(|&last| last != b'/') {
            prefix.push(b'/');
        }
        Ok(Self::Chunks {
            table,
            family,
            prefix,
        })
    }
}

fn check_url(remote: &Remote) -> Result<(), Fault> {
    let (path, user) = (remote.path(), remote.user().unwrap_or_default());
    let why = if remote.host().is_empty() {
        "has no host"
    } else if remote.url.query().is_some() {
        "has a query; in a path, write ? as %3F"
    } else if !fits_in_a_command(&path) || !fits_in_a_command(user.as_bytes()) {
        "holds a line break or a NUL, which FTP cannot send"
    } else if remote.url.as_str().len() > 4 * LONGEST_PATH {
        "is longer than 8,192 bytes"
    } else {
        return Ok(());
    };
    Err(Fault::new(Reason::BadUrl, format!("the URL {why}")))
}

fn encoding(label: &str) -> Result<Option<&'static Encoding>, Fault> {
    if label.is_empty() {
        return Ok(None);
    }
    let known = Encoding::for_label(label.as_bytes())
        .or_else(|| Encoding::for_label(label.replace(['-', '_'], "").as_bytes()));
    match known {
        Some(encoding) if encoding.is_ascii_compatible() => Ok(Some(encoding)),
        _ => Err(Fault::bad_request(format!(
            "{label:?} is not an encoding of file names; give one such as gbk, big5, shift_jis or latin1"
        ))),
    }
}

fn duration(
    name: &str,
    given: Option<prost_types::Duration>,
    seconds: u64,
) -> Result<Duration, Fault> {
    let Some(given) = given else {
        return Ok(Duration::from_secs(seconds));
    };
    Duration::try_from(given)
        .ok()
        .filter(|&duration| duration <= YEAR)
        .ok_or_else(|| Fault::bad_request(format!("{name} must be between zero and a year")))
}
