//! A manifest's stored form: a version byte, the protobuf encoding, and the checksum of both.

use std::collections::HashSet;

use bytes::{BufMut, Bytes};
use prost::Message;

use super::{
    cells::TRAILER,
    error,
    key::ObjectKey,
    manifest::{Extent, Generation, Manifest, Pending, Retired},
    options::LARGEST_CHUNK,
};
use crate::{
    base::{Fault, Reason},
    client::chunkstore::crc32c,
};

const VERSION: u8 = 1;
/// Far above any object, and low enough that no offset overflows.
const LARGEST_OBJECT: u128 = 1 << 60;

impl Manifest {
    pub fn to_stored(&self) -> Bytes {
        let mut stored = Vec::with_capacity(self.encoded_len() + 5);
        stored.push(VERSION);
        self.encode(&mut stored).expect("a Vec has room");
        stored.put_u32_le(crc32c(&stored));
        stored.into()
    }

    pub fn from_stored(key: &ObjectKey, stored: &[u8]) -> Result<Self, Fault> {
        let damaged = || error::damaged(key, "its manifest fails its checksum; delete it");
        let (body, checksum) = stored.split_last_chunk().ok_or_else(damaged)?;
        match body {
            _ if crc32c(body) != u32::from_le_bytes(*checksum) => Err(damaged()),
            [VERSION, encoded @ ..] => {
                let manifest = Self::decode(encoded).ok();
                manifest.filter(Self::is_possible).ok_or_else(damaged)
            }
            [version, ..] if *version > VERSION => {
                let problem = "was written by a newer Haulyard; upgrade this one";
                Err(error::about(Reason::FormatTooNew, key, problem))
            }
            _ => Err(damaged()),
        }
    }

    /// Whether its numbers are ones that readers and writers can calculate with.
    fn is_possible(&self) -> bool {
        let fits = |chunk_size: u32, offset: u64| {
            (1..=LARGEST_CHUNK).contains(&(chunk_size as usize))
                && u128::from(offset) < LARGEST_OBJECT
        };
        let total = |extents: &[Extent]| extents.iter().map(|e| u128::from(e.len)).sum::<u128>();
        let current = |current: &Generation| {
            fits(current.chunk_size, current.end.offset)
                && (current.parts.is_empty() || total(&current.parts) == current.end.offset.into())
        };
        let pending = |pending: &Pending| {
            fits(pending.chunk_size, pending.durable.offset)
                && total(&pending.earlier) <= pending.durable.offset.into()
        };
        let retired = |retired: &Retired| {
            let kept = u128::from(retired.keep) * u128::from(retired.cell_len);
            retired.cell_len >= TRAILER && kept < LARGEST_OBJECT
        };
        self.current.iter().all(current)
            && self.pending.iter().all(pending)
            && self.retired.iter().all(retired)
    }

    /// What replaces a damaged manifest: one that retires every part that it still names. Ids are
    /// random, so one that was itself damaged names nothing.
    pub fn salvage(stored: &[u8], now: u64) -> Self {
        let mut remains = Self::default();
        // What came before the damage stays decoded.
        let _ = remains.merge(stored.get(1..).unwrap_or_default());
        let mut parts = HashSet::new();
        if let Some(current) = &remains.current {
            parts.insert(current.id);
            parts.extend(current.parts.iter().map(|extent| extent.part));
        }
        for pending in &remains.pending {
            parts.insert(pending.attempt);
            parts.extend(pending.earlier.iter().map(|extent| extent.part));
        }
        parts.extend(remains.retired.iter().map(|retired| retired.part));
        let retire = |part| Retired {
            part,
            // It does not matter when no cell is kept.
            cell_len: TRAILER,
            keep: 0,
            since: now,
        };
        Self {
            retired: parts.into_iter().map(retire).collect(),
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{chunkstore::manifest::Id, proto::chunkstore::v1::Position};

    const PART: Id = Id { high: 7, low: 9 };

    fn manifest(chunk_size: u32, len: u64) -> Manifest {
        let current = Generation {
            id: PART,
            end: Position::after(b"12345"),
            chunk_size,
            parts: vec![Extent { part: PART, len }],
            content_type: "text/plain".into(),
            ..Generation::default()
        };
        Manifest {
            current: Some(current),
            ..Manifest::default()
        }
    }

    #[test]
    fn impossible_numbers_are_damage_whatever_the_checksum_says() {
        let key = ObjectKey::new("", "", b"k").unwrap();
        for impossible in [manifest(0, 5), manifest(u32::MAX, 5), manifest(4, 6)] {
            let refusal = Manifest::from_stored(&key, &impossible.to_stored()).unwrap_err();
            assert_eq!(refusal.reason, Reason::DataDamaged);
        }
    }

    #[test]
    fn every_flipped_bit_is_noticed_and_few_hide_the_part() {
        let (key, manifest) = (ObjectKey::new("", "", b"k").unwrap(), manifest(4, 5));
        let stored = manifest.to_stored();
        assert_eq!(Manifest::from_stored(&key, &stored), Ok(manifest));
        // The tags and lengths that lead to the first copy of the id.
        let leading = [1, 2, 3, 4, 5, 14];
        for bit in 0..stored.len() * 8 {
            let mut flipped = stored.to_vec();
            flipped[bit / 8] ^= 1 << (bit % 8);
            let refusal = Manifest::from_stored(&key, &flipped).unwrap_err();
            assert_eq!(refusal.reason, Reason::DataDamaged);
            let retired = Manifest::salvage(&flipped, 0).retired;
            let found = retired.iter().any(|retired| retired.part == PART);
            assert!(found || leading.contains(&(bit / 8)), "bit {bit}");
        }
    }
}
