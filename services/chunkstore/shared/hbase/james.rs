//! Apache James's rows. An object's table, family and key are HBase's own.

use std::{ops::Range, sync::Arc};

use bytes::{Buf, Bytes};

use super::{
    gateway::Gateway,
    table::{Table, column, numbered},
};
use crate::{
    base::Fault,
    chunkstore::{
        backend::{Answer, ObjectKey},
        shared::{
            legacy::{Cell, Layout},
            location::Location,
            probe,
        },
    },
};

pub struct James {
    gateway: Arc<Gateway>,
    namespace: String,
}

impl James {
    pub async fn open(location: &Location) -> Result<Self, Fault> {
        let james = Self {
            gateway: Arc::new(Gateway::new(location)?),
            namespace: location.space()?.to_owned(),
        };
        james.probe().await?;
        Ok(james)
    }

    fn table(&self, name: &str) -> Table {
        Table::new(&self.gateway, &self.namespace, name)
    }
}

impl Layout for James {
    const NAME: &str = "james";
    const FIRST: u64 = 1;

    fn probe(&self) -> Answer<'_, ()> {
        probe("HBase", async { self.table("any").exists().await })
    }

    fn cells<'a>(&'a self, key: &'a ObjectKey, numbers: Range<u64>) -> Answer<'a, Vec<Cell>> {
        Box::pin(async move {
            let (table, family, row) = key.split();
            let cells = self
                .table(table)
                .get(row, numbered(family, numbers))
                .await?;
            let cells = cells.into_iter().filter_map(|mut cell| {
                Some(Cell {
                    number: cell.qualifier.try_get_u64().ok()?,
                    value: cell.value,
                    written: cell.written.saturating_mul(1000),
                })
            });
            Ok(cells.collect())
        })
    }

    fn keys<'a>(
        &'a self,
        prefix: &'a ObjectKey,
        after: Option<&'a [u8]>,
        limit: usize,
    ) -> Answer<'a, Vec<Bytes>> {
        Box::pin(async move {
            let (table, family, prefix) = prefix.split();
            let first = column(family, Some(&Self::FIRST.to_be_bytes()));
            let rows = self
                .table(table)
                .scan((prefix, after), first, false, limit)
                .await?;
            Ok(rows.into_iter().map(|(row, _)| row).collect())
        })
    }
}
