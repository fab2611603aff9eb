//! Hector's rows, which CQL shows as `(key, column1 bigint, value blob)`. An object's table is the
//! CQL table, and its family means nothing.

use std::{collections::HashMap, ops::Range};

use bytes::Bytes;
use parking_lot::Mutex;
use scylla::{
    deserialize::{DeserializationError, FrameSlice, TypeCheckError, value::DeserializeValue},
    frame::response::result::ColumnType,
    serialize::{
        SerializationError,
        value::SerializeValue,
        writers::{CellWriter, WrittenCellProof},
    },
    statement::prepared::PreparedStatement,
};

use super::cluster::{Cluster, rows};
use crate::{
    base::{Fault, dial::Dialer},
    chunkstore::{
        backend::{Answer, ObjectKey},
        shared::{
            legacy::{Cell, Layout},
            location::Location,
            probe,
        },
    },
};

const KEYS_AT_ONCE: usize = 1000;

pub struct Hector {
    cluster: Cluster,
    prepared: Mutex<HashMap<String, PreparedStatement>>,
}

impl Hector {
    pub async fn open(location: &Location, dialer: &Dialer) -> Result<Self, Fault> {
        Ok(Self {
            cluster: Cluster::connect(location, dialer).await?,
            prepared: Mutex::default(),
        })
    }

    async fn prepare(&self, cql: String) -> Result<PreparedStatement, Fault> {
        if let Some(known) = self.prepared.lock().get(&cql) {
            return Ok(known.clone());
        }
        let prepared = self.cluster.prepare(&cql).await?;
        self.prepared.lock().insert(cql, prepared.clone());
        Ok(prepared)
    }
}

/// Table names go into statements in quotes, which an [`ObjectKey`] does not allow in a name.
impl Layout for Hector {
    const NAME: &str = "hector";
    const FIRST: u64 = 0;

    fn probe(&self) -> Answer<'_, ()> {
        probe("Cassandra", async {
            let statement = self.prepare("SELECT key FROM system.local".into()).await?;
            self.cluster.run(&statement, ()).await
        })
    }

    fn cells<'a>(&'a self, key: &'a ObjectKey, numbers: Range<u64>) -> Answer<'a, Vec<Cell>> {
        Box::pin(async move {
            let (table, _, key) = key.split();
            let cql = format!(
                "SELECT column1, value, writetime(value) FROM $.\"{table}\" WHERE key = ? AND column1 >= ? AND column1 < ?"
            );
            let values = (
                Raw(Bytes::copy_from_slice(key)),
                numbers.start as i64,
                numbers.end as i64,
            );
            let found = self.cluster.run(&self.prepare(cql).await?, values).await?;
            let cell = |(number, value, written): (i64, Raw, Option<i64>)| Cell {
                number: number as u64,
                value: value.0,
                written: written.unwrap_or_default() as u64,
            };
            Ok(rows(found)?.into_iter().map(cell).collect())
        })
    }

    /// Rows come in the order of their tokens, so any prefix takes a scan of all the table's keys.
    fn keys<'a>(
        &'a self,
        prefix: &'a ObjectKey,
        after: Option<&'a [u8]>,
        limit: usize,
    ) -> Answer<'a, Vec<Bytes>> {
        Box::pin(async move {
            let (table, _, prefix) = prefix.split();
            let select = |filter| {
                format!("SELECT DISTINCT key FROM $.\"{table}\" {filter} LIMIT {KEYS_AT_ONCE}")
            };
            let (mut keys, mut after) = (Vec::new(), after.map(Bytes::copy_from_slice));
            loop {
                let page = match after {
                    None => {
                        self.cluster
                            .run(&self.prepare(select("")).await?, ())
                            .await?
                    }
                    Some(after) => {
                        let statement = self.prepare(select("WHERE token(key) > token(?)")).await?;
                        self.cluster.run(&statement, (Raw(after),)).await?
                    }
                };
                let page = Vec::from_iter(rows::<(Raw,)>(page)?.into_iter().map(|(key,)| key.0));
                after = page.get(KEYS_AT_ONCE - 1).cloned();
                keys.extend(page.into_iter().filter(|key| key.starts_with(prefix)));
                if after.is_none() || keys.len() >= limit {
                    keys.truncate(limit);
                    return Ok(keys);
                }
            }
        })
    }
}

/// A value's stored bytes, whether its column is a blob, text or anything else.
struct Raw(Bytes);

impl SerializeValue for Raw {
    fn serialize<'b>(
        &self,
        _: &ColumnType,
        writer: CellWriter<'b>,
    ) -> Result<WrittenCellProof<'b>, SerializationError> {
        writer.set_value(&self.0).map_err(SerializationError::new)
    }
}

impl<'frame, 'metadata> DeserializeValue<'frame, 'metadata> for Raw {
    fn type_check(_: &ColumnType) -> Result<(), TypeCheckError> {
        Ok(())
    }

    fn deserialize(
        _: &'metadata ColumnType<'metadata>,
        value: Option<FrameSlice<'frame>>,
    ) -> Result<Self, DeserializationError> {
        Ok(Self(
            value.map(|value| value.to_bytes()).unwrap_or_default(),
        ))
    }
}
