//! The keys and values that are timed, and the check of every output.

use std::{
    fs::File,
    io::{BufRead, BufReader, BufWriter, Write},
    path::Path,
};

use rand::{SeedableRng, rngs::SmallRng, seq::SliceRandom};

use crate::support::redis::{Cluster, Redis};

/// As redis-benchmark names them.
pub fn key(n: usize) -> String {
    format!("key:{n:012}")
}

fn string(n: usize) -> String {
    format!("{n:010}").repeat(10)
}

/// What a key's line holds.
#[derive(Clone, Copy)]
pub enum Values {
    /// 100 bytes.
    Strings,
    /// Three fields.
    Hashes,
    /// The key's number.
    Numbers,
}

impl Values {
    pub fn load(self, count: usize) -> Redis {
        let redis = Redis::start();
        let command = match self {
            Self::Strings => "'SET', key, string.rep(string.format('%010d', i), 10)",
            Self::Hashes => "'HSET', key, 'id', i, 'name', 'user' .. i, 'city', 'Fuzhou'",
            Self::Numbers => "'SET', key, i",
        };
        redis.for_each(
            count,
            &format!("local key = string.format('key:%012d', i) redis.call({command})"),
        );
        redis
    }

    fn text(self, n: usize) -> String {
        match self {
            Self::Strings => string(n),
            Self::Hashes => format!(r#"{{"id":"{n}","name":"user{n}","city":"Fuzhou"}}"#),
            Self::Numbers => n.to_string(),
        }
    }

    /// Asserts that the file has each of the first `count` keys once, with its value. It is TSV or, for
    /// strings, JSON Lines.
    pub fn verify(self, path: &Path, count: usize) {
        let mut seen = vec![false; count];
        for line in BufReader::new(File::open(path).unwrap()).lines() {
            let line = line.unwrap();
            let (key, value) = line.split_once('\t').unwrap_or_else(|| {
                let words: Vec<_> = line.split('"').collect();
                (words[3], words[15])
            });
            let n: usize = key[4..].parse().unwrap();
            assert!(
                value == self.text(n) && !std::mem::replace(&mut seen[n], true),
                "{line}"
            );
        }
        assert!(seen.into_iter().all(|seen| seen), "keys are lost");
    }
}

pub fn load_cluster(count: usize) -> Cluster {
    let cluster = Cluster::start();
    cluster.set_all((0..count).map(|n| (key(n), string(n))));
    cluster
}

/// Writes the keys with these numbers, shuffled: Redis is much faster in the order of insertion.
pub fn write_keys(path: &Path, numbers: impl Iterator<Item = usize>) {
    let mut numbers: Vec<_> = numbers.collect();
    numbers.shuffle(&mut SmallRng::seed_from_u64(1));
    let mut file = BufWriter::new(File::create(path).unwrap());
    numbers
        .into_iter()
        .for_each(|n| writeln!(file, "{}", key(n)).unwrap());
    file.into_inner().unwrap().sync_all().unwrap();
}
