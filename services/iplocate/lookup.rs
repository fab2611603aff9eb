//! Answers each kind of request from one table, within the limits of a message.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

use super::{Service, Table, text::Marks};
use crate::{
    base::{Fault, Reason},
    client::iplocate::{Addresses, INVALID, MOST_PACKED, NOT_FOUND},
    proto::iplocate::v1::{BatchLocateResponse, DictionaryPart, LocateResponse, Location, Status},
};

const MOST_IN_BATCH: usize = 10_000;
const LARGEST_BATCH_REPLY: usize = 4 << 20;
const LONGEST_ECHO: usize = 256;

/// About how many bytes of names go in one part of a dictionary.
const DICTIONARY_PART: usize = 512 << 10;

impl Service {
    pub(super) async fn answer(&self, ips: Vec<String>) -> Result<BatchLocateResponse, Fault> {
        if ips.len() > MOST_IN_BATCH {
            return Err(too_many(ips.len(), MOST_IN_BATCH));
        }
        let ipv6 = ips.iter().any(|ip| ip.contains(':'));
        let table = self.serving.indexed(ipv6).await;
        let mut ids = vec![NOT_FOUND; ips.len()];
        table.locate_text(ips.iter().map(String::as_bytes), &mut ids);
        self.metrics.answered(&ids);

        let mut size = 0;
        let results = ips.into_iter().zip(ids).map(|(ip, id)| {
            let result = result(&table, ip, id);
            size += result.encoded_len() + 4;
            (size < LARGEST_BATCH_REPLY).then_some(result)
        });
        let results = results.collect::<Option<_>>().ok_or_else(|| {
            let message = "the answers to this batch pass the limit of 4 MiB; send fewer addresses";
            Fault::new(Reason::LimitExceeded, message)
        })?;
        Ok(BatchLocateResponse { results })
    }

    /// The packed ids of `addresses`, and the table that they refer to.
    pub(super) async fn answer_packed(
        &self,
        addresses: Addresses,
    ) -> Result<(Arc<Table>, Bytes), Fault> {
        let (count, ipv6) = match &addresses {
            Addresses::Ipv4(bytes) => (whole(bytes, "ipv4", 4)?, false),
            Addresses::Ipv6(bytes) => (whole(bytes, "ipv6", 16)?, true),
            Addresses::Lines(text) => {
                let unended = text.last().is_some_and(|last| *last != b'\n');
                let count = memchr::memchr_iter(b'\n', text).count() + usize::from(unended);
                (count, memchr::memchr(b':', text).is_some())
            }
        };
        if count > MOST_PACKED {
            return Err(too_many(count, MOST_PACKED));
        }
        let table = self.serving.indexed(ipv6).await;
        let mut ids = vec![NOT_FOUND; count];
        match &addresses {
            Addresses::Ipv4(bytes) => table.locate_ipv4(bytes.as_chunks().0, &mut ids),
            Addresses::Ipv6(bytes) => table.locate_ipv6(bytes.as_chunks().0, &mut ids),
            Addresses::Lines(text) => table.locate_text(lines(text), &mut ids),
        }
        self.metrics.answered(&ids);
        let packed: Vec<_> = ids.into_iter().map(u32::to_le_bytes).collect();
        Ok((table, packed.into_flattened().into()))
    }
}

/// What lies between newlines, and after the last.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut ends, mut start) = (Marks::new(text, *b"\n"), 0);
    std::iter::from_fn(move || {
        let end = ends.next().unwrap_or(text.len());
        text.get(std::mem::replace(&mut start, end + 1)..end)
    })
}

fn result(table: &Table, mut ip: String, id: u32) -> LocateResponse {
    let status = match id {
        NOT_FOUND => Status::NotFound,
        INVALID => Status::Invalid,
        _ => Status::Found,
    };
    ip.truncate(ip.floor_char_boundary(LONGEST_ECHO));
    let [country, province, city, idc] = table.location(id).unwrap_or_default().map(String::from);
    LocateResponse {
        ip,
        status: status.into(),
        country,
        province,
        city,
        idc,
    }
}

/// A table's whole dictionary, in parts.
pub fn dictionary(table: &Table) -> impl Iterator<Item = DictionaryPart> {
    let mut ids = table.ids();
    std::iter::from_fn(move || {
        let (first_id, mut size, mut locations) = (ids.start, 0, Vec::new());
        while size < DICTIONARY_PART
            && let Some(names) = ids.next().and_then(|id| table.location(id))
        {
            size += names.iter().map(|name| name.len() + 4).sum::<usize>();
            let [country, province, city, idc] = names.map(String::from);
            locations.push(Location {
                country,
                province,
                city,
                idc,
            });
        }
        (size > 0).then(|| DictionaryPart {
            version: table.version(),
            first_id,
            locations,
        })
    })
}

/// How many addresses of `size` bytes a field holds.
fn whole(bytes: &[u8], field: &str, size: usize) -> Result<usize, Fault> {
    if !bytes.len().is_multiple_of(size) {
        let length = bytes.len();
        let message = format!("{field} holds {length} bytes, which is not a multiple of {size}");
        return Err(Fault::bad_request(message));
    }
    Ok(bytes.len() / size)
}

fn too_many(count: usize, most: usize) -> Fault {
    let message = format!("the request has {count} addresses, and the limit is {most}; split it");
    Fault::new(Reason::LimitExceeded, message)
}
