//! ChunkStore beside MinIO and SeaweedFS.
//!
//! Rows: `4k`, `64k` and `1g`. Only when named: `10g`, `million` and `slow`, which
//! measure memory. Naming `alone` as well leaves the peers out.

mod footprint;
mod stores;

use std::{
    cell::Cell,
    fs,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::future::join_all;

use self::stores::{Client, Kind, Store};
use crate::{
    report::{Report, Row, median},
    support::random_bytes,
};

const IN_FLIGHT: usize = 32;
const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_millis(1500);
/// Gets go round this many objects, so that a store that put more has no more to cache.
const READ_SET: usize = 4000;
const GIB: usize = 1 << 30;

/// A rate, and the share of one core that the client took to reach it.
#[derive(Clone, Copy)]
struct Figure {
    rate: f64,
    client_cpu: f64,
}

pub fn run(report: &mut Report) {
    let kinds = match report.wants_extra("alone") {
        true => &Kind::ALL[..1],
        false => &Kind::ALL[..],
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.unwrap().block_on(async {
        for (row, name, len, targets) in [
            ("4k", "4 KiB", 4 << 10, [3.0, 2.5]),
            ("64k", "64 KiB", 64 << 10, [2.0, 2.0]),
            ("1g", "1 GiB", GIB, [4.0, 1.0]),
        ] {
            if report.wants(row) {
                compare(report, kinds, name, len, targets).await;
            }
        }
        footprint::run(report).await;
    });
}

async fn compare(report: &mut Report, kinds: &[Kind], name: &str, len: usize, targets: [f64; 2]) {
    let source = Bytes::from(random_bytes(1, len + (1 << 20)));
    let mut figures = Vec::new();
    for kind in kinds {
        let store = Store::start(*kind).await;
        figures.push(match len {
            GIB => large(&store, source.slice(..len)).await,
            _ => small(&store, &source, len).await,
        });
    }
    let unit = if len == GIB { " MB/s" } else { "/s" };
    for (index, verb) in ["Put", "Get"].into_iter().enumerate() {
        let shown = |figures: &[Figure; 2]| {
            let Figure { rate, client_cpu } = figures[index];
            format!("{rate:.0}{unit} (client {:.0}%)", client_cpu * 100.0)
        };
        let peers = kinds.iter().zip(&figures).skip(1);
        let best = peers
            .clone()
            .map(|(_, peer)| peer[index].rate)
            .reduce(f64::max);
        let ratio = best.map(|best| figures[0][index].rate / best);
        let peers = peers.map(|(kind, peer)| format!("{} {}", kind.name(), shown(peer)));
        report.add(Row {
            work: format!("{verb} {name}"),
            ours: shown(&figures[0]),
            peers: Vec::from_iter(peers).join(", "),
            result: ratio.map_or(String::new(), |ratio| format!("{ratio:.1}x the best")),
            target: ratio.map(|ratio| (format!("{}x", targets[index]), ratio >= targets[index])),
        });
    }
}

/// The median of a few rounds, each of which returns how much it did.
async fn measure(mut round: impl AsyncFnMut() -> f64) -> Figure {
    // The client runs on this one thread. The file's first figure is its time on a core.
    let cpu = || {
        let times = fs::read_to_string("/proc/thread-self/schedstat").unwrap();
        Duration::from_nanos(times.split(' ').next().unwrap().parse().unwrap())
    };
    let (mut rates, began, cpu_before) = (Vec::new(), Instant::now(), cpu());
    for _ in 0..ROUNDS {
        let start = Instant::now();
        rates.push(round().await / start.elapsed().as_secs_f64());
    }
    Figure {
        rate: median(rates),
        client_cpu: (cpu() - cpu_before).div_duration_f64(began.elapsed()),
    }
}

/// Scattered, as real keys are.
fn key(number: usize) -> String {
    format!(
        "{:016x}",
        (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    )
}

/// Has every client take numbers, from `first`, while `more` holds. Returns how many they took.
async fn in_parallel(
    clients: &mut [Client],
    first: usize,
    more: impl Fn(usize) -> bool,
    call: impl AsyncFn(&mut Client, usize),
) -> usize {
    let next = Cell::new(first);
    let work = async |client: &mut Client| {
        while more(next.get()) {
            call(client, next.replace(next.get() + 1)).await;
        }
    };
    join_all(clients.iter_mut().map(work)).await;
    next.get() - first
}

fn for_a_round() -> impl Fn(usize) -> bool {
    let start = Instant::now();
    move |_| start.elapsed() < ROUND
}

async fn small(store: &Store, source: &Bytes, len: usize) -> [Figure; 2] {
    let mut clients = join_all((0..IN_FLIGHT).map(|number| store.client(number))).await;
    let contents = |number: usize| source.slice(number % (1 << 20)..).split_to(len);
    let mut stored = 0;
    let put = async |client: &mut Client, n| client.put(&key(n), contents(n)).await;
    let puts = measure(async || {
        let count = in_parallel(&mut clients, stored, for_a_round(), &put).await;
        stored += count;
        count as f64
    })
    .await;

    // Reading everything back checks the puts, and warms the caches.
    let get = async |client: &mut Client, n| client.check(&key(n), &contents(n)).await;
    in_parallel(&mut clients, 0, |n| n < stored, &get).await;
    let get = async |client: &mut Client, n| get(client, n % READ_SET.min(stored)).await;
    let mut read = 0;
    let gets = measure(async || {
        let count = in_parallel(&mut clients, read, for_a_round(), &get).await;
        read += count;
        count as f64
    })
    .await;
    [puts, gets]
}

async fn large(store: &Store, contents: Bytes) -> [Figure; 2] {
    let mut client = store.client(0).await;
    let megabytes = contents.len() as f64 / 1e6;
    let mut stored = 0;
    let puts = measure(async || {
        client.put(&key(stored), contents.clone()).await;
        stored += 1;
        megabytes
    })
    .await;
    for number in (0..stored).rev() {
        client.check(&key(number), &contents).await;
    }
    let gets = measure(async || {
        client.check(&key(0), &contents).await;
        megabytes
    })
    .await;
    [puts, gets]
}
