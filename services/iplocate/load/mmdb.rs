//! MaxMind databases, whose networks become rows.

use std::{
    collections::{BTreeMap, BTreeSet, hash_map::Entry},
    net::{IpAddr, Ipv6Addr},
};

use foldhash::HashMap;
use maxminddb::{MaxMindDbError, Reader, WithinOptions};
use serde::Deserialize;

use super::{
    range::Range,
    rows::{Place, Rows},
};
use crate::iplocate::{address::number, error::Unreadable, table::Tunnel};

/// Where a database may repeat its IPv4 tree: at `::/96`, for Teredo and for 6to4.
const TUNNELS: [Tunnel; 3] = [tunnel(0, 96), tunnel(0x2001, 32), tunnel(0x2002, 16)];

const fn tunnel(first_group: u16, length: u8) -> Tunnel {
    Tunnel {
        prefix: Ipv6Addr::new(first_group, 0, 0, 0, 0, 0, 0, 0).octets(),
        length,
    }
}

/// The format puts this marker, and then its metadata, in the last 128 KiB.
pub fn is_mmdb(bytes: &[u8]) -> bool {
    let end = &bytes[bytes.len().saturating_sub(128 << 10)..];
    memchr::memmem::rfind(end, b"\xab\xcd\xefMaxMind.com").is_some()
}

pub fn read(bytes: &[u8], language: Option<&str>) -> Result<Rows, Unreadable> {
    let reader = Reader::from_source(bytes)?;
    let metadata = reader.metadata();
    let mut languages = BTreeSet::new();
    let mut rows = Rows::default();
    let mut places = HashMap::default();
    let mut an_ipv4 = None;
    for (network, position) in reader.networks(WithinOptions::default())?.zip(1..) {
        let found = network?;
        let place = match places.entry(found.offset()) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let record: Record = found.decode()?.unwrap_or_default();
                languages.extend(record.country.names.keys().copied());
                rows.places.push(record.place(language.unwrap_or("en")));
                *new.insert(rows.places.len() as u32 - 1)
            }
        };
        let network = found.network()?;
        let range = match (network.network(), network.broadcast()) {
            (IpAddr::V4(first), IpAddr::V4(last)) => {
                an_ipv4.get_or_insert((first.octets(), found.offset()));
                Range::V4(first.octets(), last.octets())
            }
            (IpAddr::V6(first), IpAddr::V6(last)) => {
                if first.is_unspecified() && number(&last.octets()) >= u32::MAX.into() {
                    rows.push(Range::V4([0; 4], [255; 4]), place, position)?;
                }
                Range::V6(first.octets(), last.octets())
            }
            _ => unreachable!("both ends are of one network"),
        };
        rows.push(range, place, position)?;
    }

    // The metadata's list of languages does not always match the names.
    if let Some(wanted) = language
        && !languages.is_empty()
        && !languages.iter().any(|code| speaks(code, wanted))
    {
        let cause = format!("it has no names in {wanted}; its languages are {languages:?}");
        return Err(Unreadable::file(cause));
    }

    // The walk above leaves the repeats out. One address shows which of them this file has.
    if let Some((ipv4, offset)) = an_ipv4.filter(|_| metadata.ip_version == 6) {
        for tunnel in TUNNELS {
            if reader.lookup(tunnel.wrap(ipv4).into())?.offset() == offset {
                rows.tunnels.push(tunnel);
            }
        }
    }
    let made = jiff::Timestamp::from_second(metadata.build_epoch as i64).unwrap_or_default();
    let kind: String = metadata.database_type.chars().take(200).collect();
    rows.report.description = format!("{kind} made on {}", made.strftime("%F"));
    rows.report.format = "MaxMind database".to_owned();
    Ok(rows)
}

/// `zh` asks for `zh-CN` too.
fn speaks(code: &str, wanted: &str) -> bool {
    let base = code.split_once('-').map_or(code, |(base, _)| base);
    code.eq_ignore_ascii_case(wanted) || base.eq_ignore_ascii_case(wanted)
}

impl From<MaxMindDbError> for Unreadable {
    fn from(error: MaxMindDbError) -> Self {
        Self::file(format!(
            "it is a MaxMind database that is damaged, or not laid out as GeoIP2 is: {error}"
        ))
    }
}

/// The parts of GeoIP2's City, Country, Enterprise, ISP and ASN records that make a place.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Record<'a> {
    #[serde(borrow)]
    country: Named<'a>,
    subdivisions: Vec<Named<'a>>,
    city: Named<'a>,
    isp: Option<&'a str>,
    autonomous_system_organization: Option<&'a str>,
    traits: Traits<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named<'a> {
    #[serde(borrow)]
    names: BTreeMap<&'a str, &'a str>,
}

#[derive(Default, Deserialize)]
struct Traits<'a> {
    isp: Option<&'a str>,
    autonomous_system_organization: Option<&'a str>,
}

impl<'a> Record<'a> {
    fn place(&self, language: &str) -> Place {
        let name = |Named { names }: &Named<'a>| {
            let wanted = names.iter().find(|(code, _)| speaks(code, language));
            wanted.map(|(_, name)| name).or(names.get("en")).copied()
        };
        let idc = (self.isp.or(self.traits.isp))
            .or(self.autonomous_system_organization)
            .or(self.traits.autonomous_system_organization);
        let province = self.subdivisions.first().and_then(name);
        [name(&self.country), province, name(&self.city), idc].map(|n| n.unwrap_or("").to_owned())
    }
}
