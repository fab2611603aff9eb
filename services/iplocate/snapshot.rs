//! The snapshot: a cleaned table in one small file. docs/iplocate.md specifies it.
//!
//! The Hive function reads it with the JDK alone, so it uses only gzip and little-endian
//! integers.

use std::{io::Write, time::SystemTime};

use bytes::{Buf, BufMut};
use flate2::{Compression, bufread::GzDecoder, write::GzEncoder};

use super::{
    dictionary::Dictionary,
    index::Segments,
    load::LONGEST_NAME,
    source::read_whole,
    table::{Contents, Family, Table, Tunnel},
};
use crate::{
    base::{Fault, format::Format},
    client::iplocate::{FIRST_ID, INVALID},
    proto::iplocate::v1::Source,
};

pub const FORMAT: Format = Format {
    name: "IP snapshot",
    magic: *b"HYIPSNAP",
    version: 1,
};

/// Each is tried for every IPv6 address that is looked up.
const MOST_TUNNELS: usize = 16;

static BUILT_IN: &[u8] = include_bytes!("builtin/ip2region.snapshot");

pub fn write(table: &Table, description: &str) -> Vec<u8> {
    let mut head = Vec::new();
    head.put_u64_le(table.version);
    for rows in table.rows() {
        head.put_u32_le(rows);
    }
    put_sized(&mut head, description.as_bytes());
    head.put_u32_le(table.tunnels.len() as u32);
    for tunnel in &table.tunnels {
        head.put_slice(&tunnel.prefix);
        head.put_u8(tunnel.length);
    }
    head.put_u32_le(table.dictionary.names.len() as u32);
    for name in &table.dictionary.names {
        put_sized(&mut head, name.as_bytes());
    }
    head.put_u32_le(table.dictionary.locations.len() as u32);
    for &name in table.dictionary.locations.as_flattened() {
        head.put_u32_le(name);
    }

    let mut file = FORMAT.header().to_vec();
    let (ipv4, ipv6) = (table.ipv4.segments(), table.ipv6.segments());
    for section in [head, pack(ipv4), pack(ipv6)] {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        let packed = gzip.write_all(&section).and_then(|()| gzip.finish());
        put_sized(&mut file, &packed.expect("a Vec takes every write"));
    }
    file
}

/// Reads and checks a whole snapshot.
pub fn read(file: &[u8], name: &str) -> Result<(Contents, Source), Fault> {
    let body = FORMAT.check(file, name)?;
    let read = || {
        let [head, ipv4, ipv6] = sections(body)?;
        let head = Head::read(head, name)?;
        let locations = head.dictionary.locations.len();
        let contents = Contents {
            dictionary: head.dictionary,
            tunnels: head.tunnels,
            ipv4: unpack(ipv4, locations)?,
            ipv6: unpack(ipv6, locations)?,
        };
        Some((contents, head.source))
    };
    read().ok_or_else(|| FORMAT.damaged(name))
}

/// The table that is compiled in. It is known to be whole, so a family is unpacked only when used.
pub fn built_in(other_label: Option<&str>) -> Table {
    const WHOLE: &str = "the built-in snapshot is whole";
    let body = FORMAT.check(BUILT_IN, "built-in").expect(WHOLE);
    let [head, ipv4, ipv6] = sections(body).expect(WHOLE);
    let mut head = Head::read(head, "built-in").expect(WHOLE);
    if let Some(label) = other_label.filter(|label| *label != head.dictionary.names[0]) {
        head.dictionary.names[0] = label.to_owned();
        head.version = xxhash_rust::xxh3::xxh3_64_with_seed(label.as_bytes(), head.version);
    }
    let locations = head.dictionary.locations.len();
    Table {
        version: head.version,
        dictionary: head.dictionary,
        tunnels: head.tunnels,
        ipv4: Family::new(move || unpack(ipv4, locations).expect(WHOLE)),
        ipv6: Family::new(move || unpack(ipv6, locations).expect(WHOLE)),
        sources: vec![head.source],
        loaded: SystemTime::now(),
    }
}

/// The first section: everything but the segments.
struct Head {
    version: u64,
    source: Source,
    tunnels: Vec<Tunnel>,
    dictionary: Dictionary,
}

impl Head {
    fn read(section: &[u8], name: &str) -> Option<Self> {
        let section = inflate(section)?;
        let rest = &mut &section[..];
        let text = |rest: &mut &[u8]| Some(str::from_utf8(take_sized(rest)?).ok()?.to_owned());
        let version = rest.try_get_u64_le().ok()?;
        let source = Source {
            name: name.to_owned(),
            format: "snapshot".to_owned(),
            ipv4_rows: take_u32(rest)?,
            ipv6_rows: take_u32(rest)?,
            description: text(rest)?,
            ..Source::default()
        };
        let tunnel = |rest: &mut &[u8]| {
            let prefix = rest.split_off(..16)?.try_into().ok()?;
            let length = rest.try_get_u8().ok().filter(|length| *length <= 96)?;
            Some(Tunnel { prefix, length })
        };
        let tunnels = list(rest, tunnel)?;
        let names = list(rest, text)?;
        let count = take_u32(rest)? as usize;
        let numbers = numbers(rest, count * 4, |name| (name as usize) < names.len())?;
        let locations = numbers.as_chunks().0.to_vec();
        let short = names.iter().all(|name| name.len() <= LONGEST_NAME);
        (short && !names.is_empty() && tunnels.len() <= MOST_TUNNELS).then_some(Self {
            version,
            source,
            tunnels,
            dictionary: Dictionary { names, locations },
        })
    }
}

