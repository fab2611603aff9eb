//! The Redis that a job reads: its nodes, a connection to each, and which node has which key.

pub mod address;
mod discovery;
pub mod greeting;
pub mod link;

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use bytes::Bytes;
use redis_protocol::redis_keyslot;

use self::{
    address::{Address, Endpoint},
    greeting::{Greeter, HANG_UPS, HangUps, Session},
    link::Broken,
};
use super::{controls::Controls, store::queue::SLOTS};
use crate::base::{Fault, Reason};

/// So many connections in a row that break before a batch is answered count as one that cannot be made.
const BREAKS: u32 = 3;
const SHORTEST_REST: Duration = Duration::from_millis(100);
/// A node that is down is left alone for so many times as long as it kept the others waiting.
const REST_FACTOR: u32 = 10;

/// An index into [`Source::nodes`], which only grows.
pub type NodeId = usize;

pub struct Node {
    pub endpoint: Endpoint,
    pub session: Option<Session>,
    /// Counts dropped sessions, so that what was sent on one is never awaited on the next.
    pub generation: u64,
    pub controls: Controls,
    /// Why it last failed.
    pub trouble: Option<Fault>,
    resting_until: Option<Instant>,
    breaks: u32,
    hang_ups: HangUps,
}

impl Node {
    /// Drops the session, and returns why.
    pub fn disconnect(&mut self, why: &Broken) -> Fault {
        self.session = None;
        self.generation += 1;
        self.breaks += 1;
        if self.breaks >= BREAKS {
            self.rest(if let Broken::Silent(time) = why {
                *time
            } else {
                Duration::ZERO
            });
        }
        self.trouble
            .insert(greeting::broken(&self.endpoint, why))
            .clone()
    }

    pub fn has_answered(&mut self) {
        self.breaks = 0;
    }

    fn rest(&mut self, wasted: Duration) {
        self.resting_until = Some(Instant::now() + SHORTEST_REST.max(wasted * REST_FACTOR));
    }
}

/// One node's share of the keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shard {
    /// `None` if no node serves these slots.
    pub node: Option<NodeId>,
    /// As in `0-5460, 7000`. Empty outside a cluster.
    pub slots: String,
}

pub struct Source {
    pub greeter: Greeter,
    pub nodes: Vec<Node>,
    /// Tells this run's connections from those of any other.
    pub nonce: u64,
    address: Address,
    replicas: bool,
    /// The node to read outside a cluster, or for a slot whose owner is unknown.
    main: NodeId,
    /// For each slot, the node to read. Empty outside a cluster.
    owners: Vec<Option<NodeId>>,
    /// Where the keys that have left a migrating slot went.
    importers: HashMap<u16, NodeId>,
    /// The nodes that were being read at the last refresh.
    serving: Vec<NodeId>,
    /// Why the slots are known only as far as redirects have shown them.
    unmapped: Option<Fault>,
}

impl Source {
    pub fn new(greeter: Greeter, address: Address, replicas: bool) -> Self {
        let seed = address.endpoints[0].clone();
        let mut source = Self {
            greeter,
            nodes: Vec::new(),
            nonce: rand::random(),
            address,
            replicas,
            main: 0,
            owners: Vec::new(),
            importers: HashMap::new(),
            serving: vec![0],
            unmapped: None,
        };
        source.node_at(seed);
        source
    }

    pub fn is_cluster(&self) -> bool {
        !self.owners.is_empty()
    }

    pub fn become_cluster(&mut self) {
        self.owners.resize(SLOTS, None);
    }

    pub fn serving(&self) -> &[NodeId] {
        &self.serving
    }

    /// A key's slot, which is 0 outside a cluster.
    pub fn slot(&self, key: &[u8]) -> u16 {
        if self.is_cluster() {
            redis_keyslot(key)
        } else {
            0
        }
    }

    #[inline]
    pub fn owner(&self, slot: u16) -> NodeId {
        self.owners
            .get(usize::from(slot))
            .copied()
            .flatten()
            .unwrap_or(self.main)
    }

