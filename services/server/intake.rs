//! A request's body. Each message is judged by its length prefix, before any memory is set aside
//! for it.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tonic::{Status, body::Body};

use super::budget::{Budget, Charge, UNCOUNTED};
use crate::base::{Fault, Reason};

/// How long the rest of a refused upload is read and thrown away.
const LINGER: Duration = Duration::from_secs(2);
/// A compressed message is counted as this many times its size.
const EXPANSION: usize = 8;

/// The charge for the latest message. The call holds it too, since a handler keeps a message after
/// the body is done.
pub(super) type Held = Arc<Mutex<Option<Charge>>>;

pub(super) struct Intake {
    body: Body,
    ended: bool,
    prefixes: Prefixes,
    largest: usize,
    budget: Arc<Budget>,
    held: Held,
}

impl Intake {
    pub fn new(body: Body, largest: usize, budget: Arc<Budget>, held: Held) -> Self {
        Self {
            body,
            ended: false,
            prefixes: Prefixes::default(),
            largest,
            budget,
            held,
        }
    }

    fn judge(&mut self, mut data: &[u8]) -> Result<(), Fault> {
        while let Some((compressed, length)) = self.prefixes.next(&mut data) {
            if length > self.largest {
                let message = format!(
                    "a message of {length} bytes is over the limit of {}; send less in each",
                    self.largest
                );
                return Err(Fault::new(Reason::LimitExceeded, message));
            }
            let size = if compressed {
                (length * EXPANSION).min(self.largest)
            } else {
                length
            };
            let mut held = self.held.lock();
            *held = None;
            if size > UNCOUNTED {
                *held = Some(self.budget.try_charge(size)?);
            }
        }
        Ok(())
    }
}

impl HttpBody for Intake {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let next = ready!(Pin::new(&mut self.body).poll_frame(cx));
        match next
            .as_ref()
            .and_then(|frame| frame.as_ref().ok()?.data_ref())
        {
            Some(data) => self.judge(data)?,
            None => self.ended = true,
        }
        Poll::Ready(next)
    }
}

impl Drop for Intake {
    /// Dropping a body that is still arriving resets its stream, and a proxy that sees the reset
    /// throws away the status that came just before it.
    fn drop(&mut self) {
        if self.ended || self.body.is_end_stream() {
            return;
        }
        let mut body = std::mem::take(&mut self.body);
        let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
        // It needs no owner: it holds nothing but the stream, and ends by itself.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async { tokio::time::timeout(LINGER, discard).await });
        }
    }
}

/// Finds gRPC's five-byte message prefixes in a body, however it is cut.
#[derive(Default)]
struct Prefixes {
    prefix: [u8; 5],
    filled: usize,
    /// What remains of the current message.
    skip: usize,
}

impl Prefixes {
    /// Consumes `data` up to the end of the next prefix: whether that message is compressed, and its length.
    fn next(&mut self, data: &mut &[u8]) -> Option<(bool, usize)> {
        let skipped = self.skip.min(data.len());
        self.skip -= skipped;
        let (part, rest) = data[skipped..].split_at((5 - self.filled).min(data.len() - skipped));
        *data = rest;
        self.prefix[self.filled..][..part.len()].copy_from_slice(part);
        self.filled += part.len();
        if self.filled < 5 {
            return None;
        }
        let [flag, length @ ..] = self.prefix;
        (self.filled, self.skip) = (0, u32::from_be_bytes(length) as usize);
        Some((flag != 0, self.skip))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn prefixes_are_found_however_the_body_is_cut(messages in vec((any::<bool>(), 0..40usize), 0..20), cut in 1..60usize) {
            let mut body = Vec::new();
            for &(compressed, length) in &messages {
                body.push(compressed as u8);
                body.extend((length as u32).to_be_bytes());
                body.extend(vec![0xff; length]);
            }
            let (mut prefixes, mut found) = (Prefixes::default(), Vec::new());
            for mut data in body.chunks(cut) {
                found.extend(std::iter::from_fn(|| prefixes.next(&mut data)));
            }
            prop_assert_eq!(found, messages);
        }
    }
}