/// Writes each start as its difference from the last: neighbours share their leading bytes, and
/// most end in zeros.
fn pack<const N: usize>(segments: &Segments<N>) -> Vec<u8> {
    let mut section = Vec::new();
    section.put_u32_le(segments.ids.len() as u32);
    for [last, start] in segments.starts.array_windows() {
        let kept = last.iter().zip(start).take_while(|(a, b)| a == b).count();
        let end = N - start.iter().rev().take_while(|byte| **byte == 0).count();
        section.put_u8((kept << 4 | (end - kept - 1)) as u8);
        section.put_u8(start[kept] - last[kept]);
        section.put_slice(&start[kept + 1..end]);
    }
    for &id in &segments.ids {
        section.put_u32_le(id);
    }
    section
}

fn unpack<const N: usize>(section: &[u8], locations: usize) -> Option<Segments<N>> {
    let section = inflate(section)?;
    let rest = &mut &section[..];
    let count = take_u32(rest)? as usize;
    let (mut steps, ids) = rest.split_at(rest.len().checked_sub(count * 4)?);
    let known = |id| id != INVALID && (id as usize) < locations + FIRST_ID as usize;
    let ids = numbers(ids, count, known)?;

    let mut starts = Vec::with_capacity(count);
    let mut start = [0u8; N];
    starts.push(start);
    while let [shape, rise, rest @ ..] = steps {
        let (kept, given) = ((shape >> 4) as usize, (shape & 15) as usize);
        if kept + given >= N || given > rest.len() || *rise == 0 {
            return None;
        }
        start[kept] = start[kept].checked_add(*rise)?;
        let mut at = kept + 1;
        while at < N {
            start[at] = if at <= kept + given {
                rest[at - kept - 1]
            } else {
                0
            };
            at += 1;
        }
        starts.push(start);
        steps = &rest[given..];
    }
    (steps.is_empty() && starts.len() == count).then_some(Segments { starts, ids })
}

fn sections(mut body: &[u8]) -> Option<[&[u8]; 3]> {
    let rest = &mut body;
    let sections = [take_sized(rest)?, take_sized(rest)?, take_sized(rest)?];
    rest.is_empty().then_some(sections)
}

fn inflate(section: &[u8]) -> Option<Vec<u8>> {
    let gzip = || GzDecoder::new(section);
    read_whole(gzip(), Some(gzip()), section.len() as u64 * 8).ok()?
}

/// `bytes` as exactly `count` numbers, all of them valid.
fn numbers(bytes: &[u8], count: usize, valid: impl Fn(u32) -> bool) -> Option<Vec<u32>> {
    if bytes.len() != count * 4 {
        return None;
    }
    let mut numbers = vec![0u32; count];
    bytemuck::cast_slice_mut(&mut numbers).copy_from_slice(bytes);
    for number in &mut numbers {
        *number = u32::from_le(*number);
        if !valid(*number) {
            return None;
        }
    }
    Some(numbers)
}

fn list<T>(rest: &mut &[u8], item: impl Fn(&mut &[u8]) -> Option<T>) -> Option<Vec<T>> {
    (0..take_u32(rest)?).map(|_| item(rest)).collect()
}

fn take_u32(rest: &mut &[u8]) -> Option<u32> {
    rest.try_get_u32_le().ok()
}

fn take_sized<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_u32(rest)? as usize;
    rest.split_off(..length)
}

fn put_sized(buffer: &mut Vec<u8>, bytes: &[u8]) {
    buffer.put_u32_le(bytes.len() as u32);
    buffer.put_slice(bytes);
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{base::Reason, iplocate::index::tests::segments};

    fn contents(ipv4: Segments<4>, ipv6: Segments<16>) -> Contents {
        let place = |n: u32| ["中国", "", &"长".repeat(n as usize * 50), "电信"].map(String::from);
        let places: Vec<_> = (0..7).map(place).collect();
        Contents {
            dictionary: Dictionary::of(places.iter(), "other"),
            tunnels: vec![Tunnel {
                prefix: [0; 16],
                length: 96,
            }],
            ipv4,
            ipv6,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 40,
            rng_seed: RngSeed::Fixed(3),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn snapshot_reads_back_and_damage_never_changes_an_answer(
            ipv4 in segments(),
            ipv6 in segments(),
            spot: prop::sample::Index,
        ) {
            let contents = contents(ipv4, ipv6);
            let mut file = write(&Table::new(contents.clone(), Vec::new()), "today's");
            let (read_back, source) = read(&file, "t").unwrap();
            prop_assert_eq!(&read_back, &contents);
            prop_assert_eq!(source.description, "today's");

            let at = spot.index(file.len());
            prop_assert_eq!(read(&file[..at], "t").unwrap_err().reason, Reason::DataDamaged);
            file[at] ^= 4;
            prop_assert!(read(&file, "t").map_or(true, |(read_back, _)| read_back == contents));
        }
    }

    #[test]
    fn built_in_snapshot_passes_the_checks_that_its_loading_puts_off() {
        let (contents, source) = read(BUILT_IN, "built-in").unwrap();
        assert_eq!(contents.version(), built_in(None).version);
        assert_eq!((source.ipv4_rows, source.ipv6_rows), (683_843, 807_272));
    }
}
