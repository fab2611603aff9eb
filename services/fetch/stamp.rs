//! What a host can tell of a file without sending it.

use std::time::SystemTime;

use bytes::{Buf, BufMut};
use jiff::Timestamp;

/// Two equal stamps are the only sign, short of its bytes, that a file has not changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub size: u64,
    pub modified: Option<Timestamp>,
}

impl Stamp {
    /// Sixteen bytes. Times are kept to the microsecond, which is as fine as they are read.
    pub fn encode(&self, out: &mut impl BufMut) {
        out.put_u64_le(self.size);
        out.put_i64_le(self.modified.map_or(i64::MIN, Timestamp::as_microsecond));
    }

    pub fn decode(bytes: &mut impl Buf) -> Self {
        Self {
            size: bytes.get_u64_le(),
            modified: Timestamp::from_microsecond(bytes.get_i64_le()).ok(),
        }
    }

    pub fn system_time(&self) -> Option<SystemTime> {
        self.modified?.try_into().ok()
    }

    /// Whether its time, by the host's clock, is at least `age` before `now`.
    pub fn is_older_than(&self, age: std::time::Duration, now: SystemTime) -> bool {
        self.system_time()
            .and_then(|time| now.duration_since(time).ok())
            .is_some_and(|actual| actual >= age)
    }
}
