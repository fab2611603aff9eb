//! KvSweep beside redis-py with hiredis and redis-benchmark: shuffled keys, from a file to a synced file.

mod data;
mod network;

use std::{
    fs,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use futures::TryStreamExt;
use haulyard::{
    client::{jobs::Job as _, kvsweep as client},
    proto::kvsweep::v1::{CreateJobRequest, KeyStatus},
};

use self::data::Values;
use crate::{
    report::{Report, Row, median},
    support::{RunExt, Sandbox, redis::Redis, tool, tools_dir},
};

const KEYS: usize = 2_000_000;
const HASHES: usize = 500_000;
const RUNS: usize = 3;
const TSV: &str = "--format tsv";

/// A list of keys in `keys`, of which `found` exist. Each run writes `out`.
struct Bench {
    sandbox: Sandbox,
    values: Values,
    found: usize,
}

impl Bench {
    fn new(values: Values, found: usize, absent: usize) -> Self {
        let sandbox = Sandbox::new();
        data::write_keys(&sandbox.path("keys"), (0..found).chain(KEYS..KEYS + absent));
        Self {
            sandbox,
            values,
            found,
        }
    }

    fn sweep(&self, url: &str, more: &str) -> Command {
        self.sandbox
            .haulyard(format!("sweep {url} --keys keys --out out {more}").split_whitespace())
    }

    fn peer(&self, method: &str, redis: &Redis) -> Command {
        let mut command = Command::new(tools_dir().join("redis-py/bin/python"));
        command.args([
            concat!(env!("CARGO_MANIFEST_DIR"), "/benches/kvsweep/peers.py"),
            method,
            &redis.port.to_string(),
        ]);
        command.args(["keys", "out"].map(|name| self.sandbox.path(name)));
        command
    }

    fn verify(&self) {
        let out = self.sandbox.path("out");
        self.values.verify(&out, self.found);
        fs::remove_file(out).unwrap();
        // The next run must not pay for freeing this one's blocks.
        fs::File::open(self.sandbox.path(""))
            .unwrap()
            .sync_all()
            .unwrap();
    }

    /// The median of some runs, each verified.
    fn repeat(&self, runs: usize, mut measure: impl FnMut() -> f64) -> f64 {
        median((0..runs).map(|_| (measure(), self.verify()).0).collect())
    }

    fn time(&self, runs: usize, mut command: Command) -> f64 {
        self.repeat(runs, || seconds(&mut command))
    }
}

fn seconds(command: &mut Command) -> f64 {
    let began = Instant::now();
    let ran = command
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert!(
        ran.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&ran.stderr)
    );
    began.elapsed().as_secs_f64()
}

/// A row whose target, if it has one, is to be so many times faster than the peer.
fn faster(work: &str, ours: f64, (name, peer): (&str, f64), target: Option<f64>) -> Row {
    Row {
        work: work.into(),
        ours: format!("{ours:.2} s"),
        peers: format!("{name} {peer:.2} s"),
        result: format!("{:.1}x faster", peer / ours),
        target: target.map(|target| (format!("{target}x"), peer / ours >= target)),
    }
}

/// A row whose target, if it has one, is to take at most so many times as long as the peer.
fn within(work: &str, ours: f64, peer: (&str, f64), target: Option<f64>) -> Row {
    Row {
        result: format!("{:.2}x as long", ours / peer.1),
        target: target.map(|target| (format!("within {target}x"), ours / peer.1 <= target)),
        ..faster(work, ours, peer, None)
    }
}

