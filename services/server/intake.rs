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
use tonic::{Status, body::Body};

use super::budget::Charge;
use crate::base::{Fault, Reason};

/// How long the rest of a refused upload is read and thrown away.
const LINGER: Duration = Duration::from_secs(2);
/// A flag for compression, and a length.
pub(super) const PREFIX: usize = 5;

pub(super) struct Intake {
    body: Body,
    ended: bool,
    prefixes: Prefixes,
    largest: usize,
    charge: Arc<Charge>,
}

impl Intake {
    pub fn new(body: Body, largest: usize, charge: Arc<Charge>) -> Self {
        Self {
            body,
            ended: false,
            prefixes: Prefixes::default(),
            largest,
            charge,
        }
    }

    fn judge(&mut self, mut data: &[u8]) -> Result<(), Fault> {
        while let Some(length) = self.prefixes.next(&mut data) {
            if length > self.largest {
                let message = format!(
                    "a message is over the limit of {} bytes; send less in each",
                    self.largest
                );
                return Err(Fault::new(Reason::LimitExceeded, message));
            }
            self.charge.try_raise_to(length)?;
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
    prefix: [u8; PREFIX],
    filled: usize,
    /// What remains of the current message.
    skip: usize,
}

impl Prefixes {
    /// Consumes `data` up to the end of the next prefix: the length of its message.
    fn next(&mut self, data: &mut &[u8]) -> Option<usize> {
        let skipped = self.skip.min(data.len());
        self.skip -= skipped;
        let (part, rest) =
            data[skipped..].split_at((PREFIX - self.filled).min(data.len() - skipped));
        *data = rest;
        self.prefix[self.filled..][..part.len()].copy_from_slice(part);
        self.filled += part.len();
        if self.filled < PREFIX {
            return None;
        }
        let [_, length @ ..] = self.prefix;
        (self.filled, self.skip) = (0, u32::from_be_bytes(length) as usize);
        Some(self.skip)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn prefixes_are_found_however_the_body_is_cut(messages in vec(0..40usize, 0..20), cut in 1..60usize) {
            let mut body = Vec::new();
            for &length in &messages {
                body.push(0);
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
