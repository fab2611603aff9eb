//! Turns any key into an object name that every S3 server accepts, and that sorts as the key does.
//!
//! Letters, digits and `-` stand for themselves. Any other byte is two hex digits after a sign that
//! sorts where the byte does. Some servers keep objects as files, so names are cut into short
//! segments, and a key's own `/` is escaped.

use bytes::Bytes;

const SEGMENT: usize = 200;
/// Sorts before whatever could continue a name.
const END: char = '!';

/// What the name of every key that starts with `bytes` starts with.
pub fn start(bytes: &[u8]) -> String {
    let mut name = String::new();
    for &byte in bytes {
        let sign = match byte {
            b'-' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => {
                name.push(byte.into());
                continue;
            }
            ..b'-' => END,
            b'.' | b'/' => '.',
            b':'..=b'@' => '=',
            b'['..=b'`' => '_',
            b'{'.. => '~',
        };
        name.push_str(&format!("{sign}{byte:02x}"));
    }
    for cut in (SEGMENT..=name.len())
        .step_by(SEGMENT)
        .collect::<Vec<_>>()
        .into_iter()
        .rev()
    {
        name.insert(cut, '/');
    }
    name
}

pub fn name(key: &[u8]) -> String {
    format!("{}{END}", start(key))
}

pub fn key(name: &str) -> Option<Bytes> {
    let mut signs = name.strip_suffix(END)?.chars().filter(|sign| *sign != '/');
    let mut key = Vec::new();
    while let Some(sign) = signs.next() {
        key.push(match sign {
            '-' | '0'..='9' | 'A'..='Z' | 'a'..='z' => sign as u8,
            _ => (signs.next()?.to_digit(16)? * 16 + signs.next()?.to_digit(16)?) as u8,
        });
    }
    Some(key.into())
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn name_is_readable() {
        assert_eq!(name(b"t\0f\0mail/A-1.eml"), "t!00f!00mail.2fA-1.2eeml!");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(8),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn names_keep_order_and_prefixes_and_read_back(
            shared in prop_oneof![0..2_usize, 195..202_usize],
            one in vec(any::<u8>(), 0..4),
            other in vec(any::<u8>(), 0..4),
        ) {
            let [one, other] = [one, other].map(|end| [vec![b'a'; shared], end].concat());
            prop_assert_eq!(name(&one).cmp(&name(&other)), one.cmp(&other));
            prop_assert_eq!(name(&one).starts_with(&start(&other)), one.starts_with(&other));
            prop_assert!(object_store::path::Path::parse(name(&one)).is_ok());
            prop_assert_eq!(key(&name(&one)), Some(one.into()));
        }
    }
}
