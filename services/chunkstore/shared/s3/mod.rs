//! S3 and compatibles. Under the URL's prefix:
//!
//! - `objects/NAME` holds a key's record and inline data, and changes only by conditional puts. A
//!   delete cannot be conditional, so a removed row is left as a [`record::tombstone`].
//! - `unsettled/NAME-MARK` is empty, and tells the collector where to look.
//! - `parts/ID/END` holds a run of cells.
//!
//! After refusing a put, MinIO closes the connection unannounced, and the next request may be on it
//! already. object_store then repeats neither a conditional put nor a delete, so we do.

mod listing;
mod names;
mod parts;

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use futures::stream::BoxStream;
use object_store::{
    Error, GetOptions, ObjectStore, ObjectStoreExt, PutMode, PutPayload, UpdateVersion, path::Path,
};
use tokio::sync::OnceCell;

use super::{
    insist,
    location::bad_url,
    marks,
    record::{self, FORMAT, Marks},
    runs::{Runs, Size},
};
use crate::{
    base::{Fault, Reason, s3::Bucket},
    chunkstore::{
        backend::{Answer, Backend, Loaded, ObjectKey, Page, Part, PartWriter, Row, Scope},
        error,
    },
};

const OBJECTS: &str = "objects/";
/// The object on which the server is tried out.
const TRIAL: &str = "haulyard";
/// S3 allows 1,024 bytes for the prefix, a folder, a name and a mark together.
const LONGEST_PREFIX: usize = 100;
const LONGEST_NAME: usize = 896;
/// Nearly every record is within this much of its object's start.
const FIRST_READ: u64 = 16 << 10;

#[derive(Clone)]
pub struct S3 {
    bucket: Arc<Bucket>,
    /// Empty, or ends in `/`.
    prefix: Arc<str>,
    runs: Runs,
    conditions_hold: Arc<OnceCell<()>>,
}

struct Stored {
    record: Bytes,
    inline: Bytes,
    tag: String,
}

impl Stored {
    fn is_removed(&self) -> bool {
        record::is_tombstone(&self.record) && self.inline.is_empty()
    }
}

impl S3 {
    pub async fn open(bucket: Bucket) -> Result<Self, Fault> {
        let prefix = match bucket.path.as_ref() {
            "" => String::new(),
            path if path.len() <= LONGEST_PREFIX => format!("{path}/"),
            _ => {
                return Err(bad_url(format_args!(
                    "has a prefix of over {LONGEST_PREFIX} bytes"
                )));
            }
        };
        let store = Self {
            bucket: Arc::new(bucket),
            prefix: prefix.into(),
            runs: Runs::new(Size {
                bytes: 4 << 20,
                cells: u64::MAX,
            }),
            conditions_hold: Arc::default(),
        };
        store.reach().await?;
        Ok(store)
    }

    /// Fails if the server, the bucket or the keys are wrong.
    async fn reach(&self) -> Result<(), Fault> {
        let read = match self.bucket.client.get(&self.path("", TRIAL)).await {
            Ok(found) => found.bytes().await.map(drop),
            Err(error) if is_absent(&error) => Ok(()),
            Err(error) => Err(error),
        };
        read.map_err(|error| self.bucket.fault(&error))
    }

    fn path(&self, folder: &str, name: &str) -> Path {
        Path::parse([&self.prefix, folder, name].concat()).expect("our names are valid")
    }

    fn named(&self, folder: &str, key: &ObjectKey, suffix: &str) -> Result<Path, Fault> {
        let name = names::name(key.joined());
        if name.len() > LONGEST_NAME {
            let problem = format_args!(
                "needs a name of {} bytes on S3, and the limit is {LONGEST_NAME}; use a shorter key",
                name.len()
            );
            return Err(error::about(Reason::LimitExceeded, key, problem));
        }
        Ok(self.path(folder, &(name + suffix)))
    }

    async fn fetch(&self, key: &ObjectKey, mut whole: bool) -> Result<Option<Stored>, Fault> {
        let path = self.named(OBJECTS, key, "")?;
        loop {
            let options = GetOptions::new().with_range((!whole).then_some(0..FIRST_READ));
            let getting = async {
                let found = self.bucket.client.get_opts(&path, options).await?;
                Ok((found.meta.e_tag.clone(), found.bytes().await?))
            };
            let (tag, mut record): (_, Bytes) = match getting.await {
                Ok(found) => found,
                Err(error) if is_absent(&error) => return Ok(None),
                // An object that has been emptied has no range to give.
                Err(error) if !whole && error.to_string().contains("<Code>InvalidRange<") => {
                    whole = true;
                    continue;
                }
                Err(error) => return Err(self.bucket.fault(&error)),
            };
            let len = record::claimed_len(&record);
            if len > record.len() && !whole && record.len() as u64 == FIRST_READ {
                whole = true;
                continue;
            }
            let inline = record.split_off(len.min(record.len()));
            let tag = tag.ok_or_else(unconditional)?;
            return Ok(Some(Stored {
                record,
                inline,
                tag,
            }));
        }
    }

