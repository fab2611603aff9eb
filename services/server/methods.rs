//! What the server knows of each method before it is called: who may call it, and its metrics.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    gauge::Gauge,
    histogram::{Histogram, exponential_buckets},
};
use prost_types::method_options::IdempotencyLevel;
use tonic::Code;

use super::{Metrics, Router, reflection};
use crate::proto::DESCRIPTORS;

/// What a caller needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    /// Health checks: no credentials, and no limits but on size.
    Open,
    Read,
    Full,
}

type Labels<const N: usize> = [(&'static str, String); N];

#[derive(Clone)]
struct CallMetrics {
    ended: Family<Labels<3>, Counter>,
    seconds: Family<Labels<2>, Histogram>,
    in_flight: Family<Labels<2>, Gauge>,
}

/// A method's own series, which appear with its first call.
struct Series {
    ok: Counter,
    seconds: Histogram,
    in_flight: Gauge,
}

pub(super) struct Method {
    pub service: String,
    pub name: String,
    pub needs: Access,
    metrics: CallMetrics,
    series: OnceLock<Series>,
}

impl Method {
    pub fn began(&self) {
        self.series().in_flight.inc();
    }

    pub fn ended(&self, code: Code, seconds: f64) {
        let series = self.series();
        series.in_flight.dec();
        series.seconds.observe(seconds);
        match code {
            Code::Ok => series.ok.inc(),
            _ => self.ended_with(code).inc(),
        };
    }

    fn series(&self) -> &Series {
        self.series.get_or_init(|| Series {
            ok: self.ended_with(Code::Ok),
            seconds: self.metrics.seconds.get_or_create_owned(&self.labels()),
            in_flight: self.metrics.in_flight.get_or_create_owned(&self.labels()),
        })
    }

    fn ended_with(&self, code: Code) -> Counter {
        let [service, method] = self.labels();
        self.metrics
            .ended
            .get_or_create_owned(&[service, method, ("code", format!("{code:?}"))])
    }

    fn labels(&self) -> Labels<2> {
        [
            ("service", self.service.clone()),
            ("method", self.name.clone()),
        ]
    }
}

pub(super) struct Methods {
    by_path: HashMap<String, Arc<Method>>,
    /// Stands for every other path, so that callers cannot make series without end.
    unknown: Arc<Method>,
}

impl Methods {
    pub fn new(router: &Router, registry: &Metrics) -> Self {
        let metrics = CallMetrics {
            ended: Family::default(),
            seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.0001, 4.0, 11))
            }),
            in_flight: Family::default(),
        };
        registry.register(
            "calls",
            "Calls ended, by status code",
            metrics.ended.clone(),
        );
        registry.register(
            "call_duration_seconds",
            "Time from a call's start to its end",
            metrics.seconds.clone(),
        );
        registry.register(
            "calls_in_flight",
            "Calls under way",
            metrics.in_flight.clone(),
        );

        let entry = |service: &str, name: &str, needs| {
            let method = Method {
                service: service.to_owned(),
                name: name.to_owned(),
                needs,
                metrics: metrics.clone(),
                series: OnceLock::new(),
            };
            (format!("/{service}/{name}"), Arc::new(method))
        };
        let health = tonic_health::pb::health_server::SERVICE_NAME;
        let mut by_path = HashMap::from_iter([
            entry(health, "Check", Access::Open),
            entry(health, "Watch", Access::Open),
            entry(reflection::V1, "ServerReflectionInfo", Access::Read),
            entry(reflection::V1_ALPHA, "ServerReflectionInfo", Access::Read),
        ]);
        for service in router
            .services()
            .filter_map(|name| DESCRIPTORS.get_service_by_name(name))
        {
            for method in service.methods() {
                let options = method.method_descriptor_proto().options.as_ref();
                let needs = match options.map(|options| options.idempotency_level()) {
                    Some(IdempotencyLevel::NoSideEffects) => Access::Read,
                    _ => Access::Full,
                };
                by_path.extend([entry(service.full_name(), method.name(), needs)]);
            }
        }
        Self {
            by_path,
            // No handler answers to such a path, so all that a reader learns is UNIMPLEMENTED.
            unknown: entry("unknown", "unknown", Access::Read).1,
        }
    }

    pub fn get(&self, path: &str) -> &Arc<Method> {
        self.by_path.get(path).unwrap_or(&self.unknown)
    }
}
