//! Real servers and faults, for the tests and the benchmarks. Everything listens on loopback, and
//! stops when it is dropped.

#![allow(
    dead_code,
    unused_imports,
    reason = "the tests and the benchmarks each use a part"
)]

pub mod certs;
pub mod disk;
pub mod ftp;
pub mod process;
pub mod proxy;
pub mod redis;
pub mod sandbox;
pub mod stores;

use std::time::{Duration, Instant};

pub use process::{Process, Ran, RunExt, free_port, tool, tools_dir, wait_for_port};
use rand::{Rng, SeedableRng, rngs::SmallRng};
pub use sandbox::{Sandbox, Server};

/// Generous, because tests share a loaded machine. It costs nothing unless a test is failing.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(25)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

pub fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    SmallRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}
