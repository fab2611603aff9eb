//! Writes gzip on every core.
//!
//! Each piece is deflated by itself and ends on a byte boundary, so the pieces join into one gzip
//! member. Several members would be simpler, but some readers stop after the first.

use std::{
    collections::VecDeque,
    io::{self, Write},
    mem,
    thread::{self, JoinHandle},
};

use flate2::{Compression, Crc, write::DeflateEncoder};

const PIECE: usize = 1 << 20;
const MOST_THREADS: usize = 8;
/// RFC 1952: deflate, with no name or time, written on Unix.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3];
/// RFC 1951: an empty block that is marked as the last.
const LAST_BLOCK: [u8; 2] = [3, 0];

pub struct Gzip<W> {
    out: W,
    piece: Vec<u8>,
    /// In order. One that is dropped unjoined holds only memory, for the moment that it has left to run.
    packing: VecDeque<JoinHandle<io::Result<(Vec<u8>, Crc)>>>,
    threads: usize,
    crc: Crc,
}

impl<W: Write> Gzip<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&HEADER)?;
        Ok(Self {
            out,
            piece: Vec::new(),
            packing: VecDeque::new(),
            threads: thread::available_parallelism()?.get().min(MOST_THREADS),
            crc: Crc::new(),
        })
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.flush()?;
        let [sum, size] = [self.crc.sum(), self.crc.amount()].map(u32::to_le_bytes);
        self.out
            .write_all(&[&LAST_BLOCK[..], &sum, &size].concat())?;
        Ok(self.out)
    }

    /// Starts on the piece, and writes earlier ones until only `pending` are left.
    fn pack(&mut self, pending: usize) -> io::Result<()> {
        if !self.piece.is_empty() {
            let piece = mem::take(&mut self.piece);
            let packing = thread::Builder::new().spawn(move || deflate(&piece))?;
            self.packing.push_back(packing);
        }
        let due = self.packing.len().saturating_sub(pending);
        for packing in self.packing.drain(..due) {
            let (packed, crc) = packing.join().expect("deflate does not panic")?;
            self.crc.combine(&crc);
            self.out.write_all(&packed)?;
        }
        Ok(())
    }
}

impl<W: Write> Write for Gzip<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.piece.len() == PIECE {
            self.pack(self.threads)?;
        }
        let room = PIECE - self.piece.len();
        self.piece.reserve_exact(room);
        self.piece.write(&bytes[..bytes.len().min(room)])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.pack(0)?;
        self.out.flush()
    }
}

fn deflate(piece: &[u8]) -> io::Result<(Vec<u8>, Crc)> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(3));
    encoder.write_all(piece)?;
    let mut crc = Crc::new();
    crc.update(piece);
    Ok((encoder.flush_finish()?, crc))
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use flate2::bufread::GzDecoder;
    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    use super::*;

    #[test]
    fn pieces_join_into_one_member() {
        let mut random = SmallRng::seed_from_u64(1);
        for (length, highest) in [(0, 0), (1, 0), (PIECE, 3), (PIECE + 1, 255), (5 * PIECE, 9)] {
            let pattern = (0..50_000).map(|_| random.random_range(0..=highest));
            let data = &pattern.collect::<Vec<u8>>().repeat(length / 50_000 + 1)[..length];
            let mut gzip = Gzip::new(Vec::new()).unwrap();
            for (n, part) in data.chunks(700_001).enumerate() {
                gzip.write_all(part).unwrap();
                if n == 5 {
                    gzip.flush().unwrap();
                }
            }
            let (packed, mut unpacked) = (gzip.finish().unwrap(), Vec::new());
            let mut one_member = GzDecoder::new(&packed[..]);
            one_member.read_to_end(&mut unpacked).unwrap();
            assert!(unpacked == data && one_member.into_inner().is_empty());
        }
    }
}
