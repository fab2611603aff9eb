//! A source that lies, resets and stalls gives the outcomes of a calm one.

use std::time::Duration;

use super::{
    Sweeper, progress, total,
    values::{EVERY_TYPE, expect_every_type, set_every_type},
};
use crate::support::{
    RunExt, free_port,
    redis::{Faults, Recurring, Redis, RedisProxy},
};

fn behind(faults: Faults, keys: usize) -> (Redis, RedisProxy) {
    let redis = Redis::start();
    redis.fill(keys);
    let proxy = RedisProxy::start(redis.port, 7, faults);
    (redis, proxy)
}

#[test]
fn healthy_server_is_asked_again_only_for_absent_keys_and_only_a_few_times() {
    let (redis, sweeper) = (Redis::start(), Sweeper::numbered(40_000));
    redis.fill(20_000);
    let progress = sweeper.sweep(&redis.url(), "");
    sweeper.expect(20_000, 40_000);
    let rounds = progress["rounds"].as_array().unwrap();
    assert_eq!(
        [
            &rounds[0]["asked"],
            &rounds[0]["found"],
            &rounds[0]["open"],
            &rounds[1]["asked"]
        ],
        [40_000, 20_000, 20_000, 20_000]
    );
    assert!((4..=5).contains(&rounds.len()), "{progress}");
    assert_eq!(
        redis.calls("type"),
        total(&progress, "asked") - 40_000 + total(&progress, "controls")
    );
}

#[test]
fn absent_keys_end_even_on_an_empty_server() {
    let (redis, sweeper) = (Redis::start(), Sweeper::numbered(100));
    let progress = sweeper.sweep(&redis.url(), "");
    sweeper.expect(0, 100);
    // One MGET, then 27 nils at even odds, as 100 / 2^27 is below one in a million.
    assert_eq!(progress["rounds"].as_array().unwrap().len(), 28);
}

#[test]
fn false_nils_never_make_a_key_missing() {
    for false_nils in [0.002, 0.3, 0.5] {
        let (_redis, proxy) = behind(
            Faults {
                false_nils,
                ..Faults::default()
            },
            10_000,
        );
        let sweeper = Sweeper::numbered(11_000);
        let progress = sweeper.sweep(&proxy.url(), "");
        sweeper.expect(10_000, 11_000);
        let measured = total(&progress, "false_nils") as f64 / total(&progress, "controls") as f64;
        assert!((measured - false_nils).abs() < 0.05, "{measured}");
    }
}

#[test]
fn false_nils_never_empty_or_hide_a_structure() {
    let (redis, sweeper) = (Redis::start(), Sweeper::of(EVERY_TYPE));
    set_every_type(&redis);
    for seed in 0..8 {
        let proxy = RedisProxy::start(
            redis.port,
            seed,
            Faults {
                false_nils: 0.3,
                ..Faults::default()
            },
        );
        sweeper.sweep(&proxy.url(), "");
        expect_every_type(&sweeper);
        let reads = "CLIENT NO-TOUCH,GET,HGETALL,INFO,LRANGE,MGET,PING,SCAN,SMEMBERS,TYPE,XINFO STREAM,XRANGE,ZRANGE";
        assert!(
            proxy
                .state()
                .commands
                .iter()
                .all(|command| reads.split(',').any(|read| read == command))
        );
        assert!(proxy.state().commands.contains("CLIENT NO-TOUCH"));
    }
}

#[test]
fn source_that_goes_blank_is_not_believed() {
    let (_redis, proxy) = behind(Faults::default(), 4000);
    let sweeper = Sweeper::numbered(4000);
    proxy.move_gate(Some(3000));
    let mut sweep = sweeper.command(&proxy.url(), "").start();
    proxy.wait_at_gate();
    proxy.state().faults.false_nils = 1.0;
    proxy.move_gate(None);
    sweeper.wait_for_job(|progress| progress["rounds"].as_array().unwrap().len() > 4);
    proxy.state().faults.false_nils = 0.0;
    sweep.wait().ok();
    sweeper.expect(4000, 4000);
}

