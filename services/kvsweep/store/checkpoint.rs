//! All that a job needs to carry on. Whatever the other files hold past the lengths given here is
//! dropped and done again, so no key is lost or repeated.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use prost::Message;

use crate::{
    base::{Fault, IoContext, durable, format::Format},
    proto::kvsweep::v1::Progress,
};

const FORMAT: Format = Format {
    name: "sweep checkpoint",
    magic: *b"HYSWEEPC",
    version: 1,
};

pub const RESULTS: &str = "results";
pub const PILE_PREFIX: &str = "pile-";
const CHECKPOINT: &str = "checkpoint";

#[derive(Clone, Message)]
pub struct Checkpoint {
    #[prost(message, required, tag = "1")]
    pub progress: Progress,
    /// The length of the results file.
    #[prost(uint64, tag = "2")]
    pub results: u64,
    /// The keys of this pass.
    #[prost(message, required, tag = "3")]
    pub input: Mark,
    /// How many of them are dealt with.
    #[prost(message, required, tag = "4")]
    pub place: Place,
    /// Keys for another pass in this round.
    #[prost(message, required, tag = "5")]
    pub follow_up: Mark,
    /// Keys for the next round.
    #[prost(message, required, tag = "6")]
    pub deferred: Mark,
    #[prost(message, required, tag = "7")]
    pub failed: Mark,
    /// Counts from 1 in each round.
    #[prost(uint32, tag = "8")]
    pub pass: u32,
    /// The rounds that ended before the latest retry.
    #[prost(uint32, tag = "9")]
    pub earlier_rounds: u32,
    /// How many keys might be wrongly called missing.
    #[prost(uint64, tag = "10")]
    pub at_stake: u64,
    #[prost(bytes = "bytes", repeated, tag = "11")]
    pub controls: Vec<Bytes>,
    #[prost(message, repeated, tag = "12")]
    pub scans: Vec<NodeScan>,
}

/// How much of a pile counts.
#[derive(Clone, Copy, Message)]
pub struct Mark {
    #[prost(uint64, tag = "1")]
    pub number: u64,
    #[prost(uint64, tag = "2")]
    pub length: u64,
    #[prost(uint64, tag = "3")]
    pub keys: u64,
}

/// A place in a [`super::queue::Queue`].
#[derive(Clone, Copy, Message)]
pub struct Place {
    #[prost(bool, tag = "1")]
    pub by_slot: bool,
    /// Where the current run begins in the file.
    #[prost(uint64, tag = "2")]
    pub run: u64,
    #[prost(uint32, tag = "3")]
    pub taken: u32,
}

/// How far the scan of one node is.
#[derive(Clone, Message)]
pub struct NodeScan {
    /// The node's address, process and slots. The cursor means nothing once any of them changes.
    #[prost(string, tag = "1")]
    pub identity: String,
    #[prost(uint64, tag = "2")]
    pub cursor: u64,
    #[prost(bool, tag = "3")]
    pub done: bool,
    /// The scan began when every other node's was done, so it saw all keys that had moved here.
    #[prost(bool, tag = "4")]
    pub came_last: bool,
}

pub fn pile_path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{PILE_PREFIX}{number}"))
}

impl Checkpoint {
    /// `None` until the job has saved one.
    pub fn load(dir: &Path) -> Result<Option<Self>, Fault> {
        let path = dir.join(CHECKPOINT);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.doing(|| format!("read {}", path.display()))?,
        };
        FORMAT.unseal(&bytes, path.display()).map(Some)
    }

    pub fn save(&self, dir: &Path) -> io::Result<()> {
        durable::write(&dir.join(CHECKPOINT), &FORMAT.seal(self))
    }

    pub fn piles(&self) -> [Mark; 4] {
        [self.input, self.follow_up, self.deferred, self.failed]
    }
}
