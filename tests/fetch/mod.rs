//! Fetch, against four real servers and, for faults that those will not show, a scripted one.

mod archive;
mod choosing;
mod chunks;
mod crashes;
mod faults;
mod looks;
mod names;
mod only_copy;
mod servers;
mod service;
mod shifting;

use std::{fs, path::PathBuf, process::Command};

use serde_json::Value;

use crate::support::{
    Ran, RunExt, Sandbox,
    ftp::{Tree, tree},
    random_bytes,
};

/// Large enough to be staged as it arrives, and to be resumed.
const LARGE: usize = 3 << 20;

/// A user who fetches into `out`.
struct User {
    home: Sandbox,
    out: PathBuf,
}

impl User {
    fn new() -> Self {
        let home = Sandbox::new();
        Self {
            out: home.path("out"),
            home,
        }
    }

    fn command(&self, url: &str, options: &[&str]) -> Command {
        let mut command = self.home.haulyard(["fetch", url]);
        command.arg(&self.out).args(options);
        command
    }

    #[track_caller]
    fn fetch(&self, url: &str, options: &[&str]) -> Ran {
        self.command(url, options).run()
    }

    /// Fetches, which must succeed, and returns the job's progress.
    #[track_caller]
    fn progress(&self, url: &str, options: &[&str]) -> Value {
        let ran = self.command(url, options).arg("--json").run().ok();
        ran.json().pop().unwrap()["progress"].take()
    }

    fn files(&self) -> Tree {
        tree(&self.out)
    }

    /// The files in staging.
    fn staged(&self) -> Vec<PathBuf> {
        let list = |dir: PathBuf| {
            fs::read_dir(dir)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
        };
        list(self.out.join(".haulyard"))
            .flat_map(|source| list(source.join("staging")))
            .collect()
    }

    /// How much of a large download a resume would trust, as its last page says.
    fn synced(&self) -> u64 {
        let read = |path: &PathBuf| {
            let bytes = fs::read(path).ok()?;
            let page = bytes
                .get(bytes.len().checked_sub(4096)?..)?
                .strip_prefix(b"HYFPARTL")?;
            Some(u64::from_le_bytes(*page[20..].first_chunk()?))
        };
        self.staged().iter().find_map(read).unwrap_or(0)
    }
}

fn files(files: &[(&str, &str)]) -> Tree {
    files
        .iter()
        .map(|(name, contents)| (name.as_bytes().into(), contents.as_bytes().into()))
        .collect()
}

/// `count` files of different lengths and contents.
fn many(count: u64) -> Tree {
    (0..count)
        .map(|seed| {
            (
                format!("file-{seed}.dat").into(),
                random_bytes(seed, seed as usize * 37 % 5000),
            )
        })
        .collect()
}

/// Compares without printing megabytes.
#[track_caller]
fn assert_same(actual: &Tree, expected: &Tree) {
    let differing = actual
        .keys()
        .chain(expected.keys())
        .filter(|name| actual.get(*name) != expected.get(*name));
    let length = |tree: &Tree, name| tree.get(name).map(Vec::len);
    let shown = differing.take(10).map(|name| {
        (
            name.escape_ascii().to_string(),
            length(actual, name),
            length(expected, name),
        )
    });
    assert_eq!(
        shown.collect::<Vec<_>>(),
        [],
        "name, actual length, expected length"
    );
}
