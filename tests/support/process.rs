//! Child processes that always stop, and the ports and programs that they need.

use std::{
    fs::{self, File},
    io::Write,
    net::{TcpListener, TcpStream},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group, set_parent_process_death_signal};
use tempfile::NamedTempFile;

use super::{wait_for, wait_until};

/// Where `tests/run` puts the programs that it installs.
pub fn tools_dir() -> PathBuf {
    dirs::cache_dir()
        .expect("a home directory")
        .join("haulyard/tools")
}

/// A program that `tests/run` installed, or else one of the system's.
pub fn tool(name: &str) -> Command {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut dirs = [tools_dir().join("bin")]
        .into_iter()
        .chain(std::env::split_paths(&path))
        .chain(["/usr/sbin".into()]);
    let found = dirs.find_map(|dir| Some(dir.join(name)).filter(|program| program.exists()));
    Command::new(found.unwrap_or_else(|| panic!("{name} is not installed; tests/run installs it")))
}

/// A free loopback port below the range that the system gives to outgoing connections, so that it stays
/// free while its server starts or restarts. This process never gives the same one twice in a row.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    loop {
        let offset = std::process::id() % 97 * 200 + NEXT.fetch_add(1, Ordering::Relaxed);
        let port = (10_000 + offset % 20_000) as u16;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

pub fn wait_for_port(port: u16) {
    wait_until(&format!("port {port} to open"), || {
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
}

/// A process group, killed when this is dropped or the thread that started it dies.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Starts `command` with no input, and keeps its output.
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with_input(command, Stdio::null())
    }

    pub fn spawn_with_input(command: &mut Command, input: impl Into<Stdio>) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let append = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        command
            .stdin(input)
            .stdout(append(&stdout))
            .stderr(append(&stderr))
            .process_group(0);
        // SAFETY: the closure makes one system call, which is allowed between fork and exec.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self {
            child,
            stdout,
            stderr,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its standard input, if it was started with `Stdio::piped()`.
    pub fn take_input(&mut self) -> std::process::ChildStdin {
        self.child.stdin.take().expect("a piped input")
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// kill -9, for it and its children.
    pub fn kill(&mut self) {
        // They may all have exited already.
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for it to exit by itself.
    #[track_caller]
    pub fn wait(&mut self) -> Ran {
        let status = wait_for("the process to exit", || self.child.try_wait().unwrap());
        Ran {
            code: status.code(),
            stdout: fs::read(&self.stdout).unwrap(),
            stderr: self.stderr(),
        }
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    /// The most memory that it has had resident, in bytes.
    pub fn peak_memory(&self) -> u64 {
        self.peak_memory_if_alive().expect("a live process")
    }

    pub fn peak_memory_if_alive(&self) -> Option<u64> {
        self.status_bytes("VmHWM:")
    }

    pub fn memory(&self) -> u64 {
        self.status_bytes("VmRSS:").expect("a live process")
    }

    /// What it has resident besides its program's pages, which the system drops and rereads as it likes.
    pub fn own_memory(&self) -> u64 {
        self.status_bytes("RssAnon:").expect("a live process")
    }

    pub fn open_files(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.id()))
            .unwrap()
            .count()
    }

    /// User and system time so far.
    pub fn cpu_time(&self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        let fields = stat
            .rsplit_once(") ")
            .unwrap()
            .1
            .split(' ')
            .skip(11)
            .take(2);
        Duration::from_millis(
            10 * fields
                .map(|ticks| ticks.parse::<u64>().unwrap())
                .sum::<u64>(),
        )
    }

    fn status_bytes(&self, field: &str) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        let value = status.lines().find_map(|line| line.strip_prefix(field))?;
        Some(value.trim().trim_end_matches(" kB").parse::<u64>().ok()? << 10)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.stderr();
            eprintln!(
                "--- process {} last wrote:\n{}",
                self.id(),
                &log[log.ceil_char_boundary(log.len().saturating_sub(3000))..]
            );
        }
    }
}

/// A command that has exited.
pub struct Ran {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Ran {
    /// Asserts exit status 0.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    /// Asserts this exit status, and these words on standard error.
    #[track_caller]
    pub fn fails(self, code: i32, saying: &str) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        assert!(
            self.stderr.contains(saying),
            "expected {saying:?} in: {}",
            self.stderr
        );
        self
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.stdout).unwrap()
    }

    /// Each JSON value on standard output.
    pub fn json(&self) -> Vec<serde_json::Value> {
        serde_json::Deserializer::from_slice(&self.stdout)
            .into_iter()
            .map(Result::unwrap)
            .collect()
    }
}

pub trait RunExt {
    /// Runs to its end, with no input.
    fn run(&mut self) -> Ran;
    fn run_with_input(&mut self, input: &[u8]) -> Ran;
    /// Starts it in the background.
    fn start(&mut self) -> Process;
}

impl RunExt for Command {
    #[track_caller]
    fn run(&mut self) -> Ran {
        self.start().wait()
    }

    #[track_caller]
    fn run_with_input(&mut self, input: &[u8]) -> Ran {
        let mut process = Process::spawn_with_input(self, Stdio::piped());
        // It may exit without reading everything.
        let _ = process.take_input().write_all(input);
        process.wait()
    }

    fn start(&mut self) -> Process {
        Process::spawn(self)
    }
}
