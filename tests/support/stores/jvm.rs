//! The Java servers and their own clients, through `tests/stores/jvm/run`.

use std::{
    fs,
    io::Write,
    path::Path,
    process::{ChildStdin, Command, Stdio},
    time::{Duration, Instant},
};

use super::Database;
use crate::support::{
    Process, RunExt, Sandbox, certs::Authority, free_port, tools_dir, wait_for_port, wait_until,
};

/// Two of these may start at once, beside other tests.
const STARTING: Duration = Duration::from_secs(300);

struct Home {
    sandbox: Sandbox,
    /// For a benchmark. Tests keep to a small heap.
    heap: Option<&'static str>,
}

impl Home {
    fn new(heap: Option<&'static str>) -> Self {
        let installed = tools_dir().join("hbase/.done").exists();
        assert!(
            installed,
            "the Java servers are not installed; tests/run --all installs them"
        );
        let sandbox = Sandbox::new();
        Self { sandbox, heap }
    }

    fn program(&self, name: &str, ports: &[u16]) -> Command {
        let mut command =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores/jvm/run"));
        command.arg(self.sandbox.path("")).arg(name);
        command.args(ports.iter().map(u16::to_string));
        command.envs(self.heap.map(|heap| ("HEAP", heap)));
        command
    }
}

fn wait_for_log(process: &mut Process, words: &str) {
    let start = Instant::now();
    while !process.stderr().contains(words) {
        assert!(process.is_running(), "the server exited");
        assert!(start.elapsed() < STARTING, "gave up waiting for {words}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// One node with the keyspace `Store`. It wants a password, and offers TLS.
pub struct Cassandra {
    process: Process,
    pub port: u16,
    pub authority: Authority,
    /// Its `commitlog_sync` from the next restart.
    pub sync: &'static str,
    storage_port: u16,
    home: Home,
}

impl Cassandra {
    pub fn start(heap: Option<&'static str>) -> Self {
        let home = Home::new(heap);
        let authority = Authority::new(&home.sandbox.path("ca"));
        let issued = authority.issue("cassandra");
        let pem = [issued.key, issued.certificate].map(|file| fs::read(file).unwrap());
        home.sandbox.write("tls.pem", pem.concat());
        let (port, storage_port, sync) = (free_port(), free_port(), "batch");
        let mut process = home
            .program("cassandra", &[port, storage_port])
            .arg(sync)
            .start();
        wait_for_log(&mut process, "Created default superuser");
        wait_for_port(port);
        let cassandra = Self {
            process,
            port,
            authority,
            sync,
            storage_port,
            home,
        };
        cassandra.cql("CREATE KEYSPACE \"Store\" WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}");
        cassandra
    }

    /// Takes its data directory past the size at which it refuses writes, or back. Superusers are exempt.
    pub fn set_full(&self, full: bool) {
        let sparse = fs::File::create(self.home.sandbox.path("data/filler")).unwrap();
        sparse.set_len(if full { 4 << 30 } else { 0 }).unwrap();
    }

    /// `CqlClient.java`, before its own arguments.
    pub fn client(&self) -> Command {
        self.home.program("CqlClient", &[self.port])
    }

    /// Runs a statement a line. Gives a line for each row that they return, with its values in hex.
    pub fn cql(&self, statements: &str) -> String {
        self.client()
            .arg("cql")
            .run_with_input(statements.as_bytes())
            .ok()
            .text()
            .to_owned()
    }
}

impl Database for Cassandra {
    fn url(&self) -> String {
        format!(
            "cassandra://cassandra:cassandra@127.0.0.1:{}/Store",
            self.port
        )
    }

    fn kill(&mut self) {
        self.process.kill();
    }

    fn restart(&mut self) {
        let mut command = self
            .home
            .program("cassandra", &[self.port, self.storage_port]);
        self.process = command.arg(self.sync).start();
        wait_for_log(&mut self.process, "Startup complete");
    }

    fn cpu_time(&self) -> Duration {
        self.process.cpu_time()
    }
}

/// A master with its ZooKeeper and region server, and a Thrift2 gateway with default settings.
pub struct HBase {
    pub master: Process,
    gateway: Process,
    ports: [u16; 4],
    home: Home,
}

impl HBase {
    pub fn start(heap: Option<&'static str>) -> Self {
        let (home, ports) = (Home::new(heap), [(); 4].map(|()| free_port()));
        let (master, gateway) = Self::launch(&home, ports);
        Self {
            master,
            gateway,
            ports,
            home,
        }
    }

    fn launch(home: &Home, ports: [u16; 4]) -> (Process, Process) {
        let mut master = home.program("hbase", &ports[..3]).start();
        wait_for_log(&mut master, "Master has completed initialization");
        let gateway = home.program("gateway", &ports[3..]).start();
        wait_for_port(ports[3]);
        (master, gateway)
    }

    /// `HBaseClient.java`, before its arguments.
    pub fn client(&self) -> Command {
        self.home.program("HBaseClient", &[])
    }
}

impl Database for HBase {
    fn url(&self) -> String {
        format!("hbase://127.0.0.1:{}", self.ports[3])
    }

    fn kill(&mut self) {
        self.master.kill();
        self.gateway.kill();
    }

    fn restart(&mut self) {
        (self.master, self.gateway) = Self::launch(&self.home, self.ports);
    }

    fn cpu_time(&self) -> Duration {
        self.master.cpu_time() + self.gateway.cpu_time()
    }
}

/// A NameNode and a DataNode, with blocks of 1 MiB.
pub struct Hdfs {
    pub process: Process,
    pub address: String,
    orders: ChildStdin,
    _home: Home,
}

impl Hdfs {
    pub fn start() -> Self {
        let (home, port) = (Home::new(None), free_port());
        let mut process =
            Process::spawn_with_input(&mut home.program("hdfs", &[port]), Stdio::piped());
        Self {
            orders: process.take_input(),
            process,
            address: format!("127.0.0.1:{port}"),
            _home: home,
        }
    }

    pub fn upload(&mut self, local: &Path, remote: &str) {
        let done = |process: &Process| process.stdout().matches("uploaded").count();
        let before = done(&self.process);
        writeln!(self.orders, "{} {remote}", local.display()).unwrap();
        wait_until("the upload to HDFS", || {
            assert!(self.process.is_running(), "HDFS exited");
            done(&self.process) > before
        });
    }
}