    pub fn importer(&self, slot: u16) -> Option<NodeId> {
        self.importers.get(&slot).copied()
    }

    /// Learns from a MOVED, or from an ASK, which holds only while the slot migrates.
    pub fn redirect(&mut self, teller: NodeId, slot: u16, target: Endpoint, moved: bool) {
        self.become_cluster();
        let target = self.node_at(target.told_by(&self.nodes[teller].endpoint));
        if moved {
            self.owners[usize::from(slot)] = Some(target);
        } else {
            self.importers.insert(slot, target);
        }
    }

    /// The node's session, opened if need be. A node that is down says so at once for a while.
    pub async fn session(&mut self, id: NodeId) -> Result<&mut Session, Fault> {
        let node = &mut self.nodes[id];
        let session = match (node.session.take(), &node.trouble) {
            (Some(session), _) => session,
            (None, Some(trouble))
                if node
                    .resting_until
                    .is_some_and(|until| Instant::now() < until) =>
            {
                return Err(trouble.clone());
            }
            (None, _) => {
                let began = Instant::now();
                self.greeter
                    .open(&node.endpoint, &mut node.hang_ups)
                    .await
                    .inspect_err(|fault| {
                        node.trouble = Some(fault.clone());
                        node.rest(began.elapsed());
                    })?
            }
        };
        Ok(node.session.insert(session))
    }

    /// Asks a node that has nothing in flight. A connection that had been idle gets a second try.
    pub async fn query(&mut self, id: NodeId, command: &redis::Cmd) -> Result<redis::Value, Fault> {
        let mut was_idle = self.nodes[id].session.is_some();
        loop {
            let why = match self.session(id).await?.link.query(command).await {
                Ok(reply) => return Ok(reply),
                Err(why) => why,
            };
            let fault = self.nodes[id].disconnect(&why);
            if matches!(why, Broken::Silent(_)) || !std::mem::take(&mut was_idle) {
                return Err(fault);
            }
        }
    }

    /// Fails for a proxy that hangs up on SCAN every time.
    pub async fn expect_scan(&mut self, id: NodeId) -> Result<(), Fault> {
        for _ in 0..HANG_UPS {
            match self
                .session(id)
                .await?
                .link
                .query(redis::cmd("SCAN").arg(0))
                .await
            {
                Ok(_) => return Ok(()),
                Err(why @ Broken::Silent(_)) => return Err(self.nodes[id].disconnect(&why)),
                Err(why) => drop(self.nodes[id].disconnect(&why)),
            }
            self.wake_nodes();
        }
        let message = format!(
            "{} hangs up on SCAN, as some proxies do; give the keys in a file",
            self.nodes[id].endpoint
        );
        Err(Fault::new(Reason::RemoteError, message))
    }

    /// The longest round trip to any node.
    pub fn round_trip(&self) -> Duration {
        let sessions = self.nodes.iter().filter_map(|node| node.session.as_ref());
        sessions
            .map(|session| session.link.round_trip)
            .max()
            .unwrap_or_default()
    }

    /// Makes a key that exists a control of the node that has it.
    pub fn offer_control(&mut self, key: &[u8]) {
        let owner = self.owner(self.slot(key));
        self.nodes[owner].controls.offer(key);
    }

    pub fn controls(&self) -> Vec<Bytes> {
        self.nodes
            .iter()
            .flat_map(|node| node.controls.keys())
            .collect()
    }

    /// Gives the nodes that rest another chance.
    pub fn wake_nodes(&mut self) {
        for node in &mut self.nodes {
            (node.resting_until, node.breaks) = (None, 0);
        }
    }

    fn node_at(&mut self, endpoint: Endpoint) -> NodeId {
        self.nodes
            .iter()
            .position(|node| node.endpoint == endpoint)
            .unwrap_or_else(|| {
                self.nodes.push(Node {
                    endpoint,
                    session: None,
                    generation: 0,
                    controls: Controls::default(),
                    trouble: None,
                    resting_until: None,
                    breaks: 0,
                    hang_ups: HangUps::default(),
                });
                self.nodes.len() - 1
            })
    }
}
