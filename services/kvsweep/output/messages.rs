//! Results as messages. A large value is cut into pieces, which are made only as they are wanted.

use std::iter;

use bytes::Bytes;
use prost::Message;

use crate::{
    base::text::to_fields,
    kvsweep::store::record::{self, Kind, Record, Status},
    proto::kvsweep::v1::{Element, KeyResult, KeyStatus},
};

/// About the most that one piece of a value, or of an element, holds.
const PIECE: usize = 256 << 10;

/// The messages for one record: at least one, and all but the last marked as continuing.
pub fn results(record: Record<'_>) -> impl Iterator<Item = KeyResult> + Send {
    let (string, structure) = match record.status {
        Status::Found(Kind::String) => (record.value, None),
        Status::Found(kind) => (&[][..], Some(record.elements(kind))),
        _ => (&[][..], None),
    };
    let mut string = Pieces::of(string);
    let mut elements = structure
        .into_iter()
        .flatten()
        .flat_map(element_pieces)
        .peekable();
    let mut continues = true;
    iter::from_fn(move || {
        if !continues {
            return None;
        }
        let mut result = heading(&record);
        (result.value, result.value_raw) = string.take();
        let mut size = 0;
        while let Some(element) = elements.next_if(|_| size < PIECE) {
            // An empty element still takes room.
            size += element.encoded_len() + 16;
            result.elements.push(element);
        }
        continues = !string.rest.is_empty() || elements.peek().is_some();
        Some(KeyResult {
            continues,
            ..result
        })
    })
}

fn heading(record: &Record) -> KeyResult {
    let (key, key_raw) = to_fields(record.key);
    let mut result = KeyResult {
        key,
        key_raw,
        ttl_ms: record.ttl_ms,
        round: record.round,
        ..KeyResult::default()
    };
    match record.status {
        Status::Found(kind) => {
            result.set_status(KeyStatus::Found);
            result.r#type = kind.name().into();
        }
        Status::Missing => result.set_status(KeyStatus::Missing),
        Status::Failed(reason) => {
            result.set_status(KeyStatus::Failed);
            result.set_reason(reason);
            result.error = String::from_utf8_lossy(record.value).into();
        }
    }
    result
}

fn element_pieces(element: record::Element<'_>) -> impl Iterator<Item = Element> {
    let (mut fields, mut values) = (Pieces::of(element.field), Pieces::of(element.value));
    let score = str::from_utf8(element.score)
        .ok()
        .and_then(|score| score.parse().ok());
    let mut continues = true;
    iter::from_fn(move || {
        continues.then(|| {
            let ((field, field_raw), (value, value_raw)) = (fields.take(), values.take());
            continues = !fields.rest.is_empty() || !values.rest.is_empty();
            let id = String::from_utf8_lossy(element.id).into();
            Element {
                field,
                field_raw,
                value,
                value_raw,
                score,
                id,
                continues,
            }
        })
    })
}

/// Text is cut between characters, so all pieces of one value use the same field.
struct Pieces<'a> {
    rest: &'a [u8],
    /// `rest`, if the whole was text.
    text: Option<&'a str>,
}

impl<'a> Pieces<'a> {
    fn of(whole: &'a [u8]) -> Self {
        Self {
            rest: whole,
            text: str::from_utf8(whole).ok(),
        }
    }

    fn take(&mut self) -> (String, Bytes) {
        let Some(text) = self.text else {
            let piece = self.rest.split_off(..PIECE.min(self.rest.len()));
            return (
                String::new(),
                Bytes::copy_from_slice(piece.unwrap_or_default()),
            );
        };
        let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE));
        (self.rest, self.text) = (rest.as_bytes(), Some(rest));
        (piece.into(), Bytes::new())
    }
}
