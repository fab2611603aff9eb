//! The transport of every client: a network channel, or services in this process.

use std::{
    convert::Infallible,
    path::PathBuf,
    task::{Context, Poll},
};

use futures::future::BoxFuture;
use http::{HeaderValue, Request, Response, header::AUTHORIZATION};
use tonic::{Status, body::Body};
use tonic_health::pb::health_client::HealthClient;
use tower::{Service, ServiceExt, util::BoxCloneSyncService};

use crate::{
    base::{
        Fault, Reason, Secret,
        channel::{Address, LARGEST_MESSAGE, channel},
        fault::root_cause,
        tls,
    },
    proto::{
        chunkstore::v1::chunk_store_service_client::ChunkStoreServiceClient,
        fetch::v1::fetch_service_client::FetchServiceClient,
        iplocate::v1::ip_locate_service_client::IpLocateServiceClient,
        kvsweep::v1::kv_sweep_service_client::KvSweepServiceClient,
    },
};

/// What a client shows a server, and whom it trusts. The files are PEM.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub token: Option<Secret>,
    /// A private authority to trust, beside the system's.
    pub ca_file: Option<PathBuf>,
    /// A certificate chain and its private key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// Cheap to clone. Clones share one HTTP/2 connection.
#[derive(Clone, Debug)]
pub struct Connection(BoxCloneSyncService<Request<Body>, Response<Body>, Status>);

impl Connection {
    /// Connects at the first call, and again whenever the connection is lost.
    pub fn open(address: &Address, credentials: &Credentials) -> Result<Self, Fault> {
        let identity = credentials
            .identity
            .as_ref()
            .map(|(certificate, key)| tls::Identity { certificate, key });
        if identity.is_some() && !matches!(address, Address::Tcp { tls: true, .. }) {
            return Err(Fault::bad_request(format!(
                "a client certificate needs TLS; write the address as https://{address}"
            )));
        }
        let authorization = credentials.token.as_ref().map(bearer).transpose()?;
        let address = address.clone();
        let channel = channel(&address, || {
            tls::client(credentials.ca_file.as_deref(), identity)
        })?;
        let authorize = move |mut request: Request<Body>| {
            let header = authorization.clone().map(|value| (AUTHORIZATION, value));
            request.headers_mut().extend(header);
            request
        };
        let service =
            tower::service_fn(move |request| super::resend::send(channel.clone(), request))
                .map_request(authorize)
                .map_err(move |error| unanswered(&address, &error).into());
        Ok(Self(BoxCloneSyncService::new(service)))
    }

    /// Calls `services` directly.
    pub fn in_process<S>(services: S) -> Self
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>,
        S: Clone + Send + Sync + 'static,
    {
        Self(BoxCloneSyncService::new(
            services.map_err(|never| match never {}),
        ))
    }

    pub fn fetch(&self) -> FetchServiceClient<Self> {
        FetchServiceClient::new(self.clone()).max_decoding_message_size(LARGEST_MESSAGE)
    }

    pub fn chunkstore(&self) -> ChunkStoreServiceClient<Self> {
        ChunkStoreServiceClient::new(self.clone()).max_decoding_message_size(LARGEST_MESSAGE)
    }

    pub fn kvsweep(&self) -> KvSweepServiceClient<Self> {
        KvSweepServiceClient::new(self.clone()).max_decoding_message_size(LARGEST_MESSAGE)
    }

    pub fn iplocate(&self) -> IpLocateServiceClient<Self> {
        IpLocateServiceClient::new(self.clone()).max_decoding_message_size(LARGEST_MESSAGE)
    }

    pub fn health(&self) -> HealthClient<Self> {
        HealthClient::new(self.clone())
    }
}

impl Service<Request<Body>> for Connection {
    type Response = Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response<Body>, Status>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Status>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.0.call(request)
    }
}

fn unanswered(address: &Address, error: &tonic::transport::Error) -> Fault {
    let cause = root_cause(error);
    if cause == tonic::TimeoutExpired(()).to_string() {
        return Fault::new(Reason::DeadlineExceeded, "the call's deadline passed");
    }
    let tls = match address {
        Address::Tcp { tls: false, .. } => ", and write https:// before the address if it uses TLS",
        Address::Tcp { tls: true, .. } => ", with TLS",
        Address::Unix(_) => "",
    };
    let message = format!(
        "cannot reach a Haulyard server at {address}: {cause}; check that it runs there{tls}"
    );
    Fault::new(Reason::ServerUnreachable, message)
}

fn bearer(token: &Secret) -> Result<HeaderValue, Fault> {
    let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose()))
        .map_err(|_| Fault::bad_request("the token holds a character that no header can carry"))?;
    value.set_sensitive(true);
    Ok(value)
}
