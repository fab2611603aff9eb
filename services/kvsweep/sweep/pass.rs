//! One pass over a pile of keys. Batches are sent ahead as the window allows, and settled in the order
//! in which they were sent, so one number says how far the pass is.

use std::{collections::VecDeque, time::Instant};

use super::{
    Sweep, reply,
    request::{Ask, Key, Part},
    settle::Reading,
    verdict::{Reply, Verdict, judge},
};
use crate::{
    base::Fault,
    kvsweep::{
        controls::Answer,
        source::{
            NodeId,
            link::{Broken, Head, Link},
        },
        store::{
            checkpoint::Place,
            queue::{Run, Step, Taken},
            record::{Kind, Record, Status},
        },
        window::Departure,
    },
};

struct Batch {
    run: Run,
    keys: usize,
    parts: Vec<Part>,
    /// Parts whose node could not be reached.
    unsent: Vec<(Part, Fault)>,
    end: Place,
    departure: Departure,
}

enum Halt {
    Link(Broken),
    Disk(Fault),
}

impl From<Broken> for Halt {
    fn from(why: Broken) -> Self {
        Self::Link(why)
    }
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::Disk(fault)
    }
}

impl Sweep {
    pub(super) async fn pass(&mut self) -> Result<(), Fault> {
        if self.ledger.state.input.keys == 0 {
            return Ok(());
        }
        let mut queue = self.ledger.queue()?;
        let (mut flying, mut keys_flying) = (VecDeque::new(), 0);
        let nodes = self.source.serving().len();
        self.window.restart();
        loop {
            let (size, window) = (self.window.batch(nodes), self.window.keys(nodes));
            while (flying.is_empty() || keys_flying + size <= window)
                && let Some(taken) = queue.take(size)?
            {
                keys_flying += taken.entries.len();
                flying.push_back(self.send(taken).await);
            }
            let Some(batch) = flying.pop_front() else {
                return Ok(());
            };
            keys_flying -= batch.keys;
            self.receive(batch).await?;
            self.save_if_due().await?;
        }
    }

    async fn send(&mut self, Taken { run, entries, end }: Taken<'_>) -> Batch {
        let mut shares: Vec<Vec<Key>> = vec![Vec::new(); self.source.nodes.len()];
        for &entry in entries {
            let (name, state) = run.get(entry);
            let slot = entry.slot.unwrap_or_else(|| self.source.slot(name));
            let importer = state
                .redirected
                .then(|| self.source.importer(slot))
                .flatten();
            let share = &mut shares[importer.unwrap_or_else(|| self.source.owner(slot))];
            share.push(Key {
                entry,
                slot,
                step: state.step,
                asking: importer.is_some(),
            });
        }

        let (mut parts, mut unsent, mut asks) = (Vec::new(), Vec::new(), 0);
        for (id, keys) in shares
            .into_iter()
            .enumerate()
            .filter(|(_, keys)| !keys.is_empty())
        {
            let mut part = Part {
                node: id,
                keys,
                ..Part::default()
            };
            if let Err(fault) = self.source.session(id).await {
                unsent.push((part, fault));
                continue;
            }
            let node = &mut self.source.nodes[id];
            let session = node.session.as_mut().expect("it was just opened");
            part.generation = node.generation;
            part.controls = node.controls.pick(
                part.doubted(),
                self.ledger.state.at_stake,
                self.window.largest_batch(),
            );
            part.write(&mut session.link, &run, session.check, self.settings.ttl);
            asks += part.keys.len() + part.controls.len();
            parts.push(part);
        }
        if let Some(pace) = &self.pace {
            pace.admit(asks as u64).await;
        }
        for part in &parts {
            if let Some(session) = &mut self.source.nodes[part.node].session {
                session.link.send().await;
            }
        }
        Batch {
            run,
            keys: entries.len(),
            parts,
            unsent,
            end,
            departure: self.window.depart(Instant::now()),
        }
    }

