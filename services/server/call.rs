//! One call, from its admission to its last frame. However it ends (a status, a panic, its deadline,
//! a caller that leaves), the caller is told the truth and the end is counted once.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Instant,
};

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body::{Body as HttpBody, Frame};
use tokio::{sync::OwnedSemaphorePermit, time::Sleep};
use tonic::{Code, Status, body::Body};

use super::{
    budget::{Charge, UNCOUNTED},
    methods::{Access, Method},
    traces::Trace,
};
use crate::base::{Fault, Reason};

pub(super) struct Call {
    method: Arc<Method>,
    began: Instant,
    deadline: Option<Pin<Box<Sleep>>>,
    trace: Option<Trace>,
    /// Held here too, since a handler keeps a message after the request's body is done.
    charge: Arc<Charge>,
    /// How it ended, once it has.
    status: Option<Status>,
    pub slot: Option<OwnedSemaphorePermit>,
}

impl Call {
    pub fn begin(
        method: Arc<Method>,
        deadline: Option<Sleep>,
        trace: Option<Trace>,
        charge: Arc<Charge>,
    ) -> Self {
        method.began();
        Self {
            method,
            began: Instant::now(),
            deadline: deadline.map(Box::pin),
            trace,
            charge,
            status: None,
            slot: None,
        }
    }

    /// Polls the service's code, unless the deadline has passed, and catches its panic.
    pub fn guard<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, Fault>> {
        if let Some(deadline) = &mut self.deadline
            && deadline.as_mut().poll(cx).is_ready()
        {
            return Poll::Ready(Err(Fault::new(
                Reason::DeadlineExceeded,
                "the call's deadline passed",
            )));
        }
        let _in_span = self.trace.as_ref().map(Trace::enter);
        match catch_unwind(AssertUnwindSafe(|| poll(cx))) {
            Ok(polled) => polled.map(Ok),
            Err(_) => {
                let message = "the call met a bug in Haulyard; the server's log has the details";
                Poll::Ready(Err(Fault::new(Reason::Internal, message)))
            }
        }
    }

    /// Turns the service's answer into the caller's.
    pub fn reply(mut self, answer: Result<Response<Body>, Fault>) -> Response<Body> {
        let response = answer.unwrap_or_else(|fault| Status::from(fault).into_http());
        self.status = Status::from_header_map(response.headers());
        if self.status.is_some() {
            return response;
        }
        response.map(|body| {
            Body::new(Reply {
                body,
                call: self,
                begun: false,
            })
        })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let expired = self
            .deadline
            .as_ref()
            .is_some_and(|deadline| deadline.deadline() <= tokio::time::Instant::now());
        let (code, detail) = match &self.status {
            Some(status) => (status.code(), status.message()),
            None if expired => (Code::DeadlineExceeded, "the caller left at its deadline"),
            None => (Code::Cancelled, "the caller left"),
        };
        let seconds = self.began.elapsed().as_secs_f64();
        self.method.ended(code, seconds);

        let (service, method) = (&self.method.service, &self.method.name);
        let in_span = self.trace.as_ref().map(Trace::enter);
        match code {
            Code::Internal | Code::Unknown | Code::DataLoss => {
                tracing::error!(service, method, ?code, seconds, detail, "call failed");
            }
            Code::Unauthenticated | Code::PermissionDenied | Code::FailedPrecondition => {
                tracing::info!(service, method, ?code, seconds, detail, "call refused");
            }
            // A line for each of these would add to an overload; the metrics count them.
            _ => tracing::debug!(service, method, ?code, seconds, detail, "call ended"),
        }
        drop(in_span);
        if let Some(trace) = self.trace.take() {
            trace.end(code);
        }
    }
}

struct Reply {
    body: Body,
    call: Call,
    begun: bool,
}

impl Reply {
    /// Counts a large message for as long as the transport holds it.
    fn charged(&mut self, data: Bytes) -> Result<Bytes, Fault> {
        let first = !std::mem::replace(&mut self.begun, true);
        if data.len() <= UNCOUNTED {
            return Ok(data);
        }
        // Only a call that has changed nothing, and sent nothing, can still be refused.
        match first && self.call.method.needs == Access::Read {
            true => self.call.charge.try_raise_to(data.len())?,
            false => self.call.charge.raise_to(data.len()),
        }
        Ok(Bytes::from_owner(Charged {
            data,
            _charge: self.call.charge.clone(),
        }))
    }

    /// Stops the work, and makes `fault` the last frame.
    fn fail(&mut self, fault: Fault) -> Result<Frame<Bytes>, Status> {
        self.body = Body::empty();
        let status = self.call.status.insert(fault.into());
        let mut trailers = HeaderMap::new();
        status.add_header(&mut trailers)?;
        Ok(Frame::trailers(trailers))
    }
}

impl HttpBody for Reply {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let this = self.get_mut();
        if this.call.status.is_some() {
            return Poll::Ready(None);
        }
        let frame = match ready!(
            this.call
                .guard(cx, |cx| Pin::new(&mut this.body).poll_frame(cx))
        ) {
            Ok(Some(Ok(frame))) => frame,
            Ok(other) => return Poll::Ready(other),
            Err(fault) => return Poll::Ready(Some(this.fail(fault))),
        };
        Poll::Ready(Some(match frame.into_data() {
            Ok(data) => this
                .charged(data)
                .map(Frame::data)
                .or_else(|fault| this.fail(fault)),
            Err(frame) => {
                this.call.status = frame.trailers_ref().and_then(Status::from_header_map);
                Ok(frame)
            }
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.call.status.is_some()
    }
}

struct Charged {
    data: Bytes,
    _charge: Arc<Charge>,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}
