//! ChunkStore on shared databases, `chunk copy`, and IP tables at URLs.

mod conformance;
mod copy;
mod faults;
mod s3;
mod sharing;
mod slow_servers;
mod tables;

use std::process::Command;

use bytes::Bytes;

use crate::support::{RunExt, Sandbox, random_bytes};

const MIB: usize = 1 << 20;

fn data(seed: u64, len: usize) -> Bytes {
    random_bytes(seed, len).into()
}

/// One store, through `haulyard chunk`.
struct Store {
    sandbox: Sandbox,
    url: String,
}

impl Store {
    fn at(url: impl Into<String>) -> Self {
        Self {
            sandbox: Sandbox::new(),
            url: url.into(),
        }
    }

    fn embedded() -> Self {
        let sandbox = Sandbox::new();
        let url = sandbox.path("store").display().to_string();
        Self { sandbox, url }
    }

    /// `words` are parted by spaces.
    fn chunk(&self, words: &str) -> Command {
        let mut command = self.sandbox.haulyard(["chunk"]);
        command.args(words.split(' ')).args(["--store", &self.url]);
        command
    }

    /// Returns the generation.
    #[track_caller]
    fn put(&self, words: &str, contents: &[u8]) -> String {
        let stored = self
            .chunk(&format!("put --json {words}"))
            .run_with_input(contents)
            .ok();
        stored.json()[0]["generation"].as_str().unwrap().to_owned()
    }

    /// Not `assert_eq!`, which would print megabytes.
    #[track_caller]
    fn assert_holds(&self, words: &str, expected: &[u8]) {
        let found = self.chunk(&format!("get {words}")).run().ok().stdout;
        assert!(found == expected, "{words} gives other data");
    }

    #[track_caller]
    fn keys(&self, words: &str) -> Vec<String> {
        let objects = self
            .chunk(format!("ls --json {words}").trim())
            .run()
            .ok()
            .json();
        objects
            .iter()
            .map(|object| object["key"].as_str().unwrap().to_owned())
            .collect()
    }
}
