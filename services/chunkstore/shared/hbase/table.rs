//! The calls that we make on an HBase table. Field numbers are those of Thrift2's `hbase.thrift`.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;

use super::{
    gateway::Gateway,
    thrift::{Value, binary, fields, list},
};
use crate::base::{Fault, Reason};

/// By default HBase hands its log to the data nodes' memory, and does not wait for a disk.
const FSYNC_WAL: Value = Value::I32(4);
const EQUAL: Value = Value::I32(2);
const ALL_VERSIONS: Value = Value::I32(1);

#[derive(Clone)]
pub struct Table {
    gateway: Arc<Gateway>,
    namespace: String,
    name: String,
}

pub struct Cell {
    pub qualifier: Bytes,
    pub value: Bytes,
    /// Milliseconds since the Unix epoch.
    pub written: u64,
}

/// Without a qualifier, the whole family.
pub fn column(family: &str, qualifier: Option<&[u8]>) -> Value {
    let qualifier = qualifier.map(|qualifier| (2, binary(qualifier)));
    fields([(1, binary(family))].into_iter().chain(qualifier))
}

/// Columns whose qualifiers are 8-byte big-endian numbers.
pub fn numbered(family: &str, numbers: Range<u64>) -> Vec<Value> {
    numbers
        .map(|number| column(family, Some(&number.to_be_bytes())))
        .collect()
}

pub fn cell(family: &str, qualifier: &[u8], value: Bytes) -> Value {
    fields([
        (1, binary(family)),
        (2, binary(qualifier)),
        (3, Value::Binary(value)),
    ])
}

fn put(row: &[u8], cells: Vec<Value>) -> Value {
    fields([(1, binary(row)), (2, list(cells)), (6, FSYNC_WAL)])
}

/// Without columns, the whole row.
pub fn deletion(row: &[u8], columns: Option<Vec<Value>>) -> Value {
    let columns = columns.map(|columns| (2, list(columns)));
    fields(
        [(1, binary(row)), (4, ALL_VERSIONS), (7, FSYNC_WAL)]
            .into_iter()
            .chain(columns),
    )
}

/// All that was written to the row up to and in this millisecond.
pub fn deletion_up_to(row: &[u8], written: u64) -> Value {
    fields([(1, binary(row)), (3, Value::I64(written as i64))])
}

impl Table {
    pub fn new(gateway: &Arc<Gateway>, namespace: &str, name: &str) -> Self {
        Self {
            gateway: gateway.clone(),
            namespace: if namespace.is_empty() {
                "default"
            } else {
                namespace
            }
            .to_owned(),
            name: name.to_owned(),
        }
    }

    fn parts_of_name(&self) -> Value {
        fields([(1, binary(&self.namespace)), (2, binary(&self.name))])
    }

    /// Calls a method whose first argument is the table's name.
    async fn call(&self, method: &str, rest: Vec<(i16, Value)>) -> Result<Value, Fault> {
        let name = format!("{}:{}", self.namespace, self.name);
        let arguments = fields([(1, binary(&name))].into_iter().chain(rest));
        match self.gateway.call(method, arguments).await {
            // Of a missing table the gateway says nothing but its name.
            Err(fault) if !fault.is_transient() && self.exists().await == Ok(false) => Err(
                Fault::new(Reason::RemoteNotFound, format!("HBase has no table {name}")),
            ),
            outcome => outcome,
        }
    }

    pub async fn exists(&self) -> Result<bool, Fault> {
        truth(
            &self
                .gateway
                .call("tableExists", fields([(1, self.parts_of_name())]))
                .await?,
        )
    }

    pub async fn create_if_missing(&self, families: &[&str]) -> Result<(), Fault> {
        if self.exists().await? {
            return Ok(());
        }
        let families = families
            .iter()
            .map(|name| fields([(1, binary(name)), (10, Value::I32(1))]));
        let descriptor = fields([
            (1, self.parts_of_name()),
            (2, list(families)),
            (4, FSYNC_WAL),
        ]);
        match self
            .gateway
            .call("createTable", fields([(1, descriptor)]))
            .await
        {
            // Another server may have made it meanwhile.
            Err(fault) if !self.exists().await? => {
                let (namespace, name) = (&self.namespace, &self.name);
                let message = format!(
                    "cannot create {namespace}:{name}; check that the namespace exists: {fault}"
                );
                Err(Fault::new(fault.reason, message))
            }
            _ => Ok(()),
        }
    }

    /// Those of the columns that exist, sorted.
    pub async fn get(&self, row: &[u8], columns: Vec<Value>) -> Result<Vec<Cell>, Fault> {
        self.fetch(fields([(1, binary(row)), (2, list(columns))]))
            .await
    }

