//! The objects in a back end. Every change to one is a compare-and-swap of its manifest.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::{
    backend::{Backend, Row, Scope},
    collect::Ledger,
    error,
    key::ObjectKey,
    manifest::{Generation, Manifest},
    metrics::Metrics,
    options::Precondition,
    upload,
};
use crate::{
    base::{Fault, Reason},
    proto::chunkstore::v1::{Damage, Object, QueryWriteResponse},
};

pub const LARGEST_PAGE: usize = 1000;
/// Keeps a page of long keys and labels within the 4 MiB that clients accept.
const MOST_PAGE_BYTES: usize = 3 << 20;

/// When space is taken back.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// How long an unfinished upload may be quiet.
    pub upload_expiry: Duration,
    /// How long retired data is left for other servers' readers. `None` if no other server shares
    /// the back end.
    pub retire_after: Option<Duration>,
}

pub struct Store {
    pub backend: Arc<dyn Backend>,
    pub retention: Retention,
    pub ledger: Arc<Ledger>,
    pub metrics: Metrics,
    pub upload_slots: Semaphore,
    /// Bytes that streams may hold while they might yet turn out small enough for a row.
    pub gathering: Semaphore,
}

/// Microseconds since the Unix epoch.
pub fn now() -> u64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed();
    elapsed.map_or(0, |elapsed| elapsed.as_micros() as u64)
}

fn row(manifest: &Manifest, inline: Bytes) -> Option<Row> {
    let unsettled = manifest.is_unsettled();
    (unsettled || manifest.current.is_some()).then(|| Row {
        manifest: manifest.to_stored(),
        inline,
        unsettled,
    })
}

#[derive(Default)]
pub struct Listing {
    pub objects: Vec<Object>,
    /// The keys whose manifests cannot be read.
    pub damaged: Vec<Damage>,
    /// The key that the next page follows.
    pub next: Option<ObjectKey>,
}

impl Store {
    pub fn new(backend: Arc<dyn Backend>, retention: Retention) -> Self {
        Self {
            backend,
            retention,
            ledger: Arc::default(),
            metrics: Metrics::default(),
            upload_slots: Semaphore::new(upload::MOST_AT_ONCE),
            gathering: Semaphore::new(upload::GATHERING_BUDGET),
        }
    }

    pub async fn manifest(&self, key: &ObjectKey) -> Result<Manifest, Fault> {
        match self.backend.load(key, false).await? {
            Some(loaded) => Manifest::from_stored(key, &loaded.manifest),
            None => Ok(Manifest::default()),
        }
    }

    /// Applies `edit` to the newest manifest, again and again until a swap succeeds or there is
    /// nothing left to alter. `inline` is the data of any inline generation that `edit` brings in.
    pub async fn change<T>(
        &self,
        key: &ObjectKey,
        inline: Bytes,
        mut edit: impl FnMut(&mut Manifest) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut failed_swap = None;
        loop {
            let (before, version) = match self.backend.load(key, false).await? {
                Some(row) => (
                    Manifest::from_stored(key, &row.manifest)?,
                    Some(row.version),
                ),
                None => Default::default(),
            };
            let mut after = before.clone();
            let outcome = edit(&mut after);
            if outcome.is_err() || after != before {
                if let Some(fault) = failed_swap {
                    return Err(fault);
                }
                outcome.as_ref().map_err(Fault::clone)?;
                let inline = match after.inline_id() {
                    None => Bytes::new(),
                    id if id != before.inline_id() => inline.clone(),
                    _ => match self.backend.load(key, true).await {
                        Ok(Some(row)) if Some(&row.version) == version.as_ref() => row.inline,
                        Ok(_) => continue,
                        // Data that is lost must not stop the upload that is to replace it.
                        Err(fault)
                            if fault.reason == Reason::DataDamaged && !after.pending.is_empty() =>
                        {
                            Bytes::new()
                        }
                        Err(fault) => return Err(fault),
                    },
                };
                let swapped = self.backend.swap(key, version, row(&after, inline)).await;
                if swapped != Ok(true) {
                    failed_swap = swapped.err();
                    continue;
                }
            }
            if after
                .retired
                .iter()
                .any(|new| !before.retired.contains(new))
                || failed_swap.is_some()
            {
                self.ledger.remind(key.clone());
            }
            return outcome;
        }
    }