    /// Puts `payload` over the object with this entity tag, or where there is none.
    async fn put_if(
        &self,
        path: &Path,
        tag: Option<String>,
        payload: PutPayload,
    ) -> Result<bool, Fault> {
        let mode = tag.map_or(PutMode::Create, |tag| {
            PutMode::Update(UpdateVersion {
                e_tag: Some(tag),
                version: None,
            })
        });
        let put = || async {
            let client = &self.bucket.client;
            match client
                .put_opts(path, payload.clone(), mode.clone().into())
                .await
            {
                Ok(_) => Ok(true),
                Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(false),
                Err(Error::NotImplemented { .. }) => Err(unconditional()),
                Err(error) => Err(self.bucket.fault(&error)),
            }
        };
        insist(put).await
    }

    /// Some servers ignore conditions, and on those one writer would silently undo another.
    async fn check_conditions(&self) -> Result<(), Fault> {
        let path = self.path("", TRIAL);
        let put = |tag| self.put_if(&path, tag, FORMAT.header().to_vec().into());
        let created_twice = put(None).await? && put(None).await?;
        if created_twice || put(Some(format!("\"{:032}\"", 0))).await? {
            return Err(unconditional());
        }
        Ok(())
    }

    async fn replace(
        &self,
        key: &ObjectKey,
        tag: Option<String>,
        payload: PutPayload,
    ) -> Result<bool, Fault> {
        let (path, expects_none) = (self.named(OBJECTS, key, "")?, tag.is_none());
        if self.put_if(&path, tag, payload.clone()).await? {
            return Ok(true);
        }
        if expects_none
            && let Some(removed) = self.fetch(key, false).await?.filter(Stored::is_removed)
        {
            return self.put_if(&path, Some(removed.tag), payload).await;
        }
        Ok(false)
    }
}

/// Whether the object is missing, as opposed to its whole bucket.
fn is_absent(error: &Error) -> bool {
    matches!(error, Error::NotFound { .. }) && !error.to_string().contains("<Code>NoSuchBucket<")
}

fn foreign(name: &str) -> Fault {
    let message = format!(
        "the store's prefix holds {name:?}, which is not Haulyard's; give it a prefix of its own"
    );
    Fault::new(Reason::RemoteError, message)
}

fn unconditional() -> Fault {
    let message = "this S3 server does not honour If-Match and If-None-Match on a put, so writes to it \
                   would not be safe; use one that does";
    Fault::new(Reason::NotSupported, message)
}

impl Backend for S3 {
    fn inline_limit(&self) -> usize {
        1 << 20
    }

    fn probe(&self) -> Answer<'_, ()> {
        super::probe("S3", self.reach())
    }

    /// The version is an empty record with the row's marks, and then the entity tag.
    fn load<'a>(&'a self, key: &'a ObjectKey, with_inline: bool) -> Answer<'a, Option<Loaded>> {
        Box::pin(async move {
            let stored = self.fetch(key, with_inline).await?;
            let Some(Stored {
                record,
                inline,
                tag,
            }) = stored.filter(|stored| !stored.is_removed())
            else {
                return Ok(None);
            };
            let marks = Marks::of(Some(&record)).record(b"");
            Ok(Some(Loaded {
                manifest: record::manifest(key, &record)?,
                inline: if with_inline { inline } else { Bytes::new() },
                version: [&marks, tag.as_bytes()].concat().into(),
            }))
        })
    }

    fn swap<'a>(
        &'a self,
        key: &'a ObjectKey,
        expected: Option<Bytes>,
        row: Option<Row>,
    ) -> Answer<'a, bool> {
        Box::pin(async move {
            self.conditions_hold
                .get_or_try_init(|| self.check_conditions())
                .await?;
            let old = Marks::of(expected.as_deref());
            let new = old.after(row.as_ref());
            let tag = expected.map(|version| {
                String::from_utf8_lossy(&version[record::claimed_len(&version)..]).into_owned()
            });
            let payload = match row {
                Some(row) => PutPayload::from_iter([new.record(&row.manifest), row.inline]),
                None => record::tombstone().into(),
            };
            marks::around(self, key, (old, new), self.replace(key, tag, payload)).await
        })
    }

    fn scan(&self, scope: Scope, after: Option<ObjectKey>, limit: usize) -> Answer<'_, Page> {
        let after = after.map(|key| names::name(key.joined()));
        Box::pin(async move {
            match scope {
                Scope::Prefix(prefix) => self.scan_prefix(&prefix, after, limit).await,
                Scope::Unsettled => self.scan_unsettled(after, limit).await,
            }
        })
    }

    fn create(&self, part: Part) -> Answer<'_, Box<dyn PartWriter>> {
        self.create_part(part)
    }

    fn read(&self, part: Part, bytes: Range<u64>) -> BoxStream<'static, Result<Bytes, Fault>> {
        self.read_part(part, bytes)
    }

    fn discard(&self, part: Part, keep: u64) -> Answer<'_, ()> {
        Box::pin(insist(move || self.discard_part(part.clone(), keep)))
    }
}
