//! Addresses as people and logs write them.
//!
//! The standard library's parser is several times slower, and refuses leading zeros.

use std::{fmt, net::IpAddr};

/// An address in network byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    V4([u8; 4]),
    V6([u8; 16]),
}

impl Address {
    /// Reads an address to look up, ignoring surrounding space and a port.
    #[inline(always)]
    pub fn parse(text: &[u8]) -> Option<Self> {
        match dotted(text) {
            Some(address) => Some(Self::V4(address)),
            None => decorated(text),
        }
    }

    /// Reads an address with nothing around it.
    pub fn bare(text: &[u8]) -> Option<Self> {
        (dotted(text).map(Self::V4)).or_else(|| colons(text).map(Self::V6))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::V4(bytes) => IpAddr::from(bytes).fmt(f),
            Self::V6(bytes) => IpAddr::from(bytes).fmt(f),
        }
    }
}

pub fn is_address(text: &str) -> bool {
    Address::parse(text.as_bytes()).is_some()
}

/// An address of either family as a number.
#[inline]
pub fn number<const N: usize>(address: &[u8; N]) -> u128 {
    let mut wide = [0; 16];
    wide[16 - N..].copy_from_slice(address);
    u128::from_be_bytes(wide)
}

/// The address whose [`number`] is the low `N` bytes of this one.
#[inline]
pub fn from_number<const N: usize>(number: u128) -> [u8; N] {
    *number.to_be_bytes().last_chunk().expect("N is 4 or 16")
}

/// The IPv4 address that `::ffff:a.b.c.d` stands for.
#[inline]
pub fn mapped(address: &[u8; 16]) -> Option<[u8; 4]> {
    let number = number(address);
    (number >> 32 == 0xffff).then(|| from_number(number))
}

/// Works on the whole text in one register. The octets' lengths vary at random, so a loop over
/// digits would spend most of its time on mispredicted branches.
#[inline(always)]
fn dotted(text: &[u8]) -> Option<[u8; 4]> {
    let mut rest = match *text {
        [a, b, c, d, e, f, g] => u64::from_le_bytes([a, b, c, d, e, f, g, b'.']).into(),
        _ if text.len() > 15 => return None,
        // Two loads that overlap, and a dot so that the last octet ends like the others.
        _ => {
            let head = u64::from_le_bytes(*text.first_chunk()?);
            let tail = u64::from_le_bytes(*text.last_chunk()?) >> 8 | u64::from(b'.') << 56;
            u128::from(head) | u128::from(tail >> (8 * (15 - text.len()))) << 64
        }
    };
    let (mut address, mut valid) = (0, true);
    for _ in 0..4 {
        let values = rest as u32 ^ 0x3030_3030;
        let non_digits = (values.wrapping_add(0x7676_7676) | values) & 0x8080_8080;
        // Eight bits for each leading digit. Four digits give zero, as none do.
        let bits = non_digits.trailing_zeros() & 24;
        let [_, hundreds, tens, ones] = values.wrapping_shl(32 - bits).to_le_bytes();
        let octet = u32::from(hundreds) * 100 + u32::from(tens) * 10 + u32::from(ones);
        valid &= (bits != 0) & ((rest as u32 >> bits) as u8 == b'.') & (octet < 256);
        address = address << 8 | octet;
        rest >>= bits + 8;
    }
    (valid & (rest == 0)).then_some(address.to_be_bytes())
}

fn decorated(text: &[u8]) -> Option<Address> {
    if let Some(address) = colons(text) {
        return Some(Address::V6(address));
    }
    let text = str::from_utf8(text).ok()?.trim();
    let host = match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            let digits = port.len() <= 5 && port.bytes().all(|byte| byte.is_ascii_digit());
            port.parse::<u16>().ok().filter(|_| digits)?;
            host
        }
        _ => text,
    };
    match host.strip_prefix('[') {
        Some(inner) => colons(inner.strip_suffix(']')?.as_bytes()).map(Address::V6),
        None => Address::bare(host.as_bytes()),
    }
}

