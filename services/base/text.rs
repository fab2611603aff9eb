//! Names, keys and values are bytes. Messages carry them in a `string` field, with a `bytes` field
//! beside it for what is not UTF-8.

use bytes::Bytes;

use super::Fault;

/// The two fields for `value`. At most one is not empty.
pub fn to_fields(value: &[u8]) -> (String, Bytes) {
    match std::str::from_utf8(value) {
        Ok(text) => (text.to_owned(), Bytes::new()),
        Err(_) => (String::new(), Bytes::copy_from_slice(value)),
    }
}

/// The value of the fields called `name` and `name_raw`.
pub fn from_fields(name: &str, text: String, bytes: Bytes) -> Result<Bytes, Fault> {
    match (text.is_empty(), bytes.is_empty()) {
        (true, _) => Ok(bytes),
        (false, true) => Ok(text.into()),
        (false, false) => Err(Fault::bad_request(format!(
            "both {name} and {name}_raw are set; give one"
        ))),
    }
}

/// `value` for a message or a terminal, with control characters and stray bytes escaped.
pub fn printable(value: &[u8]) -> String {
    let mut shown = String::with_capacity(value.len());
    for chunk in value.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() {
                shown.extend(character.escape_default());
            } else {
                shown.push(character);
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_stray_bytes_are_escaped() {
        assert_eq!(printable(b"\xe7\xa6\x8f \n\x1b\xff"), r"福 \n\u{1b}\xff");
    }
}
