//! What a shared store keeps for a key: a header, two marks, the manifest's length and the manifest.

use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes};

use crate::{
    base::{Fault, Reason, format::Format},
    chunkstore::backend::{Loaded, ObjectKey, Row},
};

pub const FORMAT: Format = Format {
    name: "object record",
    magic: *b"HAULYOBJ",
    version: 1,
};
const HEAD: usize = Format::HEADER_LEN + 20;
pub const TOMBSTONE_LEN: usize = HEAD;
/// Far longer than any swap takes, and than any two clocks differ.
const OLD: Duration = Duration::from_secs(24 * 3600);

/// Names one entry in an index of keys: the second when it was made, then 30 random bits. As no mark
/// is used twice, removing an entry late cannot undo a newer one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(pub u64);

impl Mark {
    fn fresh() -> Self {
        Self(since_epoch().as_secs() << 30 | rand::random_range(1..1 << 30))
    }

    pub fn is_old(self) -> bool {
        is_old(Duration::from_secs(self.0 >> 30))
    }
}

/// Whether every request that was under way at `time` since the Unix epoch must have ended.
pub fn is_old(time: Duration) -> bool {
    since_epoch().saturating_sub(time) > OLD
}

fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// A row's entries in the index of all keys, and in the index of those with something to collect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub listed: Option<Mark>,
    pub unsettled: Option<Mark>,
}

impl Marks {
    /// Those of a record, or of its first bytes. What is missing or damaged has none.
    pub fn of(record: Option<&[u8]>) -> Self {
        let body = record.and_then(|record| FORMAT.check(record, "").ok());
        let mut body = body.unwrap_or_default();
        let mut next = || body.try_get_u64_le().ok().filter(|n| *n != 0).map(Mark);
        Self {
            listed: next(),
            unsettled: next(),
        }
    }

    /// Those of the row that replaces this one.
    pub fn after(self, row: Option<&Row>) -> Self {
        let kept =
            |mark: Option<Mark>, wanted: bool| wanted.then(|| mark.unwrap_or_else(Mark::fresh));
        Self {
            listed: kept(self.listed, row.is_some()),
            unsettled: kept(self.unsettled, row.is_some_and(|row| row.unsettled)),
        }
    }

    pub fn record(self, manifest: &[u8]) -> Bytes {
        let mark = |mark: Option<Mark>| mark.map_or(0, |mark| mark.0).to_le_bytes();
        let len = (manifest.len() as u32).to_le_bytes();
        let (listed, unsettled) = (mark(self.listed), mark(self.unsettled));
        [&FORMAT.header()[..], &listed, &unsettled, &len, manifest]
            .concat()
            .into()
    }
}

/// What a removed row leaves where it cannot simply go: a record without a manifest. No two are alike,
/// so a put that arrives late, and expects the row to be absent, cannot undo the delete.
pub fn tombstone() -> Bytes {
    let marks = Marks {
        listed: Some(Mark::fresh()),
        unsettled: None,
    };
    marks.record(b"")
}

pub fn is_tombstone(stored: &[u8]) -> bool {
    stored.len() == HEAD && stored.starts_with(&FORMAT.header()) && claimed_len(stored) == HEAD
}

/// The length of the record that `stored` starts with, as it claims.
pub fn claimed_len(stored: &[u8]) -> usize {
    let field = stored.get(HEAD - 4..HEAD);
    HEAD + field.map_or(0, |mut field| field.get_u32_le() as usize)
}

/// A damaged record gives a manifest that fails its checksum, so that it can still be deleted.
pub fn manifest(key: &ObjectKey, record: &Bytes) -> Result<Bytes, Fault> {
    match FORMAT.check(record, format_args!("the record of {key}")) {
        Err(fault) if fault.reason == Reason::FormatTooNew => Err(fault),
        Ok(_) if record.len() == claimed_len(record) => Ok(record.slice(HEAD..)),
        _ => Ok(record.clone()),
    }
}

/// For a database that compares the record itself in a swap.
pub fn loaded(key: &ObjectKey, record: Bytes, inline: Option<Bytes>) -> Result<Loaded, Fault> {
    Ok(Loaded {
        manifest: manifest(key, &record)?,
        inline: inline.unwrap_or_default(),
        version: record,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(unsettled: bool) -> Row {
        Row {
            unsettled,
            ..Row::default()
        }
    }

    #[test]
    fn mark_lasts_as_long_as_its_state_and_never_returns() {
        let first = Marks::default().after(Some(&row(true)));
        assert_eq!(first.after(Some(&row(true))), first);
        let settled = first.after(Some(&row(false)));
        assert_eq!((settled.listed, settled.unsettled), (first.listed, None));
        assert_ne!(settled.after(Some(&row(true))), first);
        assert_eq!(first.after(None), Marks::default());
        assert!(!first.listed.unwrap().is_old() && Mark(1).is_old());
    }

    #[test]
    fn tombstones_differ_and_no_piece_of_a_record_passes_for_one() {
        assert!(is_tombstone(&tombstone()));
        assert_ne!(tombstone(), tombstone());
        let record = Marks::default().record(b"manifest");
        assert!((0..=record.len()).all(|len| !is_tombstone(&record[..len])));
    }

    #[test]
    fn record_reads_back_and_a_newer_one_is_refused() {
        let key = ObjectKey::new("", "", b"k").unwrap();
        let marks = Marks::default().after(Some(&row(true)));
        let record = marks.record(b"manifest");
        assert_eq!(Marks::of(Some(&record)), marks);
        assert_eq!(manifest(&key, &record).unwrap(), "manifest");
        let mut newer = record.to_vec();
        newer[8] = 2;
        let refusal = manifest(&key, &newer.into()).unwrap_err();
        assert_eq!(refusal.reason, Reason::FormatTooNew);
    }
}
