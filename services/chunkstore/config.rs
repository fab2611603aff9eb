//! ChunkStore's settings.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use super::embedded::MARKER;
use super::shared::SCHEMES;
use crate::base::{Fault, Reason, Secret};

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Config {
    /// Where ChunkStore keeps objects: a directory, s3://BUCKET/PREFIX, cassandra://HOSTS/KEYSPACE or
    /// hbase://HOST:9090 [default: chunkstore/ in the data directory]
    #[arg(
        long,
        env = "HAULYARD_STORE",
        hide_env_values = true,
        value_name = "URL"
    )]
    pub store: Option<Secret>,

    /// How long an unfinished upload is kept for resuming, after its last data
    #[arg(
        long,
        env = "HAULYARD_UPLOAD_EXPIRY",
        value_name = "TIME",
        default_value = "24h",
        value_parser = humantime::parse_duration
    )]
    pub upload_expiry: Duration,

    /// How long a shared store keeps replaced data, for reads that other servers have under way
    #[arg(
        long,
        env = "HAULYARD_RETIRE_AFTER",
        value_name = "TIME",
        default_value = "1h",
        value_parser = humantime::parse_duration
    )]
    pub retire_after: Duration,
}

pub(super) enum Place<'a> {
    Directory(PathBuf),
    Shared(&'a str),
}

impl Config {
    /// Opening a directory makes a store of it. For work that would then succeed on nothing, as on a
    /// backup that is not mounted, this refuses first.
    pub fn expect_store(&self, data_dir: &Path) -> Result<(), Fault> {
        match self.place(data_dir)? {
            Place::Directory(directory) if !directory.join(MARKER).exists() => Err(Fault::new(
                Reason::FileNotFound,
                format!("there is no store in {}", directory.display()),
            )),
            _ => Ok(()),
        }
    }

    /// Errors leave the URL out, since it may hold a password.
    pub(super) fn place(&self, data_dir: &Path) -> Result<Place<'_>, Fault> {
        let store = self.store.as_ref().map_or("", Secret::expose);
        let scheme = match store.split_once("://") {
            Some((scheme, _)) => scheme.to_ascii_lowercase(),
            None if store.is_empty() => return Ok(Place::Directory(data_dir.join("chunkstore"))),
            None => return Ok(Place::Directory(store.into())),
        };
        let bad = |message: &str| Fault::new(Reason::BadUrl, message);
        match scheme.as_str() {
            "file" => url::Url::parse(store)
                .ok()
                .and_then(|url| url.to_file_path().ok())
                .map(Place::Directory)
                .ok_or_else(|| bad("a file URL for a store has the form file:///absolute/path")),
            scheme if SCHEMES.contains(&scheme) => Ok(Place::Shared(store)),
            _ => Err(bad(
                "the store has an unknown URL scheme; give a directory, or s3://, cassandra:// or hbase://",
            )),
        }
    }
}
