//! A part's cells, in partitions named by its id and a row number.
//!
//! Partitions cannot be found by a prefix, so the number of each row but the first is noted in row -1
//! before the row is written. Freeing the part then reaches all that a writer can have left.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use scylla::statement::batch::{Batch, BatchType};
use tokio::sync::Mutex;

use super::{
    Cassandra,
    cluster::{fault, rows},
};
use crate::{
    base::Fault,
    chunkstore::{
        backend::{Answer, Part, PartWriter},
        shared::runs::{Run, part_name, row_cells},
    },
};

const NOTES: i64 = -1;
const DELETES_AT_ONCE: usize = 16;

impl Cassandra {
    pub(super) fn create_part(&self, part: Part) -> Answer<'static, Box<dyn PartWriter>> {
        let (store, name) = (self.clone(), part_name(&part));
        let last_noted = Arc::new(Mutex::new(0));
        self.runs.writer(part, move |run| {
            let (store, name, last_noted) = (store.clone(), name.clone(), last_noted.clone());
            Box::pin(async move {
                let mut last_noted = last_noted.lock().await;
                if run.row > *last_noted {
                    let note = (&name, NOTES, run.row as i64, Bytes::new());
                    store.cluster.run(&store.statements.put_cell, note).await?;
                    *last_noted = run.row;
                }
                drop(last_noted);
                store.put_run(&name, &run).await
            })
        })
    }

    async fn put_run(&self, name: &[u8], run: &Run) -> Result<(), Fault> {
        let put = &self.statements.put_cell;
        let cells = run
            .cells()
            .map(|(number, cell)| (name, run.row as i64, number as i64, cell));
        let cells = Vec::from_iter(cells);
        if let [cell] = &cells[..] {
            return self.cluster.run(put, cell).await.map(drop);
        }
        // A batch within one partition is a single mutation.
        let mut batch = Batch::new(BatchType::Unlogged);
        cells
            .iter()
            .for_each(|_| batch.append_statement(put.clone()));
        batch.set_is_idempotent(true);
        self.cluster
            .session
            .batch(&batch, &cells)
            .await
            .map(drop)
            .map_err(fault)
    }

    pub(super) fn read_part(
        &self,
        part: Part,
        bytes: Range<u64>,
    ) -> BoxStream<'static, Result<Bytes, Fault>> {
        let (store, name) = (self.clone(), part_name(&part));
        self.runs.read_cells(part, bytes, move |row, numbers| {
            let values = (
                name.clone(),
                row as i64,
                numbers.start as i64,
                numbers.end as i64,
            );
            let store = store.clone();
            Box::pin(async move {
                let found = store.cluster.run(&store.statements.cells, values).await?;
                let cells = rows::<(Option<Bytes>,)>(found)?;
                Ok(cells.into_iter().filter_map(|(cell,)| cell).collect())
            })
        })
    }

    pub(super) async fn discard_part(&self, part: Part, keep: u64) -> Result<(), Fault> {
        let Self {
            cluster,
            statements,
            ..
        } = self;
        let (name, per_row) = (&part_name(&part), row_cells(&part));
        let noted = rows::<(i64,)>(cluster.run(&statements.last_number, (name, NOTES)).await?)?;
        let last_row = noted.first().map_or(0, |(row,)| *row);
        if !keep.is_multiple_of(per_row) {
            let rest = (name, (keep / per_row) as i64, keep as i64);
            cluster.run(&statements.delete_cells, rest).await?;
        }
        let delete = |row: i64| async move {
            cluster
                .run(&statements.delete_row, (name, row))
                .await
                .map(drop)
        };
        let spare = stream::iter(keep.div_ceil(per_row) as i64..=last_row);
        spare
            .map(delete)
            .buffer_unordered(DELETES_AT_ONCE)
            .try_collect::<()>()
            .await?;
        if keep == 0 && last_row > 0 {
            delete(NOTES).await?;
        }
        Ok(())
    }
}
