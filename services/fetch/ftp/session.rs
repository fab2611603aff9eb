//! One logged-in connection.
//!
//! An `ask_` method only queues. Each has a method that reads its answer, and those must be called in
//! the order of asking. Paths go out behind `./`, since servers give `~` and `-` other meanings.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use super::{
    Data, Host,
    control::{Control, Reply, lost},
    data::{self, Dialing},
    dialect::Pipelining,
    secured::Tls,
};
use crate::fetch::{
    error::{Answer, Error},
    name::{RemotePath, fits_in_a_command},
};

/// Servers take an unused passive port back, pyftpdlib after 30 s.
const PORT_LIFE: Duration = Duration::from_secs(5);

pub struct Session {
    pub(super) host: Arc<Host>,
    pub(super) control: Control,
    /// Changes only while no answer is awaited.
    pub(super) confirms_by_mlst: bool,
    tls: Option<Tls>,
    port: Option<(u16, Instant)>,
    /// The poll in which it last entered the source directory.
    poll: u64,
    asked_epsv: bool,
    dialing: Option<std::io::Result<Dialing>>,
}

impl Session {
    pub(super) fn new(host: Arc<Host>, control: Control, tls: Option<Tls>) -> Self {
        Self {
            poll: host.polls.load(Relaxed),
            confirms_by_mlst: control.dialect.has_fresh_mlst(),
            host,
            control,
            tls,
            port: None,
            asked_epsv: false,
            dialing: None,
        }
    }

    /// Whether many requests cost about as much time as one.
    pub fn batches(&self) -> bool {
        self.control.pipelining != Pipelining::None
    }

    /// Enters the source directory again if a poll has begun since it last did. The one that it is in
    /// may have been renamed away.
    pub async fn keep_up(&mut self) -> Result<(), Error> {
        let poll = self.host.polls.load(Relaxed);
        match std::mem::replace(&mut self.poll, poll) == poll {
            true => Ok(()),
            false => self.return_to_source().await,
        }
    }

    pub async fn close(self) {
        self.control.quit().await;
    }

    /// Whether a transfer can be asked for without [`Session::prepare`].
    pub fn is_prepared(&self) -> bool {
        self.port
            .is_some_and(|(_, since)| since.elapsed() < PORT_LIFE)
    }

    pub async fn prepare(&mut self) -> Result<(), Error> {
        while !self.is_prepared() {
            self.ask_to_prepare();
            self.prepared().await?;
        }
        Ok(())
    }

    pub fn ask_to_prepare(&mut self) {
        self.asked_epsv = !self.host.prefers_pasv.load(Relaxed);
        self.control
            .ask(&[if self.asked_epsv { b"EPSV" } else { b"PASV" }]);
    }

    pub async fn prepared(&mut self) -> Result<(), Error> {
        let reply = self.control.reply().await?;
        self.port = data::port(&reply).map(|port| (port, Instant::now()));
        if self.port.is_some() {
            return Ok(());
        }
        // "500 OOPS" is how vsftpd says that it has run out of ports.
        let unknown = reply.code >= 500 && !reply.mentions(&["oops"]);
        if self.asked_epsv && unknown && self.control.peer.is_ipv4() {
            self.host.prefers_pasv.store(true, Relaxed);
            return Ok(());
        }
        Err(match reply.is_refusal() {
            true => Error::Crowded(reply.refusal("open a passive port").0),
            false => reply.unexpected("EPSV or PASV"),
        })
    }

    /// Has the next transfer start at `offset`, and says whether the server agreed.
    pub async fn seek(&mut self, offset: u64) -> Result<bool, Error> {
        let reply = self
            .control
            .call(&[b"REST ", offset.to_string().as_bytes()])
            .await?;
        Ok(reply.code == 350)
    }

    /// The session must have been prepared. Answered by [`Session::opened`], then [`Session::finish`].
    pub fn ask_for_file(&mut self, path: &RemotePath) {
        self.ask_transfer(&[b"RETR ./", path.as_bytes()]);
    }

    pub(super) fn ask_transfer(&mut self, command: &[&[u8]]) {
        let (port, _) = self.port.take().expect("the session was prepared");
        let mut address: SocketAddr = self.control.peer;
        address.set_port(port);
        self.dialing = Some(Dialing::start(address));
        self.control.ask_transfer(command);
    }

    pub async fn opened(&mut self) -> Result<Answer<Data>, Error> {
        Ok(self
            .open_data()
            .await?
            .map_err(|reply| reply.refusal("send it")))
    }

