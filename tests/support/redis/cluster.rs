//! A Redis Cluster of three primaries.

use std::ops::RangeInclusive;

use redis_protocol::redis_keyslot;

use super::{
    super::{free_port, wait_until},
    Redis,
};

const RANGES: [RangeInclusive<u16>; 3] = [0..=5460, 5461..=10922, 10923..=16383];

pub struct Cluster {
    pub nodes: Vec<Redis>,
}

impl Cluster {
    /// A node that is down stays a member for as long as a test lasts.
    pub fn start() -> Self {
        Self::of(Redis::with)
    }

    pub fn of(server: fn(&str) -> Redis) -> Self {
        let mut cluster = Self { nodes: Vec::new() };
        for (epoch, slots) in (1..).zip(RANGES) {
            let node = cluster.add(server, |node| {
                node.run(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}"));
                node.run(&format!(
                    "CLUSTER ADDSLOTSRANGE {} {}",
                    slots.start(),
                    slots.end()
                ));
            });
            cluster.nodes.push(node);
        }
        cluster.nodes.iter().for_each(wait_until_whole);
        cluster
    }

    /// Empties a node, and adds a synced replica of it that all nodes know as such.
    pub fn add_replica(&mut self, primary: usize) {
        let (replica, id) = (self.add(Redis::with, |_| ()), self.id(primary));
        wait_until_whole(&replica);
        replica.run(&format!("CLUSTER REPLICATE {id}"));
        replica.wait_until_synced();
        // A replica is listed only once it has applied something.
        self.nodes[primary].run("FLUSHALL");
        let port = format!("int({})", replica.port);
        for node in &self.nodes {
            wait_until("the replica to be known", || {
                format!("{:?}", node.ask::<redis::Value>("CLUSTER SLOTS")).contains(&port)
            });
        }
        self.nodes.push(replica);
    }

    fn add(&self, server: fn(&str) -> Redis, prepare: impl FnOnce(&Redis)) -> Redis {
        let bus = free_port();
        let node = server(&format!(
            "cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout 600000\ncluster-require-full-coverage no"
        ));
        prepare(&node);
        // Gossip would take seconds to introduce them.
        for known in &self.nodes {
            known.run(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", node.port));
        }
        node
    }

    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    /// The node that has this key, unless its slot was moved.
    pub fn home(key: &str) -> usize {
        RANGES
            .iter()
            .position(|slots| slots.contains(&redis_keyslot(key.as_bytes())))
            .unwrap()
    }

    /// Sets each key to its value.
    pub fn set_all(&self, pairs: impl IntoIterator<Item = (String, String)>) {
        let mut nodes: Vec<_> = self
            .nodes
            .iter()
            .map(|node| (node.connect(), redis::pipe()))
            .collect();
        for (key, value) in pairs {
            let (connection, pipe) = &mut nodes[Self::home(&key)];
            if pipe.set(key, value).len() == 10_000 {
                std::mem::take(pipe).exec(connection).unwrap();
            }
        }
        for (mut connection, pipe) in nodes.into_iter().filter(|(_, pipe)| !pipe.is_empty()) {
            pipe.exec(&mut connection).unwrap();
        }
    }

    /// Like [`Redis::fill`].
    pub fn fill(&self, count: usize) {
        self.set_all((0..count).map(|n| (format!("key:{n}"), format!("value:{n}"))));
    }

    /// Begins to migrate a slot, and moves up to `keys` of its keys.
    pub fn begin_migration(&self, slot: u16, from: usize, to: usize, keys: usize) {
        self.nodes[to].run(&format!(
            "CLUSTER SETSLOT {slot} IMPORTING {}",
            self.id(from)
        ));
        self.nodes[from].run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
        let keys: Vec<String> =
            self.nodes[from].ask(&format!("CLUSTER GETKEYSINSLOT {slot} {keys}"));
        if !keys.is_empty() {
            self.nodes[from].run(&format!(
                "MIGRATE 127.0.0.1 {}  0 60000 KEYS {}",
                self.nodes[to].port,
                keys.join(" ")
            ));
        }
    }

    pub fn migrate(&self, slot: u16, from: usize, to: usize) {
        self.begin_migration(slot, from, to, 1_000_000);
        for node in [to, from] {
            self.nodes[node].run(&format!("CLUSTER SETSLOT {slot} NODE {}", self.id(to)));
        }
    }

    /// Starts a node again from its last SAVE, and waits until it serves.
    pub fn restart(&mut self, node: usize) {
        self.nodes[node].restart();
        wait_until_whole(&self.nodes[node]);
    }

    fn id(&self, node: usize) -> String {
        self.nodes[node].ask("CLUSTER MYID")
    }
}

fn wait_until_whole(node: &Redis) {
    wait_until("the cluster to form", || {
        let info: String = redis::cmd("CLUSTER")
            .arg("INFO")
            .query(&mut node.connect())
            .unwrap_or_default();
        info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384")
    });
}
