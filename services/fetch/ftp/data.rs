//! Passive data connections. They go to the control connection's address, whatever the server says.

use std::{io, net::SocketAddr, time::Duration};

use socket2::{Domain, Socket, Type};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::client::TlsStream;

use super::{
    control::{Reply, lost, within},
    secured::Tls,
};
use crate::fetch::error::Error;

/// A connection whose handshake is under way, so that it overlaps the command's journey.
pub struct Dialing(TcpStream);

impl Dialing {
    pub fn start(address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(
            Domain::for_address(address),
            Type::STREAM.nonblocking(),
            None,
        )?;
        match socket.connect(&address.into()) {
            Err(error)
                if error.raw_os_error() != Some(rustix::io::Errno::INPROGRESS.raw_os_error()) =>
            {
                Err(error)
            }
            _ => TcpStream::from_std(socket.into()).map(Self),
        }
    }

    pub async fn connected(&self, patience: Duration) -> io::Result<()> {
        let ready = timeout(patience, self.0.ready(tokio::io::Interest::WRITABLE)).await??;
        match ready.is_write_closed() {
            true => self.0.take_error()?.map_or(Ok(()), Err),
            false => Ok(()),
        }
    }

    pub async fn into_data(self, tls: Option<&Tls>, patience: Duration) -> Result<Data, Error> {
        let stream = match tls {
            None => Stream::Plain(self.0),
            Some(tls) => {
                self.0.set_nodelay(true).map_err(lost)?;
                Stream::Tls(Box::new(
                    within(patience, tls.secure(self.0)).await?.map_err(lost)?,
                ))
            }
        };
        Ok(Data { stream, patience })
    }
}

pub struct Data {
    stream: Stream,
    pub(super) patience: Duration,
}

enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

impl Data {
    /// Zero is the end of the data, which proves nothing until the server confirms the transfer.
    pub async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        let stream: &mut (dyn AsyncRead + Send + Unpin) = match &mut self.stream {
            Stream::Plain(stream) => stream,
            Stream::Tls(stream) => stream,
        };
        match within(self.patience, stream.read(buffer)).await? {
            // Many servers leave out TLS's closing alert. The size and the reply still have to agree.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
            other => other.map_err(lost),
        }
    }

    pub(super) async fn close(self) {
        if let Stream::Tls(mut stream) = self.stream {
            let _ = timeout(self.patience, stream.shutdown()).await;
        }
    }
}

/// The port in `229 ... (|||port|)` or in `227 ... (h1,h2,h3,h4,p1,p2)`.
pub fn port(reply: &Reply) -> Option<u16> {
    let numbers = reply
        .value()
        .split(|byte| !byte.is_ascii_digit())
        .filter(|run| !run.is_empty());
    let mut last = numbers
        .rev()
        .map(|run| std::str::from_utf8(run).ok()?.parse::<u16>().ok());
    let port = match reply.code {
        229 => last.next()??,
        227 => u16::from_le_bytes([
            last.next()??.try_into().ok()?,
            last.next()??.try_into().ok()?,
        ]),
        _ => return None,
    };
    Some(port).filter(|&port| port != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn port_is_read_from_either_reply() {
        for (text, expected) in [
            ("229 Entering Extended Passive Mode (|||6446|)", Some(6446)),
            ("227 Entering Passive Mode (127,0,0,2,4,1).", Some(1025)),
            ("227 =127,0,0,1,200,0", Some(51200)),
            ("227 (127,0,0,1,256,0)", None),
            ("229 (|||70000|)", None),
            ("229 ok", None),
        ] {
            let reply = Reply::from(suppaftp::types::Response::new(
                suppaftp::Status::Unknown,
                text.into(),
            ));
            assert_eq!(port(&reply), expected, "{text}");
        }
    }
}
