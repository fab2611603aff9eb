//! IpLocate in bulk, with the packing hidden.

use std::sync::Arc;

use async_stream::try_stream;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use super::Connection;
pub use crate::proto::iplocate::v1::{Location, locate_packed_request::Addresses};
use crate::{
    base::{Fault, Reason},
    proto::iplocate::v1::{ExportRequest, LocatePackedRequest, locate_packed_response::Reply},
};

/// The id of an address that no range holds.
pub const NOT_FOUND: u32 = 0;
/// The id of text that is not an address.
pub const INVALID: u32 = 1;
/// The id of a dictionary's first location.
pub const FIRST_ID: u32 = 2;
/// The most addresses in one packed batch.
pub const MOST_PACKED: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer<'a> {
    Found(&'a Location),
    NotFound,
    Invalid,
}

impl Location {
    /// The country, province, city and IDC.
    pub fn names(&self) -> [&str; 4] {
        [&self.country, &self.province, &self.city, &self.idc].map(String::as_str)
    }
}

/// The answers to one batch.
#[derive(Clone, Debug)]
pub struct Answers {
    /// The locations with ids from [`FIRST_ID`] up. Batches share it until the table changes.
    pub dictionary: Arc<Vec<Location>>,
    pub(crate) ids: Bytes,
}

impl Answers {
    /// Each address's id, in order.
    pub fn ids(&self) -> impl ExactSizeIterator<Item = u32> {
        let ids = self.ids.as_chunks().0.iter();
        ids.map(|id| u32::from_le_bytes(*id))
    }

    /// Each address's answer, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Answer<'_>> {
        self.ids().map(|id| match id {
            NOT_FOUND => Answer::NotFound,
            INVALID => Answer::Invalid,
            _ => Answer::Found(&self.dictionary[(id - FIRST_ID) as usize]),
        })
    }
}

/// Gives the answers to each batch of at most [`MOST_PACKED`] addresses, in order. Batches are sent
/// ahead of their answers.
pub fn locate_packed(
    connection: &Connection,
    batches: impl Stream<Item = Addresses> + Send + 'static,
) -> impl Stream<Item = Result<Answers, Fault>> + Send + 'static {
    let mut client = connection.iplocate();
    let requests = batches.map(|addresses| LocatePackedRequest {
        addresses: Some(addresses),
        ..LocatePackedRequest::default()
    });
    try_stream! {
        let mut replies = client.locate_packed(requests).await?.into_inner();
        let mut dictionary = Arc::new(Vec::new());
        loop {
            match replies.message().await?.ok_or_else(cut_short)?.reply {
                Some(Reply::Dictionary(part)) if part.first_id == FIRST_ID => {
                    dictionary = Arc::new(part.locations);
                }
                Some(Reply::Dictionary(part)) => Arc::make_mut(&mut dictionary).extend(part.locations),
                Some(Reply::Ids(ids)) => yield Answers { dictionary: dictionary.clone(), ids },
                Some(Reply::Finished(_)) => break,
                None => {}
            }
        }
    }
}

/// Looks up any number of addresses. The batches' answers, end to end, are in the same order.
pub async fn locate_all(
    connection: &Connection,
    addresses: &[impl AsRef<str>],
) -> Result<Vec<Answers>, Fault> {
    let batches = addresses.chunks(MOST_PACKED / 8).map(|batch| {
        let mut lines = Vec::new();
        for address in batch {
            push_line(&mut lines, address.as_ref());
        }
        Addresses::Lines(lines.into())
    });
    let batches = stream::iter(batches.collect::<Vec<_>>());
    locate_packed(connection, batches).try_collect().await
}

/// Adds any text to a batch of [`Addresses::Lines`] as exactly one line.
pub fn push_line(lines: &mut Vec<u8>, address: &str) {
    let address = address.trim();
    if address.len() <= 64 && !address.contains('\n') {
        lines.extend_from_slice(address.as_bytes());
    }
    lines.push(b'\n');
}

/// The table that is serving, as a snapshot file. With an empty description, the server writes one.
pub async fn export(connection: &Connection, description: &str) -> Result<Vec<u8>, Fault> {
    let request = ExportRequest {
        description: description.to_owned(),
    };
    let mut pieces = connection.iplocate().export(request).await?.into_inner();
    let mut snapshot = Vec::new();
    loop {
        let piece = pieces.message().await?.ok_or_else(cut_short)?;
        snapshot.extend_from_slice(&piece.data);
        if piece.finished {
            return Ok(snapshot);
        }
    }
}

fn cut_short() -> Fault {
    let message = "the server's reply ended before its last message";
    Fault::new(Reason::UnfinishedStream, message)
}
