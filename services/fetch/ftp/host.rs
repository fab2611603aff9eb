//! Logging in, and what a job's sessions learn about their server together.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use rustls::{ClientConfig, pki_types::ServerName};
use tokio::sync::Semaphore;

use super::{
    Found, Session,
    control::{Control, Reply, Security},
    dialect::Dialect,
    secured::Tls,
};
use crate::{
    base::{Fault, Reason, Secret, dial::Dialer, remote::Remote, text::printable},
    fetch::{
        error::Error,
        name::{RemotePath, fits_in_a_command, split},
        plan::Plan,
    },
};

pub const SCHEMES: &[&str] = &["ftp", "ftpes", "ftps"];

/// Connections that may await their greeting at once. vsftpd's listen backlog is 32.
const GREETINGS: usize = 24;
const UTF8_ON: &[u8] = b"OPTS UTF8 ON";

pub struct Host {
    plan: Arc<Plan>,
    /// With the login.
    remote: Remote,
    dialer: Dialer,
    tls: Option<(ClientConfig, ServerName<'static>)>,
    greetings: Semaphore,
    /// Known once the first session has found it.
    pub(super) source: OnceLock<Source>,
    asks_for_utf8: AtomicBool,
    /// How many listings of the source directory have begun.
    pub(super) polls: AtomicU64,
    pub(super) offers_mlsd: AtomicBool,
    pub(super) prefers_pasv: AtomicBool,
    /// A data connection has worked, so a later failure is no reason to try the other command.
    pub(super) has_transferred: AtomicBool,
    /// SIZE or MDTM has worked, so a refusal of both most likely means that there is no such file.
    pub(super) answers_glances: AtomicBool,
}

/// What the URL turned out to name.
#[derive(Clone, Debug)]
pub struct Source {
    /// The absolute path of the directory, where every session stays.
    pub directory: Vec<u8>,
    pub only_file: Option<RemotePath>,
    /// Where the destination is in it, if the job has found it there.
    pub destination: Option<RemotePath>,
}

impl Host {
    /// Blocks, to read `.netrc` and the trusted certificates.
    pub fn new(plan: Arc<Plan>, password: Option<Secret>, dialer: Dialer) -> Result<Self, Fault> {
        let remote = plan.remote.clone().or_password(password).or_netrc()?;
        if remote
            .password
            .as_ref()
            .is_some_and(|secret| !fits_in_a_command(secret.expose().as_bytes()))
        {
            return Err(Fault::bad_request(
                "the password holds a line break or a NUL, which FTP cannot send",
            ));
        }
        let name = || {
            ServerName::try_from(remote.host().to_owned()).map_err(|_| {
                Fault::new(
                    Reason::BadUrl,
                    "the URL's host is not a name that TLS can check",
                )
            })
        };
        Ok(Self {
            tls: match remote.url.scheme() {
                "ftp" => None,
                _ => Some((dialer.tls()?, name()?)),
            },
            plan,
            remote,
            dialer,
            asks_for_utf8: false.into(),
            greetings: Semaphore::new(GREETINGS),
            source: OnceLock::new(),
            polls: 0.into(),
            offers_mlsd: false.into(),
            prefers_pasv: false.into(),
            has_transferred: false.into(),
            answers_glances: false.into(),
        })
    }

