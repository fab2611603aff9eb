//! How many keys to ask for at once: enough to keep Redis busy across the round trip, and no more, so
//! that its other clients never wait behind a long queue.

use std::time::{Duration, Instant};

/// The most keys that one node is asked for in one go.
pub const BATCH: usize = 250;
/// Nothing is known of the values' sizes at first.
const FIRST_BATCH: usize = 16;
const BATCH_BYTES: usize = 256 << 10;
/// With fewer in flight, Redis idles whenever this process waits for a core or the disk.
const FEWEST_BATCHES: usize = 4;
/// Batches are settled in order, so in a cluster the slowest node holds up the others unless they have more to do.
const MOST_QUEUED: usize = 8;
const MOST_KEYS: usize = 128 << 10;
const MOST_BYTES: usize = 16 << 20;
/// Under a rate limit, a batch is what the limit allows in this part of a second.
const BATCHES_PER_SECOND: u64 = 20;

pub struct Window {
    batch: usize,
    largest_batch: usize,
    bytes_per_key: usize,
    /// The best recent rate of answers.
    keys_per_second: f64,
    /// The least time that a batch has taken. A proxy answers PING itself, so only keys show the whole way.
    round_trip: Option<Duration>,
    answered: u64,
    recovering: bool,
}

/// When a batch was sent.
#[derive(Clone, Copy)]
pub struct Departure {
    at: Instant,
    answered: u64,
}

impl Window {
    /// A `rate` of 0 is no limit.
    pub fn new(rate: u64) -> Self {
        let largest_batch = match rate {
            0 => BATCH,
            rate => (rate / BATCHES_PER_SECOND).clamp(1, BATCH as u64) as usize,
        };
        Self {
            batch: FIRST_BATCH.min(largest_batch),
            largest_batch,
            bytes_per_key: 1,
            keys_per_second: 0.0,
            round_trip: None,
            answered: 0,
            recovering: false,
        }
    }

    pub fn largest_batch(&self) -> usize {
        self.largest_batch
    }

    /// The keys in the next batch, for all `nodes` together.
    pub fn batch(&self, nodes: usize) -> usize {
        match self.batch.min(BATCH_BYTES / self.bytes_per_key) {
            0 | 1 => 1,
            each if self.largest_batch < BATCH => each,
            each => each * nodes,
        }
    }

    /// The keys to keep in flight. Twice what the round trip holds lets the rate double until Redis is the limit.
    pub fn keys(&self, nodes: usize) -> usize {
        if self.recovering {
            return self.batch(nodes);
        }
        let pipe = (2.0 * self.keys_per_second * self.round_trip.unwrap_or_default().as_secs_f64())
            as usize;
        let wanted = pipe.max((FEWEST_BATCHES * nodes).min(MOST_QUEUED) * self.batch(nodes));
        wanted.min(MOST_KEYS).min(MOST_BYTES / self.bytes_per_key)
    }

    pub fn depart(&self, now: Instant) -> Departure {
        Departure {
            at: now,
            answered: self.answered,
        }
    }

    /// A batch of `keys` was answered. Its commands and replies were `bytes` long.
    pub fn arrive(&mut self, departure: Departure, now: Instant, keys: usize, bytes: usize) {
        self.answered += keys as u64;
        let took = now - departure.at;
        self.round_trip = Some(self.round_trip.map_or(took, |least| least.min(took)));
        let seconds = took.as_secs_f64().max(1e-6);
        let rate = (self.answered - departure.answered) as f64 / seconds;
        self.keys_per_second = rate.max(self.keys_per_second * 0.99);
        // One large value shrinks the window at once, and is forgotten over the next batches.
        self.bytes_per_key = (bytes / keys.max(1)).max(self.bytes_per_key * 3 / 4).max(1);
        if keys >= self.batch {
            self.batch = (self.batch * 2).min(self.largest_batch);
        }
        self.recovering = false;
    }

    /// Other commands, with replies of other sizes, are about to be sent.
    pub fn restart(&mut self) {
        self.batch = self.batch.min(FIRST_BATCH);
        (self.keys_per_second, self.round_trip) = (0.0, None);
    }

    /// A connection broke. If one key's reply is what breaks it, ever smaller batches, one at a time,
    /// end with that key alone.
    pub fn back_off(&mut self) {
        self.batch = (self.batch / 4).max(1);
        self.recovering = true;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// The keys in flight after 2,000 batches to a server that answers a key each microsecond.
    fn settle(round_trip: Duration, value_bytes: usize) -> usize {
        let (mut window, mut now) = (Window::new(0), Instant::now());
        let (mut flying, mut keys, mut server_free) = (VecDeque::new(), 0, now);
        for _ in 0..2000 {
            while keys == 0 || keys + window.batch(1) <= window.keys(1) {
                let batch = window.batch(1);
                server_free = server_free.max(now) + Duration::from_micros(batch as u64);
                flying.push_back((window.depart(now), server_free + round_trip, batch));
                keys += batch;
            }
            let (departure, arrival, batch) = flying.pop_front().unwrap();
            (now, keys) = (arrival, keys - batch);
            window.arrive(departure, now, batch, batch * value_bytes);
        }
        window.keys(1)
    }

    #[test]
    fn window_follows_the_round_trip_and_the_size_of_replies() {
        assert_eq!(
            settle(Duration::from_micros(50), 100),
            FEWEST_BATCHES * BATCH
        );
        assert!((15_000..=21_000).contains(&settle(Duration::from_millis(10), 100)));
        assert_eq!(settle(Duration::from_micros(1), 1 << 20), FEWEST_BATCHES);
        assert_eq!(settle(Duration::from_millis(10), 1 << 20), 16);
    }
}
