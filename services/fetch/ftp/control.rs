//! The control connection. Commands are queued, and go out when a reply is wanted: as many at once as
//! the server takes. Callers therefore read the same with and without pipelining.

use std::{collections::VecDeque, fmt, io, net::SocketAddr, time::Duration};

use suppaftp::{FtpError, FtpResult, tokio::ImplAsyncFtpStream, types::Response};
use tokio::{io::AsyncWriteExt, net::TcpStream, time::timeout};

use super::{
    dialect::{Dialect, Pipelining},
    secured::{Secured, Tls},
};
use crate::{
    base::{Fault, Reason, Secret, text::printable},
    fetch::{
        error::{Error, Refusal},
        name::fits_in_a_command,
    },
};

const LONGEST_QUOTE: usize = 300;

pub struct Reply {
    pub code: u16,
    /// Every line, with its code.
    pub body: Vec<u8>,
    /// Blanked when the reply is quoted, since some servers echo the password.
    hidden: Option<Secret>,
}

pub struct Control {
    stream: ImplAsyncFtpStream<Secured>,
    secured: Option<Secured>,
    pub peer: SocketAddr,
    pub patience: Duration,
    pub dialect: Dialect,
    pub pipelining: Pipelining,
    password: Option<Secret>,
    unsent: Vec<u8>,
    /// For each unsent command: its length, and whether it starts a transfer.
    queue: VecDeque<(usize, bool)>,
    unanswered: usize,
}

pub enum Security {
    Plain,
    Explicit(Tls),
    Implicit(Tls),
}

impl Control {
    /// Reads the greeting and sets up TLS. Returns the greeting too.
    pub async fn open(
        socket: TcpStream,
        security: &Security,
        patience: Duration,
        password: Option<Secret>,
    ) -> Result<(Self, String), Error> {
        let peer = socket.peer_addr().map_err(lost)?;
        let greeted = within(patience, async {
            match security {
                Security::Implicit(tls) => {
                    ImplAsyncFtpStream::connect_secure_implicit_with_stream(socket, tls.clone(), "")
                        .await
                }
                _ => ImplAsyncFtpStream::connect_with_stream(socket).await,
            }
        });
        let mut stream = greeted.await?.map_err(broken)?;
        if let Security::Explicit(tls) = security {
            stream = match within(patience, stream.into_secure(tls.clone(), "")).await? {
                Err(FtpError::UnexpectedResponse(refusal)) if refusal.body.starts_with(b"5") => {
                    let refusal = Reply::from(refusal);
                    let message =
                        format!("the FTP server does not offer TLS: it said \"{refusal}\"");
                    return Err(Fault::new(Reason::RemoteTls, message).into());
                }
                other => other.map_err(broken)?,
            };
        }
        let greeting = stream.get_welcome_msg().unwrap_or_default().to_owned();
        let control = Self {
            stream,
            secured: security.tls().and_then(Tls::control),
            peer,
            patience,
            dialect: Dialect::default(),
            pipelining: Pipelining::default(),
            password,
            unsent: Vec::new(),
            queue: VecDeque::new(),
            unanswered: 0,
        };
        Ok((control, greeting))
    }

    /// Queues the command that is `parts` joined.
    pub fn ask(&mut self, parts: &[&[u8]]) {
        let start = self.unsent.len();
        for part in parts {
            assert!(
                fits_in_a_command(part),
                "an unchecked name reached a command"
            );
            if self.dialect.doubles_0xff() && part.contains(&0xff) {
                let doubled = |&byte| std::iter::repeat_n(byte, 1 + usize::from(byte == 0xff));
                self.unsent.extend(part.iter().flat_map(doubled));
            } else {
                self.unsent.extend_from_slice(part);
            }
        }
        self.unsent.extend_from_slice(b"\r\n");
        self.queue.push_back((self.unsent.len() - start, false));
    }

    pub fn ask_transfer(&mut self, parts: &[&[u8]]) {
        self.ask(parts);
        self.queue.back_mut().expect("it was just queued").1 = true;
    }

    pub async fn call(&mut self, parts: &[&[u8]]) -> Result<Reply, Error> {
        debug_assert!(self.queue.is_empty() && self.unanswered == 0);
        self.ask(parts);
        self.reply().await
    }

    /// Whether the command to be answered next has gone out.
    pub fn has_sent(&self) -> bool {
        self.unanswered > 0
    }

    /// Sends the command to be answered next, unless it has gone, and those that may go with it.
    pub async fn send_next(&mut self) -> Result<(), Error> {
        if self.has_sent() {
            return Ok(());
        }
        within(self.patience, self.send()).await?.map_err(lost)
    }

