//! Finds the nodes to read, by asking the cluster or the Sentinels.

use std::{collections::HashMap, ops::RangeInclusive};

use redis::{Value, cmd, from_redis_value_ref};

use super::{NodeId, SLOTS, Shard, Source, address::Endpoint, greeting::broken};
use crate::base::{Fault, Reason};

/// A primary, then its replicas.
type Copies = Vec<Endpoint>;

impl Source {
    /// Learns who serves what now. Nothing may be in flight. After an error the old knowledge stands.
    pub async fn refresh(&mut self) -> Result<(), Fault> {
        if let Some(name) = self.address.monitored.clone() {
            let copies = self.ask_sentinels(&name).await?;
            self.main = self.choose(copies).await;
        }
        if !self.is_cluster() && self.session(self.main).await?.is_cluster {
            self.become_cluster();
        }
        if self.is_cluster() {
            self.map_slots().await?;
        }

        self.serving = self.owners.iter().flatten().copied().collect();
        if self.serving.is_empty() || self.owners.contains(&None) {
            self.serving.push(self.main);
        }
        self.serving.sort_unstable();
        self.serving.dedup();
        for id in 0..self.nodes.len() {
            let mut controls = std::mem::take(&mut self.nodes[id].controls);
            let strays = controls.hand_over(|key| self.owner(self.slot(key)) == id);
            self.nodes[id].controls = controls;
            strays.iter().for_each(|key| self.offer_control(key));
        }
        Ok(())
    }

    /// Every node's share, as of the last refresh.
    pub fn shards(&self) -> Result<Vec<Shard>, Fault> {
        if let Some(fault) = &self.unmapped {
            return Err(fault.clone());
        }
        if !self.is_cluster() {
            return Ok(vec![Shard {
                node: Some(self.main),
                slots: String::new(),
            }]);
        }
        let (mut shards, mut first) = (Vec::<Shard>::new(), 0);
        for stretch in self.owners.chunk_by(PartialEq::eq) {
            let (node, last) = (stretch[0], first + stretch.len() - 1);
            let slots = if first == last {
                first.to_string()
            } else {
                format!("{first}-{last}")
            };
            match shards.iter_mut().find(|shard| shard.node == node) {
                Some(shard) => shard.slots += &format!(", {slots}"),
                None => shards.push(Shard { node, slots }),
            }
            first = last + 1;
        }
        Ok(shards)
    }

    async fn map_slots(&mut self) -> Result<(), Fault> {
        let mut candidates = Vec::from_iter(0..self.nodes.len());
        candidates.sort_by_key(|&id| {
            (
                self.nodes[id].session.is_none(),
                self.nodes[id].trouble.is_some(),
            )
        });
        let mut failure = None;
        for id in candidates {
            let reply = match self.query(id, cmd("CLUSTER").arg("SLOTS")).await {
                Ok(reply) => reply,
                Err(fault) => {
                    failure.get_or_insert(fault);
                    continue;
                }
            };
            let teller = self.nodes[id].endpoint.clone();
            let Some(ranges) = parse_slots(&reply, &teller) else {
                let fault = self.greeter.refusal(&teller, "CLUSTER SLOTS", &reply);
                if fault.is_transient() {
                    failure.get_or_insert(fault);
                    continue;
                }
                self.unmapped = Some(fault);
                return Ok(());
            };
            (self.main, self.unmapped) = (id, None);
            self.owners.fill(None);
            let mut chosen: HashMap<NodeId, NodeId> = HashMap::new();
            for (slots, copies) in ranges {
                let primary = self.node_at(copies[0].clone());
                let node = match chosen.get(&primary) {
                    Some(node) => *node,
                    None => self.choose(copies).await,
                };
                chosen.insert(primary, node);
                self.owners[slots].fill(Some(node));
            }
            return Ok(());
        }
        Err(failure.expect("the seed is always a candidate"))
    }

    /// The primary, unless replicas are wanted and one is synced. All are remembered, as nodes to ask
    /// for the slots should the others fail.
    async fn choose(&mut self, copies: Copies) -> NodeId {
        let ids: Vec<_> = copies
            .into_iter()
            .map(|endpoint| self.node_at(endpoint))
            .collect();
        let replicas = if self.replicas { &ids[1..] } else { &[] };
        for &id in replicas {
            let Ok(session) = self.session(id).await else {
                continue;
            };
            match session.doubt().await {
                Ok(None) => return id,
                Ok(Some(_)) => {}
                Err(why) => drop(self.nodes[id].disconnect(&why)),
            }
        }
        ids[0]
    }

    async fn ask_sentinels(&mut self, name: &str) -> Result<Copies, Fault> {
        let mut failure = None;
        for _ in 0..self.address.endpoints.len() {
            match self.ask_sentinel(&self.address.endpoints[0], name).await {
                Ok(copies) => return Ok(copies),
                Err(fault) => failure = failure.or(Some(fault)),
            }
            // The one that answers is asked first next time.
            self.address.endpoints.rotate_left(1);
        }
        Err(failure.expect("a URL names at least one Sentinel"))
    }

    async fn ask_sentinel(&self, sentinel: &Endpoint, name: &str) -> Result<Copies, Fault> {
        let mut link = self.greeter.open_sentinel(sentinel).await?;
        let mut ask = async |question: &str| {
            link.query(cmd("SENTINEL").arg(question).arg(name))
                .await
                .map_err(|why| broken(sentinel, &why))
        };
        let reply = ask("get-master-addr-by-name").await?;
        if reply == Value::Nil {
            let message = format!("the Sentinel at {sentinel} knows no primary called {name:?}");
            return Err(Fault::new(Reason::RemoteNotFound, message));
        }
        let (host, port) = from_redis_value_ref(&reply)
            .map_err(|_| self.greeter.refusal(sentinel, "SENTINEL", &reply))?;
        let mut copies = vec![Endpoint::Tcp(host, port)];
        if self.replicas {
            let replicas: Vec<HashMap<String, String>> =
                from_redis_value_ref(&ask("replicas").await?).unwrap_or_default();
            let up = replicas
                .iter()
                .filter(|replica| replica.get("flags").is_some_and(|flags| flags == "slave"));
            copies.extend(up.filter_map(|replica| {
                Some(Endpoint::Tcp(
                    replica.get("ip")?.clone(),
                    replica.get("port")?.parse().ok()?,
                ))
            }));
        }
        Ok(copies)
    }
}

/// Each range is its first slot, its last, and then for each copy a host, a port and more.
fn parse_slots(reply: &Value, teller: &Endpoint) -> Option<Vec<(RangeInclusive<usize>, Copies)>> {
    let Value::Array(ranges) = reply else {
        return None;
    };
    let endpoint = |copy: &Value| {
        let [host, port, ..] = copy.as_sequence()? else {
            return None;
        };
        let host: Option<String> = from_redis_value_ref(host).ok()?;
        Some(
            Endpoint::Tcp(host.unwrap_or_default(), from_redis_value_ref(port).ok()?)
                .told_by(teller),
        )
    };
    let range = |range: &Value| {
        let [first, last, copies @ ..] = range.as_sequence()? else {
            return None;
        };
        let (first, last): (usize, usize) = (
            from_redis_value_ref(first).ok()?,
            from_redis_value_ref(last).ok()?,
        );
        let copies: Copies = copies.iter().map(endpoint).collect::<Option<_>>()?;
        (first <= last && last < SLOTS && !copies.is_empty()).then_some((first..=last, copies))
    };
    ranges.iter().map(range).collect()
}
