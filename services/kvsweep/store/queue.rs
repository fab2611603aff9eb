//! Open keys on disk, each with what to ask next and how sure we are that it is absent.

use std::{path::Path, rc::Rc};

use redis_protocol::redis_keyslot;

use super::{
    checkpoint::Place,
    frames::{Frames, START},
    record::{Kind, put_item, take, take_item},
};
use crate::{base::Fault, kvsweep::absence::Certainty};

pub const SLOTS: usize = 16384;
/// How many bytes of keys are put in slot order at a time. An MGET holds keys of one slot, so a
/// longer run means fewer commands. Changing it changes what a stored [`Place`] means.
const RUN: usize = 16 << 20;
const REDIRECTED: u8 = 128;

/// What to ask about a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Step {
    /// Its value, in an MGET with others.
    #[default]
    Many,
    Type,
    /// Whether a stream that showed no entries is there, and empty.
    StreamLength,
    /// Its value, alone.
    Read(Kind),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub step: Step,
    /// The slot's owner said ASK, so the node that imports the slot is to be asked.
    pub redirected: bool,
    pub certainty: Certainty,
}

#[inline]
pub fn write(out: &mut Vec<u8>, key: &[u8], state: State) {
    let step = match state.step {
        Step::Many => 0,
        Step::Type => 1,
        Step::StreamLength => 2,
        Step::Read(kind) => 3 + kind as u8,
    };
    let [low, high] = state.certainty.0.to_le_bytes();
    out.extend_from_slice(&[
        step | if state.redirected { REDIRECTED } else { 0 },
        low,
        high,
    ]);
    put_item(out, key);
}

#[inline]
fn read<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], State)> {
    let [tag, low, high] = take(bytes)?;
    let step = match tag & !REDIRECTED {
        0 => Step::Many,
        1 => Step::Type,
        2 => Step::StreamLength,
        kind => Step::Read(Kind::ALL[usize::from(kind - 3)]),
    };
    let certainty = Certainty(u16::from_le_bytes([low, high]));
    Some((
        take_item(bytes)?,
        State {
            step,
            redirected: tag & REDIRECTED != 0,
            certainty,
        },
    ))
}

/// The keys in a frame.
pub fn keys(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || Some(read(&mut bytes)?.0))
}

/// Keys that were read from disk together.
#[derive(Clone, Default)]
pub struct Run(Rc<Vec<u8>>);

/// A key in a [`Run`].
#[derive(Clone, Copy, Default)]
pub struct Entry {
    offset: u32,
    /// Known if the queue is read by slot.
    pub slot: Option<u16>,
}

impl Run {
    #[inline]
    pub fn get(&self, entry: Entry) -> (&[u8], State) {
        read(&mut &self.0[entry.offset as usize..]).expect("an entry points at a key")
    }
}

pub struct Taken<'a> {
    pub run: Run,
    pub entries: &'a [Entry],
    /// The place after them.
    pub end: Place,
}

/// Reads a pile in an order that depends on nothing but the file, so that a [`Place`] can be resumed.
pub struct Queue {
    frames: Frames,
    end: u64,
    run: Run,
    order: Vec<Entry>,
    place: Place,
    next_run: u64,
}

impl Queue {
    pub fn open(path: &Path, end: u64, place: Place) -> Result<Self, Fault> {
        let frames = Frames::open(path)?;
        let mut queue = Self {
            frames,
            end,
            run: Run::default(),
            order: Vec::new(),
            place,
            next_run: 0,
        };
        queue.load(place.run.max(START))?;
        queue.place.taken = place.taken;
        Ok(queue)
    }

    /// Up to `most` keys. `None` at the end.
    pub fn take(&mut self, most: usize) -> Result<Option<Taken<'_>>, Fault> {
        if self.place.taken as usize >= self.order.len() {
            if self.next_run >= self.end {
                return Ok(None);
            }
            self.load(self.next_run)?;
        }
        let rest = &self.order[self.place.taken as usize..];
        let entries = &rest[..most.min(rest.len())];
        self.place.taken += entries.len() as u32;
        Ok(Some(Taken {
            run: self.run.clone(),
            entries,
            end: self.place,
        }))
    }

    fn load(&mut self, start: u64) -> Result<(), Fault> {
        let wanted = if self.place.by_slot { RUN } else { 1 };
        let mut bytes = Vec::with_capacity((wanted + wanted / 32).min((self.end - start) as usize));
        self.next_run = start;
        while bytes.len() < wanted && self.next_run < self.end {
            self.next_run = self.frames.read(self.next_run, self.end, &mut bytes)?;
        }
        self.order.clear();
        let (mut rest, mut offset) = (&bytes[..], 0);
        while let Some((key, _)) = read(&mut rest) {
            let slot = self.place.by_slot.then(|| redis_keyslot(key));
            self.order.push(Entry { offset, slot });
            offset = (bytes.len() - rest.len()) as u32;
        }
        if self.place.by_slot {
            self.order = by_slot(&self.order);
        }
        self.run = Run(Rc::new(bytes));
        self.place = Place {
            run: start,
            taken: 0,
            ..self.place
        };
        Ok(())
    }
}

/// A counting sort. Slots come in bit-reversed order, so that any stretch of keys is spread evenly
/// over the nodes, which own ranges.
fn by_slot(entries: &[Entry]) -> Vec<Entry> {
    let rank = |entry: &Entry| usize::from(entry.slot.unwrap_or(0).reverse_bits() >> 2);
    let mut starts = vec![0u32; SLOTS];
    entries.iter().for_each(|entry| starts[rank(entry)] += 1);
    let mut total = 0;
    for start in &mut starts {
        total += std::mem::replace(start, total);
    }
    let mut sorted = vec![Entry::default(); entries.len()];
    for entry in entries {
        let start = &mut starts[rank(entry)];
        sorted[*start as usize] = *entry;
        *start += 1;
    }
    sorted
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::{super::frames::Appender, *};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn reopening_after_every_batch_yields_each_key_once(
            mut keys in vec(vec(any::<u8>(), 0..6), 0..200), by_slot: bool, batch in 1..50usize, frame in 1..70usize,
        ) {
            let dir = tempfile::tempdir().unwrap();
            let path = dir.path().join("pile");
            let state = State { step: Step::Read(Kind::Stream), redirected: true, certainty: Certainty(777) };
            let mut pile = Appender::open(path.clone(), 0).unwrap();
            for keys in keys.chunks(frame) {
                keys.iter().for_each(|key| write(pile.buffer(), key, state));
                pile.flush().unwrap();
            }
            let end = pile.flush().unwrap();

            let (mut place, mut seen) = (Place { by_slot, ..Place::default() }, Vec::new());
            while let Some(Taken { run, entries, end }) = Queue::open(&path, end, place).unwrap().take(batch).unwrap() {
                for &entry in entries {
                    prop_assert_eq!(run.get(entry).1, state);
                    seen.push(run.get(entry).0.to_vec());
                }
                place = end;
            }
            keys.sort();
            seen.sort();
            prop_assert_eq!(seen, keys);
        }
    }
}
