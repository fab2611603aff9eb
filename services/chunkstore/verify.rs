//! Reads a whole store back, and names what is damaged.

use std::{sync::Arc, time::Instant};

use async_stream::try_stream;
use bytes::Bytes;
use futures::{Stream, StreamExt};

use super::{
    backend::Scope,
    error,
    read::Span,
    store::{LARGEST_PAGE, Store},
};
use crate::{
    base::{Fault, Reason},
    proto::chunkstore::v1::VerifyResponse,
    server::HEARTBEAT,
};

impl Store {
    pub fn verify(self: Arc<Self>) -> impl Stream<Item = Result<VerifyResponse, Fault>> {
        try_stream! {
            let mut totals = VerifyResponse::default();
            let mut reported = Instant::now();
            let mut after = None;
            while !totals.done {
                let scan = self.backend.scan(Scope::Prefix(Bytes::new()), after, LARGEST_PAGE);
                let page = scan.await?;
                for (key, _) in page.manifests {
                    let mut data = match self.read(&key, &Span::default()).await {
                        Ok(reading) => reading.data,
                        Err(fault) => futures::stream::iter([Err(fault)]).boxed(),
                    };
                    let failure = loop {
                        if reported.elapsed() >= HEARTBEAT / 8 {
                            reported = Instant::now();
                            yield totals.clone();
                        }
                        match data.next().await {
                            Some(Ok(piece)) => totals.bytes += piece.len() as u64,
                            Some(Err(fault)) => break Some(fault),
                            None => break None,
                        }
                    };
                    match failure {
                        None => totals.objects += 1,
                        Some(fault) => match fault.reason {
                            Reason::ObjectNotFound | Reason::Superseded => {}
                            Reason::DataDamaged => {
                                totals.objects += 1;
                                totals.damaged += 1;
                                let damage = Some(error::report(&key, fault));
                                yield VerifyResponse { damage, ..totals.clone() };
                            }
                            _ => Err(fault)?,
                        },
                    }
                }
                totals.done = page.next.is_none();
                after = page.next;
            }
            yield totals;
        }
    }
}
