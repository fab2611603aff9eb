use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use parking_lot::Mutex;

use super::{assert_numbered_chunks, hex, hex_row, legacy_cells, legacy_cells_read_back_and_move};
use crate::{
    stores::{Store, conformance, data, faults, sharing},
    support::{
        RunExt, Sandbox,
        stores::{Database, HBase},
    },
};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a slow server"]
async fn holds_a_store_and_jamess_rows() {
    let mut hbase = HBase::start(None);
    let mut retired = damage_is_data_loss(&hbase).await;
    late_repeat_of_a_put_does_not_undo_a_delete(&hbase);
    listing_has_dropped_the_old_tombstone_alone(&hbase);
    conformance::passes(&hbase).await;
    retired.extend(sharing::two_servers_share_it(&hbase).await);
    sharing::extremes_fit(&hbase, 4096);
    own_client_finds_numbered_chunks_and_none_that_were_collected(&hbase, &retired);
    faults::full_database_refuses_writes_and_tears_nothing(&hbase.url(), |full| {
        let bytes = if full { "1" } else { "1000000000000" };
        let quota = ["quota", bytes, "haulyard_chunks", "haulyard_objects"];
        hbase.client().args(quota).run().ok();
    })
    .await;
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

/// Also plants an old tombstone, for the key "tomb/old".
async fn damage_is_data_loss(hbase: &HBase) -> Vec<String> {
    let cell = |part: &str| format!("haulyard_chunks {part}{:016} c {:016}", 0, 3);
    let column = |key, name: &[u8]| format!("haulyard_objects {} m {}", hex_row(key), hex(name));
    let tombstone = hex(&[&b"HAULYOBJ\x01\0\0\0\x07"[..], &[0; 19]].concat());
    faults::damage_is_data_loss_for_that_object_alone(hbase, async |harm| {
        let edits = [
            format!("flip {}", cell(&harm.flip_cell)),
            format!("remove {}", cell(&harm.remove_cell)),
            format!("flip {}", column(harm.flip_inline, b"inline")),
            format!("flip {}", column(harm.flip_record, b"record")),
            format!("plant {} {tombstone}", column("tomb/old", b"record")),
        ];
        hbase
            .client()
            .arg("edit")
            .run_with_input(edits.join("\n").as_bytes())
            .ok();
    })
    .await
}

/// The gateway goes on repeating a request after its caller has given up, and has called again.
fn late_repeat_of_a_put_does_not_undo_a_delete(hbase: &HBase) {
    let store = Store::at(hbase.url());
    let gateway = &store.url["hbase://".len()..];
    // The first put finds no row, and the second a tombstone.
    for _ in 0..2 {
        let (address, sent) = recording(gateway.to_owned());
        Store::at(format!("hbase://{address}")).put("tomb/young", b"x");
        store.chunk("rm tomb/young").run().ok();
        for requests in sent.lock().iter() {
            let mut stream = TcpStream::connect(gateway).unwrap();
            stream.write_all(requests).unwrap();
            stream.shutdown(Shutdown::Write).unwrap();
            io::copy(&mut stream, &mut io::sink()).unwrap();
        }
        assert_eq!(store.keys("tomb/"), [""; 0]);
    }
}

/// The address of a proxy, and what each of its connections has sent.
fn recording(upstream: String) -> (String, Arc<Mutex<Vec<Vec<u8>>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let sent = Arc::new(Mutex::new(Vec::<Vec<u8>>::new()));
    let shared = sent.clone();
    thread::spawn(move || {
        for (number, mut client) in listener.incoming().flatten().enumerate() {
            let mut server = TcpStream::connect(&upstream).unwrap();
            let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
            let sent = shared.clone();
            sent.lock().push(Vec::new());
            thread::spawn(move || {
                let mut buffer = [0; 4096];
                while let Ok(len @ 1..) = client.read(&mut buffer) {
                    sent.lock()[number].extend_from_slice(&buffer[..len]);
                    server.write_all(&buffer[..len])?;
                }
                server.shutdown(Shutdown::Both)
            });
        }
    });
    (address, sent)
}

fn listing_has_dropped_the_old_tombstone_alone(hbase: &HBase) {
    let scan = ["scan", "haulyard_objects", &hex_row("tomb/")];
    let cells = hbase.client().args(scan).run().ok();
    let mut rows = Vec::from_iter(cells.text().lines().flat_map(|line| line.split(' ').next()));
    rows.dedup();
    assert_eq!(rows, [hex_row("tomb/young")]);
    let store = Store::at(hbase.url());
    store.put("tomb/old --if-absent", b"again");
    store.assert_holds("tomb/old", b"again");
}

fn own_client_finds_numbered_chunks_and_none_that_were_collected(
    hbase: &HBase,
    retired: &[String],
) {
    let contents = data(1, 250_000);
    let part = Store::at(hbase.url()).put("seen --chunk-size 100000", &contents);
    let mut cells = String::new();
    sharing::collect_until(hbase, || {
        let mut scan = hbase.client();
        scan.args(["scan", "haulyard_chunks", &part]).args(retired);
        cells = scan.run().ok().text().to_owned();
        cells.lines().count() <= 3
    });
    assert!(cells.starts_with(&format!("{part}{:016} ", 0)));
    assert_numbered_chunks(&cells, &contents, 100_000);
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
