//! The faults that more than one part of ChunkStore reports.

use std::fmt::Display;

use super::key::ObjectKey;
use crate::{
    base::{Fault, Reason, text},
    proto::chunkstore::v1::Damage,
};

/// `problem` completes "the object KEY ...".
pub fn about(reason: Reason, key: &ObjectKey, problem: impl Display) -> Fault {
    Fault::new(reason, format!("the object {key} {problem}"))
}

pub fn not_found(key: &ObjectKey) -> Fault {
    about(Reason::ObjectNotFound, key, "does not exist")
}

pub fn damaged(key: &ObjectKey, how: impl Display) -> Fault {
    about(Reason::DataDamaged, key, format_args!("is damaged: {how}"))
}

pub fn no_upload(key: &ObjectKey, upload_id: &str) -> Fault {
    let problem = format_args!("has no unfinished upload {upload_id:?}; start from the beginning");
    about(Reason::UploadNotFound, key, problem)
}

pub fn superseded(key: &ObjectKey) -> Fault {
    let message = format!("the upload of {key} was taken over by a later attempt, or was aborted");
    Fault::new(Reason::Superseded, message)
}

pub fn report(key: &ObjectKey, fault: Fault) -> Damage {
    let (table, family, key) = key.split();
    let (key, key_raw) = text::to_fields(key);
    Damage {
        key,
        key_raw,
        table: table.to_owned(),
        family: family.to_owned(),
        message: fault.message,
    }
}
