//! KvSweep against real Redis, Valkey and twemproxy, and through a proxy that lies, stalls and resets.

mod access;
mod api;
mod cluster;
mod command;
mod faults;
mod large;
mod recovery;
mod sharing;
mod values;

use std::{collections::BTreeMap, fs, process::Command};

use serde_json::{Value, json};

use crate::support::{Ran, RunExt, Sandbox, wait_for};

/// A sandbox with a list of keys in `keys.txt`.
struct Sweeper {
    sandbox: Sandbox,
}

impl Sweeper {
    fn of(keys: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let sandbox = Sandbox::new();
        sandbox.write(
            "keys.txt",
            keys.into_iter()
                .map(|key| format!("{}\n", key.as_ref()))
                .collect::<String>(),
        );
        Self { sandbox }
    }

    /// Asks for `key:N` for each N below `count`.
    fn numbered(count: usize) -> Self {
        Self::of((0..count).map(|n| format!("key:{n}")))
    }

    /// `haulyard WORDS`, none of which holds a space.
    fn haulyard(&self, words: &str) -> Command {
        self.sandbox.haulyard(words.split_whitespace())
    }

    /// Sweeps the list into `out`, and prints the job as JSON.
    fn command(&self, url: &str, more: &str) -> Command {
        self.haulyard(&format!(
            "sweep {url} --keys keys.txt --out out --json {more}"
        ))
    }

    /// Returns the job's progress.
    #[track_caller]
    fn sweep(&self, url: &str, more: &str) -> Value {
        progress(&self.command(url, more).run().ok())
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.sandbox.path(name)).unwrap()
    }

    /// The lines of `out`, without their rounds.
    fn results(&self) -> Vec<Value> {
        let parse = |line| {
            let mut result: Value = serde_json::from_str(line).unwrap();
            assert!(
                result
                    .as_object_mut()
                    .unwrap()
                    .remove("round")
                    .unwrap()
                    .as_u64()
                    >= Some(1)
            );
            result
        };
        self.read("out").lines().map(parse).collect()
    }

    /// The results of keys that were each asked for once.
    fn by_key(&self) -> BTreeMap<String, Value> {
        let mut results = BTreeMap::new();
        for result in self.results() {
            let key = result["key"]
                .as_str()
                .or(result["key_base64"].as_str())
                .unwrap()
                .to_owned();
            assert_eq!(results.insert(key, result), None);
        }
        results
    }

    /// Asserts that `out` has the first `existing` numbered keys with their values, and the rest of
    /// `asked` as missing, each once, and nothing else.
    #[track_caller]
    fn expect(&self, existing: usize, asked: usize) {
        let mut seen = vec![false; asked];
        for line in self.read("out").lines() {
            let n: usize = line
                .split(['"', ':'])
                .nth(5)
                .and_then(|n| n.parse().ok())
                .expect(line);
            let start = match n < existing {
                true => format!(
                    r#"{{"key":"key:{n}","status":"found","type":"string","value":"value:{n}","round":"#
                ),
                false => format!(r#"{{"key":"key:{n}","status":"missing","round":"#),
            };
            assert!(line.starts_with(&start), "{line}");
            assert!(
                !std::mem::replace(&mut seen[n], true),
                "key:{n} is repeated"
            );
        }
        assert_eq!(seen.iter().position(|seen| !seen), None, "a key is lost");
    }

    /// Waits until the newest job's progress satisfies `condition`, and returns the job.
    fn wait_for_job(&self, condition: impl Fn(&Value) -> bool) -> Value {
        wait_for("the job to advance", || {
            self.haulyard("job ls --json")
                .run()
                .ok()
                .json()
                .pop()
                .filter(|job| condition(&job["progress"]))
        })
    }
}

fn progress(ran: &Ran) -> Value {
    ran.json().pop().unwrap()["progress"].take()
}

fn job_id(ran: &Ran) -> String {
    ran.json().pop().unwrap()["info"]["id"]
        .as_str()
        .unwrap()
        .into()
}

/// The sum of one statistic over all rounds.
fn total(progress: &Value, name: &str) -> u64 {
    progress["rounds"]
        .as_array()
        .unwrap()
        .iter()
        .map(|round| round[name].as_u64().unwrap())
        .sum()
}

fn found(key: &str, kind: &str, value: Value) -> Value {
    json!({"key": key, "status": "found", "type": kind, "value": value})
}