/// The value of each hexadecimal digit, and 16 for every other byte.
static HEX: [u8; 256] = {
    let mut values = [16; 256];
    let mut byte = 0;
    while byte < 128 {
        if let Some(value) = (byte as u8 as char).to_digit(16) {
            values[byte] = value as u8;
        }
        byte += 1;
    }
    values
};

/// The text form of RFC 4291, section 2.2.
fn colons(text: &[u8]) -> Option<[u8; 16]> {
    // `before` is what stood in front of the `::`, already in its place.
    let (mut before, mut value, mut groups) = (None, 0u128, 0);
    let mut rest = text;
    if let Some(after) = text.strip_prefix(b"::") {
        (before, rest) = (Some(0), after);
    }
    while !rest.is_empty() {
        let (mut group, mut digits) = (0, 0);
        for &byte in rest.iter().take(4) {
            match HEX[usize::from(byte)] {
                16 => break,
                digit => (group, digits) = (group << 4 | u16::from(digit), digits + 1),
            }
        }
        if digits == 0 || groups == 8 {
            return None;
        }
        if rest.get(digits) == Some(&b'.') {
            (value, groups) = (value << 32 | number(&dotted(rest)?), groups + 2);
            break;
        }
        (value, groups) = (value << 16 | u128::from(group), groups + 1);
        rest = match &rest[digits..] {
            [] => break,
            [b':', b':', after @ ..] if before.is_none() => {
                (before, value) = (Some(value << (128 - 16 * groups)), 0);
                after
            }
            [b':', after @ ..] if !after.is_empty() => after,
            _ => return None,
        };
    }
    match before {
        Some(before) => (groups < 8).then_some((before | value).to_be_bytes()),
        None => (groups == 8).then_some(value.to_be_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::iplocate::fuzz;

    fn nearly_an_address() -> impl Strategy<Value = String> {
        let well_formed = prop_oneof![
            any::<[u8; 4]>().prop_map(|bytes| Address::V4(bytes).to_string()),
            any::<[u8; 16]>().prop_map(|bytes| Address::V6(bytes).to_string()),
            "([0-2]?[0-9]{1,2}\\.){3}[0-2]?[0-9]{1,2}",
            "([0-9a-fA-F]{1,4}:){0,7}:?(:[0-9a-f]{1,4}){0,4}(:([0-2]?[0-9]{1,2}\\.){3}[0-9])?",
            "[0-9.]{0,17}",
            "[1f:]{0,18}",
        ];
        let dress = ("[ \t\u{3000}]?", any::<bool>(), "(:[0-9]{0,6})?", "[ \r]?");
        let typo = (any::<prop::sample::Index>(), "[0-9.:/g+\\x00\\[é ]?");
        (well_formed, prop::option::of(dress), prop::option::of(typo)).prop_map(
            |(mut text, dress, typo)| {
                if let Some((at, typo)) = typo {
                    text.insert_str(at.index(text.len() + 1), &typo);
                }
                match dress {
                    Some((before, true, port, after)) => format!("{before}[{text}]{port}{after}"),
                    Some((before, false, port, after)) => format!("{before}{text}{port}{after}"),
                    None => text,
                }
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 30_000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn parser_agrees_with_a_simple_reference(text in nearly_an_address()) {
            fuzz::address(text.as_bytes());
        }
    }

    #[test]
    fn every_byte_in_every_position_is_judged_like_the_reference() {
        for address in ["1.0.1.1", "1.22.0.1", "255.255.255.255", "::ffff:1.2.3.4"] {
            for (at, byte) in (0..address.len()).flat_map(|at| (0..=255).map(move |b| (at, b))) {
                let mut text = address.as_bytes().to_vec();
                text[at] = byte;
                fuzz::address(&text);
            }
        }
    }
}
