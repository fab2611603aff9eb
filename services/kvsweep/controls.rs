//! Keys that are known to exist on one node. Asked among the open keys, they show how often that node
//! answers nil falsely.

use bytes::Bytes;

use super::absence::{Certainty, Evidence};

const KEPT: usize = 64;
/// They are saved with every checkpoint.
const LONGEST: usize = 1024;
/// A control that gets this many nils in a row, while others are answered, has expired or been deleted.
const STRIKES: u8 = 12;
const FEWEST_PER_BATCH: usize = 4;
const KEYS_PER_CONTROL: usize = 32;

#[derive(Default)]
pub struct Controls {
    /// Each with its nils in a row.
    keys: Vec<(Bytes, u8)>,
    next_to_ask: usize,
    next_to_replace: usize,
    evidence: Evidence,
    all_failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Exists,
    Nil,
    /// The key is forbidden, or lives on another node.
    Unfit,
    /// An error that says nothing about the key.
    None,
}

impl Controls {
    pub fn is_full(&self) -> bool {
        self.keys.len() >= KEPT
    }

    pub fn needs_fresh_keys(&self) -> bool {
        self.keys.is_empty() || self.all_failed
    }

    /// Takes a key that was just seen, in place of an older one if need be.
    pub fn offer(&mut self, key: &[u8]) {
        if key.len() > LONGEST || self.keys.iter().any(|(known, _)| known == key) {
            return;
        }
        let control = (Bytes::copy_from_slice(key), 0);
        if self.is_full() {
            self.next_to_replace = (self.next_to_replace + 1) % KEPT;
            self.keys[self.next_to_replace] = control;
        } else {
            self.keys.push(control);
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = Bytes> {
        self.keys.iter().map(|(key, _)| key.clone())
    }

    /// Gives up the keys for which `belongs` is false.
    pub fn hand_over(&mut self, belongs: impl Fn(&[u8]) -> bool) -> Vec<Bytes> {
        self.keys
            .extract_if(.., |(key, _)| !belongs(key))
            .map(|(key, _)| key)
            .collect()
    }

    /// The controls to ask along with `doubted` keys. More go out, up to `most`, while evidence is short.
    pub fn pick(&mut self, doubted: usize, at_stake: u64, most: usize) -> Vec<Bytes> {
        if doubted == 0 || self.keys.is_empty() {
            return Vec::new();
        }
        let lacking = self.evidence.lacking(at_stake).min(most as u64) as usize;
        let count = lacking
            .max(doubted / KEYS_PER_CONTROL)
            .max(FEWEST_PER_BATCH);
        let picked = self.keys.iter().cycle().skip(self.next_to_ask).take(count);
        let picked = picked.map(|(key, _)| key.clone()).collect();
        self.next_to_ask = (self.next_to_ask + count) % self.keys.len();
        picked
    }

    /// Learns from a batch's controls, and returns what each of its nils is worth. `None` if every
    /// control failed.
    pub fn weigh(&mut self, answers: &[(Bytes, Answer)]) -> Option<Certainty> {
        let count = |wanted| {
            answers
                .iter()
                .filter(|(_, answer)| *answer == wanted)
                .count() as u64
        };
        let (exist, nils) = (count(Answer::Exists), count(Answer::Nil));
        self.evidence.add(exist + nils, nils);
        self.all_failed = exist == 0 && nils > 0;
        if self.all_failed {
            return None;
        }
        for (key, answer) in answers {
            if let Some((_, strikes)) = self.keys.iter_mut().find(|(known, _)| known == key) {
                *strikes = match answer {
                    Answer::Exists => 0,
                    Answer::Nil => strikes.saturating_add(1),
                    Answer::Unfit => STRIKES,
                    Answer::None => *strikes,
                };
            }
        }
        self.keys.retain(|(_, strikes)| *strikes < STRIKES);
        Some(Certainty::of_nil(self.evidence.bound(exist + nils)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(controls: &mut Controls, existing: &[&[u8]]) -> Option<Certainty> {
        let answer = |key: Bytes| {
            let answer = if existing.contains(&&key[..]) {
                Answer::Exists
            } else {
                Answer::Nil
            };
            (key, answer)
        };
        let answers: Vec<_> = controls.pick(10, 10, 250).into_iter().map(answer).collect();
        controls.weigh(&answers)
    }

    #[test]
    fn expired_control_is_dropped_but_a_blank_source_is_never_believed() {
        let mut controls = Controls::default();
        controls.offer(b"stays");
        controls.offer(b"expires");
        for _ in 0..50 {
            assert_eq!(ask(&mut controls, &[]), None);
        }
        assert_eq!(controls.keys().count(), 2);

        let worth = (0..80)
            .map(|_| ask(&mut controls, &[b"stays"]))
            .last()
            .flatten();
        assert_eq!(Vec::from_iter(controls.keys()), ["stays"]);
        assert!(worth > Some(Certainty::of_nil(0.05)));
    }
}
