//! ChunkStore's settings.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use crate::base::{Fault, Reason};

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Config {
    /// The directory that ChunkStore keeps objects in [default: chunkstore/ in the data directory]
    #[arg(long, env = "HAULYARD_STORE", value_name = "URL")]
    pub store: Option<String>,

    /// How long an unfinished upload is kept for resuming, after its last data
    #[arg(
        long,
        env = "HAULYARD_UPLOAD_EXPIRY",
        value_name = "TIME",
        default_value = "24h",
        value_parser = humantime::parse_duration
    )]
    pub upload_expiry: Duration,
}

impl Config {
    /// Where the embedded store is. Errors leave the URL out, since it may hold a password.
    pub(super) fn directory(&self, data_dir: &Path) -> Result<PathBuf, Fault> {
        let Some(store) = self.store.as_deref().filter(|store| !store.is_empty()) else {
            return Ok(data_dir.join("chunkstore"));
        };
        let Some((scheme, _)) = store.split_once("://") else {
            return Ok(store.into());
        };
        let bad = |message: &str| Fault::new(Reason::BadUrl, message);
        match scheme.to_ascii_lowercase().as_str() {
            "file" => url::Url::parse(store)
                .ok()
                .and_then(|url| url.to_file_path().ok())
                .ok_or_else(|| bad("a file URL for --store has the form file:///absolute/path")),
            scheme @ ("hbase" | "cassandra" | "s3") => Err(Fault::new(
                Reason::NotSupported,
                format!("this Haulyard has no {scheme}:// back end; give --store a directory"),
            )),
            _ => Err(bad("--store has an unknown URL scheme; give a directory")),
        }
    }
}
