//! One data directory, reached in each way in turn. The network ways use TLS.

use std::{
    fs::{self, File},
    rc::Rc,
    time::Instant,
};

use haulyard::client::{Connection, Credentials};
use tokio::runtime::Runtime;
use tonic_health::pb::HealthCheckRequest;

use super::timings::{Timing, Timings};
use crate::support::{RunExt, Sandbox, Server, certs::Authority, tool};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// The command hosts the service.
    Command,
    /// The command has `--server`.
    Server,
    /// The generated client, already connected.
    Grpc,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scale {
    Tiny,
    Usual,
    TenTimes,
}

impl Scale {
    pub const ALL: [Self; 3] = [Self::Tiny, Self::Usual, Self::TenTimes];
}

/// What a piece of work gave: a command's standard output, or what the calls returned.
pub enum Output<T> {
    Printed(Vec<u8>),
    Returned(T),
}

pub struct Rig<'a> {
    pub home: Rc<Sandbox>,
    /// Commands and the server trust it.
    pub authority: Authority,
    scale: Scale,
    size: usize,
    way: Way,
    server: Option<Server>,
    runtime: Runtime,
    timings: &'a mut Timings,
}

impl<'a> Rig<'a> {
    pub fn new(scale: Scale, timings: &'a mut Timings) -> Self {
        let home = Rc::new(Sandbox::new());
        let authority = Authority::new(&home.path("tls"));
        authority.issue("server");
        Self {
            home,
            authority,
            scale,
            size: 0,
            way: Way::Command,
            server: None,
            runtime: Runtime::new().unwrap(),
            timings,
        }
    }

    /// This scale's size, which is also recorded with the timings that follow.
    pub fn size(&mut self, tiny: usize, usual: usize) -> usize {
        self.size = match self.scale {
            Scale::Tiny => tiny,
            Scale::Usual => usual,
            Scale::TenTimes => usual * 10,
        };
        self.size
    }

    /// Runs `round` in each way, three times but for the largest input. `serve` holds the server's options.
    pub fn each_way(&mut self, serve: &str, mut round: impl FnMut(&mut Self)) {
        for way in [Way::Command, Way::Server, Way::Grpc] {
            self.way = way;
            // One process at a time can open the embedded store.
            if way != Way::Command {
                self.start_server(serve);
            }
            for _ in 0..if self.scale == Scale::TenTimes { 1 } else { 3 } {
                round(self);
            }
            self.stop_server();
        }
    }

    /// Whether the command hosts the service, and so takes the service's options.
    pub fn is_hosted(&self) -> bool {
        self.way == Way::Command
    }

    /// Makes calls that are not timed, on a server of their own if none runs.
    pub fn call<T>(&mut self, calls: impl AsyncFnOnce(Connection) -> T) -> T {
        let was_running = self.server.is_some();
        if !was_running {
            self.start_server("");
        }
        let returned = self.runtime.block_on(calls(self.connect()));
        if !was_running {
            self.stop_server();
        }
        returned
    }

    /// Times a piece of work, as `haulyard ARGUMENTS` from start to exit, or as `calls`.
    pub fn time<T>(
        &mut self,
        work: &'static str,
        arguments: &str,
        calls: impl AsyncFnOnce(Connection) -> T,
    ) -> Output<T> {
        tool("sync").run().ok();
        let (elapsed, peak_kilobytes, output) = if self.way == Way::Grpc {
            let (connection, start) = (self.connect(), Instant::now());
            let returned = self.runtime.block_on(calls(connection));
            (start.elapsed(), None, Output::Returned(returned))
        } else {
            let (mut command, start) = (self.command(arguments), Instant::now());
            let ran = command.output().unwrap();
            let elapsed = start.elapsed();
            let said = String::from_utf8_lossy(&ran.stderr);
            assert!(ran.status.success(), "{work}: {said}");
            let peak = said.lines().last().unwrap().parse().unwrap();
            let printed = fs::read(self.home.path("printed")).unwrap();
            (elapsed, Some(peak), Output::Printed(printed))
        };
        self.timings.add(Timing {
            work,
            scale: self.scale,
            size: self.size,
            way: self.way,
            elapsed,
            peak_kilobytes,
        });
        output
    }

    /// Its last line on standard error is its peak memory.
    fn command(&self, arguments: &str) -> std::process::Command {
        let mut command = tool("time");
        command
            .args(["--format=%M", env!("CARGO_BIN_EXE_haulyard")])
            .args(arguments.split_whitespace())
            .args(["--data", "data", "--ca-file", "tls/ca.pem"])
            .current_dir(self.home.path(""))
            .env_clear()
            .stdout(File::create(self.home.path("printed")).unwrap());
        if self.server.is_some() {
            command.args(["--server", &self.address()]);
        }
        command
    }

    fn start_server(&mut self, options: &str) {
        let tls = "--tls-cert tls/server.pem --tls-key tls/server.key --ca-file tls/ca.pem";
        let options = format!("{tls} --files files --drain-delay 0s {options}");
        self.server = Some(self.home.serve(options.split_whitespace()));
    }

    fn stop_server(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.stop();
        }
    }

    fn address(&self) -> String {
        format!("https://{}", self.server.as_ref().unwrap().address)
    }

    fn connect(&self) -> Connection {
        let credentials = Credentials {
            ca_file: Some(self.authority.file.clone()),
            ..Credentials::default()
        };
        self.runtime.block_on(async {
            let opened = Connection::open(&self.address().parse().unwrap(), &credentials).unwrap();
            let check = HealthCheckRequest::default();
            opened.health().check(check).await.unwrap();
            opened
        })
    }
}

/// A size between `least` and `most` that depends on `n` alone. Each doubling is as likely as the next.
pub fn mixed_size(n: usize, least: usize, most: usize) -> usize {
    let share = (n as f64 * std::f64::consts::GOLDEN_RATIO).fract();
    (least as f64 * (most as f64 / least as f64).powf(share)) as usize
}