    pub async fn stat(&self, key: &ObjectKey) -> Result<Object, Fault> {
        let current = self.manifest(key).await?.current;
        Ok(current.ok_or_else(|| error::not_found(key))?.describe(key))
    }

    pub async fn list(
        &self,
        prefix: Bytes,
        after: Option<ObjectKey>,
        limit: usize,
    ) -> Result<Listing, Fault> {
        let page = self
            .backend
            .scan(Scope::Prefix(prefix), after, limit)
            .await?;
        let (mut listing, mut bytes) = (Listing::default(), 0);
        listing.next = page.next;
        for (key, stored) in page.manifests {
            bytes += key.joined().len() + stored.len();
            match Manifest::from_stored(&key, &stored) {
                Ok(Manifest { current, .. }) => {
                    let object = current.map(|current| current.describe(&key));
                    listing.objects.extend(object);
                }
                Err(fault) if fault.reason == Reason::DataDamaged => {
                    bytes += fault.message.len();
                    listing.damaged.push(error::report(&key, fault));
                }
                Err(fault) => return Err(fault),
            }
            if bytes > MOST_PAGE_BYTES {
                listing.next = Some(key);
                break;
            }
        }
        Ok(listing)
    }

    pub async fn delete(&self, key: &ObjectKey, precondition: Precondition) -> Result<(), Fault> {
        let mut found = false;
        let deleting = self.change(key, Bytes::new(), |manifest| {
            match &manifest.current {
                None if found => return Ok(()),
                None => return Err(error::not_found(key)),
                current => precondition.check(key, current.as_ref())?,
            }
            found = true;
            manifest.replace(None, now());
            Ok(())
        });
        match deleting.await {
            Err(fault) if fault.reason == Reason::DataDamaged => {
                let forgotten = precondition == Precondition::Any && self.forget(key).await?;
                forgotten.then_some(()).ok_or(fault)?;
            }
            outcome => outcome?,
        }
        self.metrics.deleted.inc();
        Ok(())
    }

    /// Drops a manifest that is damaged, so that its key can be used again.
    async fn forget(&self, key: &ObjectKey) -> Result<bool, Fault> {
        let loaded = self.backend.load(key, false).await?;
        let Some(old) = loaded.filter(|old| Manifest::from_stored(key, &old.manifest).is_err())
        else {
            return Ok(false);
        };
        let remains = row(&Manifest::salvage(&old.manifest, now()), Bytes::new());
        let swapped = self.backend.swap(key, Some(old.version), remains).await;
        self.ledger.remind(key.clone());
        swapped
    }

    pub async fn query(&self, key: &ObjectKey, id: &str) -> Result<QueryWriteResponse, Fault> {
        let manifest = self.manifest(key).await?;
        if let Some(pending) = manifest.upload(id) {
            return Ok(QueryWriteResponse {
                durable: Some(pending.durable),
                chunk_size: pending.chunk_size,
                object: None,
            });
        }
        let made_by_it = |current: &Generation| current.repeats(id, current.end);
        let committed = manifest.current.filter(made_by_it);
        let committed = committed.ok_or_else(|| error::no_upload(key, id))?;
        Ok(QueryWriteResponse {
            durable: Some(committed.end),
            chunk_size: committed.chunk_size,
            object: Some(committed.describe(key)),
        })
    }

    pub async fn abort(&self, key: &ObjectKey, upload_id: &str) -> Result<(), Fault> {
        let abort = |manifest: &mut Manifest| {
            manifest.abort(upload_id, now());
            Ok(())
        };
        self.change(key, Bytes::new(), abort).await
    }
}