    /// The qualifiers of all the row's columns.
    pub async fn qualifiers(&self, row: &[u8]) -> Result<Vec<Bytes>, Fault> {
        let cells = self
            .fetch(fields([(1, binary(row)), (6, binary("KeyOnlyFilter()"))]))
            .await?;
        Ok(cells.into_iter().map(|cell| cell.qualifier).collect())
    }

    async fn fetch(&self, get: Value) -> Result<Vec<Cell>, Fault> {
        let reply = self.call("get", vec![(2, get)]).await?;
        reply.field(0).and_then(cells).ok_or_else(incomplete)
    }

    pub async fn put(&self, row: &[u8], cells: Vec<Value>) -> Result<(), Fault> {
        self.call("put", vec![(2, put(row, cells))]).await.map(drop)
    }

    pub async fn delete(&self, deletions: Vec<Value>) -> Result<(), Fault> {
        self.call("deleteMultiple", vec![(2, list(deletions))])
            .await
            .map(drop)
    }

    /// Puts `cells` and deletes the column `spare` in one step, if a column holds `expected`. To
    /// HBase an empty value is the same as none.
    pub async fn change_if(
        &self,
        row: &[u8],
        (family, qualifier, expected): (&str, &[u8], Bytes),
        cells: Vec<Value>,
        spare: Option<Value>,
    ) -> Result<bool, Fault> {
        let deletion = spare.map(|column| fields([(2, deletion(row, Some(vec![column])))]));
        let mutations = [fields([(1, put(row, cells))])].into_iter().chain(deletion);
        let arguments = vec![
            (2, binary(row)),
            (3, binary(family)),
            (4, binary(qualifier)),
            (5, EQUAL),
            (6, Value::Binary(expected)),
            (7, fields([(1, binary(row)), (2, list(mutations))])),
        ];
        truth(&self.call("checkAndMutate", arguments).await?)
    }

    /// Up to `limit` rows that start with `prefix`, follow `after` and have `column`, each with its
    /// first cell, whose value is empty without `with_values`.
    pub async fn scan(
        &self,
        (prefix, after): (&[u8], Option<&[u8]>),
        column: Value,
        with_values: bool,
        limit: usize,
    ) -> Result<Vec<(Bytes, Cell)>, Fault> {
        let start = after.map_or(prefix.to_vec(), |after| [after, &[0]].concat());
        let limit = Value::I32(limit as i32);
        let mut scan = vec![
            (1, binary(start)),
            (2, binary(end_of(prefix))),
            (3, list([column])),
            (4, limit.clone()),
            (15, limit.clone()),
        ];
        if !with_values {
            scan.push((7, binary("FirstKeyOnlyFilter() AND KeyOnlyFilter()")));
        }
        let reply = self
            .call("getScannerResults", vec![(2, fields(scan)), (3, limit)])
            .await?;
        let row = |result: &Value| Some((result.bytes(1)?, cells(result)?.into_iter().next()?));
        let rows = reply
            .items(0)
            .and_then(|rows| rows.iter().map(row).collect());
        rows.ok_or_else(incomplete)
    }
}

/// The first row after all that start with `prefix`. Empty stands for the table's end.
fn end_of(prefix: &[u8]) -> Vec<u8> {
    let kept = prefix
        .iter()
        .rposition(|byte| *byte < 0xff)
        .map_or(0, |at| at + 1);
    let mut end = prefix[..kept].to_vec();
    if let Some(last) = end.last_mut() {
        *last += 1;
    }
    end
}

fn cells(result: &Value) -> Option<Vec<Cell>> {
    let cell = |cell: &Value| {
        Some(Cell {
            qualifier: cell.bytes(2)?,
            value: cell.bytes(3)?,
            written: match cell.field(4) {
                Some(Value::I64(time)) => *time as u64,
                _ => 0,
            },
        })
    };
    result.items(2)?.iter().map(cell).collect()
}

fn truth(reply: &Value) -> Result<bool, Fault> {
    match reply.field(0) {
        Some(Value::Bool(truth)) => Ok(*truth),
        _ => Err(incomplete()),
    }
}

fn incomplete() -> Fault {
    let message = "the HBase gateway's reply lacks a field; it must be the Thrift2 gateway";
    Fault::new(Reason::RemoteError, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefix_ends_at_the_next_row_that_lacks_it() {
        assert_eq!(end_of(b"ab"), b"ac");
        assert_eq!(end_of(b"a\xff\xff"), b"b");
        assert_eq!(end_of(b"\xff"), b"");
    }
}
