//! CRC-32C, of a whole or carried along a stream.

use crc_fast::{CrcAlgorithm, Digest};

use super::{Object, Position};

pub fn crc32c(data: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(data)
}

impl Position {
    /// The end of a stream that holds `data`.
    pub fn after(data: &[u8]) -> Self {
        Self {
            offset: data.len() as u64,
            crc32c: crc32c(data),
        }
    }

    pub fn end_of(object: &Object) -> Self {
        Self {
            offset: object.size,
            crc32c: object.crc32c,
        }
    }

    /// Moves past `data`.
    pub fn advance(&mut self, data: &[u8]) {
        // A finished checksum is the inverse of the state that led to it.
        let state = u64::from(!self.crc32c);
        let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, state);
        digest.update(data);
        self.crc32c = digest.finalize() as u32;
        self.offset += data.len() as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checksum_is_the_catalogue_value_wherever_the_stream_is_cut() {
        assert_eq!(crc32c(b"123456789"), 0xE306_9283);
        let data: Vec<u8> = (0..5000_u32).map(|n| (n * 31 / 7) as u8).collect();
        for cut in [0, 1, 255, 256, 4097, 5000] {
            let mut position = Position::default();
            position.advance(&data[..cut]);
            position.advance(&data[cut..]);
            assert_eq!(position, Position::after(&data));
        }
    }
}
