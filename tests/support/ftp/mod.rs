//! Real FTP servers, each serving a directory of its own.

mod scripted;
mod tree;

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::Write,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, SystemTime},
};

use rustix::process::{Pid, Signal, getegid, geteuid, kill_process};

pub use self::{
    scripted::{Client, Scripted},
    tree::{Tree, count, tree},
};
use super::{
    Process, RunExt, Sandbox, certs::Authority, free_port, tool, tools_dir, wait_for_port,
};

pub const PASSWORD: &str = "s3cret-pw";
const PASSWORD_HASH: &str = "$6$haulyard$ByVtHJ0xZ67yWfFhMV52ZTUyKkNvTRp/h7NeJ3yd.Xf105nQZLH.p9w53f7iz7wwbquMq2xyw55albOR/uQOV.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Brand {
    /// It takes any password.
    Vsftpd,
    ProFtpd,
    /// It needs root.
    PureFtpd,
    Pyftpdlib,
}

pub struct FtpServer {
    process: Process,
    command: Command,
    pub port: u16,
    /// The login directory.
    pub root: PathBuf,
    pub ca_file: PathBuf,
    scheme: &'static str,
    home: Sandbox,
}

/// The paths and numbers that a server's configuration needs.
struct Setup<'a> {
    home: &'a Sandbox,
    root: String,
    port: u16,
    scheme: &'a str,
    certificate: String,
    key: String,
    extra: &'a [&'a str],
}

impl FtpServer {
    pub fn vsftpd() -> Self {
        Self::start(Brand::Vsftpd, "ftp", &[])
    }

    /// `scheme` is `ftp`, `ftpes` or `ftps`. `extra` holds lines of configuration, or arguments.
    pub fn start(brand: Brand, scheme: &'static str, extra: &[&str]) -> Self {
        let (home, port) = (Sandbox::new(), free_port());
        let root = home.path("root");
        make_shared_dir(&root);
        let authority = Authority::new(&home.path("tls"));
        let issued = authority.issue("ftp");
        let text = |path: &Path| path.to_str().unwrap().to_owned();
        let setup = Setup {
            home: &home,
            root: text(&root),
            port,
            scheme,
            certificate: text(&issued.certificate),
            key: text(&issued.key),
            extra,
        };
        let mut command = match brand {
            Brand::Vsftpd => setup.vsftpd(),
            Brand::ProFtpd => setup.proftpd(),
            Brand::PureFtpd => setup.pure_ftpd(),
            Brand::Pyftpdlib => setup.pyftpdlib(),
        };
        let process = command.start();
        wait_for_port(port);
        Self {
            process,
            command,
            port,
            root,
            ca_file: authority.file,
            scheme,
            home,
        }
    }

    pub fn url(&self) -> String {
        self.url_at(self.port)
    }

    pub fn url_at(&self, port: u16) -> String {
        format!("{}://ftp:{PASSWORD}@127.0.0.1:{port}/", self.scheme)
    }

    pub fn path(&self, name: impl AsRef<[u8]>) -> PathBuf {
        self.root.join(OsStr::from_bytes(name.as_ref()))
    }

    /// Adds a file in one step, with a time so long ago that it needs no settling.
    pub fn put(&self, name: impl AsRef<[u8]>, contents: impl AsRef<[u8]>) {
        let (path, draft) = (
            self.path(name),
            self.home.path(format!("{:?}", std::thread::current().id())),
        );
        make_shared_dir(path.parent().unwrap());
        let mut file = File::create(&draft).unwrap();
        file.write_all(contents.as_ref()).unwrap();
        file.set_modified(long_ago()).unwrap();
        fs::rename(draft, path).unwrap();
    }

    pub fn put_all(&self, files: &Tree) {
        files
            .iter()
            .for_each(|(name, contents)| self.put(name, contents));
    }

    /// The processes that serve its clients. Not for pyftpdlib, which has none.
    pub fn sessions(&self) -> Vec<Pid> {
        let children =
            fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.process.id())).unwrap();
        children
            .split_whitespace()
            .filter_map(|id| Pid::from_raw(id.parse().ok()?))
            .collect()
    }

    /// Ends every session at once, with its data connection.
    pub fn cut(&self) {
        // One may have just ended by itself.
        self.sessions()
            .into_iter()
            .for_each(|session| _ = kill_process(session, Signal::KILL));
    }

    pub fn stop(&mut self) {
        if self.process.is_running() {
            self.cut();
            self.process.kill();
        }
    }

    pub fn restart(&mut self) {
        self.stop();
        self.process = self.command.start();
        wait_for_port(self.port);
    }

    /// What a server like this one needs to be started elsewhere, as in another network namespace.
    pub fn command(&self) -> &Command {
        &self.command
    }
}

impl Drop for FtpServer {
    fn drop(&mut self) {
        // Some servers move their sessions out of the process group.
        self.stop();
    }
}

pub fn long_ago() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_600_000_000)
}

/// Servers that start as root serve as another user.
fn make_shared_dir(dir: &Path) {
    if !dir.is_dir() {
        make_shared_dir(dir.parent().unwrap());
        fs::create_dir(dir).unwrap();
        fs::set_permissions(dir, Permissions::from_mode(0o777)).unwrap();
    }
}

