//! The index by itself, on one thread: its speed beside other searchers, and its exactness.

use std::{
    hint::black_box,
    net::{Ipv4Addr, Ipv6Addr},
    time::Instant,
};

use super::{
    data::{ADDRESSES, Ranges, Spread, public},
    mmdb, seconds,
};
use crate::report::{Report, Row, median};

/// Times a peer, then has `verify` check each answer. Returns nanoseconds for each address.
#[track_caller]
fn peer<T: Copy + Default>(
    addresses: &[u128],
    search: impl Fn(u128) -> T,
    verify: impl Fn(usize, T) -> bool,
) -> f64 {
    let mut answers = black_box(vec![T::default(); addresses.len()]);
    answers.fill(black_box(T::default()));
    let time = seconds(|| {
        for (address, answer) in addresses.iter().zip(&mut answers) {
            *answer = search(*address);
        }
    });
    assert!(
        answers
            .iter()
            .enumerate()
            .all(|(at, answer)| verify(at, *answer))
    );
    time * 1e9 / addresses.len() as f64
}

/// xdb-parse 0.2 reads an entry's IPv6 addresses as little-endian, where the file has them in network
/// order, and so answers wrongly. It is given a copy with them turned round.
fn xdb_for_peer(version: u32) -> Vec<u8> {
    let mut xdb = public(&format!("ip2region_v{version}.xdb"));
    if version == 6 {
        let first_entry = u32::from_le_bytes(xdb[8..12].try_into().unwrap()) as usize;
        for entry in xdb[first_entry..].chunks_exact_mut(38) {
            entry[..16].reverse();
            entry[16..32].reverse();
        }
    }
    xdb
}

pub async fn speed(report: &mut Report, version: u32, target: f64) {
    let ranges = Ranges::read(version);
    let (table, id_of_region) = ranges.table().await;
    let xdb = xdb_for_peer(version);
    let mmdb = maxminddb::Reader::from_source(mmdb::write(&ranges)).unwrap();
    let narrow: Vec<_> = ranges.starts.iter().map(|start| *start as u32).collect();
    let region = |row: usize| ranges.region_of_row[row - 1];

    for (spread, name) in [
        (Spread::Uniform, "uniform"),
        (Spread::Skewed, "skewed"),
        (Spread::EveryRow, "from every row"),
    ] {
        let addresses = &ranges.addresses(spread, ADDRESSES);
        let ipv4: Vec<_> = addresses
            .iter()
            .map(|a| (*a as u32).to_be_bytes())
            .collect();
        let ipv6: Vec<_> = addresses.iter().map(|a| a.to_be_bytes()).collect();
        let mut ids = vec![0; ADDRESSES];
        let pass = |_| match version {
            4 => seconds(|| table.locate_ipv4(&ipv4, &mut ids)),
            _ => seconds(|| table.locate_ipv6(&ipv6, &mut ids)),
        };
        let ours = median((0..5).map(pass).collect()) * 1e9 / ADDRESSES as f64;

        let numbers: foldhash::HashMap<_, _> = ranges
            .regions
            .iter()
            .map(|r| &**r)
            .zip(&id_of_region)
            .collect();
        let by_number = |at: usize, region: u32| id_of_region[region as usize] == ids[at];
        let by_text = |at: usize, region: &str| *numbers[region] == ids[at];
        // The maxminddb crate is spared decoding the record: its offset serves as an id.
        let in_mmdb = |address| mmdb.lookup(address).unwrap().offset().unwrap() as u32 / 5;
        let peers = match version {
            4 => [
                peer(
                    addresses,
                    |a| in_mmdb(Ipv4Addr::from(a as u32).into()),
                    by_number,
                ),
                peer(
                    addresses,
                    |a| xdb_parse::search_by_uint(a as u32, &xdb).unwrap(),
                    by_text,
                ),
                peer(
                    addresses,
                    |a| region(narrow.partition_point(|s| *s <= a as u32)),
                    by_number,
                ),
            ],
            _ => [
                peer(addresses, |a| in_mmdb(Ipv6Addr::from(a).into()), by_number),
                peer(
                    addresses,
                    |a| xdb_parse::search_by_u128(a, &xdb).unwrap(),
                    by_text,
                ),
                peer(
                    addresses,
                    |a| region(ranges.starts.partition_point(|s| *s <= a)),
                    by_number,
                ),
            ],
        };
        let [maxmind, ip2region, binary] = peers;
        let ratio = peers.into_iter().fold(f64::MAX, f64::min) / ours;
        report.add(Row {
            work: format!("IPv{version} look-up, {name}"),
            ours: format!("{ours:.1} ns"),
            peers: format!("maxminddb {maxmind:.0} ns, xdb-parse {ip2region:.0} ns, binary search {binary:.0} ns"),
            result: format!("{ratio:.1}x the best"),
            target: Some((format!("{target}x"), ratio >= target)),
        });
    }
}

/// Holds the index to a binary search on every IPv4 address, and around every IPv6 boundary.
pub async fn exact(report: &mut Report) {
    let start = Instant::now();
    let ranges = Ranges::read(4);
    let (table, id_of_region) = ranges.table().await;
    let starts: Vec<_> = ranges.starts.iter().map(|start| *start as u32).collect();
    let check = |blocks: std::ops::Range<u32>| {
        let mut ids = vec![0; 1 << 16];
        for block in blocks {
            let addresses: Vec<_> = (0..1 << 16)
                .map(|low: u32| (block << 16 | low).to_be_bytes())
                .collect();
            table.locate_ipv4(&addresses, &mut ids);
            // Both ends of the block are searched for in the whole table, and the rest between them.
            let [low, high] =
                [0, 0xffff].map(|low| starts.partition_point(|s| *s <= block << 16 | low));
            for (address, id) in addresses.iter().map(|a| u32::from_be_bytes(*a)).zip(&ids) {
                let row = low + starts[low..high].partition_point(|s| *s <= address) - 1;
                assert_eq!(
                    *id, id_of_region[ranges.region_of_row[row] as usize],
                    "{address}"
                );
            }
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| check(0..1 << 15));
        check(1 << 15..1 << 16);
    });

    let ranges = Ranges::read(6);
    let (table, id_of_region) = ranges.table().await;
    let sides = ranges.starts.iter().flat_map(|start| [start - 1, *start]);
    let addresses: Vec<_> = sides.chain([u128::MAX]).map(u128::to_be_bytes).collect();
    let mut ids = vec![0; addresses.len()];
    table.locate_ipv6(&addresses, &mut ids);
    for (address, id) in addresses.iter().map(|a| u128::from_be_bytes(*a)).zip(&ids) {
        let row = ranges
            .starts
            .partition_point(|s| *s <= address)
            .checked_sub(1);
        let expected = row.map_or(0, |row| id_of_region[ranges.region_of_row[row] as usize]);
        assert_eq!(*id, expected, "{}", Ipv6Addr::from(address));
    }
    report.add(Row {
        work: format!(
            "All 2^32 IPv4 addresses, and {} at IPv6 boundaries",
            ids.len()
        ),
        ours: format!("checked in {:.0} s", start.elapsed().as_secs_f64()),
        peers: "binary search".to_owned(),
        result: "no difference".to_owned(),
        target: None,
    });
}
