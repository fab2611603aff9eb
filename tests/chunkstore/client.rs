//! The Rust client, over a real connection that gets cut.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    thread,
};

use haulyard::{
    base::Reason,
    client::{
        Connection, Credentials,
        chunkstore::{Chunks, Position, WriteOptions},
    },
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{
    MIB, assert_holds, chunked,
    conformance::EMBEDDED,
    data, range, reason,
    rig::{Rig, until},
    store,
};
use crate::support::{Sandbox, proxy::CuttingProxy};

fn through(proxy: &CuttingProxy) -> Chunks {
    let address = proxy.address.parse().unwrap();
    Chunks::new(Connection::open(&address, &Credentials::default()).unwrap())
}

/// The port of a proxy that, on its first connection, turns the first `~~~~` from the server into `!~~~`.
fn altering(port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = listener.local_addr().unwrap().port();
    let relay = move |client: TcpStream, mut alter: bool| {
        let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = io::copy(&mut &client, &mut &server);
                server.shutdown(Shutdown::Both)
            });
            let mut buffer = vec![0; 64 << 10];
            while let Ok(len @ 1..) = Read::read(&mut &server, &mut buffer) {
                if alter && let Some(at) = memchr::memmem::find(&buffer[..len], b"~~~~") {
                    (buffer[at], alter) = (b'!', false);
                }
                let _ = Write::write_all(&mut &client, &buffer[..len]);
            }
        });
    };
    thread::spawn(move || {
        for (number, client) in listener.incoming().flatten().enumerate() {
            thread::spawn(move || relay(client, number == 0));
        }
    });
    own
}

#[tokio::test]
async fn async_write_and_async_read_round_trip() {
    let rig = Rig::new(EMBEDDED);
    for len in [0, 3, MIB, MIB + 1, 3 * MIB] {
        let whole = data(1, len);
        let mut writer = rig.chunks.writer("k", WriteOptions::default());
        tokio::io::copy(&mut &whole[..], &mut writer).await.unwrap();
        assert_ne!(
            rig.chunks.stat("k").await.unwrap().map(|o| o.size),
            Some(len as u64)
        );
        writer.shutdown().await.unwrap();
        assert!(writer.write_all(b"late").await.is_err());
        assert_eq!(writer.finish().await.unwrap().size, len as u64);

        let mut found = Vec::new();
        let mut reader = rig.chunks.read("k", 0, None).await.unwrap();
        reader.read_to_end(&mut found).await.unwrap();
        assert!(found == whole);
    }
}

#[tokio::test]
async fn sync_makes_the_full_chunks_durable() {
    let rig = Rig::new(EMBEDDED);
    let mut writer = rig
        .chunks
        .resumable_writer("k", chunked(4), "up", Position::default());
    writer.write_all(b"abcdefghij").await.unwrap();
    assert_eq!(writer.sync().await, Ok(8));
    writer.stop().await;

    let state = rig.chunks.query_write("k", "up").await.unwrap().unwrap();
    assert_eq!(state.durable, Some(Position::after(b"abcdefgh")));
    let mut writer = rig
        .chunks
        .resumable_writer("k", chunked(4), "up", state.durable.unwrap());
    writer.write_all(b"ijk").await.unwrap();
    writer.finish().await.unwrap();
    assert_holds(&rig.chunks, "k", b"abcdefghijk").await;
}

#[tokio::test]
async fn dropped_writer_commits_nothing_and_frees_its_space() {
    let rig = Rig::new(EMBEDDED);
    let mut writer = rig.chunks.writer("k", WriteOptions::default());
    writer.send(data(1, 3 * MIB)).await.unwrap();
    writer.sync().await.unwrap();
    drop(writer);
    until("the space to come back", async || rig.parts() == 0).await;
    assert_eq!(rig.chunks.stat("k").await, Ok(None));
}

#[tokio::test]
async fn writer_whose_upload_is_aborted_fails() {
    let rig = Rig::new(EMBEDDED);
    let mut writer = rig
        .chunks
        .resumable_writer("k", chunked(4), "up", Position::default());
    writer.write_all(b"abcde").await.unwrap();
    writer.sync().await.unwrap();
    rig.chunks.abort_write("k", "up").await.unwrap();
    assert_eq!(reason(writer.sync().await), Reason::Superseded);
    assert_eq!(reason(writer.finish().await), Reason::Superseded);
}

