//! The server's memory under three loads, and how soon it is ready on a large store.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use haulyard::client::chunkstore::{Chunks, WriteOptions};

use super::{GIB, key};
use crate::{
    report::{Report, Row},
    support::{Sandbox, Server, random_bytes},
};

const MIB: usize = 1 << 20;

pub async fn run(report: &mut Report) {
    let source = Bytes::from(random_bytes(1, 8 * MIB));
    if report.wants_extra("10g") {
        one_huge(report, &source).await;
    }
    if report.wants_extra("million") {
        million(report, &source).await;
    }
    if report.wants_extra("slow") {
        slow_uploads(report, &source).await;
    }
}

fn add_memory(report: &mut Report, work: &str, ours: String, server: &Server) {
    let peak = server.process.peak_memory() / 1_000_000;
    report.add(Row {
        work: work.into(),
        ours,
        peers: String::new(),
        result: format!("{peak} MB at the peak"),
        target: Some(("under 200 MB".into(), peak < 200)),
    });
}

async fn one_huge(report: &mut Report, source: &Bytes) {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore"]);
    let chunks = Chunks::new(server.connection());
    let rate = |start: Instant| (10 * GIB) as f64 / 1e6 / start.elapsed().as_secs_f64();

    let start = Instant::now();
    let mut writer = chunks.writer("huge", WriteOptions::default());
    for _ in 0..10 * GIB / source.len() {
        writer.send(source.clone()).await.unwrap();
    }
    writer.finish().await.unwrap();
    let (put, start) = (rate(start), Instant::now());
    let (mut reader, mut read) = (chunks.read("huge", 0, None).await.unwrap(), 0);
    while let Some(piece) = reader.next().await.unwrap() {
        assert!(source[read % source.len()..].starts_with(&piece));
        read += piece.len();
    }
    assert_eq!(read, 10 * GIB);
    let ours = format!("put {put:.0} MB/s, cold get {:.0} MB/s", rate(start));
    add_memory(report, "One 10 GiB object", ours, &server);
}

async fn million(report: &mut Report, source: &Bytes) {
    const COUNT: usize = 1_000_000;
    let sandbox = Sandbox::new();
    let mut server = sandbox.serve(["chunkstore"]);
    let chunks = Chunks::new(server.connection());
    let contents = |n: usize| source.slice(n..n + 4096);
    let rate = |start: Instant| COUNT as f64 / start.elapsed().as_secs_f64();

    let start = Instant::now();
    let put = async |n| {
        drop(
            chunks
                .put(key(n), contents(n), Default::default())
                .await
                .unwrap(),
        )
    };
    stream::iter(0..COUNT).for_each_concurrent(32, put).await;
    let (puts, start) = (rate(start), Instant::now());
    let get = async |n| assert!(chunks.get(key(n)).await.unwrap().1 == contents(n));
    stream::iter(0..COUNT).for_each_concurrent(32, get).await;
    let (gets, start) = (rate(start), Instant::now());
    let listed = chunks.list("").try_fold(0, async |count, _| Ok(count + 1));
    assert_eq!(listed.await, Ok(COUNT));
    let ours = format!(
        "put {puts:.0}/s, cold get {gets:.0}/s, list {:.0}/s",
        rate(start)
    );
    add_memory(report, "1,000,000 objects of 4 KiB", ours, &server);

    server.process.kill();
    let start = Instant::now();
    server.restart();
    let ready = start.elapsed();
    get(COUNT - 1).await;
    report.add(Row {
        work: "Start on that store, after kill -9".into(),
        ours: format!("{} ms", ready.as_millis()),
        peers: String::new(),
        result: String::new(),
        target: Some(("within 2 s".into(), ready < Duration::from_secs(2))),
    });
}

/// Each has its own connection, and sends in bursts with pauses between.
async fn slow_uploads(report: &mut Report, source: &Bytes) {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore"]);
    let upload = async |n: usize| {
        let (chunks, contents) = (
            Chunks::new(server.connection()),
            source.slice(n..n + 4 * MIB),
        );
        tokio::time::sleep(Duration::from_millis(n as u64 * 10)).await;
        let mut writer = chunks.writer(key(n), WriteOptions::default());
        for burst in contents.chunks(MIB / 4) {
            writer.send(contents.slice_ref(burst)).await.unwrap();
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        writer.finish().await.unwrap();
    };
    join_all((0..200).map(upload)).await;
    add_memory(
        report,
        "200 uploads at 512 KiB/s each",
        String::new(),
        &server,
    );
    let chunks = Chunks::new(server.connection());
    for n in 0..200 {
        assert!(chunks.get(key(n)).await.unwrap().1 == source[n..n + 4 * MIB]);
    }
}
