//! Accepts connections, and hands on those that finish their TLS and HTTP/2 greetings in time. One
//! that stays silent can therefore hold up neither the others nor a shutdown.

use std::{
    fs::{self, Permissions},
    io::{self, IoSlice},
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{Stream, StreamExt, stream};
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream, lookup_host},
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tonic::transport::server::Connected;

use super::{Config, Metrics, credentials::Credentials};
use crate::base::{Fault, IoContext, Reason, backoff::Backoff, channel::Address, dial};

const BACKLOG: u32 = 4096;
const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub(super) enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener, PathBuf),
}

impl Listener {
    /// `admit` sees a TCP address before anything listens on it.
    pub async fn bind(
        address: &Address,
        mut admit: impl FnMut(std::net::IpAddr) -> Result<(), Fault>,
    ) -> Result<Self, Fault> {
        let doing = || format!("listen on {address}");
        let bound = match address {
            Address::Unix(path) => {
                bind_unix(path).map(|listener| Self::Unix(listener, path.clone()))
            }
            Address::Tcp { tls: true, .. } => {
                return Err(Fault::bad_request(
                    "--listen takes HOST:PORT; --tls-cert turns TLS on",
                ));
            }
            Address::Tcp { host, port, .. } => {
                // `localhost` may have two addresses, and clients try both.
                let found = lookup_host((host.as_str(), *port))
                    .await
                    .doing(doing)?
                    .min_by_key(|a| a.is_ipv6());
                let found = found
                    .ok_or(io::ErrorKind::AddrNotAvailable.into())
                    .doing(doing)?;
                admit(found.ip())?;
                bind_tcp(found).map(Self::Tcp)
            }
        };
        let remedy = "stop it, or choose another with --listen";
        bound.map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => {
                let message = format!(
                    "cannot {}: another program has that address; {remedy}",
                    doing()
                );
                Fault::new(Reason::InUse, message)
            }
            _ => Fault::io(doing(), &error),
        })
    }

    /// The address, with the port that the system chose for port 0.
    pub fn address(&self) -> io::Result<String> {
        Ok(match self {
            Self::Tcp(listener) => listener.local_addr()?.to_string(),
            Self::Unix(_, path) => Address::Unix(path.clone()).to_string(),
        })
    }

    async fn accept(&self) -> io::Result<Either<TcpStream, UnixStream>> {
        Ok(match self {
            Self::Tcp(listener) => Either::Left(listener.accept().await?.0),
            Self::Unix(listener, _) => Either::Right(listener.accept().await?.0),
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            let _ = fs::remove_file(path);
        }
    }
}

fn bind_tcp(address: std::net::SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Replaces a socket that a killed server left behind, and nothing else.
fn bind_unix(path: &Path) -> io::Result<UnixListener> {
    if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    let socket = tokio::net::UnixSocket::new_stream()?;
    socket.bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o660))?;
    socket.listen(BACKLOG)
}

/// Accepts a connection. Out of file descriptors, accepting fails at once and for a while, so it backs off.
pub(super) async fn patiently<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(500));
    loop {
        match accept().await {
            Ok(accepted) => return accepted,
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
        backoff.wait().await;
    }
}

/// The connections of all `listeners`, which close when the stream is dropped.
pub(super) fn connections(
    listeners: Vec<Listener>,
    config: &Config,
    credentials: Arc<Credentials>,
    metrics: &Metrics,
) -> impl Stream<Item = io::Result<Connection>> + use<> {
    let open = Gauge::default();
    metrics.register("connections", "Open connections", open.clone());
    let slots = Arc::new(Semaphore::new(config.max_connections as usize));
    let timeout = config.handshake_timeout;

    let accepted = stream::select_all(listeners.into_iter().map(|listener| {
        stream::unfold(listener, |listener| async {
            Some((patiently(|| listener.accept()).await, listener))
        })
        .boxed()
    }));
    accepted
        .then(move |socket| {
            let (slots, open) = (slots.clone(), open.clone());
            async move {
                let permit = slots
                    .acquire_owned()
                    .await
                    .expect("the semaphore stays open");
                open.inc();
                (
                    socket,
                    Slot {
                        _permit: permit,
                        open,
                    },
                )
            }
        })
        .map(move |(socket, slot)| {
            let greeting = greet(socket, credentials.tls().map(TlsAcceptor::from), slot);
            async move {
                let greeted = tokio::time::timeout(timeout, greeting).await?;
                greeted.inspect_err(|error| {
                    tracing::debug!("a connection failed its greeting: {error}")
                })
            }
        })
        .buffer_unordered(usize::MAX)
}

async fn greet(
    socket: Either<TcpStream, UnixStream>,
    tls: Option<TlsAcceptor>,
    slot: Slot,
) -> io::Result<Connection> {
    let (mut io, vouched_for): (Pin<Box<dyn Io>>, _) = match socket {
        Either::Right(stream) => (Box::pin(stream), true),
        Either::Left(stream) => {
            dial::tune(&stream)?;
            match tls {
                None => (Box::pin(stream), false),
                Some(tls) => {
                    let stream = tls.accept(stream).await?;
                    let certified = stream.get_ref().1.peer_certificates().is_some();
                    (Box::pin(stream), certified)
                }
            }
        }
    };
    let mut received = [0; PREFACE.len()];
    io.read_exact(&mut received).await?;
    if received != *PREFACE {
        return Err(io::Error::other("it does not speak HTTP/2, or expects TLS"));
    }
    Ok(Connection {
        unread: PREFACE,
        io,
        peer: Peer { vouched_for },
        _slot: slot,
    })
}

/// Comes with each request of a connection.
#[derive(Clone)]
pub(super) struct Peer {
    /// By a verified certificate, or by the permissions of a Unix socket.
    pub vouched_for: bool,
}

struct Slot {
    _permit: OwnedSemaphorePermit,
    open: Gauge,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.open.dec();
    }
}

trait Io: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Io for T {}

pub(super) struct Connection {
    /// What was read during the greeting, which HTTP/2 expects to read for itself.
    unread: &'static [u8],
    io: Pin<Box<dyn Io>>,
    peer: Peer,
    _slot: Slot,
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.unread {
            [] => self.io.as_mut().poll_read(cx, buf),
            _ => Pin::new(&mut self.unread).poll_read(cx, buf),
        }
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.io.as_mut().poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.io.as_mut().poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io.as_mut().poll_shutdown(cx)
    }
}
