//! Drops repeated keys in bounded memory. A pile that is too large is dealt into smaller ones by hash,
//! which keeps equal keys together.

use std::{
    fs,
    path::{Path, PathBuf},
};

use foldhash::HashSet;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    frames::{Appender, Frames},
    queue::{self, State},
};
use crate::base::{Fault, IoContext};

const PARTS: u64 = 64;
/// Enough for 10^13 keys. A part that is still too large holds one huge key many times.
const DEEPEST: u64 = 4;

pub struct Distinct<'a, F> {
    /// The size of the largest pile to hold in memory.
    pub in_memory: u64,
    /// Once this fires, the output is left incomplete.
    pub stop: &'a CancellationToken,
    pub output: F,
}

impl<F: FnMut(&[u8]) -> Result<(), Fault>> Distinct<'_, F> {
    /// Gives each key of the pile to `output` once. Its parts are made beside it, and removed.
    pub fn run(&mut self, path: &Path, length: u64, depth: u64) -> Result<(), Fault> {
        let pile = Frames::open(path)?;
        if length <= self.in_memory || depth == DEEPEST {
            let mut bytes = Vec::with_capacity(length as usize);
            pile.for_each(length, |entries| {
                bytes.extend_from_slice(entries);
                Ok(())
            })?;
            let mut seen =
                HashSet::with_capacity_and_hasher(queue::keys(&bytes).count(), Default::default());
            return queue::keys(&bytes)
                .filter(|key| seen.insert(*key))
                .try_for_each(&mut self.output);
        }

        let name = |part: u64| PathBuf::from(path).with_added_extension(part.to_string());
        let mut parts = (0..PARTS)
            .map(|part| Appender::open(name(part), 0))
            .collect::<Result<Vec<_>, _>>()?;
        pile.for_each(length, |entries| {
            if self.stop.is_cancelled() {
                return Err(Fault::shutting_down());
            }
            queue::keys(entries).try_for_each(|key| {
                let part = &mut parts[(xxh3_64_with_seed(key, depth) % PARTS) as usize];
                queue::write(part.buffer(), key, State::default());
                part.end_entry()
            })
        })?;
        let lengths = parts
            .into_iter()
            .map(|mut part| part.flush())
            .collect::<Result<Vec<_>, _>>()?;
        for (part, length) in (0..).zip(lengths) {
            if self.stop.is_cancelled() {
                return Err(Fault::shutting_down());
            }
            self.run(&name(part), length, depth + 1)?;
            fs::remove_file(name(part)).doing(|| format!("remove {}", name(part).display()))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_comes_out_once_whether_or_not_the_pile_fits() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("pile-1");
        let mut pile = Appender::open(path.clone(), 0).unwrap();
        for n in 0..9000u32 {
            queue::write(pile.buffer(), &(n % 4000).to_be_bytes(), State::default());
        }
        let length = pile.flush().unwrap();
        for in_memory in [length, 2000] {
            let mut keys = Vec::new();
            let output = |key: &[u8]| {
                keys.push(u32::from_be_bytes(key.try_into().unwrap()));
                Ok(())
            };
            Distinct {
                in_memory,
                stop: &CancellationToken::new(),
                output,
            }
            .run(&path, length, 0)
            .unwrap();
            keys.sort_unstable();
            assert_eq!(keys, Vec::from_iter(0..4000));
            assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
        }
    }
}
