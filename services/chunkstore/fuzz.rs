//! Fuzzes what ChunkStore reads from its disk and its databases.

use bytes::{Buf, Bytes};

use super::{
    cells,
    embedded::segment::{self, Scanner},
    key::ObjectKey,
    manifest::{Generation, Id, Manifest},
    options::Options,
    shared::{hbase::thrift, record},
};
use crate::base::fuzz::{directory_with, mend_last, raw_and_mended};

/// Reads a reply of HBase's gateway.
pub fn thrift(mut bytes: &[u8]) {
    if let Ok(Ok(result)) = futures::executor::block_on(thrift::reply(&mut bytes)) {
        thrift::call("again", &result);
    }
}

/// Reads a segment of the log, a shared store's record or a manifest.
pub fn chunk_files(bytes: &[u8]) {
    let key = ObjectKey::new("", "", b"k").unwrap();
    if bytes.starts_with(&segment::FORMAT.magic) {
        raw_and_mended(bytes, mend_group, scan);
    } else if bytes.starts_with(&record::FORMAT.magic) {
        record::Marks::of(Some(bytes))
            .listed
            .map(record::Mark::is_old);
        let _ = record::manifest(&key, &Bytes::copy_from_slice(bytes));
    } else {
        raw_and_mended(bytes, mend_last, |bytes| change(&key, bytes));
        Manifest::from_stored(&key, &Manifest::salvage(bytes, 0).to_stored()).unwrap();
        cells::open(Id::default(), 0, bytes);
    }
}

/// Mends the first group's checksums: of each record's head, of its body, and of its header.
fn mend_group(bytes: &mut [u8]) {
    let Some((header, body)) = bytes.split_at_mut_checked(32) else {
        return;
    };
    let length = body.len().min((&header[20..]).get_u32_le() as usize);
    let mut rest = &mut body[..length];
    while let Some(mut fields) = rest.get(..10) {
        let data = fields.get_u32_le() as usize + fields.get_u32_le() as usize;
        let head = 16 + usize::from(fields.get_u16_le());
        let Some(record) = rest.split_off_mut(..head + data) else {
            break;
        };
        mend_last(&mut record[..head]);
    }
    header[24..28].copy_from_slice(&crc_fast::crc32_iscsi(&body[..length]).to_le_bytes());
    mend_last(header);
}

fn scan(bytes: &[u8]) {
    let dir = directory_with("0000000000.log", bytes);
    let mut scanner = Scanner::open(dir.path(), 0).unwrap();
    while let Ok(Some(group)) = scanner.next_group() {
        for (record, place) in group.records {
            assert!(bytes[place.offset as usize..].starts_with(&record.row.inline));
            record.key.to_string();
        }
    }
}

/// Makes each kind of change to a manifest that was accepted.
fn change(key: &ObjectKey, stored: &[u8]) {
    let Ok(mut manifest) = Manifest::from_stored(key, stored) else {
        return;
    };
    if let Some(current) = manifest.current.clone() {
        current.describe(key);
    }
    let attempt = Id { high: 1, low: 1 };
    if let Some(upload) = manifest.pending.first().cloned()
        && let Ok(options) = Options::new(Default::default(), upload.upload_id)
        && manifest
            .begin(key, attempt, upload.durable, &options, 0)
            .is_ok()
    {
        let new = Generation::new(attempt, upload.durable, &options, 0);
        let _ = manifest.commit(key, &new, &options);
    }
    manifest.drop_uploads(0, |_| true);
    manifest.replace(None, 0);
}