    async fn receive(&mut self, batch: Batch) -> Result<(), Fault> {
        let (mut bytes, mut is_whole) = (0, true);
        for part in &batch.parts {
            let node = &mut self.source.nodes[part.node];
            let Some(mut session) = node.session.take_if(|_| node.generation == part.generation)
            else {
                let fault = node
                    .trouble
                    .clone()
                    .expect("a session is dropped for a reason");
                self.unanswered(&batch.run, &part.keys, &fault)?;
                is_whole = false;
                continue;
            };
            let (mut reading, before) = (Reading::default(), session.link.received());
            match self
                .read(&mut session.link, &batch.run, part, &mut reading)
                .await
            {
                Ok(()) => {
                    bytes += part.bytes + session.link.received() - before;
                    let node = &mut self.source.nodes[part.node];
                    node.session = Some(session);
                    node.has_answered();
                    self.weigh_nils(&batch.run, part.node, &reading)?;
                }
                Err(Halt::Link(why)) => {
                    let fault = self.source.nodes[part.node].disconnect(&why);
                    self.unanswered(&batch.run, &reading.nils, &fault)?;
                    self.unanswered(&batch.run, &part.keys[reading.answered..], &fault)?;
                    self.window.back_off();
                    is_whole = false;
                }
                Err(Halt::Disk(fault)) => return Err(fault),
            }
        }
        for (part, fault) in &batch.unsent {
            self.unanswered(&batch.run, &part.keys, fault)?;
        }
        let sent = batch.parts.iter().map(|part| part.keys.len()).sum();
        if is_whole && sent > 0 {
            self.window
                .arrive(batch.departure, Instant::now(), sent, bytes);
        }
        if self.ledger.state.pass == 1 {
            self.ledger.round.asked += batch.keys as u64;
        }
        self.ledger.state.place = batch.end;
        Ok(())
    }

    async fn read(
        &mut self,
        link: &mut Link,
        run: &Run,
        part: &Part,
        reading: &mut Reading,
    ) -> Result<(), Halt> {
        for &ask in &part.asks {
            let count = match ask {
                Ask::Many(count) => count,
                Ask::One => 1,
                Ask::Control => {
                    let answer = control_answer(&reply::read_type(link).await?);
                    reading
                        .controls
                        .push((part.controls[reading.controls.len()].clone(), answer));
                    continue;
                }
                Ask::Check(check) => {
                    reading.doubt = reading.doubt.or(check.doubt(&link.value().await?));
                    continue;
                }
            };
            let keys = &part.keys[reading.answered..][..count];
            self.read_keys(link, run, part.node, keys, reading).await?;
        }
        Ok(())
    }

    /// Reads the reply to one MGET, or to one other command.
    async fn read_keys(
        &mut self,
        link: &mut Link,
        run: &Run,
        node: NodeId,
        keys: &[Key],
        reading: &mut Reading,
    ) -> Result<(), Halt> {
        let Key { step, asking, .. } = keys[0];
        reading.ttls.clear();
        if self.settings.ttl && step.reads_a_value() {
            for _ in keys {
                if asking {
                    link.value().await?;
                }
                reading.ttls.push(reply::read_ttl(link).await?);
            }
        }
        if asking {
            link.value().await?;
        }
        let for_all = match step {
            Step::Many => match link.head().await? {
                Head::Array(count) if count == keys.len() => None,
                Head::Nil => Some(Reply::Nil),
                Head::Error(error) => Some(Reply::Error(error.into())),
                _ => return Err(Broken::Garbled.into()),
            },
            _ => None,
        };
        let kind = match step {
            Step::Read(kind) => kind,
            Step::StreamLength => Kind::Stream,
            Step::Many | Step::Type => Kind::String,
        };
        let limit = self.settings.max_value_size;

        for (index, &key) in keys.iter().enumerate() {
            let name = run.get(key.entry).0;
            let ttl = reading.ttls.get(index);
            let ttl_ms = ttl.and_then(|ttl| ttl.as_ref().ok().copied());
            let record = Record {
                ttl_ms,
                ..self.ledger.record(Status::Found(kind), name, b"")
            };
            let out = self.ledger.results.buffer();
            let before = out.len();
            let mut reply = match &for_all {
                Some(reply) => reply.clone(),
                None => match (step == Step::Many).then(|| link.ready_bulk()).flatten() {
                    Some(value) if value.len() > limit => Reply::TooLarge,
                    Some(value) => {
                        Record { value, ..record }.write(out);
                        Reply::Value
                    }
                    None => reply::read(link, step, record, limit, out).await?,
                },
            };
            if let (Reply::Value, Some(Err(instead))) = (&reply, ttl) {
                out.truncate(before);
                reply = instead.clone();
            }

            if matches!(reply, Reply::Value) {
                self.ledger.found()?;
                // One key a batch keeps the controls fresh.
                if reading.answered == 0 || !self.source.nodes[node].controls.is_full() {
                    self.source.offer_control(name);
                }
            } else {
                self.settle(run, node, key, &reply, reading)?;
            }
            reading.answered += 1;
        }
        Ok(())
    }
}

fn control_answer(reply: &Reply) -> Answer {
    match (reply, judge(Step::Type, reply)) {
        (Reply::Nil, _) => Answer::Nil,
        (Reply::Error(_), Verdict::Trouble) => Answer::None,
        (Reply::Error(_), _) => Answer::Unfit,
        _ => Answer::Exists,
    }
}
