//! Runs ChunkStore's conformance suite on a database.
//!
//! The suite wants dozens of empty stores, and tables are slow to make. So they share one, each with
//! its own prefix on every key.

use std::{cell::RefCell, ops::Range, path::Path, sync::Arc};

use bytes::Bytes;
use futures::stream::BoxStream;
use haulyard::{
    base::{Fault, dial::Dialer},
    chunkstore::{backend::*, shared},
};

use crate::{
    chunkstore::{conformance, rig::Kind},
    support::stores::Database,
};

thread_local! {
    static DATABASE: RefCell<Option<Arc<dyn Backend>>> = const { RefCell::new(None) };
}

pub async fn passes(database: &impl Database) {
    let dialer = Dialer::unrestricted(None);
    let backend = shared::open(&database.url(), None, &dialer).await.unwrap();
    DATABASE.set(Some(backend));
    let open = |directory: &Path| -> Arc<dyn Backend> {
        Arc::new(Prefixed {
            inner: DATABASE
                .with_borrow(Clone::clone)
                .expect("the test's own thread"),
            prefix: directory.file_name().unwrap().as_encoded_bytes().to_vec(),
        })
    };
    // The suite's stand-in for a distant database would hide this one's own batching.
    let distant = false;
    conformance::all(Kind { open, distant }).await;
    DATABASE.take();
}

struct Prefixed {
    inner: Arc<dyn Backend>,
    prefix: Vec<u8>,
}

impl Prefixed {
    fn long(&self, key: &ObjectKey) -> ObjectKey {
        ObjectKey::from_joined([&self.prefix, &key.joined()[..]].concat().into())
    }

    fn short(&self, key: &ObjectKey) -> Option<ObjectKey> {
        let rest = key.joined().strip_prefix(&self.prefix[..])?;
        Some(ObjectKey::from_joined(key.joined().slice_ref(rest)))
    }
}

impl Backend for Prefixed {
    fn inline_limit(&self) -> usize {
        self.inner.inline_limit()
    }

    fn probe(&self) -> Answer<'_, ()> {
        self.inner.probe()
    }

    fn load<'a>(&'a self, key: &'a ObjectKey, with_inline: bool) -> Answer<'a, Option<Loaded>> {
        Box::pin(async move { self.inner.load(&self.long(key), with_inline).await })
    }

    fn swap<'a>(
        &'a self,
        key: &'a ObjectKey,
        expected: Option<Bytes>,
        row: Option<Row>,
    ) -> Answer<'a, bool> {
        Box::pin(async move { self.inner.swap(&self.long(key), expected, row).await })
    }

    /// A scan that starts at the prefix has left this store at the first key without it.
    fn scan(&self, scope: Scope, after: Option<ObjectKey>, limit: usize) -> Answer<'_, Page> {
        let after = after.map(|key| self.long(&key));
        let (scope, after) = match scope {
            Scope::Prefix(start) => (
                Scope::Prefix([&self.prefix, &start[..]].concat().into()),
                after,
            ),
            Scope::Unsettled => {
                let start = ObjectKey::from_joined(self.prefix.clone().into());
                (Scope::Unsettled, after.or(Some(start)))
            }
        };
        Box::pin(async move {
            let page = self.inner.scan(scope, after, limit).await?;
            let ours = |(key, manifest)| Some((self.short(&key)?, manifest));
            Ok(Page {
                manifests: page.manifests.into_iter().filter_map(ours).collect(),
                next: page.next.and_then(|key| self.short(&key)),
            })
        })
    }

    fn create(&self, part: Part) -> Answer<'_, Box<dyn PartWriter>> {
        self.inner.create(part)
    }

    fn read(&self, part: Part, bytes: Range<u64>) -> BoxStream<'static, Result<Bytes, Fault>> {
        self.inner.read(part, bytes)
    }

    fn discard(&self, part: Part, keep: u64) -> Answer<'_, ()> {
        self.inner.discard(part, keep)
    }
}
