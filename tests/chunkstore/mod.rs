//! ChunkStore's tests. `conformance` is the suite that every back end must pass.

mod api;
mod client;
pub mod commands;
pub mod conformance;
mod crashes;
mod damage;
mod disks;
mod faulty;
pub mod rig;

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use haulyard::{
    base::{Fault, Reason},
    client::chunkstore::{Chunks, Object, WriteOptions},
};

use crate::support::random_bytes;

const MIB: usize = 1 << 20;

fn data(seed: u64, len: usize) -> Bytes {
    random_bytes(seed, len).into()
}

fn chunked(chunk_size: usize) -> WriteOptions {
    WriteOptions {
        chunk_size: chunk_size as u32,
        ..WriteOptions::default()
    }
}

async fn store(chunks: &Chunks, key: &str, data: &Bytes) -> Result<Object, Fault> {
    let mut writer = chunks.writer(key, WriteOptions::default());
    writer.send(data.clone()).await?;
    writer.finish().await
}

async fn range(chunks: &Chunks, key: &str, offset: usize, len: usize) -> Result<Vec<u8>, Fault> {
    let mut reader = chunks.read(key, offset as u64, Some(len as u64)).await?;
    let mut bytes = Vec::new();
    while let Some(piece) = reader.next().await? {
        bytes.extend_from_slice(&piece);
    }
    Ok(bytes)
}

/// Not `assert_eq!`, which would print megabytes.
async fn assert_holds(chunks: &Chunks, key: &str, expected: &[u8]) {
    let (_, found) = chunks.get(key).await.unwrap();
    assert!(found == expected, "{key} holds other data");
}

#[track_caller]
fn reason<T>(outcome: Result<T, impl Into<Fault>>) -> Reason {
    outcome.err().expect("a failure").into().reason
}

fn files_under(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten();
    let expand = |path: PathBuf| match path.is_dir() {
        true => files_under(&path),
        false => vec![path],
    };
    paths.flat_map(|entry| expand(entry.path())).collect()
}

fn disk_use(directory: &Path) -> usize {
    let files = files_under(directory);
    let sizes = files.iter().flat_map(|file| file.metadata());
    sizes.map(|file| file.blocks() as usize * 512).sum()
}
