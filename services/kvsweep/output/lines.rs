//! Results as JSON Lines, and as tab-separated lines.

use std::io::Write;

use base64::{engine::general_purpose::STANDARD, write::EncoderWriter};

use super::out::Out;
use crate::{
    kvsweep::store::record::{Element, Kind, Record, Status},
    proto::kvsweep::v1::FailureReason,
};

/// The three texts of a [`crate::proto::kvsweep::v1::Lines`].
#[derive(Default)]
pub struct Text<'a> {
    pub output: Out<'a>,
    pub missing: Out<'a>,
    pub failed: Out<'a>,
}

impl Text<'_> {
    pub fn add_json(&mut self, record: &Record) {
        let out = &mut self.output;
        out.put(b"{\"key");
        put_member(out, record.key);
        match record.status {
            Status::Found(Kind::String) => {
                out.put(b",\"status\":\"found\",\"type\":\"string\",\"value");
                put_member(out, record.value);
            }
            Status::Found(kind) => {
                out.put(b",\"status\":\"found\",\"type\":\"");
                out.put(kind.name().as_bytes());
                let is_text = is_text(record, kind);
                out.put(if is_text {
                    b"\",\"value\":"
                } else {
                    b"\",\"value_base64\":"
                });
                put_structure(out, record, kind, is_text);
            }
            Status::Missing => out.put(b",\"status\":\"missing\""),
            Status::Failed(reason) => {
                out.put(b",\"status\":\"failed\",\"reason\":");
                put_string(out, name(reason).as_bytes());
                out.put(b",\"error\":");
                put_string(out, record.value);
            }
        }
        if let Some(ttl) = record.ttl_ms {
            out.put(b",\"ttl_ms\":");
            put_number(out, ttl);
        }
        out.put(b",\"round\":");
        put_number(out, record.round);
        out.put(b"}\n");
    }

    pub fn add_tsv(&mut self, record: &Record) {
        let out = match record.status {
            Status::Found(_) => &mut self.output,
            Status::Missing => &mut self.missing,
            Status::Failed(_) => &mut self.failed,
        };
        put_cell(out, record.key);
        match record.status {
            Status::Found(Kind::String) => put_next_cell(out, record.value),
            Status::Found(kind) => {
                out.put(b"\t");
                let is_text = is_text(record, kind);
                out.put(if is_text { b"" } else { b"{\"base64\":" });
                // JSON has no tab or line end to escape.
                out.doubles_backslashes = true;
                put_structure(out, record, kind, is_text);
                out.doubles_backslashes = false;
                out.put(if is_text { b"" } else { b"}" });
            }
            Status::Missing => {}
            Status::Failed(reason) => {
                put_next_cell(out, name(reason).as_bytes());
                put_next_cell(out, record.value);
            }
        }
        if let Some(ttl) = record.ttl_ms {
            out.put(b"\t");
            put_number(out, ttl);
        }
        out.put(b"\n");
    }
}

fn name(reason: FailureReason) -> String {
    reason
        .as_str_name()
        .trim_start_matches("FAILURE_REASON_")
        .to_ascii_lowercase()
}

/// Whether any byte passes `test`. Blocks of a fixed size let the compiler test many bytes at once.
#[inline]
fn any(bytes: &[u8], test: impl Fn(u8) -> bool) -> bool {
    let in_block = |block: &[u8; 16]| block.iter().fold(false, |found, &byte| found | test(byte));
    match bytes.last_chunk() {
        Some(last) => bytes.as_chunks().0.iter().any(in_block) || in_block(last),
        None => bytes.iter().fold(false, |found, &byte| found | test(byte)),
    }
}

/// Whether it is ASCII that stands in a JSON string as it is.
#[inline]
fn is_plain(bytes: &[u8]) -> bool {
    !any(bytes, |byte| {
        ((byte as i8) < 0x20) | (byte == b'"') | (byte == b'\\')
    })
}

fn is_text(record: &Record, kind: Kind) -> bool {
    let is_utf8 = |bytes: &[u8]| bytes.is_ascii() || str::from_utf8(bytes).is_ok();
    record.value.is_ascii()
        || record
            .elements(kind)
            .all(|element| is_utf8(element.field) && is_utf8(element.value))
}

#[inline]
fn put_number(out: &mut Out, number: impl itoa::Integer) {
    out.put(itoa::Buffer::new().format(number).as_bytes());
}

/// Ends a member's name, with `_base64` if need be, and writes its value.
#[inline]
fn put_member(out: &mut Out, bytes: &[u8]) {
    if is_plain(bytes) {
        out.put(b"\":\"");
        out.put(bytes);
        out.put(b"\"");
    } else if let Ok(text) = str::from_utf8(bytes) {
        out.put(b"\":");
        put_escaped(out, text);
    } else {
        out.put(b"_base64\":");
        put_base64(out, bytes);
    }
}

#[inline]
fn put_string(out: &mut Out, text: &[u8]) {
    if is_plain(text) {
        out.put(b"\"");
        out.put(text);
        out.put(b"\"");
    } else {
        put_escaped(out, &String::from_utf8_lossy(text));
    }
}

