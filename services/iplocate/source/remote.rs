//! A table at an `hdfs://` or `s3://` URL.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use hdfs_native::{ClientBuilder, HdfsError};
use object_store::ObjectStoreExt;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::{MOST_BYTES, Stamp};
use crate::{
    base::{Fault, Reason, remote::Remote, s3::Bucket},
    iplocate::{Config, error::bad_table},
};

const SCHEMES: [&str; 2] = ["hdfs", "s3"];
/// The HDFS client goes on retrying a NameNode that is down, and a refused reload waits three times.
const SILENCE: Duration = Duration::from_secs(8);

/// A server looks at its table every second, over connections that it keeps.
static CLIENTS: Mutex<BTreeMap<RemoteFile, Arc<Client>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RemoteFile {
    url: String,
    ca_file: Option<PathBuf>,
}

enum Client {
    Hdfs(hdfs_native::Client, String),
    S3(Bucket),
}

impl RemoteFile {
    /// `None` unless `path` is really a URL.
    pub fn named(path: &Path, config: &Config) -> Option<Self> {
        let url = path.to_str()?;
        let (scheme, _) = url.split_once("://")?;
        let ca_file = config.dialer.as_ref().and_then(|dialer| dialer.ca_file());
        scheme.chars().all(char::is_alphanumeric).then(|| Self {
            url: url.to_owned(),
            ca_file: ca_file.map(Path::to_owned),
        })
    }

    pub async fn stamp(&self) -> Result<Stamp, Fault> {
        let client = self.client().await?;
        self.attempt(client.stamp()).await
    }

    /// The file as it is stored, which should be about `expected` bytes.
    pub async fn download(&self, expected: usize) -> Result<Vec<u8>, Fault> {
        let client = self.client().await?;
        let mut pieces = self.attempt(client.read()).await?;
        let mut bytes = Vec::with_capacity(expected);
        while let Some(piece) = self.attempt(pieces.try_next()).await?
            && (bytes.len() as u64) < MOST_BYTES
        {
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes)
    }

    async fn client(&self) -> Result<Arc<Client>, Fault> {
        if let Some(client) = CLIENTS.lock().get(self) {
            return Ok(client.clone());
        }
        let remote = Remote::parse(&self.url, &SCHEMES)?;
        if remote.password.is_some() {
            let message =
                "an IP table's URL cannot hold a password; S3's keys go in AWS_* variables";
            return Err(Fault::new(Reason::BadUrl, message));
        }
        let client = match remote.url.scheme() {
            "hdfs" => self.attempt(Client::hdfs(&remote)).await?,
            _ => Client::S3(Bucket::open(&remote, self.ca_file.as_deref())?),
        };
        let client = Arc::new(client);
        CLIENTS.lock().insert(self.clone(), client.clone());
        Ok(client)
    }

    /// After a failure the next call starts afresh.
    async fn attempt<T>(&self, step: impl Future<Output = Result<T, String>>) -> Result<T, Fault> {
        let outcome = tokio::time::timeout(SILENCE, step).await;
        let outcome =
            outcome.unwrap_or_else(|_| Err(format!("its server did not answer in {SILENCE:?}")));
        outcome.map_err(|cause| {
            CLIENTS.lock().remove(self);
            bad_table(self, cause)
        })
    }
}

impl fmt::Display for RemoteFile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match Remote::parse(&self.url, &SCHEMES) {
            Ok(remote) => remote.url.fmt(f),
            Err(_) => f.write_str("at a URL that is not valid"),
        }
    }
}

impl Client {
    /// Without a host, the NameNode is the one that Hadoop's configuration files name.
    async fn hdfs(remote: &Remote) -> Result<Self, String> {
        let mut builder = ClientBuilder::new();
        if let Some(host) = remote.url.host_str().filter(|host| !host.is_empty()) {
            let port = remote
                .url
                .port()
                .map_or(String::new(), |port| format!(":{port}"));
            builder = builder.with_url(format!("hdfs://{host}{port}"));
        }
        if let Some(user) = remote.user() {
            builder = builder.with_user(user);
        }
        let path = String::from_utf8_lossy(&remote.path()).into_owned();
        let client = builder.build_async().await.map_err(|error| {
            format!("{error}; give the NameNode as hdfs://HOST:PORT/PATH, or set HADOOP_CONF_DIR")
        })?;
        Ok(Self::Hdfs(client, path))
    }

    async fn stamp(&self) -> Result<Stamp, String> {
        match self {
            Self::Hdfs(client, path) => {
                let file = client.get_file_info(path).await.map_err(hdfs_cause)?;
                if file.isdir {
                    return Err("it is a directory, not a file".into());
                }
                Ok(Stamp {
                    identity: 0,
                    length: file.length as u64,
                    changed: (file.modification_time as i64, 0),
                })
            }
            Self::S3(bucket) => {
                let object = bucket.client.head(&bucket.path).await;
                let object = object.map_err(|error| bucket.fault(&error).message)?;
                Ok(Stamp {
                    identity: xxh3_64(object.e_tag.unwrap_or_default().as_bytes()),
                    length: object.size,
                    changed: (object.last_modified.timestamp(), 0),
                })
            }
        }
    }

    async fn read(&self) -> Result<BoxStream<'_, Result<Bytes, String>>, String> {
        match self {
            Self::Hdfs(client, path) => {
                let file = client.read(path).await.map_err(hdfs_cause)?;
                Ok(file
                    .read_range_stream(0, file.file_length())
                    .map_err(hdfs_cause)
                    .boxed())
            }
            Self::S3(bucket) => {
                let cause = move |error| bucket.fault(&error).message;
                let object = bucket.client.get(&bucket.path).await.map_err(cause)?;
                Ok(object.into_stream().map_err(cause).boxed())
            }
        }
    }
}

fn hdfs_cause(error: HdfsError) -> String {
    match error {
        HdfsError::FileNotFound(_) => "HDFS has no such file".into(),
        // What follows the first line is the NameNode's stack trace.
        error => error.to_string().lines().next().unwrap_or_default().into(),
    }
}
