//! Opens a connection, logs in, and finds out what is at the other end.
//!
//! Only reading keys has to work. A proxy may refuse everything else, and twemproxy does so by closing
//! the connection.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use redis::{Cmd, InfoDict, Value, cmd, from_redis_value_ref};
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;

use super::{
    address::{Address, Endpoint},
    link::{Broken, Link, Stream},
};
use crate::base::{Fault, Reason, Secret, dial::Dialer, text};

/// A command that ends so many connections in a row, each of which had answered PING, is not sent again.
pub const HANG_UPS: u8 = 4;
const LONGEST_QUOTE: usize = 200;

/// How to ask a node whether its nils mean anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Info,
    /// For a user who may not run INFO. It tells a replica, but not whether that is synced.
    Hello,
}

impl Check {
    pub fn command(self) -> Cmd {
        match self {
            Self::Info => cmd("INFO").arg("replication").clone(),
            Self::Hello => cmd("HELLO").arg(2).clone(),
        }
    }

    /// Why the node that gave this reply cannot be believed, if it cannot.
    pub fn doubt(self, reply: &Value) -> Option<&'static str> {
        let Some(facts) = self.facts(reply) else {
            return Some("does not say whether it is a primary");
        };
        match facts("role").as_deref() {
            _ if facts("loading").as_deref() == Some("1") => Some("is loading its data"),
            Some("slave" | "replica") if self == Self::Hello => {
                Some("is a replica, and this user may not run INFO to see whether it is synced")
            }
            Some("slave" | "replica") if facts("master_link_status").as_deref() != Some("up") => {
                Some("is a replica that has not synced")
            }
            _ => None,
        }
    }

    fn facts(self, reply: &Value) -> Option<impl Fn(&str) -> Option<String> + use<>> {
        let facts: HashMap<String, Value> = match (self, reply) {
            (Self::Info, Value::BulkString(text)) => {
                HashMap::clone(&InfoDict::new(&String::from_utf8_lossy(text)))
            }
            (Self::Hello, Value::Array(_)) => from_redis_value_ref(reply).ok()?,
            _ => return None,
        };
        Some(move |name: &str| from_redis_value_ref(facts.get(name)?).ok())
    }
}

pub struct Session {
    pub link: Link,
    /// `None` for a proxy, which only controls can test.
    pub check: Option<Check>,
    pub is_cluster: bool,
    /// Changes when Redis restarts.
    pub run_id: Option<String>,
}

impl Session {
    /// Why its nils and its scans cannot be believed now, if they cannot.
    pub async fn doubt(&mut self) -> Result<Option<&'static str>, Broken> {
        let Some(check) = self.check else {
            return Ok(None);
        };
        Ok(check.doubt(&self.link.query(&check.command()).await?))
    }
}

