//! A real cluster: routing, migrations, replicas, and a shard that is down.

use redis_protocol::redis_keyslot;

use super::{Sweeper, job_id, progress, total};
use crate::support::{
    RunExt,
    redis::{Cluster, Redis},
    wait_until,
};

fn scan(sweeper: &Sweeper, cluster: &Cluster, more: &str) -> std::process::Command {
    sweeper.haulyard(&format!(
        "sweep {} --match key:* --out out {more}",
        cluster.url()
    ))
}

#[test]
fn keys_go_straight_to_their_nodes_in_redis_and_in_valkey() {
    for cluster in [Cluster::start(), Cluster::of(Redis::valkey)] {
        let sweeper = Sweeper::numbered(21_000);
        cluster.fill(20_000);
        assert_eq!(total(&sweeper.sweep(&cluster.url(), ""), "errors"), 0);
        sweeper.expect(20_000, 21_000);
        for node in &cluster.nodes {
            assert_eq!(
                node.ask::<String>("INFO errorstats")
                    .matches("MOVED")
                    .count()
                    + node.calls("get") as usize,
                0
            );
        }
        scan(&sweeper, &cluster, "").run().ok();
        sweeper.expect(20_000, 20_000);
    }
}

#[test]
fn slots_migrate_during_a_sweep_and_during_a_scan() {
    let (cluster, sweeper) = (Cluster::start(), Sweeper::numbered(31_000));
    cluster.fill(30_000);
    let mut slots = 0..5000;
    for (mut command, asked) in [
        (sweeper.command(&cluster.url(), "--rate 20000"), 31_000),
        (scan(&sweeper, &cluster, "--rate 40000"), 30_000),
    ] {
        let calls = || cluster.nodes[0].calls("mget") + cluster.nodes[0].calls("scan");
        let (before, mut sweep) = (calls(), command.start());
        wait_until("the job to begin", || calls() > before);
        slots
            .by_ref()
            .take(150)
            .for_each(|slot| cluster.migrate(slot, 0, 1));
        sweep.wait().ok();
        sweeper.expect(30_000, asked);
    }
}

#[test]
fn slot_that_stays_half_migrated_is_read_from_both_nodes() {
    let (cluster, tag) = (Cluster::start(), "{b}");
    let names = |kind: &'static str| (0..20).map(move |n| format!("{tag}{kind}{n}"));
    let (from, slot) = (Cluster::home(tag), redis_keyslot(tag.as_bytes()));
    cluster.set_all(names("string").map(|key| (key.clone(), key)));
    names("list").for_each(|key| cluster.nodes[from].run(&format!("RPUSH {key} {key}")));
    cluster.begin_migration(slot, from, (from + 1) % 3, 25);

    let sweeper = Sweeper::of(names("string").chain(names("list")).chain(names("absent")));
    sweeper.sweep(&cluster.url(), "--ttl");
    let results = sweeper.by_key();
    names("string").for_each(|key| assert_eq!(results[&key]["value"], key));
    names("list").for_each(|key| assert_eq!(results[&key]["value"][0], key));
    names("absent").for_each(|key| assert_eq!(results[&key]["status"], "missing"));
    sweeper
        .haulyard(&format!("sweep {} --match * --out out", cluster.url()))
        .run()
        .ok();
    assert_eq!(sweeper.by_key().len(), 40);
}

#[test]
fn keys_of_a_shard_that_is_down_fail_and_a_retry_finishes_them() {
    let (mut cluster, sweeper) = (Cluster::start(), Sweeper::numbered(6300));
    cluster.fill(6000);
    cluster.nodes[1].run("SAVE");
    cluster.nodes[1].process.kill();

    scan(&sweeper, &cluster, "--max-rounds 2")
        .run()
        .fails(1, "cannot scan slots 5461-10922");
    assert!(!sweeper.sandbox.path("out").exists());
    let ran = sweeper
        .command(&cluster.url(), "--max-rounds 6")
        .run()
        .fails(1, "keys failed");
    let results = sweeper.by_key();
    assert_eq!(results.len(), 6300);
    for (key, result) in results {
        let exists = key[4..].parse::<u32>().unwrap() < 6000;
        let status = if Cluster::home(&key) == 1 {
            "failed"
        } else if exists {
            "found"
        } else {
            "missing"
        };
        assert_eq!(result["status"], status, "{key}");
    }

    cluster.restart(1);
    let (id, before) = (job_id(&ran), cluster.nodes[2].calls("mget"));
    assert_eq!(
        progress(
            &sweeper
                .haulyard(&format!("job retry {id} --json"))
                .run()
                .ok()
        )["failed"],
        0
    );
    assert_eq!(cluster.nodes[2].calls("mget"), before);
    sweeper
        .haulyard(&format!("sweep --job {id} --out out"))
        .run()
        .ok();
    sweeper.expect(6000, 6300);
}

#[test]
fn replica_is_read_on_request_and_after_it_takes_over() {
    let (mut cluster, sweeper) = (Cluster::start(), Sweeper::numbered(12_300));
    cluster.add_replica(0);
    cluster.fill(12_000);
    wait_until("the replica to catch up", || {
        cluster.nodes[3].ask::<u64>("DBSIZE") == cluster.nodes[0].ask::<u64>("DBSIZE")
    });
    sweeper.sweep(&cluster.url(), "--replicas");
    sweeper.expect(12_000, 12_300);
    assert_eq!(cluster.nodes[0].calls("mget"), 0);

    let mut sweep = sweeper.command(&cluster.url(), "--rate 10000").start();
    wait_until("the sweep to begin", || cluster.nodes[0].calls("mget") > 0);
    cluster.nodes[0].process.kill();
    cluster.nodes[3].run("CLUSTER FAILOVER TAKEOVER");
    sweep.wait().ok();
    sweeper.expect(12_000, 12_300);
}

#[test]
fn user_who_may_only_read_learns_the_slots_from_redirects() {
    let (cluster, sweeper) = (Cluster::start(), Sweeper::numbered(3100));
    cluster.fill(3000);
    cluster
        .nodes
        .iter()
        .for_each(|node| node.run("ACL SETUSER reader on >pw ~* +@read"));
    let url = cluster.url().replace("//", "//reader:pw@");
    sweeper.sweep(&url, "");
    sweeper.expect(3000, 3100);
    sweeper
        .haulyard(&format!("sweep {url} --match *"))
        .run()
        .fails(1, "refused CLUSTER SLOTS");
}
