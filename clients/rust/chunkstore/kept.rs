//! The part of an upload that the server may yet ask for again.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};

use super::Position;

/// The stream from `start` to `end`.
pub struct Kept {
    pub start: Position,
    /// Each with the position of its end.
    pub pieces: VecDeque<(Bytes, Position)>,
    pub end: Position,
}

impl Kept {
    pub fn starting_at(start: Position) -> Self {
        Self {
            start,
            pieces: VecDeque::new(),
            end: start,
        }
    }

    pub fn push(&mut self, data: Bytes) {
        self.end.advance(&data);
        self.pieces.push_back((data, self.end));
    }

    pub fn len(&self) -> u64 {
        self.end.offset - self.start.offset
    }

    /// Drops what comes before `durable`, if that is a position in this stream.
    pub fn release(&mut self, durable: Position) -> bool {
        let before = |(_, end): &(Bytes, Position)| end.offset <= durable.offset;
        let whole = self.pieces.partition_point(before);
        let mut own = whole
            .checked_sub(1)
            .map_or(self.start, |n| self.pieces[n].1);
        let into_next = durable.offset.saturating_sub(own.offset) as usize;
        if let Some((next, _)) = self.pieces.get(whole) {
            own.advance(&next[..into_next]);
        }
        if own != durable {
            return false;
        }
        self.pieces.drain(..whole);
        if let Some((next, _)) = self.pieces.front_mut() {
            next.advance(into_next);
        }
        self.start = durable;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_position_in_our_own_stream_releases_data() {
        let mut kept = Kept::starting_at(Position::default());
        for piece in ["abc", "def", "gh"] {
            kept.push(piece.into());
        }
        assert!(!kept.release(Position::after(b"abXd")));
        assert!(!kept.release(Position::after(b"abcdefghi")));
        assert!(kept.release(Position::after(b"abcd")));
        assert_eq!((kept.len(), &kept.pieces[0].0[..]), (4, &b"ef"[..]));
        assert!(!kept.release(Position::after(b"abc")));
        assert!(kept.release(Position::after(b"abcdefgh")));
        assert!(kept.pieces.is_empty());
    }
}