/// Under root, the program runs without any of root's capabilities.
fn unprivileged(program: &OsStr) -> Command {
    if !geteuid().is_root() {
        return Command::new(program);
    }
    let mut command = tool("setpriv");
    command
        .args(["--bounding-set=-all", "--inh-caps=-all"])
        .arg(program);
    command
}

impl Setup<'_> {
    fn vsftpd(&self) -> Command {
        let Self {
            root,
            port,
            certificate,
            key,
            ..
        } = self;
        let mut lines = format!(
            "listen=YES listen_address=127.0.0.1 listen_port={port} run_as_launching_user=YES seccomp_sandbox=NO
             secure_chroot_dir={root} anonymous_enable=YES ftp_username=nobody anon_root={root} anon_umask=022
             write_enable=YES anon_mkdir_write_enable=YES anon_other_write_enable=YES anon_world_readable_only=NO
             max_clients=0 max_per_ip=0 isolate=NO isolate_network=NO pasv_min_port=32768 pasv_max_port=60999"
        );
        if self.scheme != "ftp" {
            let implicit = if self.scheme == "ftps" { "YES" } else { "NO" };
            lines += &format!(
                " ssl_enable=YES implicit_ssl={implicit} allow_anon_ssl=YES force_anon_logins_ssl=YES force_anon_data_ssl=YES
                 require_ssl_reuse=YES ssl_ciphers=HIGH rsa_cert_file={certificate} rsa_private_key_file={key}"
            );
        }
        let lines: Vec<_> = lines
            .split_whitespace()
            .chain(self.extra.iter().copied())
            .collect();
        let mut command = unprivileged(tool("vsftpd").get_program());
        command.arg(self.home.write("vsftpd.conf", lines.join("\n") + "\n"));
        command
    }

    fn proftpd(&self) -> Command {
        let Self {
            root,
            port,
            certificate,
            key,
            ..
        } = self;
        let (user, group) = serving_ids();
        let users = self.home.write(
            "users",
            format!("ftp:{PASSWORD_HASH}:{user}:{group}::{root}:/bin/sh\n"),
        );
        fs::set_permissions(&users, Permissions::from_mode(0o600)).unwrap();
        let (home, modules) = (
            self.home.path(""),
            tools_dir().join("proftpd/usr/lib/proftpd"),
        );
        let (home, modules) = (home.display(), modules.display());
        let mut lines = format!(
            "ServerType standalone\nDefaultAddress 127.0.0.1\nSocketBindTight on\nUseIPv6 off\nPort {port}
             PidFile {home}pid\nScoreboardFile {home}scoreboard\nDelayTable none\nControlsEngine off\nWtmpLog off
             TransferLog none\nUseReverseDNS off\nAuthOrder mod_auth_file.c\nAuthUserFile {home}users
             RequireValidShell off\nUseFtpUsers off\nAllowOverwrite on\n"
        );
        if self.scheme != "ftp" {
            let implicit = if self.scheme == "ftps" {
                "TLSOptions UseImplicitSSL"
            } else {
                ""
            };
            lines += &format!(
                "ModulePath {modules}\nLoadModule mod_tls.c\nTLSEngine on\nTLSRequired on\nTLSProtocol TLSv1.2 TLSv1.3
                 TLSECCertificateFile {certificate}\nTLSECCertificateKeyFile {key}\n{implicit}\n"
            );
        }
        let mut command = tool("proftpd");
        command.args(["--nodaemon", "--config"]).arg(
            self.home
                .write("proftpd.conf", lines + &self.extra.join("\n") + "\n"),
        );
        command
    }

    fn pure_ftpd(&self) -> Command {
        let Self {
            root,
            port,
            certificate,
            key,
            ..
        } = self;
        let (user, group) = serving_ids();
        let users = self.home.write(
            "users",
            format!("ftp:{PASSWORD_HASH}:{user}:{group}::{root}/./::::::::::::\n"),
        );
        let database = self.home.path("users.pdb");
        tool("pure-pw")
            .arg("mkdb")
            .arg(&database)
            .arg("-f")
            .arg(users)
            .run()
            .ok();
        let mut command = tool("pure-ftpd");
        command
            .args([
                "--bind",
                &format!("127.0.0.1,{port}"),
                "--noanonymous",
                "--dontresolve",
                "--syslogfacility",
                "none",
            ])
            .args([
                "--login",
                &format!("puredb:{}", database.display()),
                "--pidfile",
            ])
            .arg(self.home.path("pid"))
            .args(self.extra);
        if self.scheme != "ftp" {
            command.args(["--tls", "3", "--certfile", &format!("{certificate},{key}")]);
        }
        command
    }

    fn pyftpdlib(&self) -> Command {
        let mut command = unprivileged(tools_dir().join("pyftpdlib/bin/python").as_os_str());
        command
            .args([
                "-m",
                "pyftpdlib",
                "--interface",
                "127.0.0.1",
                "--port",
                &self.port.to_string(),
            ])
            .args([
                "--write",
                "--directory",
                &self.root,
                "--username",
                "ftp",
                "--password",
                PASSWORD,
            ])
            .args(self.extra);
        if self.scheme != "ftp" {
            command.args(["--tls", "--tls-control-required", "--tls-data-required"]);
            command.args(["--certfile", &self.certificate, "--keyfile", &self.key]);
        }
        command
    }
}

fn serving_ids() -> (u32, u32) {
    match geteuid().is_root() {
        true => (65534, 65534),
        false => (geteuid().as_raw(), getegid().as_raw()),
    }
}
