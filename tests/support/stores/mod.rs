//! MinIO, Cassandra, HBase and HDFS. The last three are Java, and `tests/run --all` installs them.

mod jvm;
mod minio;

use std::time::Duration;

pub use jvm::{Cassandra, HBase, Hdfs};
pub use minio::Minio;

/// A server that can hold a ChunkStore.
pub trait Database {
    /// As `--store` takes it, with any credentials.
    fn url(&self) -> String;

    /// kill -9.
    fn kill(&mut self);

    /// Starts it again with its data, and waits until it answers.
    fn restart(&mut self);

    fn cpu_time(&self) -> Duration;
}
