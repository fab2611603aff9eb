//! What a caller may ask of a write, and the limits on it.

use std::collections::BTreeMap;

use super::{error, key::ObjectKey, manifest::Generation};
use crate::{
    base::{Fault, Reason},
    proto::chunkstore::v1::WriteOptions,
};

const DEFAULT_CHUNK: u32 = 1 << 20;
/// With its checksums and key, a chunk of this size still fits in an HBase cell.
pub const LARGEST_CHUNK: usize = 10_000_000;
const LONGEST_CONTENT_TYPE: usize = 256;
const MOST_LABELS: usize = 32;
const MOST_LABEL_BYTES: usize = 8192;
const LONGEST_UPLOAD_ID: usize = 128;

#[derive(Clone, Debug)]
pub struct Options {
    pub chunk_size: u32,
    pub content_type: String,
    pub labels: BTreeMap<String, String>,
    pub precondition: Precondition,
    /// Empty for a write that cannot be resumed or repeated.
    pub upload_id: String,
}

impl Options {
    pub fn new(given: WriteOptions, upload_id: String) -> Result<Self, Fault> {
        let labels = given.labels.iter();
        let label_bytes = labels.map(|(name, value)| name.len() + value.len()).sum();
        let type_len = given.content_type.len();
        within("the chunk size", given.chunk_size as usize, LARGEST_CHUNK)?;
        within("the content type's length", type_len, LONGEST_CONTENT_TYPE)?;
        within("the number of labels", given.labels.len(), MOST_LABELS)?;
        within("the labels' total length", label_bytes, MOST_LABEL_BYTES)?;
        within("the upload id's length", upload_id.len(), LONGEST_UPLOAD_ID)?;
        if given.labels.contains_key("") {
            return Err(Fault::bad_request("a label has no name; give it one"));
        }
        if given.if_absent && !given.if_generation.is_empty() {
            let message = "if_absent and if_generation cannot both hold; give one";
            return Err(Fault::bad_request(message));
        }
        Ok(Self {
            chunk_size: match given.chunk_size {
                0 => DEFAULT_CHUNK,
                size => size,
            },
            content_type: given.content_type,
            labels: given.labels.into_iter().collect(),
            precondition: match given.if_absent {
                true => Precondition::Absent,
                false => Precondition::generation(given.if_generation),
            },
            upload_id,
        })
    }
}

fn within(what: &str, value: usize, limit: usize) -> Result<(), Fault> {
    if value <= limit {
        return Ok(());
    }
    let message = format!("{what} is {value}, and the limit is {limit}");
    Err(Fault::new(Reason::LimitExceeded, message))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Precondition {
    #[default]
    Any,
    Absent,
    Generation(String),
}

impl Precondition {
    /// From an `if_generation` field, which is empty when the caller does not mind.
    pub fn generation(wanted: String) -> Self {
        match wanted.is_empty() {
            true => Self::Any,
            false => Self::Generation(wanted),
        }
    }

    pub fn check(&self, key: &ObjectKey, current: Option<&Generation>) -> Result<(), Fault> {
        let problem = match (self, current) {
            (Self::Any, _) | (Self::Absent, None) => return Ok(()),
            (Self::Absent, Some(_)) => "already exists".to_owned(),
            (Self::Generation(wanted), None) => {
                format!("does not exist, and generation {wanted} was required")
            }
            (Self::Generation(wanted), Some(current)) if current.id.to_string() != *wanted => {
                format!("has generation {}, not {wanted}", current.id)
            }
            (Self::Generation(_), Some(_)) => return Ok(()),
        };
        Err(error::about(Reason::PreconditionFailed, key, problem))
    }
}
