//! The server's settings, and a job's options as the command line and a feed both spell them.

use std::{path::PathBuf, str::FromStr, time::Duration};

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de::Error};

use crate::{
    base::Secret,
    proto::fetch::v1::{Options, Shard},
};

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Config {
    /// How long Fetch keeps the record of each file
    #[arg(long, env = "HAULYARD_JOURNAL_RETENTION", value_name = "TIME", default_value = "7d", value_parser = humantime::parse_duration)]
    pub journal_retention: Duration,

    #[arg(skip)]
    pub feeds: Vec<Feed>,

    /// Where the ChunkStore is. Each store that is delivered to has ledgers of its own.
    #[arg(skip)]
    pub chunk_store: String,
}

/// A `[[fetch.feed]]` of the settings file: a named job that watches.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Feed {
    pub name: String,
    /// It may hold a password.
    pub url: Secret,
    #[serde(alias = "dest")]
    pub destination: String,
    pub password: Option<Secret>,
    pub password_file: Option<PathBuf>,
    #[serde(flatten)]
    pub flags: Flags,
}

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[group(skip)]
#[serde(default, rename_all = "kebab-case")]
pub struct Flags {
    /// Delete each remote file once its copy is on disk
    #[arg(long, conflicts_with = "archive")]
    pub delete: bool,

    /// Move each remote file to DIR once its copy is on disk. DIR is on the host: absolute, or
    /// relative to the URL's directory
    #[arg(long, value_name = "DIR")]
    pub archive: Option<String>,

    /// How long a file's size and time must stay the same before it is fetched [default: 10s, or 60s
    /// with --watch]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    #[serde(with = "humantime_serde")]
    pub settle: Option<Duration>,

    /// The most connections to open, up to 256 [default: 16]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=256))]
    pub connections: Option<u32>,

    /// The pause between the polls of --watch [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    #[serde(with = "humantime_serde")]
    pub poll: Option<Duration>,

    /// Enter subdirectories
    #[arg(long, short)]
    pub recursive: bool,

    /// Fetch only files that match. A glob with a / matches the path, and one without it the name
    #[arg(long, value_name = "GLOB")]
    pub include: Vec<String>,

    /// Leave files and directories that match
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,

    /// Take share K of N, counting from 0, so that N machines can split one host
    #[arg(long, value_name = "K/N")]
    #[serde(deserialize_with = "parsed")]
    pub shard: Option<Shard>,

    /// Fetch a file only once a marker exists with its name and this suffix, such as .done
    #[arg(long, value_name = "SUFFIX", allow_hyphen_values = true)]
    pub done_suffix: Option<String>,

    /// Leave files that were modified less than this long ago
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    #[serde(with = "humantime_serde")]
    pub min_age: Option<Duration>,

    /// Leave the most recently modified file of each directory
    #[arg(long)]
    pub skip_newest: bool,

    /// The most to receive in a second, over all connections, such as 10MB
    #[arg(long, value_name = "SIZE")]
    #[serde(deserialize_with = "parsed")]
    pub bandwidth: Option<ByteSize>,

    /// Turn remote names from this encoding, such as gbk, into UTF-8 [default: keep their bytes]
    #[arg(long, value_name = "NAME")]
    pub encoding: Option<String>,

    /// NLST, LIST or MLSD, with any flags [default: what suits the host]
    #[arg(long, value_name = "COMMAND")]
    pub list_command: Option<String>,

    /// How long the host may stay silent [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    #[serde(with = "humantime_serde")]
    pub timeout: Option<Duration>,

    /// Whether to send several commands at once [default: to servers known to take it]
    #[arg(long, value_name = "BOOL")]
    pub pipelining: Option<bool>,
}

impl From<Flags> for Options {
    fn from(flags: Flags) -> Self {
        // One too long for the message is refused as too long when the job is made.
        let time = |time: Option<Duration>| {
            time.and_then(|time| time.min(Duration::from_secs(1 << 40)).try_into().ok())
        };
        Self {
            delete: flags.delete,
            // An empty one, as from an unset shell variable, must be refused rather than mean "none".
            archive: flags.archive.map_or_else(String::new, |dir| {
                if dir.is_empty() { ".".into() } else { dir }
            }),
            settle: time(flags.settle),
            connections: flags.connections.unwrap_or_default(),
            poll: time(flags.poll),
            recursive: flags.recursive,
            include: flags.include,
            exclude: flags.exclude,
            shard: flags.shard,
            done_suffix: flags.done_suffix.unwrap_or_default(),
            min_age: time(flags.min_age),
            skip_newest: flags.skip_newest,
            bandwidth: flags.bandwidth.map_or(0, |size| size.as_u64()),
            encoding: flags.encoding.unwrap_or_default(),
            list_command: flags.list_command.unwrap_or_default(),
            timeout: time(flags.timeout),
            pipelining: flags.pipelining,
            watch: false,
            dry_run: false,
            fresh: false,
        }
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(index, count): (&str, &str)| {
            Some(Self {
                index: index.parse().ok()?,
                count: count.parse().ok()?,
            })
        };
        text.split_once('/')
            .and_then(parse)
            .ok_or("give K/N, as in 0/4")
    }
}

fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: std::fmt::Display>>(
    text: D,
) -> Result<Option<T>, D::Error> {
    String::deserialize(text)?
        .parse()
        .map(Some)
        .map_err(D::Error::custom)
}