    /// The first session, which finds out what the URL names.
    pub async fn explore(self: &Arc<Self>) -> Result<(Session, Source), Error> {
        let mut session = self.log_in().await?;
        let features = session.control.call(&[b"FEAT"]).await?;
        self.offers_mlsd.store(
            features.is_success() && features.mentions(&["mlst", "mlsd"]),
            Relaxed,
        );

        // Servers on Windows turn what their code page lacks into `?` until asked. Those that we know
        // pass bytes through, and asking could make them stop.
        if session.control.dialect == Dialect::Unknown
            && self.plan.encoding.is_none()
            && features.mentions(&["utf8"])
        {
            self.asks_for_utf8.store(true, Relaxed);
            session.control.call(&[UTF8_ON]).await?;
        }

        let path = self.plan.spelled_for_host(&self.remote.path());
        let path = path.strip_prefix(b"/").unwrap_or(&path);
        let mut only_file = None;
        let not_found = |reply: &Reply| {
            let message = format!(
                "the FTP server has no file or directory {}, or hides it: it said \"{reply}\"; a path starts at the login directory, or at the root after //",
                printable(path)
            );
            Fault::new(Reason::RemoteNotFound, message)
        };
        let entered = match path {
            b"" => None,
            _ => Some(session.control.call(&[b"CWD ", path]).await?),
        };
        let refused = entered.filter(|reply| !reply.is_success());
        if let Some(reply) = &refused {
            let name = split(path).1;
            let parent = &path[..path.len() - name.len()];
            only_file = Some(
                RemotePath::default()
                    .join(name)
                    .map_err(|_| not_found(reply))?,
            );
            if !parent.is_empty() && !session.control.call(&[b"CWD ", parent]).await?.is_success() {
                return Err(not_found(reply).into());
            }
        }
        let directory = session.working_directory().await?;
        let source = self
            .source
            .get_or_init(|| Source {
                directory,
                only_file,
                destination: None,
            })
            .clone();
        if let (Some(file), Some(reply)) = (&source.only_file, &refused)
            && !matches!(session.look(file).await?, Found::File(_))
        {
            return Err(not_found(reply).into());
        }
        Ok((session, source))
    }

    /// A further session, in the source's directory.
    pub async fn connect(self: &Arc<Self>) -> Result<Session, Error> {
        let mut session = self.log_in().await?;
        if self.asks_for_utf8.load(Relaxed) {
            session.control.call(&[UTF8_ON]).await?;
        }
        session.return_to_source().await?;
        Ok(session)
    }

    async fn log_in(self: &Arc<Self>) -> Result<Session, Error> {
        let implicit = self.remote.url.scheme() == "ftps";
        let security = match self
            .tls
            .as_ref()
            .map(|(config, name)| Tls::new(config, name.clone()))
        {
            None => Security::Plain,
            Some(tls) if implicit => Security::Implicit(tls),
            Some(tls) => Security::Explicit(tls),
        };
        let turn = self.greetings.acquire().await;
        let port = self
            .remote
            .url
            .port()
            .unwrap_or(if implicit { 990 } else { 21 });
        let socket = self.dialer.connect(self.remote.host(), port).await?;
        let password = self.remote.password.clone();
        let (mut control, greeting) =
            Control::open(socket, &security, self.plan.timeout, password).await?;
        drop(turn);

        let user = self.remote.user().unwrap_or("anonymous".into());
        let mut reply = control.call(&[b"USER ", user.as_bytes()]).await?;
        control.dialect = Dialect::recognise(&format!("{greeting}\n{reply}"));
        if reply.code == 331 {
            let none = if self.remote.user().is_none() {
                "haulyard@"
            } else {
                ""
            };
            let password = self.remote.password.as_ref().map_or(none, Secret::expose);
            reply = control.call(&[b"PASS ", password.as_bytes()]).await?;
        }
        if !reply.is_success() {
            return Err(self.login_refused(&user, &reply));
        }
        control.pipelining = control.dialect.pipelining(self.plan.options.pipelining);

        let setup: &[&str] = if implicit {
            &["PBSZ 0", "PROT P", "TYPE I"]
        } else {
            &["TYPE I"]
        };
        setup
            .iter()
            .for_each(|command| control.ask(&[command.as_bytes()]));
        for command in setup {
            let reply = control.reply().await?;
            if !reply.is_success() {
                return Err(reply.unexpected(command));
            }
        }
        Ok(Session::new(self.clone(), control, security.tls().cloned()))
    }

    fn login_refused(&self, user: &str, reply: &Reply) -> Error {
        // ProFTPD answers 530 both to a wrong password and to one client too many.
        if reply.code < 500 && reply.code != 430 && reply.code != 332
            || reply.mentions(&[
                "maximum number",
                "too many conn",
                "too many users",
                "already connected",
            ])
        {
            return reply.crowded();
        }
        let remedy =
            if reply.mentions(&["encrypt", "ssl", "tls", "cleartext"]) && self.tls.is_none() {
                "use ftpes:// for TLS"
            } else if self.remote.password.is_none() {
                "give a user in the URL, and a password there, in HAULYARD_PASSWORD or in .netrc"
            } else {
                "check the user name and password"
            };
        let message =
            format!("the FTP server refused the login of {user}: it said \"{reply}\"; {remedy}");
        Fault::new(Reason::RemoteLoginRefused, message).into()
    }
}
