//! What the services' fuzz targets share.

use std::fs;

use tempfile::TempDir;

/// A directory that holds one file.
pub fn directory_with(name: &str, bytes: &[u8]) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
    dir
}

/// Makes the last four bytes the checksum of the others.
pub fn mend_last(bytes: &mut [u8]) {
    if let Some((body, checksum)) = bytes.split_last_chunk_mut() {
        *checksum = crc_fast::crc32_iscsi(body).to_le_bytes();
    }
}

/// Mends the checksums in a row of frames, each a length, a checksum and a body.
pub fn mend_frames(mut bytes: &mut [u8]) {
    while let Some(head) = bytes.split_off_mut(..8)
        && let length = u32::from_le_bytes(*head.first_chunk().unwrap())
        && let Some(body) = bytes.split_off_mut(..length as usize)
    {
        head[4..].copy_from_slice(&crc_fast::crc32_iscsi(body).to_le_bytes());
    }
}

/// Reads a stored file as it is, and again with its checksums mended. A fuzzer could never guess
/// those, and so would never reach the decoder behind them.
pub fn raw_and_mended(bytes: &[u8], mend: impl Fn(&mut [u8]), read: impl Fn(&[u8])) {
    read(bytes);
    let mut mended = bytes.to_vec();
    mend(&mut mended);
    read(&mended);
}
