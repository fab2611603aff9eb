//! ChunkStore on each database, beside that database's own client sending the same chunks one at a
//! time. Rows of `benches/run chunkstore`: `s3`, `cassandra` and `hbase`.
//!
//! Each side gets a new database, which it first warms with a smaller object.

use std::{
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use bytes::Bytes;
use haulyard::client::chunkstore::{Chunks, WriteOptions};

use crate::{
    report::{Report, Row},
    support::{
        RunExt, Sandbox, random_bytes,
        stores::{Cassandra, Database, HBase, Minio},
        tools_dir,
    },
};

const GIB: usize = 1 << 30;
const WARM_UP: usize = 128 << 20;
const HEAP: Option<&str> = Some("4g");

pub fn run(report: &mut Report) {
    if report.wants("s3") {
        compare(report, "MinIO", "boto3", Minio::start, |minio, _| {
            let mut python = Command::new(tools_dir().join("boto3/bin/python"));
            python.arg(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/benches/stores/s3_client.py"
            ));
            python.env_clear().envs(minio.variables());
            python
        });
    }
    if report.wants("cassandra") {
        let start = || Cassandra::start(HEAP);
        compare(
            report,
            "Cassandra",
            "Java driver",
            start,
            |cassandra, table| {
                let mut client = cassandra.client();
                client.args(["time", table]);
                client
            },
        );
    }
    if report.wants("hbase") {
        let start = || HBase::start(HEAP);
        compare(report, "HBase", "Java client", start, |hbase, table| {
            let mut client = hbase.client();
            client.args(["time", table, "c"]);
            client
        });
    }
}

/// `peer` is given a table's name. Its command takes a file, and prints two times in seconds.
fn compare<D: Database>(
    report: &mut Report,
    name: &str,
    peer_name: &str,
    start: impl Fn() -> D,
    peer: impl Fn(&D, &str) -> Command,
) {
    let (sandbox, data) = (Sandbox::new(), Bytes::from(random_bytes(1, GIB)));
    let theirs = {
        let database = start();
        let time = |table: &str, file: &Path| -> Vec<f64> {
            let ran = peer(&database, table).arg(file).run().ok();
            ran.text()
                .split_whitespace()
                .map(|seconds| seconds.parse().unwrap())
                .collect()
        };
        time("warm", &sandbox.write("data", &data[..WARM_UP]));
        let file = sandbox.write("data", &data);
        rustix::fs::sync();
        time("peer", &file)
    };
    rustix::fs::sync();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let ours = runtime.unwrap().block_on(ours(&sandbox, &start(), data));

    let rate = |seconds: f64| format!("{:.0} MB/s", GIB as f64 / 1e6 / seconds);
    for ((verb, ours), theirs) in ["Write", "Read"].into_iter().zip(ours).zip(theirs) {
        let ratio = theirs / ours.took.as_secs_f64();
        let [database, server] = ours.cpu.map(|cpu| cpu.div_duration_f64(ours.took));
        report.add(Row {
            work: format!("{verb} 1 GiB, {name}"),
            ours: format!(
                "{} (cores: {name} {database:.2}, Haulyard {server:.2})",
                rate(ours.took.as_secs_f64())
            ),
            peers: format!("{peer_name} {}", rate(theirs)),
            result: format!("{ratio:.1}x"),
            target: Some(("2x".into(), ratio >= 2.0)),
        });
    }
}

struct Timing {
    took: Duration,
    /// Of the database, and of our server.
    cpu: [Duration; 2],
}

async fn ours(sandbox: &Sandbox, database: &impl Database, data: Bytes) -> [Timing; 2] {
    let server = sandbox.serve(["chunkstore", "--store", &database.url()]);
    let chunks = Chunks::new(server.connection());
    let write = async |key: &str, data: &Bytes| {
        let mut writer = chunks.writer(key, WriteOptions::default());
        writer.send(data.clone()).await.unwrap();
        writer.finish().await.unwrap();
    };
    let read = async |key: &str, mut expected: Bytes| {
        let mut reader = chunks.read(key, 0, None).await.unwrap();
        while let Some(piece) = reader.next().await.unwrap() {
            assert!(expected.split_to(piece.len()) == piece);
        }
        assert!(expected.is_empty());
    };
    write("warm", &data.slice(..WARM_UP)).await;
    read("warm", data.slice(..WARM_UP)).await;

    let now = || {
        (
            Instant::now(),
            [database.cpu_time(), server.process.cpu_time()],
        )
    };
    let began = now();
    write("timed", &data).await;
    let written = now();
    read("timed", data).await;
    let timings = [(began, written), (written, now())].map(|(from, to)| Timing {
        took: to.0 - from.0,
        cpu: [0, 1].map(|which| to.1[which] - from.1[which]),
    });
    eprintln!(
        "the server's memory peaked at {} MB",
        server.process.peak_memory() / 1_000_000
    );
    timings
}