pub fn run(report: &mut Report) {
    if report.wants("cluster") {
        let (bench, cluster) = (
            Bench::new(Values::Strings, KEYS, 0),
            data::load_cluster(KEYS),
        );
        let ours = bench.time(RUNS, bench.sweep(&cluster.url(), TSV));
        for (name, method, target) in [
            ("redis-py `mget_nonatomic`", "cluster_stock", 3.0),
            ("redis-py by slot", "cluster_by_slot", 2.0),
        ] {
            let peer = bench.time(RUNS, bench.peer(method, &cluster.nodes[0]));
            report.add(faster(
                "Three-node cluster",
                ours,
                (name, peer),
                Some(target),
            ));
        }
        let jsonl = bench.time(RUNS, bench.sweep(&cluster.url(), ""));
        report.add(within(
            "The same, to JSON Lines",
            jsonl,
            ("to TSV", ours),
            None,
        ));
    }
    let rows = [
        "node", "script", "server", "resets", "delay", "gentle", "absent", "small", "reloaded",
    ];
    let wanted: Vec<_> = rows.into_iter().filter(|row| report.wants(row)).collect();
    if !wanted.is_empty() {
        let (bench, redis) = (
            Bench::new(Values::Strings, KEYS, 0),
            Values::Strings.load(KEYS),
        );
        let calm = bench.time(RUNS, bench.sweep(&redis.url(), TSV));
        wanted
            .into_iter()
            .flat_map(|row| one_node(row, &bench, &redis, calm))
            .for_each(|row| report.add(row));
    }
    if report.wants("hashes") {
        let (bench, redis) = (
            Bench::new(Values::Hashes, HASHES, 0),
            Values::Hashes.load(HASHES),
        );
        let (ours, peer) = (
            bench.time(RUNS, bench.sweep(&redis.url(), TSV)),
            bench.time(1, bench.peer("hashes", &redis)),
        );
        report.add(faster(
            "500,000 hashes",
            ours,
            ("redis-py pipelines", peer),
            None,
        ));
    }
    if report.wants_extra("memory") {
        memory(report);
    }
}

fn one_node(row: &str, bench: &Bench, redis: &Redis, calm: f64) -> Vec<Row> {
    let (url, ours) = (redis.url(), ("a calm run", calm));
    match row {
        "node" => {
            let limit = ("redis-benchmark MGET", limit(redis));
            vec![
                within("One node", calm, limit, Some(1.15)),
                within(
                    "One node, to JSON Lines",
                    bench.time(RUNS, bench.sweep(&url, "")),
                    limit,
                    Some(1.15),
                ),
                faster(
                    "One node",
                    calm,
                    ("redis-py MGET", bench.time(RUNS, bench.peer("mget", redis))),
                    None,
                ),
            ]
        }
        "script" => {
            let peer = bench.time(1, bench.peer("one_get_a_key", redis));
            vec![faster(
                "One node",
                calm,
                ("one GET a key, 32 processes", peer),
                Some(12.0),
            )]
        }
        "server" => {
            let server = bench.sandbox.serve(["kvsweep"]);
            let remote = bench.time(
                RUNS,
                bench.sweep(&url, &format!("{TSV} --server {}", server.address)),
            );
            let messages = tokio::runtime::Runtime::new().unwrap().block_on(async {
                let (connection, began) = (server.connection(), Instant::now());
                let (request, keys) = (
                    CreateJobRequest {
                        url,
                        ..Default::default()
                    },
                    fs::File::open(bench.sandbox.path("keys")),
                );
                let job = client::upload(&connection, request, keys.unwrap())
                    .await
                    .unwrap();
                let found = client::results(&connection, &job.info().id).try_fold(
                    0,
                    async |found, result| {
                        Ok(found
                            + usize::from(
                                result.status() == KeyStatus::Found && result.value.len() == 100,
                            ))
                    },
                );
                assert_eq!(found.await.unwrap(), KEYS);
                began.elapsed().as_secs_f64()
            });
            let hosted = ("in one process", calm);
            vec![
                within("With `--server`", remote, hosted, None),
                within("As gRPC messages", messages, hosted, None),
            ]
        }
        "resets" => {
            let time = bench.repeat(RUNS, || {
                network::with_ten_resets(redis, || seconds(&mut bench.sweep(&url, TSV)))
            });
            vec![within("Ten resets", time, ours, Some(1.2))]
        }
        "delay" => {
            let url = network::delaying_proxy(redis, Duration::from_millis(10));
            vec![within(
                "A 10 ms round trip",
                bench.time(RUNS, bench.sweep(&url, TSV)),
                ours,
                Some(1.2),
            )]
        }
        "gentle" => {
            let p99 = |runs, mut command| {
                bench.repeat(runs, || {
                    network::other_clients_p99(redis, || seconds(&mut command))
                })
            };
            let (ours, peer) = (
                p99(RUNS, bench.sweep(&url, TSV)),
                p99(1, bench.peer("mget", redis)),
            );
            vec![Row {
                work: "Another client's p99".into(),
                ours: format!("{ours:.2} ms"),
                peers: format!("redis-py MGET {peer:.2} ms"),
                result: format!("{:.1}x lower", peer / ours),
                target: Some(("0.6 ms".into(), ours <= 0.6)),
            }]
        }
        "absent" => {
            let bench = Bench::new(Values::Strings, KEYS / 2, KEYS / 2);
            let ours = bench.time(RUNS, bench.sweep(&url, TSV));
            assert_eq!(
                fs::read_to_string(bench.sandbox.path("out.missing"))
                    .unwrap()
                    .lines()
                    .count(),
                KEYS / 2
            );
            let peer = bench.time(RUNS, bench.peer("mget", redis));
            vec![within(
                "Half absent, and confirmed",
                ours,
                ("redis-py MGET, unconfirmed,", peer),
                None,
            )]
        }
        // Loading from disk scatters the keys in memory, so that asking in their order gains nothing.
        "reloaded" => {
            redis.run("DEBUG RELOAD");
            let ours = bench.time(RUNS, bench.sweep(&url, TSV));
            vec![within(
                "One node, reloaded from disk",
                ours,
                ("redis-benchmark MGET", limit(redis)),
                Some(1.15),
            )]
        }
        _ => {
            let bench = Bench::new(Values::Strings, 900, 100);
            let (ours, peer) = (
                bench.time(RUNS, bench.sweep(&url, TSV)),
                bench.time(RUNS, bench.peer("mget", redis)),
            );
            vec![faster(
                "1,000 keys, 100 of them absent",
                ours,
                ("redis-py MGET", peer),
                None,
            )]
        }
    }
}

