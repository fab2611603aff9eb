//! Takes space back. Only what a manifest lists as retired is ever freed, and only once no reader
//! or writer can be using it.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::{
    backend::{Part, Scope},
    key::ObjectKey,
    manifest::{Id, Manifest, Pending, Retired},
    store::{LARGEST_PAGE, Retention, Store, now},
};
use crate::base::Fault;

const KEYS_AT_ONCE: usize = 16;

/// The parts that this process is using, and the keys that the collector should look at.
#[derive(Default)]
pub struct Ledger {
    pins: Mutex<HashMap<Id, Users>>,
    due: Mutex<HashSet<ObjectKey>>,
    wake: Notify,
}

#[derive(Default)]
struct Users {
    count: usize,
    /// The collector passed the part over, and wants to hear when it is free.
    awaited: bool,
}

/// Keeps parts from being freed by this process.
pub struct Pin {
    ledger: Arc<Ledger>,
    key: ObjectKey,
    parts: Vec<Id>,
}

impl Ledger {
    pub fn pin(self: &Arc<Self>, key: &ObjectKey, parts: impl IntoIterator<Item = Id>) -> Pin {
        let parts = Vec::from_iter(parts);
        let mut pins = self.pins.lock();
        for part in &parts {
            pins.entry(*part).or_default().count += 1;
        }
        Pin {
            ledger: self.clone(),
            key: key.clone(),
            parts,
        }
    }

    pub fn remind(&self, key: ObjectKey) {
        self.due.lock().insert(key);
        self.wake.notify_one();
    }

    /// If not, the collector is reminded once it is.
    fn is_free(&self, part: Id) -> bool {
        let mut pins = self.pins.lock();
        let users = pins.get_mut(&part);
        users.map(|users| users.awaited = true).is_none()
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let mut pins = self.ledger.pins.lock();
        for part in &self.parts {
            if let Entry::Occupied(mut users) = pins.entry(*part) {
                users.get_mut().count -= 1;
                if users.get().count == 0 && users.remove().awaited {
                    self.ledger.remind(self.key.clone());
                }
            }
        }
    }
}

impl Retention {
    /// Sweeping a shared store means reading it from afar, which may even be billed.
    fn between_sweeps(&self) -> Duration {
        let (shortest, longest_pause) = match self.retire_after {
            Some(grace) => (grace.min(self.upload_expiry), Duration::from_mins(15)),
            None => (self.upload_expiry, Duration::from_mins(1)),
        };
        (shortest / 4).clamp(Duration::from_secs(1), longest_pause)
    }

    fn has_lapsed(&self, pending: &Pending) -> bool {
        // Nobody can resume an upload without an id, and no other server can be running it.
        let orphan = pending.upload_id.is_empty() && self.retire_after.is_none();
        orphan || age(pending.touched) >= self.upload_expiry
    }

    fn is_due(&self, retired: &Retired) -> bool {
        age(retired.since) >= self.retire_after.unwrap_or_default()
    }
}

fn age(since: u64) -> Duration {
    Duration::from_micros(now().saturating_sub(since))
}

impl Store {
    /// Collects until `stop`, and then once more, so that a short-lived process tidies up too.
    pub async fn collect_until(&self, stop: CancellationToken) {
        let mut sweeps = tokio::time::interval(self.retention.between_sweeps());
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        sweeps.tick().await;
        let mut sweep = true;
        loop {
            if sweep && let Err(fault) = self.sweep().await {
                tracing::warn!(%fault, "cannot look for space to collect");
            }
            let stopping = stop.is_cancelled();
            let due = std::mem::take(&mut *self.ledger.due.lock());
            self.collect_each(due.into_iter().collect()).await;
            if stopping {
                return;
            }
            sweep = tokio::select! {
                _ = sweeps.tick() => true,
                () = self.ledger.wake.notified() => false,
                () = stop.cancelled() => false,
            };
        }
    }

    /// Finds what a crash, another server or the passing of time left to collect.
    pub async fn sweep(&self) -> Result<(), Fault> {
        let mut after = None;
        loop {
            let scan = self.backend.scan(Scope::Unsettled, after, LARGEST_PAGE);
            let page = scan.await?;
            let keys = page.manifests.into_iter().filter_map(|(key, stored)| {
                let manifest = Manifest::from_stored(&key, &stored).ok()?;
                let lapsed = manifest
                    .pending
                    .iter()
                    .any(|p| self.retention.has_lapsed(p));
                let due = manifest.retired.iter().any(|r| self.retention.is_due(r));
                (lapsed || due).then_some(key)
            });
            self.collect_each(keys.collect()).await;
            after = page.next;
            if after.is_none() {
                return Ok(());
            }
        }
    }

    async fn collect_each(&self, keys: Vec<ObjectKey>) {
        let collect = |key| async move {
            if let Err(fault) = self.collect(&key).await {
                tracing::warn!(%key, %fault, "cannot collect; the next sweep tries again");
            }
        };
        let keys = stream::iter(keys);
        keys.for_each_concurrent(KEYS_AT_ONCE, collect).await;
    }

    async fn collect(&self, key: &ObjectKey) -> Result<(), Fault> {
        let is_dead = |pending: &Pending| {
            self.retention.has_lapsed(pending) && self.ledger.is_free(pending.attempt)
        };
        let expire = |manifest: &mut Manifest| {
            manifest.drop_uploads(now(), is_dead);
            Ok(manifest.retired.clone())
        };
        let mut freed = self.change(key, Bytes::new(), expire).await?;
        freed.retain(|retired| self.retention.is_due(retired) && self.ledger.is_free(retired.part));
        for retired in &freed {
            let part = Part {
                key: key.clone(),
                id: retired.part,
                cell_len: retired.cell_len,
            };
            self.backend.discard(part, retired.keep).await?;
            self.metrics.collected.inc();
        }
        let strike = |manifest: &mut Manifest| {
            manifest.retired.retain(|retired| !freed.contains(retired));
            Ok(())
        };
        self.change(key, Bytes::new(), strike).await
    }
}
