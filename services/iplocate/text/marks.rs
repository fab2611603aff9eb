//! Finds the few bytes of a text that matter, 64 at a time.
//!
//! They are about ten bytes apart, where starting a new `memchr` for each would cost more than the
//! search.

/// The positions in a text of any of `N` bytes, in order.
pub struct Marks<'a, const N: usize> {
    text: &'a [u8],
    wanted: [u8; N],
    /// Where the next 64 bytes begin.
    next: usize,
    /// A bit for each mark not yet given among the 64 bytes before `next`.
    bits: u64,
}

impl<'a, const N: usize> Marks<'a, N> {
    /// None of the `wanted` bytes may be 0xff.
    pub fn new(text: &'a [u8], wanted: [u8; N]) -> Self {
        Self {
            text,
            wanted,
            next: 0,
            bits: 0,
        }
    }

    /// Goes on from `position`.
    pub fn seek(&mut self, position: usize) {
        (self.next, self.bits) = (position, 0);
    }

    #[inline(always)]
    fn find_all(&self, block: &[u8; 64]) -> u64 {
        // The compiler turns this loop into vector comparisons.
        let mut hits = [0u8; 64];
        for (hit, byte) in hits.iter_mut().zip(block) {
            for wanted in &self.wanted {
                *hit |= u8::from(byte == wanted);
            }
        }
        // The multiplication gathers the low bits of eight bytes into its top byte.
        let gather = |eight| u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        let eights = hits.as_chunks().0.iter().enumerate();
        eights.fold(0, |bits, (at, eight)| bits | gather(*eight) << (8 * at))
    }
}

impl<const N: usize> Iterator for Marks<'_, N> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.bits == 0 {
            let rest = self.text.get(self.next..)?;
            self.bits = match rest.first_chunk() {
                Some(block) => self.find_all(block),
                None => {
                    let mut block = [0xff; 64];
                    block[..rest.len()].copy_from_slice(rest);
                    self.find_all(&block)
                }
            };
            self.next += 64;
        }
        let position = self.next - 64 + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        Some(position)
    }
}
