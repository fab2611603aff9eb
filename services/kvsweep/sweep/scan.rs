//! Lists the keys that match a pattern, on every shard.
//!
//! SCAN promises each key that stays on one process from the first call to the last. So a node is scanned
//! again if its process or its slots change, and once more, after all others, if keys are moving to it.

use redis::{Cmd, Value, cmd};

use super::{FIRST_WAIT, LONGEST_WAIT, Sweep};
use crate::{
    base::{Fault, Reason, backoff::Backoff},
    kvsweep::{
        source::{NodeId, Shard, link::Broken},
        store::{checkpoint::NodeScan, queue::State, spool::too_many},
    },
    proto::kvsweep::v1::Phase,
};

/// How many keys one SCAN looks at: more across a long round trip, where Redis rests between them.
const FEWEST_PER_SCAN: usize = 500;
const MOST_PER_SCAN: usize = 10_000;
/// Rescans of shards that keep changing, for each allowed round.
const WAVES_PER_ROUND: u32 = 4;
/// Stands for the run id of a node that does not tell it.
const UNNAMED: &str = "(unnamed)";

/// A shard as it is now.
struct Target {
    node: NodeId,
    generation: u64,
    slots: String,
    identity: String,
    is_importing: bool,
}

/// The next cursor and the keys in a reply to SCAN.
pub fn page(reply: Value) -> Option<(u64, Vec<Vec<u8>>)> {
    let [cursor, Value::Array(keys)] = <[Value; 2]>::try_from(reply.into_sequence().ok()?).ok()?
    else {
        return None;
    };
    let keys = keys.into_iter().map(|key| {
        if let Value::BulkString(key) = key {
            Some(key)
        } else {
            None
        }
    });
    Some((
        redis::from_redis_value(cursor).ok()?,
        keys.collect::<Option<_>>()?,
    ))
}

impl Sweep {
    pub(super) async fn scan(&mut self) -> Result<(), Fault> {
        self.ledger.state.progress.set_phase(Phase::Scanning);
        let (mut backoff, mut failures, mut waves) = (Backoff::new(FIRST_WAIT, LONGEST_WAIT), 0, 0);
        loop {
            let seen = self.ledger.state.deferred.keys;
            match self.wave().await? {
                Ok(None) => break,
                Ok(Some(changed)) if waves >= WAVES_PER_ROUND * self.settings.max_rounds => {
                    return Err(unscannable(
                        &changed,
                        Fault::new(Reason::RemoteError, "it kept changing during the scan"),
                    ));
                }
                Ok(Some(_)) => waves += 1,
                Err(fault) => {
                    // A scan that keeps its place gets on in spite of resets.
                    let has_advanced =
                        self.ledger.state.deferred.keys > seen && self.can_keep_cursors();
                    if has_advanced {
                        failures = 0;
                        backoff.reset();
                    }
                    failures += 1;
                    if !fault.is_transient() || failures >= self.settings.max_rounds {
                        return Err(fault);
                    }
                    self.note(&fault.message);
                    self.save().await?;
                    backoff.wait().await;
                }
            }
        }
        self.save().await?;
        self.ledger.end_scan(&self.stop)?;
        self.save().await
    }

    /// Scans what is not scanned yet, and returns the slots of one such shard. `None` if there was none.
    /// The outer error is the disk's, and the inner one Redis's.
    async fn wave(&mut self) -> Result<Result<Option<String>, Fault>, Fault> {
        let mut targets = match self.targets().await {
            Ok(targets) => targets,
            Err(fault) => return Ok(Err(fault)),
        };
        let scans = &mut self.ledger.state.scans;
        let known = |target: &Target| {
            scans
                .iter()
                .find(|scan| scan.identity == target.identity)
                .cloned()
        };
        let new = |target: &Target| NodeScan {
            identity: target.identity.clone(),
            ..NodeScan::default()
        };
        *scans = targets
            .iter()
            .map(|target| known(target).unwrap_or_else(|| new(target)))
            .collect();
        if scans.iter().any(|scan| !scan.done && !scan.came_last) {
            scans.iter_mut().for_each(|scan| scan.came_last = false);
        } else if let Some(index) =
            (0..targets.len()).find(|&index| targets[index].is_importing && !scans[index].came_last)
        {
            scans[index] = NodeScan {
                came_last: true,
                ..new(&targets[index])
            };
        }

        let mut active: Vec<_> = targets
            .drain(..)
            .enumerate()
            .filter(|(index, _)| !scans[*index].done)
            .collect();
        let Some(slots) = active.first().map(|(_, target)| target.slots.clone()) else {
            return Ok(Ok(None));
        };
        let mut failure = None;
        while !active.is_empty() {
            let per_millisecond = self.source.round_trip().as_micros() as usize;
            let mut count = per_millisecond.clamp(FEWEST_PER_SCAN, MOST_PER_SCAN);
            if let Some(pace) = &self.pace {
                count = self.window.largest_batch();
                pace.admit((count * active.len()) as u64).await;
            }
            for (index, target) in &active {
                let command = self.scan_command(self.ledger.state.scans[*index].cursor, count);
                if let Some(session) = &mut self.source.nodes[target.node].session {
                    session.link.put(&command);
                    session.link.send().await;
                }
            }
            for (index, target) in std::mem::take(&mut active) {
                match self.next_page(&target).await {
                    Ok((cursor, keys)) => {
                        keys.iter()
                            .try_for_each(|key| self.ledger.defer(key, State::default()))?;
                        let scan = &mut self.ledger.state.scans[index];
                        (scan.cursor, scan.done) = (cursor, cursor == 0);
                        active.extend((cursor != 0).then_some((index, target)));
                    }
                    Err(fault) => failure = failure.or(Some(unscannable(&target.slots, fault))),
                }
            }
            self.ledger.state.progress.keys = self.ledger.state.deferred.keys;
            if self.ledger.state.progress.keys > self.settings.most_keys {
                return Err(too_many(self.settings.most_keys));
            }
            self.save_if_due().await?;
        }
        Ok(failure.map_or(Ok(Some(slots)), Err))
    }

