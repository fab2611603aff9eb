//! What every command is given: the global options, a way to its service, and Ctrl-C.

use std::{path::PathBuf, process::ExitCode, sync::Arc};

use haulyard::{
    base::{Fault, IoContext, remote::Remote},
    client::{Address, Connection, Credentials, Secret},
    server::{Context, Shared},
    suite::{Selection, Suite},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{OwnedRwLockReadGuard, RwLock},
};
use tokio_util::sync::CancellationToken;

use crate::{logs, output};

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Globals {
    /// Send the command to a running server: HOST:PORT, https://HOST:PORT or unix:PATH
    #[arg(long, global = true, env = "HAULYARD_SERVER", value_name = "ADDR")]
    pub server: Option<Address>,

    /// Print results and summaries as JSON Lines
    #[arg(long, global = true)]
    pub json: bool,

    #[command(flatten)]
    pub shared: Shared,

    /// A certificate chain (PEM) to show the server
    #[arg(
        long,
        global = true,
        env = "HAULYARD_CLIENT_CERT",
        value_name = "FILE",
        requires = "client_key",
        hide_short_help = true
    )]
    client_cert: Option<PathBuf>,

    /// That certificate's private key (PEM)
    #[arg(
        long,
        global = true,
        env = "HAULYARD_CLIENT_KEY",
        value_name = "FILE",
        requires = "client_cert",
        hide_short_help = true
    )]
    client_key: Option<PathBuf>,

    #[command(flatten)]
    pub logs: logs::Options,
}

impl Globals {
    /// What this process shows a Haulyard server.
    pub fn credentials(&self) -> Result<Credentials, Fault> {
        Ok(Credentials {
            token: self.shared.tokens()?.into_iter().next(),
            ca_file: self.shared.ca_file.clone(),
            identity: self.client_cert.clone().zip(self.client_key.clone()),
        })
    }
}

pub struct Shell {
    pub json: bool,
    pub globals: Globals,
    /// Fires at the first Ctrl-C or SIGTERM. A second Ctrl-C ends the process at once.
    pub interrupt: CancellationToken,
    /// Read-locked by whoever is handling the interrupt.
    handlers: Arc<RwLock<()>>,
    /// One for each set of services that the command has hosted.
    hosted: parking_lot::Mutex<Vec<Context>>,
}

impl Shell {
    pub fn new(globals: Globals) -> Result<Self, Fault> {
        Ok(Self {
            json: globals.json,
            globals,
            interrupt: stop_signal()?,
            handlers: Arc::default(),
            hosted: parking_lot::Mutex::default(),
        })
    }

    /// Whether commands go to `--server`.
    pub fn is_remote(&self) -> bool {
        self.globals.server.is_some()
    }

    /// Dials `--server` or, without one, hosts `selection` in this process.
    pub async fn connect(&self, selection: Selection) -> Result<Connection, Fault> {
        match &self.globals.server {
            Some(address) => Connection::open(address, &self.globals.credentials()?),
            None => self.host(selection).await,
        }
    }

    /// Hosts `selection` in this process, even beside `--server`.
    pub async fn host(&self, selection: Selection) -> Result<Connection, Fault> {
        let context = Context::for_command(&self.globals.shared)?;
        self.hosted.lock().push(context.clone());
        let suite = Suite::new(selection, &context);
        suite.start().await?;
        Ok(suite.connection())
    }

    /// Parses a remote host's URL. If it has no password, `HAULYARD_PASSWORD` gives one.
    pub fn remote(&self, url: &str, schemes: &[&str]) -> Result<Remote, Fault> {
        let password = std::env::var("HAULYARD_PASSWORD")
            .ok()
            .and_then(Secret::new);
        Ok(Remote::parse(url, schemes)?.or_password(password))
    }

    /// An interrupt drops the command where it stands, but not while one of these is held. Its holder
    /// watches [`Shell::interrupt`], and ends by itself.
    pub async fn handle_interrupt(&self) -> OwnedRwLockReadGuard<()> {
        self.handlers.clone().read_owned().await
    }

    /// Runs the command, then stops whatever it hosted.
    pub async fn run(
        &self,
        command: impl Future<Output = Result<ExitCode, Fault>>,
    ) -> Result<ExitCode, Fault> {
        let interrupted = async {
            self.interrupt.cancelled().await;
            drop(self.handlers.write().await);
        };
        let result = tokio::select! {
            biased;
            result = command => result,
            () = interrupted => {
                output::note("haulyard: interrupted");
                Ok(ExitCode::FAILURE)
            }
        };
        let hosted = std::mem::take(&mut *self.hosted.lock());
        for context in hosted {
            context.stop().await;
        }
        result
    }
}

/// Fires at the first SIGINT or SIGTERM. A second SIGINT ends the process.
pub fn stop_signal() -> Result<CancellationToken, Fault> {
    let mut interrupt = signal(SignalKind::interrupt()).doing(|| "handle signals")?;
    let mut terminate = signal(SignalKind::terminate()).doing(|| "handle signals")?;
    let stop = CancellationToken::new();
    let fire = stop.clone();
    // Lives as long as the process, and apart from the command, which may be busy.
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        fire.cancel();
        interrupt.recv().await;
        std::process::exit(1);
    });
    Ok(stop)
}
