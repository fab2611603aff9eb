//! The one way that services open connections for callers, so that none escapes `--allow-host`.

use std::{
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rustls::ClientConfig;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpStream, UnixStream, lookup_host},
    time::timeout,
};

use super::{
    Fault, Reason,
    hosts::{self, AllowedHost},
    tls,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Dialer {
    /// `None` for a command, whose user may dial anywhere.
    allowed: Option<Arc<[AllowedHost]>>,
    ca_file: Option<PathBuf>,
}

impl Dialer {
    pub fn unrestricted(ca_file: Option<PathBuf>) -> Self {
        Self {
            allowed: None,
            ca_file,
        }
    }

    pub fn restricted(allowed: Vec<AllowedHost>, ca_file: Option<PathBuf>) -> Self {
        Self {
            allowed: Some(allowed.into()),
            ca_file,
        }
    }

    /// The allowed addresses of `host`, a name or an address without brackets. Never empty.
    pub async fn resolve(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, Fault> {
        let mut addresses: Vec<_> = lookup_host((host, port))
            .await
            .map_err(|error| unreachable(host, &error))?
            .collect();
        let Some(allowed) = &self.allowed else {
            return Ok(addresses);
        };
        let mut named = Vec::new();
        for entry in allowed.iter() {
            // A name that does not resolve allows nothing.
            if let AllowedHost::Name(name) = entry
                && let Ok(found) = lookup_host((name.as_str(), 0)).await
            {
                named.extend(found.map(|address| address.ip()));
            }
        }
        addresses.retain(|address| hosts::allows(allowed, &named, address.ip()));
        if addresses.is_empty() {
            return Err(not_allowed(host));
        }
        Ok(addresses)
    }

    /// Connects to the first allowed address of `host` that answers.
    pub async fn connect(&self, host: &str, port: u16) -> Result<TcpStream, Fault> {
        let addresses = self.resolve(host, port).await?;
        connect_any(&addresses)
            .await
            .map_err(|error| unreachable(&format!("{host} port {port}"), &error))
    }

    pub async fn connect_unix(&self, path: &Path) -> Result<UnixStream, Fault> {
        let name = format!("unix:{}", path.display());
        match &self.allowed {
            Some(allowed) if !hosts::allows_socket(allowed, path) => Err(not_allowed(&name)),
            _ => UnixStream::connect(path)
                .await
                .map_err(|error| unreachable(&name, &error)),
        }
    }

    /// For libraries that build their own TLS settings.
    pub fn ca_file(&self) -> Option<&Path> {
        self.ca_file.as_deref()
    }

    /// TLS settings that trust the system's authorities and `--ca-file`. This reads files, so call it
    /// once a job.
    pub fn tls(&self) -> Result<ClientConfig, Fault> {
        tls::client(self.ca_file.as_deref(), None)
    }
}

/// Connects to the first address that answers in time, with TCP_NODELAY and keepalive. No rule is
/// checked.
pub async fn connect_any(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
    for address in addresses {
        match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return tune(&stream).map(|()| stream),
            Ok(Err(error)) => failure = error,
            Err(_) => failure = io::ErrorKind::TimedOut.into(),
        }
    }
    Err(failure)
}

/// Sets TCP_NODELAY and keepalive.
pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))
}

fn unreachable(what: &str, error: &io::Error) -> Fault {
    let message =
        format!("cannot reach {what}: {error}; check the address, and that its server runs");
    Fault::new(Reason::RemoteUnreachable, message)
}

fn not_allowed(what: &str) -> Fault {
    let message =
        format!("this server may not dial {what}; its operator can add it to --allow-host");
    Fault::new(Reason::HostNotAllowed, message)
}