#[tokio::test(flavor = "multi_thread")]
async fn transfers_resume_after_cuts_without_starting_over() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore"]);
    let proxy = CuttingProxy::to(server.port);
    let chunks = through(&proxy);
    let whole = data(1, 150 * MIB);

    let mut writer = chunks.writer("k", WriteOptions::default());
    for (cut_after, piece) in [(10, 0..20), (3 * MIB, 20..40), (90 * MIB, 40..150)] {
        proxy.cut_after(cut_after as u64);
        writer
            .send(whole.slice(piece.start * MIB..piece.end * MIB))
            .await
            .unwrap();
    }
    writer.finish().await.unwrap();
    assert!(proxy.passed() < 230 * MIB as u64, "{}", proxy.passed());

    proxy.cut_after(30 * MIB as u64);
    assert_holds(&chunks, "k", &whole).await;
    proxy.cut_after(10 * MIB as u64);
    assert!(range(&chunks, "k", 5, 40 * MIB).await.unwrap() == whole[5..5 + 40 * MIB]);
}

#[tokio::test(flavor = "multi_thread")]
async fn commit_whose_reply_is_cut_off_is_not_failed_by_its_own_precondition() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore"]);
    let proxy = CuttingProxy::to(server.port);
    let chunks = through(&proxy);
    let options = WriteOptions {
        if_absent: true,
        ..WriteOptions::default()
    };
    // The finish message and its reply together are a few hundred bytes.
    for cut_after in (1..300).step_by(20) {
        let key = cut_after.to_string();
        let mut writer = chunks.writer(&key, options.clone());
        writer.send(data(1, MIB + 5)).await.unwrap();
        writer.sync().await.unwrap();
        proxy.cut_after(cut_after);
        writer.finish().await.unwrap();
        assert_holds(&chunks, &key, &data(1, MIB + 5)).await;

        proxy.cut_after(cut_after);
        chunks
            .put(key + "-small", "x".into(), options.clone())
            .await
            .unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn upload_carries_on_across_a_drain_and_a_kill() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.serve(["chunkstore"]);
    let chunks = Chunks::new(server.connection());
    let whole = data(1, 30 * MIB);
    let mut writer = chunks.writer("k", WriteOptions::default());
    writer.send(whole.slice(..10 * MIB)).await.unwrap();
    assert!(!server.stop().stderr.contains("drain-timeout"));
    server.restart();
    writer.sync().await.unwrap();
    writer.send(whole.slice(10 * MIB..20 * MIB)).await.unwrap();
    server.restart();
    writer.send(whole.slice(20 * MIB..)).await.unwrap();
    writer.finish().await.unwrap();
    assert_holds(&chunks, "k", &whole).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn resumed_read_never_joins_two_generations() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore"]);
    let proxy = CuttingProxy::to(server.port);
    let direct = Chunks::new(server.connection());
    store(&direct, "k", &data(1, 40 * MIB)).await.unwrap();
    let mut reader = through(&proxy).read("k", 0, None).await.unwrap();
    store(&direct, "k", &data(2, 40 * MIB)).await.unwrap();
    proxy.cut();

    let error = reader.read_to_end(&mut Vec::new()).await.unwrap_err();
    assert!(error.to_string().contains("replaced"), "{error}");
    assert_eq!(reason(reader.next().await), Reason::Superseded);
}

#[tokio::test(flavor = "multi_thread")]
async fn resumed_read_checks_the_bytes_from_before_the_break() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore"]);
    let whole = vec![b'~'; 20 * MIB].into();
    store(&Chunks::new(server.connection()), "k", &whole)
        .await
        .unwrap();
    for offset in [0, 5] {
        let proxy = CuttingProxy::to(altering(server.port));
        let mut reader = through(&proxy).read("k", offset, None).await.unwrap();
        assert!(reader.next().await.unwrap().unwrap().contains(&b'!'));
        proxy.cut();
        let error = reader.read_to_end(&mut Vec::new()).await.unwrap_err();
        assert!(error.to_string().contains("checksum"), "{error}");
    }
}