#[test]
fn proxy_that_is_blank_for_its_first_seconds_is_not_believed() {
    let refused = &["INFO", "SCAN", "CLUSTER", "HELLO", "CLIENT"];
    let (_redis, proxy) = behind(
        Faults {
            false_nils: 1.0,
            refused,
            ..Faults::default()
        },
        4,
    );
    let sweeper = Sweeper::numbered(4);
    let mut sweep = sweeper.command(&proxy.url(), "").start();
    // The length of the fault, not a wait for anything.
    std::thread::sleep(std::time::Duration::from_secs(2));
    proxy.state().faults.false_nils = 0.0;
    sweep.wait().ok();
    sweeper.expect(4, 4);
}

#[test]
fn ten_resets_in_mid_reply_pair_no_key_with_another_value() {
    let (_redis, proxy) = behind(
        Faults {
            resets: Recurring {
                every: 2500,
                left: 10,
            },
            ..Faults::default()
        },
        30_000,
    );
    let sweeper = Sweeper::numbered(30_100);
    let progress = sweeper.sweep(&proxy.url(), "");
    sweeper.expect(30_000, 30_100);
    assert_eq!(proxy.state().faults.resets.left, 0);
    assert!(total(&progress, "errors") >= 10);
}

#[test]
fn reply_that_comes_after_its_time_out_is_not_taken_for_the_next() {
    let stalls = Recurring {
        every: 2000,
        left: 2,
    };
    let (_redis, proxy) = behind(
        Faults {
            stalls,
            stall: Duration::from_millis(1500),
            ..Faults::default()
        },
        10_000,
    );
    let sweeper = Sweeper::numbered(10_000);
    let progress = sweeper.sweep(&proxy.url(), "--timeout 700ms");
    sweeper.expect(10_000, 10_000);
    assert!(
        progress["last_error"]
            .as_str()
            .unwrap()
            .contains("did not answer within 700ms")
    );
}

#[test]
fn key_whose_reply_always_breaks_the_connection_takes_no_others_with_it() {
    let (_redis, proxy) = behind(
        Faults {
            poison: Some("key:20"),
            ..Faults::default()
        },
        1000,
    );
    let sweeper = Sweeper::numbered(1000);
    let ran = sweeper
        .command(&proxy.url(), "--max-rounds 10")
        .run()
        .fails(1, "1 of 1000 keys failed");
    assert_eq!(progress(&ran)["found"], 999);
    assert_eq!(sweeper.by_key()["key:20"]["reason"], "unanswered");
}

#[test]
fn replica_that_has_not_synced_is_never_believed_until_it_has() {
    let (primary, sweeper) = (Redis::start(), Sweeper::numbered(1100));
    primary.fill(1000);
    let replica = Redis::with(&format!("replicaof 127.0.0.1 {}", free_port()));
    sweeper
        .command(&replica.url(), "--max-rounds 3")
        .run()
        .fails(1, "replica that has not synced");
    assert!(
        sweeper
            .results()
            .iter()
            .all(|result| result["reason"] == "unconfirmed")
    );

    let mut sweep = sweeper.command(&replica.url(), "").start();
    sweeper.wait_for_job(|progress| progress["rounds"].as_array().unwrap().len() > 3);
    replica.run(&format!("REPLICAOF 127.0.0.1 {}", primary.port));
    sweep.wait().ok();
    sweeper.expect(1000, 1100);
}

#[test]
fn proxy_that_refuses_all_but_reads_is_swept() {
    let refused = &["INFO", "HELLO", "CLUSTER", "CLIENT", "PING", "SCAN", "MGET"];
    let (_redis, proxy) = behind(
        Faults {
            refused,
            false_nils: 0.1,
            ..Faults::default()
        },
        1000,
    );
    let sweeper = Sweeper::numbered(1100);
    sweeper.sweep(&proxy.url(), "");
    sweeper.expect(1000, 1100);
}

#[test]
fn scan_keeps_its_place_through_resets() {
    let (_redis, proxy) = behind(
        Faults {
            resets: Recurring { every: 4, left: 9 },
            ..Faults::default()
        },
        20_000,
    );
    let sweeper = Sweeper::numbered(0);
    sweeper
        .haulyard(&format!(
            "sweep {} --match key:* --out out --max-rounds 4",
            proxy.url()
        ))
        .run()
        .ok();
    sweeper.expect(20_000, 20_000);
    assert_eq!(proxy.state().faults.resets.left, 0);
}
