//! Finds the segment that holds an address, in a few memory reads and no comparisons.
//!
//! The first two bytes of an address pick an entry from the root. An entry is either the answer or
//! a node, in which the next byte picks another entry. A node stores each run of equal entries once,
//! and a bitmap of where the runs begin: the set bits up to a byte count the way to its entry.

use std::ops::Range;

use multiversion::multiversion;

use super::address::number;

/// Marks an entry that is not yet an answer.
const DEEPER: u32 = 1 << 31;

/// Nodes stop after this many bytes. Few IPv6 ranges are narrower than a /64, and each would cost
/// up to sixteen more nodes, so those are found by binary search.
const NODE_BYTES: usize = 8;

/// Addresses go down the levels this many at a time, so that their cache misses overlap.
pub const BATCH: usize = 4096;

/// All `N`-byte addresses, cut where the answer changes. The starts ascend from address zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segments<const N: usize> {
    pub starts: Vec<[u8; N]>,
    pub ids: Vec<u32>,
}

pub struct Index<const N: usize> {
    segments: Segments<N>,
    root: Box<[u32; 1 << 16]>,
    nodes: Vec<Node>,
    entries: Vec<u32>,
    /// What a deeper entry means below the last level of nodes: the segments left to search.
    tails: Vec<Range<usize>>,
}

/// One cache line, with a word for every 32 values of the byte.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Node([Word; 8]);

#[derive(Clone, Copy, Default)]
struct Word {
    /// A bit for each value that begins a run, the lowest value in the highest bit.
    runs: u32,
    /// The entry of the run before this word's first.
    before: u32,
}

impl<const N: usize> Index<N> {
    pub fn new(segments: Segments<N>) -> Self {
        let mut builder = Builder {
            segments: &segments,
            nodes: Vec::new(),
            entries: Vec::with_capacity(segments.ids.len() * 3 / 2),
            tails: Vec::new(),
            runs: Vec::new(),
        };
        builder.cut(0..segments.ids.len(), 0, 2);
        let mut root = Vec::with_capacity(1 << 16);
        let ends = builder.runs.iter().skip(1).map(|run| run.0);
        for (&(_, entry), end) in builder.runs.iter().zip(ends.chain([1 << 16])) {
            root.resize(end, entry);
        }
        Self {
            root: root.try_into().expect("the root was filled to its size"),
            nodes: builder.nodes,
            entries: builder.entries,
            tails: builder.tails,
            segments,
        }
    }

    pub fn segments(&self) -> &Segments<N> {
        &self.segments
    }

    /// Writes each address's id to the same position in `ids`.
    pub fn locate(&self, addresses: &[[u8; N]], ids: &mut [u32]) {
        assert_eq!(addresses.len(), ids.len());
        for (addresses, ids) in addresses.chunks(BATCH).zip(ids.chunks_mut(BATCH)) {
            descend(self, addresses, ids);
        }
    }

    fn search_tail(&self, entry: u32, address: &[u8; N]) -> u32 {
        let tail = self.tails[(entry ^ DEEPER) as usize].clone();
        let address = number(address);
        let later = &self.segments.starts[tail.start + 1..tail.end];
        self.segments.ids[tail.start + later.partition_point(|start| number(start) <= address)]
    }
}

/// Takes a batch down one level at a time, with one cache miss for each address in each pass.
#[multiversion(targets("x86_64+popcnt+bmi1+bmi2+avx2", "x86_64+popcnt"))]
fn descend<const N: usize>(index: &Index<N>, addresses: &[[u8; N]], ids: &mut [u32]) {
    let (root, nodes, entries) = (&*index.root, &index.nodes[..], &index.entries[..]);
    let ids = &mut ids[..addresses.len()];
    for (address, id) in addresses.iter().zip(&mut *ids) {
        *id = root[(number(address) >> (8 * N - 16)) as usize];
    }
    let mut pending = Pending([0; BATCH / 64]);
    for depth in 2..N.min(NODE_BYTES) {
        if !pending.mark(ids) {
            return;
        }
        pending.replace(addresses, ids, |entry, address| {
            let byte = address[depth];
            let word = nodes[(entry ^ DEEPER) as usize].0[usize::from(byte / 32)];
            word.before
                .wrapping_add((word.runs >> (!byte % 32)).count_ones())
        });
        pending.replace(addresses, ids, |run, _| entries[run as usize]);
    }
    if N > NODE_BYTES && pending.mark(ids) {
        pending.replace(addresses, ids, |entry, address| {
            index.search_tail(entry, address)
        });
    }
}

/// A bit for each address of a batch that has no answer yet.
///
/// Which they are is unpredictable, so a branch for each would be slow. So would listing them as
/// they are found: in many virtual machines a read waits until the processor knows where every
/// earlier write goes, so each cache miss would have to end before the next began.
struct Pending([u64; BATCH / 64]);

impl Pending {
    /// Returns whether there are any.
    #[inline(always)]
    fn mark(&mut self, ids: &[u32]) -> bool {
        let mut any = 0;
        for (bits, ids) in self.0.iter_mut().zip(ids.chunks(64)) {
            let gather = |bits, (at, id): (usize, &u32)| bits | u64::from(id / DEEPER) << at;
            // The same loop twice, because a known length is unrolled into vector instructions.
            *bits = match ids.as_array::<64>() {
                Some(ids) => ids.iter().enumerate().fold(0, gather),
                None => ids.iter().enumerate().fold(0, gather),
            };
            any |= *bits;
        }
        any != 0
    }

