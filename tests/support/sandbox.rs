//! A home of its own in which to run `haulyard` commands and servers.

use std::{
    ffi::OsStr,
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use haulyard::client::{Connection, Credentials};
use tempfile::TempDir;

use super::{Process, Ran, RunExt, free_port, process::Signal, tool, wait_until};

pub struct Sandbox {
    dir: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        let dir = tempfile::Builder::new()
            .prefix("haulyard-")
            .tempdir()
            .unwrap();
        // Some servers drop root before they read their files.
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o755)).unwrap();
        Self { dir }
    }

    /// The data directory is `path("data")`, and a server's `--files` is `path("data/files")`.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(relative)
    }

    /// Writes a file, and its parents.
    pub fn write(&self, relative: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// `haulyard ARGS`, run from the sandbox with none of the caller's settings.
    pub fn haulyard(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_haulyard"));
        command
            .args(args)
            .current_dir(&self.dir)
            .env_clear()
            .env("HOME", self.dir.path())
            .env("HAULYARD_DATA", self.path("data"));
        command
    }

    /// `haulyard serve ARGS` on a free port, once it is ready.
    pub fn serve(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Server {
        let mut command = self.haulyard(["serve"]);
        command.args(args);
        Server::start(command)
    }
}

pub struct Server {
    pub process: Process,
    pub port: u16,
    /// As `--server` takes it.
    pub address: String,
    metrics_port: u16,
    command: Command,
}

impl Server {
    /// Runs a `haulyard serve` command on a free port, and waits until it is ready.
    pub fn start(mut command: Command) -> Self {
        let (port, metrics_port) = (free_port(), free_port());
        let address = format!("127.0.0.1:{port}");
        command.args([
            "--listen",
            &address,
            "--metrics-listen",
            &format!("127.0.0.1:{metrics_port}"),
        ]);
        Self {
            process: until_ready(&mut command),
            port,
            address,
            metrics_port,
            command,
        }
    }

    /// SIGTERM, after which it must exit with status 0.
    #[track_caller]
    pub fn stop(&mut self) -> Ran {
        self.process.signal(Signal::TERM);
        self.process.wait().ok()
    }

    /// Starts it again on the same port, after kill -9 if it still runs.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = until_ready(&mut self.command);
    }

    /// SIGHUP, and waits until that has been dealt with.
    pub fn reload(&self) {
        let reloads = || {
            let log = self.log();
            log.matches(r#""message":"reloaded""#).count()
                + log.matches("keeping the settings in use").count()
        };
        let before = reloads();
        self.process.signal(Signal::HUP);
        wait_until("the reload", || reloads() > before);
    }

    /// Needs a tokio runtime.
    pub fn connection(&self) -> Connection {
        Connection::open(&self.address.parse().unwrap(), &Credentials::default()).unwrap()
    }

    /// Calls `SERVICE/METHOD` with a JSON request, as a user would by hand.
    pub fn grpcurl(&self, method: &str, request: &str) -> Ran {
        tool("grpcurl")
            .args(["-plaintext", "-d", request, &self.address, method])
            .run()
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }

    /// The Prometheus page.
    pub fn metrics(&self) -> String {
        let mut stream = TcpStream::connect(("127.0.0.1", self.metrics_port)).unwrap();
        stream
            .write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
            .unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        reply.split_once("\r\n\r\n").unwrap().1.to_owned()
    }

    /// The sum of the samples whose lines hold every one of `parts`.
    pub fn metric(&self, parts: &[&str]) -> f64 {
        let page = self.metrics();
        let samples = page
            .lines()
            .filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
        samples
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }
}

fn until_ready(command: &mut Command) -> Process {
    let mut process = command.start();
    wait_until("the server to be ready", || {
        assert!(
            process.is_running(),
            "the server exited: {}",
            process.stderr()
        );
        process.stderr().contains(r#""message":"ready""#)
    });
    process
}
