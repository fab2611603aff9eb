//! Real Redis servers, alone and in groups, and a proxy that makes them unreliable.

mod cluster;
mod proxy;

use std::{
    fs,
    path::{Path, PathBuf},
};

pub use cluster::Cluster;
pub use proxy::{Faults, Recurring, RedisProxy};
use redis::{Connection, FromRedisValue, Value};
use tempfile::TempDir;

use super::{Process, RunExt, free_port, tool, wait_for_port, wait_until};

pub struct Redis {
    pub port: u16,
    pub process: Process,
    program: &'static str,
    arguments: Vec<String>,
    dir: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        Self::with("")
    }

    /// With more lines for its configuration file.
    pub fn with(settings: &str) -> Self {
        Self::launch("redis-server", settings, false)
    }

    pub fn valkey(settings: &str) -> Self {
        Self::launch("valkey-server", settings, false)
    }

    /// A replica that is synced with `primary`.
    pub fn replica_of(primary: &Self) -> Self {
        let replica = Self::with(&format!("replicaof 127.0.0.1 {}", primary.port));
        replica.wait_until_synced();
        replica
    }

    /// A Sentinel that knows `primary` as "main", and can fail it over alone.
    pub fn sentinel(primary: &Self) -> Self {
        let settings = format!(
            "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 1500",
            primary.port
        );
        Self::launch("redis-server", &settings, true)
    }

    fn launch(program: &'static str, settings: &str, is_sentinel: bool) -> Self {
        let (port, dir) = (free_port(), tempfile::tempdir().unwrap());
        let data = "save \"\"\nenable-debug-command yes\nrepl-diskless-sync-delay 0";
        let (path, data) = (dir.path().display(), if is_sentinel { "" } else { data });
        let file = dir.path().join("redis.conf");
        fs::write(
            &file,
            format!("bind 127.0.0.1\nport {port}\ndir {path}\n{data}\n{settings}\n"),
        )
        .unwrap();
        let mut arguments = vec![file.display().to_string()];
        arguments.extend(is_sentinel.then(|| "--sentinel".into()));
        let process = tool(program).args(&arguments).start();
        wait_for_port(port);
        Self {
            port,
            process,
            program,
            arguments,
            dir,
        }
    }

    /// Starts it again from its last SAVE, after kill -9 if it still runs.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = tool(self.program).args(&self.arguments).start();
        wait_for_port(self.port);
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn connect(&self) -> Connection {
        redis::Client::open(self.url())
            .unwrap()
            .get_connection()
            .unwrap()
    }

    /// Runs a command whose words hold no spaces.
    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        let words: Vec<_> = command.split(' ').collect();
        redis::cmd(words[0])
            .arg(&words[1..])
            .query(&mut self.connect())
            .unwrap()
    }

    #[track_caller]
    pub fn run(&self, command: &str) {
        self.ask::<Value>(command);
    }

    /// Runs a Lua statement for each `i` from 0 to `count - 1`.
    pub fn for_each(&self, count: usize, statement: &str) {
        let script = format!("for i = 0, {count} - 1 do {statement} end");
        redis::cmd("EVAL")
            .arg(script)
            .arg(0)
            .exec(&mut self.connect())
            .unwrap();
    }

    /// Sets `key:N` to `value:N` for each N below `count`.
    pub fn fill(&self, count: usize) {
        self.run(&format!("DEBUG POPULATE {count}"));
    }

    /// How often it has run a command, in lower case.
    pub fn calls(&self, command: &str) -> u64 {
        let statistics: String = self.ask("INFO commandstats");
        let calls = statistics.split_once(&format!("cmdstat_{command}:calls="));
        calls.map_or(0, |(_, rest)| {
            rest.split(',').next().unwrap().parse().unwrap()
        })
    }

    pub fn wait_until_synced(&self) {
        wait_until("the replica to sync", || {
            self.ask::<String>("INFO replication")
                .contains("master_link_status:up")
        });
    }
}

/// twemproxy in front of some servers.
pub struct Twemproxy {
    pub url: String,
    _process: Process,
}

impl Twemproxy {
    pub fn start(dir: &Path, servers: &[&Redis]) -> Self {
        let (port, file) = (free_port(), dir.join("nutcracker.yml"));
        let servers: String = servers
            .iter()
            .map(|server| format!("  - 127.0.0.1:{}:1\n", server.port))
            .collect();
        fs::write(
            &file,
            format!("pool:\n  listen: 127.0.0.1:{port}\n  redis: true\n  servers:\n{servers}"),
        )
        .unwrap();
        let statistics = free_port().to_string();
        let process = tool("nutcracker")
            .arg("-c")
            .arg(file)
            .args(["-o", "/dev/stderr", "-a", "127.0.0.1", "-s", &statistics])
            .start();
        wait_for_port(port);
        Self {
            url: format!("redis://127.0.0.1:{port}"),
            _process: process,
        }
    }
}
