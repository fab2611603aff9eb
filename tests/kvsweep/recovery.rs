//! Restarts, failovers and kill -9 lose and repeat nothing.

use std::{fs, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{Sweeper, job_id, progress, total};
use crate::support::{
    RunExt,
    disk::Disk,
    process::Signal,
    redis::{Faults, Recurring, Redis, RedisProxy},
    wait_until,
};

/// Loads slowly, and answers LOADING meanwhile.
const SLOW_LOAD: &str = "key-load-delay 10\nloading-process-events-interval-bytes 1024";

fn saved(settings: &str, keys: usize) -> Redis {
    let redis = Redis::with(settings);
    redis.fill(keys);
    redis.run("SAVE");
    redis
}

/// Only results that a checkpoint covers are printed, and the rate leaves time for one before the gate.
/// The first of them is then changed in Redis, so that a sweep which starts over gets it wrong.
fn kill_after_a_checkpoint(sweeper: &Sweeper, redis: &Redis, proxy: &RedisProxy, more: &str) {
    let words = format!("sweep {} --keys keys.txt --rate 30000 {more}", proxy.url());
    let mut sweep = sweeper.haulyard(&words).start();
    wait_until("a checkpoint", || sweep.stdout().contains('\n'));
    sweep.kill();
    let printed = sweep.stdout();
    redis.run(&format!(
        "SET {} changed",
        printed.split('"').nth(3).unwrap()
    ));
    proxy.move_gate(None);
}

#[test]
fn redis_restarts_in_mid_job() {
    let (mut redis, sweeper) = (saved(SLOW_LOAD, 20_000), Sweeper::numbered(21_000));
    let proxy = RedisProxy::gated(redis.port, 2500);
    let mut sweep = sweeper.command(&proxy.url(), "").start();
    proxy.wait_at_gate();
    redis.restart();
    proxy.move_gate(None);
    let ran = sweep.wait().ok();
    sweeper.expect(20_000, 21_000);
    assert!(total(&progress(&ran), "errors") > 0);
}

#[test]
fn sentinel_fails_over_in_mid_job() {
    // The primary cannot confirm an absent key, so the job cannot end before the failover.
    let mut primary = Redis::with("rename-command TYPE \"\"");
    let sweeper = Sweeper::numbered(21_000);
    primary.fill(20_000);
    let replica = Redis::replica_of(&primary);
    let sentinel = Redis::sentinel(&primary);
    wait_until("the Sentinel to know the replica", || {
        format!(
            "{:?}",
            sentinel.ask::<redis::Value>("SENTINEL replicas main")
        )
        .contains("\"ok\"")
    });
    // The first Sentinel in the URL is down.
    let url = format!(
        "redis+sentinel://127.0.0.1:{}/main?sentinel=127.0.0.1:{}",
        crate::support::free_port(),
        sentinel.port
    );

    sweeper.sweep(&url, "--replicas");
    sweeper.expect(20_000, 21_000);
    assert_eq!(primary.calls("mget"), 0);
    sweeper
        .command(&sentinel.url(), "")
        .run()
        .fails(2, "is a Sentinel");
    sweeper
        .command(&url.replace("main", "other"), "")
        .run()
        .fails(1, "");

    let before = replica.calls("type");
    let mut sweep = sweeper.command(&url, "--rate 15000").start();
    wait_until("the sweep to begin", || primary.calls("mget") > 10);
    primary.process.kill();
    sweep.wait().ok();
    sweeper.expect(20_000, 21_000);
    assert!(replica.calls("type") > before);
}

#[test]
fn killed_command_carries_on_where_it_was() {
    let (redis, sweeper) = (saved("", 30_000), Sweeper::numbered(30_500));
    let proxy = RedisProxy::gated(redis.port, 20_000);
    kill_after_a_checkpoint(&sweeper, &redis, &proxy, "");
    sweeper.sweep(&proxy.url(), "--rate 30000");
    sweeper.expect(30_000, 30_500);
    assert_eq!(sweeper.haulyard("job ls --json").run().json().len(), 1);
}

#[test]
fn interrupted_command_resumes_only_with_the_same_keys_and_without_fresh() {
    let (redis, sweeper) = (saved("", 6000), Sweeper::numbered(6000));
    let proxy = RedisProxy::gated(redis.port, 1000);
    let mut sweep = sweeper.command(&proxy.url(), "").start();
    proxy.wait_at_gate();
    sweep.signal(Signal::INT);
    let first = job_id(&sweep.wait().fails(1, "cancelled"));
    assert!(!sweeper.sandbox.path("out").exists());

    proxy.move_gate(None);
    let keys = sweeper.read("keys.txt");
    sweeper.sandbox.write("keys.txt", "key:0");
    assert_ne!(job_id(&sweeper.command(&proxy.url(), "").run().ok()), first);
    sweeper.sandbox.write("keys.txt", keys);
    assert_ne!(
        job_id(&sweeper.command(&proxy.url(), "--fresh").run().ok()),
        first
    );
    sweeper.expect(6000, 6000);
}

#[test]
fn scan_survives_kill_and_a_restart_of_redis() {
    let (mut redis, sweeper) = (saved("", 20_000), Sweeper::numbered(0));
    redis.run("SET other 1");
    // The rate makes each SCAN look at 250 keys.
    let proxy = RedisProxy::gated(redis.port, 20);
    let mut command = sweeper.haulyard(&format!(
        "sweep {} --match key:* --out out --rate 20000",
        proxy.url()
    ));
    let mut sweep = command.start();
    proxy.wait_at_gate();
    sweep.kill();
    proxy.move_gate(Some(35));
    let mut sweep = command.start();
    proxy.wait_at_gate();
    // A new process orders its keys anew, so the old cursor would skip some.
    redis.restart();
    proxy.move_gate(None);
    sweep.wait().ok();
    sweeper.expect(20_000, 20_000);
}

#[test]
fn command_follows_its_job_through_restarts_of_the_server() {
    let (redis, sweeper) = (saved("", 30_000), Sweeper::numbered(30_500));
    let mut server = sweeper.sandbox.serve(["kvsweep"]);
    let proxy = RedisProxy::gated(redis.port, 8000);
    let more = format!("--rate 30000 --server {}", server.address);
    let mut sweep = sweeper.command(&proxy.url(), &more).start();
    proxy.wait_at_gate();
    wait_until("the command to follow its job", || {
        server.metric(&["haulyard_calls_in_flight", "ReadResults"]) > 0.0
    });
    server.restart();
    proxy.move_gate(Some(20_000));
    proxy.wait_at_gate();
    server.stop();
    server.restart();
    proxy.move_gate(None);
    sweep.wait().ok();
    sweeper.expect(30_000, 30_500);
}

#[test]
fn chaos_gives_the_outcomes_of_a_calm_run() {
    const EXISTING: usize = 30_000;
    const ASKED: usize = 31_000;
    let seed = std::env::var("HAULYARD_CHAOS_SEED").map_or(2027, |seed| seed.parse().unwrap());
    let mut dice = StdRng::seed_from_u64(seed);
    let (mut redis, sweeper) = (saved(SLOW_LOAD, EXISTING), Sweeper::numbered(ASKED));
    let faults = Faults {
        false_nils: 0.3,
        resets: Recurring {
            every: dice.random_range(1500..3000),
            left: 12,
        },
        stalls: Recurring {
            every: dice.random_range(7000..12_000),
            left: 2,
        },
        stall: Duration::from_millis(1200),
        gate: Some(0),
        ..Faults::default()
    };
    let proxy = RedisProxy::start(redis.port, seed, faults);
    let mut command = sweeper.command(&proxy.url(), "--rate 30000 --timeout 800ms");

    let (mut sweep, restart_at) = (command.start(), dice.random_range(0..5));
    for step in 0..5 {
        let goal = proxy.state().values + dice.random_range(3000..6000);
        proxy.move_gate(Some(goal));
        proxy.wait_at_gate();
        if step == restart_at {
            redis.restart();
        } else {
            assert!(sweep.is_running());
            sweep.kill();
            sweep = command.start();
        }
    }
    proxy.move_gate(None);
    sweep.wait().ok();
    sweeper.expect(EXISTING, ASKED);
    assert_eq!(sweeper.haulyard("job ls --json").run().json().len(), 1);
    let faults = proxy.state().faults.clone();
    assert_eq!((faults.resets.left, faults.stalls.left), (0, 0));
}

#[test]
#[ignore = "needs root"]
fn power_cut_loses_no_key() {
    let (redis, sweeper, disk) = (saved("", 30_000), Sweeper::numbered(30_500), Disk::ext4(64));
    let proxy = RedisProxy::gated(redis.port, 20_000);
    let on = |disk: &Disk| format!("--data {}/data", disk.path().display());
    kill_after_a_checkpoint(&sweeper, &redis, &proxy, &on(&disk));
    let after = disk.after_power_cut();
    sweeper.sweep(&proxy.url(), &format!("--rate 30000 {}", on(&after)));
    sweeper.expect(30_000, 30_500);
}

#[test]
#[ignore = "needs root"]
fn full_disk_fails_the_job_and_a_retry_finishes_it() {
    let (redis, sweeper, disk) = (saved("", 60_000), Sweeper::numbered(60_000), Disk::tmpfs(8));
    let (ballast, data) = (
        disk.path().join("ballast"),
        format!("--data {}/data", disk.path().display()),
    );
    fs::write(&ballast, vec![1; 6 << 20]).unwrap();
    let id = job_id(&sweeper.command(&redis.url(), &data).run().fails(1, ""));
    assert!(!sweeper.sandbox.path("out").exists());
    fs::remove_file(ballast).unwrap();
    sweeper
        .haulyard(&format!("job retry {id} {data}"))
        .run()
        .ok();
    sweeper
        .haulyard(&format!("sweep --job {id} --out out {data}"))
        .run()
        .ok();
    sweeper.expect(60_000, 60_000);
}
