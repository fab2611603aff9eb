//! Decides whether a producer has finished with a file. It does no I/O.

use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut};

use crate::fetch::stamp::Stamp;

/// No difference of clocks or time zones makes a file that is being written look this old.
const SURELY_OLD: Duration = Duration::from_secs(2 * 24 * 3600);
/// The wait for a file that is seen to change although no settling was asked for.
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const PERIODS: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub stamp: Stamp,
    /// When it will have settled if it stays so, counted from the start of the run.
    pub due: Duration,
    changes: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ready(Sighting),
    /// Every wait is as long as every other, so files fall due in the order in which they were seen.
    Wait(Sighting),
    Restless,
}

pub struct Rule {
    pub settle: Duration,
    pub waits_for_ever: bool,
}

impl Rule {
    pub fn judge(
        &self,
        earlier: Option<Sighting>,
        stamp: Stamp,
        now: Duration,
        clock: SystemTime,
    ) -> Verdict {
        let period = if self.settle.is_zero() {
            SHORTEST_PERIOD
        } else {
            self.settle
        };
        let wait = |changes| {
            Verdict::Wait(Sighting {
                stamp,
                due: now + period,
                changes,
            })
        };
        match earlier {
            None if self.settle.is_zero() || stamp.is_older_than(SURELY_OLD, clock) => {
                Verdict::Ready(Sighting {
                    stamp,
                    due: now,
                    changes: 0,
                })
            }
            None => wait(0),
            Some(earlier) if earlier.stamp == stamp && earlier.due <= now => {
                Verdict::Ready(earlier)
            }
            Some(earlier) if earlier.stamp == stamp => Verdict::Wait(earlier),
            Some(earlier) if self.waits_for_ever => wait(earlier.changes),
            Some(earlier) if earlier.changes + 1 < PERIODS => wait(earlier.changes + 1),
            Some(_) => Verdict::Restless,
        }
    }
}

impl Sighting {
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.stamp.encode(out);
        out.put_u64_le(self.due.as_nanos() as u64);
        out.put_u8(self.changes);
    }

    pub fn decode(bytes: &mut &[u8]) -> Self {
        Self {
            stamp: Stamp::decode(bytes),
            due: Duration::from_nanos(bytes.get_u64_le()),
            changes: bytes.get_u8(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdicts on a file that has `sizes` at each look, ten seconds apart: Ready, Wait or Left.
    fn verdicts(settle: u64, waits_for_ever: bool, age_in_days: u64, sizes: &[u64]) -> String {
        let rule = Rule {
            settle: Duration::from_secs(settle),
            waits_for_ever,
        };
        let clock = SystemTime::now();
        let modified = (clock - Duration::from_secs(age_in_days * 86_400))
            .try_into()
            .ok();
        let mut earlier = None;
        let judge = |(look, &size): (u64, _)| {
            let verdict = rule.judge(
                earlier,
                Stamp { size, modified },
                Duration::from_secs(10 * look),
                clock,
            );
            let (letter, sighting) = match verdict {
                Verdict::Ready(sighting) => ('R', Some(sighting)),
                Verdict::Wait(sighting) => ('W', Some(sighting)),
                Verdict::Restless => ('L', None),
            };
            earlier = sighting;
            letter
        };
        (0..).zip(sizes).map(judge).collect()
    }

    #[test]
    fn file_is_ready_after_one_quiet_period() {
        assert_eq!(verdicts(10, false, 0, &[1, 1]), "WR");
        assert_eq!(verdicts(15, false, 1, &[1, 1, 1]), "WWR");
        assert_eq!(verdicts(10, false, 0, &[1, 2, 3, 3]), "WWWR");
        assert_eq!(verdicts(10, false, 0, &[1, 2, 3, 4]), "WWWL");
        assert_eq!(verdicts(10, true, 0, &[1, 2, 3, 4, 5, 5]), "WWWWWR");
    }

    #[test]
    fn shortcuts_end_once_a_file_is_seen_to_change() {
        assert_eq!(verdicts(10, false, 3, &[1, 2, 2]), "RWR");
        assert_eq!(verdicts(0, false, 0, &[1, 2, 2]), "RWR");
    }
}