fn put_escaped(out: &mut Out, text: &str) {
    serde_json::to_writer(out, text).expect("`Out` takes every write");
}

fn put_base64(out: &mut Out, bytes: &[u8]) {
    out.put(b"\"");
    // Dropping the encoder writes the padding.
    EncoderWriter::new(&mut *out, &STANDARD)
        .write_all(bytes)
        .expect("`Out` takes every write");
    out.put(b"\"");
}

/// Unless `is_text`, every field and value is in base64.
fn put_structure(out: &mut Out, record: &Record, kind: Kind, is_text: bool) {
    let put = |out: &mut Out, bytes: &[u8]| {
        if is_text {
            put_string(out, bytes)
        } else {
            put_base64(out, bytes)
        }
    };
    out.put(if kind == Kind::Hash { b"{" } else { b"[" });
    let mut previous_id = None;
    for Element {
        id,
        field,
        value,
        score,
    } in record.elements(kind)
    {
        let separator: &[u8] = match previous_id {
            None => b"",
            Some(previous) if previous != id => b"]},",
            Some(_) => b",",
        };
        out.put(separator);
        match kind {
            Kind::Hash => {
                put(out, field);
                out.put(b":");
                put(out, value);
            }
            Kind::Zset => {
                out.put(b"{\"member\":");
                put(out, value);
                out.put(b",\"score\":");
                // JSON has no number for "inf".
                match serde_json::from_slice::<serde_json::Number>(score) {
                    Ok(_) => out.put(score),
                    Err(_) => put_string(out, score),
                }
                out.put(b"}");
            }
            // An entry may repeat a field, so its fields are pairs rather than an object.
            Kind::Stream => {
                if previous_id != Some(id) {
                    out.put(b"{\"id\":");
                    put_string(out, id);
                    out.put(b",\"fields\":[");
                }
                out.put(b"[");
                put(out, field);
                out.put(b",");
                put(out, value);
                out.put(b"]");
            }
            Kind::List | Kind::Set | Kind::String => put(out, value),
        }
        previous_id = Some(id);
    }
    out.put(match kind {
        Kind::Hash => b"}",
        Kind::Stream if previous_id.is_some() => b"]}]",
        _ => b"]",
    });
}

#[inline]
fn put_next_cell(out: &mut Out, bytes: &[u8]) {
    out.put(b"\t");
    put_cell(out, bytes);
}

#[inline]
fn put_cell(out: &mut Out, bytes: &[u8]) {
    if !any(bytes, |byte| (byte <= b'\r') | (byte == b'\\')) {
        return out.put(bytes);
    }
    for &byte in bytes {
        match byte {
            b'\t' => out.put(b"\\t"),
            b'\n' => out.put(b"\\n"),
            b'\r' => out.put(b"\\r"),
            b'\\' => out.put(b"\\\\"),
            _ => out.put(&[byte]),
        }
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use serde_json::Value;

    use super::*;

    /// Mostly plain bytes, so that one odd byte lands at every place in a block.
    fn bytes() -> impl Strategy<Value = Vec<u8>> {
        let odd = prop_oneof![
            proptest::sample::select(&b"\t\n\r\\\"\0\x7f\xff"[..]),
            proptest::num::u8::ANY
        ];
        prop_oneof![
            vec(prop_oneof![30 => b'a'..=b'z', 1 => odd], 0..70),
            ".*".prop_map(String::into_bytes)
        ]
    }

    fn member(line: &Value, name: &str) -> Vec<u8> {
        match line[name].as_str() {
            Some(text) => text.into(),
            None => STANDARD
                .decode(line[format!("{name}_base64")].as_str().unwrap())
                .unwrap(),
        }
    }

    fn unescape(cell: &[u8]) -> Vec<u8> {
        let mut cell = cell.iter().copied();
        let next = || match cell.next()? {
            b'\\' => cell.next().map(|letter| {
                b"\t\n\r\\"[b"tnr\\".iter().position(|known| *known == letter).unwrap()]
            }),
            byte => Some(byte),
        };
        std::iter::from_fn(next).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_key_and_value_can_be_read_back_from_one_line(key in bytes(), value in bytes()) {
            let record = Record { status: Status::Found(Kind::String), round: 1, ttl_ms: None, key: &key, value: &value };
            let mut text = Text::default();
            text.add_json(&record);
            text.add_tsv(&record);
            prop_assert!(!text.output.contains(&b'\r'));
            let lines: Vec<_> = text.output.split(|byte| *byte == b'\n').collect();
            prop_assert_eq!(lines.len(), 3);

            let json = serde_json::from_slice(lines[0]).unwrap();
            prop_assert_eq!((&member(&json, "key"), &member(&json, "value")), (&key, &value));
            let cells: Vec<_> = lines[1].split(|byte| *byte == b'\t').map(unescape).collect();
            prop_assert_eq!(cells, [key, value]);
        }
    }
}
