//! An object's address, checked once at the edge.

use std::fmt;

use bytes::Bytes;

use crate::base::{Fault, Reason, text};

const LONGEST_KEY: usize = 4096;
const LONGEST_NAME: usize = 128;
const DEFAULT_NAME: &str = "default";

/// Table, family and key, joined by zero bytes. Names hold no zero, so a family's objects sort
/// together and in key order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectKey(Bytes);

impl ObjectKey {
    pub fn new(table: &str, family: &str, key: &[u8]) -> Result<Self, Fault> {
        if key.is_empty() {
            return Err(Fault::bad_request("the key is empty; give one"));
        }
        Self::prefix(table, family, key).map(Self)
    }

    /// What [`ObjectKey::joined`] starts with, for the keys of a family that start with `start`.
    pub fn prefix(table: &str, family: &str, start: &[u8]) -> Result<Bytes, Fault> {
        if start.len() > LONGEST_KEY {
            let message = format!(
                "the key is {} bytes long, and the limit is {LONGEST_KEY}",
                start.len()
            );
            return Err(Fault::new(Reason::LimitExceeded, message));
        }
        let fields = [name("table", table)?, name("family", family)?, start];
        Ok(fields.join(&0).into())
    }

    /// For a back end, which reads back what [`ObjectKey::joined`] gave it.
    pub fn from_joined(joined: Bytes) -> Self {
        Self(joined)
    }

    pub fn joined(&self) -> &Bytes {
        &self.0
    }

    /// The table, the family and the key.
    pub fn split(&self) -> (&str, &str, &[u8]) {
        let mut fields = self.0.splitn(3, |byte| *byte == 0);
        let mut next = || fields.next().unwrap_or_default();
        let text = |name| std::str::from_utf8(name).unwrap_or_default();
        (text(next()), text(next()), next())
    }
}

fn name<'a>(what: &str, name: &'a str) -> Result<&'a [u8], Fault> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if name.is_empty() {
        Ok(DEFAULT_NAME.as_bytes())
    } else if name.len() <= LONGEST_NAME && name.bytes().all(allowed) {
        Ok(name.as_bytes())
    } else {
        Err(Fault::bad_request(format!(
            "{name:?} cannot name a {what}: use up to {LONGEST_NAME} letters, digits, '_', '-' and '.'"
        )))
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (table, family, key) = self.split();
        write!(f, "\"{}\"", text::printable(key))?;
        if (table, family) != (DEFAULT_NAME, DEFAULT_NAME) {
            write!(f, " in table {table}, family {family}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_may_hold_the_separator() {
        let key = ObjectKey::new("mail", "", b"a\0b").unwrap();
        assert_eq!(key.split(), ("mail", "default", &b"a\0b"[..]));
    }

    #[test]
    fn one_family_is_never_a_prefix_of_another() {
        let longer = ObjectKey::new("t", "body2", b"k").unwrap();
        let prefix = ObjectKey::prefix("t", "body", b"").unwrap();
        assert!(!longer.joined().starts_with(&prefix));
    }
}
