//! Cassandra, HBase and HDFS. Each is slow to start, so one test puts it through everything.

mod cassandra;
mod hbase;
mod hdfs;

use super::{MIB, Store, data};
use crate::support::RunExt;

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits
        .map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)]))
        .collect()
}

/// The row key of `key` in the default table and family.
fn hex_row(key: &str) -> String {
    hex(format!("default\0default\0{key}").as_bytes())
}

/// Cells as James and Hector write them: a row key, a number counted from 0, and a padded value.
fn legacy_cells() -> Vec<(Vec<u8>, u64, Vec<u8>)> {
    let mut cells = Vec::new();
    let mut row = |key: &[u8], values: &[&[u8]]| {
        let numbered = (0..).zip(values).filter(|(_, value)| !value.is_empty());
        cells.extend(numbered.map(|(number, value)| (key.to_vec(), number, value.to_vec())));
    };
    row(b"a/plain", &[b"abc\0", b"def\0", b"ge"]);
    row(b"a/ff", &[b"\x01\xff\x02\0"]);
    row(b"a/gap", &[b"one\0", b"two\0", b"x\0", b"", b"lost\0"]);
    row(b"a/headless", &[b"", b"lost\0"]);
    row(b"a/pad", &[b"\0"]);
    let large = Vec::from_iter(large().chunks(99_999).map(|chunk| [chunk, b"?"].concat()));
    row(b"a/large", &Vec::from_iter(large.iter().map(Vec::as_slice)));
    for n in 0..120 {
        row(format!("b/{n:03}").as_bytes(), &[b"x\0"]);
    }
    cells
}

fn large() -> bytes::Bytes {
    data(1, 5 * MIB + 7)
}

/// `within` names the table and family that hold [`legacy_cells`].
fn legacy_cells_read_back_and_move(source: &Store, within: &str) {
    let large = large();
    let objects = [
        ("a/ff", &b"\x01\xff\x02"[..]),
        ("a/gap", b"onetwox"),
        ("a/large", &large),
        ("a/pad", b""),
        ("a/plain", b"abcdefg"),
    ];
    let mut listed = source.keys(&format!("a/ {within}"));
    listed.sort();
    assert_eq!(listed, objects.map(|(key, _)| key));
    let middle = format!("a/large --offset 2097150 --length 1100000 {within}");
    source.assert_holds(&middle, &large[2_097_150..][..1_100_000]);
    source
        .chunk(&format!("get a/headless {within}"))
        .run()
        .fails(1, "does not exist");
    for change in ["put a/plain", "rm a/plain"] {
        source
            .chunk(&format!("{change} {within}"))
            .run()
            .fails(1, "is read-only");
    }

    let moved = Store::embedded();
    source
        .chunk(&format!("copy {within} --to {}", moved.url))
        .run()
        .ok();
    assert_eq!(moved.keys(within).len(), 125);
    for (key, contents) in objects {
        source.assert_holds(&format!("{key} {within}"), contents);
        moved.assert_holds(&format!("{key} {within}"), contents);
    }
}

/// Checks lines that end in a cell's number and the cell, as a database's own client printed them.
fn assert_numbered_chunks(lines: &str, expected: &[u8], chunk_size: usize) {
    let cells = lines.lines().map(|line| {
        let mut words = line.rsplit(' ');
        let cell = words.next().unwrap();
        (
            words.next().unwrap().to_owned(),
            cell[..cell.len() - 16].to_owned(),
        )
    });
    let chunks = (0_u64..).zip(expected.chunks(chunk_size));
    assert!(cells.eq(chunks.map(|(number, chunk)| (hex(&number.to_be_bytes()), hex(chunk)))));
}
