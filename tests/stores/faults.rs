//! Databases whose data is damaged, or that have no room.

use std::time::Duration;

use haulyard::{
    base::{Fault, Reason},
    client::chunkstore::{Chunks, WriteOptions},
};
use tonic::Code;

use super::{
    MIB, Store, data,
    sharing::{assert_holds, serve},
};
use crate::{
    chunkstore::rig::until,
    support::{RunExt, Sandbox, stores::Database},
};

/// What an independent client is to do, in the default table and family.
pub struct Harm {
    /// The part whose cell 3 is to have a byte flipped.
    pub flip_cell: String,
    /// The part that is to lose its cell 3.
    pub remove_cell: String,
    /// The key whose inline data is to have a byte flipped.
    pub flip_inline: &'static str,
    /// The key whose record is to have a byte flipped.
    pub flip_record: &'static str,
}

/// Needs an empty store. Returns the ids of parts that should leave the database.
pub async fn damage_is_data_loss_for_that_object_alone(
    database: &impl Database,
    inflict: impl AsyncFnOnce(&Harm),
) -> Vec<String> {
    let (store, large) = (Store::at(database.url()), data(1, 3 * MIB / 2));
    let put = |key: &str| store.put(&format!("{key} --chunk-size 100000"), &large);
    let parts = ["flipped", "lost", "record", "sound"].map(put);
    store.put("inline", &data(2, 5000));
    inflict(&Harm {
        flip_cell: parts[0].clone(),
        remove_cell: parts[1].clone(),
        flip_inline: "inline",
        flip_record: "record",
    })
    .await;

    let damaged = ["flipped", "inline", "lost", "record"];
    let (_server, chunks) = serve(&store.sandbox, database);
    for key in damaged {
        let fault = chunks.get(key).await.unwrap_err();
        assert_eq!(fault.code(), Code::DataLoss, "{fault}");
    }
    let keys = |words: &str| {
        let lines = store.chunk(words).run().fails(1, "").json();
        let mut keys = Vec::from_iter(
            lines
                .iter()
                .filter_map(|l| Some(l["key"].as_str()?.to_owned())),
        );
        keys.sort();
        keys
    };
    assert_eq!(keys("verify --json"), damaged);
    assert_eq!(keys("ls --json"), ["flipped", "inline", "lost", "sound"]);
    assert_eq!(keys("copy --json --to-family saved"), damaged);
    assert_eq!(store.keys("--family saved"), ["sound"]);
    store.assert_holds("sound --family saved", &large);

    store.chunk("rm --all").run().fails(0, "deleted 5 objects");
    store.put("inline", &data(3, MIB));
    store.chunk("verify").run().fails(0, "read 2 objects");
    parts.into()
}

/// `set_full` may take a while to have its effect.
pub async fn full_database_refuses_writes_and_tears_nothing(url: &str, set_full: impl Fn(bool)) {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore", "--store", url]);
    let chunks = Chunks::new(server.connection()).family("full", "");
    let chunks = &chunks.patience(Duration::from_secs(180));
    let put = async |key: &str, seed, len| {
        let stored = chunks.put(key, data(seed, len), WriteOptions::default());
        stored.await.map(drop)
    };
    let is_refused = |outcome: Result<(), Fault>| {
        let refusal = outcome.err();
        refusal
            .inspect(|fault| assert_eq!(fault.reason, Reason::DiskFull, "{fault}"))
            .is_some()
    };
    put("small", 1, 5000).await.unwrap();
    put("large", 2, 3 * MIB).await.unwrap();
    let mut writer = chunks.writer("large", WriteOptions::default());
    writer.send(data(3, 2 * MIB)).await.unwrap();
    writer.sync().await.unwrap();

    set_full(true);
    let mut number = 0;
    until("the database to be full", async || {
        number += 1;
        tokio::time::sleep(Duration::from_millis(50)).await;
        is_refused(put(&number.to_string(), 4, 10).await)
    })
    .await;
    let finishing = async {
        writer.send(data(5, 6 * MIB)).await?;
        writer.finish().await.map(drop)
    };
    assert!(is_refused(finishing.await));
    assert!(is_refused(put("small", 6, 3 * MIB).await));
    assert_eq!(chunks.stat(number.to_string()).await, Ok(None));
    assert_holds(chunks, "small", &data(1, 5000)).await;
    assert_holds(chunks, "large", &data(2, 3 * MIB)).await;

    set_full(false);
    until("room", async || {
        tokio::time::sleep(Duration::from_millis(50)).await;
        !is_refused(put("large", 7, 3 * MIB).await)
    })
    .await;
    assert_holds(chunks, "large", &data(7, 3 * MIB)).await;
}
