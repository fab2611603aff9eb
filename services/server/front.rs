//! What every call from the network passes before it reaches a service: credentials, then limits.

use std::{convert::Infallible, future::poll_fn, sync::Arc, time::Duration};

use http::{HeaderMap, Request, Response};
use tokio::sync::Semaphore;
use tonic::body::Body;

use super::{
    Config, Metrics, Router,
    budget::Budget,
    call::Call,
    credentials::Credentials,
    inflate::Encoding,
    intake::Intake,
    methods::{Access, Methods},
    traces::Traces,
};
use crate::base::{Fault, Reason, channel::LARGEST_MESSAGE};

/// A health check holds one name.
const LARGEST_OPEN_MESSAGE: usize = 1024;
/// tonic's own timer answers CANCELLED, so ours fires just before it.
const HEAD_START: Duration = Duration::from_millis(1);

pub(super) struct Front {
    router: Router,
    methods: Methods,
    credentials: Arc<Credentials>,
    slots: Arc<Semaphore>,
    budget: Budget,
    traces: Traces,
}

impl Front {
    pub fn new(
        router: Router,
        config: &Config,
        credentials: Arc<Credentials>,
        traces: Traces,
        metrics: &Metrics,
    ) -> Self {
        Self {
            methods: Methods::new(&router, metrics),
            router,
            credentials,
            slots: Arc::new(Semaphore::new(config.max_calls as usize)),
            budget: Budget::new(config.max_message_memory.as_u64(), metrics),
            traces,
        }
    }

    pub fn handle(
        &self,
        mut request: Request<Body>,
    ) -> impl Future<Output = Result<Response<Body>, Infallible>> + Send + use<> {
        let method = self.methods.get(request.uri().path());
        let needs = method.needs;
        let deadline = timeout(request.headers())
            .map(|timeout| tokio::time::sleep(timeout.saturating_sub(HEAD_START)));
        let trace = self.traces.begin(method, request.headers());
        let charge = self.budget.open_charge();
        let mut call = Call::begin(method.clone(), deadline, trace, charge.clone());

        let largest = if needs == Access::Open {
            LARGEST_OPEN_MESSAGE
        } else {
            LARGEST_MESSAGE
        };
        let judged = |body| Body::new(Intake::new(body, largest, charge.clone()));
        let encoding = Encoding::take_from(request.headers_mut());
        let request = request.map(|body| match encoding {
            None => judged(body),
            Some(encoding) => judged(encoding.inflate(judged(body), largest)),
        });
        let routed = self
            .admit(needs, &request, &mut call)
            .map(|()| self.router.route(request));
        async move {
            let answer = match routed {
                Ok(mut routed) => poll_fn(|cx| call.guard(cx, |cx| routed.as_mut().poll(cx))).await,
                Err(fault) => Err(fault),
            };
            Ok(call.reply(answer.map(|Ok(response)| response)))
        }
    }

    fn admit(&self, needs: Access, request: &Request<Body>, call: &mut Call) -> Result<(), Fault> {
        self.credentials
            .admit(needs, request.extensions().get(), request.headers())?;
        if needs != Access::Open {
            let busy = |_| {
                Fault::new(
                    Reason::Overloaded,
                    "the server has --max-calls calls under way; call again shortly",
                )
            };
            call.slot = Some(self.slots.clone().try_acquire_owned().map_err(busy)?);
        }
        Ok(())
    }
}

/// The `grpc-timeout` header: at most eight digits, and a unit.
fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * digits.parse().ok()?)
}
