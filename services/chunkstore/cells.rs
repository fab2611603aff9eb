//! Cuts a stream into chunks, and checks them on the way back. A cell is a chunk and its trailer.
//!
//! The trailer holds the object's running checksum before and after the chunk, so one pass over the
//! data serves both the chunk and the object. The second is mixed with the part's id and the cell's
//! number, so a sound cell in the wrong place fails too.

use bytes::Bytes;

use super::manifest::Id;
use crate::proto::chunkstore::v1::Position;

pub const TRAILER: u32 = 8;
/// Bounds the memory that cutting one message into tiny chunks can take.
const MOST_CHUNKS_AT_ONCE: usize = 4096;

/// The stored length of `len` bytes of data.
pub fn stored_len(len: u64, chunk_size: u32) -> u64 {
    len + len.div_ceil(chunk_size.into()) * u64::from(TRAILER)
}

fn trailer(part: Id, number: u64, before: u32, after: u32) -> [u8; TRAILER as usize] {
    let bound = after ^ part.low as u32 ^ number as u32;
    (u64::from(bound) << 32 | u64::from(before)).to_le_bytes()
}

/// The chunk in `cell`, unless it is damaged.
pub fn open(part: Id, number: u64, cell: &[u8]) -> Option<&[u8]> {
    let (chunk, stored) = cell.split_last_chunk()?;
    let before = u64::from_le_bytes(*stored) as u32;
    let mut running = Position {
        offset: 0,
        crc32c: before,
    };
    running.advance(chunk);
    (trailer(part, number, before, running.crc32c) == *stored).then_some(chunk)
}

/// Makes the cells of one part.
pub struct Cutter {
    part: Id,
    chunk_size: u64,
    cells: u64,
    /// The end of the last closed chunk.
    pub closed: Position,
    /// The end of all that was cut.
    pub end: Position,
}

impl Cutter {
    pub fn new(part: Id, chunk_size: u32, start: Position) -> Self {
        Self {
            part,
            chunk_size: chunk_size.into(),
            cells: 0,
            closed: start,
            end: start,
        }
    }

    /// Takes some or all of `data`, and returns the bytes to store for it.
    pub fn cut(&mut self, data: &mut Bytes) -> Vec<Bytes> {
        let mut pieces = Vec::new();
        while !data.is_empty() && pieces.len() < 2 * MOST_CHUNKS_AT_ONCE {
            let room = self.chunk_size - (self.end.offset - self.closed.offset);
            let piece = data.split_to(data.len().min(room as usize));
            let fills = piece.len() as u64 == room;
            self.end.advance(&piece);
            pieces.push(piece);
            if fills {
                pieces.extend(self.close());
            }
        }
        pieces
    }

    /// The trailer of the open chunk, if there is one.
    pub fn close(&mut self) -> Option<Bytes> {
        if self.end.offset == self.closed.offset {
            return None;
        }
        let trailer = trailer(self.part, self.cells, self.closed.crc32c, self.end.crc32c);
        self.cells += 1;
        self.closed = self.end;
        Some(Bytes::copy_from_slice(&trailer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PART: Id = Id { high: 1, low: 0x50 };

    fn stored(messages: &[&'static str], chunk_size: u32) -> Vec<u8> {
        let mut cutter = Cutter::new(PART, chunk_size, Position::default());
        let mut pieces = Vec::new();
        for message in messages {
            pieces.extend(cutter.cut(&mut Bytes::from(*message)));
        }
        pieces.extend(cutter.close());
        pieces.concat()
    }

    #[test]
    fn cell_is_the_chunk_then_two_checksums() {
        let after = (0xE306_9283_u32 ^ 0x50).to_le_bytes();
        let expected = [&b"123456789"[..], &[0; 4], &after].concat();
        assert_eq!(stored(&["1234", "56789"], 100), expected);
    }

    #[test]
    fn cells_do_not_depend_on_how_messages_were_cut() {
        let cells = stored(&["abcdefg"], 3);
        assert_eq!(cells, stored(&["a", "", "bcde", "fg"], 3));
        assert_eq!(cells.len() as u64, stored_len(7, 3));
        let numbered = (0..).zip(cells.chunks(11));
        let chunks: Vec<_> = numbered.filter_map(|(n, c)| open(PART, n, c)).collect();
        assert_eq!(chunks, [&b"abc"[..], b"def", b"g"]);
    }

    #[test]
    fn any_flipped_bit_or_misplaced_cell_is_caught() {
        let cell = stored(&["abc"], 3);
        for bit in 0..cell.len() * 8 {
            let mut flipped = cell.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(open(PART, 0, &flipped), None, "bit {bit}");
        }
        assert_eq!(open(PART, 1, &cell), None);
        assert_eq!(open(Id { high: 1, low: 7 }, 0, &cell), None);
    }
}
