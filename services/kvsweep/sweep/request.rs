//! Turns a node's share of a batch into commands. Every command here only reads.

use bytes::Bytes;

use crate::kvsweep::{
    source::{NodeId, greeting::Check, link::Link},
    store::{
        queue::{Entry, Run, Step},
        record::Kind,
    },
};

#[derive(Clone, Copy)]
pub struct Key {
    pub entry: Entry,
    pub slot: u16,
    pub step: Step,
    /// It goes to the node that imports its slot.
    pub asking: bool,
}

/// A command that was sent, with any that it needs before it.
#[derive(Clone, Copy)]
pub enum Ask {
    /// For so many of the next keys.
    Many(usize),
    /// For the next key.
    One,
    /// For the next control.
    Control,
    Check(Check),
}

/// One node's share of a batch.
#[derive(Default)]
pub struct Part {
    pub node: NodeId,
    /// The node's generation when this was sent.
    pub generation: u64,
    pub keys: Vec<Key>,
    pub controls: Vec<Bytes>,
    pub asks: Vec<Ask>,
    /// The length of its commands.
    pub bytes: usize,
}

impl Step {
    pub fn reads_a_value(self) -> bool {
        self != Self::Type
    }

    /// The words before the key, and those after it.
    fn command(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::Many | Self::Read(Kind::String) => (&["GET"], &[]),
            Self::Type => (&["TYPE"], &[]),
            Self::StreamLength => (&["XINFO", "STREAM"], &[]),
            Self::Read(Kind::Hash) => (&["HGETALL"], &[]),
            Self::Read(Kind::List) => (&["LRANGE"], &["0", "-1"]),
            Self::Read(Kind::Set) => (&["SMEMBERS"], &[]),
            Self::Read(Kind::Zset) => (&["ZRANGE"], &["0", "-1", "WITHSCORES"]),
            Self::Read(Kind::Stream) => (&["XRANGE"], &["-", "+"]),
        }
    }
}

impl Part {
    /// How many of its keys are asked whether they exist.
    pub fn doubted(&self) -> usize {
        self.keys
            .iter()
            .filter(|key| key.step == Step::Type)
            .count()
    }

    /// Queues the commands on `link`. Controls go before, among and after the doubted keys, and a check
    /// of the node goes at either end, so that no change in its state slips between them.
    pub fn write(&mut self, link: &mut Link, run: &Run, check: Option<Check>, ttl: bool) {
        let (doubted, queued) = (self.doubted(), link.queued());
        let check = check.filter(|_| doubted > 0);
        let put_check = |link: &mut Link, asks: &mut Vec<Ask>| {
            if let Some(check) = check {
                link.put(&check.command());
                asks.push(Ask::Check(check));
            }
        };
        let mut controls_sent = 0;
        let mut put_controls = |link: &mut Link, asks: &mut Vec<Ask>, doubted_sent: usize| {
            let due = (self.controls.len() * (doubted_sent + 1)).div_ceil(doubted + 1);
            let due = due.min(
                self.controls
                    .len()
                    .saturating_sub(usize::from(doubted_sent < doubted)),
            );
            for control in &self.controls[controls_sent..due] {
                put(link, Step::Type.command(), control, false);
                asks.push(Ask::Control);
            }
            controls_sent = due;
        };

        put_check(link, &mut self.asks);
        put_controls(link, &mut self.asks, 0);
        let mut doubted_sent = 0;
        let is_many = |key: &Key| key.step == Step::Many;
        for group in self
            .keys
            .chunk_by(|a, b| is_many(a) && is_many(b) && a.slot == b.slot)
        {
            let name = |key: &Key| run.get(key.entry).0;
            let first = &group[0];
            // The times come first, so that each is at hand when its value arrives.
            if ttl && first.step.reads_a_value() {
                group
                    .iter()
                    .for_each(|key| put(link, (&["PTTL"], &[]), name(key), key.asking));
            }
            if is_many(first) {
                link.put_count(1 + group.len());
                link.put_argument(b"MGET");
                group.iter().for_each(|key| link.put_argument(name(key)));
                self.asks.push(Ask::Many(group.len()));
                continue;
            }
            put(link, first.step.command(), name(first), first.asking);
            self.asks.push(Ask::One);
            if first.step == Step::Type {
                doubted_sent += 1;
                put_controls(link, &mut self.asks, doubted_sent);
            }
        }
        put_check(link, &mut self.asks);
        self.bytes = link.queued() - queued;
    }
}

#[inline]
fn put(link: &mut Link, (before, after): (&[&str], &[&str]), key: &[u8], asking: bool) {
    if asking {
        link.put_count(1);
        link.put_argument(b"ASKING");
    }
    link.put_count(before.len() + 1 + after.len());
    before
        .iter()
        .for_each(|word| link.put_argument(word.as_bytes()));
    link.put_argument(key);
    after
        .iter()
        .for_each(|word| link.put_argument(word.as_bytes()));
}
