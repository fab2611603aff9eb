//! W3C trace context. A caller's trace id marks the call's log lines, and with a collector each
//! call is exported as a span of that trace.

use std::{collections::HashMap, time::Duration};

use http::HeaderMap;
use opentelemetry::{
    KeyValue,
    propagation::TextMapPropagator,
    trace::{Span as _, SpanKind, Status, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_otlp::{SpanExporter, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{Sampler, SdkTracer, SdkTracerProvider, Span},
};
use tonic::Code;

use super::{
    Config,
    methods::{Access, Method},
};
use crate::base::{Fault, blocking, channel::channel, dial::Dialer};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Traces(Option<(SdkTracerProvider, SdkTracer)>);

pub(super) struct Trace {
    logged: tracing::Span,
    exported: Option<Span>,
}

impl Traces {
    pub fn new(config: &Config, dialer: &Dialer) -> Result<Self, Fault> {
        let Some(collector) = &config.otlp_endpoint else {
            return Ok(Self(None));
        };
        let exporter = SpanExporter::builder()
            .with_tonic()
            .with_channel(channel(collector, || dialer.tls())?)
            .build()
            .map_err(|error| {
                Fault::bad_request(format!("cannot export traces to {collector}: {error}"))
            })?;
        let share = Sampler::TraceIdRatioBased(f64::from(config.trace_percent) / 100.0);
        let name = std::env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| "haulyard".into());
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter)
            .with_sampler(Sampler::ParentBased(Box::new(share)))
            .with_resource(Resource::builder().with_service_name(name).build())
            .build();
        let tracer = provider.tracer("haulyard");
        Ok(Self(Some((provider, tracer))))
    }

    pub fn begin(&self, method: &Method, headers: &HeaderMap) -> Option<Trace> {
        if method.needs == Access::Open
            || (self.0.is_none() && !headers.contains_key("traceparent"))
        {
            return None;
        }
        let carrier: HashMap<_, _> = ["traceparent", "tracestate"]
            .into_iter()
            .filter_map(|name| {
                Some((
                    name.to_owned(),
                    headers.get(name)?.to_str().ok()?.to_owned(),
                ))
            })
            .collect();
        let parent = TraceContextPropagator::new().extract(&carrier);
        let exported = self.0.as_ref().map(|(_, tracer)| {
            let span = tracer
                .span_builder(format!("{}/{}", method.service, method.name))
                .with_kind(SpanKind::Server)
                .with_attributes([
                    KeyValue::new("rpc.system", "grpc"),
                    KeyValue::new("rpc.service", method.service.clone()),
                    KeyValue::new("rpc.method", method.name.clone()),
                ]);
            tracer.build_with_context(span, &parent)
        });
        let ids = exported.as_ref().map_or_else(
            || parent.span().span_context().clone(),
            |span| span.span_context().clone(),
        );
        ids.is_valid().then(|| Trace {
            logged: tracing::error_span!("call", trace_id = %ids.trace_id(), span_id = %ids.span_id()),
            exported,
        })
    }

    /// Sends the spans that are still waiting.
    pub async fn flush(self) {
        if let Some((provider, _)) = self.0
            && let Err(error) =
                blocking(move || provider.shutdown_with_timeout(FLUSH_TIMEOUT)).await
        {
            tracing::warn!("the last spans were not exported: {error}");
        }
    }
}

impl Trace {
    pub fn enter(&self) -> tracing::span::Entered<'_> {
        self.logged.enter()
    }

    pub fn end(self, code: Code) {
        let Some(mut span) = self.exported else {
            return;
        };
        span.set_attribute(KeyValue::new("rpc.grpc.status_code", code as i64));
        // The codes that OpenTelemetry's conventions count as the server's fault.
        if matches!(
            code,
            Code::Unknown
                | Code::DeadlineExceeded
                | Code::Unimplemented
                | Code::Internal
                | Code::Unavailable
                | Code::DataLoss
        ) {
            span.set_status(Status::error(code.description()));
        }
        span.end();
    }
}
