//! Writes ranges as a MaxMind database, so that the maxminddb crate searches the same table.
//!
//! The file is a binary tree over an address's bits, 16 zero bytes, the records, and metadata.

use super::data::Ranges;

enum Link {
    Node(u32),
    /// An offset among the records.
    Record(u32),
}

/// Each record is the number of its region.
pub fn write(ranges: &Ranges) -> Vec<u8> {
    let mut nodes = Vec::new();
    branch(ranges, 0..ranges.starts.len(), 0, ranges.bits, &mut nodes);
    let count = nodes.len() as u32;

    let mut file = Vec::new();
    for link in nodes.as_flattened() {
        let value = match link {
            Link::Node(node) => *node,
            Link::Record(offset) => count + 16 + offset,
        };
        file.extend(value.to_be_bytes());
    }
    file.extend([0; 16]);
    for region in 0..ranges.regions.len() as u32 {
        file.extend(uint32(region));
    }

    file.extend(b"\xab\xcd\xefMaxMind.com");
    let metadata: [(&str, &[u8]); 9] = [
        ("binary_format_major_version", &[0xa1, 2]),
        ("binary_format_minor_version", &[0xa0]),
        ("build_epoch", &[0x01, 0x02, 1]),
        ("database_type", b"\x45bench"),
        ("description", &[0xe0]),
        ("ip_version", &[0xa1, if ranges.bits == 32 { 4 } else { 6 }]),
        ("languages", &[0x00, 0x04]),
        ("node_count", &uint32(count)),
        ("record_size", &[0xa1, 32]),
    ];
    file.push(0xe0 | metadata.len() as u8);
    for (key, value) in metadata {
        file.push(0x40 | key.len() as u8);
        file.extend(key.bytes().chain(value.iter().copied()));
    }
    file
}

fn uint32(value: u32) -> [u8; 5] {
    let [a, b, c, d] = value.to_be_bytes();
    [0xc4, a, b, c, d]
}

/// The subtree for the `2^bits` addresses from `base`, which `rows` cover.
fn branch(
    ranges: &Ranges,
    rows: std::ops::Range<usize>,
    base: u128,
    bits: u32,
    nodes: &mut Vec<[Link; 2]>,
) -> Link {
    if rows.len() == 1 {
        return Link::Record(ranges.region_of_row[rows.start] * 5);
    }
    let node = nodes.len();
    nodes.push([Link::Node(0), Link::Node(0)]);
    let (starts, middle) = (&ranges.starts[rows.clone()], base + (1 << (bits - 1)));
    let low_end = rows.start + starts.partition_point(|start| *start < middle);
    let high_start = rows.start + starts.partition_point(|start| *start <= middle) - 1;
    let low = branch(ranges, rows.start..low_end, base, bits - 1, nodes);
    let high = branch(ranges, high_start..rows.end, middle, bits - 1, nodes);
    nodes[node] = [low, high];
    Link::Node(node as u32)
}
