use super::{assert_numbered_chunks, hex, legacy_cells, legacy_cells_read_back_and_move};
use crate::{
    stores::{Store, conformance, data, sharing},
    support::{
        RunExt, Sandbox,
        stores::{Database, HBase},
    },
};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a slow server"]
async fn holds_a_store_and_jamess_rows() {
    let mut hbase = HBase::start(None);
    conformance::passes(&hbase).await;
    let collected = sharing::two_servers_share_it(&hbase).await;
    sharing::extremes_fit(&hbase, 4096);
    own_client_finds_numbered_chunks_and_none_that_were_collected(&hbase, &collected);
    jamess_rows_read_back(&hbase);
    Store::at(hbase.url() + "/nowhere")
        .chunk("ls")
        .run()
        .fails(1, "check that the namespace exists");
    sharing::a_crash_mid_write_tears_nothing(&mut hbase).await;

    // A gateway with nothing behind it still accepts connections.
    let sandbox = Sandbox::new();
    let (server, _) = sharing::serve(&sandbox, &hbase);
    hbase.master.kill();
    sharing::wait_for_health(&sandbox, &server, false);
}

fn own_client_finds_numbered_chunks_and_none_that_were_collected(
    hbase: &HBase,
    collected: &[String],
) {
    let contents = data(1, 250_000);
    let part = Store::at(hbase.url()).put("seen --chunk-size 100000", &contents);
    let cells = hbase
        .client()
        .args(["scan", "haulyard_chunks", &part])
        .args(collected)
        .run()
        .ok();
    assert!(cells.text().starts_with(&format!("{part}{:016} ", 0)));
    assert_numbered_chunks(cells.text(), &contents, 100_000);
}

fn jamess_rows_read_back(hbase: &HBase) {
    let line = |(key, number, value): (Vec<u8>, u64, Vec<u8>)| {
        format!("{} {:016x} {}\n", hex(&key), number + 1, hex(&value))
    };
    let lines = String::from_iter(legacy_cells().into_iter().map(line));
    hbase
        .client()
        .args(["put", "MESSAGES", "BODY"])
        .run_with_input(lines.as_bytes())
        .ok();
    let store = Store::at(hbase.url() + "?layout=james");
    legacy_cells_read_back_and_move(&store, "--table MESSAGES --family BODY");
    store
        .chunk("get a/plain")
        .run()
        .fails(1, "HBase has no table default:default");
    store
        .chunk("get a/plain --table MESSAGES")
        .run()
        .fails(1, "Column family default does not exist");
}