/// For each optional command, how many connections in a row it has ended. `None` once it has been answered.
#[derive(Default)]
pub struct HangUps(HashMap<&'static str, Option<u8>>);

enum Stumble {
    /// Perhaps the last command was too much for it.
    HungUp,
    Fault(Fault),
}

pub struct Greeter {
    dialer: Dialer,
    tls: Option<TlsConnector>,
    user: Option<String>,
    password: Option<Secret>,
    database: u32,
    patience: Duration,
    replicas: bool,
}

impl Greeter {
    pub fn new(
        dialer: Dialer,
        address: &Address,
        password: Option<Secret>,
        patience: Duration,
        replicas: bool,
    ) -> Result<Self, Fault> {
        let tls = address
            .tls
            .then(|| dialer.tls())
            .transpose()?
            .map(|config| Arc::new(config).into());
        Ok(Self {
            dialer,
            tls,
            user: address.user.clone(),
            password,
            database: address.database,
            patience,
            replicas,
        })
    }

    pub async fn open(
        &self,
        endpoint: &Endpoint,
        hang_ups: &mut HangUps,
    ) -> Result<Session, Fault> {
        loop {
            match self.greet(endpoint, hang_ups).await {
                Ok(session) => return Ok(session),
                Err(Stumble::Fault(fault)) => return Err(fault),
                Err(Stumble::HungUp) => {}
            }
        }
    }

    /// A Sentinel gets the login only if it asks for one.
    pub async fn open_sentinel(&self, endpoint: &Endpoint) -> Result<Link, Fault> {
        let mut link = self.connect(endpoint).await?;
        let reply = link
            .query(&cmd("PING"))
            .await
            .map_err(|why| broken(endpoint, &why))?;
        if error_code(&reply) == Some("NOAUTH") {
            self.log_in(&mut link, endpoint).await?;
            self.ping(&mut link, endpoint).await?;
        }
        Ok(link)
    }

    /// Text from Redis, fit for a message.
    pub fn quote(&self, reply: &[u8]) -> String {
        let reply = text::printable(reply);
        let mut reply = self
            .password
            .as_ref()
            .map_or(reply.clone(), |password| password.scrub(&reply));
        reply.truncate(reply.floor_char_boundary(LONGEST_QUOTE));
        reply
    }

    /// The fault for a reply that should have been something else.
    pub fn refusal(&self, endpoint: &Endpoint, command: &str, reply: &Value) -> Fault {
        let Value::ServerError(error) = reply else {
            return broken(endpoint, &Broken::Garbled);
        };
        let said = self
            .quote(format!("{} {}", error.code(), error.details().unwrap_or_default()).as_bytes());
        let reason = if is_passing(error.code()) {
            Reason::RemoteUnreachable
        } else {
            Reason::RemoteError
        };
        Fault::new(
            reason,
            format!("Redis at {endpoint} refused {command}: {said}"),
        )
    }

    async fn greet(&self, endpoint: &Endpoint, hang_ups: &mut HangUps) -> Result<Session, Stumble> {
        let mut link = self.enter(endpoint).await.map_err(Stumble::Fault)?;
        let mut optional = async |name: &'static str, command: &Cmd| {
            let count = hang_ups.0.entry(name).or_insert(Some(0));
            if *count == Some(HANG_UPS) {
                return Ok(Value::Nil);
            }
            match (link.query(command).await, count) {
                (Ok(reply), _) if error_code(&reply).is_some_and(is_passing) => {
                    Err(Stumble::Fault(self.refusal(endpoint, name, &reply)))
                }
                (Ok(reply), count) => {
                    *count = None;
                    Ok(reply)
                }
                (Err(Broken::Closed | Broken::Io(_)), Some(count)) => {
                    *count += 1;
                    Err(Stumble::HungUp)
                }
                (Err(why), _) => Err(Stumble::Fault(broken(endpoint, &why))),
            }
        };

        let mut check = Check::Info;
        let mut facts = check.facts(&optional("INFO", &cmd("INFO")).await?);
        if facts.is_none() {
            check = Check::Hello;
            facts = check.facts(&optional("HELLO", &check.command()).await?);
        }
        let Some(facts) = facts else {
            return Ok(Session {
                link,
                check: None,
                is_cluster: false,
                run_id: None,
            });
        };
        let mode = ["redis_mode", "server_mode", "mode"]
            .into_iter()
            .find_map(&facts)
            .unwrap_or_default();
        if mode == "sentinel" {
            let message = format!(
                "{endpoint} is a Sentinel; name its primary, as in redis+sentinel://{endpoint}/mymaster"
            );
            return Err(Stumble::Fault(Fault::new(Reason::BadUrl, message)));
        }
        // Where Redis has it, reading then leaves the order of eviction as it was.
        optional("CLIENT", cmd("CLIENT").arg("NO-TOUCH").arg("ON")).await?;
        if self.replicas && mode == "cluster" {
            optional("READONLY", &cmd("READONLY")).await?;
        }
        // A proxy may answer INFO, but not for a section.
        let check = check
            .facts(&optional("the check", &check.command()).await?)
            .map(|_| check);
        Ok(Session {
            link,
            check,
            is_cluster: mode == "cluster",
            run_id: facts("run_id"),
        })
    }

    /// The steps that must succeed.
    async fn enter(&self, endpoint: &Endpoint) -> Result<Link, Fault> {
        let mut link = self.connect(endpoint).await?;
        self.log_in(&mut link, endpoint).await?;
        self.ping(&mut link, endpoint).await?;
        if self.database != 0 {
            let reply = link
                .query(cmd("SELECT").arg(self.database))
                .await
                .map_err(|why| broken(endpoint, &why))?;
            if reply != Value::Okay {
                return Err(self.refusal(endpoint, &format!("database {}", self.database), &reply));
            }
        }
        Ok(link)
    }

    async fn connect(&self, endpoint: &Endpoint) -> Result<Link, Fault> {
        let stream: Box<dyn Stream> = match (endpoint, &self.tls) {
            (Endpoint::Unix(path), _) => Box::new(self.dialer.connect_unix(path).await?),
            (Endpoint::Tcp(host, port), None) => Box::new(self.dialer.connect(host, *port).await?),
            (Endpoint::Tcp(host, port), Some(tls)) => {
                let refused = |error: &dyn std::error::Error| {
                    let message = format!(
                        "TLS with {endpoint} failed: {error}; if its certificate is from a private authority, give --ca-file"
                    );
                    Fault::new(Reason::RemoteTls, message)
                };
                let name = ServerName::try_from(host.clone()).map_err(|error| refused(&error))?;
                let handshake = tls.connect(name, self.dialer.connect(host, *port).await?);
                match tokio::time::timeout(self.patience, handshake).await {
                    Ok(Ok(stream)) => Box::new(stream),
                    Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                        return Err(refused(&error));
                    }
                    Ok(Err(error)) => return Err(broken(endpoint, &Broken::Io(error))),
                    Err(_) => {
                        let mut fault = broken(endpoint, &Broken::Silent(self.patience));
                        fault.message += "; if it has no TLS, write redis://";
                        return Err(fault);
                    }
                }
            }
        };
        Ok(Link::new(stream, self.patience))
    }

    async fn log_in(&self, link: &mut Link, endpoint: &Endpoint) -> Result<(), Fault> {
        if self.user.is_none() && self.password.is_none() {
            return Ok(());
        }
        // Servers before Redis 6, and proxies, know no user names.
        let user = self
            .user
            .as_deref()
            .filter(|user| *user != "default" || self.password.is_none());
        let password = self.password.as_ref().map_or("", Secret::expose);
        let reply = link
            .query(cmd("AUTH").arg(user).arg(password))
            .await
            .map_err(|why| broken(endpoint, &why))?;
        // The reply is not quoted: it may repeat the start of the password.
        let why = match &reply {
            Value::Okay => return Ok(()),
            _ if is_turned_away(&reply) => return Err(self.turned_away(endpoint, &reply)),
            _ if mentions(&reply, "without any password")
                || mentions(&reply, "no password is set") =>
            {
                "has no password, but was given one"
            }
            _ if self.password.is_none() => {
                "needs that user's password; put it in HAULYARD_PASSWORD"
            }
            _ => "refused the user name or password",
        };
        Err(Fault::new(
            Reason::RemoteLoginRefused,
            format!("Redis at {endpoint} {why}"),
        ))
    }

    /// Most errors will do as an answer, since a user who may only read is refused PING.
    async fn ping(&self, link: &mut Link, endpoint: &Endpoint) -> Result<(), Fault> {
        let reply = link
            .query(&cmd("PING"))
            .await
            .map_err(|why| broken(endpoint, &why))?;
        if error_code(&reply) == Some("NOAUTH") {
            let message = format!(
                "Redis at {endpoint} needs a password; put it in HAULYARD_PASSWORD or in the URL"
            );
            return Err(Fault::new(Reason::RemoteLoginRefused, message));
        }
        if is_turned_away(&reply) {
            return Err(self.turned_away(endpoint, &reply));
        }
        Ok(())
    }

    fn turned_away(&self, endpoint: &Endpoint, reply: &Value) -> Fault {
        let reason = if error_code(reply) == Some("DENIED") {
            Reason::RemoteError
        } else {
            Reason::RemoteUnreachable
        };
        Fault {
            reason,
            ..self.refusal(endpoint, "the connection", reply)
        }
    }
}

/// Whether Redis says this of its own state rather than of a command or key.
pub fn is_passing(code: &str) -> bool {
    matches!(code, "LOADING" | "BUSY" | "CLUSTERDOWN" | "MASTERDOWN")
}

pub fn broken(endpoint: &Endpoint, why: &Broken) -> Fault {
    let reason = match why {
        Broken::Garbled => Reason::RemoteError,
        _ => Reason::RemoteUnreachable,
    };
    Fault::new(reason, format!("Redis at {endpoint} {why}"))
}

fn error_code(reply: &Value) -> Option<&str> {
    match reply {
        Value::ServerError(error) => Some(error.code()),
        _ => None,
    }
}

fn mentions(reply: &Value, words: &str) -> bool {
    matches!(reply, Value::ServerError(error) if error.details().is_some_and(|details| details.contains(words)))
}

/// Redis says these before it reads any command, and then hangs up.
fn is_turned_away(reply: &Value) -> bool {
    error_code(reply) == Some("DENIED") || mentions(reply, "max number of clients")
}
