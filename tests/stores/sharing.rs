//! What must hold on every database, with real Haulyard servers in front of it.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use haulyard::{
    base::Reason,
    client::chunkstore::{Chunks, Position, WriteOptions},
};

use super::{MIB, Store, data};
use crate::support::{RunExt, Sandbox, Server, stores::Database, wait_until};

pub fn serve(sandbox: &Sandbox, database: &impl Database) -> (Server, Chunks) {
    let server = sandbox.serve(["chunkstore", "--store", &database.url()]);
    let chunks = Chunks::new(server.connection());
    (server, chunks)
}

pub fn wait_for_health(sandbox: &Sandbox, server: &Server, serving: bool) {
    let mut check = sandbox.haulyard(["health", "chunkstore", "--server", &server.address]);
    wait_until("health to follow the database", || {
        (check.run().code == Some(0)) == serving
    });
}

pub async fn assert_holds(chunks: &Chunks, key: &str, expected: &[u8]) {
    assert!(
        chunks.get(key).await.unwrap().1 == expected,
        "{key} holds other data"
    );
}

/// Runs a server that collects at once, until `are_gone` says that it has.
pub fn collect_until(database: &impl Database, are_gone: impl FnMut() -> bool) {
    let sandbox = Sandbox::new();
    let _eager = sandbox.serve([
        "chunkstore",
        "--store",
        &database.url(),
        "--retire-after",
        "0s",
    ]);
    wait_until("the retired parts to go", are_gone);
}

/// Returns the ids of parts that should leave the database.
pub async fn two_servers_share_it(database: &impl Database) -> Vec<String> {
    let sandbox = Sandbox::new();
    let [(mut first, one), (_second, other)] = [(); 2].map(|()| serve(&sandbox, database));
    racing_writers_give_one_whole_winner([&one, &other]).await;
    listing_gives_every_key_in_order([&one, &other]).await;
    let collected = collection_harms_no_read_or_write(database, [&one, &other]).await;

    let whole = data(1, 12 * MIB);
    let mut writer =
        one.resumable_writer("moved", WriteOptions::default(), "up", Position::default());
    writer.send(whole.slice(..5 * MIB + 99)).await.unwrap();
    writer.sync().await.unwrap();
    first.process.kill();
    drop(writer);
    let state = other.query_write("moved", "up").await.unwrap().unwrap();
    assert_eq!(state.durable, Some(Position::after(&whole[..5 * MIB])));
    let mut writer = other.resumable_writer(
        "moved",
        WriteOptions::default(),
        "up",
        state.durable.unwrap(),
    );
    writer.send(whole.slice(5 * MIB..)).await.unwrap();
    writer.finish().await.unwrap();
    assert_holds(&other, "moved", &whole).await;
    collected
}

async fn racing_writers_give_one_whole_winner(servers: [&Chunks; 2]) {
    let contents = Vec::from_iter((0..8).map(|n| data(n, [60, 2 * MIB][n as usize / 4])));
    for (round, if_absent) in [false, true, true, true].into_iter().enumerate() {
        let key = &format!("raced/{round}");
        let options = WriteOptions {
            if_absent,
            ..WriteOptions::default()
        };
        let racers = contents.iter().zip(servers.iter().cycle());
        let stored =
            join_all(racers.map(|(data, server)| server.put(key, data.clone(), options.clone())))
                .await;
        let (object, found) = servers[round % 2].get(key).await.unwrap();
        let winner = stored
            .iter()
            .position(|stored| stored.as_ref() == Ok(&object));
        assert!(found == contents[winner.unwrap()]);
        let refusals = Vec::from_iter(
            stored
                .into_iter()
                .filter_map(|stored| Some(stored.err()?.reason)),
        );
        assert_eq!(
            refusals,
            vec![Reason::PreconditionFailed; if if_absent { 7 } else { 0 }]
        );
    }
}

