//! Sends a call again if its connection was retired before the server took it.
//!
//! A server that retires a connection finishes the calls that it has, but hyper fails those that were
//! still queued for it. Nothing has acted on them, so sending them again is safe for every method.

use std::{
    error::Error,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Frame;
use parking_lot::Mutex;
use tonic::{
    Status,
    body::Body,
    transport::{self, Channel},
};
use tower::ServiceExt;

const TRIES: usize = 3;
/// A request is kept for sending again until it goes on past this much. One message always is.
const KEPT_BYTES: usize = 64 << 10;

pub(super) async fn send(
    channel: Channel,
    request: Request<Body>,
) -> Result<Response<Body>, transport::Error> {
    let (head, body) = request.into_parts();
    let source = Arc::new(Mutex::new(Source {
        body,
        sent: Some(Vec::new()),
        attempt: 1,
    }));
    loop {
        let attempt = source.lock().attempt;
        let body = Body::new(Attempt {
            source: source.clone(),
            attempt,
            next: 0,
        });
        let result = channel
            .clone()
            .oneshot(Request::from_parts(head.clone(), body))
            .await;
        let mut source = source.lock();
        match (&result, &source.sent) {
            (Err(error), Some(sent)) if attempt < TRIES && was_not_taken(error, sent) => {
                source.attempt += 1
            }
            _ => return result,
        }
    }
}

fn was_not_taken(error: &transport::Error, sent: &[Bytes]) -> bool {
    std::iter::successors(error.source(), |&cause| cause.source()).any(|cause| {
        // h2 gives this error only to streams after the last one that a GOAWAY accepts.
        let turned_away = |error: &h2::Error| {
            error.is_go_away() && error.is_remote() && error.reason() == Some(h2::Reason::NO_ERROR)
        };
        let refused = |error: &h2::Error| error.reason() == Some(h2::Reason::REFUSED_STREAM);
        cause
            .downcast_ref()
            .is_some_and(|error| turned_away(error) || refused(error))
            || (sent.is_empty() && cause.is::<hyper::Error>())
    })
}

struct Source {
    body: Body,
    /// What has been taken from `body`, unless that is too much to keep.
    sent: Option<Vec<Bytes>>,
    /// The one attempt that may read.
    attempt: usize,
}

struct Attempt {
    source: Arc<Mutex<Source>>,
    attempt: usize,
    /// The index of its next frame.
    next: usize,
}

impl http_body::Body for Attempt {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Self {
            source,
            attempt,
            next,
        } = self.get_mut();
        let mut source = source.lock();
        if source.attempt != *attempt {
            return Poll::Ready(Some(Err(Status::cancelled("the call was sent again"))));
        }
        if let Some(again) = source.sent.as_ref().and_then(|sent| sent.get(*next)) {
            *next += 1;
            return Poll::Ready(Some(Ok(Frame::data(again.clone()))));
        }
        let frame = ready!(Pin::new(&mut source.body).poll_frame(cx));
        if let Some(data) = frame
            .as_ref()
            .and_then(|frame| frame.as_ref().ok()?.data_ref())
        {
            *next += 1;
            source
                .sent
                .take_if(|sent| sent.iter().map(Bytes::len).sum::<usize>() >= KEPT_BYTES);
            source
                .sent
                .iter_mut()
                .for_each(|sent| sent.push(data.clone()));
        }
        Poll::Ready(frame)
    }
}
