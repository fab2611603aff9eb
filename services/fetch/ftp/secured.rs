//! A TLS back end for suppaftp whose stream we can write to as well.
//!
//! suppaftp's own commands go one at a time, as text, and with 0xFF doubled. Sharing the stream gives
//! TLS the same pipelining and exact names as plain FTP.

use std::{
    fmt, io,
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use rustls::{ClientConfig, client::Resumption, pki_types::ServerName};
use suppaftp::{
    FtpError, FtpResult,
    tokio::{AsyncTlsConnector, TokioTlsStream},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

/// TLS for one control connection and its data connections.
#[derive(Clone)]
pub struct Tls {
    connector: TlsConnector,
    name: ServerName<'static>,
    control: Arc<OnceLock<Secured>>,
}

impl Tls {
    pub fn new(config: &ClientConfig, name: ServerName<'static>) -> Self {
        // Servers demand that a data connection resume the session of its own control connection.
        let mut config = config.clone();
        config.resumption = Resumption::in_memory_sessions(32);
        Self {
            connector: Arc::new(config).into(),
            name,
            control: Arc::default(),
        }
    }

    pub async fn secure(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        self.connector.connect(self.name.clone(), stream).await
    }

    /// The control connection, once suppaftp has secured it.
    pub fn control(&self) -> Option<Secured> {
        self.control.get().cloned()
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Tls")
    }
}

impl AsyncTlsConnector for Tls {
    type Stream = Secured;

    fn connect<'a, 'b, 'c>(
        &'a self,
        _: &'b str,
        stream: TcpStream,
    ) -> BoxFuture<'c, FtpResult<Secured>>
    where
        'a: 'c,
        'b: 'c,
    {
        Box::pin(async move {
            let stream = self
                .secure(stream)
                .await
                .map_err(FtpError::ConnectionError)?;
            Ok(self
                .control
                .get_or_init(|| Secured(Arc::new(Mutex::new(stream))))
                .clone())
        })
    }
}

#[derive(Clone, Debug)]
pub struct Secured(Arc<Mutex<TlsStream<TcpStream>>>);

impl TokioTlsStream for Secured {
    type InnerStream = Self;

    fn tcp_stream(self) -> FtpResult<TcpStream> {
        Err(FtpError::SecureError("TLS is never taken off".into()))
    }

    fn get_ref(&self) -> &TcpStream {
        unreachable!(
            "suppaftp needs the socket only to open data connections, which we do ourselves"
        )
    }

    fn mut_ref(&mut self) -> &mut Self {
        self
    }
}

impl AsyncRead for Secured {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_read(cx, buf)
    }
}

impl AsyncWrite for Secured {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write(cx, buf)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_shutdown(cx)
    }
}