/// More than a page of keys, which hold every byte value.
async fn listing_gives_every_key_in_order([one, other]: [&Chunks; 2]) {
    let key = |n: usize| {
        [
            &b"many"[..],
            &[n as u8],
            &b"/.."[..n / 256 % 4],
            &[0xff][..n / 1024],
        ]
        .concat()
    };
    let mut keys = Vec::from_iter((0..1100).map(key));
    keys.push([&b"many"[..], &[b'x'; 800]].concat());
    let put = |key| one.put(key, "x".into(), WriteOptions::default());
    let puts = stream::iter(&keys).map(put).buffer_unordered(32);
    puts.map_ok(drop).try_collect::<()>().await.unwrap();
    assert_eq!(one.delete(keys.swap_remove(7), None).await, Ok(true));
    keys.sort();
    let listed = other.list("many").map_ok(|object| object.key().to_vec());
    assert!(listed.try_collect::<Vec<_>>().await.unwrap() == keys);
}

/// Every command collects as it starts, so here commands are the other server.
async fn collection_harms_no_read_or_write(
    database: &impl Database,
    [one, other]: [&Chunks; 2],
) -> Vec<String> {
    let (old, new) = (data(2, 40 * MIB), data(3, 6 * MIB));
    let collector = Store::at(database.url());
    let deleted = collector.put("read", &old);
    let mut reader = one.read("read", 0, None).await.unwrap();
    let replaced = collector.put("written", &data(4, 2 * MIB));
    let mut writer = one.writer("written", WriteOptions::default());
    writer.send(new.slice(..3 * MIB)).await.unwrap();
    writer.sync().await.unwrap();

    assert_eq!(other.delete("read", None).await, Ok(true));
    collector.chunk("stat written").run().ok();
    let mut found = Vec::new();
    tokio::io::copy(&mut reader, &mut found).await.unwrap();
    assert!(found == old);

    collector.put("written", b"meanwhile");
    collector.chunk("stat written --retire-after 0s").run().ok();
    writer.send(new.slice(3 * MIB..)).await.unwrap();
    writer.finish().await.unwrap();
    assert_holds(other, "written", &new).await;
    vec![deleted, replaced]
}

pub async fn a_crash_mid_write_tears_nothing(database: &mut impl Database) {
    let sandbox = Sandbox::new();
    let (server, chunks) = serve(&sandbox, database);
    let (old, new) = (data(6, 3 * MIB), data(7, 24 * MIB));
    let options = WriteOptions::default;
    chunks.put("kept", old.clone(), options()).await.unwrap();
    let mut doomed = chunks
        .clone()
        .patience(Duration::ZERO)
        .writer("kept", options());
    doomed.send(new.slice(..8 * MIB)).await.unwrap();
    doomed.sync().await.unwrap();
    let mut patient = chunks
        .clone()
        .patience(Duration::from_secs(600))
        .writer("retried", options());
    patient.send(new.slice(..4 * MIB)).await.unwrap();
    patient.sync().await.unwrap();
    chunks
        .put("acknowledged", "just now".into(), options())
        .await
        .unwrap();
    patient.send(new.slice(4 * MIB..16 * MIB)).await.unwrap();

    database.kill();
    let rest = new.slice(16 * MIB..);
    let retried = tokio::spawn(async move {
        patient.send(rest).await?;
        patient.finish().await
    });
    let refusal = doomed.finish().await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::Unavailable, "{refusal}");
    wait_for_health(&sandbox, &server, false);

    database.restart();
    wait_for_health(&sandbox, &server, true);
    retried.await.unwrap().unwrap();
    assert_holds(&chunks, "retried", &new).await;
    assert_holds(&chunks, "kept", &old).await;
    assert_holds(&chunks, "acknowledged", b"just now").await;
}

/// The largest chunk, with the longest key that the database takes, and rows of the smallest.
pub fn extremes_fit(database: &impl Database, longest_key: usize) {
    let (store, key) = (Store::at(database.url()), "k".repeat(longest_key));
    for (chunk_size, contents) in [(10_000_000, data(8, 10_000_001)), (16, data(9, 1_100_000))] {
        store.put(&format!("{key} --chunk-size {chunk_size}"), &contents);
        store.assert_holds(&key, &contents);
    }
    assert_eq!(store.keys(&key), [key]);
}
