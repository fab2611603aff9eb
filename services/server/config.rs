//! The settings of the server itself. Each service has its own.

use std::{path::PathBuf, time::Duration};

use bytesize::ByteSize;
use clap::value_parser;
use humantime::parse_duration;

use crate::base::{Fault, Secret, channel::Address, hosts::AllowedHost};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:50051";

// Settings that commands have too.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Shared {
    /// Holds job records and the embedded store [default: haulyard in the user's data directory]
    #[arg(long, global = true, env = "HAULYARD_DATA", value_name = "DIR")]
    pub data: Option<PathBuf>,

    /// How long a job is kept once it has ended
    #[arg(long, global = true, env = "HAULYARD_JOB_RETENTION", value_name = "TIME", default_value = "7d", value_parser = parse_duration, hide_short_help = true)]
    pub job_retention: Duration,

    /// A private certificate authority (PEM) to trust in outbound TLS, beside the system's
    #[arg(
        long,
        global = true,
        env = "HAULYARD_CA_FILE",
        value_name = "FILE",
        hide_short_help = true
    )]
    pub ca_file: Option<PathBuf>,

    /// Bearer tokens, one a line: a server accepts each of them, and a command sends the first.
    /// HAULYARD_TOKEN can hold one instead
    #[arg(
        long,
        global = true,
        env = "HAULYARD_TOKEN_FILE",
        value_name = "FILE",
        hide_short_help = true
    )]
    pub token_file: Option<PathBuf>,
}

impl Shared {
    pub fn data_dir(&self) -> Result<PathBuf, Fault> {
        let dir = self
            .data
            .clone()
            .or_else(|| Some(dirs::data_dir()?.join("haulyard")));
        dir.and_then(|dir| std::path::absolute(dir).ok())
            .ok_or_else(|| Fault::bad_request("there is no data directory; name one with --data"))
    }

    /// The tokens in `--token-file`, then the one in `HAULYARD_TOKEN`.
    pub fn tokens(&self) -> Result<Vec<Secret>, Fault> {
        let mut tokens = super::credentials::read_tokens(self.token_file.as_deref())?;
        tokens.extend(
            std::env::var("HAULYARD_TOKEN")
                .ok()
                .and_then(|token| Secret::new(token.trim())),
        );
        Ok(tokens)
    }
}

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Config {
    /// Where to listen: HOST:PORT or unix:PATH. May be repeated
    #[arg(long, env = "HAULYARD_LISTEN", value_name = "ADDR", default_value = DEFAULT_ADDRESS, value_delimiter = ',')]
    pub listen: Vec<Address>,

    /// The directory that callers' files stay under [default: files in the data directory]
    #[arg(long, env = "HAULYARD_FILES", value_name = "DIR")]
    pub files: Option<PathBuf>,

    /// Where callers may make the server dial: a name, an address, a network, unix:PATH or any. May be
    /// repeated [default: any for a server that only this machine can call, otherwise nowhere]
    #[arg(
        long,
        env = "HAULYARD_ALLOW_HOST",
        value_name = "HOST",
        value_delimiter = ','
    )]
    pub allow_host: Vec<AllowedHost>,

    /// Bearer tokens, one a line, that may call only methods that change nothing
    #[arg(long, env = "HAULYARD_READ_TOKEN_FILE", value_name = "FILE")]
    pub read_token_file: Option<PathBuf>,

    /// Serve TLS with this certificate chain (PEM)
    #[arg(long, env = "HAULYARD_TLS_CERT", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's private key (PEM)
    #[arg(long, env = "HAULYARD_TLS_KEY", value_name = "FILE")]
    pub tls_key: Option<PathBuf>,

    /// Require a client certificate from this authority (PEM)
    #[arg(long, env = "HAULYARD_CLIENT_CA", value_name = "FILE")]
    pub client_ca: Option<PathBuf>,

    /// A mesh sidecar authenticates callers, so listen beyond loopback without credentials
    #[arg(long, env = "HAULYARD_MESH_AUTH")]
    pub mesh_auth: bool,

    /// Serve Prometheus metrics at http://ADDR/metrics
    #[arg(long, env = "HAULYARD_METRICS_LISTEN", value_name = "ADDR")]
    pub metrics_listen: Option<std::net::SocketAddr>,

    /// Export a span for each call to this OTLP/gRPC collector
    #[arg(long, env = "HAULYARD_OTLP_ENDPOINT", value_name = "ADDR")]
    pub otlp_endpoint: Option<Address>,

    /// Of the calls that come with no trace context, the percentage to export
    #[arg(long, env = "HAULYARD_TRACE_PERCENT", value_name = "N", default_value_t = 100, value_parser = value_parser!(u8).range(..=100))]
    pub trace_percent: u8,

    /// After SIGTERM, how long to go on serving while health says NOT_SERVING
    #[arg(long, env = "HAULYARD_DRAIN_DELAY", value_name = "TIME", default_value = "0s", value_parser = parse_duration)]
    pub drain_delay: Duration,

    /// After SIGTERM, when to exit at the latest
    #[arg(long, env = "HAULYARD_DRAIN_TIMEOUT", value_name = "TIME", default_value = "25s", value_parser = parse_duration)]
    pub drain_timeout: Duration,

    /// How often to ping a quiet connection, and how long to wait for the answer
    #[arg(long, env = "HAULYARD_KEEPALIVE", value_name = "TIME", default_value = "30s", value_parser = positive)]
    pub keepalive: Duration,

    /// How long a new connection has to finish its TLS and HTTP/2 greetings
    #[arg(long, env = "HAULYARD_HANDSHAKE_TIMEOUT", value_name = "TIME", default_value = "10s", value_parser = positive)]
    pub handshake_timeout: Duration,

    /// When to ask a client to reconnect, so that load spreads. Calls under way finish
    #[arg(long, env = "HAULYARD_MAX_CONNECTION_AGE", value_name = "TIME", default_value = "30m", value_parser = positive)]
    pub max_connection_age: Duration,

    /// Open connections. More wait to be accepted
    #[arg(long, env = "HAULYARD_MAX_CONNECTIONS", value_name = "N", default_value_t = 4096, value_parser = value_parser!(u32).range(1..))]
    pub max_connections: u32,

    /// Calls at once on one connection. More wait in the client
    #[arg(long, env = "HAULYARD_MAX_STREAMS", value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    pub max_streams: u32,

    /// Calls at once in all, health checks aside. More are refused
    #[arg(long, env = "HAULYARD_MAX_CALLS", value_name = "N", default_value_t = 1024, value_parser = value_parser!(u32).range(1..))]
    pub max_calls: u32,

    /// Memory for large messages on their way in or out. Past it, calls are refused
    #[arg(
        long,
        env = "HAULYARD_MAX_MESSAGE_MEMORY",
        value_name = "BYTES",
        default_value = "512MiB"
    )]
    pub max_message_memory: ByteSize,

    /// Jobs running at once, Fetch and KvSweep together. More are refused
    #[arg(long, env = "HAULYARD_MAX_JOBS", value_name = "N", default_value_t = 128, value_parser = value_parser!(u32).range(1..))]
    pub max_jobs: u32,
}

fn positive(text: &str) -> Result<Duration, String> {
    match parse_duration(text) {
        Ok(Duration::ZERO) => Err("must be more than zero".into()),
        other => other.map_err(|error| error.to_string()),
    }
}
