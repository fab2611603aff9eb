//! The frames of a file that only grows: a body's length and its CRC-32C, each a little-endian `u32`,
//! then the body.

pub const HEAD_LEN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head(pub [u8; HEAD_LEN]);

impl Head {
    pub fn of(body: &[u8]) -> Self {
        let length = u32::try_from(body.len()).expect("every limit keeps a frame under 4 GiB");
        let checksum = crc_fast::crc32_iscsi(body);
        Self((u64::from(checksum) << 32 | u64::from(length)).to_le_bytes())
    }

    pub fn body_len(self) -> usize {
        u64::from_le_bytes(self.0) as u32 as usize
    }

    /// No frame is empty, so the zeros that a power cut leaves are not one.
    pub fn vouches_for(self, body: &[u8]) -> bool {
        !body.is_empty() && self == Self::of(body)
    }
}