    fn scan_command(&self, cursor: u64, count: usize) -> Cmd {
        cmd("SCAN")
            .arg(cursor)
            .arg("MATCH")
            .arg(self.settings.pattern.as_deref())
            .arg("COUNT")
            .arg(count)
            .clone()
    }

    async fn next_page(&mut self, target: &Target) -> Result<(u64, Vec<Vec<u8>>), Fault> {
        let node = &mut self.source.nodes[target.node];
        let session = node
            .session
            .as_mut()
            .filter(|_| node.generation == target.generation);
        let reply = match session {
            Some(session) => session.link.value().await,
            None => Err(Broken::Closed),
        };
        match reply.map_err(|why| node.disconnect(&why))? {
            error @ Value::ServerError(_) => {
                Err(self.source.greeter.refusal(&node.endpoint, "SCAN", &error))
            }
            reply => page(reply).ok_or_else(|| node.disconnect(&Broken::Garbled)),
        }
    }

    fn can_keep_cursors(&self) -> bool {
        !self
            .ledger
            .state
            .scans
            .iter()
            .any(|scan| scan.identity.contains(UNNAMED))
    }

    async fn targets(&mut self) -> Result<Vec<Target>, Fault> {
        self.source.wake_nodes();
        self.source.refresh().await?;
        let mut targets = Vec::new();
        for shard in self.source.shards()? {
            targets.push(
                self.target(&shard)
                    .await
                    .map_err(|fault| unscannable(&shard.slots, fault))?,
            );
        }
        Ok(targets)
    }

    async fn target(&mut self, shard: &Shard) -> Result<Target, Fault> {
        let id = shard
            .node
            .ok_or_else(|| Fault::new(Reason::RemoteUnreachable, "no node serves them"))?;
        let (mut epoch, mut is_importing) = (String::new(), false);
        if self.source.is_cluster() {
            // A node lists the slots that it is importing as `[slot-<-source]`. Without that list, it may be.
            let nodes: String =
                redis::from_redis_value(self.source.query(id, cmd("CLUSTER").arg("NODES")).await?)
                    .unwrap_or_default();
            let myself = nodes.lines().find(|line| line.contains("myself"));
            is_importing = myself.is_none_or(|line| line.contains("-<-") || line.contains("slave"));
            epoch = myself
                .and_then(|line| line.split(' ').nth(6))
                .unwrap_or_default()
                .into();
        }
        let session = self.source.session(id).await?;
        let (run_id, is_proxy) = (session.run_id.clone(), session.check.is_none());
        let doubt = session.doubt().await;
        let node = &mut self.source.nodes[id];
        if let Some(doubt) = doubt.map_err(|why| node.disconnect(&why))? {
            return Err(Fault::new(
                Reason::RemoteUnreachable,
                format!("Redis at {} {doubt}", node.endpoint),
            ));
        }
        if is_proxy {
            self.source.expect_scan(id).await?;
        }
        // Without a run id, any new connection may lead to a new process.
        let node = &self.source.nodes[id];
        let process = run_id
            .unwrap_or_else(|| format!("{UNNAMED} {} {}", self.source.nonce, node.generation));
        let identity = format!("{} {process} {epoch} {}", node.endpoint, shard.slots);
        Ok(Target {
            node: id,
            generation: node.generation,
            slots: shard.slots.clone(),
            identity,
            is_importing,
        })
    }
}

fn unscannable(slots: &str, fault: Fault) -> Fault {
    let what = if slots.is_empty() {
        "for keys".into()
    } else {
        format!("slots {slots}")
    };
    Fault::new(
        fault.reason,
        format!("cannot scan {what}: {}", fault.message),
    )
}