/// The time in which Redis answers as many keys to a client that drops them, at the best of its settings.
fn limit(redis: &Redis) -> f64 {
    let time = |(batch, clients): (usize, usize)| {
        let options = format!(
            "-p {} -q -r {KEYS} -n {} -c {clients} MGET",
            redis.port,
            KEYS / batch
        );
        let mut command = tool("redis-benchmark");
        command
            .args(options.split(' '))
            .args(vec!["key:__rand_int__"; batch]);
        seconds(&mut command).min(seconds(&mut command))
    };
    [(250, 4), (1000, 4)]
        .map(time)
        .into_iter()
        .fold(f64::MAX, f64::min)
}

fn memory(report: &mut Report) {
    let peaks = [KEYS, 10 * KEYS].map(|count| {
        let (bench, redis) = (
            Bench::new(Values::Numbers, count, 0),
            Values::Numbers.load(count),
        );
        let scan = format!("sweep {} --match key:* --out out {TSV}", redis.url());
        [
            bench.sweep(&redis.url(), TSV),
            bench.sandbox.haulyard(scan.split(' ')),
        ]
        .map(|command| bench.repeat(1, peak_megabytes(command)))
    });
    for (index, work) in ["Peak memory, from a file", "Peak memory, with `--match`"]
        .into_iter()
        .enumerate()
    {
        let (small, large) = (peaks[0][index], peaks[1][index]);
        report.add(Row {
            work: work.into(),
            ours: format!("{large:.0} MB for 20,000,000 keys"),
            peers: format!("{small:.0} MB for 2,000,000"),
            result: format!("{:.2}x", large / small),
            target: Some(("150 MB".into(), small.max(large) < 150.0)),
        });
    }
}

fn peak_megabytes(mut command: Command) -> impl FnMut() -> f64 {
    move || {
        let (mut process, mut peak) = (command.start(), 0);
        while process.is_running() {
            peak = process.peak_memory_if_alive().unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(10));
        }
        process.wait().ok();
        peak as f64 / 1e6
    }
}
