//! An HTTP/2 channel to a gRPC server, over TCP, TLS or a Unix socket.

use std::{fmt, io, path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use http::Uri;
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::net::{UnixStream, lookup_host};
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tonic::transport::{Channel, Endpoint};

use super::{Fault, Reason, dial};

/// HTTP/2's defaults move under half as many bytes a second. Both ends use these.
pub const FRAME_SIZE: u32 = 1 << 20;
pub const STREAM_WINDOW: u32 = 4 << 20;
pub const CONNECTION_WINDOW: u32 = 8 << 20;
/// The largest message that a service accepts.
pub const LARGEST_MESSAGE: usize = 16 << 20;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const PING_INTERVAL: Duration = Duration::from_secs(30);

/// `HOST:PORT`, `http://HOST:PORT`, `https://HOST:PORT` or `unix:PATH`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp { host: String, port: u16, tls: bool },
    Unix(PathBuf),
}

impl FromStr for Address {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        if let Some(path) = text.strip_prefix("unix://").or(text.strip_prefix("unix:")) {
            return Ok(Self::Unix(path.into()));
        }
        let parse = || {
            let uri: Uri = text.parse().ok()?;
            let (tls, usual_port) = match uri.scheme_str() {
                None => (false, None),
                Some("http") => (false, Some(80)),
                Some("https") => (true, Some(443)),
                Some(_) => return None,
            };
            let authority = uri.authority()?;
            let port = match authority.as_str() == authority.host() {
                true => usual_port?,
                false => authority.port_u16()?,
            };
            let host = authority.host().trim_matches(['[', ']']).to_owned();
            let plain = !host.is_empty() && !text.contains('@') && matches!(uri.path(), "" | "/");
            plain.then_some(Self::Tcp { host, port, tls })
        };
        let expected = "expected HOST:PORT, https://HOST:PORT or unix:PATH";
        parse().ok_or_else(|| Fault::new(Reason::BadUrl, expected))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Tcp { host, port, tls } => {
                let scheme = if *tls { "https://" } else { "" };
                match host.contains(':') {
                    true => write!(f, "{scheme}[{host}]:{port}"),
                    false => write!(f, "{scheme}{host}:{port}"),
                }
            }
        }
    }
}

/// Connects at the first call, and again whenever the connection is lost. `tls` is called only for
/// an `https://` address.
pub fn channel(
    address: &Address,
    tls: impl FnOnce() -> Result<ClientConfig, Fault>,
) -> Result<Channel, Fault> {
    let (origin, connector) = match address {
        // A socket's path is no valid authority.
        Address::Unix(_) => ("http://localhost".to_owned(), None),
        Address::Tcp { tls: false, .. } => (format!("http://{address}"), None),
        Address::Tcp { tls: true, .. } => {
            let mut config = tls()?;
            config.alpn_protocols = vec![b"h2".to_vec()];
            (
                address.to_string(),
                Some(TlsConnector::from(Arc::new(config))),
            )
        }
    };
    let origin = origin
        .parse()
        .map_err(|_| Fault::new(Reason::BadUrl, format!("{address} is no valid address")))?;
    let address = address.clone();
    let connect = tower::service_fn(move |_| {
        let (address, connector) = (address.clone(), connector.clone());
        async move {
            let stream = match address {
                Address::Unix(path) => Either::Left(UnixStream::connect(path).await?),
                Address::Tcp { host, port, .. } => {
                    let addresses: Vec<_> = lookup_host((host.as_str(), port)).await?.collect();
                    let stream = dial::connect_any(&addresses).await?;
                    Either::Right(match connector {
                        None => Either::Left(stream),
                        Some(connector) => {
                            let name = ServerName::try_from(host).map_err(io::Error::other)?;
                            Either::Right(connector.connect(name, stream).await?)
                        }
                    })
                }
            };
            Ok::<_, io::Error>(TokioIo::new(stream))
        }
    });
    Ok(Endpoint::from_static("http://localhost")
        .origin(origin)
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .max_frame_size(FRAME_SIZE)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .connect_with_connector_lazy(connect))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_or_refused() {
        for (text, expected) in [
            ("127.0.0.1:50051", Some("127.0.0.1:50051")),
            ("http://[::1]:1/", Some("[::1]:1")),
            ("https://yard.example", Some("https://yard.example:443")),
            ("unix:///run/a", Some("unix:/run/a")),
            ("unix:a", Some("unix:a")),
            ("yard.example", None),
            ("https://yard.example:99999", None),
            (":50051", None),
            ("ftp://a:1", None),
            ("http://me:pw@a:1", None),
            ("http://a:1/path", None),
        ] {
            let parsed = text
                .parse::<Address>()
                .ok()
                .map(|address| address.to_string());
            assert_eq!(parsed.as_deref(), expected, "{text}");
        }
    }
}