    pub(super) async fn open_data(&mut self) -> Result<Result<Data, Reply>, Error> {
        let patience = self.control.patience;
        let dialing = self
            .dialing
            .take()
            .expect("a transfer was asked for")
            .map_err(lost)?;
        // Only a server that takes pipelining gets the command before the connection.
        if self.batches() {
            self.control.send_next().await?;
        }
        if let Err(error) = dialing.connected(patience).await {
            // A server that refuses the command may close its port first.
            if self.control.has_sent()
                && let Ok(Ok(reply)) =
                    tokio::time::timeout(Duration::from_secs(1), self.control.reply()).await
                && reply.is_refusal()
                && reply.code != 425
            {
                return Ok(Err(reply));
            }
            // Some firewalls open a port only for the one command that they know.
            if !self.host.has_transferred.load(Relaxed) && self.control.peer.is_ipv4() {
                self.host.prefers_pasv.store(self.asked_epsv, Relaxed);
            }
            let why = format!(
                "cannot reach the FTP server's passive port: {error}; a firewall may block it"
            );
            return Err(Error::Lost(why));
        }
        let reply = self.control.reply().await?;
        match reply.code {
            100..200 => {
                self.host.has_transferred.store(true, Relaxed);
                dialing.into_data(self.tls.as_ref(), patience).await.map(Ok)
            }
            425 => Err(Error::Lost(reply.refusal("open the data connection").0)),
            400.. => Ok(Err(reply)),
            _ => Err(reply.unexpected("a transfer")),
        }
    }

    /// Closes the data connection, read to its end or not, and says whether the server sent it all.
    pub async fn finish(&mut self, data: Data) -> Result<Answer<()>, Error> {
        let reply = self.close_data(data).await?;
        Ok(if reply.is_success() {
            Ok(())
        } else {
            Err(reply.refusal("finish sending it"))
        })
    }

    pub(super) async fn close_data(&mut self, data: Data) -> Result<Reply, Error> {
        data.close().await;
        let reply = self.control.reply().await?;
        match reply.code {
            226 | 250 | 400.. => Ok(reply),
            _ => Err(reply.unexpected("the end of a transfer")),
        }
    }

    /// Deletes a file, or moves it to an absolute path, where most servers replace what they find.
    pub fn ask_to_remove(&mut self, path: &RemotePath, to: Option<&[u8]>) {
        match to {
            None => self.control.ask(&[b"DELE ./", path.as_bytes()]),
            Some(to) => self.ask_to_rename(&[b"./", path.as_bytes()].concat(), to),
        }
    }

    /// Answered like a removal by moving.
    pub fn ask_to_rename(&mut self, from: &[u8], to: &[u8]) {
        self.control.ask(&[b"RNFR ", from]);
        self.control.ask(&[b"RNTO ", to]);
    }

    pub async fn removed(&mut self, by_moving: bool) -> Result<Answer<()>, Error> {
        let mut reply = self.control.reply().await?;
        if by_moving {
            let second = self.control.reply().await?;
            match reply.code {
                350 => reply = second,
                400.. => {}
                _ => return Err(reply.unexpected("RNFR")),
            }
        }
        match reply.code {
            200 | 250 => Ok(Ok(())),
            400.. => Ok(Err(reply.refusal(if by_moving {
                "archive it"
            } else {
                "delete it"
            }))),
            _ => Err(reply.unexpected("a removal")),
        }
    }

    /// Creates what is missing of `path`. A refusal may mean that it exists, so none is reported.
    pub async fn make_directories(&mut self, path: &[u8]) -> Result<(), Error> {
        let ends = memchr::memchr_iter(b'/', path).filter(|&slash| slash > 0);
        for end in ends.chain([path.len()]) {
            self.control.call(&[b"MKD ", &path[..end]]).await?;
        }
        Ok(())
    }

    /// The absolute path of the directory at `path`, as the server spells it.
    pub async fn locate(&mut self, path: &[u8]) -> Result<Answer<Vec<u8>>, Error> {
        let reply = self.control.call(&[b"CWD ", path]).await?;
        if !reply.is_success() {
            return Ok(Err(reply.refusal("enter it")));
        }
        let located = self.working_directory().await?;
        self.return_to_source().await?;
        Ok(Ok(located))
    }

    pub(super) async fn working_directory(&mut self) -> Result<Vec<u8>, Error> {
        let reply = self.control.call(&[b"PWD"]).await?;
        let path =
            unquote(&reply.body).filter(|path| reply.is_success() && fits_in_a_command(path));
        path.ok_or_else(|| reply.unexpected("PWD"))
    }

    pub(super) fn source_directory(&self) -> &[u8] {
        &self
            .host
            .source
            .get()
            .expect("the host was explored")
            .directory
    }

    pub(super) async fn return_to_source(&mut self) -> Result<(), Error> {
        let directory = self.source_directory().to_vec();
        let reply = self.control.call(&[b"CWD ", &directory]).await?;
        match reply.is_success() {
            true => Ok(()),
            false => Err(Error::Garbled(
                reply.refusal("enter the source directory again").0,
            )),
        }
    }
}

/// The path in `257 "/a ""b""" is current`, where a quote is doubled.
pub(super) fn unquote(body: &[u8]) -> Option<Vec<u8>> {
    let mut rest = &body[memchr::memchr(b'"', body)? + 1..];
    let mut path = Vec::new();
    loop {
        let (text, quoted) = rest.split_at(memchr::memchr(b'"', rest)?);
        path.extend_from_slice(text);
        let Some(after) = quoted.strip_prefix(b"\"\"") else {
            return Some(path);
        };
        path.push(b'"');
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn doubled_quote_in_a_directory_is_one() {
        assert_eq!(
            super::unquote(br#"257 "/a ""b""" is "it""#).unwrap(),
            br#"/a "b""#
        );
        assert_eq!(super::unquote(br#"257 "/a"#), None);
    }
}
