//! Cassandra and ScyllaDB.
//!
//! - `haulyard_objects` has a partition for each key, changed only by lightweight transactions. They
//!   commit at QUORUM, so a QUORUM read sees every swap that has succeeded.
//! - `haulyard_index` keeps keys in order, which partitions are not. See [`index`].
//! - `haulyard_chunks` has partitions of up to 32 MiB for each part. See [`parts`].

mod cluster;
mod hector;
mod index;
mod parts;
mod schema;

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use futures::stream::BoxStream;
pub use hector::Hector;
use scylla::value::CqlValue;
use tokio::sync::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use self::{
    cluster::{Cluster, rows},
    schema::Statements,
};
use super::{
    insist,
    location::Location,
    marks,
    record::{self, Marks},
    runs::{Runs, Size},
};
use crate::{
    base::{Fault, dial::Dialer},
    chunkstore::backend::{Answer, Backend, Loaded, ObjectKey, Page, Part, PartWriter, Row, Scope},
};

const QUEUES: usize = 1024;

#[derive(Clone)]
pub struct Cassandra {
    cluster: Arc<Cluster>,
    statements: Arc<Statements>,
    runs: Runs,
    /// Transactions on one key undo each other's progress, so this server's take turns.
    queues: Arc<[Mutex<()>]>,
}

impl Cassandra {
    pub async fn open(location: &Location, dialer: &Dialer) -> Result<Self, Fault> {
        let relies_on_replicas = location.has("durability", "replicas")?;
        let cluster = Cluster::connect(location, dialer).await?;
        if !relies_on_replicas {
            cluster.check_durability().await?;
        }
        Ok(Self {
            statements: Arc::new(Statements::prepare(&cluster).await?),
            cluster: Arc::new(cluster),
            runs: Runs::new(Size {
                bytes: 256 << 10,
                cells: 512,
            }),
            queues: (0..QUEUES).map(|_| Mutex::new(())).collect(),
        })
    }

    /// `row` is a record and its inline data.
    async fn transact(
        &self,
        key: &Bytes,
        expected: Option<&Bytes>,
        row: Option<&(Bytes, Bytes)>,
    ) -> Result<bool, Fault> {
        let Self {
            cluster,
            statements,
            ..
        } = self;
        // A row that has lost its record loads with an empty one.
        let old = expected.filter(|record| !record.is_empty());
        let result = match (expected, row) {
            (None, Some((record, inline))) => {
                cluster.run(&statements.create, (record, inline, key)).await
            }
            (Some(_), Some((record, inline))) => {
                cluster
                    .run(&statements.replace, (record, inline, key, old))
                    .await
            }
            (_, None) => cluster.run(&statements.remove, (key, old)).await,
        };
        // The first column is `[applied]`. Those after it differ from one database to another.
        let outcome = rows::<scylla::value::Row>(result?)?;
        let applied = outcome.first().and_then(|row| row.columns.first());
        Ok(applied == Some(&Some(CqlValue::Boolean(true))))
    }
}

impl Backend for Cassandra {
    fn inline_limit(&self) -> usize {
        64 << 10
    }

    fn probe(&self) -> Answer<'_, ()> {
        let read = self
            .cluster
            .run(&self.statements.load_record, (&b"\0"[..],));
        super::probe("Cassandra", read)
    }

    fn load<'a>(&'a self, key: &'a ObjectKey, with_inline: bool) -> Answer<'a, Option<Loaded>> {
        Box::pin(async move {
            if !with_inline {
                let record = marks::Indexed::record(self, key, false).await?;
                return record
                    .map(|record| record::loaded(key, record, None))
                    .transpose();
            }
            let found = self.cluster.run(&self.statements.load, (key.joined(),));
            let row = rows::<(Option<Bytes>, Option<Bytes>)>(found.await?)?.pop();
            row.map(|(record, inline)| record::loaded(key, record.unwrap_or_default(), inline))
                .transpose()
        })
    }

    fn swap<'a>(
        &'a self,
        key: &'a ObjectKey,
        expected: Option<Bytes>,
        row: Option<Row>,
    ) -> Answer<'a, bool> {
        let old = Marks::of(expected.as_deref());
        let new = old.after(row.as_ref());
        let row = row.map(|row| (new.record(&row.manifest), row.inline));
        Box::pin(marks::around(self, key, (old, new), async move {
            let _turn = self.queues[xxh3_64(key.joined()) as usize % QUEUES]
                .lock()
                .await;
            // A race with another server can end with no known outcome.
            insist(|| self.transact(key.joined(), expected.as_ref(), row.as_ref())).await
        }))
    }

    fn scan(&self, scope: Scope, after: Option<ObjectKey>, limit: usize) -> Answer<'_, Page> {
        Box::pin(self.scan_index(scope, after, limit))
    }

    fn create(&self, part: Part) -> Answer<'_, Box<dyn PartWriter>> {
        self.create_part(part)
    }

    fn read(&self, part: Part, bytes: Range<u64>) -> BoxStream<'static, Result<Bytes, Fault>> {
        self.read_part(part, bytes)
    }

    fn discard(&self, part: Part, keep: u64) -> Answer<'_, ()> {
        Box::pin(self.discard_part(part, keep))
    }
}