    #[inline(always)]
    fn replace<A>(&self, addresses: &[A], ids: &mut [u32], step: impl Fn(u32, &A) -> u32) {
        let groups = addresses.chunks(64).zip(ids.chunks_mut(64));
        for ((addresses, ids), &(mut bits)) in groups.zip(&self.0) {
            while bits != 0 {
                let at = bits.trailing_zeros() as usize;
                ids[at] = step(ids[at], &addresses[at]);
                bits &= bits - 1;
            }
        }
    }
}

struct Builder<'a, const N: usize> {
    segments: &'a Segments<N>,
    nodes: Vec<Node>,
    entries: Vec<u32>,
    tails: Vec<Range<usize>>,
    /// A stack of the runs of the nodes being built: the value that begins each, and its entry.
    runs: Vec<(usize, u32)>,
}

impl<const N: usize> Builder<'_, N> {
    /// Pushes the runs of a block of addresses that share `depth` bytes, by their next `width`
    /// bytes. The first of `block`'s segments holds its first address; the others begin inside it.
    fn cut(&mut self, block: Range<usize>, depth: usize, width: usize) {
        let (starts, ids) = (&self.segments.starts[..], &self.segments.ids[..]);
        let value_of = |start: &[u8; N]| match width {
            1 => start[depth] as usize,
            _ => (start[depth] as usize) << 8 | start[depth + 1] as usize,
        };
        let below = (1u128 << (8 * (N - depth - width))) - 1;
        let (mut next, mut uncovered) = (block.start + 1, 0);
        while next < block.end {
            let value = value_of(&starts[next]);
            if value > uncovered {
                self.runs.push((uncovered, ids[next - 1]));
            }
            let aligned = number(&starts[next]) & below == 0;
            let first = if aligned { next } else { next - 1 };
            next += 1;
            while next < block.end && value_of(&starts[next]) == value {
                next += 1;
            }
            if next - first == 1 {
                // The next turn, or the end, pushes this segment's run.
                uncovered = value;
            } else {
                let entry = self.deeper(first..next, depth + width);
                self.runs.push((value, entry));
                uncovered = value + 1;
            }
        }
        if uncovered < 1 << (8 * width) {
            self.runs.push((uncovered, ids[next - 1]));
        }
    }

    fn deeper(&mut self, block: Range<usize>, depth: usize) -> u32 {
        if depth == NODE_BYTES {
            self.tails.push(block);
            return (self.tails.len() - 1) as u32 | DEEPER;
        }
        let parents = self.runs.len();
        self.cut(block, depth, 1);
        let mut node = Node::default();
        let mut before = (self.entries.len() as u32).wrapping_sub(1);
        for &(value, entry) in &self.runs[parents..] {
            node.0[value / 32].runs |= 1 << (31 - value % 32);
            self.entries.push(entry);
        }
        self.runs.truncate(parents);
        for word in &mut node.0 {
            word.before = before;
            before = before.wrapping_add(word.runs.count_ones());
        }
        self.nodes.push(node);
        (self.nodes.len() - 1) as u32 | DEEPER
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::iplocate::address::from_number;

    /// Mostly extreme bytes, so that starts share long prefixes and sit on the edges of nodes.
    pub fn segments<const N: usize>() -> impl Strategy<Value = Segments<N>> {
        let edge = prop::sample::select(&[1u8, 31, 32, 254, 255][..]);
        let byte = prop_oneof![8 => Just(0u8), 4 => edge, 1 => any::<u8>()];
        let starts = prop::collection::btree_set(prop::array::uniform::<_, N>(byte), 0..400);
        starts.prop_map(|mut starts| {
            starts.insert([0; N]);
            Segments {
                ids: (0..starts.len() as u32).map(|at| at * 7 % 5 * 2).collect(),
                starts: starts.into_iter().collect(),
            }
        })
    }

    fn check<const N: usize>(mut segments: Segments<N>, random: &[u128]) {
        segments.ids = (0..segments.starts.len() as u32).collect();
        let near = |start| [u128::MAX, 0, 1, 256].map(|step| number(start).wrapping_add(step));
        let probes = segments.starts.iter().flat_map(near);
        let probes: Vec<[u8; N]> = probes.chain(random.to_vec()).map(from_number).collect();
        let mut ids = vec![0; probes.len()];
        Index::new(segments.clone()).locate(&probes, &mut ids);
        for (probe, id) in probes.iter().zip(ids) {
            let expected = segments.starts.partition_point(|start| start <= probe) - 1;
            assert_eq!(id as usize, expected, "{probe:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 100,
            rng_seed: RngSeed::Fixed(2),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn ipv4_agrees_with_binary_search(segments in segments::<4>(), random: Vec<u128>) {
            check(segments, &random);
        }

        #[test]
        fn ipv6_agrees_with_binary_search(segments in segments::<16>(), random: Vec<u128>) {
            check(segments, &random);
        }
    }
}
