//! Sends each call to the service that its path names.
//!
//! A service has its place from the start, so that the server can answer health checks while the
//! service loads. A call that comes early waits for it.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use tokio::sync::SetOnce;
use tonic::{Status, body::Body, server::NamedService};
use tower::{Service, ServiceExt, util::BoxCloneSyncService};

use crate::base::{Fault, Reason};

const START_PATIENCE: Duration = Duration::from_secs(10);

type Mounted = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;
type Place = (&'static str, Arc<SetOnce<Mounted>>);

#[derive(Clone)]
pub struct Router(Arc<[Place]>);

impl Router {
    /// Has a place for each of these full service names.
    pub fn new(services: impl IntoIterator<Item = &'static str>) -> Self {
        Self(Arc::new([])).with(services)
    }

    /// Shares this router's places, and has more.
    pub fn with(&self, services: impl IntoIterator<Item = &'static str>) -> Self {
        let more = services.into_iter().map(|name| (name, Arc::default()));
        Self(self.0.iter().cloned().chain(more).collect())
    }

    /// Shares this router's place for one service, if it has one.
    pub fn only(&self, service: &str) -> Self {
        Self(self.place(service).into_iter().cloned().collect())
    }

    pub fn services(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|(name, _)| *name)
    }

    /// Puts a generated server in its place.
    pub fn mount<S>(&self, server: S)
    where
        S: NamedService + Clone + Send + Sync + 'static,
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>,
    {
        let (_, place) = self.place(S::NAME).expect("a mounted service has a place");
        assert!(
            place.set(Mounted::new(server)).is_ok(),
            "{} is mounted twice",
            S::NAME
        );
    }

    pub(super) fn route(
        &self,
        request: Request<Body>,
    ) -> BoxFuture<'static, Result<Response<Body>, Infallible>> {
        let service = request.uri().path().split('/').nth(1).unwrap_or_default();
        let Some((name, place)) = self.place(service) else {
            let message = format!(
                "this server does not run {service}; check the address, and which services `haulyard serve` was given"
            );
            return std::future::ready(refusal(Reason::NotSupported, message)).boxed();
        };
        if let Some(mounted) = place.get() {
            // Generated servers are always ready.
            return mounted.clone().call(request);
        }
        let (name, place) = (*name, place.clone());
        Box::pin(async move {
            let mounted = tokio::time::timeout(START_PATIENCE, place.wait())
                .await
                .cloned();
            match mounted {
                Ok(mounted) => mounted.oneshot(request).await,
                Err(_) => refusal(
                    Reason::NotReady,
                    format!("{name} is still starting; call again"),
                ),
            }
        })
    }

    fn place(&self, service: &str) -> Option<&Place> {
        self.0.iter().find(|(name, _)| *name == service)
    }
}

impl Service<Request<Body>> for Router {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.route(request)
    }
}

fn refusal(reason: Reason, message: String) -> Result<Response<Body>, Infallible> {
    Ok(Status::from(Fault::new(reason, message)).into_http())
}
