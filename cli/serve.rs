//! `haulyard serve`: binds, starts the services, reloads on SIGHUP and drains on SIGTERM.

use std::{path::PathBuf, process::ExitCode};

use haulyard::{
    base::{Fault, IoContext},
    chunkstore,
    client::{Address, Credentials},
    fetch, iplocate, kvsweep,
    server::{self, Server},
    suite::{Name, Selection, Suite},
};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    logs, settings,
    shell::{Globals, stop_signal},
};

/// Run the gRPC server
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  haulyard serve\n  haulyard serve iplocate --listen 0.0.0.0:50054 --token-file tokens"
)]
pub struct Args {
    /// The services to run [default: all four]
    #[arg(
        env = "HAULYARD_SERVICES",
        value_name = "SERVICE",
        value_delimiter = ','
    )]
    services: Vec<Name>,

    /// A TOML file of settings. Flags, then HAULYARD_* variables, come before it
    #[arg(long, env = "HAULYARD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    server: server::Config,

    #[command(flatten, next_help_heading = "Fetch")]
    pub fetch: fetch::Config,

    /// The ChunkStore server that chunks:// destinations go to [default: the one in this process]
    #[arg(
        long,
        env = "HAULYARD_CHUNK_SERVER",
        value_name = "ADDR",
        help_heading = "Fetch"
    )]
    chunk_server: Option<Address>,

    /// Holds the bearer token for --chunk-server
    #[arg(
        long,
        env = "HAULYARD_CHUNK_TOKEN_FILE",
        value_name = "FILE",
        help_heading = "Fetch"
    )]
    chunk_token_file: Option<PathBuf>,

    #[command(flatten, next_help_heading = "ChunkStore")]
    chunkstore: chunkstore::Config,

    #[command(flatten, next_help_heading = "KvSweep")]
    kvsweep: kvsweep::Config,

    #[command(flatten, next_help_heading = "IpLocate")]
    iplocate: iplocate::Config,
}

impl Args {
    fn selection(&self, globals: &Globals) -> Result<Selection, Fault> {
        let runs = |name| self.services.is_empty() || self.services.contains(&name);
        // The server's own tokens are never shown to another.
        let credentials = Credentials {
            token: server::read_tokens(self.chunk_token_file.as_deref())?
                .into_iter()
                .next(),
            ..globals.credentials()?
        };
        Ok(Selection {
            fetch: runs(Name::Fetch).then(|| self.fetch.clone()),
            chunkstore: runs(Name::Chunkstore).then(|| self.chunkstore.clone()),
            kvsweep: runs(Name::Kvsweep).then(|| self.kvsweep.clone()),
            iplocate: runs(Name::Iplocate).then(|| self.iplocate.clone()),
            chunk_server: self
                .chunk_server
                .clone()
                .map(|address| (address, credentials)),
        })
    }
}

pub async fn run() -> Result<ExitCode, Fault> {
    let (args, globals) = settings::for_serve()?;
    logs::start(&globals.logs, logs::Use::Server);
    let stop = stop_signal()?;
    let mut hangup = signal(SignalKind::hangup()).doing(|| "handle signals")?;
    let server = Server::bind(&args.server, &globals.shared).await?;
    let suite = Suite::new(args.selection(&globals)?, server.context());

    let services = async {
        let running = suite.start().await?;
        tracing::info!(
            services = Vec::from_iter(suite.router().services()).join(","),
            "ready"
        );
        while hangup.recv().await.is_some() {
            match settings::for_serve().and_then(|(args, globals)| args.selection(&globals)) {
                Ok(selection) => {
                    running.reload(&selection).await;
                    tracing::info!("reloaded");
                }
                Err(fault) => tracing::error!("keeping the settings in use: {fault}"),
            }
        }
        Ok::<_, Fault>(())
    };
    // A service that cannot start drains the others.
    let services = async {
        let _stop = stop.drop_guard_ref();
        stop.run_until_cancelled(services).await.transpose()
    };
    let (served, started) = tokio::join!(server.serve(suite.router(), &stop), services);
    started.and(served).map(|()| ExitCode::SUCCESS)
}
