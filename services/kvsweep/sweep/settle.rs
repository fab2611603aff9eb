//! Where a key goes that has not come back with a value: to another pass, to the next round, or to its end.

use bytes::Bytes;

use super::{
    Sweep,
    request::Key,
    verdict::{Reply, Verdict, judge},
};
use crate::{
    base::{Fault, Reason},
    kvsweep::{
        absence::Certainty,
        controls::Answer,
        source::NodeId,
        store::queue::{Run, State, Step},
    },
    proto::kvsweep::v1::FailureReason,
};

/// Enough for a key that is redirected at each step. Further follow-ups wait for the next round.
const PASSES: u32 = 8;

/// What is known of a part while its replies are read.
#[derive(Default)]
pub struct Reading {
    /// How many of its keys have had their reply.
    pub answered: usize,
    pub nils: Vec<Key>,
    pub controls: Vec<(Bytes, Answer)>,
    /// Why the node cannot be believed.
    pub doubt: Option<&'static str>,
    pub ttls: Vec<Result<i64, Reply>>,
}

impl Sweep {
    pub(super) fn settle(
        &mut self,
        run: &Run,
        node: NodeId,
        key: Key,
        reply: &Reply,
        reading: &mut Reading,
    ) -> Result<(), Fault> {
        let name = run.get(key.entry).0;
        let mut next = State {
            redirected: key.asking,
            ..State::default()
        };
        match judge(key.step, reply) {
            Verdict::Found => return self.ledger.found(),
            Verdict::Nil => {
                reading.nils.push(key);
                return Ok(());
            }
            Verdict::Doubt => return self.doubt(name, Certainty::default()),
            Verdict::Trouble => {
                let fault = Fault::new(Reason::RemoteUnreachable, self.describe(node, reply));
                return self.unanswered(run, &[key], &fault);
            }
            Verdict::Fail(reason) => {
                return self.ledger.fail(name, reason, &self.describe(node, reply));
            }
            Verdict::FollowUp(step) => next.step = step,
            Verdict::CrossSlot => self.source.become_cluster(),
            Verdict::Redirect {
                step,
                slot,
                target,
                moved,
            } => {
                self.source.redirect(node, slot, target, moved);
                next = State {
                    step,
                    redirected: !moved,
                    certainty: run.get(key.entry).1.certainty,
                };
            }
        }
        if matches!(reply, Reply::Type(_)) && !self.source.nodes[node].controls.is_full() {
            self.source.offer_control(name);
        }
        match reply {
            _ if self.ledger.state.pass < PASSES => self.ledger.follow_up(name, next),
            Reply::Error(_) => {
                let fault = Fault::new(Reason::RemoteUnreachable, self.describe(node, reply));
                let key = Key {
                    step: Step::Type,
                    ..key
                };
                self.unanswered(run, &[key], &fault)
            }
            _ => self.doubt(name, Certainty::default()),
        }
    }

    pub(super) fn weigh_nils(
        &mut self,
        run: &Run,
        id: NodeId,
        reading: &Reading,
    ) -> Result<(), Fault> {
        if reading.nils.is_empty() && reading.controls.is_empty() {
            return Ok(());
        }
        let node = &mut self.source.nodes[id];
        self.ledger.round.controls += reading.controls.len() as u64;
        self.ledger.round.false_nils += reading
            .controls
            .iter()
            .filter(|(_, answer)| *answer == Answer::Nil)
            .count() as u64;
        let worth = match reading.doubt {
            Some(doubt) => Err(doubt),
            None => node
                .controls
                .weigh(&reading.controls)
                .ok_or("says nil for every key that it is known to have"),
        };
        let worth = match worth {
            Ok(worth) => worth,
            Err(doubt) => {
                let sentence = format!(
                    "Redis at {} {doubt}, so its nil proves nothing",
                    node.endpoint
                );
                return self.put_off(run, &reading.nils, FailureReason::Unconfirmed, &sentence);
            }
        };
        let needed = Certainty::needed(self.ledger.state.at_stake);
        for key in &reading.nils {
            let (name, state) = run.get(key.entry);
            match state.certainty.plus(worth) {
                certainty if certainty >= needed => self.ledger.missing(name)?,
                certainty => self.doubt(name, certainty)?,
            }
        }
        Ok(())
    }

    /// Leaves a key that may be absent to the next round, if there is one.
    fn doubt(&mut self, name: &[u8], certainty: Certainty) -> Result<(), Fault> {
        if self.is_last_round() {
            let sentence = "Redis said nil, but the rounds ran out before that was certain; retry, or raise --max-rounds";
            return self.ledger.fail(name, FailureReason::Unconfirmed, sentence);
        }
        self.ledger.defer(
            name,
            State {
                step: Step::Type,
                redirected: false,
                certainty,
            },
        )
    }

    pub(super) fn unanswered(
        &mut self,
        run: &Run,
        keys: &[Key],
        fault: &Fault,
    ) -> Result<(), Fault> {
        let reason = match fault.reason {
            Reason::HostNotAllowed | Reason::RemoteLoginRefused => FailureReason::Denied,
            _ => FailureReason::Unanswered,
        };
        self.put_off(run, keys, reason, &fault.message)
    }

    /// Leaves keys that met trouble to the next round. They fail if there is none, or if asking again is no use.
    fn put_off(
        &mut self,
        run: &Run,
        keys: &[Key],
        reason: FailureReason,
        sentence: &str,
    ) -> Result<(), Fault> {
        self.note(sentence);
        self.ledger.round.errors += keys.len() as u64;
        let give_up = self.is_last_round() || reason == FailureReason::Denied;
        keys.iter().try_for_each(|key| match run.get(key.entry) {
            (name, _) if give_up => self.ledger.fail(name, reason, sentence),
            (name, state) => self.ledger.defer(
                name,
                State {
                    step: key.step,
                    redirected: false,
                    ..state
                },
            ),
        })
    }

    fn is_last_round(&self) -> bool {
        self.ledger.round.number >= self.ledger.state.earlier_rounds + self.settings.max_rounds
    }

    /// Why a key with this reply cannot be read.
    fn describe(&self, node: NodeId, reply: &Reply) -> String {
        let (endpoint, greeter) = (&self.source.nodes[node].endpoint, &self.source.greeter);
        match reply {
            Reply::Error(error) => format!("Redis at {endpoint} said: {}", greeter.quote(error)),
            Reply::UnknownType(name) => format!(
                "its type, {}, is not one that Haulyard can read",
                greeter.quote(name)
            ),
            _ => format!(
                "its value is over {} bytes; raise --max-value-size",
                self.settings.max_value_size
            ),
        }
    }
}
