//! Every type and size of value comes out as it is.

use std::fs;

use redis::Commands;
use serde_json::json;

use super::{Sweeper, found};
use crate::support::{
    RunExt,
    redis::{Faults, Redis, RedisProxy},
};

pub const EVERY_TYPE: [&str; 9] = [
    "string", "empty", "hash", "list", "set", "zset", "stream", "drained", "absent",
];

pub fn set_every_type(redis: &Redis) {
    for command in [
        "SET string 福建\"\t\\",
        "SET empty ",
        "HSET hash f 1 g ",
        "RPUSH list b a b",
        "SADD set 1 2",
        "ZADD zset 1.5 a -inf b 1e30 c",
        "XADD stream 1-1 f 1 f 2",
        "XADD stream 1-2 g 3",
        "XGROUP CREATE drained readers $ MKSTREAM",
    ] {
        redis.run(command);
    }
}

#[track_caller]
pub fn expect_every_type(sweeper: &Sweeper) {
    let results = sweeper.by_key();
    let scores = json!([{"member": "b", "score": "-inf"}, {"member": "a", "score": 1.5}, {"member": "c", "score": 1e30}]);
    let entries = json!([{"id": "1-1", "fields": [["f", "1"], ["f", "2"]]}, {"id": "1-2", "fields": [["g", "3"]]}]);
    let expected = [
        found("string", "string", json!("福建\"\t\\")),
        found("empty", "string", json!("")),
        found("hash", "hash", json!({"f": "1", "g": ""})),
        found("list", "list", json!(["b", "a", "b"])),
        found("set", "set", json!(["1", "2"])),
        found("zset", "zset", scores),
        found("stream", "stream", entries),
        found("drained", "stream", json!([])),
        json!({"key": "absent", "status": "missing"}),
    ];
    assert_eq!(EVERY_TYPE.map(|key| results[key].clone()), expected);
}

#[test]
fn every_type_is_read_from_redis_and_from_valkey() {
    for redis in [Redis::start(), Redis::valkey("")] {
        set_every_type(&redis);
        let sweeper = Sweeper::of(EVERY_TYPE);
        sweeper.sweep(&redis.url(), "");
        expect_every_type(&sweeper);
    }
}

#[test]
fn binary_keys_and_values_are_in_base64() {
    let (redis, sweeper) = (Redis::start(), Sweeper::numbered(0));
    let mut connection = redis.connect();
    let () = connection.set(b"\xff\0k", b"\xfe\r\n").unwrap();
    let () = connection.hset("hash", "f", b"\xff").unwrap();
    sweeper.sandbox.write("keys.txt", b"hash\n\xff\0k\n");
    sweeper.sweep(&redis.url(), "");
    let expected = [
        json!({"key_base64": "/wBr", "status": "found", "type": "string", "value_base64": "/g0K"}),
        json!({"key": "hash", "status": "found", "type": "hash", "value_base64": {"Zg==": "/w=="}}),
    ];
    assert_eq!(sweeper.results(), expected);

    sweeper.sweep(&redis.url(), "--format tsv");
    let tsv = fs::read(sweeper.sandbox.path("out")).unwrap();
    assert_eq!(
        tsv,
        b"\xff\0k\t\xfe\\r\\n\nhash\t{\"base64\":{\"Zg==\":\"/w==\"}}\n"
    );
}

#[test]
fn value_of_100_mb_is_whole_and_one_over_the_limit_fails_alone() {
    let (redis, sweeper) = (
        Redis::start(),
        Sweeper::of(["key:0", "big", "key:1", "hash", "key:2"]),
    );
    redis.fill(3);
    let letters = "a".repeat(100_000_000);
    let () = redis.connect().set("big", &letters).unwrap();
    redis.for_each(2000, "redis.call('HSET', 'hash', i, i)");
    // To TSV, whose escaping is the quickest in a debug build.
    sweeper.sweep(&redis.url(), "--format tsv");
    let out = sweeper.read("out");
    assert!(out.starts_with(&format!(
        "key:0\tvalue:0\nbig\t{letters}\nkey:1\tvalue:1\nkey:2\tvalue:2\nhash\t{{"
    )));

    sweeper
        .command(&redis.url(), "--max-value-size 10kB")
        .run()
        .fails(1, "2 of 5 keys failed");
    let results = sweeper.by_key();
    assert_eq!(
        [&results["big"]["reason"], &results["hash"]["reason"]],
        ["too_large"; 2]
    );
    assert_eq!(results["key:1"], found("key:1", "string", json!("value:1")));
}

#[test]
fn type_from_a_module_fails_and_is_named() {
    let (redis, sweeper) = (Redis::start(), Sweeper::of(["document"]));
    let faults = Faults {
        retyped: Some(("document", "ReJSON-RL")),
        ..Faults::default()
    };
    let proxy = RedisProxy::start(redis.port, 1, faults);
    sweeper
        .command(&proxy.url(), "")
        .run()
        .fails(1, "ReJSON-RL");
    assert_eq!(sweeper.results()[0]["reason"], "unknown_type");
}

#[test]
fn times_to_live_come_on_request() {
    let (redis, sweeper) = (
        Redis::start(),
        Sweeper::of(["lasting", "absent", "expiring", "list"]),
    );
    for command in [
        "SET lasting 1",
        "SET expiring 2 EX 1000",
        "RPUSH list 3",
        "EXPIRE list 2000",
    ] {
        redis.run(command);
    }
    let proxy = RedisProxy::start(
        redis.port,
        1,
        Faults {
            false_nils: 0.3,
            ..Faults::default()
        },
    );
    for url in [redis.url(), proxy.url()] {
        sweeper.sweep(&url, "--ttl");
        let results = sweeper.by_key();
        let ttl = |key: &str| results[key]["ttl_ms"].as_i64();
        assert_eq!((ttl("lasting"), ttl("absent")), (Some(-1), None));
        assert!((900_000..=1_000_000).contains(&ttl("expiring").unwrap()));
        assert!((1_900_000..=2_000_000).contains(&ttl("list").unwrap()));
    }
}
