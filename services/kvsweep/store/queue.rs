//! Open keys on disk, each with what to ask next and how sure we are that it is absent.

use std::{
    path::Path,
    sync::Arc,
    thread::{self, JoinHandle},
};

use redis_protocol::redis_keyslot;

use super::{
    checkpoint::Place,
    frames::{Frames, START},
    order,
    record::{Kind, put_item, take, take_item},
};
use crate::{
    base::{Fault, IoContext},
    kvsweep::absence::Certainty,
};

pub const SLOTS: usize = 16384;
/// How many bytes of keys are put in order at a time. Changing this, or the order, changes what a
/// stored [`Place`] means, and so needs a new version of the checkpoint.
const RUN: usize = if cfg!(test) { 300 } else { 8 << 20 };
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
        kind => Step::Read(*Kind::ALL.get(usize::from(kind - 3))?),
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
pub struct Run(Arc<Vec<u8>>);

/// A key in a [`Run`].
#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub(super) offset: u32,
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
    pile: Arc<Pile>,
    current: Loaded,
    /// The run after the current one, which is put in order while Redis is kept busy.
    next: Option<JoinHandle<Result<Loaded, Fault>>>,
    place: Place,
}

struct Pile {
    frames: Frames,
    end: u64,
    by_slot: bool,
}

#[derive(Default)]
struct Loaded {
    run: Run,
    entries: Vec<Entry>,
    /// Where in the file the run ends.
    end: u64,
}

impl Queue {
    pub fn open(path: &Path, end: u64, place: Place) -> Result<Self, Fault> {
        let pile = Pile {
            frames: Frames::open(path)?,
            end,
            by_slot: place.by_slot,
        };
        let place = Place {
            run: place.run.max(START),
            ..place
        };
        let mut queue = Self {
            current: pile.load(place.run)?,
            pile: Arc::new(pile),
            next: None,
            place,
        };
        queue.read_ahead()?;
        Ok(queue)
    }

    /// Up to `most` keys. `None` at the end.
    pub fn take(&mut self, most: usize) -> Result<Option<Taken<'_>>, Fault> {
        if self.place.taken as usize >= self.current.entries.len() {
            let Some(next) = self.next.take() else {
                return Ok(None);
            };
            (self.place.run, self.place.taken) = (self.current.end, 0);
            self.current = next
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            self.read_ahead()?;
        }
        let rest = &self.current.entries[self.place.taken as usize..];
        let entries = &rest[..most.min(rest.len())];
        self.place.taken += entries.len() as u32;
        Ok(Some(Taken {
            run: self.current.run.clone(),
            entries,
            end: self.place,
        }))
    }

    fn read_ahead(&mut self) -> Result<(), Fault> {
        let (pile, start) = (self.pile.clone(), self.current.end);
        if start < pile.end {
            self.next = Some(
                thread::Builder::new()
                    .spawn(move || pile.load(start))
                    .doing(|| "start a thread")?,
            );
        }
        Ok(())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let _ = self.next.take().map(JoinHandle::join);
    }
}

impl Pile {
    fn load(&self, start: u64) -> Result<Loaded, Fault> {
        // Redis is idle until the first run is ready.
        let size = if start == START { RUN / 8 } else { RUN };
        let mut bytes = Vec::with_capacity((size + size / 8).min((self.end - start) as usize));
        let mut end = start;
        while bytes.len() < size && end < self.end {
            end = self.frames.read(end, self.end, &mut bytes)?;
        }
        let mut entries = Vec::with_capacity(keys(&bytes).count());
        let (mut rest, mut offset) = (&bytes[..], 0);
        while let Some((key, _)) = read(&mut rest) {
            entries.push(Entry {
                offset,
                slot: self.by_slot.then(|| redis_keyslot(key)),
            });
            offset = (bytes.len() - rest.len()) as u32;
        }
        let sorted = match self.by_slot {
            true => Some(order::by_slot(&entries)),
            false => order::by_number(&entries, keys(&bytes)),
        };
        if let Some(sorted) = sorted {
            entries = sorted;
            bytes = gather(&bytes, &mut entries);
        }
        Ok(Loaded {
            run: Run(Arc::new(bytes)),
            entries,
            end,
        })
    }
}

/// Copies the keys in the order of `entries`. Their cache misses overlap here, as they would not between
/// one reply and the next command.
fn gather(bytes: &[u8], entries: &mut [Entry]) -> Vec<u8> {
    let mut gathered = Vec::with_capacity(bytes.len());
    for entry in entries {
        let from = &bytes[entry.offset as usize..];
        let mut rest = from;
        read(&mut rest);
        entry.offset = gathered.len() as u32;
        gathered.extend_from_slice(&from[..from.len() - rest.len()]);
    }
    gathered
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
