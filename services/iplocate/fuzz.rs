//! Fuzzes addresses, tables and snapshots.

use std::{io::Write, net::IpAddr};

use bytes::{Buf, BufMut};
use flate2::{Compression, write::GzEncoder};

use super::{
    Config, Table,
    address::Address,
    enrich,
    load::{self, ip2region},
    snapshot::{self, FORMAT},
    table::Contents,
};
use crate::{base::format::Format, client::iplocate::NOT_FOUND};

/// Holds the address parser to a simple one.
pub fn address(bytes: &[u8]) {
    let expected = str::from_utf8(bytes).ok().and_then(reference);
    assert_eq!(Address::parse(bytes), expected, "{bytes:?}");
}

fn digits(text: &str, most: usize) -> Option<&str> {
    (text.len() <= most && text.bytes().all(|byte| byte.is_ascii_digit())).then_some(text)
}

fn reference_v4(text: &str) -> Option<[u8; 4]> {
    let octets = text.split('.').map(|part| digits(part, 3)?.parse().ok());
    octets.collect::<Option<Vec<u8>>>()?.try_into().ok()
}

fn reference_v6(text: &str) -> Option<[u8; 16]> {
    let (head, tail) = text.rsplit_once(':')?;
    let tail = reference_v4(tail).map_or(tail.into(), |v4| IpAddr::from(v4).to_string());
    let address: std::net::Ipv6Addr = format!("{head}:{tail}").parse().ok()?;
    Some(address.octets())
}

fn reference(text: &str) -> Option<Address> {
    let text = text.trim();
    let host = text
        .rsplit_once(':')
        .filter(|(_, port)| digits(port, 5).is_some_and(|port| port.parse::<u16>().is_ok()))
        .map_or(text, |(host, _)| host);
    let bracketed = |text: &str| reference_v6(text.strip_prefix('[')?.strip_suffix(']')?);
    let v6 = reference_v6(text).or(bracketed(text)).or(bracketed(host));
    reference_v4(host).map(Address::V4).or(v6.map(Address::V6))
}

/// Reads a table in any format but the snapshot, and enriches the same bytes. An xdb file comes
/// without the look-up aid that follows its header, which is never read.
pub fn ip_files(bytes: &[u8]) {
    let mut file = bytes.to_vec();
    if ip2region::is_xdb(bytes) && bytes.len() > 256 {
        file = [&bytes[..256], &vec![0; 512 << 10], &bytes[256..]].concat();
    }
    let mut config = Config::default();
    match bytes.len() % 8 {
        0 => config.encoding = Some(encoding_rs::GBK),
        1 => config.columns = "start,end,-,country,city".parse().ok(),
        2 => config.columns = "idc,network".parse().ok(),
        _ => {}
    }
    if let Ok((contents, _)) = load::read(&file, "table", &config) {
        look_up(contents);
    }
    enrich::fuzz::input(bytes);
}

/// Reads a snapshot as it is, and again with each section packed, so that the input can give
/// sections in the clear.
pub fn snapshot(bytes: &[u8]) {
    let Some((header, mut rest)) = bytes.split_at_checked(Format::HEADER_LEN) else {
        return;
    };
    let mut packed = header.to_vec();
    for _ in 0..3 {
        let length = rest.try_get_u32_le().unwrap_or(0) as usize;
        let section = rest.split_off(..length.min(rest.len())).unwrap();
        let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
        let section = gzip.write_all(section).and_then(|()| gzip.finish());
        packed.put_u32_le(section.as_ref().unwrap().len() as u32);
        packed.extend(section.unwrap());
    }
    for file in [bytes, &packed] {
        if let Ok((contents, _)) = snapshot::read(file, FORMAT.name) {
            look_up(contents);
        }
    }
}

/// A table that was accepted must answer as its segments say, and come back whole from a snapshot.
fn look_up(contents: Contents) {
    let table = Table::new(contents.clone(), Vec::new());
    let mut ids = vec![NOT_FOUND; contents.ipv4.ids.len()];
    table.locate_ipv4(&contents.ipv4.starts, &mut ids);
    assert_eq!(ids, contents.ipv4.ids);
    ids.resize(contents.ipv6.ids.len(), NOT_FOUND);
    table.locate_ipv6(&contents.ipv6.starts, &mut ids);
    assert!(
        ids.iter()
            .all(|&id| id == NOT_FOUND || table.location(id).is_some())
    );
    let (again, _) = snapshot::read(&snapshot::write(&table, ""), FORMAT.name).unwrap();
    assert_eq!(again, contents);
}
