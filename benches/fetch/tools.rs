//! The three tools' command lines, each at its best, and a way to time them.

use std::{
    fs,
    process::Command,
    time::{Duration, Instant},
};

use crate::support::{RunExt, Sandbox, ftp::PASSWORD, tool};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Haulyard,
    Lftp,
    Rclone,
}

/// Where the server is, and the network namespace that reaches it.
pub struct Place {
    /// The authority to trust, with explicit TLS.
    pub ca_file: Option<String>,
    pub host: &'static str,
    pub port: u16,
    pub namespace: Option<String>,
}

impl Place {
    pub fn loopback(port: u16) -> Self {
        Self {
            ca_file: None,
            host: "127.0.0.1",
            port,
            namespace: None,
        }
    }

    pub fn url(&self) -> String {
        format!("ftp://ftp:{PASSWORD}@{}:{}", self.host, self.port)
    }

    fn reach(&self, command: Command) -> Command {
        match &self.namespace {
            Some(namespace) => wrapped("ip", &["netns", "exec", namespace], &command),
            None => command,
        }
    }
}

impl Tool {
    pub const ALL: [Self; 3] = [Self::Haulyard, Self::Lftp, Self::Rclone];

    /// rclone's rate is taken from what it has moved by then.
    pub fn time_limit(self) -> u32 {
        if self == Self::Rclone { 10 } else { 300 }
    }

    /// Moves every file to `out`.
    pub fn moving(self, home: &Sandbox, place: &Place, connections: u32) -> Command {
        let count = connections.to_string();
        place.reach(match self {
            Self::Haulyard => {
                let url = place.url().replace(
                    "ftp://",
                    if place.ca_file.is_some() {
                        "ftpes://"
                    } else {
                        "ftp://"
                    },
                );
                let mut command = home.haulyard([
                    "fetch",
                    &url,
                    "out",
                    "--delete",
                    "--settle",
                    "0",
                    "--connections",
                    &count,
                ]);
                command.args(place.ca_file.iter().flat_map(|file| ["--ca-file", file]));
                command
            }
            Self::Lftp => lftp(
                home,
                place,
                &format!(
                    "mirror --parallel={count} --no-perms --ignore-time --Remove-source-files . out"
                ),
            ),
            Self::Rclone => rclone(
                home,
                place,
                &[
                    "move",
                    ":ftp:",
                    "out",
                    "--transfers",
                    &count,
                    "--checkers",
                    &count,
                    "--no-check-dest",
                ],
            ),
        })
    }

    /// Starts on a huge directory. rclone only copies: to move a file, it lists the directory again.
    pub fn starting_soonest(self, home: &Sandbox, place: &Place) -> Command {
        match self {
            Self::Rclone => rclone(
                home,
                place,
                &[
                    "copy",
                    ":ftp:",
                    "out",
                    "--transfers",
                    "16",
                    "--no-check-dest",
                ],
            ),
            _ => self.moving(home, place, 16),
        }
    }

    /// Copies `large` to `out`.
    pub fn copying_one(self, home: &Sandbox, place: &Place) -> Command {
        match self {
            Self::Haulyard => {
                home.haulyard(["fetch", &(place.url() + "/large"), "out", "--settle", "0"])
            }
            Self::Lftp => lftp(home, place, "pget -n2 large -o out/large"),
            Self::Rclone => rclone(
                home,
                place,
                &[
                    "copyto",
                    ":ftp:large",
                    "out/large",
                    "--multi-thread-streams",
                    "2",
                ],
            ),
        }
    }
}

fn lftp(home: &Sandbox, place: &Place, work: &str) -> Command {
    let settings = "set ftp:sync-mode off; set ftp:use-mdtm no; set xfer:use-temp-file yes; set xfer:buffer-size 1M";
    // pget needs the size, to split the file.
    let size = if work.starts_with("pget") {
        "yes"
    } else {
        "no"
    };
    let tls = place
        .ca_file
        .as_ref()
        .map_or("set ftp:ssl-allow no".into(), |file| {
            format!("set ftp:ssl-force yes; set ssl:ca-file {file}")
        });
    let mut command = tool("lftp");
    command.args([
        "--norc",
        "-c",
        &format!(
            "{settings}; {tls}; set ftp:use-size {size}; open {}; {work}",
            place.url()
        ),
    ]);
    command
        .current_dir(home.path(""))
        .env("HOME", home.path(""));
    command
}

fn rclone(home: &Sandbox, place: &Place, work: &[&str]) -> Command {
    let password = tool("rclone").args(["obscure", PASSWORD]).run().ok();
    let mut command = tool("rclone");
    command.args(work).args([
        "--config",
        "",
        "--ignore-checksum",
        "--ftp-user",
        "ftp",
        "--ftp-pass",
        password.text().trim(),
    ]);
    command
        .args([
            "--ftp-host",
            place.host,
            "--ftp-port",
            &place.port.to_string(),
        ])
        .current_dir(home.path(""));
    command
}

/// `program ARGS COMMAND`, with the command's own directory and settings.
pub fn wrapped(program: &str, args: &[&str], command: &Command) -> Command {
    let mut outer = tool(program);
    outer
        .args(args)
        .arg(command.get_program())
        .args(command.get_args());
    outer.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    if let Some(dir) = command.get_current_dir() {
        outer.current_dir(dir);
    }
    outer
}

pub struct Run {
    pub seconds: f64,
    pub cpu_seconds: f64,
}

impl Run {
    /// Runs `command` until it succeeds, or for `limit` seconds.
    pub fn to_the_end(command: Command, home: &Sandbox, limit: u32) -> Self {
        let usage = home.path("usage");
        let limited = wrapped(
            "timeout",
            &["--foreground", "--signal=KILL", &limit.to_string()],
            &command,
        );
        let mut timed = wrapped(
            "time",
            &[
                "--quiet",
                "--format=%U %S",
                "--output",
                usage.to_str().unwrap(),
            ],
            &limited,
        );
        let start = Instant::now();
        let mut process = timed.start();
        while process.is_running() {
            std::thread::sleep(Duration::from_millis(5));
        }
        let seconds = start.elapsed().as_secs_f64();
        if seconds < limit.into() {
            process.wait().ok();
        }
        let usage = fs::read_to_string(usage).unwrap();
        Self {
            seconds,
            cpu_seconds: usage
                .split_whitespace()
                .map(|part| part.parse::<f64>().unwrap())
                .sum(),
        }
    }
}
