//! Our three tables, and every statement on them.

use scylla::statement::{Consistency, prepared::PreparedStatement};

use super::cluster::{Cluster, fault};
use crate::base::Fault;

const TABLES: [(&str, &str); 3] = [
    (
        "haulyard_objects",
        "(key blob PRIMARY KEY, record blob, inline blob)",
    ),
    // An entry that comes back from the dead does no harm, while piled-up tombstones would.
    (
        "haulyard_index",
        "(bucket int, key blob, mark bigint, PRIMARY KEY (bucket, key, mark)) WITH gc_grace_seconds = 0",
    ),
    (
        "haulyard_chunks",
        "(part blob, row bigint, number bigint, cell blob, PRIMARY KEY ((part, row), number))",
    ),
];

pub struct Statements {
    pub load: PreparedStatement,
    pub load_record: PreparedStatement,
    pub load_record_conclusively: PreparedStatement,
    pub create: PreparedStatement,
    pub replace: PreparedStatement,
    pub remove: PreparedStatement,
    pub enter: PreparedStatement,
    pub strike: PreparedStatement,
    pub entries: PreparedStatement,
    pub put_cell: PreparedStatement,
    pub cells: PreparedStatement,
    pub last_number: PreparedStatement,
    pub delete_cells: PreparedStatement,
    pub delete_row: PreparedStatement,
}

impl Statements {
    /// Makes only the tables that are missing, so that a user who may not create any can connect.
    pub async fn prepare(cluster: &Cluster) -> Result<Self, Fault> {
        let state = cluster.session.get_cluster_state();
        let keyspace = state.get_keyspace(&cluster.keyspace);
        for (name, columns) in TABLES {
            if !keyspace.is_some_and(|keyspace| keyspace.tables.contains_key(name)) {
                let create =
                    cluster.qualify(&format!("CREATE TABLE IF NOT EXISTS $.{name} {columns}"));
                cluster
                    .session
                    .query_unpaged(create, ())
                    .await
                    .map_err(fault)?;
            }
        }
        let prepare = |cql: &'static str| cluster.prepare(cql);
        let load_record = prepare("SELECT record FROM $.haulyard_objects WHERE key = ?").await?;
        let mut load_record_conclusively = load_record.clone();
        load_record_conclusively.set_consistency(Consistency::Serial);
        Ok(Self {
            load: prepare("SELECT record, inline FROM $.haulyard_objects WHERE key = ?").await?,
            load_record,
            load_record_conclusively,
            create: prepare("INSERT INTO $.haulyard_objects (record, inline, key) VALUES (?, ?, ?) IF NOT EXISTS").await?,
            replace: prepare("UPDATE $.haulyard_objects SET record = ?, inline = ? WHERE key = ? IF record = ?").await?,
            remove: prepare("DELETE FROM $.haulyard_objects WHERE key = ? IF record = ?").await?,
            enter: prepare("INSERT INTO $.haulyard_index (bucket, key, mark) VALUES (?, ?, ?)").await?,
            strike: prepare("DELETE FROM $.haulyard_index WHERE bucket = ? AND key = ? AND mark = ?").await?,
            entries: prepare("SELECT key, mark FROM $.haulyard_index WHERE bucket = ? AND key >= ? AND key < ? LIMIT ?").await?,
            put_cell: prepare("INSERT INTO $.haulyard_chunks (part, row, number, cell) VALUES (?, ?, ?, ?)").await?,
            cells: prepare("SELECT cell FROM $.haulyard_chunks WHERE part = ? AND row = ? AND number >= ? AND number < ?").await?,
            last_number: prepare("SELECT number FROM $.haulyard_chunks WHERE part = ? AND row = ? ORDER BY number DESC LIMIT 1").await?,
            delete_cells: prepare("DELETE FROM $.haulyard_chunks WHERE part = ? AND row = ? AND number >= ?").await?,
            delete_row: prepare("DELETE FROM $.haulyard_chunks WHERE part = ? AND row = ?").await?,
        })
    }
}