    /// The next reply. A preliminary one (1xx) leaves its command to be answered again.
    pub async fn reply(&mut self) -> Result<Reply, Error> {
        self.send_next().await?;
        let response = within(self.patience, async {
            // Expecting nothing yields every reply whole, whatever its code.
            match self.stream.read_response_in(&[]).await {
                Ok(response) | Err(FtpError::UnexpectedResponse(response)) => {
                    FtpResult::Ok(response)
                }
                Err(error) => Err(error),
            }
        });
        let mut reply = Reply::from(response.await?.map_err(broken)?);
        if reply.code >= 200 {
            self.unanswered = self.unanswered.saturating_sub(1);
        }
        if reply.code >= 300 {
            reply.hidden = self.password.clone();
        }
        match reply.code {
            421 => Err(reply.crowded()),
            _ => Ok(reply),
        }
    }

    /// Says goodbye without waiting for the answer.
    pub async fn quit(mut self) {
        self.ask(&[b"QUIT"]);
        let _ = timeout(Duration::from_millis(100), self.send()).await;
    }

    async fn send(&mut self) -> io::Result<()> {
        let mut length = 0;
        while let Some((bytes, transfer)) = self.queue.pop_front() {
            length += bytes;
            self.unanswered += 1;
            match self.pipelining {
                Pipelining::None => break,
                Pipelining::UpToTransfer if transfer => break,
                _ => {}
            }
        }
        let mut bytes = &self.unsent[..length];
        if let Some(secured) = &mut self.secured {
            secured.write_all(bytes).await?;
            secured.flush().await?;
        } else {
            let socket = self.stream.get_ref().await;
            while !bytes.is_empty() {
                match socket.try_write(bytes) {
                    Ok(written) => bytes = &bytes[written..],
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                        socket.writable().await?
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        self.unsent.drain(..length);
        Ok(())
    }
}

impl Security {
    pub fn tls(&self) -> Option<&Tls> {
        match self {
            Self::Plain => None,
            Self::Explicit(tls) | Self::Implicit(tls) => Some(tls),
        }
    }
}

impl From<Response> for Reply {
    fn from(response: Response) -> Self {
        // suppaftp keeps only the codes that it has names for.
        let last = response
            .body
            .trim_ascii_end()
            .rsplit(|&byte| byte == b'\n')
            .next();
        let digits = last.and_then(|line| std::str::from_utf8(line.get(..3)?).ok());
        Self {
            code: digits.and_then(|digits| digits.parse().ok()).unwrap_or(0),
            body: response.body,
            hidden: None,
        }
    }
}

impl Reply {
    /// What follows the code of a one-line reply.
    pub fn value(&self) -> &[u8] {
        self.body.get(4..).unwrap_or_default().trim_ascii()
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.code)
    }

    pub fn is_refusal(&self) -> bool {
        self.code >= 400
    }

    pub fn mentions(&self, words: &[&str]) -> bool {
        let text = String::from_utf8_lossy(&self.body).to_ascii_lowercase();
        words.iter().any(|word| text.contains(word))
    }

    /// `doing` completes "would not ...".
    pub fn refusal(&self, doing: &str) -> Refusal {
        Refusal(format!(
            "the FTP server would not {doing}: it said \"{self}\""
        ))
    }

    pub fn crowded(&self) -> Error {
        Error::Crowded(format!("the FTP server turned us away: it said \"{self}\""))
    }

    pub fn unexpected(&self, command: &str) -> Error {
        Error::Garbled(format!("the FTP server answered {command} with \"{self}\""))
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = String::from_utf8_lossy(&self.body);
        let text = self
            .hidden
            .as_ref()
            .map_or(text.to_string(), |password| password.scrub(&text));
        let quote = text[..text.floor_char_boundary(LONGEST_QUOTE)].trim_end();
        f.write_str(&printable(quote.as_bytes()).replace("\\r\\n", " "))
    }
}

pub async fn within<T>(patience: Duration, work: impl Future<Output = T>) -> Result<T, Error> {
    timeout(patience, work).await.map_err(|_| {
        let patience = humantime::format_duration(patience);
        Error::Lost(format!("the FTP server was silent for {patience}"))
    })
}

pub fn lost(error: io::Error) -> Error {
    Error::Lost(format!("the connection to the FTP server broke: {error}"))
}

fn broken(error: FtpError) -> Error {
    match error {
        FtpError::ConnectionError(error) => lost(error),
        FtpError::UnexpectedResponse(response) => Reply::from(response).crowded(),
        // suppaftp has turned the cause into text.
        FtpError::SecureError(why) if !why.contains("os error") && !why.contains("eof") => {
            let why = why.trim_start_matches("Connection error: ");
            let remedy = match why.contains("certificate") {
                true => {
                    "give its authority with --ca-file, and use the name that its certificate has"
                }
                false => "ftpes:// is for explicit TLS, and ftps:// for implicit",
            };
            let message = format!("TLS with the FTP server failed: {why}; {remedy}");
            Fault::new(Reason::RemoteTls, message).into()
        }
        FtpError::SecureError(why) => {
            Error::Lost(format!("TLS with the FTP server broke off: {why}"))
        }
        _ => {
            Error::Garbled("the server does not speak FTP; check the URL's port and scheme".into())
        }
    }
}
