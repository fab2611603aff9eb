//! Reads settings, tokens, certificates and passwords. A mistaken path must not take all memory.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use super::{Fault, IoContext};

const LARGEST: u64 = 16 << 20;

pub fn read(path: &Path) -> Result<Vec<u8>, Fault> {
    let read = || {
        let mut bytes = Vec::new();
        match File::open(path)?
            .take(LARGEST + 1)
            .read_to_end(&mut bytes)? as u64
        {
            ..=LARGEST => Ok(bytes),
            _ => Err(io::Error::other("it is larger than the limit of 16 MiB")),
        }
    };
    read().doing(|| format!("read {}", path.display()))
}

/// As UTF-8, or as a byte order mark says.
pub fn read_text(path: &Path) -> Result<String, Fault> {
    Ok(encoding_rs::UTF_8.decode(&read(path)?).0.into_owned())
}
