//! ip2region's xdb files, and the three layouts that its regions have had.
//!
//! An xdb file is a 256-byte header, a 512 KiB look-up aid, the regions' text, and then a sorted
//! array of entries: first address, last address, and the length and offset of the region.
//! Integers, IPv4 addresses included, are little-endian. IPv6 addresses are in network order.

use bytes::Buf;

use super::{
    clean::is_unknown,
    columns::Columns,
    range::Range,
    rows::{Rows, Seen},
};
use crate::iplocate::error::Unreadable;

pub const FOUR_FIELDS: &str = "start,end,country,province,city,idc";
const WITH_AREA: &str = "start,end,country,-,province,city,idc";
const WITH_CODE: &str = "start,end,country,province,city,idc,-";

const REGIONS_START: usize = 256 + (512 << 10);

/// An xdb file has no magic number. It opens with its version and its index policy, 1 or 2.
pub fn is_xdb(bytes: &[u8]) -> bool {
    matches!(bytes, [2..=8, 0, 1 | 2, 0, ..])
}

pub fn read_xdb(bytes: &[u8], given: Option<&Columns>) -> Result<Rows, Unreadable> {
    let damaged = || Unreadable::file("it is an ip2region xdb file that is cut short or damaged");
    let mut header = bytes.get(..REGIONS_START).ok_or_else(damaged)?;
    let (version, _policy) = (header.get_u16_le(), header.get_u16_le());
    let made = jiff::Timestamp::from_second(header.get_u32_le().into()).map_err(|_| damaged())?;
    let (first, last) = (header.get_u32_le() as usize, header.get_u32_le() as usize);
    let (family, pointer_size) = (header.get_u16_le(), header.get_u16_le());
    let (ipv6, size) = match (version, family, pointer_size) {
        (2, ..) | (3, 4, 4) => (false, 14),
        (3, 6, 4) => (true, 38),
        _ => {
            let cause = "it is a newer kind of ip2region xdb file; use its source text";
            return Err(Unreadable::file(cause));
        }
    };
    let entries = bytes.get(first..last + size);
    let entries = entries.filter(|e| first >= REGIONS_START && e.len() % size == 0);

    let (mut rows, mut seen, mut regions) = (Rows::default(), Seen::default(), Vec::new());
    let mut previous_last = None;
    for (mut entry, position) in entries.ok_or_else(damaged)?.chunks(size).zip(1..) {
        let [start, end] = [(); 2].map(|()| match ipv6 {
            true => entry.get_u128(),
            false => entry.get_u32_le().into(),
        });
        let (length, offset) = (entry.get_u16_le() as usize, entry.get_u32_le() as usize);
        // With no checksum, order is what shows that part of a file is zeros or garbage.
        let in_order = previous_last.replace(end) < Some(start);
        let range = Range::of(start, end, ipv6).ok().filter(|_| in_order);
        let region = bytes[..first].get(offset..offset + length);
        let (range, region) = range.zip(region).ok_or_else(damaged)?;
        // The maker fills gaps with empty regions.
        if !region.is_empty() {
            rows.push(
                range,
                seen.number(region, || regions.push(region)),
                position,
            )?;
        }
    }

    let cells = |region| -> Result<_, Unreadable> {
        let fields = str::from_utf8(region).map_err(|_| damaged())?.split('|');
        Ok(["", ""]
            .into_iter()
            .chain(fields)
            .map(String::from)
            .collect())
    };
    let regions: Vec<Vec<String>> = regions.into_iter().map(cells).collect::<Result<_, _>>()?;
    let columns = match given {
        Some(given) if given.to_string().starts_with("start,end,") => given.clone(),
        Some(_) => {
            return Err(Unreadable::file(
                "for an xdb file, --columns begins start,end",
            ));
        }
        None => columns(&regions)?,
    };
    rows.places = regions.iter().map(|cells| columns.place(cells)).collect();
    rows.report.format = "ip2region xdb".to_owned();
    rows.report.description = format!("ip2region xdb made on {}", made.strftime("%F"));
    rows.report.columns = columns.to_string();
    Ok(rows)
}

/// Tells the layouts apart, given a row for each distinct region. Two have five fields: the old
/// one's second is an area of China, nearly always unknown, and the new one ends in an ISO code.
pub fn columns(rows: &[Vec<String>]) -> Result<Columns, Unreadable> {
    // A bar at the end of every line adds no field.
    let all_have = |cells| {
        let fits = |row: &Vec<String>| {
            row.get(cells..)
                .is_some_and(|extra| extra.iter().all(String::is_empty))
        };
        rows.iter().all(fits)
    };
    if all_have(6) {
        return Ok(Columns::known(FOUR_FIELDS));
    }
    if !all_have(7) {
        return Err(Unreadable::file(format!(
            "its regions do not all have four fields, or all five; name them, as in --columns {FOUR_FIELDS}"
        )));
    }
    let known = |at: usize| {
        rows.iter()
            .map(move |row| &row[at])
            .filter(|c| !is_unknown(c))
    };
    let is_area = |cell: &&String| {
        "华东 华南 华北 华中 华西 东北 西南 西北"
            .split(' ')
            .any(|a| a == *cell)
    };
    let is_code = |cell: &&String| cell.len() == 2 && cell.bytes().all(|b| b.is_ascii_uppercase());
    let provinces = known(3).filter(|cell| !is_area(cell)).count();
    let (codes, lasts) = (known(6).filter(is_code).count(), known(6).count());
    if provinces > 0 && codes * 10 > lasts * 9 {
        Ok(Columns::known(WITH_CODE))
    } else if provinces * 100 <= rows.len() && codes * 2 <= lasts {
        Ok(Columns::known(WITH_AREA))
    } else {
        Err(Unreadable::file(format!(
            "its regions have five fields, and could be in either of ip2region's layouts; give \
             --columns {WITH_AREA} for the old one, or --columns {WITH_CODE} for the new"
        )))
    }
}
