//! Fuzzes the files that Fetch keeps.

use std::{fs::File, os::unix::fs::FileExt, path::Path, sync::Arc, time::Duration};

use cap_std::fs::Dir;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{Ledger, Partial, Staging, staging::PARTIAL_PREFIX};
use crate::{
    base::{
        format::Format,
        fuzz::{directory_with, mend_frames, mend_last, raw_and_mended},
    },
    fetch::{job::Fetcher, journal::Journals, name::RemotePath, plan::Plan, stamp::Stamp},
    jobs::{self, JobId},
};

const PAGE: usize = 4096;

/// Reads a ledger, a journal's segment, a partial download's last page or a job record.
pub fn fetch_files(bytes: &[u8]) {
    let Some((header, body)) = bytes.split_at_checked(Format::HEADER_LEN) else {
        return;
    };
    match &header[..8] {
        b"HYFLEDGR" => ledger(bytes),
        b"HYFPARTL" => partial(bytes),
        b"HYFJOURN" => raw_and_mended(body, mend_frames, |body| journal(&[header, body].concat())),
        _ => jobs::fuzz::record::<Fetcher>(bytes, |spec| drop(Plan::new(spec))),
    }
}

fn open(dir: &Path) -> Dir {
    Dir::open_ambient_dir(dir, cap_std::ambient_authority()).unwrap()
}

/// The header's page is cut to 64 bytes in the input. One bucket follows, whose first slot is made
/// that of the file which is looked up.
fn ledger(bytes: &[u8]) {
    let path = RemotePath::from_spool(b"a");
    let (header, slots) = bytes.split_at(bytes.len().min(64));
    let mut file = header.to_vec();
    file.resize(PAGE, 0);
    file.extend(slots);
    file.resize(2 * PAGE, 0);
    let seed = u64::from_le_bytes(*file[Format::HEADER_LEN..].first_chunk().unwrap());
    let key = xxh3_128_with_seed(path.as_bytes(), seed);
    file[PAGE..][..16].copy_from_slice(&key.to_le_bytes());
    let used = slots.len().div_ceil(64);
    file[PAGE..].chunks_mut(64).take(used).for_each(mend_last);
    let stamp = Stamp::decode(&mut &file[PAGE + 16..]);

    for settle in [None, Some(Duration::ZERO)] {
        let dir = directory_with("ledger", &file);
        let Ok(ledger) = Ledger::open(open(dir.path()), dir.path(), 1, settle) else {
            return;
        };
        for path in [path.clone(), RemotePath::from_spool(b"b")] {
            ledger.is_unchanged(&path, stamp, true).unwrap();
            let own = ledger.own_copy(&path).unwrap();
            ledger.record(&path, stamp, own).unwrap();
            assert_eq!(ledger.is_unchanged(&path, stamp, false), Ok(true));
        }
    }
}

fn partial(page: &[u8]) {
    let mut page = page.to_vec();
    page.resize(PAGE, 0);
    let mut stamp = Stamp::decode(&mut &page[Format::HEADER_LEN..]);
    stamp.size %= 1 << 40;
    let (dir, path) = (tempfile::tempdir().unwrap(), RemotePath::from_spool(b"a"));
    let staging = Staging::open(&open(dir.path()), Path::new("own"), dir.path()).unwrap();
    let name = format!("own/staging/{PARTIAL_PREFIX}{:032x}", path.key());
    let file = File::create(dir.path().join(name)).unwrap();
    let end = stamp.size.next_multiple_of(PAGE as u64);
    file.write_all_at(&page, end).unwrap();
    if let Ok(Some(partial)) = Partial::find(&Arc::new(staging), &path, stamp) {
        assert!(partial.written() <= stamp.size);
        partial.edges().unwrap();
    }
}

fn journal(segment: &[u8]) {
    let dir = directory_with(&format!("fetch/journals/j/{:020}", 0), segment);
    let journals = Journals::new(dir.path(), Duration::MAX);
    let (id, mut cursor) = (JobId::parse("j").unwrap(), 0);
    while let Some(last) = journals.read(&id, cursor).unwrap_or_default().last() {
        assert!(last.cursor > cursor);
        cursor = last.cursor;
    }
    // A caller can give any cursor.
    let _ = journals.read(&id, segment.len() as u64 / 2);
}
