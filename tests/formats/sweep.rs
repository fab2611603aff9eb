//! A sweep's job record, checkpoint, results and piles of keys.

use serde_json::{Value, json};

use super::{assert_newer_is_refused, files_in, haulyard, samples};
use crate::support::{RunExt, Sandbox, redis::Redis, wait_for};

/// A job keeps its URL, and this one is the same in any sandbox.
const SWEEP: &str = "sweep redis+unix:///proc/self/cwd/redis.sock --keys - --out out";
const KEYS: usize = 300;

fn redis(home: &Sandbox) -> Redis {
    Redis::with(&format!("unixsocket {}", home.path("redis.sock").display()))
}

fn job(home: &Sandbox) -> Option<Value> {
    haulyard(home, "job ls --json").run().ok().json().pop()
}

fn id(home: &Sandbox) -> String {
    job(home).unwrap()["info"]["id"].as_str().unwrap().into()
}

/// The job's results, in the order of their keys, without their rounds.
#[track_caller]
fn results(home: &Sandbox, exit_status: i32) -> Vec<Value> {
    let ran = haulyard(home, &format!("sweep --job {}", id(home))).run();
    assert_eq!(ran.code, Some(exit_status), "{}", ran.stderr);
    let mut results = ran.json();
    for result in &mut results {
        let result = result.as_object_mut().unwrap();
        result.retain(|name, _| name != "round" && name != "error");
    }
    results.sort_by_key(|result| result["key"].to_string());
    results
}

fn write_ended(home: &Sandbox) {
    let redis = redis(home);
    for command in [
        "HSET hash f v",
        &format!("SET large {}", "x".repeat(200)),
        "RPUSH list a b",
        "SADD set m",
        "XADD stream 1-1 f v",
        "SET string 福建",
        "ZADD zset 1.5 m",
    ] {
        redis.run(command);
    }
    let keys = b"hash\nlarge\nlist\nmissing\nset\nstream\nstring\nzset\n";
    let mut sweep = haulyard(home, &format!("{SWEEP} --ttl --max-value-size 100"));
    sweep.run_with_input(keys).fails(1, "failed");
}

#[test]
fn ended_sweep_gives_every_kind_of_result_and_retries_its_failed_key() {
    let found = |key, kind, value| json!({"key": key, "status": "found", "type": kind, "value": value, "ttl_ms": -1});
    for home in samples("sweep-ended", write_ended) {
        let job = job(&home).unwrap();
        assert_eq!(job["info"]["state"], "JOB_STATE_INCOMPLETE");
        let counts = ["keys", "found", "missing", "failed"].map(|name| &job["progress"][name]);
        assert_eq!(counts, [8, 6, 1, 1]);
        let mut expected = vec![
            found("hash", "hash", json!({"f": "v"})),
            json!({"key": "large", "status": "failed", "reason": "too_large"}),
            found("list", "list", json!(["a", "b"])),
            json!({"key": "missing", "status": "missing"}),
            found("set", "set", json!(["m"])),
            found(
                "stream",
                "stream",
                json!([{"id": "1-1", "fields": [["f", "v"]]}]),
            ),
            found("string", "string", json!("福建")),
            found("zset", "zset", json!([{"member": "m", "score": 1.5}])),
        ];
        assert_eq!(results(&home, 1), expected);

        let redis = redis(&home);
        redis.run("SET large small");
        haulyard(&home, "job retry").arg(id(&home)).run().ok();
        expected[1] = found("large", "string", json!("small"));
        assert_eq!(results(&home, 0), expected);
    }
}

fn set_all(redis: &Redis, value: &str) {
    let pairs = String::from_iter((0..KEYS).map(|n| format!(" key:{n:03} {value}")));
    redis.run(&format!("MSET{pairs}"));
}

fn write_killed(home: &Sandbox) {
    let redis = redis(home);
    set_all(&redis, "before");
    let keys = String::from_iter((0..KEYS).map(|n| format!("key:{n:03}\n")));
    home.write("keys", keys);
    let _sweep = haulyard(home, &SWEEP.replace("--keys -", "--keys keys --rate 150")).start();
    let half_done = |job: &Value| job["progress"]["found"].as_u64() >= Some(150);
    wait_for("half of the keys", || job(home).filter(half_done));
}

#[test]
fn killed_sweep_asks_only_for_the_keys_that_it_lacks() {
    for home in samples("sweep-killed", write_killed) {
        assert_eq!(
            job(&home).unwrap()["info"]["state"],
            "JOB_STATE_INTERRUPTED"
        );
        let redis = redis(&home);
        set_all(&redis, "after");
        haulyard(&home, "job retry").arg(id(&home)).run().ok();

        let results = results(&home, 0);
        let kept = results.iter().filter(|r| r["value"] == "before").count();
        assert!((100..KEYS).contains(&kept), "{kept} results were kept");
        let expected = (0..KEYS).map(|n| {
            let value = if n < kept { "before" } else { "after" };
            json!({"key": format!("key:{n:03}"), "status": "found", "type": "string", "value": value})
        });
        assert_eq!(results, Vec::from_iter(expected));
    }
}

#[test]
fn newer_files_of_a_sweep_are_refused() {
    for home in samples("sweep-killed", write_killed) {
        let (_redis, id) = (redis(&home), id(&home));
        let dir = home.path("data/jobs/kvsweep").join(&id);
        let on_job = |words| haulyard(&home, &format!("{words} {id}"));
        let all = &mut ["job show", "job retry", "job cancel", "job rm"].map(on_job);
        assert_newer_is_refused(&dir.join("record"), b"HYJOBREC", all);
        let readers = &mut ["job retry", "sweep --job"].map(on_job);
        assert_newer_is_refused(&dir.join("checkpoint"), b"HYSWEEPC", readers);
        assert_newer_is_refused(&dir.join("results"), b"HYSWEEPF", readers);
        let mut piles = files_in(&dir);
        piles.retain(|path| path.to_string_lossy().contains("/pile-"));
        let keys = piles
            .iter()
            .max_by_key(|path| path.metadata().unwrap().len());
        assert_newer_is_refused(keys.unwrap(), b"HYSWEEPF", &mut readers[..1]);
    }
}
