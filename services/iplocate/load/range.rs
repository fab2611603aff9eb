//! The ways that a table writes a range of addresses. Errors complete "line 7 ...".

use crate::iplocate::{
    address::{Address, from_number, number},
    error::quoted,
};

/// The first and last address, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Range {
    V4([u8; 4], [u8; 4]),
    V6([u8; 16], [u8; 16]),
}

/// One end of a range. A number's family is known only once the other end is.
#[derive(Clone, Copy)]
pub enum End {
    Address(Address),
    Number(u128),
}

impl End {
    /// An address or a whole number, with nothing around it.
    pub fn plain(text: &[u8]) -> Option<Self> {
        let number = || str::from_utf8(text).ok()?.parse().ok().map(Self::Number);
        Address::bare(text).map(Self::Address).or_else(number)
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        // A data frame writes whole numbers as 16777472.0. Longer ones it has rounded.
        let whole =
            |digits: &&str| digits.len() <= 10 && digits.bytes().all(|b| b.is_ascii_digit());
        let plain = text.strip_suffix(".0").filter(whole).unwrap_or(text);
        Self::plain(plain.as_bytes()).ok_or_else(|| {
            let text = quoted(text);
            format!("has {text} where an address or a whole number belongs")
        })
    }

    pub fn number(self) -> u128 {
        match self {
            Self::Address(Address::V4(address)) => number(&address),
            Self::Address(Address::V6(address)) => number(&address),
            Self::Number(number) => number,
        }
    }

    fn is_ipv6(self) -> bool {
        matches!(self, Self::Address(Address::V6(_))) || self.number() > u32::MAX.into()
    }
}

impl Range {
    pub fn between(first: End, last: End) -> Result<Self, String> {
        let ipv6 = first.is_ipv6() || last.is_ipv6();
        let dotted = |end| matches!(end, End::Address(Address::V4(_)));
        if ipv6 && (dotted(first) || dotted(last)) {
            return Err("has a range with one end in IPv4 and the other in IPv6".to_owned());
        }
        // A mistyped IPv4 number would otherwise become an IPv6 row, and its addresses misses.
        let overshoots = matches!(last, End::Number(n) if n > u32::MAX.into() && n < 1 << 40);
        if overshoots {
            let last = last.number();
            return Err(format!("ends at {last}, past the last IPv4 address"));
        }
        Self::of(first.number(), last.number(), ipv6)
    }

    /// A network such as `1.0.1.0/24`, two ends joined by `-`, or a single address.
    pub fn network(text: &str) -> Result<Self, String> {
        if let Some((first, last)) = text.split_once(['-', '~']) {
            return Self::between(End::parse(first.trim())?, End::parse(last.trim())?);
        }
        let refuse = |why| format!("has {}, {why}", quoted(text));
        let malformed = || refuse("which is not a network such as 1.0.1.0/24");
        let (address, length) = text.split_once('/').unzip();
        let address = Address::bare(address.unwrap_or(text).as_bytes()).ok_or_else(malformed)?;
        let first = End::Address(address);
        let bits = if first.is_ipv6() { 128u32 } else { 32 };
        let length = length.map_or(Some(bits), |length| length.parse().ok());
        let host_bits = length.and_then(|length| bits.checked_sub(length));
        let hosts = u128::MAX.unbounded_shr(128 - host_bits.ok_or_else(malformed)?);
        if first.number() & hosts != 0 {
            return Err(refuse("whose address is not the first of its network"));
        }
        Self::of(first.number(), first.number() | hosts, first.is_ipv6())
    }

    pub fn of(first: u128, last: u128, ipv6: bool) -> Result<Self, String> {
        if first > last {
            return Err("has a reversed range: its first address is after its last".to_owned());
        }
        Ok(match ipv6 {
            true => Self::V6(from_number(first), from_number(last)),
            false => Self::V4(from_number(first), from_number(last)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_range_means_the_same() {
        let expected = Ok(Range::V4([1, 0, 1, 0], [1, 0, 1, 255]));
        for text in [
            "1.0.1.0/24",
            "1.0.1.0 - 001.000.001.255",
            "16777472-16777727",
            "16777472.0~1.0.1.255",
        ] {
            assert_eq!(Range::network(text), expected, "{text}");
        }
        assert_eq!(Range::network("::/0"), Ok(Range::V6([0; 16], [255; 16])));
        assert_eq!(Range::network("0.0.0.0/0"), Ok(Range::V4([0; 4], [255; 4])));
        assert_eq!(Range::network("1.1.1.1"), Ok(Range::V4([1; 4], [1; 4])));
    }

    #[test]
    fn doubtful_range_is_refused_with_its_cause() {
        for (text, cause) in [
            ("1.0.1.5/24", "not the first"),
            ("1.0.1.0/33", "not a network"),
            ("1.0.1.0-::1", "one end in IPv4"),
            ("9-8", "reversed"),
            ("1-4294967296", "past the last IPv4"),
            ("1.67775E+07-16777727", "whole number"),
        ] {
            assert!(Range::network(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
