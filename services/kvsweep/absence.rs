//! When enough nils mean that a key is absent.
//!
//! Each nil is false with some chance p, which controls put a bound on. A key that exists gets its
//! nils with a chance of at most the product of their bounds. It is missing once that product, times
//! the number of keys at stake, is below [`RISK`].

/// The accepted chance that a job calls any existing key missing.
const RISK: f64 = 1e-6;
/// ln 100, for a bound that holds 99 times in 100.
const SURPRISE: f64 = 2.0 * std::f64::consts::LN_10;
/// The bound when there is too little evidence.
const UNKNOWN: f64 = 0.5;
const LEAST_EVIDENCE: u64 = 32;
/// After this many true answers in a row, what came before them no longer describes the source.
const CALM: u64 = 200;
/// How many nils should settle a key on a healthy source.
const NILS_WANTED: f64 = 3.0;
const STEPS_PER_BIT: f64 = 256.0;

/// Minus the base-2 logarithm of a chance, in 256ths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Certainty(pub u16);

impl Certainty {
    /// What one nil is worth from a source whose false-nil rate is at most `bound`.
    pub fn of_nil(bound: f64) -> Self {
        Self((-bound.log2() * STEPS_PER_BIT).floor() as u16)
    }

    /// What makes a key missing.
    pub fn needed(at_stake: u64) -> Self {
        Self((-(RISK / at_stake.max(1) as f64).log2() * STEPS_PER_BIT).floor() as u16 + 1)
    }

    pub fn plus(self, more: Self) -> Self {
        Self(self.0.saturating_add(more.0))
    }
}

/// How one node has answered controls lately. A long calm says nothing about the trouble that ends
/// it, so the count starts again whenever the node changes between the two.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    asked: u64,
    nils: u64,
    true_in_a_row: u64,
}

impl Evidence {
    /// Takes in the controls of one batch.
    pub fn add(&mut self, asked: u64, nils: u64) {
        if nils > 0 && self.true_in_a_row >= CALM {
            *self = Self::default();
        }
        self.asked += asked;
        self.nils += nils;
        self.true_in_a_row = if nils == 0 {
            self.true_in_a_row + asked
        } else {
            0
        };
        if self.true_in_a_row >= CALM {
            (self.asked, self.nils) = (self.true_in_a_row, 0);
        }
    }

    /// The false-nil rate to assume for a batch that held `controls` of them.
    pub fn bound(&self, controls: u64) -> f64 {
        match (controls > 0 && self.asked >= LEAST_EVIDENCE, self.nils) {
            (true, _) => upper_bound(self.asked, self.nils),
            (false, 0) => UNKNOWN,
            (false, _) => upper_bound(self.asked, self.nils).max(UNKNOWN),
        }
    }

    /// How many more controls would let a healthy source settle keys in three nils.
    pub fn lacking(&self, at_stake: u64) -> u64 {
        let rate = (RISK / at_stake.max(1) as f64).powf(1.0 / NILS_WANTED);
        ((1.05 * SURPRISE / rate) as u64).saturating_sub(self.asked)
    }
}

/// The Chernoff bound on a binomial rate: exact without nils, and a little high with them.
fn upper_bound(asked: u64, nils: u64) -> f64 {
    let seen = nils as f64 / asked as f64;
    let term = |share: f64, rate: f64| {
        if share > 0.0 {
            share * (share / rate).ln()
        } else {
            0.0
        }
    };
    let (mut low, mut high) = (seen, 1.0);
    for _ in 0..40 {
        let rate = (low + high) / 2.0;
        if asked as f64 * (term(seen, rate) + term(1.0 - seen, 1.0 - rate)) < SURPRISE {
            low = rate;
        } else {
            high = rate;
        }
    }
    high
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn after(batches: &[(u64, u64)]) -> Evidence {
        let mut evidence = Evidence::default();
        batches
            .iter()
            .for_each(|&(asked, nils)| evidence.add(asked, nils));
        evidence
    }

    fn nils_needed(evidence: Evidence, at_stake: u64) -> u16 {
        Certainty::needed(at_stake)
            .0
            .div_ceil(Certainty::of_nil(evidence.bound(1)).0)
    }

    #[test]
    fn nils_needed_follow_the_evidence() {
        let enough = Evidence::default().lacking(1_000_000);
        assert_eq!(nils_needed(after(&[(enough, 0)]), 1_000_000), 3);
        assert_eq!(nils_needed(after(&[(100_000, 30_000)]), 1_000_000), 24);
        assert_eq!(nils_needed(after(&[(31, 0)]), 1_000_000), 40);
        assert_eq!(nils_needed(after(&[]), 1), 20);
        assert_eq!(
            Certainty::of_nil(after(&[(50, 50)]).bound(50)),
            Certainty(0)
        );
    }

    #[test]
    fn long_calm_does_not_vouch_for_the_trouble_that_ends_it() {
        assert!(after(&[(1_000_000, 0), (8, 1)]).bound(8) >= 0.5);
        assert!(after(&[(1_000_000, 0), (100, 30)]).bound(8) > 0.3);
        assert!(after(&[(1000, 1000), (1000, 0)]).bound(8) < 0.005);
        assert_eq!(after(&[(1_000_000, 0)]).bound(0), 0.5);
    }

    #[test]
    fn bound_is_rarely_below_the_true_rate() {
        let mut random = StdRng::seed_from_u64(1);
        for rate in [0.002, 0.02, 0.3, 0.8] {
            let mut too_low = 0;
            for _ in 0..500 {
                let mut evidence = Evidence::default();
                for _ in 0..random.random_range(5..100) {
                    evidence.add(
                        8,
                        (0..8).filter(|_| random.random_bool(rate)).count() as u64,
                    );
                }
                too_low += u32::from(evidence.bound(8) < rate);
            }
            assert!(too_low <= 10, "{too_low} of 500 at {rate}");
        }
    }
}
