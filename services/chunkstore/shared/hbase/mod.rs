//! HBase, through its Thrift2 gateway.
//!
//! - `haulyard_objects` has a row for each key. Family `m` holds its record and inline data. Family
//!   `u` has a column while the row is unsettled, so the collector scans nothing else.
//! - `haulyard_chunks` has rows of up to 32 MiB for each part, with a column for each cell.
//!
//! A delete hides puts made in the same millisecond, and the gateway may repeat a swap minutes after we
//! gave up on it. So a removed record is a [`record::tombstone`] for at least a day, and each column of
//! `u` is named by a new mark.

mod gateway;
mod james;
mod table;
pub mod thrift;

use std::{ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::stream::BoxStream;
pub use james::James;

use self::{
    gateway::Gateway,
    table::{Cell, Table, cell, column, deletion, deletion_up_to, numbered},
};
use super::{
    LOADS_AT_ONCE, gather,
    location::Location,
    record::{self, Marks},
    runs::{Runs, Size, part_name, row_cells},
};
use crate::{
    base::Fault,
    chunkstore::backend::{Answer, Backend, Loaded, ObjectKey, Page, Part, PartWriter, Row, Scope},
};

const MAIN: &str = "m";
const UNSETTLED: &str = "u";
const CHUNKS: &str = "c";
const RECORD: &[u8] = b"record";
const INLINE: &[u8] = b"inline";
const DELETES_AT_ONCE: usize = 256;

pub struct HBase {
    objects: Table,
    chunks: Table,
    runs: Runs,
}

impl HBase {
    pub async fn open(location: &Location) -> Result<Self, Fault> {
        let (gateway, namespace) = (Arc::new(Gateway::new(location)?), location.space()?);
        let objects = Table::new(&gateway, namespace, "haulyard_objects");
        let chunks = Table::new(&gateway, namespace, "haulyard_chunks");
        tokio::try_join!(
            objects.create_if_missing(&[MAIN, UNSETTLED]),
            chunks.create_if_missing(&[CHUNKS])
        )?;
        let runs = Runs::new(Size {
            bytes: 2 << 20,
            cells: 1024,
        });
        Ok(Self {
            objects,
            chunks,
            runs,
        })
    }

    async fn record(&self, row: &[u8]) -> Result<Option<Bytes>, Fault> {
        let mut cells = self
            .objects
            .get(row, vec![column(MAIN, Some(RECORD))])
            .await?;
        Ok(cells.pop().map(|cell| cell.value))
    }

    /// Each deletion reaches only as far as its tombstone's own time, so it cannot hide a newer row.
    async fn drop_old_tombstones(&self, rows: &[(Bytes, Cell)]) {
        let old = rows.iter().filter(|(_, cell)| {
            record::is_tombstone(&cell.value) && record::is_old(Duration::from_millis(cell.written))
        });
        let deletions = Vec::from_iter(old.map(|(row, cell)| deletion_up_to(row, cell.written)));
        if !deletions.is_empty() {
            // Whoever may only read must still be able to list.
            let _ = self.objects.delete(deletions).await;
        }
    }
}

fn row_key(part: &[u8], row: u64) -> Vec<u8> {
    [part, &row.to_be_bytes()].concat()
}

impl Backend for HBase {
    fn inline_limit(&self) -> usize {
        64 << 10
    }

    fn probe(&self) -> Answer<'_, ()> {
        super::probe("HBase", self.record(b"\0"))
    }

    fn load<'a>(&'a self, key: &'a ObjectKey, with_inline: bool) -> Answer<'a, Option<Loaded>> {
        Box::pin(async move {
            let wanted = column(MAIN, (!with_inline).then_some(RECORD));
            let cells = self.objects.get(key.joined(), vec![wanted]).await?;
            let value = |name: &[u8]| {
                let cell = cells.iter().find(|cell| cell.qualifier == name);
                cell.map(|cell| cell.value.clone())
            };
            value(RECORD)
                .filter(|record| !record::is_tombstone(record))
                .map(|record| record::loaded(key, record, value(INLINE)))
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
        let (record, inline) = match row {
            Some(row) => (new.record(&row.manifest), row.inline),
            None => (record::tombstone(), Bytes::new()),
        };
        let mut cells = vec![cell(MAIN, RECORD, record), cell(MAIN, INLINE, inline)];
        let (mut ended, mut begun) = (old.unsettled, new.unsettled);
        if ended == begun {
            (ended, begun) = (None, None);
        }
        cells.extend(begun.map(|mark| cell(UNSETTLED, &mark.0.to_be_bytes(), Bytes::new())));
        let spare = ended.map(|mark| column(UNSETTLED, Some(&mark.0.to_be_bytes())));
        Box::pin(async move {
            let change_from = |old: Bytes| {
                let condition = (MAIN, RECORD, old);
                self.objects
                    .change_if(key.joined(), condition, cells.clone(), spare.clone())
            };
            if let Some(old) = expected {
                return change_from(old).await;
            }
            if change_from(Bytes::new()).await? {
                return Ok(true);
            }
            match self.record(key.joined()).await? {
                Some(old) if record::is_tombstone(&old) => change_from(old).await,
                _ => Ok(false),
            }
        })
    }

    fn scan(&self, scope: Scope, after: Option<ObjectKey>, limit: usize) -> Answer<'_, Page> {
        Box::pin(async move {
            let after = after.as_ref().map(|key| &key.joined()[..]);
            let (prefix, wanted, has_records) = match scope {
                Scope::Prefix(prefix) => (prefix, column(MAIN, Some(RECORD)), true),
                Scope::Unsettled => (Bytes::new(), column(UNSETTLED, None), false),
            };
            let rows = self
                .objects
                .scan((&prefix, after), wanted, has_records, limit)
                .await?;
            let next = rows
                .get(limit - 1)
                .map(|(row, _)| ObjectKey::from_joined(row.clone()));
            self.drop_old_tombstones(&rows).await;
            let manifest = |(row, cell): (Bytes, Cell)| async move {
                let key = ObjectKey::from_joined(row);
                let manifest = match has_records {
                    true if record::is_tombstone(&cell.value) => None,
                    true => Some(record::manifest(&key, &cell.value)?),
                    false => self.load(&key, false).await?.map(|row| row.manifest),
                };
                Ok::<_, Fault>(manifest.map(|manifest| (key, manifest)))
            };
            let manifests = gather(rows.into_iter().map(manifest).collect(), LOADS_AT_ONCE).await?;
            Ok(Page { manifests, next })
        })
    }

    fn create(&self, part: Part) -> Answer<'_, Box<dyn PartWriter>> {
        let (chunks, name) = (self.chunks.clone(), part_name(&part));
        self.runs.writer(part, move |run| {
            let (chunks, row) = (chunks.clone(), row_key(&name, run.row));
            let cells = run
                .cells()
                .map(|(number, bytes)| cell(CHUNKS, &number.to_be_bytes(), bytes));
            let cells = cells.collect();
            Box::pin(async move { chunks.put(&row, cells).await })
        })
    }

    fn read(&self, part: Part, bytes: Range<u64>) -> BoxStream<'static, Result<Bytes, Fault>> {
        let (chunks, name) = (self.chunks.clone(), part_name(&part));
        self.runs.read_cells(part, bytes, move |row, numbers| {
            let (chunks, row) = (chunks.clone(), row_key(&name, row));
            Box::pin(async move {
                let cells = chunks.get(&row, numbered(CHUNKS, numbers)).await?;
                Ok(cells.into_iter().map(|cell| cell.value).collect())
            })
        })
    }

    fn discard(&self, part: Part, keep: u64) -> Answer<'_, ()> {
        Box::pin(async move {
            let (name, per_row) = (part_name(&part), row_cells(&part));
            let mut after = keep
                .checked_sub(1)
                .map(|last| row_key(&name, last / per_row));
            if let Some(row) = &after {
                let mut spare = self.chunks.qualifiers(row).await?;
                spare.retain(|number| number[..] >= keep.to_be_bytes()[..]);
                if !spare.is_empty() {
                    let columns = spare.iter().map(|number| column(CHUNKS, Some(number)));
                    self.chunks
                        .delete(vec![deletion(row, Some(columns.collect()))])
                        .await?;
                }
            }
            loop {
                let rows = self.chunks.scan(
                    (&name, after.as_deref()),
                    column(CHUNKS, None),
                    false,
                    DELETES_AT_ONCE,
                );
                let rows = rows.await?;
                let Some((last, _)) = rows.last() else {
                    return Ok(());
                };
                after = Some(last.to_vec());
                self.chunks
                    .delete(rows.iter().map(|(row, _)| deletion(row, None)).collect())
                    .await?;
            }
        })
    }
}
