use super::{assert_numbered_chunks, hex, hex_row, legacy_cells, legacy_cells_read_back_and_move};
use crate::{
    stores::{Store, conformance, data, faults, sharing},
    support::{
        RunExt,
        stores::{Cassandra, Database},
    },
};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a slow server"]
async fn holds_a_store_and_hectors_rows() {
    let mut cassandra = Cassandra::start(None);
    let mut retired = damage_is_data_loss(&cassandra).await;
    conformance::passes(&cassandra).await;
    retired.extend(sharing::two_servers_share_it(&cassandra).await);
    sharing::extremes_fit(&cassandra, 4096);
    own_driver_finds_numbered_chunks_and_none_that_were_collected(&cassandra, &retired);
    ordinary_user_meets_missing_rights_and_a_full_disk(&cassandra).await;
    hectors_rows_read_back(&cassandra);
    passwords_and_tls_are_checked(&cassandra);

    cassandra.sync = "periodic";
    sharing::a_crash_mid_write_tears_nothing(&mut cassandra).await;
    Store::at(cassandra.url())
        .chunk("ls")
        .run()
        .fails(1, "its commitlog_sync is periodic");
    Store::at(cassandra.url() + "?durability=replicas").assert_holds("acknowledged", b"just now");
}

async fn damage_is_data_loss(cassandra: &Cassandra) -> Vec<String> {
    let (chunks, objects) = ("\"Store\".haulyard_chunks", "\"Store\".haulyard_objects");
    let cell = |part: &str| format!("part = 0x{part} AND row = 0 AND number = 3");
    let row = |key| format!("key = 0x{}", hex_row(key));
    faults::damage_is_data_loss_for_that_object_alone(cassandra, async |harm| {
        let statements = [
            format!("flip {chunks} cell {}", cell(&harm.flip_cell)),
            format!(
                "DELETE cell FROM {chunks} WHERE {}",
                cell(&harm.remove_cell)
            ),
            format!("flip {objects} inline {}", row(harm.flip_inline)),
            format!("flip {objects} record {}", row(harm.flip_record)),
        ];
        cassandra.cql(&statements.join("\n"));
    })
    .await
}

async fn ordinary_user_meets_missing_rights_and_a_full_disk(cassandra: &Cassandra) {
    cassandra.cql(
        "CREATE ROLE plain WITH PASSWORD = 'plain' AND LOGIN = true
         GRANT SELECT ON KEYSPACE \"Store\" TO plain
         GRANT MODIFY ON KEYSPACE \"Store\" TO plain",
    );
    let url = cassandra
        .url()
        .replace("cassandra:cassandra", "plain:plain");
    Store::at(&url)
        .chunk("ls")
        .run()
        .fails(1, "grant it SELECT on system_views.settings");
    let url = url + "?durability=replicas";
    faults::full_database_refuses_writes_and_tears_nothing(&url, |full| cassandra.set_full(full))
        .await;
}

fn own_driver_finds_numbered_chunks_and_none_that_were_collected(
    cassandra: &Cassandra,
    retired: &[String],
) {
    let contents = data(1, 250_000);
    let part = Store::at(cassandra.url()).put("seen --chunk-size 100000", &contents);
    let select = |part| {
        format!(
            "SELECT number, cell FROM \"Store\".haulyard_chunks WHERE part = 0x{part} AND row IN (-1, 0, 1)\n"
        )
    };
    let statements = String::from_iter(retired.iter().chain([&part]).map(select));
    let mut cells = String::new();
    sharing::collect_until(cassandra, || {
        cells = cassandra.cql(&statements);
        cells.lines().count() <= 3
    });
    assert_numbered_chunks(&cells, &contents, 100_000);
}

fn hectors_rows_read_back(cassandra: &Cassandra) {
    let mut statements = String::new();
    for (table, key_type) in [("Blobs", "blob"), ("Texts", "text")] {
        let columns =
            format!("key {key_type}, column1 bigint, value blob, PRIMARY KEY (key, column1)");
        statements += &format!("CREATE TABLE \"Store\".\"{table}\" ({columns})\n");
    }
    let insert = |table: &str, values: String| {
        format!("INSERT INTO \"Store\".\"{table}\" (key, column1, value) VALUES ({values})\n")
    };
    for (key, number, value) in legacy_cells() {
        statements += &insert(
            "Blobs",
            format!("0x{}, {number}, 0x{}", hex(&key), hex(&value)),
        );
    }
    cassandra.cql(&(statements + &insert("Texts", "'福建', 0, 0x686900".into())));
    let store = Store::at(cassandra.url() + "?layout=hector");
    legacy_cells_read_back_and_move(&store, "--table Blobs");
    store.assert_holds("福建 --table Texts", b"hi");
    store.chunk("ls --table Missing").run().fails(1, "Missing");
}

fn passwords_and_tls_are_checked(cassandra: &Cassandra) {
    let at = |login: &str, rest: &str| {
        Store::at(format!(
            "cassandra://{login}127.0.0.1:{}/{rest}",
            cassandra.port
        ))
    };
    let secure = at("cassandra@", "Store?tls=true");
    let mut get = secure.chunk("get seen");
    get.env("HAULYARD_STORE_PASSWORD", "cassandra")
        .run()
        .fails(1, "--ca-file");
    assert!(
        get.env("HAULYARD_CA_FILE", &cassandra.authority.file)
            .run()
            .ok()
            .stdout
            == data(1, 250_000)
    );
    for (store, code, saying) in [
        (at("cassandra:MARK@", "Store"), 1, "HAULYARD_STORE_PASSWORD"),
        (at("", "Store"), 1, "HAULYARD_STORE_PASSWORD"),
        (at("cassandra:cassandra@", "store"), 1, "CREATE KEYSPACE"),
        (at("cassandra:MARK@", ""), 2, "needs a keyspace"),
        (
            at("cassandra:MARK@", "Store?layout=james"),
            2,
            "layout=hector",
        ),
    ] {
        assert!(
            !store
                .chunk("ls")
                .run()
                .fails(code, saying)
                .stderr
                .contains("MARK")
        );
    }
}
