//! Connections to HBase's Thrift2 gateways. Each carries one call at a time.
//!
//! By default a gateway serves 16 connections, and leaves any more waiting until one of those closes.
//! So we open few, and keep each only briefly, which lets any number of servers share a gateway.

use std::{
    io::{self, ErrorKind},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncWriteExt, BufReader},
    net::TcpStream,
    sync::Semaphore,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::thrift::{self, Value};
use crate::{
    base::{Fault, Reason, dial::Dialer},
    chunkstore::shared::{
        location::{Location, bad_url},
        silent,
    },
};

const MOST_CALLS: usize = 12;
const CONNECTION_LIFE: Duration = Duration::from_secs(1);
/// While a region is away the gateway retries for minutes, which our callers should not sit through.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Gateway {
    hosts: Vec<(String, u16)>,
    next_host: AtomicUsize,
    idle: Arc<Mutex<Vec<Connection>>>,
    calls: Semaphore,
}

struct Connection {
    stream: BufReader<TcpStream>,
    closes: Instant,
    /// Closes it on time, if it is idle then.
    _timer: AbortOnDropHandle<()>,
}

impl Gateway {
    pub fn new(location: &Location) -> Result<Self, Fault> {
        location.allow_options(&["layout"])?;
        if location.remote.user().is_some() {
            return Err(bad_url(
                "has a user name, and HBase's gateway takes none; leave it out",
            ));
        }
        let hosts = location.hosts(9090);
        Ok(Self {
            calls: Semaphore::new(MOST_CALLS * hosts.len()),
            hosts,
            next_host: AtomicUsize::new(0),
            idle: Arc::default(),
        })
    }

    /// Returns a struct whose field 0 is the result.
    pub async fn call(&self, method: &str, arguments: Value) -> Result<Value, Fault> {
        let request = thrift::call(method, &arguments);
        let reply = timeout(PATIENCE, self.exchange(&request)).await;
        let result = reply.map_err(|_| silent("HBase", PATIENCE))??.map_err(|complaint| {
            let message = format!("the HBase gateway refused {method}: {complaint}; it must be the Thrift2 gateway of HBase 2.2 or later");
            Fault::new(Reason::RemoteError, message)
        })?;
        let Some(error) = result.field(1) else {
            return Ok(result);
        };
        let said = error.bytes(1).unwrap_or_default();
        let said = String::from_utf8_lossy(&said);
        if said.contains("disallowed due to a space quota") {
            let message = "HBase refuses writes, since a space quota is used up; raise it";
            return Err(Fault::new(Reason::DiskFull, message));
        }
        let reason = match error.field(2) {
            Some(Value::Bool(false)) => Reason::RemoteError,
            _ => Reason::RemoteUnreachable,
        };
        // The rest is a stack trace.
        let said = said.lines().next().unwrap_or_default();
        Err(Fault::new(
            reason,
            format!("HBase failed in {method}: {said}"),
        ))
    }

    async fn exchange(&self, request: &[Bytes]) -> Result<Result<Value, String>, Fault> {
        let _turn = self.calls.acquire().await;
        let idle = self.idle.lock().pop();
        let connection = match idle {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let reply = self.exchange_on(connection, request).await;
        reply.map_err(|error| {
            let reason = match error.kind() {
                ErrorKind::InvalidData => Reason::RemoteError,
                _ => Reason::RemoteUnreachable,
            };
            let message = format!(
                "the call to the HBase gateway failed: {error}; check that it runs, unframed, with the binary protocol and no SASL"
            );
            Fault::new(reason, message)
        })
    }

    async fn exchange_on(
        &self,
        mut connection: Connection,
        request: &[Bytes],
    ) -> io::Result<Result<Value, String>> {
        for piece in request {
            connection.stream.write_all(piece).await?;
        }
        let reply = thrift::reply(&mut connection.stream).await?;
        let mut idle = self.idle.lock();
        if Instant::now() < connection.closes {
            idle.push(connection);
        }
        Ok(reply)
    }

    /// Takes the gateways in turn, and passes over those that are down.
    async fn connect(&self) -> Result<Connection, Fault> {
        let first = self.next_host.fetch_add(1, Relaxed);
        let mut tried = 0;
        loop {
            let (host, port) = &self.hosts[(first + tried) % self.hosts.len()];
            tried += 1;
            match Dialer::unrestricted(None).connect(host, *port).await {
                Err(_) if tried < self.hosts.len() => {}
                outcome => return outcome.map(|stream| self.adopt(stream)),
            }
        }
    }

    fn adopt(&self, stream: TcpStream) -> Connection {
        let (idle, closes) = (self.idle.clone(), Instant::now() + CONNECTION_LIFE);
        let timer = tokio::spawn(async move {
            sleep_until(closes).await;
            idle.lock().retain(|connection| connection.closes > closes);
        });
        Connection {
            stream: BufReader::new(stream),
            closes,
            _timer: AbortOnDropHandle::new(timer),
        }
    }
}
