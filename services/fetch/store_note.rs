//! A job's note of the ChunkStore that it delivers to, which its `chunks://` destination does not name.

use std::{fs, io::ErrorKind, path::Path};

use crate::base::{Fault, IoContext, durable, format::Format, text::printable};

const FORMAT: Format = Format {
    name: "note of a job's store",
    magic: *b"HYFSTORE",
    version: 1,
};

/// Notes `store` in the job's directory. With `must_match`, refuses to replace another. Blocks.
pub fn keep(dir: &Path, store: &str, must_match: bool) -> Result<(), Fault> {
    let path = dir.join("store");
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        other => Some(other.doing(|| format!("read {}", path.display()))?),
    };
    let noted = bytes
        .as_ref()
        .map(|bytes| FORMAT.check(bytes, path.display()));
    match noted.transpose()? {
        Some(noted) if noted == store.as_bytes() => Ok(()),
        Some(b"") if must_match => Err(Fault::bad_request(
            "the job delivers to the store in the data directory; unset HAULYARD_CHUNK_SERVER and HAULYARD_STORE",
        )),
        Some(noted) if must_match => Err(Fault::bad_request(format!(
            "the job delivers to {}; name that in HAULYARD_CHUNK_SERVER or HAULYARD_STORE",
            printable(noted)
        ))),
        _ => durable::write(&path, &[&FORMAT.header(), store.as_bytes()].concat())
            .doing(|| format!("write {}", path.display())),
    }
}
