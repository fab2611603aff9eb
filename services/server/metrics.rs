//! The process's Prometheus metrics, and the page that shows them.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::prometheus_text,
    registry::{Metric, Registry},
};
use tokio::net::TcpListener;

use super::listen::patiently;

const SCRAPES_AT_ONCE: usize = 16;
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Metrics(Arc<Mutex<Registry>>);

impl Default for Metrics {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Registry::with_prefix("haulyard"))))
    }
}

impl Metrics {
    /// `name` is prefixed with `haulyard_`, and a counter's gets `_total`.
    pub fn register(&self, name: &str, help: &str, metric: impl Metric) {
        self.0.lock().register(name, help, metric);
    }

    /// For metrics that are worked out at each scrape.
    pub fn register_collector(&self, collector: Box<dyn Collector>) {
        self.0.lock().register_collector(collector);
    }

    /// Serves the page until dropped.
    pub(super) async fn serve(&self, listener: TcpListener) -> Infallible {
        let mut scrapes = FuturesUnordered::new();
        loop {
            tokio::select! {
                (stream, _) = patiently(|| listener.accept()), if scrapes.len() < SCRAPES_AT_ONCE => {
                    let page = service_fn(|request| async move { self.page(&request) });
                    let scrape = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), page);
                    scrapes.push(tokio::time::timeout(SCRAPE_TIMEOUT, scrape));
                }
                Some(_) = scrapes.next() => {}
            }
        }
    }

    fn page(&self, request: &Request<Incoming>) -> http::Result<Response<String>> {
        let mut page = String::new();
        let status = if request.uri().path() != "/metrics" {
            page.push_str("The metrics are at /metrics\n");
            StatusCode::NOT_FOUND
        } else if prometheus_text::encode(&mut page, &self.0.lock()).is_ok() {
            StatusCode::OK
        } else {
            StatusCode::INTERNAL_SERVER_ERROR
        };
        Response::builder()
            .status(status)
            .header(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")
            .body(page)
    }
}
