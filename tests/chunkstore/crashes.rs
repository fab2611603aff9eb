//! Kills the server, and cuts its power, under concurrent writes.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{TryStreamExt, future::try_join_all};
use haulyard::{base::Reason, client::chunkstore::Chunks};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use super::{MIB, data, disks::serve_on, files_under, rig::until, store};
use crate::support::{Sandbox, Server, disk::Disk};

/// One writer's keys. `None` is no object.
struct History {
    name: usize,
    random: SmallRng,
    source: Bytes,
    acknowledged: BTreeMap<String, Option<Bytes>>,
    /// The write that the crash met, which may have happened or not.
    in_doubt: Option<(String, Option<Bytes>)>,
}

impl History {
    fn many(count: usize) -> Vec<Self> {
        let source = data(0, 8 * MIB);
        let new = |name| Self {
            name,
            random: SmallRng::seed_from_u64(name as u64),
            source: source.clone(),
            acknowledged: BTreeMap::new(),
            in_doubt: None,
        };
        (0..count).map(new).collect()
    }

    async fn write_until_it_fails(mut self, chunks: Chunks, writes: Arc<AtomicUsize>) -> Self {
        loop {
            let key = format!("{}/{}", self.name, self.random.random_range(0..4));
            let len = match self.random.random_range(0..10) {
                0 => None,
                1 => Some(self.random.random_range(MIB..3 * MIB)),
                2..5 => Some(self.random.random_range(0..MIB)),
                _ => Some(self.random.random_range(0..5000)),
            };
            let start = self.random.random_range(0..4 * MIB);
            let contents = len.map(|len| self.source.slice(start..start + len));
            let outcome = match &contents {
                Some(contents) => store(&chunks, &key, contents).await.map(drop),
                None => chunks.delete(&key, None).await.map(drop),
            };
            if let Err(fault) = outcome {
                assert_eq!(fault.reason, Reason::ServerUnreachable, "{fault}");
                self.in_doubt = Some((key, contents));
                return self;
            }
            self.acknowledged.insert(key, contents);
            writes.fetch_add(1, SeqCst);
        }
    }

    async fn check(&mut self, chunks: &Chunks) {
        let find = async |key: &str| match chunks.get(key).await {
            Err(fault) if fault.reason == Reason::ObjectNotFound => None,
            found => Some(found.unwrap().1),
        };
        if let Some((key, contents)) = self.in_doubt.take() {
            let happened = find(&key).await == contents;
            let known = self.acknowledged.entry(key).or_default();
            if happened {
                *known = contents;
            }
        }
        for (key, contents) in &self.acknowledged {
            assert!(find(key).await == *contents, "{key} is not as acknowledged");
        }
    }
}

/// Lets the writers get this many acknowledgements, and then kills the server under them.
async fn crash(server: &mut Server, histories: Vec<History>, after: usize) -> Vec<History> {
    let chunks = Chunks::new(server.connection()).patience(Duration::ZERO);
    let writes = Arc::new(AtomicUsize::new(0));
    let write = |history: History| history.write_until_it_fails(chunks.clone(), writes.clone());
    let writers = Vec::from_iter(histories.into_iter().map(write).map(tokio::spawn));
    until("the writes", async || writes.load(SeqCst) >= after).await;
    server.process.kill();
    try_join_all(writers).await.unwrap()
}

async fn check(server: &Server, histories: &mut [History]) {
    let chunks = Chunks::new(server.connection());
    for history in histories {
        history.check(&chunks).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn hundred_kills_lose_no_acknowledged_write_and_leak_no_part() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.serve(["chunkstore", "--upload-expiry", "1s"]);
    let mut histories = History::many(8);
    for round in 0..100 {
        histories = crash(&mut server, histories, 1 + round * 7 % 60).await;
        server.restart();
        check(&server, &mut histories).await;
    }

    let objects = Chunks::new(server.connection()).list("");
    let objects: Vec<_> = objects.try_collect().await.unwrap();
    let large = objects
        .iter()
        .filter(|object| object.size > MIB as u64)
        .count();
    let parts = sandbox.path("data/chunkstore/parts");
    until("collection", async || files_under(&parts).len() == large).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root"]
async fn power_cuts_lose_no_acknowledged_write() {
    let (sandbox, mut disk) = (Sandbox::new(), Disk::ext4(400));
    let mut histories = History::many(8);
    let (mut server, _) = serve_on(&sandbox, &disk.path());
    for writes in [1, 30, 700, 100] {
        histories = crash(&mut server, histories, writes).await;
        disk = disk.after_power_cut();
        (server, _) = serve_on(&sandbox, &disk.path());
        check(&server, &mut histories).await;
    }
}
